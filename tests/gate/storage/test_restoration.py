"""A call runs at most once across backups, restores and copies."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from sayso.agent import (
    AlreadyDecided,
    Decision,
    GuardMiddleware,
    Queue,
    Store,
    StoreError,
    Worker,
    audit,
)
from sayso.agent._graph.checkpointer import copy_store, get_checkpointer
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._reviews.restoration import mark_restored
from sayso.gate._storage.backup import back_up_store
from sayso.guard import Policy, Rule
from tests.support.payments import ALLOW, LARGE_AMOUNT, PAY, PaymentHarness


@pytest.fixture
def original(tmp_path):
    with closing(PaymentHarness(tmp_path / "live.db")) as harness:
        yield harness


@pytest.fixture
def backup(tmp_path):
    with closing(PaymentHarness(tmp_path / "backup.db")) as harness:
        yield harness


@pytest.fixture
def target(postgres):
    with closing(PaymentHarness(postgres.create_database())) as harness:
        yield harness


def send_and_approve(agent):
    """Approve a call without resuming, so that it is cleared but has not run."""
    agent.queue.decide(agent.send("t", "Pay").pending[0].id, Decision("approve", "ana"))


def assert_outcome_review_then_rerun(harness, agent):
    Worker(agent).run_once()
    (review,) = agent.pending()
    assert review.kind == "outcome"
    assert harness.payments == []
    assert audit.verify(agent.store).problems == ()
    assert agent.run_again(review.id, by="bo").reply == "Done."
    assert len(harness.payments) == 1
    assert audit.verify(agent.store).problems == ()
    assert agent.replay("t").matches


def test_restore_cleared_call_has_unknown_outcome(original, backup):
    send_and_approve(agent := original.build_agent())
    back_up_store(agent.store, backup.store_location)
    assert_outcome_review_then_rerun(backup, backup.build_agent())


def test_restore_pending_review_is_superseded(original, backup):
    (review,) = (agent := original.build_agent()).send("t", "Pay").pending
    back_up_store(agent.store, backup.store_location)
    restored_agent = backup.build_agent()
    with pytest.raises(AlreadyDecided, match="restored"):
        restored_agent.approve(review.id, by="ana")
    assert_outcome_review_then_rerun(backup, restored_agent)


def test_restore_by_queue_without_agent_lists_outcome_review(original, backup):
    send_and_approve(agent := original.build_agent())
    back_up_store(agent.store, backup.store_location)
    with Store(backup.store_location) as store:
        assert [review.kind for review in Queue(store).pending()] == ["outcome"]


def test_restore_started_call_has_unknown_outcome(original, backup):
    agent = original.build_agent((PAY, "Done."), ALLOW)
    original.on_payment = lambda: back_up_store(agent.store, backup.store_location)
    agent.send("t", "Pay")
    assert_outcome_review_then_rerun(backup, backup.build_agent((PAY, "Done."), ALLOW))


@pytest.mark.parametrize("node", ["model", "guard"])
def test_restore_unchecked_turn_has_unknown_outcome(original, backup, node):
    agent = original.build_agent((PAY, "Done."), ALLOW)
    config = {"configurable": {"thread_id": "t"}}
    agent.graph.invoke({"messages": [("user", "Pay")]}, config, interrupt_before=[node])
    back_up_store(agent.store, backup.store_location)
    restored_agent = backup.build_agent((PAY, "Done."), ALLOW)
    restored_agent.graph.invoke(None, config)
    assert_outcome_review_then_rerun(backup, restored_agent)


def test_restore_later_call_of_unfinished_turn_has_unknown_outcome(original, backup):
    script = (call("pay", to="acme", amount=500), PAY, "Done.")
    rules = (ALLOW, Rule(tool="pay", action="ask", when=LARGE_AMOUNT))
    (agent := original.build_agent(script, *rules)).send("t", "Pay twice")
    back_up_store(agent.store, backup.store_location)
    restored_agent = backup.build_agent(script, *rules)
    restored_agent.mark_done(restored_agent.pending()[0].id, by="bo")
    assert_outcome_review_then_rerun(backup, restored_agent)


def test_restore_new_turns_run_normally(store_location):
    with closing(PaymentHarness(store_location)) as harness:
        agent = harness.build_agent((PAY, "Done.") * 2, ALLOW)
        agent.send("old", "Pay")
        assert mark_restored(agent.store) == 0
        assert [agent.send(thread, "Pay").reply for thread in ("old", "new")] == ["Done."] * 2
        assert len(harness.payments) == 3


def test_restore_with_external_checkpointer_affects_only_unfinished_turn(store_location):
    with closing(PaymentHarness(store_location)) as harness, Store(store_location) as store:
        guard = GuardMiddleware(
            [harness.pay], policy=Policy(rules=[ALLOW]), store=store, learn=False
        )
        model = ScriptedModel([PAY, call("pay", to="acme", amount=6), "Done."])
        graph = create_agent(model, [harness.pay], middleware=[guard], checkpointer=InMemorySaver())
        old_config, new_config = (
            {"configurable": {"thread_id": thread}} for thread in ("old", "new")
        )
        graph.invoke({"messages": [("user", "Pay")]}, old_config, interrupt_after=["tools"])
        mark_restored(store)
        graph.invoke(None, old_config)
        graph.invoke({"messages": [("user", "Pay")]}, new_config)
        assert [(review.thread, review.kind) for review in Queue(store).pending()] == [
            ("old", "outcome")
        ]
        assert len(harness.payments) == 3


def test_restore_keeps_second_approver_required_by_edit(original, backup):
    rule = Rule(tool="pay", action="escalate", when=LARGE_AMOUNT, approvers=2)
    agent = original.build_agent((PAY, "Done."), rule)
    agent.edit(agent.send("t", "Pay").pending[0].id, {"to": "acme", "amount": 500}, by="ana")
    back_up_store(agent.store, backup.store_location)
    restored_agent = backup.build_agent((PAY, "Done."), rule)
    restored_agent.run_again(restored_agent.pending()[0].id, by="cy")
    assert_outcome_review_then_rerun(backup, restored_agent)


def test_restore_tool_question_is_asked_again_on_rerun(original, backup):
    def confirm() -> str:
        """Ask for confirmation."""
        return interrupt("Proceed?")

    arguments = ((call("confirm"), "Done."), Rule(tool="confirm", action="allow"))
    (agent := original.build_agent(*arguments, extra_tools=[confirm])).send("t", "Confirm")
    back_up_store(agent.store, backup.store_location)
    restored_agent = backup.build_agent(*arguments, extra_tools=[confirm])
    (question,) = restored_agent.run_again(restored_agent.pending()[0].id, by="bo").pending
    assert restored_agent.answer(question.id, "yes", by="bo").reply == "Done."
    assert audit.verify(restored_agent.store).problems == ()
    assert restored_agent.replay("t").matches


def test_restore_over_original_file_has_unknown_outcome(original, backup):
    with original.build_agent() as agent:
        send_and_approve(agent)
        back_up_store(agent.store, backup.store_location)
        agent.resume("t")
    shutil.copy(backup.store_location, original.store_location)
    original.payments.clear()
    assert_outcome_review_then_rerun(original, original.build_agent())


def test_restore_by_concurrent_and_later_processes_happens_once(original, backup):
    send_and_approve(agent := original.build_agent())
    back_up_store(agent.store, backup.store_location)
    with ThreadPoolExecutor(3) as executor:
        first_agent, *_ = executor.map(lambda _: backup.build_agent(), range(3))
    (review,) = first_agent.pending()
    first_agent.queue.decide(review.id, Decision("rerun", "bo"))
    assert backup.build_agent().resume("t").reply == "Done."


def test_verify_backup_changes_nothing_and_matches_seal(original, backup):
    send_and_approve(agent := original.build_agent())
    head = audit.seal(agent.store).digest
    back_up_store(agent.store, backup.store_location)
    with Store(backup.store_location) as store:
        assert audit.replay(store, "t").matches
        assert audit.verify(store, head) == audit.verify(agent.store, head)
    assert audit.verify(backup.build_agent().store, head).ok


def test_mark_restored_gives_cleared_call_unknown_outcome(store_location):
    with closing(PaymentHarness(store_location)) as harness:
        send_and_approve(agent := harness.build_agent())
        assert mark_restored(agent.store) == 1
        assert_outcome_review_then_rerun(harness, agent)


def test_copy_of_backup_has_unknown_outcome(original, backup, target):
    send_and_approve(agent := original.build_agent())
    back_up_store(agent.store, backup.store_location)
    with Store(backup.store_location) as source, Store(target.store_location) as destination:
        copy_store(source, destination)
    assert_outcome_review_then_rerun(target, target.build_agent())


def test_copy_source_refuses_tools_in_open_process(original, target):
    send_and_approve(agent := original.build_agent())
    with Store(original.store_location) as source:
        copy_store(source, target.build_agent().store)
    with pytest.raises(StoreError, match="was copied to postgresql://"):
        agent.resume("t")
    with pytest.raises(StoreError, match="was copied to postgresql://"):
        agent.graph.invoke(None, {"configurable": {"thread_id": "t"}})
    assert target.build_agent().resume("t").reply == "Done."
    assert original.payments == []
    assert len(target.payments) == 1
    assert audit.verify(agent.store).ok


def test_copy_source_refuses_decisions(original, target):
    (review,) = (agent := original.build_agent()).send("t", "Pay").pending
    copy_store(agent.store, target.build_agent().store)
    with pytest.raises(StoreError, match="was copied to"):
        agent.queue.decide(review.id, Decision("reject", "ana"))


def test_second_copy_and_reactivated_source_have_unknown_outcome(original, target, postgres):
    send_and_approve(agent := original.build_agent())
    for store_location in (postgres.create_database(), target.store_location):
        with Store(store_location) as destination:
            copy_store(agent.store, destination)
    assert_outcome_review_then_rerun(target, target.build_agent())
    mark_restored(agent.store)
    assert_outcome_review_then_rerun(original, agent)


def test_failed_copy_leaves_source_active_and_target_empty(original, target):
    def fail_on_rows(unit, count):
        if unit == "rows":
            raise OSError("connection lost")

    send_and_approve(agent := original.build_agent())
    destination = target.build_agent().store
    with pytest.raises(OSError, match="connection lost"):
        copy_store(agent.store, destination, fail_on_rows)
    assert list(get_checkpointer(destination).list(None)) == []
    assert agent.resume("t").reply == "Done."
    assert copy_store(agent.store, destination) == 1
