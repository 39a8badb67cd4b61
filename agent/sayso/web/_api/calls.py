"""The gate, for services that run their own tools."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from sayso.adapters.http import CallView, CancelRequest, CheckRequest, ClaimRequest, ReportRequest
from sayso.gate import CallNotCleared, Gate
from sayso.guard import SaysoError
from sayso.web import _limits
from sayso.web._api.routing import create_api_router
from sayso.web._auth.dependencies import RequireSubmit
from sayso.web._schemas import ErrorResponse

log = logging.getLogger("sayso")
router = create_api_router("calls")

_MAINTENANCE_INTERVAL_SECONDS = 0.5


class ClaimRefusal(ErrorResponse):
    """The call must not run. `call` has its state, and its result if it has ended."""

    call: CallView | None = None


@router.post("/calls")
def check_call(context: RequireSubmit, body: CheckRequest) -> CallView:
    """Validate and route a call, and open a review if it needs one."""
    return CallView.from_status(context.service_gate.check_call(body))


@router.get("/calls/{call}")
async def get_call(
    context: RequireSubmit,
    call: str,
    wait: Annotated[float, Query(ge=0, le=_limits.MAX_WAIT_SECONDS)] = 0,
) -> CallView:
    """Get a call. While it has a pending review, delay the response for up to `wait` seconds."""
    deadline, gate, watcher = time.monotonic() + wait, context.service_gate, context.app.watcher
    assert watcher is not None
    while True:
        status = await run_in_threadpool(gate.get_call, call)
        if status.review_id is None or (timeout := deadline - time.monotonic()) <= 0:
            return CallView.from_status(status)
        if len(watcher.waiters) >= _limits.MAX_WAITING_REQUESTS:
            message = f"{_limits.MAX_WAITING_REQUESTS:,} requests are waiting already; try again"
            raise HTTPException(429, message, {"Retry-After": "1"})
        await watcher.wait_until_closed(status.review_id, timeout)


@router.post(
    "/calls/{call}/claim", response_model=CallView, responses={409: {"model": ClaimRefusal}}
)
def claim_call(context: RequireSubmit, call: str, body: ClaimRequest | None = None) -> Any:
    """Take the right to run a cleared call, once. Run the tool with exactly the returned `args`."""
    try:
        return CallView.from_status(context.service_gate.claim_call(call, body or ClaimRequest()))
    except CallNotCleared as error:
        refusal = ClaimRefusal(error=str(error), call=CallView.from_status(error.call))
        return JSONResponse(refusal.model_dump(mode="json"), 409)


@router.post("/calls/{call}/result")
def report_result(context: RequireSubmit, call: str, body: ReportRequest) -> CallView:
    """Store the outcome of a claimed call. Repeating the same report changes nothing."""
    return CallView.from_status(context.service_gate.report_result(call, body))


@router.post("/calls/cancel", status_code=204)
def cancel_turn(context: RequireSubmit, body: CancelRequest) -> None:
    """End a thread's unclaimed calls, and refuse new ones until its next user message."""
    context.service_gate.cancel_turn(body)


@asynccontextmanager
async def maintain_gate_in_background(gate: Gate) -> AsyncIterator[None]:
    """During the block, expire reviews and claims and start learning, with no request needed."""
    stop = asyncio.Event()

    async def run_until_stopped() -> None:
        stop_task = asyncio.create_task(stop.wait())
        while not stop.is_set():
            try:
                await asyncio.to_thread(gate.queue.expire)
            except SaysoError as error:
                log.warning("Reviews could not be expired; the server will retry: %s", error)
            gate.schedule_background_tasks()
            await asyncio.wait([stop_task], timeout=_MAINTENANCE_INTERVAL_SECONDS)

    task = asyncio.create_task(run_until_stopped())
    try:
        yield
    finally:
        stop.set()
        await task
