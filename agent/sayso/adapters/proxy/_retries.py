"""Tells a retry from a second call. MCP gives each request a new id, so only content can."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled

from sayso.adapters.proxy._threads import ProxyThread

# No client times out this quickly, so identical requests this close are parallel calls, unless
# the earlier one is cancelled.
PARALLEL_WINDOW_SECONDS = 1.0
RETRY_WINDOW_SECONDS = 600.0

# Returns when the event is set.
type WaitForEvent = Callable[[asyncio.Event], Awaitable[None]]


@dataclass(eq=False, slots=True)
class UndeliveredCall:
    """A call whose result no client has received.

    Attributes:
        is_parallel: Whether an identical call was in progress, so that this one must be new.
        is_interrupted: Whether a request for this call was cancelled or raised an exception.
        request_ended: Set, and then replaced, whenever a request for this call ends.
        request_states: The review of each unused `requestState` that was issued for this call.
    """

    is_parallel: bool
    created_at: float
    used_at: float
    call_id: str | None = None
    thread: ProxyThread | None = None
    request_count: int = 0
    is_delivered: bool = False
    is_interrupted: bool = False
    request_ended: asyncio.Event = field(default_factory=asyncio.Event)
    check_lock: threading.Lock = field(default_factory=threading.Lock)
    request_states: dict[str, str] = field(default_factory=dict)


class RetryTracker:
    def __init__(self) -> None:
        self._calls: dict[str, list[UndeliveredCall]] = {}

    @asynccontextmanager
    async def track_request(
        self,
        user: str,
        tool: str,
        args: dict[str, Any],
        request_state: str | None,
        wait_for_event: WaitForEvent,
    ) -> AsyncIterator[UndeliveredCall]:
        """Yield the call that a request belongs to, which is new unless it is a retry."""
        key = _compute_request_key(user, tool, args)
        call = self._find_retried_call(key, request_state)
        call = call or await self._wait_and_assign_call(key, wait_for_event)
        call.request_count += 1
        try:
            yield call
            await checkpoint_if_cancelled()
        except BaseException:
            call.is_interrupted = True
            raise
        finally:
            call.request_count, call.used_at = call.request_count - 1, time.monotonic()
            call.request_ended.set()
            call.request_ended = asyncio.Event()

    def _find_retried_call(self, key: str, request_state: str | None) -> UndeliveredCall | None:
        now = time.monotonic()
        self._calls = {
            key: retryable_calls
            for key, calls in self._calls.items()
            if (retryable_calls := [call for call in calls if _may_be_retried(call, now)])
        }
        calls = self._calls.get(key, [])
        # Best first: the call of `request_state`, an abandoned call, an overdue one in progress.
        candidates = [
            *(call for call in calls if request_state in call.request_states),
            *(call for call in calls if call.request_count == 0),
            *(call for call in calls if now - call.created_at > PARALLEL_WINDOW_SECONDS),
        ]
        return next(iter(candidates), None)

    async def _wait_and_assign_call(
        self, key: str, wait_for_event: WaitForEvent
    ) -> UndeliveredCall:
        """Return an interrupted call of `key`, or a new one once the others have responded.

        A retry can arrive before the cancellation that the client sent first. So only the end of
        the earlier request shows whether this request is a retry or a parallel call.
        """
        responded: set[UndeliveredCall] = set()
        while calls := [call for call in self._calls.get(key, []) if call not in responded]:
            earlier = calls[0]
            while earlier.request_count > 0 and not earlier.is_interrupted:
                await wait_for_event(earlier.request_ended)
            if earlier.is_interrupted:
                return earlier
            responded.add(earlier)
        now = time.monotonic()
        call = UndeliveredCall(is_parallel=bool(responded), created_at=now, used_at=now)
        self._calls.setdefault(key, []).append(call)
        return call


def _compute_request_key(user: str, tool: str, args: dict[str, Any]) -> str:
    """Return equal keys for equal JSON values. A model may write 5 and then 5.0."""

    def parse_number(text: str) -> float:
        return int(number) if (number := float(text)).is_integer() else number

    args = json.loads(json.dumps(args), parse_float=parse_number)
    return json.dumps([user, tool, args], sort_keys=True)


def _may_be_retried(call: UndeliveredCall, now: float) -> bool:
    is_recent = call.request_count > 0 or now - call.used_at < RETRY_WINDOW_SECONDS
    return is_recent and not call.is_delivered
