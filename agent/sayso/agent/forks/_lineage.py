"""The calls, results and messages that a fork's ancestors recorded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from sayso.agent.forks._log_copy import build_fork_message, get_fork_call_id
from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.gate._digests import compute_call_digest
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow
from sayso.gate.errors import NotFound
from sayso.gate.records import EffectRecord, MessageRecord


class _RecordedMessage(NamedTuple):
    """`ids` are those of `message` and of the earlier replies that it replaced."""

    ids: set[str | None]
    message: MessageRecord


class Lineage:
    """The `logs` of a fork's ancestors, nearest first. `calls_by_fork_id` has the same order."""

    def __init__(self, store: Store, fork: ThreadRow) -> None:
        self._fork = fork
        self.logs: list[ThreadLog] = []
        parent, visited = fork.parent, {fork.id}
        # A bundle may hold a fork without its parent.
        with suppress(NotFound):
            while parent is not None and parent not in visited:
                visited.add(parent)
                self.logs.append(ThreadLog.read(store, parent))
                parent = self.logs[-1].thread.parent
        self.calls_by_fork_id = defaultdict[str, list[CallHistory]](list)
        self._executed_calls_by_digest = defaultdict[str, list[CallHistory]](list)
        fork_step = fork.parent_step or 0
        for log in self.logs:
            # Among identical calls, prefer those after the fork point, and then the nearest.
            calls = log.calls.values()
            for call in sorted(calls, key=lambda c: (c.step < fork_step, abs(c.step - fork_step))):
                self.calls_by_fork_id[get_fork_call_id(fork.id, log, call)].append(call)
                if call.result is not None and call.result.state != "refused":
                    digest = compute_call_digest(call.record.tool, call.final_args)
                    self._executed_calls_by_digest[digest].append(call)
        self._conversations = [
            list(_iter_conversation(log, enclosing_call))
            for log in self.logs
            for enclosing_call in dict.fromkeys(log.enclosing_calls.values())
        ]

    def get_root_fork_time(self) -> float:
        """Return when the original thread wrote the step of the earliest fork point."""
        # Each ancestor keeps the step ids of its parent, and only the root has the real times.
        steps = (row.parent_step for row in (self._fork, *(log.thread for log in self.logs)))
        return self.logs[-1].steps[min(filter(None, steps)) - 1].at

    def find_result(self, call_id: str, digest: str) -> EffectRecord | None:
        """Return the result of an executed call with `digest`, preferably the one for `call_id`."""
        executed_calls = self._executed_calls_by_digest.get(digest, [])
        for call in self.calls_by_fork_id.get(call_id, ()):
            if any(call is executed_call for executed_call in executed_calls):
                return call.result
        return executed_calls[0].result if executed_calls else None

    def find_next_message(self, messages: Sequence[BaseMessage], role: str) -> MessageRecord | None:
        """Return the first recorded message with `role` after the last one in `messages`."""
        message_ids = {message.id for message in messages}
        for conversation in self._conversations:
            indices = (i for i, entry in enumerate(conversation) if entry.ids & message_ids)
            for entry in conversation[max(indices, default=len(conversation)) + 1 :]:
                if entry.message.role == role:
                    return entry.message
        return None


def _iter_conversation(log: ThreadLog, enclosing_call: str | None) -> Iterator[_RecordedMessage]:
    """Yield the user and assistant messages of the main conversation, or of one sub-agent."""
    steps = (step for step, call_id in log.enclosing_calls.items() if call_id == enclosing_call)
    messages = [build_fork_message(log, step) for step in steps]
    messages = [m for m in messages if m.role != "system" and not m.notes.get("exhausted")]
    ids: set[str | None] = set()
    for message, next_message in zip_longest(messages, messages[1:]):
        ids.add(message.id)
        if not (next_message and message.role == next_message.role == "assistant"):
            if message.role != "tool":
                yield _RecordedMessage(ids, message)
            ids = set()
