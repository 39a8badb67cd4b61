"""Guards the tool calls of a pydantic-ai agent. It needs the `pydantic-ai` extra."""

import inspect
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from json import dumps
from typing import Any, Self

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolDefinition,
    ToolFailed,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from sayso.adapters._sdk_guard import (
    ANONYMOUS_USER,
    PolicySource,
    SdkCall,
    SdkGuard,
    ToolOutput,
    compute_key,
    format_recorded_result,
)
from sayso.adapters._typed_arguments import (
    ARGUMENT_MISMATCH_MESSAGE,
    convert_to_json,
    equals_except_for_defaults,
)
from sayso.gate import CallStatus, Decision, ToolAborted, ToolError, run_in_thread

# Marks an approval that only resumes a call, and is not a person's answer.
_RESUME_METADATA = {"sayso": "resume"}
# The call as it is executed, with any `override_args`. A toolset is not given it.
_executing_call = ContextVar[ToolCallPart]("sayso_executing_call")


class GuardCapability(AbstractCapability[Any]):
    """Passes each tool call of an agent through a gate. Add it to the agent's `capabilities`.

    A run's `conversation_id` is its thread, and its `user_id` is the thread's user. A call that
    needs a person ends the run with `DeferredToolRequests`.

    Args:
        policy: A `Policy`, or the path of its TOML file.
        wait_seconds: How long a call waits for the queue before it is deferred.
        other_tool_names: Tools that the policy names and that the first run does not list.
        **gate_options: Other arguments of `Gate`, such as `store` and `judge`.

    Attributes:
        gate: The gate, with its `queue`.
    """

    def __init__(
        self,
        *,
        policy: PolicySource = None,
        wait_seconds: float = 0,
        other_tool_names: Collection[str] = (),
        **gate_options: Any,
    ) -> None:
        self._guard = SdkGuard("pydantic-ai", policy, wait_seconds, other_tool_names, gate_options)
        self.gate = self._guard.gate

    def build_results(self, requests: DeferredToolRequests) -> DeferredToolResults:
        """Build the `deferred_tool_results` that resume a run under the queue's decisions.

        Args:
            requests: The output of the paused run.

        Returns:
            Results that decide nothing. A call whose review is still pending is deferred again.
            Calls that the guard did not defer have no result.
        """
        ids = [key for key, metadata in requests.metadata.items() if "sayso_review" in metadata]
        return requests.build_results(
            approvals=dict.fromkeys(ids, True), metadata=dict.fromkeys(ids, _RESUME_METADATA)
        )

    def close(self) -> None:
        """Close the gate."""
        self.gate.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def get_serialization_name(cls) -> None:
        """Exclude the capability from agent specs."""

    def get_ordering(self) -> CapabilityOrdering:
        """Run innermost, so that no other capability changes a call after its check."""
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Return `toolset` behind the gate."""
        return _GuardedToolset(toolset, self._guard)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """Make `call` available to the guarded toolset."""
        with _executing_call.set(call):
            return await handler(args)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Record each `ToolDenied`, and raise `TurnCancelled` if the turn was cancelled."""
        await run_in_thread(self._record_denials_and_check_cancellation, ctx)
        return request_context

    def _record_denials_and_check_cancellation(self, ctx: RunContext[Any]) -> None:
        thread = str(ctx.conversation_id)
        for message in reversed(ctx.messages):
            if isinstance(message, ModelResponse):
                break
            for part in message.parts:
                if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                    proposal = _find_proposal(ctx.messages, part.tool_call_id)
                    if call := proposal and self.gate.find_call(thread, proposal.key):
                        self._guard.record_rejection(call, ctx.user_id, str(part.content))
        self._guard.raise_if_cancelled(thread, _convert_messages(ctx.messages, ctx.prompt))


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    guard: SdkGuard

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)

        def register_tools() -> None:
            self.guard.register_tools(_describe_tool(*item) for item in tools.items())
            self.guard.validate_policy_names()

        await run_in_thread(register_tools)
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        executing_call = _executing_call.get(None)
        raw_args = executing_call.args_as_dict() if executing_call else tool_args
        args = _convert_arguments(tool_args, raw_args, tool)
        proposal = _find_proposal(ctx.messages, ctx.tool_call_id)
        messages = ctx.messages[: proposal.message_count] if proposal else ctx.messages
        request = SdkCall(
            thread=str(ctx.conversation_id),
            key=proposal.key if proposal else compute_key(ctx.run_id, ctx.tool_call_id, name, args),
            user=ctx.user_id,
            model_name=proposal.model_name if proposal else ctx.model.model_name,
            tool=_describe_tool(name, tool),
            args=args,
            get_messages=partial(_convert_messages, messages, ctx.prompt),
        )
        call = await self.guard.check_call(request, _get_answer(ctx, proposal, args))

        async def run_tool(cleared_args: dict[str, Any], output: ToolOutput) -> Any:
            try:
                values = tool_args
                if cleared_args != args:
                    values = await _revalidate(cleared_args, ctx, tool)
                output.value = await self.wrapped.call_tool(name, values, ctx, tool)
            except (ApprovalRequired, CallDeferred) as deferral:
                raise ToolAborted from deferral
            is_wrapped = isinstance(output.value, ToolReturn)
            return output.value.return_value if is_wrapped else output.value

        call, output = await self.guard.execute_call(call, run_tool)
        if output is None:
            return _return_or_raise_recorded_result(call)
        if output.error:
            raise output.error
        return output.value


@dataclass(frozen=True, slots=True)
class _Proposal:
    """A call in the history. Its response is the last of the first `message_count` messages."""

    part: ToolCallPart
    key: str
    message_count: int
    model_name: str | None


def _find_proposal(messages: Sequence[ModelMessage], call_id: str | None) -> _Proposal | None:
    """Return the latest call with `call_id`. Some models reuse ids, so its key counts the uses."""
    matches = [
        (index, message, part)
        for index, message in enumerate(messages)
        if isinstance(message, ModelResponse)
        for part in message.tool_calls
        if part.tool_call_id == call_id
    ]
    if not matches:
        return None
    index, response, part = matches[-1]
    key = compute_key(call_id, len(matches), part.tool_name, part.args_as_dict())
    return _Proposal(part, key, index + 1, response.model_name)


def _get_answer(
    ctx: RunContext[Any], proposal: _Proposal | None, args: dict[str, Any]
) -> Decision | None:
    """Return the decision that a `ToolApproved` stands for."""
    if not ctx.tool_call_approved or ctx.tool_call_metadata == _RESUME_METADATA:
        return None
    if proposal and _executing_call.get(proposal.part).args != proposal.part.args:
        return Decision("edit", ANONYMOUS_USER, args=args)
    return Decision("approve", ANONYMOUS_USER)


def _return_or_raise_recorded_result(call: CallStatus) -> str:
    if call.result is None:
        raise ApprovalRequired({"sayso_review": call.review_id, "sayso_route": call.stage})
    if call.result.error:
        raise ToolFailed(format_recorded_result(call))
    return format_recorded_result(call)


def _describe_tool(name: str, tool: ToolsetTool[Any]) -> dict[str, Any]:
    schema, description = tool.tool_def.parameters_json_schema, tool.tool_def.description
    return {"name": name, "description": description, "parameters": schema}


def _convert_arguments(
    values: dict[str, Any], raw_args: dict[str, Any], tool: ToolsetTool[Any]
) -> dict[str, Any]:
    """Return the `values` that `raw_args` validated to, as JSON in the shape of the schema."""
    args: dict[str, Any] = convert_to_json(values)
    properties = tool.tool_def.parameters_json_schema.get("properties", {})
    # If the only parameter is a model, the schema is that model's, and validation adds the name.
    match list(args.items()):
        case [(name, dict(fields))] if isinstance(values[name], dict):
            args = fields if name not in raw_args and name not in properties else args
        case [(_, dict(fields))] if properties.keys() <= fields.keys():
            args = fields
    # `amount: int = None` has a default that its schema rejects.
    null_defaults = {
        k for k, v in properties.items() if isinstance(v, dict) and v.get("default", 0) is None
    }
    return {k: v for k, v in args.items() if v is not None or k not in null_defaults}


async def _revalidate(args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
    """Return the typed values of `args`, which were edited or hold generated defaults."""
    try:
        values = tool.args_validator.validate_json(dumps(args), context=ctx.validation_context)
        validate = tool.args_validator_func
        if validate and inspect.isawaitable(validation := validate(ctx, **values)):
            await validation
    except (ValueError, ModelRetry, ToolFailed) as error:
        raise ToolError(f"{ARGUMENT_MISMATCH_MESSAGE} {error}") from None
    if not equals_except_for_defaults(_convert_arguments(values, args, tool), args):
        raise ToolError(ARGUMENT_MISMATCH_MESSAGE)
    return values


def _convert_messages(messages: Sequence[ModelMessage], prompt: object) -> Iterator[dict[str, Any]]:
    """Yield `messages` in the Chat Completions format. `prompt` is the run's user prompt."""
    requests = (message for message in reversed(messages) if isinstance(message, ModelRequest))
    if instructions := next(filter(None, (request.instructions for request in requests)), None):
        yield {"role": "system", "content": instructions}
    for message in messages:
        if isinstance(message, ModelResponse):
            calls = [
                {"id": call.tool_call_id, "name": call.tool_name, "args": call.args_as_dict()}
                for call in message.tool_calls
            ]
            yield {"role": "assistant", "content": message.text or "", "tool_calls": calls}
        else:
            yield from _convert_request(message, prompt)


def _convert_request(request: ModelRequest, prompt: object) -> Iterator[dict[str, Any]]:
    result_id = None
    for part in request.parts:
        if isinstance(part, SystemPromptPart):
            yield {"role": "system", "content": part.content}
        elif isinstance(part, ToolReturnPart):
            result_id = part.tool_call_id
            yield {"role": "tool", "tool_call_id": result_id, "content": part.model_response_str()}
        elif isinstance(part, UserPromptPart):
            items = [part.content] if isinstance(part.content, str) else part.content
            texts = (item.content if isinstance(item, TextContent) else item for item in items)
            content = "\n".join(text for text in texts if isinstance(text, str))
            # `ToolReturn.content` follows the results as a user part, but a tool wrote it.
            role = "tool" if result_id and part.content != prompt else "user"
            yield {"role": role, "tool_call_id": result_id, "content": content}
