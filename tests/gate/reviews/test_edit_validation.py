"""An edit is refused if its call would not run as written, with or without the tool's types."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, HttpUrl

from sayso.agent import Agent, Decision, Queue
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._validation.arguments import InvalidArguments
from sayso.gate._validation.edit_validation import check_edited_formats, check_edited_keys


class Card(BaseModel):
    kind: Literal["card"]
    number: str = ""


class Transfer(BaseModel):
    kind: Literal["transfer"]
    iban: str = ""


class Line(BaseModel):
    sku: str
    due: date | None = None


ORIGINAL_ARGS = {"day": "2031-01-05", "lines": [{"sku": "a"}]}


@pytest.fixture(params=["agent", "store"])
def edit_order(request):
    """Return a function that edits a pending order, resumes it, and returns the tool's input."""
    received = []

    def order(
        day: date,
        lines: list[Line],
        method: Card | Transfer | None = None,
        by_site: dict[str, Line] | None = None,
        notes: dict | None = None,
        at: datetime | None = None,
        key: UUID | None = None,
        callback: HttpUrl | None = None,
        price: Decimal | None = None,
        deadline: date | str = "",
    ) -> str:
        """Place an order."""
        received.append({"day": day, "notes": notes, "deadline": deadline, "at": at})
        return "ordered"

    model = ScriptedModel([call("order", **ORIGINAL_ARGS), "Done."])
    with Agent(model, [order], store=":memory:", learn=False) as agent:
        (review,) = agent.send("t", "order").pending
        queue = agent.queue if request.param == "agent" else Queue(agent.store)

        def apply_edit(changes):
            queue.decide(review.id, Decision("edit", "ana", args=ORIGINAL_ARGS | changes))
            agent.resume("t")
            return received[0]

        yield apply_edit


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"day": "2031-02-30"}, "day"),
        ({"day": "tomorrow"}, "day"),
        ({"at": "2031-01-05T25:00"}, "at"),
        ({"key": "1234"}, "key"),
        ({"callback": "no url"}, "callback"),
        ({"price": "1,5"}, "price"),
        ({"lines": [{"sku": "a", "due": "2031-13-01"}]}, "due"),
        ({"lines": [{"sku": "a", "deu": "2031-01-01"}]}, 'lines.0 has no key "deu"'),
        ({"by_site": {"x": {"sku": "a", "qty": 2}}}, 'by_site.x has no key "qty"'),
        ({"method": {"kind": "card", "iban": "DE1"}}, 'method has no key "iban"'),
    ],
)
def test_edit_with_invalid_value_raises_invalid_arguments(edit_order, changes, message):
    with pytest.raises(InvalidArguments, match=message):
        edit_order(changes)


def test_edit_with_valid_values_runs_with_them(edit_order):
    changes = {"day": "2031-02-28", "notes": {"any": 1}, "deadline": "soon"}
    received = edit_order(changes | {"at": "2031-01-05 10:00"})
    assert received == changes | {"day": date(2031, 2, 28), "at": datetime(2031, 1, 5, 10)}


@pytest.mark.parametrize(
    "changes",
    [{"callback": "https://a.test"}, {"price": "1.50"}, {"price": 1.5}, {"key": "A" * 32}],
)
def test_edit_in_noncanonical_format_runs(edit_order, changes):
    assert edit_order(changes)["day"] == date(2031, 1, 5)


def test_check_edited_keys_follows_references_and_all_of():
    node = {"allOf": [{"properties": {"a": {}}}, {"properties": {"next": {"$ref": "#/$defs/n"}}}]}
    schema = {"$defs": {"n": node}, "$ref": "#/$defs/n"}
    with pytest.raises(InvalidArguments, match=r'next\.next has no key "b"'):
        check_edited_keys(schema, {"a": 1, "next": {"a": 2, "next": {"b": 3}}}, {})


def test_edit_checks_ignore_unchanged_arguments():
    schema = {"properties": {"day": {"type": "string", "format": "date"}, "count": {}}}
    original = {"day": "today", "undeclared": 1}
    check_edited_keys(schema, original | {"count": 2}, original)
    check_edited_formats(schema, original | {"count": 2}, original)
