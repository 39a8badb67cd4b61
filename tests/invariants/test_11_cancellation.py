"""No model call or tool starts after a cancellation."""

import asyncio
import threading
from contextlib import suppress

import pytest

from sayso.agent import AlreadyDecided, Decision, NotPermitted, Worker
from sayso.agent.testing import call
from sayso.gate._storage.labels import get_allowed_by_call
from sayso.guard import Rule
from tests.support.payments import ALLOW, PAY, assert_record_is_consistent, get_tool_messages

ESCALATE = Rule(tool="pay", action="escalate")
SECOND_CALL = call("pay", to="birch", amount=7)


def test_cancel_during_tool_starts_no_model_call_or_tool(harness):
    agent = harness.build_agent([PAY, SECOND_CALL, "Done."], ALLOW)
    other_agent = harness.build_agent([], ALLOW)
    harness.on_payment = lambda: other_agent.cancel("t", by="ana")
    turn = agent.send("t", "Pay", user="ana")
    assert turn.stopped
    assert harness.payments == [("acme", 5)]
    assert len(agent.model.prompts) == 1
    assert_record_is_consistent(agent)


@pytest.mark.parametrize("rules", [[ALLOW], []], ids=["allowed", "asked"])
def test_cancel_during_model_call_refuses_its_calls(harness, rules):
    def cancel_then_reply(messages):
        agent.cancel("t", by="ana")
        return [PAY, SECOND_CALL]

    agent = harness.build_agent(cancel_then_reply, *rules)
    turn = agent.send("t", "Pay")
    assert turn.stopped
    assert agent.pending() == []
    assert harness.payments == []
    assert_record_is_consistent(agent)


def test_cancel_escalated_call_by_owner_closes_review_without_label(harness):
    agent = harness.build_agent([PAY, "Done."], ESCALATE)
    (review,) = agent.send("t", "Pay", user="ana").pending
    assert agent.cancel("t", by="Ana").stopped
    with pytest.raises(AlreadyDecided, match="cancelled by Ana"):
        agent.approve(review.id, by="bo")
    assert agent.resume("t").stopped
    assert len(agent.model.prompts) == 1
    with agent.store.read() as connection:
        assert get_allowed_by_call(connection) == {}
    assert_record_is_consistent(agent)


def test_cancel_approved_call_by_approver_prevents_worker_run(harness):
    agent = harness.build_agent([PAY, "Done."], ESCALATE)
    (review,) = agent.send("t", "Pay", user="ana").pending
    agent.queue.decide(review.id, Decision("approve", "bo"))
    agent.cancel("t", by="bo")
    Worker(agent).run_once()
    assert harness.payments == []
    assert_record_is_consistent(agent)


def test_cancel_by_unrelated_person_raises_not_permitted(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t", "Pay", user="ana").pending
    with pytest.raises(NotPermitted):
        agent.cancel("t", by="eve")
    with pytest.raises(NotPermitted):
        agent.queue.cancel(review.id, by="eve")
    assert agent.pending() == [review]


def test_send_after_cancel_starts_new_turn(harness):
    agent = harness.build_agent([PAY, SECOND_CALL, "Done."])
    agent.send("t", "Pay acme")
    agent.cancel("t", by="ana")
    (review,) = agent.send("t", "Pay birch instead").pending
    assert agent.approve(review.id, by="ana").reply == "Done."
    assert harness.payments == [("birch", 7)]
    assert "cancelled" in get_tool_messages(agent)[0]
    assert_record_is_consistent(agent)


def test_queue_cancel_ends_one_call_and_continues_turn(harness):
    agent = harness.build_agent([[PAY, SECOND_CALL], "Done."])
    reviews = {review.args["to"]: review for review in agent.send("t", "Pay").pending}
    agent.queue.decide(reviews["acme"].id, Decision("approve", "ana"))
    agent.queue.cancel(reviews["acme"].id, by="ana", reason="Wrong payee.")
    assert agent.approve(reviews["birch"].id, by="ana").reply == "Done."
    assert harness.payments == [("birch", 7)]
    assert "Wrong payee." in get_tool_messages(agent)[0]


def test_queue_cancel_after_run_raises_already_decided(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t", "Pay").pending
    agent.approve(review.id, by="ana")
    with pytest.raises(AlreadyDecided, match="has ended"):
        agent.queue.cancel(review.id, by="ana")


async def consume_stream(agent):
    async for _ in agent.astream("t", "Pay"):
        pass


@pytest.mark.parametrize(
    "start_run", [lambda agent: agent.asend("t", "Pay"), consume_stream], ids=["asend", "astream"]
)
def test_asyncio_cancel_starts_no_model_call_or_tool(harness, start_run):
    agent = harness.build_agent([PAY, SECOND_CALL, "Done."], ALLOW)
    started = threading.Event()
    released = threading.Event()
    harness.on_payment = lambda: (started.set(), released.wait(60))

    async def cancel_during_tool():
        task = asyncio.create_task(start_run(agent))
        await asyncio.to_thread(started.wait, 60)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        released.set()
        # `aresume` waits for the lease of the cancelled run.
        return await agent.aresume("t")

    assert asyncio.run(cancel_during_tool()).stopped
    assert harness.payments == [("acme", 5)]
    assert len(agent.model.prompts) == 1


def test_cancel_after_finished_turn_keeps_its_reply(harness):
    agent = harness.build_agent([PAY, "Done."], ALLOW)
    agent.send("t", "Pay")
    agent.cancel("t", by="ana")
    assert agent.resume("t").reply == "Done."


def test_cancel_by_removed_reviewer_raises_not_permitted(harness):
    old_agent = harness.build_agent(reviewers=["bo"])
    old_agent.send("t", "Pay", user="ana")
    harness.build_agent(reviewers=["cy"])
    with pytest.raises(NotPermitted):
        old_agent.cancel("t", by="bo")
