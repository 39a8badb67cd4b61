"""A call's arguments, their limits, and their validation against a JSON Schema."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from sayso.gate import limits
from sayso.gate._serialization import replace_surrogates, to_json
from sayso.gate._validation.json_schema import find_schema_error
from sayso.gate.config import ToolSpec
from sayso.guard.errors import InputError

_MAX_DISCARDED_CHARS = 10_000
SECRET_TYPE_MESSAGE = (
    "Pydantic's secret types hide a value from rules, decisions and the record; "
    "use a plain type, and list the argument under the tool's `secret` in the policy"
)


class InvalidArguments(InputError):
    """The arguments do not match the tool's schema, or there is no such tool."""


@dataclass(frozen=True, slots=True)
class Arguments:
    """A call's arguments as JSON.

    Attributes:
        raw_args: The input to validation.
        args: The validated values, with the defaults that a factory generated.
        full_args: `args` with the constant defaults too.
        snapshot: The serialized `ValueSnapshot` of the values, if a Pydantic model validated them.
    """

    raw_args: dict[str, Any]
    args: dict[str, Any]
    full_args: dict[str, Any]
    snapshot: dict[str, Any] | None = None

    def inherit_snapshot(self, previous: Arguments) -> Arguments:
        """Keep the input and snapshot of `previous`, for an edit checked by JSON Schema only."""
        if previous.snapshot is None:
            return self
        return replace(self, raw_args=previous.raw_args, snapshot=previous.snapshot)

    def serialize_input(self) -> str | None:
        """Return the `given` column of a `CallRow`: null, `raw_args` or `[raw_args, snapshot]`."""
        if self.snapshot is not None:
            return to_json([self.raw_args, self.snapshot])
        return None if self.raw_args == self.args else to_json(self.raw_args)

    @classmethod
    def from_call_row(cls, row: Any, full_args: dict[str, Any] | None = None) -> Arguments:
        """Read the `args` and `given` columns of a `CallRow`."""
        args, stored = json.loads(row.args), json.loads(row.given or row.args)
        raw_args, snapshot = stored if isinstance(stored, list) else (stored, None)
        return cls(raw_args, args, args if full_args is None else full_args, snapshot)


@dataclass(frozen=True, slots=True)
class ToolInput:
    """`values` are the keyword arguments of the tool. The other fields are as in `Arguments`."""

    raw_args: dict[str, Any]
    args: dict[str, Any]
    full_args: dict[str, Any]
    values: dict[str, Any]


def check_argument_values(args: Any) -> None:
    """Raise `InvalidArguments` unless `args` is a mapping of storable values within the limits."""
    if not isinstance(args, Mapping):
        raise InvalidArguments("the arguments must be a JSON object")
    char_count = value_count = 0
    stack: list[tuple[str, Any, int]] = [("the arguments", args, 0)]
    while stack:
        name, value, depth = stack.pop()
        if isinstance(value, Mapping | list | tuple | set):
            if depth >= limits.MAX_ARGUMENT_DEPTH:
                raise InvalidArguments(
                    f"{name}: nested deeper than {limits.MAX_ARGUMENT_DEPTH} levels"
                )
            if (value_count := value_count + len(value)) > limits.MAX_ARGUMENT_VALUES:
                raise InvalidArguments(f"{name}: more than {limits.MAX_ARGUMENT_VALUES:,} values")
            if isinstance(value, Mapping):
                stack += [(name, key, depth) for key in value]
                stack += [(name if depth else str(k)[:80], v, depth + 1) for k, v in value.items()]
            else:
                stack += [(name, item, depth + 1) for item in value]
        elif isinstance(value, str):
            if (char_count := char_count + len(value)) > limits.MAX_ARGUMENT_CHARS:
                raise InvalidArguments(
                    f"{name}: more than {limits.MAX_ARGUMENT_CHARS:,} characters"
                )
            if replace_surrogates(value) != value:
                raise InvalidArguments(f"{name!a}: not valid Unicode text")
        elif isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise InvalidArguments(f"{name}: a whole number must fit in 64 bits")
        elif isinstance(value, float | Decimal) and not math.isfinite(value):
            raise InvalidArguments(f"{name}: NaN and infinity are not valid")
        elif isinstance(value, SecretStr | SecretBytes | Secret):
            raise InvalidArguments(f"{name}: {SECRET_TYPE_MESSAGE}")


def convert_arguments_to_json(args: Any) -> Any:
    """Convert Python arguments, such as a `Decimal`, a date or a dataclass, to JSON data."""
    check_argument_values(args)
    try:
        check_argument_values(data := TypeAdapter(object).dump_python(args, by_alias=True))
        return to_jsonable_python(data)
    except InvalidArguments:
        raise
    except ValueError as error:
        raise InvalidArguments(f"the arguments have no JSON form: {error}") from None


def format_discarded_arguments(args: Any) -> str:
    """Return the start of arguments that are not stored, so that their secrets can be masked."""
    try:
        text = args if isinstance(args, str) else json.dumps(args, default=lambda _: None)
    except ValueError, TypeError, RecursionError:
        return ""
    return replace_surrogates(text[:_MAX_DISCARDED_CHARS])


def validate_against_schema(spec: ToolSpec, raw_args: Any) -> Arguments:
    """Validate against the JSON Schema. Nothing is coerced, and no reference is fetched."""
    check_argument_values(raw_args)
    if error := find_schema_error(spec.parameters, raw_args):
        path = ".".join(map(str, error.absolute_path))
        raise InvalidArguments((f"{path}: " if path else "") + error.message[:500])
    return Arguments(dict(raw_args), dict(raw_args), get_argument_defaults(spec) | dict(raw_args))


def get_argument_defaults(spec: ToolSpec) -> dict[str, Any]:
    """Return the default value of each argument that has one in the JSON Schema."""
    return {
        name: field["default"]
        for name, field in spec.parameters.get("properties", {}).items()
        if isinstance(field, dict) and "default" in field
    }
