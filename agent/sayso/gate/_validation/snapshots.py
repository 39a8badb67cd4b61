"""A validated value as data, which gives the JSON for the verdict and the objects for the tool.

Restoring a snapshot runs no validator or default factory, and imports nothing. It builds only
standard types and the classes of the tool's own schema.
"""

import base64
import json
import re
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from sayso.guard.base_model import FrozenModel

SET_TYPES = ("set", "frozenset")
CONTAINERS: dict[str, Callable[[Any], Any]] = {
    cls.__name__: cls for cls in (list, tuple, set, frozenset, deque, dict, OrderedDict)
} | {"Counter": lambda pairs: Counter(dict(pairs)), "iterator": iter}
# Each class of these packages is built from its own string form.
_TEXT_PACKAGES = ("decimal", "fractions", "ipaddress", "pathlib", "uuid", "zoneinfo")
_TEXT_CLASSES = re.compile(
    rf"({'|'.join(_TEXT_PACKAGES)})(\.\w+)*:\w+|builtins:(float|complex)"
    r"|pydantic(\.networks|_core[\w.]*):\w*(Url|Dsn)"
)


class ValueSnapshot(FrozenModel):
    """One node in the tree of a validated value.

    Attributes:
        kind: The JSON shape. A `wrapper` (an enum member or a root model) has that of its child.
        type: The Python type. Empty for a JSON scalar.
        value: A scalar's JSON form.
        data: The data that restores a scalar whose `value` is lossy.
        name: The key in the parent's JSON object.
        key: The attribute or the dictionary key in the parent, where it differs from `name`.
        role: A `default` is left out of the arguments that reviewers see. `generated` is any
            other field that the caller did not set, and `extra` an undeclared one. `private` and
            `attribute` are not fields, and have no JSON form.
    """

    kind: Literal["scalar", "array", "object", "wrapper"] = "scalar"
    type: str = ""
    value: Any = None
    data: Any = None
    children: tuple[ValueSnapshot, ...] = ()
    name: str = ""
    key: ValueSnapshot | None = None
    role: Literal["set", "default", "generated", "extra", "private", "attribute"] = "set"

    def serialize(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def get_fields(self, *, include_defaults: bool = False) -> dict[str, ValueSnapshot]:
        omitted_roles = (
            ("private", "attribute") if include_defaults else ("private", "attribute", "default")
        )
        return {child.name: child for child in self.children if child.role not in omitted_roles}

    def render_json(self, *, include_defaults: bool = False) -> Any:
        """Return the value as JSON, under the names of the tool's input schema."""
        match self.kind:
            case "scalar":
                return self.value
            case "wrapper":
                return self.children[0].render_json(include_defaults=include_defaults)
            case "array":
                return [
                    child.render_json(include_defaults=include_defaults) for child in self.children
                ]
        fields = self.get_fields(include_defaults=include_defaults)
        return {
            name: child.render_json(include_defaults=include_defaults)
            for name, child in fields.items()
        }

    def matches_json(self, expected: Any, *, include_defaults: bool = False) -> bool:
        """Compare with `expected`, in which the items of a set may have any order."""
        if self.kind == "scalar":
            is_same_type = isinstance(self.value, bool) == isinstance(expected, bool)
            return is_same_type and self.value == expected
        if self.kind == "wrapper":
            return self.children[0].matches_json(expected, include_defaults=include_defaults)
        if self.kind == "object":
            fields = self.get_fields(include_defaults=include_defaults)
            if not isinstance(expected, dict) or fields.keys() != expected.keys():
                return False
            return all(
                v.matches_json(expected[k], include_defaults=include_defaults)
                for k, v in fields.items()
            )
        if not isinstance(expected, list) or len(expected) != len(self.children):
            return False
        if self.type in SET_TYPES:
            actual = self.render_json(include_defaults=include_defaults)
            return sorted(map(get_sort_key, actual)) == sorted(map(get_sort_key, expected))
        pairs = zip(self.children, expected, strict=True)
        return all(
            child.matches_json(item, include_defaults=include_defaults) for child, item in pairs
        )

    def restore_children(self, classes: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        """Return the key and the value of each child of an object."""
        return [
            (
                child.key.restore_value(classes) if child.key else child.name,
                child.restore_value(classes),
            )
            for child in self.children
        ]

    def restore_value(self, classes: Mapping[str, Any]) -> Any:
        """Build the value from the schema's `classes`. Raises if only validation can build it."""
        if self.kind == "scalar":
            return _restore_scalar(self.type, self.value if self.data is None else self.data)
        cls: Any = classes.get(self.type) or CONTAINERS[self.type]
        if self.kind == "array":
            items = [child.restore_value(classes) for child in self.children]
            return cls(items) if self.type in CONTAINERS else tuple.__new__(cls, items)
        pairs = self.restore_children(classes)
        if self.type in CONTAINERS:
            return cls(pairs)
        if issubclass(cls, Enum):
            return cls(pairs[0][1])
        if not (issubclass(cls, BaseModel) or is_dataclass(cls)):
            raise TypeError(f"cannot restore a {self.type}")
        return self._build_instance(cls, pairs)

    def _build_instance(self, cls: Any, pairs: list[tuple[str, Any]]) -> Any:
        """`__init__` and `model_construct` would repeat the class's post-init hook."""

        def select_values(*roles: str) -> dict[str, Any]:
            return dict(p for p, c in zip(pairs, self.children, strict=True) if c.role in roles)

        instance: Any = object.__new__(cls)
        state = select_values("set", "default", "generated", "attribute")
        if isinstance(instance, BaseModel):
            allows_extra = instance.model_config.get("extra") == "allow"
            has_private = bool(instance.__private_attributes__)
            state = {
                "__dict__": state,
                "__pydantic_fields_set__": set(select_values("set", "extra")),
                "__pydantic_extra__": select_values("extra") if allows_extra else None,
                "__pydantic_private__": select_values("private") if has_private else None,
            }
        for name, value in state.items():
            object.__setattr__(instance, name, value)
        return instance


def get_sort_key(value: Any) -> tuple[float, str]:
    """Order JSON values identically in every process."""
    return value if isinstance(value, int | float) else 0, json.dumps(value, sort_keys=True)


def _restore_scalar(type_name: str, data: Any) -> Any:
    match type_name:
        case "":
            return data
        case "builtins:bytes":
            return base64.b64decode(data)
        case "datetime:date":
            return date.fromisoformat(data)
        case "datetime:time":
            return time.fromisoformat(data)
        case "datetime:datetime":
            instant = datetime.fromisoformat(data[0])
            return instant.astimezone(ZoneInfo(data[1])) if data[1] else instant
        case "datetime:timedelta":
            return timedelta(*data)
        case "re:Pattern":
            return re.compile(*data)
    module, _, name = type_name.partition(":")
    cls = getattr(sys.modules.get(module), name, None)
    if not _TEXT_CLASSES.fullmatch(type_name) or not isinstance(cls, type):
        raise TypeError(f"cannot restore a {type_name}")
    return cls(data)
