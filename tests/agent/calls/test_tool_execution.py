"""Tool execution across crashes, timeouts, expired leases and policy changes."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tools import StructuredTool
from pydantic import BaseModel, field_validator

from sayso.agent import AlreadyDecided, ThreadBusy, idempotency_key
from sayso.agent.testing import call
from sayso.guard import Rule
from sayso.guard.errors import InputError
from tests.support.payments import ALLOW, PAY, get_records, get_tool_messages


class SimulatedCrash(BaseException):
    """Bypasses `except Exception` handlers, to simulate process termination."""


def raise_crash():
    raise SimulatedCrash


def build_agent_after_crash(harness, **policy):
    """Crash thread "t" between a call's claim and its result, then return a new agent."""
    harness.on_payment = raise_crash
    with pytest.raises(SimulatedCrash):
        harness.build_agent([PAY], ALLOW, **policy).send("t", "Pay")
    harness.on_payment = lambda: None
    return harness.build_agent([PAY, "Done."], ALLOW, **policy)


def test_resume_after_crash_opens_outcome_review(harness):
    agent = build_agent_after_crash(harness)
    (review,) = agent.resume("t").pending
    assert review.kind == "outcome"
    assert review.why.startswith("Outcome unknown")
    assert agent.resume("t").pending == [review]
    with pytest.raises(InputError, match="done, rerun, reject"):
        agent.approve(review.id, by="ana")
    assert agent.mark_done(review.id, by="ana", result="Seen on the statement.").reply == "Done."
    assert len(harness.payments) == 1
    assert "statement" in get_tool_messages(agent)[0]


def test_run_again_keeps_idempotency_key(harness):
    keys = []

    def record_key_and_crash_once():
        keys.append(idempotency_key())
        if len(keys) == 1:
            raise SimulatedCrash

    harness.on_payment = record_key_and_crash_once
    agent = harness.build_agent([PAY, PAY, "Done."], ALLOW)
    with pytest.raises(SimulatedCrash):
        agent.send("t", "Pay twice")
    agent.run_again(agent.resume("t").pending[0].id, by="ana")
    assert keys[0] == keys[1] != keys[2]
    with pytest.raises(InputError, match="inside a tool"):
        idempotency_key()


def test_resume_after_crash_retries_idempotent_tool_without_review(harness):
    agent = build_agent_after_crash(harness, tools={"pay": {"idempotent": True}})
    assert agent.resume("t").reply == "Done."
    assert len(harness.payments) == 2


def test_idempotent_tool_crashing_three_times_opens_outcome_review(memory_harness):
    memory_harness.on_payment = raise_crash
    agent = memory_harness.build_agent([PAY], ALLOW, tools={"pay": {"idempotent": True}})
    for run in (lambda: agent.send("t", "Pay"), *[lambda: agent.resume("t")] * 2):
        with pytest.raises(SimulatedCrash):
            run()
    assert agent.resume("t").pending[0].kind == "outcome"


def test_failed_call_repeated_by_model_opens_review(harness):
    harness.on_payment = lambda: 1 / 0
    agent = harness.build_agent([PAY, PAY], ALLOW)
    (review,) = agent.send("t", "Pay").pending
    assert "may have taken effect" in review.why
    assert "ZeroDivisionError" in get_tool_messages(agent)[0]
    assert len(harness.payments) == 1


def test_tool_timeout_opens_outcome_review_until_result_arrives(harness):
    finish = threading.Event()
    harness.on_payment = finish.wait
    agent = harness.build_agent([PAY, "Done."], ALLOW, tools={"pay": {"timeout_seconds": 0.05}})
    (review,) = agent.send("t", "Pay").pending
    assert review.kind == "outcome"
    finish.set()
    while agent.pending():
        time.sleep(0.01)
    with pytest.raises(AlreadyDecided, match="finished"):
        agent.run_again(review.id, by="ana")
    assert agent.resume("t").reply == "Done."
    assert len(harness.payments) == 1
    assert get_tool_messages(agent) == ["paid 5 to acme"]


def test_resume_during_slow_tool_raises_thread_busy(harness, monkeypatch):
    started = threading.Event()
    finish = threading.Event()
    harness.on_payment = lambda: (started.set(), finish.wait())
    slow_agent = harness.build_agent([PAY, "Done."], ALLOW)
    other_agent = harness.build_agent([PAY, "Done."], ALLOW)
    slow_agent.store.leases.ttl_seconds = 0.3
    # The clock moves only when the test moves it, so machine load cannot expire the lease.
    start = now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)

    def read_lease_expiry():
        with other_agent.store.read() as db:
            return db.exec_driver_sql("SELECT max(expires_at) FROM sayso_leases").scalar()

    with ThreadPoolExecutor() as pool:
        future = pool.submit(slow_agent.send, "t", "Pay")
        started.wait()
        try:
            now = start + 0.2
            while read_lease_expiry() < start + 0.45:
                time.sleep(0.01)
            now = start + 0.4
            with pytest.raises(ThreadBusy):
                other_agent.resume("t", wait=0)
        finally:
            finish.set()
    assert future.result().reply == "Done."


def test_resume_after_lease_expiry_does_not_repeat_running_tool(harness, monkeypatch):
    started = threading.Event()
    finish = threading.Event()
    harness.on_payment = lambda: (started.set(), finish.wait())
    slow_agent = harness.build_agent([PAY, "From the old holder."], ALLOW)
    other_agent = harness.build_agent([PAY, "Done."], ALLOW)
    slow_agent.store.leases.ttl_seconds = 0.3
    monkeypatch.setattr(slow_agent.store.leases, "_run_heartbeat", lambda: None)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(slow_agent.send, "t", "Pay")
        started.wait()
        try:
            assert other_agent.resume("t").pending[0].kind == "outcome"
        finally:
            finish.set()
    with pytest.raises(ThreadBusy, match="took over"):
        future.result()
    assert other_agent.resume("t").reply == "Done."
    assert len(harness.payments) == 1
    assert get_tool_messages(other_agent) == ["paid 5 to acme"]


def test_reject_under_new_allow_rule_does_not_run_call(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t", "Pay").pending
    permissive_agent = harness.build_agent([PAY, "Done."], ALLOW)
    assert permissive_agent.resume("t").pending == [review]
    assert permissive_agent.reject(review.id, by="ana").reply == "Done."
    assert harness.payments == []
    assert len(get_records(agent, "t", "verdict")) == 1


def test_approve_under_new_block_rule_does_not_run_call(harness):
    (review,) = harness.build_agent().send("t", "Pay").pending
    blocking_agent = harness.build_agent([PAY, "Done."], Rule(tool="pay", action="block"))
    blocking_agent.approve(review.id, by="ana")
    assert harness.payments == []
    assert "block" in get_tool_messages(blocking_agent)[0]


def test_tool_with_converting_validator_receives_reviewed_value(memory_harness):
    class Charge(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def to_cents(cls, amount):
            return amount * 100

    charged_amounts = []
    charge = StructuredTool(
        name="charge",
        description="",
        args_schema=Charge,
        func=lambda amount: charged_amounts.append(amount),
    )
    agent = memory_harness.build_agent([call("charge", amount=3), "Done."], extra_tools=[charge])
    (review,) = agent.send("t", "Charge").pending
    agent.approve(review.id, by="ana")
    assert charged_amounts == [review.args["amount"]] == [300]


HANGING_TOOLS_PROGRAM = """
import time
from langgraph.prebuilt import ToolRuntime
from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call

def plain() -> str:
    "Sleep past the timeout."
    time.sleep(600)

def injected(runtime: ToolRuntime) -> str:
    "Sleep past the timeout."
    time.sleep(600)

names = ["plain", "injected"]
rules = [{"tool": names, "action": "allow"}]
policy = {"rules": rules, "tools": {name: {"timeout_seconds": 0.2} for name in names}}
model = ScriptedModel([[call(name) for name in names]])
turn = Agent(model, [plain, injected], policy=policy, store=":memory:").send("t", "Go")
assert len(turn.pending) == 2
"""


def test_hanging_tool_does_not_prevent_process_exit():
    assert (
        subprocess.run([sys.executable, "-c", HANGING_TOOLS_PROGRAM], timeout=120).returncode == 0
    )


def test_content_block_result_over_limit_is_truncated(memory_harness, monkeypatch):
    def dump() -> list:
        """Return content blocks."""
        return [{"type": "text", "text": "x" * 5000}]

    monkeypatch.setattr("sayso.gate.limits.MAX_RESULT_CHARS", 1000)
    rule = Rule(tool="dump", action="allow")
    agent = memory_harness.build_agent([call("dump"), "Done."], rule, extra_tools=[dump])
    agent.send("t", "Dump")
    assert len(get_tool_messages(agent)[0]) < 1100
    assert "Cut" in get_tool_messages(agent)[0]
