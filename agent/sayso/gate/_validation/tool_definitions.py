"""Defines tools from plain functions, or from names with JSON Schemas."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_type_hints

from pydantic import ConfigDict, PydanticUserError, create_model

from sayso.gate._serialization import to_jsonable
from sayso.gate._validation.json_schema import JsonSchema
from sayso.gate._validation.pydantic_validator import PydanticValidator, refuse_secret_types
from sayso.gate._validation.tool_registry import ToolDefinition
from sayso.gate.config import ToolSpec
from sayso.gate.limits import validate_name
from sayso.guard.errors import InputError

Tool = Callable[..., Any] | tuple[str, JsonSchema] | Mapping[str, Any]
Tools = Iterable[Tool] | Mapping[str, JsonSchema]

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def define_tools(tools: Tools) -> list[ToolDefinition]:
    """Raises `InputError` for a tool in none of the forms that `Gate` documents."""
    return [_define_tool(tool) for tool in (tools.items() if isinstance(tools, Mapping) else tools)]


def _define_tool(tool: Any) -> ToolDefinition:
    match tool:
        case (str(name), Mapping() as schema):
            return _define_schema_tool(name, schema.get("description"), schema)
        case {"type": "function", "function": Mapping() as function}:
            return _define_tool(function)
        case {"name": str(name)} if keys := [key for key in _SCHEMA_KEYS if key in tool]:
            return _define_schema_tool(name, tool.get("description"), tool[keys[0]])
        case _ if inspect.isroutine(tool) and hasattr(tool, "__name__"):
            return _define_function_tool(tool)
    raise InputError(
        "a tool must be a function, a (name, JSON Schema) pair, or a mapping with `name` and "
        f"`parameters`; got {type(tool).__name__}"
    )


def _define_schema_tool(name: str, description: str | None, schema: Any) -> ToolDefinition:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    try:
        if not isinstance(schema, Mapping):
            raise SchemaError(f"expected an object, not {type(schema).__name__}")
        parameters = to_jsonable(schema)
        # Patterns are ECMA-262, which the format checker would compile as Python's.
        validator: Any = validator_for(parameters)
        validator.check_schema(parameters, format_checker=None)
    except SchemaError as error:
        raise InputError(f'tool "{name}" has an invalid JSON Schema: {error.message}') from None
    spec = ToolSpec(description=description or "", parameters=parameters)
    return ToolDefinition(validate_name("a tool's name", name), spec)


def _define_function_tool(function: Callable[..., Any]) -> ToolDefinition:
    name, config = function.__name__, ConfigDict(protected_namespaces=())
    fields: dict[str, Any] = {}
    try:
        annotations = get_type_hints(function, include_extras=True)
        for key, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                config["extra"] = "allow"
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise NameError(f"parameter `{key}` cannot be passed by name")
            else:
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[key] = (annotations.get(key, Any), default)
        # Pydantic warns about a field that shadows a method, such as `json` or `schema`.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model = create_model(name, __config__=config, **fields)
            parameters = to_jsonable(model.model_json_schema())
    except (NameError, PydanticUserError) as error:
        raise InputError(f'the signature of tool "{name}" cannot be used: {error}') from None
    refuse_secret_types(name, parameters)
    parameters["additionalProperties"] = "extra" in config
    spec = ToolSpec(description=inspect.getdoc(function) or "", parameters=parameters)
    validator = PydanticValidator(name, model, parameters["properties"])
    return ToolDefinition(name, spec, validator, function=function)
