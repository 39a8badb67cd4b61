"""Checks on a person's edit that JSON Schema validation and Pydantic both omit.

A schema treats `format` as an annotation and allows undeclared keys, and a nested Pydantic model
drops them. Either way the edit would be accepted, and the call would not run as it was written.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, reduce
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from operator import getitem
from typing import Annotated, Any
from uuid import UUID

from pydantic import AnyUrl, IPvAnyAddress, StringConstraints, TypeAdapter, ValidationError

from sayso.gate._validation.arguments import InvalidArguments
from sayso.gate._validation.json_schema import JsonSchema
from sayso.guard._masking.credentials import resolve_reference
from sayso.guard.errors import format_suggestion

_FORMAT_TYPES: dict[str, Any] = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "decimal": Decimal,
    "duration": timedelta,
    "email": Annotated[str, StringConstraints(pattern=r"^[^@\s]+@[^@\s.]+(\.[^@\s.]+)+$")],
    "uri": AnyUrl,
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
    "ipv4network": IPv4Network,
    "ipv6network": IPv6Network,
    "ipvanyaddress": IPvAnyAddress,
    **dict.fromkeys(("uuid", "uuid1", "uuid3", "uuid4", "uuid5", "uuid6", "uuid7", "uuid8"), UUID),
}
_JSON_TYPES = {str: "string", dict: "object", list: "array", type(None): "null"}


@dataclass(frozen=True, slots=True)
class _EditedValue:
    """A `value` at `path` that differs from `original`, and the `schemas` that describe it."""

    path: tuple[str | int, ...]
    value: Any
    original: Any
    schemas: list[JsonSchema]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))


def check_edited_keys(schema: JsonSchema, edited: Any, original: Any) -> None:
    """Raise `InvalidArguments` if the edit adds a key, at any depth, that `schema` lacks."""
    for change in _walk_changes(schema, [schema], edited, original):
        property_maps = [s["properties"] for s in change.schemas if "properties" in s]
        if not (isinstance(change.value, dict) and property_maps):
            continue
        if any(map(_allows_extra_keys, change.schemas)):
            continue
        declared_names = {name for properties in property_maps for name in properties}
        original_names = change.original if isinstance(change.original, dict) else ()
        if unknown_names := change.value.keys() - declared_names - set(original_names):
            name = min(unknown_names)[:80]
            subject = f"{change.name} has no key" if change.path else "there is no argument"
            raise InvalidArguments(
                f'{subject} "{name}"{format_suggestion(name, sorted(declared_names))}'
            )


def check_edited_formats(schema: JsonSchema, edited: Any, original: Any) -> None:
    """Raise `InvalidArguments` if a changed string does not have the `format` in `schema`."""
    for change in _walk_changes(schema, [schema], edited, original):
        _normalize_to_any_format_or_raise(change, _list_allowed_string_formats(change))


def normalize_edit(schema: JsonSchema, edited: Any, original: Any) -> Any:
    """Return `edited` with its changed dates, URLs and decimals as Pydantic would write them.

    For a typed tool whose types are not in this process: it runs only if its own validation
    reproduces the recorded values. Raises `InvalidArguments`.
    """
    normalized = deepcopy(edited)
    for change in _walk_changes(schema, [schema], edited, original):
        formats = ["decimal"] if _is_decimal_field(change) else _list_allowed_string_formats(change)
        if (
            change.path
            and (value := _normalize_to_any_format_or_raise(change, formats)) is not None
        ):
            reduce(getitem, change.path[:-1], normalized)[change.path[-1]] = value
    return normalized


def is_property_nullable(schema: JsonSchema, name: str) -> bool:
    """Whether `schema` declares null as a value of its property `name`."""
    variants = _list_applicable_subschemas(schema, schema.get("properties", {}).get(name), None)
    return any("type" in variant or None in variant.get("enum", ()) for variant in variants)


def _walk_changes(
    root: JsonSchema,
    schemas: list[Any],
    value: Any,
    original: Any,
    path: tuple[str | int, ...] = (),
) -> Iterator[_EditedValue]:
    if value == original:
        return
    variants = [
        variant
        for schema in schemas
        for variant in _list_applicable_subschemas(root, schema, value)
    ]
    yield _EditedValue(path, value, original, variants)
    if isinstance(value, dict):
        for key, item in value.items():
            children = [
                s.get("properties", {}).get(key, s.get("additionalProperties")) for s in variants
            ]
            previous = original.get(key) if isinstance(original, dict) else None
            yield from _walk_changes(root, children, item, previous, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            children = [_get_item_schema(variant, index) for variant in variants]
            previous = original[index] if isinstance(original, list) and original[index:] else None
            yield from _walk_changes(root, children, item, previous, (*path, index))


def _list_applicable_subschemas(
    root: JsonSchema, schema: Any, value: Any, visited_references: tuple[str, ...] = ()
) -> list[JsonSchema]:
    """Flatten local references and combinators, without the alternatives that exclude `value`."""
    if not isinstance(schema, Mapping) or not _allows_type(schema, value):
        return []
    variants = [schema]
    reference = schema.get("$ref", "")
    if reference.startswith("#") and reference not in visited_references:
        target = resolve_reference(root, reference)
        variants += _list_applicable_subschemas(
            root, target, value, (*visited_references, reference)
        )
    for part in (*schema.get("allOf", ()), schema.get("then"), schema.get("else")):
        variants += _list_applicable_subschemas(root, part, value, visited_references)
    alternatives = [
        _list_applicable_subschemas(root, part, value, visited_references)
        for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
    ]
    matching_alternatives = [
        parts
        for parts in alternatives
        if all(_has_required_keys_and_constants(s, value) for s in parts)
    ]
    return variants + [
        s
        for parts in (matching_alternatives if any(matching_alternatives) else alternatives)
        for s in parts
    ]


def _is_decimal_field(change: _EditedValue) -> bool:
    """Pydantic describes a `Decimal` as a number or a string, and records it as a string."""
    if not isinstance(change.original, str | None):
        return False
    if (
        isinstance(change.original, str)
        and _try_normalize_to_format(change.original, "decimal") is None
    ):
        return False
    unions = (
        [part.get("type") for part in s.get("anyOf", ()) if isinstance(part, Mapping)]
        for s in change.schemas
    )
    is_scalar = isinstance(change.value, str | int | float)
    return is_scalar and any(types[:2] == ["number", "string"] for types in unions)


def _allows_type(schema: JsonSchema, value: Any) -> bool:
    declared, actual = schema.get("type"), _JSON_TYPES.get(type(value))
    return not (declared and actual) or actual in declared


def _has_required_keys_and_constants(schema: JsonSchema, value: Any) -> bool:
    """Whether an object has the required keys and the constant tags of one union member."""
    if not isinstance(value, dict):
        return True
    return value.keys() >= set(schema.get("required", ())) and all(
        field.get("const", value[name]) == value[name]
        for name, field in schema.get("properties", {}).items()
        if name in value and isinstance(field, Mapping)
    )


def _allows_extra_keys(schema: JsonSchema) -> bool:
    keywords = ("additionalProperties", "unevaluatedProperties", "patternProperties")
    return any(schema.get(keyword, False) is not False for keyword in keywords)


def _get_item_schema(schema: JsonSchema, index: int) -> Any:
    items = schema.get("items")
    prefix = items if isinstance(items, list) else schema.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else items


def _list_allowed_string_formats(change: _EditedValue) -> list[str]:
    """Return the formats of which a string must have one, or none if other text is valid too."""
    formats = [s.get("format", "") for s in change.schemas if "type" in s or "format" in s]
    is_restricted = isinstance(change.value, str) and _FORMAT_TYPES.keys() >= set(formats)
    return formats if is_restricted else []


def _normalize_to_any_format_or_raise(change: _EditedValue, formats: list[str]) -> str | None:
    """Normalize the value with the first of `formats` that parses it. None if there are none."""
    for name in formats:
        if (text := _try_normalize_to_format(change.value, name)) is not None:
            return text
    if formats:
        raise InvalidArguments(f"{change.name}: not a valid {formats[0]}")
    return None


def _try_normalize_to_format(value: Any, format_name: str) -> str | None:
    adapter = _get_format_adapter(format_name)
    try:
        return str(adapter.dump_python(adapter.validate_python(value), mode="json"))
    except ValidationError:
        return None


@cache
def _get_format_adapter(format_name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_FORMAT_TYPES[format_name])
