"""Builds the snapshot of a validated value. No serializer, exclusion or output alias applies."""

import base64
import dataclasses
import math
import re
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time, timedelta
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sayso.gate import limits
from sayso.gate._serialization import to_json
from sayso.gate._validation.arguments import InvalidArguments, check_argument_values
from sayso.gate._validation.core_schemas import CoreSchema, SchemaField, SchemaIndex
from sayso.gate._validation.snapshots import CONTAINERS, ValueSnapshot, get_sort_key


class _TreePosition(NamedTuple):
    """`argument` names the top-level argument in errors. Defaults are exempt from limits."""

    argument: str = ""
    depth: int = 0
    is_checked: bool = True

    def enter_child(self, name: str = "", *, is_checked: bool = True) -> _TreePosition:
        if self.depth >= limits.MAX_ARGUMENT_DEPTH:
            raise InvalidArguments(
                f"{self.argument}: nested deeper than {limits.MAX_ARGUMENT_DEPTH} levels"
            )
        return _TreePosition(self.argument or name, self.depth + 1, self.is_checked and is_checked)


class SnapshotBuilder:
    """Builds snapshots of the values of one schema. Raises `InvalidArguments`."""

    def __init__(self, index: SchemaIndex) -> None:
        self._index = index

    def build_arguments_snapshot(self, model: BaseModel, names: Mapping[str, str]) -> ValueSnapshot:
        """`names` maps each attribute that is an argument to its name in the input schema."""
        schemas = self._index.get_class_fields(type(model))
        fields = {key: SchemaField(name, schemas[key].schema) for key, name in names.items()}
        children = self._build_field_snapshots(model, fields, _TreePosition())
        return ValueSnapshot(kind="object", type="dict", children=tuple(children))

    def build_snapshot(self, value: Any) -> ValueSnapshot:
        return self._build_value_snapshot(value, None, _TreePosition())

    def _build_value_snapshot(
        self, value: Any, schema: CoreSchema | None, position: _TreePosition
    ) -> ValueSnapshot:
        cls = type(value)
        is_standard = CONTAINERS.get(cls.__name__) is cls or cls.__module__ == "collections"
        qualified_name = cls.__name__ if is_standard else f"{cls.__module__}:{cls.__qualname__}"
        type_name = self._index.class_names.get(cls, qualified_name)
        kind: Any = "object"
        if isinstance(value, Enum):
            kind, children = "wrapper", [self._build_value_snapshot(value.value, None, position)]
        elif isinstance(value, BaseModel) or dataclasses.is_dataclass(cls):
            kind = "wrapper" if isinstance(value, RootModel) else "object"
            children = self._build_attribute_snapshots(value, position)
        elif isinstance(value, Mapping):
            fields = self._index.get_mapping_fields(schema, value)
            children = [
                self._build_keyed_snapshot(key, item, fields.get(key), position)
                for key, item in value.items()
            ]
        elif isinstance(value, list | tuple | set | frozenset | deque | Iterator):
            kind, children = "array", self._build_item_snapshots(value, schema, position)
            type_name = "iterator" if isinstance(value, Iterator) else type_name
        else:
            if position.is_checked:
                check_argument_values({position.argument: value})
            return _build_scalar_snapshot(value, qualified_name)
        if kind == "object":
            _require_distinct_names(children, position)
        return ValueSnapshot(kind=kind, type=type_name, children=tuple(children))

    def _build_item_snapshots(
        self, items: Any, schema: CoreSchema | None, position: _TreePosition
    ) -> list[ValueSnapshot]:
        child_position, item_schema = position.enter_child(), self._index.get_item_schema(schema, 0)
        children = [
            self._build_value_snapshot(
                item,
                self._index.get_item_schema(schema, i) if isinstance(items, tuple) else item_schema,
                child_position,
            )
            for i, item in enumerate(islice(items, limits.MAX_ARGUMENT_VALUES + 1))
        ]
        if isinstance(items, set | frozenset):
            children.sort(key=lambda child: get_sort_key(child.render_json()))
        return children

    def _build_keyed_snapshot(
        self,
        key: Any,
        value: Any,
        field: SchemaField | None,
        position: _TreePosition,
        role: str = "set",
    ) -> ValueSnapshot:
        stored_key = self._build_value_snapshot(key, None, position.enter_child())
        text = stored_key.render_json()
        name = (field and field.name) or (text if isinstance(text, str) else to_json(text))
        child_position = position.enter_child(name, is_checked=role != "default")
        child = self._build_value_snapshot(value, field.schema if field else None, child_position)
        is_name = type(key) is str and key == name
        return child.model_copy(
            update={"name": name, "key": None if is_name else stored_key, "role": role}
        )

    def _build_attribute_snapshots(
        self, value: Any, position: _TreePosition
    ) -> list[ValueSnapshot]:
        schema_fields = self._index.get_class_fields(type(value))
        if isinstance(value, BaseModel):
            fields = {
                key: schema_fields.get(key, SchemaField(key)) for key in type(value).model_fields
            }
            children = self._build_field_snapshots(value, fields, position)
        else:
            fields = {
                f.name: schema_fields.get(f.name, SchemaField(f.name))
                for f in dataclasses.fields(value)
            }
            children = [
                self._build_keyed_snapshot(key, getattr(value, key), field, position)
                for key, field in fields.items()
                if hasattr(value, key)
            ]
        attributes = {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in fields}
        private = getattr(value, "__pydantic_private__", None) or {}
        for role, state in (("attribute", attributes), ("private", private)):
            children += [
                self._build_non_field_snapshot(k, v, position, role) for k, v in state.items()
            ]
        return children

    def _build_field_snapshots(
        self, model: BaseModel, fields: Mapping[str, SchemaField], position: _TreePosition
    ) -> list[ValueSnapshot]:
        children = []
        for key, field in fields.items():
            value, role = vars(model)[key], "set"
            if key not in model.model_fields_set:
                is_constant = _is_constant_default(value, type(model).model_fields[key])
                role = "default" if is_constant else "generated"
            children.append(self._build_keyed_snapshot(key, value, field, position, role))
        extra = (model.model_extra or {}).items()
        return children + [
            self._build_keyed_snapshot(k, v, None, position, "extra") for k, v in extra
        ]

    def _build_non_field_snapshot(
        self, key: str, value: Any, position: _TreePosition, role: Any
    ) -> ValueSnapshot:
        """An attribute that is not a field may be cyclic, or an iterator that must not be read."""
        if not isinstance(value, Iterator):
            try:
                return self._build_keyed_snapshot(key, value, None, position, role)
            except InvalidArguments:
                pass
        return ValueSnapshot(type="unknown", name=key, role=role)


def _is_constant_default(value: Any, field: FieldInfo) -> bool:
    if field.default_factory is not None:
        return isinstance(value, list | tuple | set | frozenset | dict) and not value
    return value is field.default or (value == field.default) is True


def _require_distinct_names(children: list[ValueSnapshot], position: _TreePosition) -> None:
    names = set()
    for child in children:
        if child.role not in ("private", "attribute"):
            if child.name in names:
                raise InvalidArguments(f'{position.argument}: "{child.name[:80]}" is set twice')
            names.add(child.name)


def _build_scalar_snapshot(value: Any, type_name: str) -> ValueSnapshot:
    data: Any = None
    match value:
        case float() if not math.isfinite(value):
            return ValueSnapshot(type=type_name, value=str(value))
        case None | bool() | int() | float() | str() if type(value).__module__ == "builtins":
            return ValueSnapshot(value=value)
        case bytes():
            data = base64.b64encode(value).decode()
            try:
                return ValueSnapshot(type=type_name, value=value.decode(), data=data)
            except UnicodeDecodeError:
                return ValueSnapshot(type=type_name, value=data)
        case datetime():
            data = [value.isoformat(), getattr(value.tzinfo, "key", None)]
        case time():
            data = value.isoformat()
        case timedelta():
            data = [value.days, value.seconds, value.microseconds]
        case re.Pattern():
            data = [value.pattern, value.flags]
    return ValueSnapshot(type=type_name, value=to_jsonable_python(value, fallback=str), data=data)
