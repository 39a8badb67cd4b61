"""A call whose arguments cannot be restored from their snapshot never leaves its thread stuck."""

from collections import Counter, OrderedDict, UserDict, defaultdict, deque
from typing import Annotated

import pytest
from pydantic import AfterValidator, GetPydanticSchema
from pydantic_core import core_schema

from sayso.agent.testing import ScriptedModel, call
from tests.support.integrations import INTEGRATIONS, build_guarded_agent


class Tags(list):
    pass


def annotate_subclass(cls, base):
    """Return an annotation whose validation calls `cls` on a `base` value."""
    return Annotated[
        base,
        GetPydanticSchema(
            lambda _, handler: core_schema.no_info_after_validator_function(cls, handler(base))
        ),
    ]


def build_agent(annotation, value, received, integration="agent"):
    def save(value: annotation) -> str:
        """Save a value."""
        received.append(value)
        return "saved"

    model = ScriptedModel([call("save", value=value), "Done."])
    return build_guarded_agent(integration, model, [save], store=":memory:", learn=False)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (defaultdict[str, list[int]], {"a": [1]}, defaultdict(list, a=[1])),
        (list[defaultdict[str, int]], [{"a": 1}], [defaultdict(int, a=1)]),
        (OrderedDict[str, int], {"a": 1}, OrderedDict(a=1)),
        (Counter[str], {"a": 2}, Counter(a=2)),
        (deque[int], [1], deque([1])),
        (annotate_subclass(UserDict, dict[str, int]), {"a": 1}, UserDict(a=1)),
        (annotate_subclass(Tags, list[str]), ["a"], Tags(["a"])),
    ],
)
def test_approve_collection_argument_runs_with_validated_type(annotation, value, expected):
    received = []
    with build_agent(annotation, value, received) as agent:
        agent.approve(agent.send("t", "Save").pending[0].id, by="ana")
    assert received == [expected]
    assert type(received[0]) is type(expected)


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_approve_when_revalidation_raises_refuses_call(integration):
    received, rows = [], {"a": slice(1)}
    with build_agent(
        Annotated[str, AfterValidator(lambda key: rows.pop(key))], "a", received, integration
    ) as agent:
        turn = agent.approve(agent.send("t", "Save").pending[0].id, by="ana")
        assert "validation raised KeyError" in agent.model.prompts[-1][-1].text
    assert turn.reply == "Done."
    assert received == []


def test_send_when_validator_raises_reports_invalid_call():
    with build_agent(Annotated[str, AfterValidator(lambda key: {}[key])], "a", []) as agent:
        assert agent.send("t", "Save").reply == "Done."
        assert "validation raised KeyError" in agent.model.prompts[-1][-1].text
