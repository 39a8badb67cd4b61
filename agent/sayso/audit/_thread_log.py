"""A thread's steps, indexed by call and by message."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from sayso.gate._storage.audit_queries import begin_snapshot_read, list_record_rows
from sayso.gate._storage.event_log import parse_step
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow, get_thread
from sayso.gate.calls import FINAL_STATES
from sayso.gate.errors import NotFound, ThreadDamaged
from sayso.gate.records import (
    ContextRanges,
    DecisionRecord,
    EffectRecord,
    GrantRecord,
    MessageRecord,
    ProposedCall,
    RevocationRecord,
    Step,
    VerdictRecord,
)


@dataclass(slots=True)
class CallHistory:
    """One call: its verdict `record` at `step`, and its later reviews, decisions and effects.

    `events` end with the call's `result`. They omit results that arrived too late to count.
    """

    step: int
    record: VerdictRecord
    events: list[Step] = field(default_factory=list)
    attempt: int = 0
    result: EffectRecord | None = None

    @property
    def reply_step(self) -> int:
        """The step of the message that proposed the call."""
        return self.record.context[-1][1]

    @property
    def final_args(self) -> dict[str, Any]:
        """The arguments after any edit."""
        edits = [decision.args for decision in self.decisions if decision.args is not None]
        return edits[-1] if edits else self.record.args

    @property
    def decisions(self) -> list[DecisionRecord]:
        return [step.record for step in self.events if isinstance(step.record, DecisionRecord)]

    def add_event_unless_stale(self, step: Step) -> None:
        if isinstance(effect := step.record, EffectRecord):
            is_stale = self.result is not None or effect.attempt < self.attempt
            if effect.state in ("done", "failed", "paused") and effect.attempt and is_stale:
                return
            self.attempt = max(self.attempt, effect.attempt)
            if effect.state in FINAL_STATES:
                self.result = effect
        self.events.append(step)


class ThreadLog:
    """The parsed steps of one thread. Raises `ThreadDamaged` if they are inconsistent.

    Attributes:
        messages: The messages, by step.
        calls: The calls, by id, in the order of their verdicts.
        calls_by_reply: The calls, by the step of the message that proposed them.
        grant_steps: The creations and revocations of grants. They are no call's `events`.
        enclosing_calls: For each message's step, the call that was running, whose sub-agent the
            message belongs to. It is None for the main conversation.
    """

    def __init__(self, thread: ThreadRow, steps: Sequence[Step]) -> None:
        self.thread, self.steps = thread, steps
        self.messages: dict[int, MessageRecord] = {}
        self.calls: dict[str, CallHistory] = {}
        self.calls_by_reply: dict[int, list[CallHistory]] = {}
        self.enclosing_calls: dict[int, str | None] = {}
        self.grant_steps: list[Step] = []
        self._running_calls: list[str] = []
        for expected_id, step in enumerate(steps, 1):
            if step.id != expected_id:
                raise ThreadDamaged(thread.id, expected_id, "the record is missing")
            self._index_step(step)

    @classmethod
    def read(cls, store: Store, thread: str) -> Self:
        """Read the log of `thread`. Raises `NotFound` if it does not exist or was erased."""
        with begin_snapshot_read(store) as db:
            row = get_thread(db, thread)
            if row.erased_at is not None:
                raise NotFound(f'thread "{thread}" was erased')
            return cls(row, [parse_step(thread, record) for record in list_record_rows(db, thread)])

    def get_prefix(self, step_count: int) -> Self:
        """Return the log as it was after its first `step_count` steps."""
        return type(self)(self.thread, self.steps[:step_count])

    def list_context_steps(self, context: ContextRanges) -> list[int]:
        """Return the steps of the messages in a verdict's `context`."""
        spans = (range(max(first, 1), min(last, len(self.steps)) + 1) for first, last in context)
        return [step for span in spans for step in span if step in self.messages]

    def get_proposed_call(self, call: CallHistory) -> ProposedCall:
        """Return `call` as the model wrote it, before validation."""
        return self.messages[call.reply_step].calls[call.record.position]

    def find_call_at(self, step: int) -> CallHistory | None:
        """Return the call that `step` belongs to, if there is exactly one."""
        record = self.steps[step - 1].record
        if not isinstance(record, MessageRecord):
            return self.calls[record.call] if record else None
        calls = self.calls_by_reply.get(step, [])
        return calls[0] if len(calls) == 1 else self.calls.get(record.notes.get("call", ""))

    def _index_step(self, step: Step) -> None:
        record = step.record
        if record is None:
            raise ThreadDamaged(step.thread, step.id, "the record has no content")
        if isinstance(record, MessageRecord):
            self.messages[step.id] = record
            self.enclosing_calls[step.id] = self._running_calls[-1] if self._running_calls else None
        elif isinstance(record, VerdictRecord):
            call = CallHistory(step.id, record)
            reply = self.messages.get(call.reply_step) if record.context else None
            if reply is None or not 0 <= record.position < len(reply.calls):
                raise ThreadDamaged(step.thread, step.id, "the verdict matches no proposed call")
            self.calls[record.call] = call
            self.calls_by_reply.setdefault(call.reply_step, []).append(call)
        elif isinstance(record, GrantRecord | RevocationRecord) and record.call in self.calls:
            self.grant_steps.append(step)
        elif record.call in self.calls:
            self.calls[record.call].add_event_unless_stale(step)
            if isinstance(record, EffectRecord):
                self._running_calls = [c for c in self._running_calls if c != record.call]
                if record.state == "started":
                    self._running_calls.append(record.call)
        else:
            raise ThreadDamaged(step.thread, step.id, f"the {step.kind}'s call has no verdict")
