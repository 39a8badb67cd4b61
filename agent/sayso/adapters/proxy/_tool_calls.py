"""Handles `tools/call`: checks the call, gets a decision, and forwards it at most once."""

import asyncio
import logging
import math
import secrets
import time
from contextlib import suppress
from functools import partial
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled
from mcp import MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.adapters._async_gate import execute_call, submit_user_decision, wait_for_decision
from sayso.adapters.proxy._catalog import ToolCatalog
from sayso.adapters.proxy._clients import ProxyUser, RequestContext, get_session_id, get_user
from sayso.adapters.proxy._elicitation import build_form, parse_answer, supports_forms
from sayso.adapters.proxy._results import (
    build_result,
    convert_to_recorded_value,
    create_text_result,
    drop_protocol_metadata,
    extract_text,
    prepend_text,
)
from sayso.adapters.proxy._retries import RetryTracker, UndeliveredCall
from sayso.adapters.proxy._threads import ThreadTracker
from sayso.gate import CallStatus, Gate, ReviewService, redact_passwords, run_in_thread
from sayso.guard import InputError, SaysoError

log = logging.getLogger("sayso")

_INPUT_KEY = "sayso_approval"
_HEARTBEAT_SECONDS = 10.0
# Progress must increase, so heartbeats stay below any value that the tool will report.
_HEARTBEAT_STEP = 1e-9
_DUPLICATE_NOTICE = "This request repeated one that was in progress. The call ran once. Result:\n"


class ToolCallHandler:
    def __init__(self, gate: Gate, catalog: ToolCatalog, user: str, wait_seconds: float) -> None:
        self.gate, self.catalog, self.wait_seconds = gate, catalog, wait_seconds
        self._default_user = user
        self._retries, self._threads = RetryTracker(), ThreadTracker()

    async def __call__(
        self, context: RequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        user, args = get_user(context, self._default_user), params.arguments or {}
        state, progress = params.request_state, _ProgressReporter(context)
        async with self._retries.track_request(
            user.name, params.name, args, state, progress.wait_for_identical_request
        ) as tracked:
            if state is not None and state not in tracked.request_states:
                message = "requestState is unknown or already used; repeat the call without it"
                raise MCPError(types.INVALID_PARAMS, message)
            answered_review = None if state is None else tracked.request_states.pop(state)
            try:
                call = await self._find_or_check_call(context, tracked, user, params.name, args)
                return await _Request(self, context, tracked, user, progress).respond(
                    call, answered_review, (params.input_responses or {}).get(_INPUT_KEY)
                )
            except SaysoError as error:
                # A store's error names its location, which the client must not learn.
                log.error("A call of %r failed: %s", params.name, redact_passwords(str(error)))
                cause = error if isinstance(error, InputError) else "see the proxy's log"
                text = f"sayso could not complete this call: {cause}"
                return create_text_result(text, is_error=True)

    async def _find_or_check_call(
        self,
        context: RequestContext,
        tracked: UndeliveredCall,
        user: ProxyUser,
        tool: str,
        args: dict[str, Any],
    ) -> CallStatus:
        client = context.session.client_params
        client_name = client.client_info.name if client else ""
        thread = self._threads.start_call((user.name, client_name, get_session_id(context)))
        messages = list(thread.messages)

        def find_or_check_call() -> CallStatus:
            # A cancelled request leaves this thread running, so the lock is not asyncio's.
            with tracked.check_lock:
                self.catalog.refresh_tools()
                if tracked.call_id is None:
                    call = None
                    if not tracked.is_parallel:
                        call = self.gate.find_open_call(tool, args, user.name)
                    call = call or self.gate.check_call(
                        thread.name, tool, args, messages=messages, user=user.name
                    )
                    tracked.call_id, tracked.thread = call.id, thread
                    if call.review_id is None:
                        return call
                # This applies any expiry.
                return self.gate.wait_for_decision(tracked.call_id, timeout=0)

        return await run_in_thread(find_or_check_call)


class _ProgressReporter:
    """Sends the progress notifications of one request."""

    def __init__(self, context: RequestContext) -> None:
        self._context, self._progress = context, -1.0

    async def report_progress(
        self, progress: float, total: float | None, message: str | None
    ) -> None:
        if progress > self._progress:
            self._progress = progress
            await self._context.session.report_progress(progress, total, message)

    async def send_heartbeat(self, message: str) -> None:
        await self.report_progress(max(self._progress, 0) + _HEARTBEAT_STEP, None, message)

    async def wait_for_identical_request(self, request_ended: asyncio.Event) -> None:
        while not request_ended.is_set():
            await self.send_heartbeat("Waiting for an identical request")
            with suppress(TimeoutError):
                await asyncio.wait_for(request_ended.wait(), _HEARTBEAT_SECONDS)


class _Request:
    """One request for a checked call."""

    def __init__(
        self,
        handler: ToolCallHandler,
        context: RequestContext,
        tracked: UndeliveredCall,
        user: ProxyUser,
        progress: _ProgressReporter,
    ) -> None:
        self._gate, self._catalog = handler.gate, handler.catalog
        self._context, self._tracked, self._user = context, tracked, user
        self._deadline = time.monotonic() + handler.wait_seconds
        self._progress = progress
        self._live_result: types.CallToolResult | None = None

    async def respond(
        self, call: CallStatus, answered_review: str | None, answer: object
    ) -> types.CallToolResult | types.InputRequiredResult:
        if answered_review is not None:
            if call.review_id == answered_review:
                call = await self._submit_answer(call, answer)
        elif form := await self._build_form(call):
            if self._context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                # A random handle to state that stays here cannot be forged, and is used once.
                state = secrets.token_urlsafe(32)
                self._tracked.request_states[state] = str(call.review_id)
                requests: types.InputRequests = {_INPUT_KEY: types.ElicitRequest(params=form)}
                return types.InputRequiredResult(input_requests=requests, request_state=state)
            call = await self._elicit_unless_decided(call, form)
        # A claim can open another review, if the policy became stricter.
        while (call := await self._wait_for_queue(call)).stage == "act":
            await run_in_thread(self._catalog.refresh_tools)
            call = await execute_call(self._gate, call, partial(self._forward, call.tool))
        # The SDK discards the response to a cancelled request, so it must not count as delivered.
        await checkpoint_if_cancelled()
        return self._deliver(call)

    async def _build_form(self, call: CallStatus) -> types.ElicitRequestFormParams | None:
        if call.stage != "ask" or not self._user.may_decide or not supports_forms(self._context):
            return None
        detail = await run_in_thread(
            ReviewService(self._gate.queue).get_detail, str(call.review_id)
        )
        return None if detail.trail else build_form(detail.review)

    async def _submit_answer(self, call: CallStatus, answer: object) -> CallStatus:
        if decision := parse_answer(answer, self._user.name):
            return await run_in_thread(submit_user_decision, self._gate, call, decision)
        # The user dismissed the form, so the client is not kept waiting.
        self._deadline = 0
        return call

    async def _elicit_unless_decided(
        self, call: CallStatus, form: types.ElicitRequestFormParams
    ) -> CallStatus:
        """Ask a client of an earlier revision. A decision in the queue withdraws the form."""
        elicitation = asyncio.create_task(
            self._context.session.elicit_form(
                form.message, form.requested_schema, self._context.request_id
            )
        )
        decision = asyncio.create_task(wait_for_decision(self._gate, call, math.inf))
        try:
            await asyncio.wait([elicitation, decision], return_when=asyncio.FIRST_COMPLETED)
            if decision.done():
                return decision.result()
            # A client that fails to show the form leaves the call to the queue.
            with suppress(MCPError, ValueError):
                return await self._submit_answer(call, elicitation.result())
            return call
        finally:
            elicitation.cancel()
            decision.cancel()

    async def _wait_for_queue(self, call: CallStatus) -> CallStatus:
        while call.state == "waiting" and (remaining := self._deadline - time.monotonic()) > 0:
            await self._progress.send_heartbeat(f"Waiting for review {call.review_id}")
            call = await wait_for_decision(self._gate, call, min(remaining, _HEARTBEAT_SECONDS))
        return call

    async def _forward(self, name: str, args: dict[str, Any]) -> Any:
        tool = self._catalog.tools[name]
        result = await tool.session.call_tool(
            tool.definition.name, args, self._progress.report_progress
        )
        self._live_result = drop_protocol_metadata(result)
        return convert_to_recorded_value(result)

    def _deliver(self, call: CallStatus) -> types.CallToolResult:
        tracked, result = self._tracked, build_result(call, self._live_result)
        if call.result is None:
            return result
        if tracked.is_delivered:
            return prepend_text(_DUPLICATE_NOTICE, result) if call.attempt else result
        tracked.is_delivered = True
        if tracked.thread is not None:
            tracked.thread.append_result(call, extract_text(result))
        return result
