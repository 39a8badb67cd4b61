"""Validates a function tool's arguments as the SDK will, so that those values are checked."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from agents import FunctionTool
from agents.function_schema import function_schema
from pydantic import BaseModel

from sayso.adapters._typed_arguments import (
    ARGUMENT_MISMATCH_MESSAGE,
    convert_to_json,
    equals_except_for_defaults,
)
from sayso.gate import ToolError


def parse_arguments(text: str) -> Any:
    """Return `text` itself if it is not JSON. The gate blocks such a call."""
    try:
        return json.loads(text or "{}")
    except ValueError, RecursionError:
        return text


def validate_arguments(tool: FunctionTool, raw_args: Any) -> Any:
    """Return the JSON form of the values that `tool` receives for `raw_args`.

    Arguments that its types reject are returned unchanged, and `select_input` never passes them.
    """
    with suppress(ValueError):
        return _validate_or_raise(tool, raw_args)
    return raw_args


def select_input(tool: FunctionTool, cleared_args: dict[str, Any], raw_args: Any) -> str:
    """Return JSON that the SDK validates to `cleared_args`. Raises `ToolError` if there is none."""
    cause = ""
    try:
        if equals_except_for_defaults(_validate_or_raise(tool, cleared_args), cleared_args):
            return json.dumps(cleared_args)
    except ValueError as error:
        cause = f" {error}"
    # A validator that is not idempotent needs the original input.
    with suppress(ValueError):
        if _validate_or_raise(tool, raw_args) == cleared_args:
            return json.dumps(raw_args)
    raise ToolError(ARGUMENT_MISMATCH_MESSAGE + cause)


def _validate_or_raise(tool: FunctionTool, raw_args: Any) -> Any:
    function = getattr(tool, "__wrapped__", None)
    if function is None or tool._is_agent_tool:
        return raw_args
    return convert_to_json(_get_arguments_model(function).model_validate_json(json.dumps(raw_args)))


@lru_cache(maxsize=1024)
def _get_arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    return schema.params_pydantic_model
