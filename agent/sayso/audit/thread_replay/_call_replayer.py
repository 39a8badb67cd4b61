"""Applies one call's recorded reviews, decisions and results to that call in a scratch store."""

from collections import deque
from contextlib import suppress

from sayso.audit._thread_log import CallHistory
from sayso.audit.thread_replay._divergence import Divergence
from sayso.gate._call_status import close_call_with_result
from sayso.gate._execution.executor import execute_at_most_once
from sayso.gate._reviews.authorization import check_authority
from sayso.gate._reviews.current_policy import Requirement, record_tightening, reopen_call
from sayso.gate._reviews.decisions import apply_decision, apply_expiry
from sayso.gate._reviews.lifecycle import close_review, escalate_review
from sayso.gate._reviews.outcomes import open_unknown_outcome_review
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import ThreadTransaction, begin_thread_transaction
from sayso.gate._storage.reviews import get_review
from sayso.gate._storage.threads import ThreadRow
from sayso.gate._validation.tool_registry import ToolRegistry, ToolSnapshot
from sayso.gate.calls import FINAL_STATES, CallStatus
from sayso.gate.errors import NotPermitted
from sayso.gate.gate import Gate
from sayso.gate.records import DecisionRecord, EffectRecord, Record, ReviewRecord
from sayso.gate.review import Decision, Review
from sayso.gate.running_call import RunningCall, ToolAborted, ToolSuspended
from sayso.guard.errors import SaysoError
from sayso.guard.policy import Policy

_EMPTY_POLICY = Policy()


class _RecordedCrash(BaseException):
    """The recorded attempt started, and stored no result."""


class CallReplayer:
    """Advances a call that `gate` has checked through the events of its `history`.

    `source` is the recorded thread, whose owner limits who may decide. `retry_policy` declares
    the idempotent tools. `refusal` is set if the gate rejects a recorded event.
    """

    def __init__(
        self, gate: Gate, history: CallHistory, source: ThreadRow, retry_policy: Policy
    ) -> None:
        self.refusal: Divergence | None = None
        self._gate, self._call_id = gate, history.record.call
        self._source, self._retry_policy = source, retry_policy
        # The gate opens reviews itself.
        self._events = deque(s for s in history.events if not _is_review_opening(s.record))

    def apply_events_through(self, step: int) -> None:
        """Apply the events up to `step`. A start waits for the next event, which may end it."""
        while self._events and self._events[0].id <= step:
            record = self._peek_next_record()
            is_start = isinstance(record, EffectRecord) and record.state == "started"
            if is_start and (len(self._events) == 1 or self._events[1].id > step):
                return
            self._advance_call(self._gate.get_call(self._call_id))

    def finish_call(self) -> CallStatus:
        """Apply the remaining events, and run the call if it is still cleared."""
        while (call := self._gate.get_call(self._call_id)).stage == "act" or self._events:
            self._advance_call(call)
        return call

    def _advance_call(self, call: CallStatus) -> None:
        """Consume at least one event, or else take `call` out of the stage `act`."""
        if call.stage == "answered":
            self._events.clear()
        elif call.stage == "act":
            self._advance_cleared_call(call)
        else:
            self._advance_waiting_call(call)

    def _advance_cleared_call(self, call: CallStatus) -> None:
        """The policy at execution is not recorded, so its refusals and retries are copied."""
        store, policy = self._gate.store, _EMPTY_POLICY
        match self._peek_next_record():
            case EffectRecord(state="refused") as effect:
                with begin_thread_transaction(store, call.thread) as transaction:
                    close_call_with_result(transaction, effect)
            case EffectRecord(state="unknown") as effect:
                with begin_thread_transaction(store, call.thread) as transaction:
                    row = get_call(transaction.db, call.id)
                    open_unknown_outcome_review(transaction, row, str(effect.content))
            case ReviewRecord(event="reopened") as record:
                with begin_thread_transaction(store, call.thread) as transaction:
                    requirement = Requirement(record.route, record.approvers or 1, record.why)
                    row = get_call(transaction.db, call.id)
                    reopen_call(transaction, row, requirement, record.approved_by)
            case record:
                if isinstance(record, EffectRecord) and record.attempt > 1:
                    policy = self._retry_policy
                snapshot = ToolSnapshot(self._gate.tools, policy)
                with suppress(_RecordedCrash, ToolAborted):
                    execute_at_most_once(
                        *(store, snapshot, call.thread, call.id, self._replay_next_attempt),
                        allow_forks=True,
                    )
                return
        self._events.popleft()

    def _replay_next_attempt(self, call: RunningCall) -> EffectRecord:
        """Consume the next recorded attempt, and end as it did."""
        start = self._peek_next_record()
        if not isinstance(start, EffectRecord) or start.state != "started":
            return EffectRecord(call=call.id, state="done")
        self._events.popleft()
        end = self._peek_next_record()
        if not isinstance(end, EffectRecord) or end.attempt != start.attempt:
            raise _RecordedCrash
        if end.state in ("started", "unknown"):
            raise _RecordedCrash
        self._events.popleft()
        if end.state != "paused":
            return end
        # A sub-agent's calls have their own replayers, so only a question suspends this one.
        if end.suspension is None or end.suspension.reviews:
            raise ToolAborted
        raise ToolSuspended(end.suspension)

    def _advance_waiting_call(self, call: CallStatus) -> None:
        step, review_id = self._events.popleft(), call.review_id or ""
        try:
            with begin_thread_transaction(self._gate.store, call.thread) as transaction:
                self._apply_to_review(
                    transaction, get_review(transaction.db, review_id), step.record
                )
        except SaysoError as error:
            # The id of the scratch review is random, and would mean nothing to the reader.
            cause = str(error).replace(f"review {review_id}", "the review")
            self.refusal = Divergence(step=step.id, what=f"the {step.kind}", recorded=cause)
            self._events.clear()

    def _apply_to_review(
        self, transaction: ThreadTransaction, review: Review, record: Record | None
    ) -> None:
        is_live = self._source.parent is None
        if isinstance(record, DecisionRecord | ReviewRecord) and record.by is not None and is_live:
            live_review = review._replace(forked=False, owner=self._source.owner)
            reviewers = record.reviewers or self._gate.config.policy.reviewers
            check_authority(live_review, record.by, reviewers, transaction.now)
        # With no decision, a waiting call can be withdrawn, and an unknown outcome can finish late.
        final_states = FINAL_STATES if review.kind == "outcome" else ("refused",)
        match record:
            case DecisionRecord():
                repeat_decision(transaction, review, record, self._gate.tools)
            case ReviewRecord(event="tightened"):
                record_tightening(transaction, review, record)
            case ReviewRecord():
                escalate_review(
                    transaction, review, record.model_copy(update={"review": review.id})
                )
            case EffectRecord(state="unknown"):
                row = get_call(transaction.db, review.call)
                open_unknown_outcome_review(transaction, row, str(record.content))
            case EffectRecord() if record.state in final_states:
                close_review(transaction, review, "finished", None)
                close_call_with_result(transaction, record)
            case _:
                raise NotPermitted("the recorded call proceeds, but the replayed call is in review")

    def _peek_next_record(self) -> Record | None:
        return self._events[0].record if self._events else None


def repeat_decision(
    transaction: ThreadTransaction, review: Review, record: DecisionRecord, tools: ToolRegistry
) -> None:
    """Apply a recorded decision or expiry to `review`, regardless of the current time."""
    if record.action == "expire":
        apply_expiry(transaction, review._replace(route="escalate", due_at=0.0))
    else:
        decision = Decision(
            record.action, record.by or "", record.reason, record.args, answer=record.answer
        )
        apply_decision(transaction, review, decision, tools, record.facts)


def _is_review_opening(record: Record | None) -> bool:
    return isinstance(record, ReviewRecord) and record.event == "opened"
