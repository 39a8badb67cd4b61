"""Passes a thread's recorded calls through a gate again, and compares the outcome."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from pydantic import computed_field

from sayso.audit._options import resolve_guard
from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.audit.integrity._checks import IntegrityProblem, verify_thread
from sayso.audit.thread_replay._call_replayer import CallReplayer
from sayso.audit.thread_replay._divergence import (
    CallComparator,
    Divergence,
    find_argument_divergences,
)
from sayso.audit.thread_replay._evaluator import ReplayEvaluator
from sayso.audit.thread_replay._recorded_tools import RecordedTools
from sayso.gate._call_status import format_result_for_model
from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._serialization import to_json
from sayso.gate._storage.audit_queries import list_threads
from sayso.gate._storage.erasure import delete_thread_rows
from sayso.gate._storage.event_log import NewThread, begin_thread_transaction
from sayso.gate._storage.leases import get_thread_lease_name
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow
from sayso.gate.errors import NotFound, ThreadDamaged
from sayso.gate.gate import Gate
from sayso.gate.records import Conversation, MessageRecord
from sayso.guard._message_formats import extract_text
from sayso.guard.base_model import FrozenModel
from sayso.guard.formatting import format_count
from sayso.guard.guard import Guard
from sayso.guard.policy import Policy, ToolPolicy


class Replay(FrozenModel):
    """The result of `replay`.

    Attributes:
        effects: The number of calls whose recorded result was used in place of their tool.
        unchecked: The number of verdicts that were copied from the record. `notes` say why.
        divergence: The earliest difference from the record.
        problems: What `verify` reports for the thread. With any, the replay does not match.
    """

    thread: str
    verdicts: int = 0
    decisions: int = 0
    effects: int = 0
    unchecked: int = 0
    notes: tuple[str, ...] = ()
    divergence: Divergence | None = None
    problems: tuple[IntegrityProblem, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def matches(self) -> bool:
        """Whether there is no `divergence`."""
        return self.divergence is None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """The divergence, or else the counts, in one line."""
        if self.divergence is not None:
            damage = " The thread is damaged." if self.problems else ""
            return f"Diverges at {self.divergence}{damage}"
        parts = [f"{format_count(self.verdicts - self.unchecked, 'verdict')} reproduced"]
        parts += [f"{self.unchecked:,} taken from the record"] if self.unchecked else []
        parts.append(format_count(self.decisions, "decision"))
        parts.append(format_count(self.effects, "recorded result"))
        return f"Matches: {', '.join(parts)}. No tool ran."


def replay(store: Store, thread: str, guard: Guard | str | Path | None = None) -> Replay:
    """Recompute a thread's verdicts and repeat its decisions. No tool runs, and nothing is written.

    Args:
        store: A store or a `Bundle`.
        thread: The thread's name.
        guard: A guard, its directory or its stored version. The default is each verdict's own.

    Returns:
        The earliest divergence, if any, and counts of what was replayed.

    Raises:
        NotFound: The thread does not exist, or was erased.
    """
    (result,) = replay_all(store, [thread], guard)
    return result


def replay_all(
    store: Store, threads: Iterable[str] | None = None, guard: Guard | str | Path | None = None
) -> Iterator[Replay]:
    """Replay several threads, loading each guard only once.

    Args:
        store: A store or a `Bundle`.
        threads: The threads' names. The default is every thread that is not erased.
        guard: As in `replay`.

    Yields:
        The result for each thread.
    """
    evaluator = ReplayEvaluator(store, None if guard is None else resolve_guard(store, guard))
    if threads is None:
        with store.read() as db:
            threads = [row.id for row in list_threads(db) if row.erased_at is None]
    with Store(":memory:") as scratch_store:
        replayer = _ThreadReplayer(store, scratch_store, evaluator)
        for thread in threads:
            yield replayer.verify_and_replay(thread)


class _ThreadReplayer:
    """Replays threads of `store` in `scratch_store`, with one gate for each configuration."""

    def __init__(self, store: Store, scratch_store: Store, evaluator: ReplayEvaluator) -> None:
        self._store, self._scratch_store, self._evaluator = store, scratch_store, evaluator
        self._retry_policy = Policy(
            tools={
                tool: ToolPolicy(idempotent=True)
                for config in store.list_configs()
                for tool, tool_policy in config.policy.tools.items()
                if tool_policy.idempotent
            }
        )
        self._gates_by_version: dict[str, tuple[Gate, RecordedTools]] = {}
        self._thread_numbers = count()

    def verify_and_replay(self, thread: str) -> Replay:
        """A thread that fails verification diverges, even if its altered records are consistent."""
        problems = verify_thread(self._store, thread)
        try:
            result = self._replay_log(ThreadLog.read(self._store, thread))
        except ThreadDamaged as error:
            result = Replay(thread=thread, divergence=_describe_damage(error.step, error.cause))
        except Exception:
            # An altered record can parse, yet hold values that make the gate raise.
            if not problems:
                raise
            result = Replay(thread=thread)
        divergence = result.divergence
        if problems and divergence is None:
            divergence = _describe_damage(problems[0].step or 1, problems[0].says)
        return result.model_copy(update={"divergence": divergence, "problems": tuple(problems)})

    def _replay_log(self, log: ThreadLog) -> Replay:
        evaluator = self._evaluator
        evaluator.reset_and_load_thread_guards(log)
        with self._open_scratch_thread(log.thread) as scratch_thread:
            replayers = self._replay_steps(log, scratch_thread)
            statuses = {call_id: replayer.finish_call() for call_id, replayer in replayers.items()}
            replayed_calls = ThreadLog.read(self._scratch_store, scratch_thread).calls
        comparator = CallComparator(
            compares_guard=evaluator.override_guard is None,
            compares_values=evaluator.masked_steps is None,
        )
        tool_message_steps = {
            m.notes["call"]: step for step, m in reversed(log.messages.items()) if "call" in m.notes
        }
        divergences = list(find_argument_divergences(log))
        notes = [
            f"{format_count(number, 'verdict')} could not be recomputed: {reason}."
            for reason, number in evaluator.unchecked_counts.items()
        ]
        for call_id, call in log.calls.items():
            step = tool_message_steps.get(call_id)
            if not evaluator.has_masked_inputs(call):
                divergences += filter(None, [replayers[call_id].refusal])
                divergences += comparator.find_divergences(
                    call, replayed_calls[call_id], has_tool_message=step is not None
                )
            # Other middleware may rewrite a result before the model gets it, so this is a note.
            content = format_result_for_model(statuses[call_id])
            if step and content is not None and extract_text(content) != log.messages[step].text:
                notes.append(f"At step {step} the tool message differs from the call's result.")
        divergence = min(divergences, key=lambda divergence: divergence.step, default=None)
        if divergence is not None:
            divergence = build_thread_mask(self._store, log.thread.id, log.steps).apply(divergence)
        calls = log.calls.values()
        return Replay(
            thread=log.thread.id,
            verdicts=len(calls),
            decisions=sum(len(call.decisions) for call in calls),
            effects=sum(call.attempt > 0 and call.result is not None for call in calls),
            unchecked=evaluator.unchecked_counts.total(),
            notes=tuple(notes),
            divergence=divergence,
        )

    def _replay_steps(self, log: ThreadLog, scratch_thread: str) -> dict[str, CallReplayer]:
        """Follow the recorded order, because a verdict depends on how earlier calls had ended."""
        replayers: dict[str, CallReplayer] = {}
        for step in log.steps:
            if step.record is None or isinstance(step.record, MessageRecord):
                continue
            call = log.calls[call_id := step.record.call]
            if step.id == call.step:
                gate = self._recheck_call_and_get_gate(log, call, scratch_thread)
                replayers[call_id] = CallReplayer(gate, call, log.thread, self._retry_policy)
            elif call_id in replayers:
                replayers[call_id].apply_events_through(step.id)
        return replayers

    def _recheck_call_and_get_gate(
        self, log: ThreadLog, call: CallHistory, scratch_thread: str
    ) -> Gate:
        """Check `call` on its recorded conversation, and return the gate that did so."""
        record = call.record
        if record.setup not in self._gates_by_version:
            try:
                config = self._store.get_config(record.setup)
            except NotFound:
                cause = f"configuration {record.setup} is not in the store"
                raise ThreadDamaged(log.thread.id, call.step, cause) from None
            tools = RecordedTools(config)
            gate = Gate.create_for_forks(
                self._scratch_store, config, tools, self._evaluator, grant_finder=self._evaluator
            )
            self._gates_by_version[record.setup] = gate, tools
        gate, tools = self._gates_by_version[record.setup]
        tools.load_recorded_validations(log, [call])
        messages = [log.messages[step] for step in log.list_context_steps(record.context)]
        conversation = Conversation.from_records(messages)
        gate.check_calls(scratch_thread, conversation, {record.position: record.call})
        return gate

    @contextmanager
    def _open_scratch_thread(self, source: ThreadRow) -> Iterator[str]:
        """Yield an empty thread. It counts as a fork, so its decisions create no labels."""
        store, thread = self._scratch_store, f"replay-{next(self._thread_numbers)}"
        settings = to_json({"user": source.user})
        new_thread = NewThread(agent=source.agent, parent="", fork=settings)
        try:
            with store.leases.acquire(get_thread_lease_name(thread)):
                with begin_thread_transaction(store, thread, new_thread):
                    pass
                yield thread
        finally:
            with store.write() as db:
                delete_thread_rows(db, thread)


def _describe_damage(step: int, cause: str) -> Divergence:
    return Divergence(step=step, what="the record", recorded=cause)
