"""Relates the typed values that an SDK gives a tool to the JSON arguments of a verdict."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

ARGUMENT_MISMATCH_MESSAGE = (
    "Not run: the tool's validation does not reproduce the arguments that were cleared."
)


def convert_to_json(value: Any) -> Any:
    """Return the JSON form of validated values. A model's serializers could hide a field."""
    if isinstance(value, BaseModel):
        if value.__pydantic_root_model__:
            return convert_to_json(vars(value)["root"])
        fields = type(value).model_fields.items()
        aliases = {k: f.validation_alias for k, f in fields if isinstance(f.validation_alias, str)}
        value = {aliases.get(k, k): vars(value)[k] for k, _ in fields} | (value.model_extra or {})
    elif dataclasses.is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if isinstance(value, Mapping):
        value = {key: convert_to_json(item) for key, item in value.items()}
    elif isinstance(value, set | frozenset):
        # The iteration order of a set differs between processes.
        value = sorted(map(convert_to_json, value), key=json.dumps)
    elif isinstance(value, list | tuple):
        value = list(map(convert_to_json, value))
    return to_jsonable_python(value, fallback=repr)


def equals_except_for_defaults(validated: Any, cleared: Any) -> bool:
    """Return whether validating `cleared` changed no value. It may add the keys that are absent."""
    if isinstance(validated, dict) and isinstance(cleared, dict):
        return all(equals_except_for_defaults(validated.get(k), v) for k, v in cleared.items())
    if isinstance(validated, list) and isinstance(cleared, list):
        return len(validated) == len(cleared) and all(
            map(equals_except_for_defaults, validated, cleared, strict=True)
        )
    return bool(validated == cleared)
