"""The audit of threads that were created through `Gate`, with no graph."""

import subprocess
import sys
from contextlib import suppress

import pytest

from sayso import audit
from sayso.gate import CallFailed, Decision, Gate
from sayso.guard import Policy, Rule
from tests.support.payments import ALLOW, PaymentRecorder
from tests.support.store_tampering import recompute_chain, replace_in_record

ARGS = {"to": "acme", "amount": "5"}
MESSAGES = [{"role": "user", "content": "Pay acme 5"}]

PROGRAM = """
import sys

sys.modules.update(dict.fromkeys(["langchain", "langchain_core", "langgraph", "sayso.agent"]))

from sayso import audit
from sayso.gate import Decision, Gate

def pay(to: str, amount: float) -> str:
    "Pay someone."
    return "paid"

store_location, bundle_path = sys.argv[1:]
with Gate([pay], store=store_location, learn=False) as gate:
    call = gate.check_call("t", "pay", {"to": "acme", "amount": 5})
    gate.queue.decide(call.review_id, Decision("approve", "ana"))
    gate.execute_call(call.id)
    print(audit.replay(gate.store, "t").summary)
    print(audit.whatif(gate.store).calls, len(audit.search(gate.store).calls))
    print("ana approved pay" in audit.report_html(gate.store))
    head = audit.export_bundle(gate.store, bundle_path).head
    with audit.Bundle(bundle_path) as bundle:
        print(audit.verify(bundle, head).summary)
    print(audit.erase(gate.store, "t", by="dpo").records)
    print(audit.verify(gate.store).summary)
"""


def create_gate(*rules):
    policy = Policy(rules=rules)
    return Gate([PaymentRecorder().pay], policy=policy, store=":memory:", learn=False)


def check_payment(gate, args=ARGS):
    return gate.check_call("t", "pay", args, messages=MESSAGES, user="uma")


def assert_replay_matches(gate, expected_routes):
    routes = [call.route for call in reversed(audit.search(gate.store).calls)]
    assert routes == expected_routes
    replay = audit.replay(gate.store, "t")
    assert replay.divergence is None
    assert replay.verdicts == len(expected_routes)


def test_audit_with_langchain_and_langgraph_blocked_works(store_location, tmp_path):
    command = [sys.executable, "-c", PROGRAM, store_location, tmp_path / "bundle.zip"]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "Matches: 1 verdict reproduced, 1 decision, 1 recorded result. No tool ran.",
        "1 1",
        "True",
        "No problem in 6 records of 1 thread.",
        "6",
        "No problem in 6 records of 1 thread.",
    ]


def test_replay_identical_calls_before_and_after_rejection_matches():
    with create_gate() as gate:
        first, second = check_payment(gate), check_payment(gate)
        gate.queue.decide(first.review_id, Decision("reject", "uma"))
        gate.queue.decide(second.review_id, Decision("edit", "uma", args=ARGS | {"amount": 4}))
        check_payment(gate)
        gate.execute_call(second.id)
        check_payment(gate, {"to": 1})
        assert_replay_matches(gate, ["ask", "ask", "block", "block"])


def test_replay_identical_calls_during_and_after_remote_failure_matches():
    with create_gate(ALLOW) as gate:
        first = gate.claim_call(check_payment(gate).id)
        gate.claim_call(check_payment(gate).id)
        gate.report_result(first.id, error="connection lost")
        check_payment(gate)
        assert_replay_matches(gate, ["act", "act", "ask"])


def test_replay_identical_call_without_messages_after_failure_matches():
    def raise_error(**args):
        raise OSError("connection lost")

    with create_gate(ALLOW) as gate:
        with suppress(CallFailed):
            gate.execute_call(gate.check_call("t", "pay", ARGS).id, raise_error)
        route = gate.check_call("t", "pay", ARGS).route
        assert_replay_matches(gate, ["act", route])


def test_replay_cancelled_calls_matches():
    with create_gate() as gate:
        check_payment(gate)
        gate.cancel("t", by="uma")
        check_payment(gate, ARGS | {"amount": 6})
        assert_replay_matches(gate, ["ask", "ask"])


@pytest.mark.parametrize(
    ("step", "old", "new", "expected"),
    [
        (3, '"route":"escalate"', '"route":"ask"', "the route"),
        (5, '"by":"ana"', '"by":"uma"', "the decision"),
    ],
)
def test_replay_changed_record_diverges(step, old, new, expected):
    with create_gate(Rule(tool="pay", action="escalate")) as gate:
        gate.queue.decide(check_payment(gate).review_id, Decision("approve", "ana"))
        replace_in_record(gate.store, "t", step, old, new)
        recompute_chain(gate.store, "t")
        assert audit.replay(gate.store, "t").divergence.what == expected
