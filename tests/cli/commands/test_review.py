import json

import pytest

from tests.cli.payment_app import APP, create_agent, open_reviews, read_payments


def list_as_json(run_sayso, *args):
    return json.loads(run_sayso("review", "list", "--json", *args).out)


def test_list_with_cursor_or_filter_returns_each_match_once(run_sayso, store_location):
    with create_agent(store_location) as agent:
        review_ids = open_reviews(agent, *["pay bo 5"] * 4, "pay cy 5000")
    first = list_as_json(run_sayso, "--store", store_location, "--limit", "3")
    second = list_as_json(
        run_sayso, "--store", store_location, "--limit", "3", "--after", first["next"]
    )
    assert sorted(r["id"] for r in first["reviews"] + second["reviews"]) == sorted(review_ids)
    assert first["total"] == 5
    assert second["next"] is None
    (escalated,) = list_as_json(run_sayso, "--store", store_location, "--route", "escalate")[
        "reviews"
    ]
    assert escalated["args"] == {"to": "cy", "amount": 5000}


def test_review_without_command_prints_one_line_per_review(run_sayso, agent):
    review_ids = open_reviews(agent, "pay bo\nforged 5", "pay \x1b[31m[red]cy 6")
    result = run_sayso("review")
    assert [line.split()[0] for line in result.out.splitlines()] == ["review", *review_ids]
    assert "[red]cy" in result.out
    assert "\x1b" not in result.out
    assert "2 reviews waiting" in result.err


def test_list_misspelled_tool_suggests_name(run_sayso, agent):
    open_reviews(agent, "pay bo 5")
    assert 'did you mean "pay"?' in run_sayso("review", "list", "--tool", "pya").err
    assert (
        "did you mean" not in run_sayso("review", "list", "--tool", "pay", "--thread", "none").err
    )


def test_review_app_option_before_command_is_accepted(run_sayso, agent):
    (review_id,) = open_reviews(agent, "pay bo 5")
    run_sayso("review", "--app", APP, "approve", review_id, "--by", "rui")
    assert read_payments() == ["bo 5"]


def test_show_multiline_value_cannot_spoof_label(run_sayso, agent):
    (review_id,) = open_reviews(agent, "pay bo\np_allow\t0.999 5")
    lines = run_sayso("review", "show", review_id).out.splitlines()
    assert sum(line.startswith("▌ p_allow") for line in lines) == 1


def test_show_long_value_truncates_unless_full(run_sayso, agent):
    (review_id,) = open_reviews(agent, f"pay {'x' * 3000}END 5")
    assert "1,803 more characters" in run_sayso("review", "show", review_id).out
    assert f"to      {'x' * 3000}END" in run_sayso("review", "show", review_id, "--full").out


def test_approve_with_app_resumes_thread(run_sayso, agent):
    (review_id,) = open_reviews(agent, "pay bo 5")
    assert "t0: Finished." in run_sayso("review", "approve", review_id, "--app", APP).out
    assert read_payments() == ["bo 5"]


def test_edit_without_app_records_decision_and_prints_worker_command(run_sayso, agent):
    (review_id,) = open_reviews(agent, "pay bo 5")
    assert "sayso worker --app" in run_sayso("review", "edit", review_id, "amount=4").out
    assert read_payments() == []
    agent.resume("t0")
    assert read_payments() == ["bo 4"]


def test_approve_fork_review_prints_resume_command(run_sayso, agent):
    open_reviews(agent, "pay bo 5")
    (review,) = agent.fork("t0", at=agent.history("t0")[-1].id, name="f").pending
    command = run_sayso("review", "approve", review.id).out.splitlines()[-1].split()
    assert command[:4] == ["sayso", "audit", "resume", "f"]
    run_sayso(*command[1:])
    assert read_payments() == []


def test_approve_with_one_refused_id_decides_other_reviews(run_sayso, agent):
    review_ids = open_reviews(agent, "pay bo 5", "pay cy 6", "pay di 7")
    run_sayso("review", "reject", review_ids[1], "--by", "rui", "--reason", "no")
    result = run_sayso(
        "review", "approve", *review_ids, "nosuch", "--app", APP, "--json", exit_code=2
    )
    report = json.loads(result.out)
    assert "already rejected by rui" in report["errors"][review_ids[1]]
    assert [thread["reply"] for thread in report["threads"]] == ["Finished."] * 2
    assert sorted(read_payments()) == ["bo 5", "di 7"]


def test_approve_all_requires_yes_and_respects_filters(run_sayso, agent):
    review_ids = open_reviews(agent, "pay bo 5", "pay cy 6", "pay di 7000")
    assert "--yes" in run_sayso("review", "approve", "--all", stdin="y\n", exit_code=2).err
    run_sayso("review", "approve", exit_code=2)
    run_sayso("review", "approve", review_ids[2], "--route", "ask", exit_code=2)
    run_sayso("review", "approve", "--all", "--route", "ask", "--yes")
    assert [review.id for review in agent.pending()] == review_ids[2:]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("amout=4", 'did you mean "amount"'),
        ("amount", "name=value"),
        ("amount=4,50", "not of type 'number'"),
        ("amount=NaN", "NaN"),
        ("{amount: 4}", "not valid JSON"),
        ("to=nobody", "blocked by a rule"),
    ],
)
def test_edit_invalid_change_prints_error_and_leaves_review_pending(
    run_sayso, agent, change, expected
):
    (review_id,) = open_reviews(agent, "pay bo 5")
    assert expected in run_sayso("review", "edit", review_id, change, exit_code=2).err
    assert agent.queue.get(review_id).status == "pending"


def test_claim_blocks_other_users_until_release(run_sayso, agent):
    (review_id,) = open_reviews(agent, "pay bo 5")
    run_sayso("review", "claim", review_id, "--by", "rui")
    assert list_as_json(run_sayso, "--assignee", "rui")["total"] == 1
    assert "claimed by rui" in run_sayso("review", "approve", review_id, exit_code=2).err
    run_sayso("review", "release", review_id, "--by", "rui")
    run_sayso("review", "pass-up", review_id)
    assert agent.queue.get(review_id).route == "escalate"


@pytest.mark.parametrize(("command", "status"), [("mark-done", "done"), ("run-again", "rerun")])
def test_outcome_review_accepts_mark_done_or_run_again(run_sayso, agent, command, status):
    (review_id,) = open_reviews(agent, "wire")
    assert "unknown" in run_sayso("review").out
    run_sayso("review", "approve", review_id, exit_code=2)
    assert "Finished." in run_sayso("review", command, review_id, "--app", APP).out
    assert agent.queue.get(review_id).status == status


def test_secret_argument_is_masked_in_output_and_preserved_by_edit(run_sayso, agent):
    first_id, second_id = open_reviews(agent, "pay bo 5 hunter2secret", "pay cy 6 hunter2secret")
    commands = [
        ["list"],
        ["list", "--json"],
        ["show", first_id, "--full"],
        ["show", first_id, "--json"],
        ["edit", first_id, "amount=4", "--app", APP],
        ["edit", second_id, "pin=hunter2changed", "--app", APP],
    ]
    for args in commands:
        output = run_sayso("review", *args).out
        assert "hunter2" not in output
        assert "[secret" in output
    assert read_payments() == ["bo 4 hunter2secret", "cy 6 hunter2changed"]


def test_work_single_keys_decide_only_confirmed_reviews(start_terminal, run_sayso, agent):
    review_ids = open_reviews(agent, *(f"pay p{n} 5" for n in range(6)))
    agent.queue.claim(review_ids[1], by="rui")
    assert "needs a terminal" in run_sayso("review", "work", stdin="a\n", exit_code=2).err
    session = start_terminal("review", "work", "--app", APP)
    # A repeated key sequence must not decide the next review.
    session.expect_text(review_ids[0]).expect_text("[q]uit").send_keys("a\x19a\x19")
    session.expect_text(review_ids[2]).expect_text("[q]uit")
    assert agent.queue.get(review_ids[2]).assignee == "ana"
    session.send_keys("r").expect_text("reason").send_keys("too soon\r\x19")
    session.expect_text(review_ids[3]).expect_text("[q]uit").send_keys("s")
    session.expect_text(review_ids[4]).expect_text("[q]uit")
    agent.reject(review_ids[4], by="ana")
    session.expect_text("Meanwhile: rejected").expect_text(review_ids[5]).expect_text(
        "[q]uit"
    ).send_keys("\x03")
    session.expect_text("2 reviews decided, 1 skipped, 3 still waiting")
    assert session.wait_for_exit() == 0
    assert read_payments() == ["p0 5"]
    assert [review.assignee for review in agent.pending()] == ["rui", None, None]


def test_work_queue_longer_than_one_page_shows_each_review_once(start_terminal, agent):
    review_ids = open_reviews(agent, *["pay bo 5"] * 52)
    for review_id in review_ids[:-1]:
        agent.queue.claim(review_id, by="rui")
    session = start_terminal("review", "work").expect_text(review_ids[-1])
    session.expect_text("[q]uit").send_keys("s").expect_text("1 skipped")
    session.expect_text("51 could not be claimed")
    assert session.wait_for_exit() == 0


def test_approve_with_failing_model_exits_with_1_and_reports_error(run_sayso, agent, monkeypatch):
    (review_id,) = open_reviews(agent, "pay bo 5")

    def raise_error(messages):
        raise RuntimeError("the model is unavailable")

    monkeypatch.setattr("tests.cli.payment_app.generate_reply", raise_error)
    result = run_sayso("review", "approve", review_id, "--app", APP, "--json", exit_code=1)
    (thread,) = json.loads(result.out)["threads"]
    assert thread.keys() == {"thread", "error"}
    assert "the model is unavailable" in thread["error"]
    assert read_payments() == ["bo 5"]
