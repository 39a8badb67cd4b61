"""What the resident process remembers about one session of a host."""

import math
import threading
from dataclasses import dataclass, field
from pathlib import Path

from sayso.adapters.hooks._entries import Outcome
from sayso.adapters.hooks.transcripts import TranscriptReader
from sayso.guard import Call, Message

# Each check hashes the context, so these bound the latency of a long session.
_MAX_CONTEXT_MESSAGES = 120
_MAX_CONTEXT_CHARS = 240_000
_RETAINED_PROMPT_COUNT = 10


@dataclass(slots=True)
class OpenCall:
    """A call that the host was allowed to run or to ask about, and whose outcome is not recorded.

    Attributes:
        id: The gate's id of the call.
        proposal: The call under the host's id.
        reported: The outcome so far. Only that of a transcript says who answered the prompt.
        deadline: The `time.monotonic` value at which to stop waiting for the transcript.
    """

    id: str
    proposal: Call
    reported: Outcome | None = None
    deadline: float = math.inf


@dataclass(slots=True)
class Session:
    """Hold `lock` to use the other attributes.

    Attributes:
        open_calls: By the host's id.
        deferred_calls: The gate's id and the proposal of each call that the host was denied, but
            that an equal proposal may still claim.
        is_new: Whether `messages` lacks what happened before this process started.
    """

    thread: str
    lock: threading.Lock = field(default_factory=threading.Lock)
    messages: list[Message] = field(default_factory=list)
    readers: dict[Path, TranscriptReader] = field(default_factory=dict)
    open_calls: dict[str, OpenCall] = field(default_factory=dict)
    deferred_calls: dict[str, Call] = field(default_factory=dict)
    is_new: bool = True
    has_ended: bool = False

    def add_message(self, message: Message) -> None:
        """Append `message`. Past a limit, drop the older half, except for the last prompts."""
        if getattr(message, "id", None) and message in self.messages:
            return
        self.messages.append(message)
        sizes = [len(item.text) * (item.role != "user") for item in self.messages]
        if len(sizes) <= _MAX_CONTEXT_MESSAGES and sum(sizes) <= _MAX_CONTEXT_CHARS:
            return
        # Dropping many at once keeps the prefix stable, which the gate's caches rely on.
        start = len(sizes) // 2
        while start < len(sizes) - 1 and self.messages[start].role == "tool":
            start += 1
        prompts = [item for item in self.messages[:start] if item.role == "user"]
        self.messages = [*prompts[-_RETAINED_PROMPT_COUNT:], *self.messages[start:]]

    def add_exchange(self, call: Call, result: str) -> None:
        """Append `call` and its `result`, unless they are already present."""
        if not any(message.call_id == call.id for message in self.messages):
            self.add_message(Message("assistant", "", (call,)))
            self.add_message(Message("tool", result, (), call.id))

    def find_proposal(self, host_id: str) -> Call | None:
        """Return the latest call in `messages` with the id `host_id`."""
        calls = (call for message in reversed(self.messages) for call in message.calls)
        return next((call for call in calls if call.id == host_id), None)
