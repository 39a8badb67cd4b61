"""Maps the arguments of a call to the HTML controls of its edit form."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from sayso.gate import ArgumentField
from sayso.web._views.markup import find_hidden_characters

ControlType = Literal["line", "text", "number", "choice", "list", "json"]

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_MAX_SINGLE_LINE_CHARS = 60


@dataclass(frozen=True, slots=True)
class FormField:
    """The control of one argument. If it is not changed, it submits exactly the original value.

    `empty_json` is what an empty control submits; if None, the argument is omitted and takes its
    default. `choices` pairs each option's JSON with its label.
    """

    name: str
    control: ControlType
    value: str
    is_required: bool
    hint: str
    empty_json: str | None
    choices: tuple[tuple[str, str], ...]

    @property
    def is_clearable(self) -> bool:
        return not self.is_required or self.empty_json == "null"


def build_form_field(field: ArgumentField) -> FormField:
    value, schema, control = field.value, field.schema, _select_control(field)
    if value is None:
        text, empty_json = "", "null" if field.is_set else None
    elif control in ("line", "text"):
        text, empty_json = value, '""'
    elif control == "list":
        text, empty_json = "\n".join(value), "[]"
    else:
        text, empty_json = format_editable_json(value), None
    if text and not field.is_required:
        empty_json = None
    elif text and field.is_nullable:
        empty_json = "null"
    hint = str(schema.get("description", ""))
    if schema.get("default") not in (None, ""):
        hint += f" Default: {format_editable_json(schema['default'])}."
    choices = _list_choices(field) if control == "choice" else ()
    return FormField(
        field.name, control, text, field.is_required, hint.strip(), empty_json, choices
    )


def format_editable_json(value: Any) -> str:
    """Return indented JSON in which every hidden character is escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return json.dumps(value, indent=2) if find_hidden_characters(text) else text


def _list_choices(field: ArgumentField) -> tuple[tuple[str, str], ...]:
    values = [*field.schema.get("enum", (True, False))]
    values += [] if field.value is None else [field.value]
    by_json = {format_editable_json(value): value for value in values}
    return tuple((text, v if isinstance(v, str) else text) for text, v in by_json.items())


def _select_control(field: ArgumentField) -> ControlType:
    value, schema = field.value, field.schema
    json_type = schema.get("type") if value is None else _JSON_TYPES.get(type(value))
    if "enum" in schema or json_type == "boolean":
        return "choice"
    if json_type in ("number", "integer"):
        return "number"
    # A browser drops or changes hidden characters in a text control, so they need JSON escapes.
    if json_type == "string" and not find_hidden_characters(value or ""):
        is_long = value and (len(value) > _MAX_SINGLE_LINE_CHARS or "\n" in value)
        return "text" if is_long else "line"
    has_string_items = schema.get("items", {}).get("type") == "string"
    if json_type == "array" and has_string_items and all(map(_is_single_line_text, value or ())):
        return "list"
    return "json"


def _is_single_line_text(item: Any) -> bool:
    if not isinstance(item, str) or not item:
        return False
    return "\n" not in item and not find_hidden_characters(item)
