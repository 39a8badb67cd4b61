"""Reads a LangChain tool's signature, and separates arguments from injected parameters."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from pydantic import BaseModel, create_model

from sayso.agent._compat import CALLBACK_PARAMETERS, get_injected_parameters, get_run_method


def get_tool_function(tool: BaseTool) -> Callable[..., Any] | None:
    if isinstance(tool, StructuredTool | Tool):
        return tool.func or tool.coroutine
    return get_run_method(tool)


def get_args_model(tool: BaseTool) -> type[BaseModel] | None:
    schema = tool.args_schema
    return schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None


def has_same_validation(tool: BaseTool, other: BaseTool) -> bool:
    """Whether two tools with equal JSON Schemas also have the same validators."""
    models = get_args_model(tool), get_args_model(other)
    if all(model and _is_inferred_model(model) for model in models):
        return get_tool_function(tool) == get_tool_function(other)
    return models[0] is models[1]


def list_injected_fields(tool: BaseTool) -> set[str]:
    """Return the fields of the tool's Pydantic model that the chat model does not see."""
    if (model := get_args_model(tool)) is None:
        return set()
    call_schema: Any = tool.tool_call_schema
    return set(model.model_fields.keys() - call_schema.model_fields.keys())


def list_injected_names(tool: BaseTool) -> set[str]:
    """Return the parameters that LangChain or LangGraph fills in, which no call may set."""
    config_names = {k for k, v in get_tool_annotations(tool).items() if v is RunnableConfig}
    return list_injected_fields(tool) | get_injected_parameters(tool) | config_names


def restore_omitted_parameters(tool: BaseTool) -> BaseTool:
    """Return `tool` with the parameters that LangChain left out when it inferred the schema.

    It omits `callbacks` and `run_manager` whatever their type, and replaces `args` and `kwargs`
    with placeholders.
    """
    model, function = get_args_model(tool), get_tool_function(tool)
    if model is None or function is None or not _is_inferred_model(model):
        return tool
    annotations, missing_fields = get_tool_annotations(tool), {}
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = annotations.get(name, Any)
        is_argument = name in CALLBACK_PARAMETERS and not _may_be_callbacks(annotation)
        if name not in model.model_fields and (is_argument or f"v__{name}" in model.model_fields):
            default = ... if parameter.default is parameter.empty else parameter.default
            missing_fields[name] = (annotation, default)
    if not missing_fields:
        return tool
    fields: dict[str, Any] = {
        name: Annotated[field.annotation, field]
        for name, field in model.model_fields.items()
        if name.removeprefix("v__") not in missing_fields
    } | missing_fields
    schema = create_model(
        model.__name__, __config__=model.model_config, __doc__=model.__doc__, **fields
    )
    restored = tool.model_copy()
    restored.args_schema = schema
    return restored


def _is_inferred_model(model: type[BaseModel]) -> bool:
    return model.__module__.startswith(("langchain_core", __name__))


def _may_be_callbacks(annotation: Any) -> bool:
    return annotation in (Any, list, list | None) or "langchain" in repr(annotation)


def get_tool_annotations(tool: BaseTool) -> dict[str, Any]:
    try:
        return get_type_hints(get_tool_function(tool), include_extras=True)
    except NameError, TypeError:
        return {}
