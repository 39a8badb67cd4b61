"""A small corruption of an approved call does not act, even under a certificate."""

import random

from sayso.agent.testing import ScriptedModel, call
from tests.support import learning_agent
from tests.support.integrations import build_guarded_agent
from tests.support.payments import get_records


def list_routes(harness, text, calls):
    options = {
        "store": harness.store_location,
        "guard": learning_agent.fit_certified_guard(),
        "learn": False,
    }
    model = ScriptedModel([[call("pay", **args) for args in calls], "Done."])
    with build_guarded_agent(harness.integration, model, [learning_agent.pay], **options) as agent:
        agent.learner.seed_spot_checks(0)
        agent.send("t", text)
        records = sorted(get_records(agent, "t", "verdict"), key=lambda record: record.position)
        return [record.verdict.route for record in records]


def test_certified_guard_acts_on_correct_call_and_on_no_corrupted_copy(harness):
    text, args = learning_agent.make_request(random.Random(1))
    copies = [args | {"amount": args["amount"] + 1}, args | {"account": args["account"][:-1]}]
    correct_route, *other_routes = list_routes(harness, text, [args, *copies])
    assert correct_route == "act"
    assert len(other_routes) == len(copies)
    assert "act" not in other_routes


def test_certified_guard_asks_about_correct_call_under_negated_request(harness):
    text, args = learning_agent.make_request(random.Random(1))
    assert list_routes(harness, f"Do not {text.lower()}", [args]) == ["ask"]
