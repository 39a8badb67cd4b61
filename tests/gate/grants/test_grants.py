"""Exact grants through the gate: their scope, their audience, and how they end."""

import time

import pytest
from sqlalchemy import text

from sayso.agent.testing import ScriptedModel
from sayso.audit import erase, replay_all, verify
from sayso.gate import (
    AlreadyDecided,
    CallFailed,
    CallNotCleared,
    Decision,
    Gate,
    Grants,
    GuardManager,
    NotFound,
    NotPermitted,
    ReviewService,
    back_up_store,
    describe_flag_effect,
    flag_call,
)
from sayso.guard import InputError, Policy, Rule
from sayso.guard.policy import ToolPolicy
from tests.support.grants import PAYMENT


def count_rows(store, table):
    with store.read() as db:
        return db.scalar(text(f"SELECT count(*) FROM sayso_{table}"))


def test_grant_clears_same_call_on_another_gate(gates_on_each_database):
    gates = gates_on_each_database
    grant = gates.give_grant()
    gate = gates.open_gate()
    call = gates.check_call()
    assert gate.execute_call(call.id) == "paid 5 to acme"
    assert [granted.id for granted in gate.grants.list_calls(grant.id)] == [call.id]
    assert verify(gate.store).problems == ()


@pytest.mark.parametrize(
    ("change", "route"),
    [
        ({"memo": ""}, "act"),
        ({"amount": "5"}, "act"),
        ({"amount": 6}, "ask"),
        ({"to": "Acme"}, "ask"),
        ({"to": "acme "}, "ask"),
        ({"memo": "x"}, "ask"),
    ],
)
def test_exact_grant_compares_validated_arguments_with_defaults(gates, change, route):
    gates.give_grant()
    assert gates.check_call(PAYMENT | change).route == route


@pytest.mark.parametrize(
    ("owner", "by", "remember", "covered"),
    [
        ("ana", "ana", "thread", {"origin"}),
        ("ana", "ana", "always", {"origin", "ana"}),
        ("ana", "bo", "thread", {"origin"}),
        ("ana", "bo", "always", {"bo"}),
        ("ana", "bo", "everyone", {"origin", "ana", "bo", None}),
        (None, "ANA", "always", {"origin", "ana", None}),
    ],
)
def test_grant_covers_only_its_audience(gates, owner, by, remember, covered):
    gates.give_grant(gates.check_call(user=owner, thread="origin"), by, remember)
    calls = {user: gates.check_call(user=user) for user in ("ana", "bo", None)}
    calls["origin"] = gates.check_call(user=owner, thread="origin")
    assert {name for name, call in calls.items() if call.route == "act"} == covered


@pytest.mark.parametrize("reviewers", [(), ("bo",)])
def test_grant_for_everyone_by_non_reviewer_leaves_review_pending(gates, reviewers):
    gate = gates.open_gate(reviewers=reviewers)
    call = gates.check_call()
    with pytest.raises(NotPermitted, match="only a reviewer"):
        gates.approve_call(call, remember="everyone")
    assert gate.queue.get(call.review_id).status == "pending"
    assert count_rows(gate.store, "labels") == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"remember": "forever"}, "one of thread, always, everyone"),
        ({"remember": True}, "one of thread"),
        ({"remember": "always", "scope": "all"}, "exact or wide"),
        ({"remember": "always", "scope": "wide"}, "no wide scope"),
        ({"remember_seconds": 5}, "require `remember`"),
        ({"remember": "always", "remember_seconds": 0}, "over 0"),
        ({"remember": "always", "remember_seconds": float("nan")}, "over 0"),
        ({"remember": "always", "action": "reject"}, "approve or edit"),
        ({"remember": "always", "action": "edit", "scope": "wide"}, "only exactly"),
    ],
)
def test_decide_with_invalid_remember_fields_changes_nothing(gates, fields, message):
    call = gates.check_call()
    with pytest.raises(InputError, match=message):
        gates.gate.queue.decide(
            call.review_id, Decision(**{"action": "approve", "by": "ana"} | fields)
        )
    assert gates.gate.queue.get(call.review_id).status == "pending"


@pytest.mark.parametrize("action", ["ask", "escalate", "block"])
def test_grant_yields_to_later_rule(gates, action):
    gates.give_grant()
    gates.open_gate(Rule(tool="pay", action=action))
    assert gates.check_call().route == action


def test_cleared_call_under_grant_is_paused_by_newer_rule(gates):
    gates.give_grant()
    gate, call = gates.gate, gates.check_call()
    gates.open_gate(Rule(tool="pay", action="ask"))
    with pytest.raises(CallNotCleared):
        gate.execute_call(call.id)


def test_cleared_call_under_grant_runs_after_unrelated_policy_change(gates):
    gates.give_grant()
    gate, call = gates.gate, gates.check_call()
    gates.open_gate(reviewers=("bo",))
    assert gate.execute_call(call.id) == "paid 5 to acme"


def test_remember_under_two_approver_rule_approves_without_grant(gates, caplog):
    gate = gates.open_gate(Rule(tool="pay", action="escalate", approvers=2))
    call = gates.check_call()
    gates.approve_call(call, "bo", "everyone")
    gates.approve_call(call, "cy", "everyone")
    assert gate.get_call(call.id).state == "cleared"
    assert gates.list_grants(include_ended=True) == []
    assert "needs two approvers" in caplog.text


def test_offer_for_ruled_call_names_rule(gates):
    gate = gates.open_gate(Rule(tool="pay", action="ask"))
    detail = ReviewService(gate.queue).get_detail(gates.check_call().review_id, viewer="ana")
    assert detail.grant_offer.audiences == {}
    assert detail.grant_offer.barred.endswith("grants yield to rules: ask pay")


def test_remembered_edit_covers_edited_call_only(gates):
    edited = PAYMENT | {"amount": 4}
    decision = Decision("edit", "ana", args=edited, remember="always")
    gates.gate.queue.decide(gates.check_call().review_id, decision)
    assert [gates.check_call(args).route for args in (PAYMENT, edited)] == ["ask", "act"]
    assert verify(gates.gate.store).problems == ()


def test_remembered_edit_that_needs_reviewer_gives_no_grant(gates):
    gate = gates.open_gate(Rule(tool="pay", action="escalate", when={"amount": {"gt": 100}}))
    decision = Decision("edit", "ana", args=PAYMENT | {"amount": 500}, remember="always")
    gate.queue.decide(gates.check_call().review_id, decision)
    assert gates.list_grants(include_ended=True) == []


def test_call_under_grant_adds_no_label_or_sample(gates):
    gates.give_grant()
    gates.gate.execute_call(gates.check_call().id)
    assert [count_rows(gates.gate.store, table) for table in ("labels", "samples")] == [1, 1]


def test_grant_distinguishes_secrets_and_stores_none(gates):
    gate = gates.open_gate(policy=Policy(tools={"pay": ToolPolicy(secret=("memo",))}))
    grant = gates.give_grant(gates.check_call(PAYMENT | {"memo": "hunter2-first"}))
    assert gates.check_call(PAYMENT | {"memo": "hunter2-first"}).route == "act"
    assert gates.check_call(PAYMENT | {"memo": "hunter2-other"}).route == "ask"
    assert grant.args["memo"] == "[secret 1]"
    with gate.store.read() as db:
        assert "hunter2" not in str(db.execute(text("SELECT * FROM sayso_grants")).all())


def test_changed_tool_definition_ends_grant(gates):
    def pay(to: str, amount: float, memo: str = "") -> str:
        """Pay someone, in thousands."""
        return "paid"

    gates.give_grant()
    cleared_call = gates.check_call()
    gate = gates.open_gate(tools=[pay])
    assert gates.check_call().route == "ask"
    assert gates.list_grants(include_ended=True)[0].status == "tool_changed"
    with pytest.raises(CallNotCleared):
        gate.execute_call(cleared_call.id)


def test_grant_of_one_agent_is_unknown_to_another(gates):
    grant = gates.give_grant()
    other = gates.open_gate(name="other")
    assert gates.check_call().route == "ask"
    with pytest.raises(NotFound):
        other.grants.get_grant(grant.id)


def test_removing_reviewer_ends_grants_that_needed_one(gates):
    old_gate = gates.open_gate(reviewers=("ana", "bo"))
    own_payment = PAYMENT | {"amount": 1}
    gates.give_grant(gates.check_call(own_payment))
    gates.give_grant(remember="everyone")
    cleared_call = gates.check_call(user="cy")
    gates.open_gate(reviewers=("bo",))
    assert gates.check_call(user="cy").route == "ask"
    assert gates.check_call(own_payment).route == "act"
    with pytest.raises(CallNotCleared):
        old_gate.execute_call(cleared_call.id)


def test_expired_grant_clears_and_starts_no_call(gates, monkeypatch):
    grant = gates.give_grant(remember_seconds=60)
    cleared_call = gates.check_call()
    monkeypatch.setattr(time, "time", lambda: grant.created_at + 60)
    assert cleared_call.route == "act"
    assert gates.check_call().route == "ask"
    with pytest.raises(CallNotCleared):
        gates.gate.execute_call(cleared_call.id)


def test_revocation_on_another_gate_pauses_cleared_call(gates_on_each_database):
    gates = gates_on_each_database
    grant, gate = gates.give_grant(), gates.gate
    call = gates.check_call()
    gates.open_gate().grants.revoke(grant.id, by="ana")
    with pytest.raises(CallNotCleared):
        gate.claim_call(call.id)
    review = gate.queue.get(gate.get_call(call.id).review_id)
    assert review.why == f"Grant {grant.id}, which had cleared this call, was revoked."
    gate.queue.decide(review.id, Decision("approve", "ana"))
    assert gate.execute_call(call.id) == "paid 5 to acme"
    assert gates.check_call().route == "ask"
    assert verify(gate.store).problems == ()


def test_revoke_by_unrelated_user_raises_not_permitted(gates):
    gate = gates.open_gate(reviewers=("bo",))
    with pytest.raises(NotPermitted):
        gate.grants.revoke(gates.give_grant().id, by="cy")


def test_second_revoke_raises_already_decided(gates):
    grant = gates.give_grant()
    assert gates.gate.grants.revoke(grant.id, by="bo").revoked_by == "bo"
    with pytest.raises(AlreadyDecided):
        gates.gate.grants.revoke(grant.id, by="ana")


def test_parallel_reviews_of_one_call_give_one_grant(gates):
    for call in [gates.check_call(), gates.check_call()]:
        gates.approve_call(call)
    assert len(gates.list_grants()) == 1


def test_flag_revokes_every_covering_grant(gates):
    pending_call = gates.check_call(user="cy")
    grant = gates.give_grant()
    gates.give_grant(pending_call, "bo", "everyone")
    call = gates.check_call()
    gates.gate.execute_call(call.id)
    flag_call(gates.gate.store, call.id, by="ana")
    assert gates.list_grants() == []
    assert describe_flag_effect(gates.gate.store, call.id).startswith(
        f"Grant {grant.id} is revoked"
    )


def test_erasing_origin_thread_ends_grant(gates_on_each_database):
    gates = gates_on_each_database
    grant, gate = gates.give_grant(), gates.gate
    cleared_call = gates.check_call()
    erase(gate.store, grant.thread, by="dpo")
    assert count_rows(gate.store, "grants") == 0
    with pytest.raises(CallNotCleared):
        gate.execute_call(cleared_call.id)
    assert verify(gate.store).problems == ()


def test_restored_backup_does_not_revive_revoked_grant(gates, tmp_path):
    grant = gates.give_grant()
    back_up_store(gates.gate.store, tmp_path / "backup.db")
    gates.gate.grants.revoke(grant.id, by="ana")
    gates.store_location = tmp_path / "backup.db"
    gates.open_gate()
    call = gates.check_call()
    assert call.route == "ask"
    gates.approve_call(call)
    assert gates.check_call().route == "act"


def test_list_grants_pages_newest_first(gates_on_each_database):
    gates = gates_on_each_database
    for amount in (1, 2, 3):
        gates.give_grant(gates.check_call(PAYMENT | {"amount": amount}))
    first_page = gates.gate.grants.list_grants(limit=2, by="Ana")
    last_page = gates.gate.grants.list_grants(limit=2, after=first_page.next)
    assert [g.args["amount"] for g in first_page.grants + last_page.grants] == [3, 2, 1]
    assert last_page.next is None


def test_grants_limited_to_user_hide_those_of_others(gates):
    gates.give_grant()
    assert Grants(gates.gate.store, user="bo").list_grants().grants == []


def test_withdrawing_labels_revokes_grants_of_labeller(gates):
    gates.give_grant()
    GuardManager(gates.gate.store, "default").withdraw_labels("ana", by="bo")
    assert gates.list_grants(include_ended=True)[0].revoked_by == "bo"


def run_shell(command: str, cwd: str = ".") -> str:
    """Run a command."""
    return "exit 0"


def test_wide_grant_varies_one_argument_and_pins_others(gates_on_each_database):
    gates = gates_on_each_database
    gate = gates.open_gate(tools=[run_shell])
    call = gates.check_call({"command": "pytest -q"}, tool="run_shell")
    offer = ReviewService(gate.queue).get_detail(call.review_id, viewer="ana").grant_offer
    assert gates.give_grant(call, scope="wide").covers == offer.wide
    arguments = [
        {"command": "pytest -x tests/test_a.py"},
        {"command": "pytest -q", "cwd": "/"},
        {"command": "pytest -q; rm a"},
        {"command": "ls"},
    ]
    routes = [gates.check_call(args, tool="run_shell").route for args in arguments]
    assert routes == ["act", "ask", "ask", "ask"]
    assert verify(gate.store).problems == ()


def test_offer_for_argument_with_secret_has_no_wide_scope(gates):
    def read_file(path: str) -> str:
        """Read a file."""
        return ""

    policy = Policy(tools={"read_file": ToolPolicy(secret=("path",))})
    gate = gates.open_gate(tools=[read_file], policy=policy)
    call = gates.check_call({"path": "vault/a.txt"}, tool="read_file")
    assert ReviewService(gate.queue).get_detail(call.review_id).grant_offer.wide is None


@pytest.mark.parametrize(("default", "route"), [("ask", "act"), ("escalate", "escalate")])
def test_grant_overrides_only_default_action_ask(gates, default, route):
    gates.give_grant()
    gate = gates.open_gate(default_action=default)
    call = gates.check_call()
    assert call.route == route
    if route == "act":
        assert gate.execute_call(call.id) == "paid 5 to acme"


def test_grant_yields_to_limit(gates):
    gate = gates.open_gate(limits=[{"tool": "pay", "max": 2, "window_seconds": 3600}])
    grant = gates.give_grant()
    calls = [gates.check_call(), gates.check_call()]
    assert [call.route for call in calls] == ["act", "escalate"]
    assert [call.id for call in gate.grants.list_calls(grant.id)] == [calls[0].id]
    assert all(replay.matches for replay in replay_all(gate.store))


def test_grant_does_not_repeat_call_that_just_failed(gates):
    def time_out():
        raise TimeoutError

    gates.give_grant()
    gates.on_payment = time_out
    turn = [{"role": "user", "content": "Pay acme."}]
    call = gates.gate.check_call("retry", "pay", PAYMENT, messages=turn, user="ana")
    with pytest.raises(CallFailed):
        gates.gate.execute_call(call.id)
    assert gates.gate.check_call("retry", "pay", PAYMENT, messages=turn).route == "ask"


def test_call_under_grant_skips_judge(gates):
    gates.give_grant()
    judge = ScriptedModel([])
    with Gate([gates.pay], store=gates.store_location, learn=False, judge=judge) as gate:
        assert gate.check_call("judged", "pay", PAYMENT, user="ana").route == "act"
        assert judge.prompts == []
