"""The part of guarding an agent SDK that does not depend on the SDK."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sayso.adapters import _async_gate
from sayso.gate import (
    AlreadyDecided,
    CallStatus,
    Decision,
    DiscoveredTools,
    Gate,
    NotPermitted,
    ToolError,
    TurnCancelled,
    format_edit_notice,
    load_policy,
    run_in_thread,
)
from sayso.guard import InputError, Policy

PolicySource = Policy | str | Path | None

# The author of an answer, if neither the run nor its thread has a user.
ANONYMOUS_USER = "user"


@dataclass(frozen=True, slots=True)
class SdkCall:
    """A proposed call. `key` is the same when a paused run resumes, in any process."""

    thread: str
    key: str
    user: str | None
    model_name: str | None
    tool: Mapping[str, Any]
    args: Any
    get_messages: Callable[[], Iterable[Any]]


@dataclass(slots=True)
class ToolOutput:
    """What a tool produced in this process: the SDK's own `value`, or an `error`."""

    value: Any = None
    error: Exception | None = None


class SdkGuard:
    def __init__(
        self,
        source: str,
        policy: PolicySource,
        wait_seconds: float,
        other_tool_names: Collection[str],
        gate_options: Mapping[str, Any],
    ) -> None:
        if not wait_seconds >= 0:
            raise InputError(f"`wait_seconds` must be 0 or more, not {wait_seconds}")
        self._policy = load_policy(policy)
        self._tools = DiscoveredTools(self._policy)
        self.gate = Gate(self._tools, source=source, **{"name": source, **gate_options})
        self._wait_seconds, self._other_tool_names = wait_seconds, other_tool_names
        self._has_model_name = gate_options.get("model_name") is not None
        self._has_valid_policy = False
        self._definitions: dict[str, Mapping[str, Any]] = {}

    def register_tools(self, tools: Iterable[Mapping[str, Any]]) -> None:
        # Checking a JSON Schema takes milliseconds, so an unchanged definition is skipped.
        if changed := {t["name"]: t for t in tools if self._definitions.get(t["name"]) != t}:
            self._tools.add_tools(changed.values())
            self._definitions |= changed

    def validate_policy_names(self) -> None:
        """Raise `InputError` if the policy names a tool or argument that is not registered."""
        if not self._has_valid_policy:
            config = self.gate.config.copy_with(policy=self._policy)
            config.validate_policy_names(self._other_tool_names)
            self._has_valid_policy = True

    async def check_call(self, call: SdkCall, answer: Decision | None = None) -> CallStatus:
        """Check `call` once, and wait for its review. `answer` is by the call's user."""
        status = await run_in_thread(self._find_or_check_call, call, answer)
        return await _async_gate.wait_for_decision(self.gate, status, self._wait_seconds)

    def record_rejection(self, call: CallStatus, user: str | None, reason: str) -> None:
        """Close a call that the SDK will not run. One that is not an open ask is cancelled."""
        by = self._get_decider_name(call, user)
        call = _async_gate.submit_user_decision(self.gate, call, Decision("reject", by, reason))
        if call.result is None and call.last_review_id:
            with suppress(AlreadyDecided):
                try:
                    self.gate.queue.cancel(call.last_review_id, by=by, reason=reason)
                except NotPermitted:
                    self.gate.withdraw_call(call.id, "the user denied the call")

    def raise_if_cancelled(self, thread: str, messages: Iterable[Any]) -> None:
        if self.gate.is_turn_cancelled(thread, messages):
            raise TurnCancelled(f'a person cancelled the current turn of thread "{thread}"')

    async def execute_call(
        self,
        call: CallStatus,
        run_tool: Callable[[dict[str, Any], ToolOutput], Awaitable[Any]],
    ) -> tuple[CallStatus, ToolOutput | None]:
        """Run a cleared `call`. `run_tool` fills in its output, and returns the value to record.

        The output is None if the model must get the record instead: the tool did not run here, it
        timed out, its arguments were edited, or it raised `ToolError`.
        """
        outputs: list[ToolOutput] = []

        async def run_and_keep_output(args: dict[str, Any]) -> Any:
            output = ToolOutput()
            try:
                return await run_tool(args, output)
            except Exception as error:
                output.error = error
                raise
            finally:
                outputs.append(output)

        call = await _async_gate.execute_call(self.gate, call, run_and_keep_output)
        if not outputs or call.result is None or isinstance(outputs[0].error, ToolError):
            return call, None
        return call, outputs[0] if outputs[0].error or not call.is_edited else None

    def _find_or_check_call(self, call: SdkCall, answer: Decision | None) -> CallStatus:
        self.register_tools([call.tool])
        if (status := self.gate.find_call(call.thread, call.key, call.user)) is None:
            # `answer` is ignored: it predates the review, as a blanket approval does.
            return self.gate.check_call(
                call.thread,
                call.tool["name"],
                call.args,
                idempotency_key=call.key,
                messages=call.get_messages(),
                user=call.user,
                model_name=None if self._has_model_name else call.model_name,
            )
        if status.tool != call.tool["name"]:
            raise InputError(f'call {status.id} is of "{status.tool}", not "{call.tool["name"]}"')
        if answer is None:
            return status
        answer = replace(answer, by=self._get_decider_name(status, call.user))
        return _async_gate.submit_user_decision(self.gate, status, answer)

    def _get_decider_name(self, call: CallStatus, user: str | None) -> str:
        """Return `user`, or else the thread's owner, because a resumed run may omit its user."""
        if not user and call.last_review_id:
            user = self.gate.queue.get(call.last_review_id).owner
        return user or ANONYMOUS_USER


def compute_key(*parts: Any) -> str:
    """Return an idempotency key for `parts`, which are JSON data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()


def format_recorded_result(call: CallStatus) -> str:
    """Return the text for the model about `call`, from its record."""
    if call.result is None:
        return _async_gate.describe_pending_review(call)
    has_run_edited = call.is_edited and call.state != "refused"
    return (format_edit_notice(call) if has_run_edited else "") + str(call.result.content)
