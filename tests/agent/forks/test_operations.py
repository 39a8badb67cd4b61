import asyncio

import pytest
from sqlalchemy import func, select

from sayso.agent import Decision, NotFound, NotPermitted, Queue, Store, Worker, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._storage.tables.learning import labels, samples
from sayso.guard import Policy, Rule
from sayso.guard.errors import InputError
from tests.support import histories
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard
from tests.support.payments import ALLOW, PAY, get_records
from tests.support.store_tampering import find_step_id

LARGER_ARGS = {"to": "acme", "amount": 50}


@pytest.fixture
def agent(memory_harness):
    """An agent whose thread "t" has an approved payment. No test may pay again."""
    agent = histories.run_approval(memory_harness)
    memory_harness.payments.clear()
    yield agent
    assert memory_harness.payments == []


def list_tool_results(agent, turn):
    return [m.text for m in get_records(agent, turn.thread, "message") if m.role == "tool"]


def get_last_effect(agent, turn):
    return get_records(agent, turn.thread, "effect")[-1]


def count_learning_rows(store):
    with store.read() as db:
        return [db.scalar(select(func.count()).select_from(table)) for table in (labels, samples)]


def test_fork_at_decided_review_reopens_it_outside_queue_and_labels(agent):
    row_counts, step = count_learning_rows(agent.store), find_step_id(agent, "review")
    turn = agent.fork("t", at=step)
    info = audit.show(agent.store, turn.thread).thread
    assert (info.parent, info.parent_step) == ("t", step)
    assert agent.pending() == []
    assert agent.pending(thread=turn.thread) == turn.pending
    turn = agent.approve(turn.pending[0].id, by="ida")
    assert turn.reply == "Done."
    assert list_tool_results(agent, turn) == ["paid 5 to acme"]
    assert get_last_effect(agent, turn).served == "recorded"
    assert count_learning_rows(agent.store) == row_counts
    assert Worker(agent).run_once() == 0
    assert audit.search(agent.store, person="ida").calls == ()


def test_fork_with_other_decision_differs_from_that_step(agent):
    step = find_step_id(agent, "decision")
    turn = asyncio.run(agent.afork("t", step, decision=Decision("reject", "ida", "Too much.")))
    assert "Too much." in list_tool_results(agent, turn)[0]
    diff = audit.diff(agent.store, "t", turn.thread)
    assert diff.shared == step - 1
    assert diff.rows[0].left.title == "uma approved pay"
    assert diff.rows[0].right.title == "ida rejected pay"
    assert diff.rows[-1].same


def test_fork_with_follow_and_no_change_has_empty_diff(agent):
    assert audit.diff(agent.store, "t", agent.fork("t", 1, follow=True).thread).rows == ()


def test_fork_call_without_recorded_result_is_refused(agent):
    decision = Decision("edit", "ida", args=LARGER_ARGS)
    turn = agent.fork("t", find_step_id(agent, "verdict"), decision=decision)
    assert get_last_effect(agent, turn).state == "refused"
    assert "this is a fork" in list_tool_results(agent, turn)[0]


def test_fork_call_without_recorded_result_uses_simulator(agent):
    step = find_step_id(agent, "verdict")
    turn = agent.fork("t", step, args=LARGER_ARGS, simulator=lambda tool, a: {tool: a["amount"]})
    assert turn.pending[0].args == LARGER_ARGS
    turn = agent.approve(turn.pending[0].id, by="ida")
    assert get_last_effect(agent, turn).served == "simulated"
    assert list_tool_results(agent, turn) == ['{"pay": 50.0}']


def test_fork_with_changed_message_changes_evidence(agent):
    turn = agent.fork("t", find_step_id(agent, "user"), message="Pay nobody")
    (record,) = get_records(agent, turn.thread, "verdict")
    assert {source.origin for source in record.verdict.evidence.sources} == {"nowhere"}


@pytest.mark.parametrize("kind", ["effect", "tool"])
def test_fork_with_changed_result_passes_it_to_live_model(agent, kind):
    model = ScriptedModel(lambda messages: f"{messages[0].text} It said: {messages[-1].text}")
    turn = agent.fork("t", find_step_id(agent, kind), result="Declined.", model=model)
    assert turn.reply == "Pay what is due. It said: Declined."
    assert get_last_effect(agent, turn).served == "changed"
    assert agent.send(turn.thread, "Why?").reply.endswith("Why?")


def test_resume_fork_with_live_model_requires_that_model(agent):
    (review,) = agent.fork("t", 1, model="live").pending
    agent.queue.decide(review.id, Decision("approve", "ida"))
    with pytest.raises(InputError, match="requires the live model scripted"):
        audit.resume_fork(agent.store, review.thread)
    assert audit.resume_fork(agent.store, review.thread, model=agent.model).reply == "Done."
    assert agent.replay(review.thread).divergence is None


def test_resume_fork_with_decision_applies_it_only_to_pending_review(agent):
    fork, decision = agent.fork("t", 1).thread, Decision("approve", "ida")
    assert audit.resume_fork(agent.store, fork, decision=decision).reply == "Done."
    with pytest.raises(InputError, match="has no pending review"):
        audit.resume_fork(agent.store, fork, decision=decision)


def test_fork_past_recorded_replies_stops(agent):
    turn = agent.send(agent.fork("t", len(agent.history("t"))).thread, "And again?")
    assert turn.stopped
    assert "no more turns" in turn.reply


def test_fork_policy_applies_in_other_process(harness):
    script = [PAY, call("pay", to="bo", amount=500), call("pay", to="cy", amount=1), "Done."]
    agent = harness.build_agent(script, ALLOW)
    agent.send("t", "Pay")
    policy = Policy(rules=[histories.ALLOW_SMALL, histories.ESCALATE_LARGE])
    turn = agent.fork("t", find_step_id(agent, "verdict"), policy=policy)
    turn = harness.build_agent([], ALLOW).approve(turn.pending[0].id, by="ida")
    assert turn.pending[0].route == "escalate"
    with Store(harness.store_location) as store:
        Queue(store).decide(turn.pending[0].id, Decision("approve", "ida"))
        assert audit.resume_fork(store, turn.thread).reply == "Done."
        assert store.get_latest_config().policy.rules == (ALLOW,)
    assert len(harness.payments) == 3
    assert list_tool_results(agent, turn)[-1] == "paid 1 to cy"


def test_fork_with_other_guard_rescores_call_without_activating_guard():
    harness, guard = PaymentAgentHarness(), fit_certified_guard()
    with harness.agent as agent:
        harness.proposal = call("pay", account="ACC-12345678", amount=40)
        agent.approve(agent.send("t", "Pay 40 to account ACC-12345678").pending[0].id, by="ana")
        turn = agent.fork("t", find_step_id(agent, "review"), guard=guard)
        (record,) = get_records(agent, turn.thread, "verdict")
        assert record.verdict.route == "act"
        assert record.verdict.guard == guard.version
        assert harness.loop.repository.load_state().guard is None
        assert agent.replay(turn.thread).divergence is None


def test_fork_identical_calls_get_their_own_recorded_results(memory_harness):
    balances = iter("123")

    def get_balance() -> str:
        """Read the balance."""
        return next(balances)

    query, rule = call("get_balance"), Rule(tool="get_balance", action="allow")
    script = [query, query, "Done.", query, "Again."]
    agent = memory_harness.build_agent(script, rule, extra_tools=[get_balance])
    agent.send("t", "Look twice")
    agent.send("t", "Once more")
    turn = agent.fork("t", 1)
    assert list_tool_results(agent, turn) == ["1", "2"]
    assert list_tool_results(agent, agent.fork(turn.thread, 2, follow=True)) == ["1", "2", "3"]


def test_fork_live_tool_runs_only_if_named_and_approved_again(memory_harness):
    rule, payments = Rule(tool="pay", action="escalate"), memory_harness.payments
    agent = memory_harness.build_agent([PAY, "Done."], rule, reviewers=["ana"])
    agent.approve(agent.send("t", "Pay").pending[0].id, by="ana")
    step = find_step_id(agent, "decision")
    with pytest.raises(InputError, match="need the agent"):
        audit.fork(agent.store, "t", step, live_tools=["pay"])
    turn = agent.fork("t", step, live_tools=["pay"], by="ida")
    assert len(payments) == 1
    assert agent.pending() == []
    with pytest.raises(NotPermitted):
        agent.approve(turn.pending[0].id, by="eve")
    assert agent.approve(turn.pending[0].id, by="ana").reply == "Done."
    assert len(payments) == 2
    assert audit.verify(agent.store).problems == ()
    agent.fork(turn.thread, 1, follow=True)
    assert len(payments) == 2


def test_live_graph_on_fork_raises_not_permitted(agent):
    fork = agent.fork("t", find_step_id(agent, "review")).thread
    with pytest.raises(NotPermitted, match="does not run live"):
        agent.graph.invoke({"messages": [("user", "Pay")]}, {"configurable": {"thread_id": fork}})


def test_fork_with_invalid_change_raises_and_creates_no_thread(agent):
    user_step, verdict_step = find_step_id(agent, "user"), find_step_id(agent, "verdict")
    misspelled_policy = Policy(rules=[Rule(tool="pya", action="ask")])
    for step, changes, expected in [
        (99, {}, "has no step 99"),
        ("3", {}, "an integer step id"),
        (user_step, {"decision": "approve"}, "not part of a single call"),
        (verdict_step, {"message": "Hello"}, "is not a message"),
        (verdict_step, {"decision": Decision("edit", "ida", args={"to": 1})}, "valid string"),
        (verdict_step, {"decision": "approve", "args": {}}, "use an edit"),
        (verdict_step, {"policy": misspelled_policy}, 'did you mean "pay"'),
        (verdict_step, {"name": "t"}, "already a thread"),
        (verdict_step, {"model": "gpt"}, 'or "live"'),
        (verdict_step, {"live_tools": ["wire"]}, 'no tool "wire"'),
        (verdict_step, {"live_tools": ["pay"], "policy": Policy()}, "cannot be combined"),
        (verdict_step, {"live_tools": ["pay"], "decision": "approve"}, "new verdict"),
    ]:
        with pytest.raises((InputError, NotFound), match=expected):
            agent.fork("t", step, **changes)
    assert [thread.id for thread in audit.threads(agent.store)] == ["t"]
