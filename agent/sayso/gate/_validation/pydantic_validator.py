"""Validation of a call's arguments with a Pydantic model, once for each call or edit."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ValidationError, create_model

from sayso.gate._validation.arguments import (
    SECRET_TYPE_MESSAGE,
    Arguments,
    InvalidArguments,
    ToolInput,
    check_argument_values,
)
from sayso.gate._validation.core_schemas import SchemaIndex
from sayso.gate._validation.edit_merging import (
    merge_unedited_previous_values,
    revert_unedited_to_raw_input,
)
from sayso.gate._validation.snapshot_builder import SnapshotBuilder
from sayso.gate._validation.snapshots import ValueSnapshot
from sayso.guard.errors import InputError, format_suggestion, format_validation_error

_NUMBER_TYPES = ("", f"{Decimal.__module__}:Decimal")


class PydanticValidator:
    """Validates the arguments of `tool` as the fields of `model`.

    Args:
        properties: The names in the tool's input schema.
        injected: The fields that the framework fills in, which a call cannot set.
    """

    def __init__(
        self,
        tool: str,
        model: type[BaseModel],
        properties: Mapping[str, Any],
        injected: Container[str] = (),
    ) -> None:
        injected_fields: dict[str, Any] = {
            k: (Any, None) for k in model.model_fields if k in injected
        }
        if injected_fields:
            model = create_model(model.__name__, __base__=model, **injected_fields)
        self._tool, self._model, self._properties = tool, model, properties
        self._index = SchemaIndex(model.__pydantic_core_schema__)
        self._snapshot_builder = SnapshotBuilder(self._index)
        fields = self._index.get_class_fields(model)
        self._argument_names = {
            key: key if key in properties else field.name
            for key, field in fields.items()
            if key not in injected
        }
        self._aliases = {name: fields[key].name for key, name in self._argument_names.items()}

    def validate_arguments(self, raw_args: Any, previous: Arguments | None = None) -> Arguments:
        """Validate `raw_args`, which may be an edit of `previous`. Raises `InvalidArguments`."""
        check_argument_values(raw_args)
        if previous is not None and previous.snapshot is None:
            previous = self._try_copy_with_snapshot(previous)
        if previous is None:
            snapshot = self._validate_and_snapshot(raw_args)[1]
        else:
            snapshot, raw_args = self._validate_edit(raw_args, previous)
        full_args = snapshot.render_json(include_defaults=True)
        return Arguments(dict(raw_args), snapshot.render_json(), full_args, snapshot.serialize())

    def restore_input(self, stored: Arguments, *, is_schema_changed: bool = False) -> ToolInput:
        """Return the `stored` values as Python objects. Raises `InvalidArguments`.

        Validation repeats only if `stored.snapshot` is absent or insufficient, or if
        `is_schema_changed`. Its result must then equal the stored values.
        """
        message = "the tool reads these arguments as other values than those that were judged"
        if stored.snapshot is not None and not is_schema_changed:
            snapshot, raw_args = ValueSnapshot.model_validate(stored.snapshot), stored.raw_args
            if not snapshot.matches_json(stored.args):
                # A process without the tool's types stored an edit.
                snapshot, raw_args = self._validate_edit(stored.args, stored)
                fields = snapshot.get_fields().items()
                names = [k for k, v in fields if not v.matches_json(stored.args.get(k))]
                message = f"validation changes the value of {', '.join(names) or 'an argument'}"
            if snapshot.matches_json(stored.args):
                # Restoring calls the user's `__hash__` and `__new__`, which can raise anything.
                with suppress(Exception):
                    values = dict(snapshot.restore_children(self._index.classes))
                    return ToolInput(
                        raw_args, stored.args, snapshot.render_json(include_defaults=True), values
                    )
        for raw_args, model, snapshot in self._iter_matching_revalidations(stored):
            values = {key: vars(model)[key] for key in self._argument_names} | (
                model.model_extra or {}
            )
            return ToolInput(
                raw_args, stored.args, snapshot.render_json(include_defaults=True), values
            )
        raise InvalidArguments(message)

    def _try_copy_with_snapshot(self, stored: Arguments) -> Arguments | None:
        with suppress(InvalidArguments):
            for raw_args, _, snapshot in self._iter_matching_revalidations(stored):
                return replace(stored, raw_args=raw_args, snapshot=snapshot.serialize())
        return None

    def _iter_matching_revalidations(
        self, stored: Arguments
    ) -> Iterator[tuple[Any, BaseModel, ValueSnapshot]]:
        """Yield each input whose validation reproduces `stored`, the closest match first."""
        results, errors = [], []
        for raw_args in (stored.raw_args, stored.args, stored.full_args):
            try:
                model, snapshot = self._validate_and_snapshot(raw_args, forbid_extra=False)
            except InvalidArguments as error:
                errors.append(error)
                continue
            results.append((raw_args, model, snapshot))
            if snapshot.matches_json(stored.full_args, include_defaults=True):
                yield results[-1]
        if not results:
            raise errors[0]
        for raw_args, model, snapshot in results:
            # Release 0.1.0 recorded the serialized form.
            forms = [snapshot]
            with suppress(Exception):
                serialized = model.model_dump(by_alias=True, exclude_unset=True, warnings=False)
                forms.append(self._snapshot_builder.build_snapshot(serialized))
            if any(form.matches_json(stored.args) for form in forms):
                yield raw_args, model, snapshot

    def _validate_edit(self, edit: Any, previous: Arguments) -> tuple[ValueSnapshot, Any]:
        """Return the snapshot of `edit`, and the input that it was validated from."""
        snapshot = ValueSnapshot.model_validate(previous.snapshot)
        if snapshot.matches_json(edit):
            return snapshot, previous.raw_args
        raw_args = revert_unedited_to_raw_input(edit, snapshot, previous.raw_args)
        validated = self._validate_and_snapshot(raw_args)[1]
        merged = merge_unedited_previous_values(validated, snapshot, edit, previous.raw_args, None)
        if merged.render_json() != validated.render_json():
            with suppress(InvalidArguments):
                revalidated = self._validate_and_snapshot(previous.raw_args)[1]
                merged = merge_unedited_previous_values(
                    validated, snapshot, edit, previous.raw_args, revalidated
                )
        return merged, raw_args

    def _validate_and_snapshot(
        self, raw_args: Any, *, forbid_extra: bool = True
    ) -> tuple[BaseModel, ValueSnapshot]:
        # By default Pydantic drops an unknown key, so the call would run without that argument.
        unknown_names = raw_args.keys() - self._properties.keys()
        if unknown_names and self._model.model_config.get("extra") != "allow":
            name = min(map(str, unknown_names))[:80]
            suggestion = format_suggestion(name, self._properties)
            raise InvalidArguments(f'{self._tool} has no argument "{name}"{suggestion}')
        # A validator may change its input in place.
        data = {self._aliases.get(name, name): value for name, value in deepcopy(raw_args).items()}
        if len(data) < len(raw_args):
            raise InvalidArguments("an argument is set under both its name and its alias")
        extra: Any = "forbid" if forbid_extra and not self._index.allows_extra else None
        try:
            model = self._model.model_validate(data, by_name=True, extra=extra)
            snapshot = self._snapshot_builder.build_arguments_snapshot(model, self._argument_names)
        except ValidationError as error:
            raise InvalidArguments(format_validation_error(error)[:1000]) from None
        except InvalidArguments:
            raise
        except Exception as error:
            # Pydantic wraps only a validator's `ValueError` and `AssertionError`.
            raise InvalidArguments(f"validation raised {error!r}"[:1000]) from error
        check_argument_values(snapshot.render_json())
        _refuse_boolean_as_number(raw_args, snapshot)
        return model, snapshot


def refuse_secret_types(tool: str, schema: Any) -> None:
    """Raise `InputError` if the JSON Schema of a Pydantic model has one of its secret types."""
    if isinstance(schema, dict):
        if schema.get("format") == "password" and schema.get("writeOnly") is True:
            raise InputError(f'tool "{tool}": {SECRET_TYPE_MESSAGE}')
        schema = list(schema.values())
    for item in schema if isinstance(schema, list) else ():
        refuse_secret_types(tool, item)


def _refuse_boolean_as_number(raw_args: Any, validated: ValueSnapshot, argument: str = "") -> None:
    """Pydantic reads `true` as 1, which would turn a malformed amount into a valid one."""
    if validated.kind == "wrapper":
        _refuse_boolean_as_number(raw_args, validated.children[0], argument)
    elif isinstance(raw_args, bool) and validated.kind == "scalar":
        is_number = validated.type or type(validated.value) in (int, float)
        if is_number and validated.type in _NUMBER_TYPES:
            raise InvalidArguments(f"{argument}: must be a number, not true or false")
    elif isinstance(raw_args, dict) and validated.kind == "object":
        for name, child in validated.get_fields().items():
            key = child.key.value if child.key and name not in raw_args else name
            _refuse_boolean_as_number(raw_args.get(key), child, argument or name)
    elif isinstance(raw_args, list) and validated.kind == "array":
        for item, child in zip(raw_args, validated.children, strict=False):
            _refuse_boolean_as_number(item, child, argument)
