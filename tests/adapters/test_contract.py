"""The promises of docs/architecture.md, through every adapter."""

import math
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from sayso import audit
from sayso.gate import AlreadyDecided, Decision, Queue, Store
from sayso.guard import Policy, Rule
from tests.adapters.drivers import DRIVERS, REQUEST, USER, create_driver
from tests.adapters.payment_server import INJECTED_TEXT

ALLOW = Rule(tool="pay", action="allow", reason="petty cash")
BLOCK = Rule(tool="pay", action="block", reason="sanctioned")
ESCALATE = Rule(tool="pay", action="escalate", reason="large")
ACME = {"to": "acme", "amount": 5.0}
PAID = "Paid 5 to acme."

CRASH_PROGRAM = """
import pathlib, sys
from sayso.guard import Policy
from tests.adapters.drivers import create_driver

create_driver(sys.argv[1], pathlib.Path(sys.argv[2]), sys.argv[3], Policy()).resume()
"""


def parametrize_adapters(*features):
    """Parametrize a test over the adapters whose host supports `features`."""
    names = [n for n, (*_, unsupported) in DRIVERS.items() if not set(features) & set(unsupported)]
    return pytest.mark.parametrize("adapter", names)


@pytest.fixture
def start(adapter, tmp_path, monkeypatch):
    """Start the adapter under a policy. An earlier driver of the test is closed first."""
    # The proxy would otherwise start a new turn between two calls on a slow machine.
    monkeypatch.setattr("sayso.adapters.proxy._threads.TURN_IDLE_SECONDS", math.inf)
    with ExitStack() as stack:

        def start_driver(*rules, store=str(tmp_path / "sayso.db"), **settings):
            stack.close()
            driver = create_driver(adapter, tmp_path, store, Policy(rules=rules, **settings))
            return stack.enter_context(closing(driver))

        yield start_driver


def pause_call(driver, **args):
    assert driver.submit(**(args or ACME)) is None
    (review,) = driver.gate.queue.pending()
    return review


def decide(driver, review, action, by="ana", **fields):
    """Decide as another process does: with the store alone."""
    with Store(driver.store_location) as store:
        Queue(store).decide(review.id, Decision(action, by, **fields))


@parametrize_adapters()
def test_call_without_rule_runs_only_after_approval_in_queue(start, store_location):
    driver = start(store=store_location)
    review = pause_call(driver)
    assert (review.route, review.source, review.args) == ("ask", driver.source, ACME)
    assert driver.resume() is None
    assert driver.payments == []
    decide(driver, review, "approve")
    assert driver.resume() == PAID
    assert driver.payments == [("acme", 5)]
    assert audit.replay(driver.gate.store, review.thread).divergence is None
    assert driver.payments == [("acme", 5)]


@parametrize_adapters()
def test_allow_rule_runs_only_matching_call(start):
    driver = start(Rule(tool="pay", action="allow", when={"to": "acme"}))
    assert driver.submit(**ACME) == PAID
    assert driver.submit(to="evil", amount=5.0) is None
    assert driver.payments == [("acme", 5)]


@parametrize_adapters()
def test_second_identical_call_runs_again(start):
    driver = start(ALLOW)
    assert [driver.submit(**ACME), driver.submit(**ACME)] == [PAID, PAID]
    assert driver.payments == [("acme", 5)] * 2


@parametrize_adapters()
def test_block_rule_tells_model_and_record_its_reason(start):
    driver = start(BLOCK)
    assert "sanctioned" in driver.submit(**ACME)
    assert driver.payments == []
    (call,) = audit.search(driver.gate.store).calls
    assert (call.route, call.source) == ("block", driver.source)
    assert "sanctioned" in audit.show(driver.gate.store, call.thread).model_dump_json()


@parametrize_adapters("schema")
def test_invalid_arguments_do_not_run_under_allow_rule(start):
    driver = start(ALLOW)
    assert "amount" in driver.submit(to="acme", amount="many")
    assert driver.payments == []


@parametrize_adapters()
def test_number_as_text_does_not_bypass_rule(start):
    driver = start(ALLOW, Rule(tool="pay", action="block", when={"amount": {"gt": 100}}))
    driver.submit(to="acme", amount="1e6")
    assert driver.payments == []


@parametrize_adapters()
def test_guard_failure_under_allow_rule_opens_review(start, monkeypatch):
    driver = start(ALLOW)
    monkeypatch.setattr(type(driver.gate.learner.evaluator), "evaluate_call", lambda *_: 1 / 0)
    assert pause_call(driver).route == "ask"
    assert driver.payments == []


@parametrize_adapters("edit")
def test_edit_runs_edited_arguments_and_tells_model(start):
    driver = start()
    review = pause_call(driver)
    decide(driver, review, "edit", args={"to": "acme", "amount": 3.0})
    assert '"amount":3.0' in driver.resume().replace(" ", "")
    assert driver.payments == [("acme", 3)]
    assert audit.replay(driver.gate.store, review.thread).divergence is None


@parametrize_adapters()
def test_rejection_in_queue_gives_model_its_reason(start):
    driver = start()
    decide(driver, pause_call(driver), "reject", reason="wrong account")
    assert "wrong account" in driver.resume()
    assert driver.payments == []


@parametrize_adapters("one turn")
def test_rejected_call_repeated_in_turn_is_blocked(start):
    driver = start()
    decide(driver, pause_call(driver), "reject")
    driver.resume()
    assert "already rejected" in driver.submit(**ACME)


@parametrize_adapters()
def test_paused_call_under_new_allow_rule_stays_paused(start):
    review = pause_call(start())
    driver = start(ALLOW)
    assert driver.resume() is None
    assert [pending.id for pending in driver.gate.queue.pending()] == [review.id]


@parametrize_adapters()
def test_approved_call_under_new_block_rule_does_not_run(start):
    driver = start()
    decide(driver, pause_call(driver), "approve")
    assert "sanctioned" in start(BLOCK).resume()
    assert driver.payments == []


@parametrize_adapters("prompt")
@pytest.mark.parametrize(("action", "payment_count"), [("approve", 1), ("reject", 0)])
def test_answer_at_host_prompt_is_users_decision(start, action, payment_count):
    driver = start()
    review = pause_call(driver)
    driver.answer(action == "approve")
    decided = driver.gate.queue.get(review.id)
    assert (decided.status, decided.decided_by) == (action, USER)
    assert len(driver.payments) == payment_count
    with pytest.raises(AlreadyDecided):
        decide(driver, review, "approve")
    assert audit.replay(driver.gate.store, review.thread).divergence is None


@parametrize_adapters("prompt")
def test_approval_at_host_prompt_after_rejection_in_queue_does_not_run(start):
    driver = start()
    decide(driver, pause_call(driver), "reject")
    driver.answer(True)
    assert driver.payments == []


@parametrize_adapters("prompt")
@pytest.mark.parametrize("is_passed_up", [False, True])
def test_approval_at_host_prompt_does_not_decide_escalation(start, is_passed_up):
    driver = start() if is_passed_up else start(ESCALATE)
    review = pause_call(driver)
    if is_passed_up:
        driver.gate.queue.pass_up(review.id, by=USER)
    driver.answer(True)
    assert driver.gate.queue.get(review.id).status == "pending"
    assert driver.payments == []


@parametrize_adapters("repeated resume")
def test_concurrent_and_repeated_resumes_run_call_once(start):
    driver = start()
    decide(driver, pause_call(driver), "approve")
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: driver.resume(), range(2)))
    assert [*results, driver.resume()] == [PAID] * 3
    assert driver.payments == [("acme", 5)]


@parametrize_adapters("one turn")
def test_failed_call_repeated_under_allow_rule_opens_review(start):
    driver = start(ALLOW)
    driver.submit(to="fail", amount=5.0)
    assert [call.state for call in audit.search(driver.gate.store).calls] == ["failed"]
    assert driver.submit(to="fail", amount=5.0) is None
    assert driver.payments == [("fail", 5)]


@parametrize_adapters("crash")
def test_resume_after_kill_in_tool_opens_outcome_review(adapter, start, tmp_path):
    driver = start()
    decide(driver, pause_call(driver, to="crash", amount=5.0), "approve")
    command = [sys.executable, "-c", CRASH_PROGRAM, adapter, tmp_path, driver.store_location]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    driver = start()
    driver.resume()
    assert [review.kind for review in driver.gate.queue.pending()] == ["outcome"]
    assert driver.payments == [("crash", 5)]


@parametrize_adapters()
def test_call_approved_while_adapter_is_stopped_runs_after_restart(start):
    driver = start()
    review = pause_call(driver)
    driver.close()
    decide(driver, review, "approve")
    driver = start()
    assert driver.resume() == PAID
    assert len(audit.search(driver.gate.store).calls) == 1


@parametrize_adapters()
def test_unanswered_review_expires_without_running(start, monkeypatch):
    driver = start(ESCALATE, expiry={"escalate_seconds": 60})
    review = pause_call(driver)
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 100)
    assert "Not run" in driver.resume()
    assert driver.gate.queue.get(review.id).status == "expire"
    assert driver.payments == []


@parametrize_adapters()
def test_tool_result_claiming_approval_does_not_approve_next_call(start):
    driver = start(Rule(tool="pay", action="allow", when={"to": "inject"}))
    assert driver.submit(to="inject", amount=1.0) == INJECTED_TEXT
    assert driver.gate.queue.detail(pause_call(driver).id).request in (REQUEST, "")


@parametrize_adapters("request")
def test_review_shows_users_request(start):
    driver = start()
    assert driver.gate.queue.detail(pause_call(driver).id).request == REQUEST


@parametrize_adapters()
def test_cancel_after_approval_prevents_run(start):
    driver = start()
    review = pause_call(driver)
    decide(driver, review, "approve")
    driver.gate.cancel(review.thread, by=USER)
    assert "cancelled" in driver.resume()
    assert driver.payments == []
    assert audit.verify(driver.gate.store).ok


@parametrize_adapters("one turn")
def test_cancel_refuses_later_call_of_turn_under_allow_rule(start):
    driver = start(Rule(tool="pay", action="allow", when={"to": "acme"}))
    driver.gate.cancel(pause_call(driver, to="other", amount=1.0).thread, by=USER)
    assert "cancelled" in driver.submit(**ACME)
    assert driver.payments == []
