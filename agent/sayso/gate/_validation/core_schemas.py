"""Reads a Pydantic core schema: its classes, and the input name of each field."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

CoreSchema = Mapping[str, Any]

_NON_INPUT_KEYS = ("serialization", "metadata", "default", "computed_fields", "config")
_BRANCH_KEYS = ("schema", "choices", "steps", "lax_schema", "python_schema", "arguments_schema")


@dataclass(frozen=True, slots=True)
class SchemaField:
    """`name` is the field's name in the JSON Schema."""

    name: str
    schema: CoreSchema | None = None


class SchemaIndex:
    """The parts of one core schema. `classes` has the same keys in every process."""

    def __init__(self, root: CoreSchema) -> None:
        parts = list(_walk_schema(root))
        self._by_ref = {part["ref"]: part for part in parts if "ref" in part}
        self._by_class: dict[type, CoreSchema] = {}
        for part in parts:
            if isinstance(cls := part.get("cls", part.get("function")), type):
                self._by_class.setdefault(cls, part)
        self.class_names = {cls: f"{i}:{cls.__name__}" for i, cls in enumerate(self._by_class)}
        self.classes = {name: cls for cls, name in self.class_names.items()}
        self.allows_extra = any(
            "allow"
            in (part.get("extra_behavior"), part.get("config", {}).get("extra_fields_behavior"))
            for part in parts
        )

    def get_class_fields(self, cls: type) -> dict[str, SchemaField]:
        """Return the fields of a model or a dataclass, by attribute."""
        schema = next((self._by_class[c] for c in cls.__mro__ if c in self._by_class), None)
        if schema is None:
            return {}
        if schema.get("root_model"):
            return {"root": SchemaField("root", schema["schema"])}
        parts = self._iter_wrapped_schemas(schema.get("schema"))
        return next((_get_fields(part, schema) for part in parts if "fields" in part), {})

    def get_mapping_fields(
        self, schema: CoreSchema | None, value: Mapping[Any, Any]
    ) -> dict[Any, SchemaField]:
        """Return a field for each key of `value` that `schema` describes."""
        parts = list(self._iter_wrapped_schemas(schema))
        typed_dicts = [_get_fields(part, part) for part in parts if part["type"] == "typed-dict"]
        closest_fields = max(
            typed_dicts, key=lambda f: (len(f.keys() & value.keys()), -len(f)), default={}
        )
        values_schema = next(
            (part["values_schema"] for part in parts if "values_schema" in part), None
        )
        if values_schema is None or value.keys() <= closest_fields.keys():
            return closest_fields
        return {key: SchemaField(key, values_schema) for key in value if isinstance(key, str)} | {
            key: SchemaField("", values_schema) for key in value if not isinstance(key, str)
        }

    def get_item_schema(self, schema: CoreSchema | None, index: int) -> CoreSchema | None:
        choices = []
        for part in self._iter_wrapped_schemas(schema):
            items = part.get("items_schema")
            if items:
                choices.append(items[min(index, len(items) - 1)] if type(items) is list else items)
        return {"type": "union", "choices": choices}

    def _iter_wrapped_schemas(self, schema: Any) -> Iterator[CoreSchema]:
        """Yield `schema` and what it wraps: unions, defaults, validators and references."""
        stack, visited = [schema], set()
        while stack:
            part = stack.pop()
            if isinstance(part, list | tuple):
                stack += reversed(part)
            elif isinstance(part, dict) and id(part) not in visited:
                visited.add(id(part))
                yield part
                if part["type"] == "definition-ref":
                    stack.append(self._by_ref.get(part["schema_ref"]))
                elif part["type"] == "tagged-union":
                    stack.append(list(part["choices"].values()))
                elif part["type"] not in ("model", "dataclass"):
                    stack += [part.get(key) for key in _BRANCH_KEYS]


def _walk_schema(part: Any) -> Iterator[CoreSchema]:
    if isinstance(part, list | tuple):
        for item in part:
            yield from _walk_schema(item)
    elif isinstance(part, dict):
        if is_schema := isinstance(part.get("type"), str):
            yield part
        for key, item in part.items():
            if not (is_schema and key in _NON_INPUT_KEYS):
                yield from _walk_schema(item)


def _get_fields(part: CoreSchema, owner: CoreSchema) -> dict[str, SchemaField]:
    fields = part["fields"]
    by_attribute = fields if isinstance(fields, dict) else {f["name"]: f for f in fields}
    by_alias = owner.get("config", {}).get("validate_by_alias", True)
    return {
        attribute: SchemaField((by_alias and _get_alias(field)) or attribute, field["schema"])
        for attribute, field in by_attribute.items()
    }


def _get_alias(field: CoreSchema) -> str | None:
    """As in Pydantic's JSON Schema: the alias, or the first choice that is a single key."""
    alias = field.get("validation_alias")
    if not isinstance(alias, list):
        return alias
    return next((path[0] for path in alias if isinstance(path, list) and len(path) == 1), None)
