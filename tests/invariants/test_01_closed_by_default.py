"""A call runs unattended only under an allow rule or a valid certificate."""

import random

import pytest
from langchain_core.messages import AIMessage

from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Rule
from sayso.guard.errors import InputError
from tests.support import learning_agent
from tests.support.integrations import build_guarded_agent
from tests.support.payments import ALLOW, PAY, get_records, get_tool_messages


def test_send_without_guard_asks_before_running_call(harness):
    (review,) = harness.build_agent().send("t", "Pay acme 5").pending
    assert review.route == "ask"
    assert review.p_allow is None
    assert harness.payments == []
    assert harness.build_agent().approve(review.id, by="ana").reply == "Done."
    assert harness.payments == [("acme", 5)]


def test_allow_rule_runs_only_matching_call(harness):
    allow_small = Rule(tool="pay", action="allow", when={"amount": {"lt": 10}})
    script = [[PAY, call("pay", to="acme", amount=50)], "Done."]
    turn = harness.build_agent(script, allow_small).send("t", "Pay")
    assert [review.args["amount"] for review in turn.pending] == [50]
    assert harness.payments == [("acme", 5)]


def test_certified_guard_acts_only_on_good_call_from_covered_model(harness):
    def get_verdict(thread, is_good, model_name):
        text, args = learning_agent.make_request(random.Random(1), is_good)
        model = ScriptedModel([call("pay", **args), "Done."], model_name=model_name)
        options = {
            "store": harness.store_location,
            "guard": learning_agent.fit_certified_guard(),
            "learn": False,
        }
        with build_guarded_agent(
            harness.integration, model, [learning_agent.pay], **options
        ) as agent:
            agent.learner.seed_spot_checks(0)
            agent.send(thread, text)
            return get_records(agent, thread, "verdict")[0].verdict

    assert get_verdict("good", True, "scripted").route == "act"
    assert get_verdict("bad", False, "scripted").route != "act"
    assert get_verdict("other model", True, "uncertified").route == "ask"


def test_evaluator_exception_under_allow_rule_opens_review(harness, monkeypatch):
    agent = harness.build_agent([PAY, "Done."], ALLOW)
    monkeypatch.setattr(agent.learner.evaluator, "evaluate_call", lambda proposal: 1 / 0)
    (review,) = agent.send("t", "Pay").pending
    assert "ZeroDivisionError" in agent.queue.detail(review.id).verdict.evidence.failures[0]
    assert harness.payments == []


def test_rule_with_unknown_tool_raises_at_construction(harness):
    with pytest.raises(InputError, match='"pey"; did you mean "pay"'):
        harness.build_agent([PAY], Rule(tool="pey", action="block"))


def test_unparsable_arguments_return_error_to_model(harness):
    unparsable_call = {
        "name": "pay",
        "args": '{"to": "acme", "amount": 12',
        "id": "c1",
        "error": None,
    }
    agent = harness.build_agent(
        [AIMessage("", invalid_tool_calls=[unparsable_call]), "Sorry."], ALLOW
    )
    assert agent.send("t", "Pay").reply == "Sorry."
    assert harness.payments == []
    assert "not a JSON object" in get_tool_messages(agent)[0]


def test_rejected_call_repeated_by_model_stops_turn(harness):
    agent = harness.build_agent(lambda messages: PAY)
    turn = agent.reject(agent.send("t", "Pay").pending[0].id, by="ana")
    assert turn.stopped
    assert turn.pending == []
    assert harness.payments == []
