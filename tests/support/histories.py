"""Scenarios for the audit. Most functions create the thread "t", and return its agent."""

import threading
import time
from contextlib import suppress

from langchain_core.messages import AIMessage
from langgraph.types import Command, interrupt

from sayso.agent.testing import call
from sayso.guard import Rule
from tests.support.learning_agent import make_request
from tests.support.payments import ALLOW, LARGE_AMOUNT, PAY

ALLOW_SMALL = Rule(tool="pay", action="allow", when={"amount": {"lt": 2}})
ESCALATE_LARGE = Rule(tool="pay", action="escalate", when=LARGE_AMOUNT)
LARGE_PAYMENT = call("pay", to="zed", amount=500)


class SimulatedCrash(BaseException):
    """Bypasses every `except Exception`, to simulate the end of a process."""


def fail_next_payment(harness, error):
    def raise_error():
        harness.on_payment = lambda: None
        raise error

    harness.on_payment = raise_error


def run_approval(harness):
    agent = harness.build_agent(options={"system_prompt": "Pay what is due."})
    agent.approve(agent.send("t", "Pay acme 5", user="uma").pending[0].id, by="uma")
    return agent


def run_until_pending(harness):
    agent = harness.build_agent([[PAY, call("pay", to="bo", amount=1)]], ALLOW_SMALL)
    agent.send("t", "Pay acme 5")
    return agent


def run_parallel_calls(harness):
    calls = [
        call("pay", to="acme", amount="5"),
        LARGE_PAYMENT,
        call("pay", to="bo", amount=1),
        call("nope"),
    ]
    agent = harness.build_agent([calls, "Done."], ALLOW_SMALL, ESCALATE_LARGE)
    review_ids = {review.route: review.id for review in agent.send("t", "Pay all").pending}
    agent.approve(review_ids["escalate"], by="ana")
    agent.reject(review_ids["ask"], by="bob", reason="Paid already.")
    return agent


def run_edit_with_two_approvers(harness):
    two_approvers = Rule(tool="pay", action="escalate", when=LARGE_AMOUNT, approvers=2)
    agent = harness.build_agent([PAY, "Done."], two_approvers, reviewers=["ana", "bob"])
    turn = agent.send("t", "Pay", user="uma")
    turn = agent.edit(turn.pending[0].id, {"to": "acme", "amount": 900}, by="uma")
    agent.approve(turn.pending[0].id, by="ana")
    agent.approve(turn.pending[0].id, by="bob")
    return agent


def run_expiry(harness):
    agent = harness.build_agent(expiry={"ask_seconds": 1e-6, "escalate_seconds": 1e-6})
    agent.send("t", "Pay")
    while not agent.resume("t").reply:
        pass
    return agent


def run_escalation_and_repeat(harness):
    agent = harness.build_agent([PAY, PAY, call("pay", to="acme", amount="nan"), "I give up."])
    (review,) = agent.send("t", "Pay").pending
    agent.queue.pass_up(review.id, by="uma", reason="Not sure.")
    agent.reject(review.id, by="ana")
    return agent


def run_crash_and_rerun(harness):
    fail_next_payment(harness, SimulatedCrash)
    with suppress(SimulatedCrash):
        harness.build_agent([PAY], ALLOW).send("t", "Pay")
    agent = harness.build_agent([PAY, "Done."], ALLOW)
    agent.run_again(agent.resume("t").pending[0].id, by="ana")
    return agent


def run_crash_and_idempotent_retry(harness):
    fail_next_payment(harness, SimulatedCrash)
    with suppress(SimulatedCrash):
        harness.build_agent([PAY], ALLOW).send("t", "Pay")
    agent = harness.build_agent([PAY, "Done."], ALLOW, tools={"pay": {"idempotent": True}})
    agent.resume("t")
    return agent


def _run_until_timeout(harness):
    release_event = threading.Event()
    harness.on_payment = release_event.wait
    agent = harness.build_agent([PAY, "Done."], ALLOW, tools={"pay": {"timeout_seconds": 0.01}})
    return agent, agent.send("t", "Pay").pending[0], release_event


def _release_and_wait_for_result(agent, release_event):
    release_event.set()
    while not any("paid" in str(getattr(s.record, "content", "")) for s in agent.history("t")):
        time.sleep(0.005)


def run_late_result(harness):
    agent, _, release_event = _run_until_timeout(harness)
    _release_and_wait_for_result(agent, release_event)
    agent.resume("t")
    return agent


def run_result_after_decision(harness):
    agent, review, release_event = _run_until_timeout(harness)
    agent.mark_done(review.id, by="ana", result="Seen on the statement.")
    _release_and_wait_for_result(agent, release_event)
    return agent


def run_failure_and_repeat(harness):
    fail_next_payment(harness, RuntimeError("the line dropped"))
    agent = harness.build_agent([PAY, PAY, "Done."], ALLOW)
    agent.approve(agent.send("t", "Pay").pending[0].id, by="ana")
    return agent


def run_policy_and_prompt_change(harness):
    script = [PAY, call("pay", to="bo", amount=1), "Done.", LARGE_PAYMENT, "Blocked."]
    first_agent = harness.build_agent(script, options={"system_prompt": "Be brief."})
    (review,) = first_agent.send("t", "Pay acme 5").pending
    block = Rule(tool="pay", action="block", when={"amount": {"gt": 2}})
    agent = harness.build_agent(
        script, ALLOW_SMALL, block, options={"system_prompt": "Be careful."}
    )
    agent.approve(review.id, by="ana")
    agent.send("t", "Now pay zed 500")
    return agent


def run_duplicate_final_reply(harness):
    agent = harness.build_agent([PAY, "Done.", call("pay", to="bo", amount=1), "Also done."], ALLOW)
    gate, record_messages = agent.gate, agent.gate.record_messages

    def record_then_crash(thread, conversation, *args):
        record_messages(thread, conversation, *args)
        if conversation.messages[-1].type == "ai":
            gate.record_messages = record_messages
            raise SimulatedCrash

    gate.record_messages = record_then_crash
    with suppress(SimulatedCrash):
        agent.send("t", "Pay")
    agent.resume("t")
    agent.send("t", "And bo")
    assert [getattr(s.record, "text", "") for s in agent.history("t")].count("Done.") == 2
    return agent


def run_tool_question(harness):
    def confirm(code: str) -> str:
        """Ask for a code."""
        return interrupt("The code?")

    allow = Rule(tool="confirm", action="allow")
    agent = harness.build_agent([call("confirm", code="x"), "Done."], allow, extra_tools=[confirm])
    agent.send("t", "Confirm")
    agent.graph.invoke(Command(resume="1234"), {"configurable": {"thread_id": "t"}})
    return agent


def run_unparsable_arguments(harness):
    invalid_call = {"id": "c1", "name": "pay", "args": '{"to": ', "error": None}
    agent = harness.build_agent([AIMessage("", invalid_tool_calls=[invalid_call]), "Sorry."])
    agent.send("t", "Pay")
    return agent


INTEGRATION_INDEPENDENT = [
    run_approval,
    run_until_pending,
    run_parallel_calls,
    run_edit_with_two_approvers,
    run_escalation_and_repeat,
    run_policy_and_prompt_change,
]
ALL = [
    *INTEGRATION_INDEPENDENT,
    run_expiry,
    run_crash_and_rerun,
    run_crash_and_idempotent_retry,
    run_late_result,
    run_result_after_decision,
    run_failure_and_repeat,
    run_duplicate_final_reply,
    run_tool_question,
    run_unparsable_arguments,
]


def run_scored_call(harness, thread, *, good=True):
    """Run one call on a `PaymentAgentHarness`. If it is reviewed, approve it only if `good`."""
    text, args = make_request(harness.rng, good)
    harness.proposal = call("pay", **args)
    for review in harness.agent.send(thread, text).pending:
        (harness.agent.approve if good else harness.agent.reject)(review.id, by="ana")
