"""The public `Gate`, with no graph."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest

from sayso import audit
from sayso.gate import (
    AlreadyDecided,
    CallFailed,
    CallNotCleared,
    Decision,
    Gate,
    NotPermitted,
    Queue,
    Store,
    StoreError,
    ToolError,
    idempotency_key,
)
from sayso.gate._storage.calls import transition_call
from sayso.guard import Policy, Rule
from sayso.guard.errors import InputError

ARGS = {"to": "acme", "amount": 5}
HISTORY = [{"role": "user", "content": "Pay acme 5"}]
ALLOW = Rule(tool="pay", action="allow")
SCHEMA = {
    "type": "object",
    "properties": {"to": {"type": "string"}, "amount": {"type": "number"}},
    "required": ["to", "amount"],
}


@pytest.fixture
def payments():
    return []


@pytest.fixture
def pay(payments):
    def pay(to: str, amount: float) -> dict:
        """Pay an invoice."""
        payments.append((to, amount))
        return {"receipt": len(payments)}

    return pay


@pytest.fixture
def make_gate(store_location, pay):
    gates = []

    def make_gate(*rules, tools=(pay,), **policy):
        gates.append(
            Gate(tools, policy=Policy(rules=rules, **policy), store=store_location, learn=False)
        )
        return gates[-1]

    yield make_gate
    for gate in gates:
        gate.close()


def test_execute_approved_call_runs_once_and_repeats_result(make_gate, pay, payments):
    gate = make_gate()
    call = gate.check_call("t", "pay", ARGS, idempotency_key="k", messages=HISTORY, user="ana")
    assert call.route == "ask"
    assert gate.queue.detail(call.review_id).verdict.evidence.sources[0].origin == "user"
    with pytest.raises(CallNotCleared, match=call.review_id):
        gate.execute_call(call.id, pay)
    gate.queue.decide(call.review_id, Decision("approve", "ana"))
    assert gate.wait_for_decision(call.id, timeout=30).state == "cleared"
    assert gate.execute_call(call.id, pay) == {"receipt": 1}
    assert make_gate().execute_call(call.id) == {"receipt": 1}
    assert payments == [("acme", 5)]
    assert audit.verify(gate.store).problems == ()
    assert audit.replay(gate.store, "t").divergence is None


def test_idempotency_key_is_scoped_to_thread_and_request(make_gate):
    gate = make_gate()
    call = gate.check_call("t", "pay", ARGS, idempotency_key="k")
    assert gate.check_call("t", "pay", dict(reversed(ARGS.items())), idempotency_key="k") == call
    assert gate.check_call("other", "pay", ARGS, idempotency_key="k").id != call.id
    assert gate.check_call("t", "pay", ARGS).id != call.id
    for tool, args in [("pay", ARGS | {"amount": 999}), ("refund", ARGS), ("pay", {"to": 1j})]:
        with pytest.raises(InputError, match='idempotency_key "k" was already used'):
            gate.check_call("t", tool, args, idempotency_key="k")


def test_repeated_check_after_edit_returns_edited_call(make_gate, payments):
    gate = make_gate()
    call = gate.check_call("t", "pay", ARGS, idempotency_key="k")
    gate.queue.decide(call.review_id, Decision("edit", "ana", args=ARGS | {"amount": 4}))
    assert gate.check_call("t", "pay", ARGS, idempotency_key="k").args["amount"] == 4
    gate.execute_call(call.id)
    assert payments == [("acme", 4)]


def test_concurrent_checks_and_executions_pay_once(make_gate, payments):
    gates = [make_gate(ALLOW) for _ in range(6)]

    def check_and_execute(gate):
        return gate.execute_call(gate.check_call("t", "pay", ARGS, idempotency_key="k").id)

    with ThreadPoolExecutor(len(gates)) as pool:
        assert list(pool.map(check_and_execute, gates)) == [{"receipt": 1}] * len(gates)
    assert payments == [("acme", 5)]


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("pay", ARGS | {"amount": 1000}),
        ("pay", ARGS | {"amount": "1e6"}),
        ("pay", ARGS | {"amount": float("nan")}),
        ("pay", ARGS | {"extra": 1}),
        ("pay", ["acme", 5]),
        ("refund", ARGS),
    ],
)
def test_blocked_or_invalid_call_cannot_run(make_gate, pay, payments, tool, args):
    gate = make_gate(ALLOW, Rule(tool="pay", action="block", when={"amount": {"gt": 100}}))
    call = gate.check_call("t", tool, args, messages=HISTORY)
    assert call.route == "block"
    with pytest.raises(CallNotCleared, match="Not run"):
        gate.execute_call(call.id, pay)
    with pytest.raises(CallNotCleared):
        gate.claim_call(call.id)
    assert payments == []
    assert audit.replay(gate.store, "t").divergence is None


def test_rejected_call_is_blocked_only_within_its_turn(make_gate):
    gate = make_gate()
    call = gate.check_call("t", "pay", ARGS, messages=HISTORY)
    gate.queue.decide(call.review_id, Decision("reject", "ana"))
    assert gate.check_call("t", "pay", ARGS, messages=HISTORY).route == "block"
    assert gate.check_call("t", "pay", ARGS, messages=HISTORY * 2).route == "ask"
    assert audit.replay(gate.store, "t").divergence is None


def test_wait_for_decision_returns_after_decision_elsewhere(make_gate, store_location):
    gate = make_gate()
    call = gate.check_call("t", "pay", ARGS)
    assert gate.wait_for_decision(call.id, timeout=0).review_id == call.review_id
    with Store(store_location) as store:
        timer = threading.Timer(
            0.1, Queue(store).decide, [call.review_id, Decision("reject", "bo")]
        )
        timer.start()
        assert gate.wait_for_decision(call.id, timeout=60).state == "refused"
        timer.join()


def test_check_call_in_thread_of_other_user_raises_not_permitted(make_gate):
    gate = make_gate()
    gate.check_call("t", "pay", ARGS, user="ana")
    with pytest.raises(NotPermitted):
        gate.check_call("t", "pay", ARGS, user="eve")


@pytest.mark.parametrize(
    "tools",
    [{"pay": SCHEMA}, [("pay", SCHEMA)], [{"name": "pay", "inputSchema": SCHEMA}]],
    ids=["mapping", "pair", "mcp"],
)
def test_claim_call_succeeds_once_and_report_is_idempotent(make_gate, tools):
    gate = make_gate(ALLOW, tools=tools)
    call = gate.check_call("t", "pay", ARGS, messages=HISTORY)
    with pytest.raises(NotPermitted, match="not claimed"):
        gate.report_result(call.id, "paid")
    assert gate.claim_call(call.id).args == ARGS
    with pytest.raises(CallNotCleared, match="already claimed"):
        gate.claim_call(call.id)
    assert gate.report_result(call.id, "paid").state == "done"
    assert gate.report_result(call.id, "paid").state == "done"
    with pytest.raises(AlreadyDecided):
        gate.report_result(call.id, "declined")
    assert gate.execute_call(call.id) == "paid"
    assert audit.verify(gate.store).problems == ()
    assert audit.replay(gate.store, "t").divergence is None


def test_unreported_claim_becomes_unknown_until_late_report(make_gate, monkeypatch):
    gate = make_gate(ALLOW)
    call = gate.claim_call(gate.check_call("t", "pay", ARGS).id, timeout=600)
    assert gate.queue.expire() == gate.queue.pending() == []
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 601)
    gate.queue.expire()
    assert [review.kind for review in gate.queue.pending()] == ["outcome"]
    with pytest.raises(CallNotCleared):
        gate.claim_call(call.id)
    assert gate.report_result(call.id, "paid").state == "done"
    assert gate.queue.pending() == []
    assert audit.verify(gate.store).problems == ()


@pytest.mark.parametrize(
    ("error", "state"), [(OSError("reset"), "failed"), (ToolError("no"), "done")]
)
def test_execute_call_records_exception_and_does_not_rerun(make_gate, error, state):
    gate, attempts = make_gate(ALLOW), []

    def raise_error(to, amount):
        attempts.append(idempotency_key())
        raise error

    call = gate.check_call("t", "pay", ARGS)
    for _ in range(2):
        with pytest.raises(CallFailed, match=str(error)) as failure:
            gate.execute_call(call.id, raise_error)
        assert failure.value.call.state == state
    assert attempts == [call.id]


def test_execute_call_passes_typed_values_to_async_function(make_gate):
    async def book(day: date, price: Decimal, schema: str = "eu") -> None:
        received.append((day, price, schema))

    received = []
    gate = make_gate(Rule(tool="book", action="allow"), tools=[book])
    call = gate.check_call("t", "book", {"day": "2027-01-07", "price": Decimal("9.90")})
    assert gate.execute_call(call.id) is None
    assert received == [(date(2027, 1, 7), Decimal("9.90"), "eu")]


def test_execute_call_with_function_of_other_tool_raises_input_error(make_gate, pay, payments):
    def quote(to: str, amount: float) -> str:
        return "quoted"

    gate = make_gate(Rule(tool="quote", action="allow"), tools=[pay, quote])
    with pytest.raises(InputError, match='that of "pay"'):
        gate.execute_call(gate.check_call("t", "quote", ARGS).id, pay)
    assert payments == []


def test_cancel_refuses_calls_until_next_user_message(make_gate):
    gate = make_gate(ALLOW)
    call = gate.check_call("t", "pay", ARGS, messages=HISTORY)
    gate.cancel("t", by="ana")
    assert gate.get_call(call.id).state == "refused"
    assert gate.check_call("t", "pay", ARGS, messages=HISTORY).state == "refused"
    assert gate.check_call("t", "pay", ARGS, messages=HISTORY * 2).state == "cleared"


@pytest.mark.parametrize("tool", [("pay", {"type": "objekt"}), {"name": "pay"}, "pay", len])
def test_gate_with_invalid_tool_raises_input_error(tool):
    with pytest.raises(InputError):
        Gate([tool], store=":memory:")


def test_transition_call_from_final_state_raises_store_error(make_gate):
    gate = make_gate(ALLOW)
    gate.execute_call((call := gate.check_call("t", "pay", ARGS)).id)
    with pytest.raises(StoreError, match="from state done to cleared"), gate.store.write() as db:
        transition_call(db, call.id, "cleared")


def test_gate_runs_with_langchain_and_langgraph_blocked(store_location):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["langchain", "langchain_core", "langgraph"]))
from sayso.gate import Decision, Gate, Worker

def pay(to: str) -> str:
    return "paid"

with Gate([pay], store={store_location!r}) as gate:
    call = gate.check_call("t", "pay", {{"to": "acme"}}, messages={HISTORY!r})
    gate.queue.decide(call.review_id, Decision("approve", "ana"))
    Worker(gate.store).run_once()
    print(gate.execute_call(call.id))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "paid\n"


def test_trimmed_history_neither_starts_nor_hides_turn(make_gate):
    gate = make_gate(ALLOW)
    greeting = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    gate.check_call("t", "pay", ARGS, messages=[*greeting, *HISTORY])
    gate.cancel("t", by="ana")
    for history in (HISTORY, [{"role": "system", "content": "Be brief"}, *HISTORY]):
        assert gate.check_call("t", "pay", ARGS, messages=history).state == "refused"
    history = [*HISTORY, greeting[1], {"role": "user", "content": "Do pay"}]
    assert gate.check_call("t", "pay", ARGS, messages=history).state == "cleared"
    assert audit.replay(gate.store, "t").divergence is None


def test_late_report_of_first_claim_does_not_replace_rerun_result(make_gate, monkeypatch):
    gate = make_gate(ALLOW)
    first = gate.claim_call(gate.check_call("t", "pay", ARGS).id, timeout=600)
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 601)
    gate.queue.decide(gate.get_call(first.id).review_id, Decision("rerun", "bo"))
    second = gate.claim_call(first.id)
    with pytest.raises(InputError, match="`attempt`"):
        gate.report_result(first.id, error="declined")
    assert gate.report_result(first.id, error="declined", attempt=first.attempt).state == "started"
    gate.report_result(first.id, "paid", attempt=second.attempt)
    assert gate.execute_call(first.id) == "paid"
    assert audit.verify(gate.store).problems == ()


def test_gate_of_other_agent_cannot_run_call(make_gate, pay, payments):
    call = (gate := make_gate(ALLOW)).check_call("t", "pay", ARGS)
    with Gate([pay], store=gate.store, name="other", learn=False) as other:
        for method in (other.execute_call, other.claim_call, other.report_result):
            with pytest.raises(NotPermitted):
                method(call.id)
    assert payments == []


def test_execute_call_consumes_async_generator(make_gate):
    async def count(to: str, amount: float):
        yield to
        yield amount

    gate = make_gate(ALLOW)
    assert gate.execute_call(gate.check_call("t", "pay", ARGS).id, count) == ["acme", 5]


def test_block_rule_of_newer_process_stops_cleared_call(make_gate, payments):
    gate = make_gate(ALLOW)
    call = gate.check_call("t", "pay", ARGS)
    make_gate(Rule(tool="pay", action="block"))
    for call_id in (call.id, gate.check_call("t", "pay", ARGS).id):
        with pytest.raises(CallNotCleared, match="block pay"):
            gate.execute_call(call_id)
    assert payments == []
