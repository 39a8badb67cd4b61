"""Limits how many short requests run at once, in FIFO order.

Under the GIL, concurrent requests only slow each other, and a decision would hold SQLite's write
lock while it waits for the interpreter.
"""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from fastapi import Depends, Request

# After this timeout a request runs without a slot, so that a locked store does not block pages.
_ACQUIRE_TIMEOUT_SECONDS = 0.3


class ConcurrencyLimiter:
    """Admits `slot_count` requests at a time. `server_idle` is cleared while any is queued."""

    def __init__(self, slot_count: int, server_idle: threading.Event) -> None:
        self._slots, self._queued_count = asyncio.Semaphore(slot_count), 0
        self._server_idle = server_idle

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            self._queued_count += 1
            if self._slots.locked():
                self._server_idle.clear()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ACQUIRE_TIMEOUT_SECONDS):
                        await stack.enter_async_context(self._slots)
            finally:
                self._queued_count -= 1
                if not self._queued_count:
                    self._server_idle.set()
            yield


async def _hold_request_slot(request: Request) -> AsyncIterator[None]:
    async with request.app.state.context.limiter.acquire_slot():
        yield


# The slot is acquired after the body is read and released before the response is sent, so a slow
# client cannot hold it.
CONCURRENCY_LIMIT = Depends(_hold_request_slot, scope="function")
