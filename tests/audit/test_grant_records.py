"""Grants in every integration, and in the timeline, replay, what-if, forks, verify and bundles."""

import zipfile
from contextlib import closing

import pytest
from langgraph.types import Command

from sayso.agent import audit
from sayso.agent.testing import call
from sayso.guard import Policy, Rule
from sayso.guard.policy import ToolPolicy
from tests.support.integrations import INTEGRATIONS, IntegrationHarness
from tests.support.payments import PAY, assert_record_is_consistent, get_records
from tests.support.store_tampering import execute_sql

TWO_TURNS = (PAY, "Done.", PAY, "Done again.")


def give_grant(agent, thread="origin"):
    review = agent.send(thread, "Pay acme.", user="ana").pending[0]
    agent.approve(review.id, by="ana", remember="always")
    return agent.grants.list_grants().grants[0]


def get_step_id(agent, thread, kind, index=0):
    return [step.id for step in agent.history(thread) if step.kind == kind][index]


def list_routes(agent, thread):
    return [record.verdict.route for record in get_records(agent, thread, "verdict")]


@pytest.fixture
def agent(memory_harness):
    """Thread "origin" gave a grant, which then cleared one call there and one in thread "t"."""
    agent = memory_harness.build_agent(TWO_TURNS)
    agent.grant = give_grant(agent)
    agent.send("origin", "Again.", user="ana")
    agent.send("t", "Pay acme.", user="ana")
    return agent


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_grant_then_revocation_in_integration_acts_then_asks(integration):
    with closing(IntegrationHarness(":memory:", integration)) as harness:
        agent = harness.build_agent(TWO_TURNS)
        grant = give_grant(agent)
        assert agent.send("t", "Pay acme.", user="ana").reply == "Done."
        agent.grants.revoke(grant.id, by="ana")
        assert len(agent.send("origin", "Again.", user="ana").pending) == 1
        assert len(harness.payments) == 2
        assert [replay.matches for replay in audit.replay_all(agent.store)] == [True, True]


def test_timeline_shows_grant_use_and_revocation(agent):
    grant_id = agent.grant.id
    agent.grants.revoke(grant_id, by="bo", reason="too broad")
    entries = audit.show(agent.store, "origin").entries
    assert f"ana gave grant {grant_id} for pay" in [entry.title for entry in entries]
    assert (entries[-1].title, entries[-1].text) == (
        f"bo revoked grant {grant_id} for pay",
        "too broad",
    )
    verdict = get_records(agent, "t", "verdict")[0].verdict
    assert verdict.why == f"Grant {grant_id}: ana allowed this exact call, always."


def test_replay_matches_after_origin_is_erased(agent):
    audit.seal(agent.store)
    audit.erase(agent.store, "origin", by="dpo")
    assert agent.replay("t").matches


def test_whatif_keeps_granted_calls_unless_rule_matches(agent):
    assert audit.whatif(agent.store, costs={"wrong": 1000}).changed == 0
    policy = Policy(rules=[Rule(tool="pay", action="ask")])
    assert audit.whatif(agent.store, policy).moves == {"act -> ask": 2}


@pytest.mark.parametrize(
    ("statement", "finding"),
    [
        ("UPDATE sayso_grants SET audience = 'everyone'", "differs from the log in audience"),
        ("UPDATE sayso_grants SET key = 'x'", "differs from the log in key"),
        ("UPDATE sayso_grants SET revoked_at = NULL", "differs from the log in revoked_at"),
        ("UPDATE sayso_grants SET thread = 't'", "but not in the event log"),
        ("UPDATE sayso_grants SET thread = 'none'", "sayso_grants refers to it"),
        ("DELETE FROM sayso_grants", "was removed from sayso_grants"),
        ("UPDATE sayso_calls SET grant_id = NULL", "differs from the log in grant_id"),
    ],
)
def test_verify_reports_changed_grant_row(agent, statement, finding):
    agent.grants.revoke(agent.grant.id, by="ana")
    execute_sql(agent.store, statement)
    assert any(finding in problem.says for problem in audit.verify(agent.store).problems)


def test_bundle_with_secret_grant_verifies_and_replays(memory_harness, tmp_path):
    policy = Policy(tools={"pay": ToolPolicy(secret=("memo",))})
    script = (call("pay", to="acme", amount=5, memo="hunter2-secret"), "Done.")
    agent = memory_harness.build_agent(script, options={"policy": policy})
    grant = give_grant(agent)
    agent.send("t", "Pay acme.", user="ana")
    agent.grants.revoke(grant.id, by="ana", reason="hunter2-secret leaked")
    audit.export_bundle(agent.store, path := tmp_path / "bundle.zip")
    with zipfile.ZipFile(path) as archive:
        assert not any(b"hunter2" in archive.read(name) for name in archive.namelist())
    with audit.Bundle(path) as bundle:
        assert audit.verify(bundle).problems == ()
        assert [replay.matches for replay in audit.replay_all(bundle)] == [True, True]


def test_fork_keeps_grant_that_was_revoked_later(agent):
    agent.grants.revoke(agent.grant.id, by="ana")
    assert list_routes(agent, agent.fork("t", 1).thread) == ["act"]


@pytest.mark.parametrize(("decision", "route"), [("approve", "act"), ("reject", "ask")])
def test_fork_has_grant_only_if_it_approves_origin(agent, decision, route):
    step = get_step_id(agent, "origin", "decision")
    turn = agent.fork("origin", step, decision=decision, follow=True)
    assert list_routes(agent, turn.thread) == ["ask", route]
    assert audit.verify(agent.store).problems == ()
    assert agent.replay(turn.thread).matches


@pytest.mark.parametrize(("is_granted_first", "route"), [(True, "act"), (False, "ask")])
def test_fork_with_new_arguments_uses_grants_of_fork_point(agent, is_granted_first, route):
    if not is_granted_first:
        agent.grants.revoke(agent.grant.id, by="ana")
    agent.model.script = (call("pay", to="acme", amount=9), "Done.")
    agent.send("other", "Pay acme.", user="ana")
    agent.model.script = TWO_TURNS
    if not is_granted_first:
        give_grant(agent, "later")
    turn = agent.fork("other", get_step_id(agent, "other", "verdict"), args=PAY["args"])
    assert list_routes(agent, turn.thread) == [route]


def test_fork_with_live_tool_uses_no_grant(agent, memory_harness):
    turn = agent.fork("t", 1, live_tools=["pay"], by="ana")
    assert len(turn.pending) == 1
    assert len(memory_harness.payments) == 3


def test_remember_in_fork_gives_no_grant(agent):
    agent.grants.revoke(agent.grant.id, by="ana")
    turn = agent.fork("origin", get_step_id(agent, "origin", "review"))
    agent.approve(turn.pending[0].id, by="ana", remember="always")
    assert agent.grants.list_grants().grants == []


def test_fork_at_every_step_of_thread_with_revocation_verifies(agent):
    agent.grants.revoke(agent.grant.id, by="ana")
    turns = [agent.fork("origin", step.id) for step in agent.history("origin")]
    assert turns[-1].reply == "Done again."
    assert audit.verify(agent.store).problems == ()


def test_resume_value_with_remember_gives_grant():
    with closing(IntegrationHarness(":memory:", "middleware")) as harness:
        agent = harness.build_agent(TWO_TURNS)
        agent.send("t", "Pay acme.", user="ana")
        harness.invoke_graph(agent, Command(resume={"type": "approve", "remember": "thread"}))
        assert agent.send("t", "Again.", user="ana").reply == "Done again."


# The middleware checks each call separately, immediately before it claims that call.
@pytest.mark.parametrize("integration", ["agent", "nodes"])
def test_revocation_between_verdict_and_start_pauses_turn(integration):
    def ping() -> str:
        """Do nothing."""
        return "pong"

    def revoke_grants(call, user):
        for grant in agent.grants.list_grants().grants:
            agent.grants.revoke(grant.id, by="ana")
        return True

    with closing(IntegrationHarness(":memory:", integration)) as harness:
        # The predicate of the second call runs after the first call has found its grant.
        rule = Rule(tool="ping", action="allow", predicate=revoke_grants)
        agent = harness.build_agent((PAY, "Done."), rule, extra_tools=[ping])
        give_grant(agent)
        agent.model.script = ([PAY, call("ping")], "Done.")
        (review,) = agent.send("t", "Pay acme.", user="ana").pending
        assert review.why.endswith("which had cleared this call, was revoked.")
        assert len(harness.payments) == 1
        assert agent.approve(review.id, by="ana").reply == "Done."
        assert_record_is_consistent(agent)
