"""Validation, snapshots and edits, with no graph."""

import itertools
import json
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from ipaddress import IPv4Address
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    computed_field,
    create_model,
    model_serializer,
    model_validator,
)

from sayso.gate._validation.arguments import Arguments, InvalidArguments
from sayso.gate._validation.pydantic_validator import PydanticValidator

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
Color = Enum("Color", {"RED": "red"})
Access = Flag("Access", "READ WRITE")


class Point(NamedTuple):
    x: int
    y: Decimal


@dataclass(frozen=True, slots=True)
class Box:
    size: Annotated[int, Field(alias="boxSize")]


class Line(TypedDict):
    cents: Annotated[Cents, Field(alias="amount")]


class Aliased(BaseModel):
    path: int = Field(0, validation_alias=AliasPath("nested", 0))
    choice: Cents = Field(0, validation_alias=AliasChoices("first", "second"))
    hidden: int = Field(0, exclude=True)
    _total: int = PrivateAttr(0)

    def model_post_init(self, context):
        self._total += self.choice

    @computed_field
    def double(self) -> int:
        return 2 * self.path

    @model_serializer
    def serialize(self):
        return "hidden"


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Tree(BaseModel):
    children: list[Tree] = []


def make_validator(**fields):
    return PydanticValidator("run", create_model("Input", **fields), fields)


def store_and_load(arguments):
    row = SimpleNamespace(args=json.dumps(arguments.args), given=arguments.serialize_input())
    return Arguments.from_call_row(row, arguments.full_args)


def set_zone(value):
    return value.replace(tzinfo=ZoneInfo("Europe/Paris"))


@pytest.mark.parametrize(
    ("annotation", "raw_value", "expected"),
    [
        (set[int], [10, 9, 10], [9, 10]),
        (frozenset[str], ["b", "a"], ["a", "b"]),
        (deque[int], [1], [1]),
        (dict[int, date], {"1": "2030-01-02"}, {"1": "2030-01-02"}),
        (Decimal, "1.50", "1.50"),
        (bytes, "text", "text"),
        (Base64Bytes, "/w==", "/w=="),
        (Color, "red", "red"),
        (Access, 3, 3),
        (Path, "a/b", "a/b"),
        (UUID, str(UUID(int=1)), str(UUID(int=1))),
        (HttpUrl, "https://a.test", "https://a.test/"),
        (IPv4Address, "192.0.2.1", "192.0.2.1"),
        (re.Pattern, "a+", "a+"),
        (time, "10:00", "10:00:00"),
        (timedelta, 90, "PT1M30S"),
        (Annotated[datetime, AfterValidator(set_zone)], "2030-01-02", "2030-01-02T00:00:00+01:00"),
        (Point, [1, 2], [1, "2"]),
        (Box | None, {"boxSize": 1}, {"boxSize": 1}),
        (dict[str, list[Line]], {"a": [{"amount": 2}]}, {"a": [{"amount": 200}]}),
        (tuple[int, Line], [1, {"amount": 2}], [1, {"amount": 200}]),
        (RootModel[list[Line]], [{"amount": 2}], [{"amount": 200}]),
        (Box | Aliased, {"nested": [1], "second": 2}, {"path": 1, "first": 200}),
        (Aliased, {"path": 1, "hidden": 2}, {"path": 1, "hidden": 2}),
        (Open, {"any": [1]}, {"any": [1]}),
        (Tree, {"children": [{}]}, {"children": [{}]}),
        (Annotated[int, Field(alias="other")], 1, 1),
        (Any, {"type": [None, True, 0, 0.0, ""]}, {"type": [None, True, 0, 0.0, ""]}),
    ],
)
def test_restore_input_returns_validated_value_without_validating(annotation, raw_value, expected):
    validated = []
    recording_annotation = Annotated[annotation, AfterValidator(lambda v: validated.append(v) or v)]
    arguments = store_and_load(
        make_validator(value=recording_annotation).validate_arguments({"value": raw_value})
    )
    restored = make_validator(value=recording_annotation).restore_input(arguments).values["value"]
    assert arguments.args == {"value": expected}
    assert validated == [restored]
    assert type(restored) is type(validated[0])


def test_validate_arguments_lazy_iterable_is_consumed():
    validator = make_validator(values=Iterable[Cents])
    arguments = store_and_load(validator.validate_arguments({"values": [1, 2]}))
    assert arguments.args["values"] == [100, 200]
    assert list(validator.restore_input(arguments).values["values"]) == [100, 200]


def test_validate_arguments_unknown_nested_key_raises():
    with pytest.raises(InvalidArguments, match="typo"):
        make_validator(tree=Tree).validate_arguments({"tree": {"typo": 1}})


def test_validate_arguments_aliased_boolean_for_number_raises():
    with pytest.raises(InvalidArguments, match="must be a number"):
        make_validator(box=Box).validate_arguments({"box": {"boxSize": True}})


def test_restore_input_nondeterministic_unrestorable_value_raises():
    counter = itertools.count()
    validator = make_validator(value=Annotated[int, AfterValidator(lambda _: slice(next(counter)))])
    with pytest.raises(InvalidArguments, match="other values"):
        validator.restore_input(store_and_load(validator.validate_arguments({"value": 1})))


def test_restore_input_deterministic_unrestorable_value_is_validated_again():
    validator = make_validator(value=Annotated[int, AfterValidator(slice)])
    assert validator.restore_input(
        store_and_load(validator.validate_arguments({"value": 1}))
    ).values == {"value": slice(1)}


def test_validate_arguments_edit_recomputes_derived_fields_and_keeps_clock_values():
    clock = itertools.count()

    class Order(BaseModel):
        count: int
        due: Annotated[int, AfterValidator(lambda delay: delay + next(clock))]
        total: int = 0

        @model_validator(mode="after")
        def compute_total(self):
            self.total = 5 * self.count
            return self

    validator = make_validator(order=Order)
    arguments = validator.validate_arguments({"order": {"count": 1, "due": 7}})
    edited = validator.validate_arguments(
        {"order": arguments.args["order"] | {"count": 2}}, arguments
    )
    assert edited.args == {"order": {"count": 2, "due": 7, "total": 10}}


@pytest.mark.parametrize(
    ("annotation", "edit", "expected"),
    [
        (list[Cents], [200, 3], [200, 300]),
        (list[Cents], [100], [100]),
        (Annotated[list[int], AfterValidator(sorted)], [9, 2], [2, 9]),
    ],
)
def test_validate_arguments_edited_list_converts_only_new_items(annotation, edit, expected):
    validator = make_validator(values=annotation)
    arguments = validator.validate_arguments({"values": [2, 1]})
    assert validator.validate_arguments({"values": edit}, arguments).args == {"values": expected}


def test_restore_input_without_snapshot_uses_recorded_default():
    validator, key = (
        make_validator(names=set[str], key=(UUID, Field(default_factory=uuid4))),
        uuid4(),
    )
    args = {"names": ["b", "a"]}
    arguments = Arguments(args, args, args | {"key": str(key)})
    assert validator.restore_input(arguments).values == {"names": {"a", "b"}, "key": key}


def test_restore_input_from_serialized_form_returns_model():
    args = {"order": "hidden"}
    arguments = Arguments({"order": {"first": 2}}, args, args)
    assert make_validator(order=Aliased).restore_input(arguments).values["order"].choice == 200
