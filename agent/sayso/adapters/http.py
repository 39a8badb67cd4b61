"""The gate for services that submit calls over HTTP. `sayso.web` has the routes."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from pydantic import ConfigDict, Field, model_validator

from sayso.gate import (
    CallState,
    CallStatus,
    Gate,
    NotFound,
    StoreError,
    ToolError,
    format_edit_notice,
)
from sayso.gate.limits import validate_name
from sayso.guard import FrozenModel, InputError, Route

SOURCE = "http"
MAX_CLAIM_SECONDS = 7 * 86400

_MIN_SWEEP_INTERVAL_SECONDS = 0.05
# The pause between sweeps, as a multiple of a sweep's duration, bounds their share of a core.
_SWEEP_PAUSE_FACTOR = 4


class _Body(FrozenModel):
    # FastAPI needs a model's schema when the route is defined.
    model_config = ConfigDict(defer_build=False)


class CheckRequest(_Body):
    """A proposed call. A repeat with the same `thread` and `idempotency_key` finds the same one."""

    thread: str
    tool: str
    args: Any = Field(default_factory=dict, description="The arguments as the model wrote them.")
    idempotency_key: str
    messages: list[Any] = Field(default_factory=list, description="The conversation so far.")
    user: str | None = Field(default=None, description="The person in the conversation.")
    model: str | None = Field(default=None, description="The model that proposed the call.")


class ClaimRequest(_Body):
    """`timeout` is the number of seconds until an unreported claim is an unknown outcome."""

    timeout: float | None = Field(default=None, gt=0, le=MAX_CLAIM_SECONDS)


class ReportRequest(_Body):
    """The tool's `result`, or its `error`. `no_effect` marks an error before any effect."""

    attempt: int | None = Field(default=None, description="The `attempt` of the claim.")
    result: Any = None
    error: str | None = None
    no_effect: bool = False

    @model_validator(mode="after")
    def _validate_outcome(self) -> Self:
        if self.error is not None and self.result is not None:
            raise ValueError("give `result` or `error`, not both")
        if self.no_effect and self.error is None:
            raise ValueError("`no_effect` requires `error`")
        return self


class CancelRequest(_Body):
    """`user` is the thread's user, if it has one."""

    thread: str
    user: str | None = None


class CallResult(_Body):
    """How a call ended. `content` is the tool message for the model."""

    content: str
    error: bool


class CallView(_Body):
    """A call's status. It waits for a person while `review_id` is set."""

    id: str
    thread: str
    tool: str
    args: dict[str, Any]
    route: Route
    p_allow: float | None
    state: CallState
    review_id: str | None
    attempt: int
    result: CallResult | None

    @classmethod
    def from_status(cls, call: CallStatus) -> Self:
        """Convert `call`. The content of an edited call starts with its new arguments."""
        result = None
        if call.result is not None:
            notice = format_edit_notice(call) if call.is_edited else ""
            result = CallResult(content=f"{notice}{call.result.content}", error=call.result.error)
        fields = {name: getattr(call, name) for name in cls.model_fields}
        return cls.model_validate(fields | {"result": result})


class ServiceGate:
    """Limits `gate` to the threads of `service`, whose names start with `service` and a slash."""

    def __init__(self, gate: Gate, service: str) -> None:
        self._gate, self._service = gate, service
        self._prefix = quote(service, safe=" @") + "/"

    def check_call(self, request: CheckRequest) -> CallStatus:
        """Validate and route the call in `request`."""
        return self._gate.check_call(
            self._qualify_thread(request.thread),
            request.tool,
            request.args,
            idempotency_key=request.idempotency_key,
            messages=request.messages,
            user=request.user,
            model_name=None if request.model is None else validate_name("model", request.model),
        )

    def get_call(self, call_id: str) -> CallStatus:
        """Return the call `call_id`. Raises `NotFound` unless this service submitted it."""
        with suppress(NotFound):
            call = self._gate.get_call(call_id)
            if call.thread.startswith(self._prefix):
                return call
        raise NotFound(f'there is no call "{call_id}"')

    def claim_call(self, call_id: str, request: ClaimRequest) -> CallStatus:
        """Take the right to run the call `call_id` once."""
        return self._gate.claim_call(self.get_call(call_id).id, timeout=request.timeout)

    def report_result(self, call_id: str, request: ReportRequest) -> CallStatus:
        """Store the outcome of the claimed call `call_id`."""
        error = ToolError(request.error) if request.no_effect else request.error
        return self._gate.report_result(
            self.get_call(call_id).id, request.result, error=error, attempt=request.attempt
        )

    def cancel_turn(self, request: CancelRequest) -> None:
        """End a thread's unclaimed calls, and refuse new ones until its next user message."""
        self._gate.cancel(self._qualify_thread(request.thread), by=request.user or self._service)

    def _qualify_thread(self, thread: str) -> str:
        return self._prefix + validate_name("thread", thread)


class ReviewWatcher:
    """Lets any number of coroutines wait for reviews, with one task that polls the store.

    Attributes:
        waiters: The id of the review that each future waits for.
    """

    def __init__(self, gate: Gate) -> None:
        self.waiters: dict[asyncio.Future[None], str] = {}
        self._gate = gate
        self._sweep_task: asyncio.Task[None] | None = None

    async def wait_until_closed(self, review_id: str, timeout: float) -> None:
        """Return once the review `review_id` is not pending, or after `timeout` seconds."""
        future = asyncio.get_running_loop().create_future()
        self.waiters[future] = review_id
        if self._sweep_task is None or self._sweep_task.done():
            self._sweep_task = asyncio.create_task(self._sweep_while_waiters_exist())
        try:
            await asyncio.wait([future], timeout=timeout)
        finally:
            del self.waiters[future]

    async def _sweep_while_waiters_exist(self) -> None:
        while waiters := dict(self.waiters):
            closed_ids, seconds = await asyncio.to_thread(self._find_closed, [*waiters.values()])
            for future, review_id in waiters.items():
                if review_id in closed_ids and not future.done():
                    future.set_result(None)
            await asyncio.sleep(max(_MIN_SWEEP_INTERVAL_SECONDS, _SWEEP_PAUSE_FACTOR * seconds))

    def _find_closed(self, review_ids: Sequence[str]) -> tuple[set[str], float]:
        """Return those of `review_ids` that are closed or erased, and the CPU seconds used."""
        closed_ids, start = set(), time.thread_time()
        with suppress(StoreError):
            for review_id in set(review_ids):
                with suppress(NotFound):
                    if self._gate.queue.get(review_id).status == "pending":
                        continue
                closed_ids.add(review_id)
        return closed_ids, time.thread_time() - start


def read_tool_file(path: Path) -> dict[str, Any] | list[Any]:
    """Read tool definitions for `Gate`.

    Args:
        path: A JSON file with an object from names to schemas, a list of definitions, or an object
            that has that list under `tools`, as an MCP listing or a model request does.

    Returns:
        The object or the list.

    Raises:
        InputError: The file is not JSON, or defines no tool.
    """
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error})") from None
    if isinstance(document, dict) and isinstance(document.get("tools"), list):
        document = document["tools"]
    if not document or not isinstance(document, dict | list):
        raise InputError(f"{path}: expected a list of tools, or an object of schemas by tool name")
    return document
