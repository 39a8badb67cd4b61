"""Creates the guarded copy of each kind of local tool."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from agents import (
    Agent,
    ApplyPatchOperation,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    ShellActionRequest,
    ShellCommandRequest,
    ShellTool,
    Tool,
)
from agents.agent_tool_state import (
    get_agent_tool_state_scope,
    has_pending_agent_tool_run,
    peek_agent_tool_run_result,
)
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from sayso.adapters._sdk_guard import ANONYMOUS_USER, ToolOutput, format_recorded_result
from sayso.adapters.openai_agents._function_arguments import (
    parse_arguments,
    select_input,
    validate_arguments,
)
from sayso.adapters.openai_agents._run_binding import RunBinding, RunContext, compute_call_key
from sayso.gate import CallStatus, Decision, ToolAborted, ToolError
from sayso.guard import InputError

_TEXT, _OPTIONAL_TEXT = {"type": "string"}, {"type": ["string", "null"]}
_PROPERTIES_BY_TOOL_TYPE: dict[type, dict[str, Any]] = {
    CustomTool: {"input": _TEXT},
    ShellTool: {"commands": {"type": "array", "items": _TEXT}},
    ApplyPatchTool: {
        "type": {"enum": ["create_file", "update_file", "delete_file"]},
        "path": _TEXT,
        "diff": _OPTIONAL_TEXT,
        "move_to": _OPTIONAL_TEXT,
    },
}


def describe_tool(tool: Tool) -> dict[str, Any] | None:
    """Return the definition of `tool` for the gate, or None if the provider runs it."""
    if isinstance(tool, ComputerTool | LocalShellTool):
        raise InputError(
            f'the {type(tool).__name__} "{tool.name}" has no approval interface, so it cannot be '
            "guarded; use a ShellTool or a function tool"
        )
    if isinstance(tool, FunctionTool):
        schema = tool.params_json_schema
        return {"name": tool.qualified_name, "description": tool.description, "parameters": schema}
    if isinstance(tool, ShellTool) and tool.executor is None:
        return None
    for tool_type, properties in _PROPERTIES_BY_TOOL_TYPE.items():
        if isinstance(tool, tool_type):
            schema = {"type": "object", "properties": properties, "additionalProperties": False}
            return {"name": tool.name, "parameters": schema | {"required": list(properties)}}
    return None


def parse_call_item(item: Mapping[str, Any], agent: Agent[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the tool name and raw arguments of `item`, if it is a call of a local tool."""
    match item:
        case {"type": "function_call", "name": name, "arguments": text}:
            prefix = item.get("namespace")
            yield f"{prefix}.{name}" if prefix not in (None, name) else name, parse_arguments(text)
        case {"type": "custom_tool_call", "name": name, "input": text}:
            yield name, {"input": text}
        case {"type": "shell_call", "action": {"commands": commands}}:
            args = {"commands": commands}
            yield from ((tool.name, args) for tool in agent.tools if isinstance(tool, ShellTool))
        case {"type": "apply_patch_call", "operation": operation}:
            args = {key: operation.get(key) for key in _PROPERTIES_BY_TOOL_TYPE[ApplyPatchTool]}
            yield from ((t.name, args) for t in agent.tools if isinstance(t, ApplyPatchTool))


def guard_tool(tool: Tool, agent: Agent[Any], binding: RunBinding) -> Tool:
    """Return a copy of `tool` that checks in `needs_approval`, and runs through the gate."""
    if (definition := describe_tool(tool)) is None or _is_guarded(tool):
        return tool
    guard, guarded = _ToolGuard(tool, definition, agent, binding), copy.copy(tool)
    if isinstance(guarded, FunctionTool):
        guarded.on_invoke_tool = guard.invoke_function
    elif isinstance(guarded, CustomTool):
        guarded.on_invoke_tool = guard.invoke_custom_tool
    elif isinstance(guarded, ShellTool):
        guarded.executor = guard.invoke_shell
    else:
        assert isinstance(guarded, ApplyPatchTool)
        guarded.editor = guard
    guarded.needs_approval = guard.needs_approval
    return guarded


def _is_guarded(tool: Any) -> bool:
    return isinstance(getattr(tool.needs_approval, "__self__", None), _ToolGuard)


@dataclass(frozen=True)
class _ToolGuard:
    tool: Any
    definition: Mapping[str, Any]
    agent: Agent[Any]
    binding: RunBinding

    async def needs_approval(self, context: RunContext, request: Any, call_id: str) -> bool:
        call = await self._check_call(context, call_id, self._get_raw_args(request))
        if call.stage != "act":
            return call.review_id is not None
        setting = self.tool.needs_approval
        return bool(
            await _resolve(setting(context, request, call_id)) if callable(setting) else setting
        )

    async def invoke_function(self, context: ToolContext[Any], arguments: str) -> Any:
        raw_args = parse_arguments(arguments)

        async def invoke(args: dict[str, Any], output: ToolOutput) -> Any:
            errors: list[BaseException] = []

            async def observe_error(context: RunContext, error: BaseException) -> Any:
                errors.append(error)
                return await maybe_invoke_function_tool_failure_error_function(
                    function_tool=self.tool, context=context, error=error
                )

            # The SDK turns an exception into text, which would be recorded as a success.
            tool = set_function_tool_failure_error_function(copy.copy(self.tool), observe_error)
            tool_input = select_input(self.tool, args, raw_args)
            output.value = await tool.on_invoke_tool(context, tool_input)
            if errors:
                raise errors[0]
            if _is_sub_agent_interrupted(context):
                raise ToolAborted from _SubAgentInterrupted(output.value)
            return output.value

        try:
            return await self._run(context, context.tool_call_id, raw_args, invoke)
        except _SubAgentInterrupted as interrupted:
            return interrupted.args[0]

    async def invoke_custom_tool(self, context: ToolContext[Any], text: str) -> Any:
        async def invoke(args: dict[str, Any], output: ToolOutput) -> Any:
            output.value = await _resolve(self.tool.on_invoke_tool(context, args["input"]))
            return output.value

        return await self._run(context, context.tool_call_id, self._get_raw_args(text), invoke)

    async def invoke_shell(self, request: ShellCommandRequest) -> Any:
        data = request.data

        async def invoke(args: dict[str, Any], output: ToolOutput) -> Any:
            cleared_data = replace(data, action=replace(data.action, **args))
            output.value = await _resolve(self.tool.executor(replace(request, data=cleared_data)))
            return output.value

        raw_args = self._get_raw_args(data.action)
        return await self._run(request.ctx_wrapper, data.call_id, raw_args, invoke)

    async def apply_operation(self, operation: ApplyPatchOperation) -> Any:
        async def invoke(args: dict[str, Any], output: ToolOutput) -> Any:
            method = getattr(self.tool.editor, args["type"])
            output.value = await _resolve(method(replace(operation, **args)))
            return output.value

        assert operation.ctx_wrapper is not None
        raw_args = self._get_raw_args(operation)
        return await self._run(operation.ctx_wrapper, operation.call_id, raw_args, invoke)

    create_file = update_file = delete_file = apply_operation

    def _get_raw_args(self, request: Any) -> Any:
        if isinstance(request, ShellActionRequest | ApplyPatchOperation):
            return {k: getattr(request, k) for k in self.definition["parameters"]["properties"]}
        return {"input": request} if isinstance(self.tool, CustomTool) else request

    async def _check_call(
        self,
        context: RunContext,
        call_id: str | None,
        raw_args: Any,
        answer: Decision | None = None,
    ) -> CallStatus:
        is_function = isinstance(self.tool, FunctionTool)
        args = validate_arguments(self.tool, raw_args) if is_function else raw_args
        key = compute_call_key(context.turn_input, call_id, self.definition["name"], raw_args)
        request = self.binding.build_call(context, self.agent, self.definition, key, args)
        return await self.binding.guard.check_call(request, answer)

    async def _run(
        self,
        context: RunContext,
        call_id: str | None,
        raw_args: Any,
        invoke: Callable[[dict[str, Any], ToolOutput], Awaitable[Any]],
    ) -> Any:
        # A call whose review is open gets here only through `RunState.approve`.
        answer = Decision("approve", ANONYMOUS_USER)
        call = await self._check_call(context, call_id, raw_args, answer)
        call, output = await self.binding.guard.execute_call(call, invoke)
        if output and output.error and output.value is None:
            raise output.error
        if output:
            return output.value
        if isinstance(self.tool, ShellTool | ApplyPatchTool) and (
            not call.result or call.result.error
        ):
            # The SDK reports these as failed only if they raise.
            raise ToolError(format_recorded_result(call))
        return format_recorded_result(call)


class _SubAgentInterrupted(Exception):
    """Carries the value of an agent tool whose run waits for an approval."""


def _is_sub_agent_interrupted(context: ToolContext[Any]) -> bool:
    scope_id = get_agent_tool_state_scope(context)
    return context.tool_call is not None and has_pending_agent_tool_run(
        peek_agent_tool_run_result(context.tool_call, scope_id=scope_id)
    )


async def _resolve(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
