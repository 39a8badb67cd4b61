"""Gives a LangChain tool the cleared values, in place of a second validation of its input."""

from collections.abc import Callable, Set
from functools import lru_cache, partial, wraps
from typing import Annotated, Any

from langchain_core.tools import BaseTool, Tool
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, ConfigDict, create_model

from sayso.agent._calls.tool_outputs import normalize_command_messages
from sayso.agent._compat import (
    CALLBACK_PARAMETERS,
    copy_tool_without_validation,
    get_injected_parameters,
    list_call_id_fields,
    parse_tool_input,
)
from sayso.agent._tools.signatures import (
    get_args_model,
    list_injected_fields,
    list_injected_names,
    restore_omitted_parameters,
)
from sayso.gate._validation.arguments import ToolInput

# LangChain's own methods consume or overwrite keyword arguments with these names.
_RESERVED_NAMES = frozenset({"self", "config", "func", "executor_or_config", *CALLBACK_PARAMETERS})


class BoundInputs(dict[str, Any]):
    """The `inputs` that callbacks receive from a tool that `bind_cleared_input` returned."""


def bind_cleared_input(tool: BaseTool, cleared: ToolInput) -> BaseTool:
    """Return a copy of `tool` that runs with `cleared.values`, and what LangGraph injects."""
    tool = restore_omitted_parameters(tool)
    declared_names = tool.args.keys()
    # A single-input tool passes its argument by position.
    reserved_names = frozenset() if isinstance(tool, Tool) else _RESERVED_NAMES
    reserved_values = {k: v for k, v in cleared.values.items() if k in reserved_names}
    other_values = {k: v for k, v in cleared.values.items() if k not in reserved_names}
    unset_names = (reserved_names & declared_names) - reserved_values.keys()
    unset_names -= list_injected_names(tool)

    def get_arguments(tool_input: dict[str, Any], call_id: str | None) -> dict[str, Any]:
        injected = _validate_injected_arguments(tool, tool_input, call_id)
        if "runtime" in tool_input and "runtime" not in (*declared_names, *other_values):
            injected.setdefault("runtime", tool_input["runtime"])
        return other_values | injected

    def convert_callback_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
        # LangGraph overwrites any argument named `runtime`, whatever its type.
        if isinstance(inputs.get("runtime"), ToolRuntime):
            del inputs["runtime"]
            inputs |= {k: v for k, v in cleared.raw_args.items() if k == "runtime"}
        return BoundInputs(inputs)

    return copy_tool_without_validation(
        tool,
        get_arguments=get_arguments,
        convert_callback_inputs=convert_callback_inputs,
        wrap_function=partial(_bind_kwargs_and_normalize_output, reserved_values, unset_names),
    )


def _bind_kwargs_and_normalize_output(
    values: dict[str, Any], unset_names: Set[str], function: Callable[..., Any], is_async: bool
) -> Callable[..., Any]:
    """Return `function` with `values` added, `unset_names` removed and its output normalized."""

    def call_function(*args: Any, **kwargs: Any) -> Any:
        kwargs = {name: value for name, value in kwargs.items() if name not in unset_names}
        return function(*args, **kwargs | values)

    def run(*args: Any, **kwargs: Any) -> Any:
        return normalize_command_messages(call_function(*args, **kwargs))

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        return normalize_command_messages(await call_function(*args, **kwargs))

    return wraps(function)(run_async if is_async else run)


def _validate_injected_arguments(
    tool: BaseTool, tool_input: dict[str, Any], call_id: str | None
) -> dict[str, Any]:
    """Return the injected arguments, coerced as LangChain coerces them."""
    parameters = get_injected_parameters(tool)
    values = {k: tool_input[k] for k in parameters if k in tool_input}
    if "tool_call_id" in parameters:
        values.setdefault("tool_call_id", call_id)
    if (model := get_args_model(tool)) is None or not (fields := list_injected_fields(tool)):
        return values
    decorators = model.__pydantic_decorators__
    if decorators.model_validators or any(
        fields & set(validator.info.fields) for validator in decorators.field_validators.values()
    ):
        # These validators may check the call against injected state, which exists only now.
        parsed = parse_tool_input(tool, dict(tool_input), call_id)
        return {k: v for k, v in parsed.items() if k in fields} | values
    data = {k: v for k, v in tool_input.items() if k in fields}
    data |= dict.fromkeys(list_call_id_fields(model), call_id)
    return vars(_create_submodel(model, frozenset(fields)).model_validate(data)) | values


@lru_cache(maxsize=256)
def _create_submodel(model: type[BaseModel], names: frozenset[str]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: Annotated[field.annotation, field]
        for name, field in model.model_fields.items()
        if name in names
    }
    config = ConfigDict(arbitrary_types_allowed=True, validate_by_name=True)
    return create_model(model.__name__, __config__=config, **fields)
