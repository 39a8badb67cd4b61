"""Groups a client's calls into threads and turns by idle time, because MCP has neither."""

import math
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from sayso.gate import CallStatus

TURN_IDLE_SECONDS = 30.0
THREAD_IDLE_SECONDS = 600.0
MAX_THREAD_CALLS = 200
MAX_RESULT_CHARS = 20_000


@dataclass(slots=True)
class ProxyThread:
    """`messages` has the finished calls, so that the guard can trace a value to their results."""

    name: str = field(default_factory=lambda: f"mcp-{secrets.token_hex(6)}")
    messages: list[dict[str, Any]] = field(default_factory=list)
    call_count: int = 0
    used_at: float = -math.inf

    def append_result(self, call: CallStatus, text: str) -> None:
        proposal = {"id": call.id, "name": call.tool, "args": call.args}
        self.messages.append({"role": "assistant", "content": "", "tool_calls": [proposal]})
        self.messages.append(
            {"role": "tool", "tool_call_id": call.id, "content": text[:MAX_RESULT_CHARS]}
        )
        self.used_at = time.monotonic()


class ThreadTracker:
    def __init__(self) -> None:
        self._threads: dict[tuple[str, ...], ProxyThread] = {}

    def start_call(self, client: tuple[str, ...]) -> ProxyThread:
        """Return the thread of the next call of `client`."""
        now = time.monotonic()
        self._threads = {
            key: thread
            for key, thread in self._threads.items()
            if now - thread.used_at < THREAD_IDLE_SECONDS and thread.call_count < MAX_THREAD_CALLS
        }
        thread = self._threads.setdefault(client, ProxyThread())
        if now - thread.used_at >= TURN_IDLE_SECONDS:
            # An empty user message starts a turn, and adds no text that a value could trace to.
            thread.messages.append({"role": "user", "content": ""})
        thread.call_count, thread.used_at = thread.call_count + 1, now
        return thread
