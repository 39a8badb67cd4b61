"""Every kind of thread can be shown, verified, replayed, exported, and forked at each step."""

from contextlib import closing
from itertools import groupby

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sayso.agent import audit
from sayso.agent.testing import call
from sayso.guard import Rule
from tests.support import histories
from tests.support.integrations import CONFIG, IntegrationHarness
from tests.support.payments import ALLOW, PAY, PaymentHarness
from tests.support.store_tampering import dump_rows

AMOUNTS = st.sampled_from([1, 5, 500, "x"])
CALLS = st.builds(call, st.just("pay"), to=st.just("acme"), amount=AMOUNTS)
REPLIES = st.lists(st.lists(CALLS, min_size=1, max_size=2), min_size=1, max_size=2)


@pytest.fixture
def middleware_harness(tmp_path):
    with closing(IntegrationHarness(str(tmp_path / "sayso.db"), "middleware")) as harness:
        yield harness


def fork_and_check_every_step(harness, agent, **changes):
    """Fork "t" at each step, check that all threads replay and "t" is intact, return the turns."""

    def capture_state():
        graph_state = agent.graph.get_state(CONFIG)
        return dump_rows(agent.store, "t"), graph_state, agent.pending(), list(harness.payments)

    store, steps, state_before = agent.store, agent.history("t"), capture_state()
    assert [entry.step for entry in audit.show(store, "t").entries] == [step.id for step in steps]
    turns = [agent.fork("t", at=step.id, **changes) for step in steps]
    assert [turn for turn in turns if bool(turn.pending) == (turn.reply is not None)] == []
    replays = list(audit.replay_all(store))
    assert [(r.thread, r.summary) for r in replays if not r.matches or r.notes] == []
    assert len(replays) == len(steps) + 1
    assert capture_state() == state_before
    assert audit.verify(store).problems == ()
    return turns


def list_message_texts(store, thread):
    return [entry.text for entry in audit.show(store, thread).entries if entry.kind == "message"]


@pytest.mark.parametrize("run_history", histories.ALL)
def test_agent_thread_replays_and_forks_at_every_step(memory_harness, run_history):
    memory_harness.store_location = memory_harness.build_agent().store
    fork_and_check_every_step(memory_harness, run_history(memory_harness))


@pytest.mark.parametrize("run_history", histories.INTEGRATION_INDEPENDENT)
def test_middleware_thread_replays_and_forks_at_every_step(middleware_harness, run_history):
    fork_and_check_every_step(middleware_harness, run_history(middleware_harness))


def test_fork_of_thread_with_sub_agent_continues_one_conversation(middleware_harness):
    harness = middleware_harness
    sub_agent = harness.build_agent([PAY, "Helped."], ALLOW).graph.copy({"checkpointer": None})

    def delegate(task: str) -> str:
        """Pass a task to a sub-agent."""
        return sub_agent.invoke({"messages": [task]})["messages"][-1].text

    script, rule = [call("delegate", task="Pay"), "Done."], Rule(tool="delegate", action="allow")
    agent = harness.build_agent(script, rule, extra_tools=[delegate])
    agent.send("t", "Go")
    replies = [turn.reply for turn in fork_and_check_every_step(harness, agent, follow=True)]
    assert [reply for reply, _ in groupby(replies)] == ["Done.", "Helped.", "Done."]


def test_thread_on_either_database_replays_forks_and_exports(harness, tmp_path):
    agent = histories.run_parallel_calls(harness)
    assert agent.replay("t").divergence is None
    assert agent.fork("t", at=1, follow=True).reply == "Done."
    head = audit.export_bundle(agent.store, tmp_path / "all.zip").head
    with audit.Bundle(tmp_path / "all.zip") as bundle:
        assert audit.verify(bundle, head).problems == ()
        assert [replay.divergence for replay in audit.replay_all(bundle)] == [None, None]


@settings(max_examples=5, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(REPLIES, st.randoms(use_true_random=True))
def test_fork_with_follow_at_any_step_reproduces_parent_messages(replies, rng):
    with closing(PaymentHarness(":memory:")) as harness:
        rules = histories.ALLOW_SMALL, histories.ESCALATE_LARGE
        agent = harness.build_agent([*replies, "Done."], *rules)
        turn = agent.send("t", "Pay acme")
        while turn.pending:
            review = rng.choice(sorted(turn.pending, key=lambda review: review.call))
            action = rng.choice(["approve", "reject", "edit"])
            args = [{"to": "acme", "amount": rng.choice([3, 300])}] * (action == "edit")
            turn = getattr(agent, action)(review.id, *args, by="ana")
        expected_texts = list_message_texts(agent.store, "t")
        for fork in fork_and_check_every_step(harness, agent, follow=True):
            assert list_message_texts(agent.store, fork.thread) == expected_texts
