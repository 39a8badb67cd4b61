"""Merges an edit with the `previous` validated values, so that none is converted twice."""

from typing import Any

from sayso.gate._validation.snapshots import SET_TYPES, ValueSnapshot
from sayso.guard._masking.mask import iterate_leaves


def revert_unedited_to_raw_input(edit: Any, previous: ValueSnapshot, raw_input: Any) -> Any:
    """Return `edit` with each value that equals `previous` replaced by its `raw_input`."""
    if previous.matches_json(edit):
        return raw_input
    if not isinstance(edit, dict) or not _has_same_field_names(previous, raw_input):
        return edit
    fields, reverted = previous.get_fields(), {}
    for name, value in edit.items():
        if name not in fields:
            reverted[name] = value
        elif name in raw_input:
            reverted[name] = revert_unedited_to_raw_input(value, fields[name], raw_input[name])
        elif not fields[name].matches_json(value):
            reverted[name] = value
    return reverted


def merge_unedited_previous_values(
    validated: ValueSnapshot,
    previous: ValueSnapshot,
    edit: Any,
    raw_input: Any,
    revalidated: ValueSnapshot | None,
) -> ValueSnapshot:
    """Return `validated` with the `previous` value wherever `edit` left that value unchanged.

    `revalidated` is `raw_input` validated again. Where it equals `previous`, validation is
    deterministic, so a difference in `validated` is derived from the edit and is not reverted.
    """
    if previous.matches_json(edit):
        if revalidated is not None and revalidated.matches_json(edit):
            return validated
        return previous.model_copy(update={"name": validated.name, "key": validated.key})
    children = list(validated.children)
    if isinstance(edit, dict) and validated.kind == previous.kind == "object":
        fields, is_aligned = previous.get_fields(), _has_same_field_names(previous, raw_input)
        revalidated_fields = revalidated.get_fields() if revalidated and is_aligned else {}
        for index, child in enumerate(children):
            if (name := child.name) in edit and name in fields:
                child_input = raw_input.get(name) if is_aligned else None
                children[index] = merge_unedited_previous_values(
                    child, fields[name], edit[name], child_input, revalidated_fields.get(name)
                )
    elif _has_reconverted_items(validated, previous, edit):
        for index, item in enumerate(edit):
            previous_item = next(
                (child for child in previous.children if child.matches_json(item)), None
            )
            if previous_item is None and len(edit) == len(previous.children):
                previous_item = previous.children[index]
            if previous_item is not None:
                children[index] = merge_unedited_previous_values(
                    children[index], previous_item, item, None, None
                )
    return validated.model_copy(update={"children": tuple(children)})


def _has_same_field_names(previous: ValueSnapshot, raw_input: Any) -> bool:
    """Whether `raw_input` uses the names of `previous`, and no alternative alias."""
    is_object = previous.kind == "object" and isinstance(raw_input, dict)
    return is_object and raw_input.keys() <= previous.get_fields().keys()


def _has_reconverted_items(validated: ValueSnapshot, previous: ValueSnapshot, edit: Any) -> bool:
    """Whether validation changed a list item that `edit` did not. Reordering does not count."""
    if not (isinstance(edit, list) and validated.kind == previous.kind == "array"):
        return False
    if validated.type in SET_TYPES or len(edit) != len(validated.children):
        return False
    unchanged = set(iterate_leaves(edit)) & set(iterate_leaves(previous.render_json()))
    return not unchanged <= set(iterate_leaves(validated.render_json()))
