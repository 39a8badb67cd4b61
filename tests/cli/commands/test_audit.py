import json
import shlex
from contextlib import closing
from pathlib import Path

import pytest

from sayso.agent.testing import call
from tests.support import histories
from tests.support.payments import PaymentHarness
from tests.support.store_tampering import replace_in_record


@pytest.fixture(autouse=True)
def harness(isolated_environment, monkeypatch):
    """A store whose thread "t" has one approved payment. No command may make another."""
    monkeypatch.setenv("SAYSO_USER", "ida")
    with closing(PaymentHarness("sayso.db")) as payment_harness:
        histories.run_approval(payment_harness)
        yield payment_harness
        assert len(payment_harness.payments) == 1


@pytest.fixture
def run_audit(run_sayso):
    return lambda line, **options: run_sayso("audit", *shlex.split(line), **options)


@pytest.mark.parametrize(
    ("line", "expected_text", "json_key"),
    [
        ("show t", "uma approved pay", "entries"),
        ("search acme --person uma", "done (approve, uma)", "calls"),
        ("search acme --argument to --exact", "done (approve, uma)", "calls"),
        ("policy", "A call that no rule matches: the guard decides.", "sections"),
        ("replay", "t: Matches: 1 verdict reproduced", "matches"),
        ("verify", "No problem in 10 records of 1 thread.", "ok"),
        ("whatif --wrong 100", "0 of 1 call would change route.", "calls"),
        ("diff t t", "say the same", "shared"),
        ("export --out calls.csv", "Wrote calls.csv.", "file"),
        ("export --out report.html t", "Wrote report.html.", "file"),
    ],
)
def test_command_on_recorded_thread_prints_text_or_json(run_audit, line, expected_text, json_key):
    assert expected_text in run_audit(line).out
    assert json.loads(run_audit(f"{line} --json").out)[json_key]


def test_show_without_thread_lists_threads(run_audit):
    assert "10 steps" in run_audit("show").out
    assert json.loads(run_audit("show --json").out)[0]["id"] == "t"


def test_show_with_person_lists_only_their_threads(run_audit):
    assert "10 steps" in run_audit("show --person UMA").out
    assert run_audit("show --person nobody").out == "No thread was found.\n"


def test_export_with_filter_writes_only_matches(run_audit):
    run_audit("export --out calls.csv --text acm --exact")
    assert len(Path("calls.csv").read_text(encoding="utf-8-sig").splitlines()) == 1
    assert "nothing to export" in run_audit("export --out a.zip --route act", exit_code=2).err


def test_diff_of_fork_counts_differences(run_audit):
    assert "Difference 1 of " in run_audit("fork t --at 4 --reject").out


def test_fork_with_reject_records_rejection(run_audit):
    assert "ida rejected pay" in run_audit("fork t --at 4 --reject --reason No").out


def test_fork_with_cost_option_explains_unapplied_costs(run_audit):
    assert "could not apply to pay" in run_audit("fork t --at 4 --wrong 5").out


def test_resume_with_simulator_finishes_fork(run_audit):
    output = run_audit("""fork t --at 4 --args '{"amount": 7}' --name f""").out
    assert "sayso audit resume f" in output
    Path("tools.py").write_text("def simulate(tool, args):\n    return f'sent {args}'\n")
    result = json.loads(run_audit("resume f --approve --simulator tools.py:simulate --json").out)
    assert result["reply"] == "Done."
    assert result["pending"] == []
    assert "'amount': 7" in run_audit("diff f").out
    assert "has no pending review" in run_audit("resume f --approve", exit_code=2).err


def test_resume_fork_with_live_tools_requires_app(run_audit, harness):
    harness.build_agent().fork("t", at=4, live_tools=["pay"], name="f")
    assert "requires --app" in run_audit("resume f --approve", exit_code=2).err


def test_resume_real_thread_with_approve_leaves_review_pending(run_audit, harness):
    agent = harness.build_agent([call("pay", to="bo", amount=1)])
    (review,) = agent.send("u", "Pay bo").pending
    assert "not a fork" in run_audit("resume u --approve", exit_code=2).err
    assert agent.queue.get(review.id).status == "pending"


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("resume t", "not a fork"),
        ("fork t --at 4 --approve --reject", "only one of"),
        ("fork t --at 4 --edit 7", "JSON object"),
        ("fork t --at 4 --live-tool pay", "--app"),
        ("fork t --at 4 --model live", "--app"),
        ("fork t --at 4 --simulator absent.py:simulate", "no file absent.py"),
        ("export --out all.pdf", ".zip, .html or .csv"),
        ("erase t", "--yes"),
    ],
)
def test_command_with_invalid_options_exits_with_2(run_audit, line, expected_error):
    assert expected_error in run_audit(line, exit_code=2).err


def test_export_bundle_prints_working_verify_command(run_audit):
    line = run_audit("export --out t.zip").out.splitlines()[-1].partition("sayso audit ")[2]
    assert "No problem" in run_audit(line).out
    assert "Matches" in run_audit("replay --bundle t.zip").out


def test_verify_and_replay_tampered_record_exit_with_1(run_audit, harness):
    head = run_audit("seal").out.strip()
    replace_in_record(harness.agents[0].store, "t", 2, "acme", "evil")
    assert "step 2: the record was changed" in run_audit(f"verify --head {head}", exit_code=1).out
    assert "Diverges at step 4" in run_audit("replay t", exit_code=1).out


def test_show_forged_approver_marks_step_damaged(run_audit, harness):
    replace_in_record(harness.build_agent().store, "t", 6, "uma", "eve")
    assert "DAMAGED: eve approved pay" in run_audit("show t").out
    assert "damaged" in run_audit("replay t", exit_code=1).out


def test_erase_with_yes_erases_thread(run_audit):
    assert "Erased 10 records" in run_audit("erase t --yes").out
    assert "erased by ida" in run_audit("show t").out


@pytest.mark.parametrize("line", ["show u", "show u --full", "search", "diff t u"])
def test_command_on_control_characters_escapes_them(run_audit, harness, line):
    harness.build_agent([call("pay", to="\x1b[2J", amount=1)]).send("u", "\x1b[31m\u202e[bold]")
    assert not {"\x1b", "\u202e"} & set(run_audit(line).out)
