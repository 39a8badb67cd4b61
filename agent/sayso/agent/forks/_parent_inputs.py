"""Repeats, in a fork, the later decisions and user messages of its ancestors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sayso.agent._messages.conversion import to_langchain_message
from sayso.agent.forks._runner import LoadedFork, load_conversation
from sayso.audit.thread_replay._call_replayer import repeat_decision
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import begin_thread_transaction, read_steps
from sayso.gate._storage.reviews import get_review
from sayso.gate.errors import AlreadyDecided, NotPermitted
from sayso.gate.events import Turn
from sayso.gate.gate import Gate
from sayso.gate.records import DecisionRecord
from sayso.gate.review import Review
from sayso.guard.errors import InputError


class _NextDecision(NamedTuple):
    """The `record` at an ancestor's `step`, which applies to the fork's pending `review`."""

    step: int
    record: DecisionRecord
    review: Review


def repeat_parent_inputs(fork: LoadedFork, turn: Turn) -> Turn:
    """Continue from `turn` until no recorded decision or user message applies."""
    runner, thread, sent_ids = fork.runner, turn.thread, set[str | None]()
    while True:
        if turn.pending:
            decisions = sorted(_iter_next_decisions(fork, turn.pending), key=lambda d: d.step)
            if not any(_try_repeat_decision(runner.gate, decision) for decision in decisions):
                return turn
            turn = runner.run(thread)
        else:
            messages = load_conversation(runner.gate.store, thread)
            message = fork.lineage.find_next_message(messages, "user")
            if message is None or message.id in sent_ids:
                return turn
            sent_ids.add(message.id)
            turn = runner.run(thread, to_langchain_message(message))


def _iter_next_decisions(fork: LoadedFork, reviews: Sequence[Review]) -> Iterator[_NextDecision]:
    """Yield, for each review, the first recorded decision on its call that the fork lacks."""
    for review in reviews:
        with fork.runner.gate.store.read() as db:
            steps = read_steps(db, review.thread, get_call(db, review.call).step, kind="decision")
        decision_count = sum(getattr(step.record, "call", None) == review.call for step in steps)
        for call in fork.lineage.calls_by_fork_id.get(review.call, ()):
            decisions = [
                _NextDecision(step.id, step.record, review)
                for step in call.events
                if isinstance(step.record, DecisionRecord)
            ]
            if decision_count < len(decisions):
                yield decisions[decision_count]
                break


def _try_repeat_decision(gate: Gate, decision: _NextDecision) -> bool:
    """Apply `decision`, or return False if the fork's policy or state does not permit it."""
    try:
        with begin_thread_transaction(gate.store, decision.review.thread) as transaction:
            review = get_review(transaction.db, decision.review.id)
            repeat_decision(transaction, review, decision.record, gate.tools)
    except InputError, NotPermitted, AlreadyDecided:
        return False
    return True
