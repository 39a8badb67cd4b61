"""The JSON that a host sends to a hook, and the JSON that it expects back."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from sayso.adapters.hooks._entries import Outcome, format_result
from sayso.guard import FrozenModel


class HookEvent(BaseModel, frozen=True):
    """The fields that sayso uses. Hosts add others with each release, so those are ignored."""

    hook_event_name: str
    session_id: str = Field(min_length=1)
    cwd: str | None = None
    transcript_path: Path | None = None
    agent_id: str | None = None
    permission_mode: str | None = None
    model: str | None = None
    prompt: str = ""
    prompt_id: str | None = Field(None, validation_alias=AliasChoices("prompt_id", "turn_id"))
    last_assistant_message: str | None = None
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: Any = None
    tool_response: Any = Field(None, validation_alias=AliasChoices("tool_response", "error"))
    is_interrupt: bool = False

    def get_outcome(self) -> Outcome:
        """Return the outcome in a PostToolUse or PostToolUseFailure event."""
        outcome = Outcome(self.tool_use_id, format_result(self.tool_response))
        if self.is_interrupt:
            return replace(outcome, status="interrupted")
        is_mcp_error = isinstance(self.tool_response, dict) and self.tool_response.get("isError")
        is_error = is_mcp_error or self.hook_event_name == "PostToolUseFailure"
        return replace(outcome, status="error") if is_error else outcome


class RequestDecision(FrozenModel):
    behavior: Literal["allow"] = "allow"


class HookOutput(FrozenModel):
    """The value of `hookSpecificOutput`."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)

    hook_event_name: Literal["PreToolUse", "PermissionRequest"] = "PreToolUse"
    permission_decision: Literal["allow", "ask", "deny"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    additional_context: str | None = None
    decision: RequestDecision | None = None


def make_denial(reason: str) -> HookOutput:
    return HookOutput(permission_decision="deny", permission_decision_reason=f"sayso: {reason}")


def serialize_output(output: HookOutput | None) -> str:
    """Return one line of JSON. With no `output`, the host follows its own rules."""
    if output is None:
        return "{}"
    return f'{{"hookSpecificOutput":{output.model_dump_json(by_alias=True, exclude_none=True)}}}'
