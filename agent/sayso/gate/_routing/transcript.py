"""Appends each message to its thread's log once, and remembers its step."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from sayso.gate._serialization import to_json
from sayso.gate._storage.event_log import ThreadTransaction, read_steps
from sayso.gate.records import ContextRanges, Conversation, MessageRecord
from sayso.gate.running_call import is_inside_tool
from sayso.guard.conversation import Message

MAX_CACHED_THREADS = 128


class Transcript:
    """One thread's conversation. Only new messages are converted and written."""

    def __init__(self) -> None:
        self.guard_messages: list[Message] = []
        self.records: list[MessageRecord] = []
        self._originals: list[Any] = []
        # For each written message, its index among all messages in the thread's log.
        self._log_indices: list[int] = []
        self._step_ranges: list[list[int]] = []
        self._step_by_log_index: list[int] = []
        self._log_index_by_key: dict[Hashable, int] = {}
        self._last_read_step = 0

    def replace_messages(self, conversation: Conversation[Any]) -> None:
        """Replace the messages with those of `conversation`."""
        messages, common_count = conversation.messages, len(self._originals)
        # Lists compare by identity first, so an unchanged prefix is cheap to confirm.
        if list(messages[:common_count]) != self._originals:
            pairs = enumerate(zip(messages, self._originals, strict=False))
            common_count = next((index for index, (a, b) in pairs if a != b), len(messages))
            for column in (self.guard_messages, self._originals, self.records):
                del column[common_count:]
            self._log_indices, self._step_ranges = [], []
        for message in messages[common_count:]:
            self._originals.append(message)
            self.records.append(conversation.to_record(message))
            self.guard_messages.append(self.records[-1].to_guard_message())

    def append_new_messages(self, transaction: ThreadTransaction) -> ContextRanges:
        """Append the messages that the log lacks, and return the conversation's step ranges.

        A user message that follows all logged ones starts a turn, which ends a cancellation. The
        messages of a sub-agent do not.
        """
        if self._last_read_step < transaction.length:
            first = self._last_read_step + 1
            for step in read_steps(transaction.db, transaction.thread.id, first, kind="message"):
                assert isinstance(step.record, MessageRecord)
                self._index_record(step.record, step.id)
        starts_turn = False
        for record in self.records[len(self._log_indices) :]:
            index = self._log_index_by_key.get(_compute_message_key(record))
            starts_turn = index is None and (starts_turn or record.role == "user")
            if index is None:
                index = self._index_record(record, transaction.append(record))
            if self._log_indices and index == self._log_indices[-1] + 1:
                self._step_ranges[-1][1] = self._step_by_log_index[index]
            else:
                self._step_ranges.append([self._step_by_log_index[index]] * 2)
            self._log_indices.append(index)
        if starts_turn and transaction.cancelled_by is not None and not is_inside_tool():
            transaction.set_cancelled_by(None)
        self._last_read_step = transaction.length
        return tuple((first, last) for first, last in self._step_ranges)

    def _index_record(self, record: MessageRecord, step: int) -> int:
        index = self._log_index_by_key[_compute_message_key(record)] = len(self._step_by_log_index)
        self._step_by_log_index.append(step)
        return index


class TranscriptCache:
    """The transcripts of the most recently used threads."""

    def __init__(self) -> None:
        self._by_thread: OrderedDict[str, Transcript] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def acquire_updated_transcript(
        self, thread: str, conversation: Conversation[Any]
    ) -> Iterator[Transcript]:
        """Yield an updated transcript. After an exception it is dropped, as it may be unstored."""
        with self._lock:
            transcript = self._by_thread.pop(thread, None) or Transcript()
        transcript.replace_messages(conversation)
        yield transcript
        with self._lock:
            self._by_thread[thread] = transcript
            if len(self._by_thread) > MAX_CACHED_THREADS:
                self._by_thread.popitem(last=False)


def _compute_message_key(record: MessageRecord) -> Hashable:
    calls = to_json([[call.id, call.tool, call.args] for call in record.calls])
    return record.id, record.role, record.text, record.call_id, calls
