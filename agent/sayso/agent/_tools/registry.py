"""The user's LangChain tools: their schemas, and validation with their own types."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sayso.agent._tools.signatures import (
    get_args_model,
    get_tool_annotations,
    get_tool_function,
    list_injected_fields,
    list_injected_names,
    restore_omitted_parameters,
)
from sayso.gate._validation.pydantic_validator import PydanticValidator, refuse_secret_types
from sayso.gate._validation.tool_registry import ToolDefinition, ToolRegistry
from sayso.gate.config import ToolSpec
from sayso.gate.gate import Gate
from sayso.guard._masking.credentials import SchemaCursor
from sayso.guard.errors import InputError
from sayso.guard.policy._schema_formats import select_format_keywords

ToolLike = BaseTool | Callable[..., Any]


class LangChainTools(ToolRegistry):
    """A registry of LangChain tools. A plain function becomes a tool as it does in LangChain."""

    def __init__(self, tools: Iterable[ToolLike]) -> None:
        langchain_tools = [
            restore_omitted_parameters(
                tool if isinstance(tool, BaseTool) else _convert_function_to_tool(tool)
            )
            for tool in tools
        ]
        super().__init__(map(_define_langchain_tool, langchain_tools))
        self.tools = {tool.name: tool for tool in langchain_tools}


def get_langchain_tools(gate: Gate) -> LangChainTools:
    """Return the current tools of a gate that an integration created."""
    tools = gate.tools
    assert isinstance(tools, LangChainTools)
    return tools


def _define_langchain_tool(tool: BaseTool) -> ToolDefinition:
    parameters = convert_to_openai_function(tool).get("parameters", {})
    properties, validator = parameters.get("properties", {}), None
    if model := get_args_model(tool):
        refuse_secret_types(tool.name, parameters)
        _copy_schema_marks(tool, model, properties)
        validator = PydanticValidator(tool.name, model, properties, list_injected_fields(tool))
        parameters["additionalProperties"] = model.model_config.get("extra") == "allow"
    elif isinstance(tool.args_schema, type):
        raise InputError(
            f'tool "{tool.name}": a Pydantic 1 `args_schema` would convert arguments after '
            "the verdict; use a Pydantic 2 model or a JSON Schema"
        )
    elif list(properties) == ["__arg1"]:
        parameters["additionalProperties"] = False
    parameters = to_jsonable_python(parameters, inf_nan_mode="null", fallback=str)
    spec = ToolSpec(description=tool.description, parameters=parameters)
    return ToolDefinition(tool.name, spec, validator, frozenset(list_injected_names(tool)))


def _copy_schema_marks(tool: BaseTool, model: type[BaseModel], properties: dict[str, Any]) -> None:
    """Copy to `properties` the formats and the secret marks that `json_schema_extra` declares.

    LangChain drops these marks. The `Field` can be in `model`, or in the annotation or default of
    the function's parameter.
    """
    fields = list(model.model_fields.items())
    for name, annotation in get_tool_annotations(tool).items():
        fields.append((name, FieldInfo.from_annotation(annotation)))
    if function := get_tool_function(tool):
        parameters = inspect.signature(function).parameters.values()
        fields += [(p.name, p.default) for p in parameters if isinstance(p.default, FieldInfo)]
    for name, field in fields:
        extra = field.json_schema_extra
        if not isinstance(extra, dict):
            continue
        marks = {"writeOnly": True} if SchemaCursor.from_roots([extra]).is_marked else {}
        for key in properties.keys() & {name, field.alias}:
            properties[key] = {**properties[key], **select_format_keywords(extra), **marks}


def _convert_function_to_tool(function: Callable[..., Any]) -> BaseTool:
    try:
        return as_tool(function)
    except NameError as error:
        raise InputError(
            f'the annotations of tool "{function.__name__}" cannot be read: {error}; '
            "import it outside TYPE_CHECKING"
        ) from None
