"""The share of refusals caught, and the warning about fast approvals."""

import time

import pytest

from sayso.gate import Decision, Gate, find_review_warning
from sayso.gate.learning.status import status
from sayso.guard import metrics
from tests.support.learning_agent import pay


def test_validate_refusals_caught_is_weighted():
    data = metrics.Predictions.of([0.1, 0.5, 0.99, 0.99], [0, 0, 0, 1], weights=[1, 1, 18, 20])
    check = metrics.validate(data).checks[0]
    assert check.refusals_caught == pytest.approx(0.1)
    assert "Refusals caught: 10.0%, estimated from 3 refusals. Most" in check.detail


def test_validate_without_refusals_reports_unknown_share():
    report = metrics.validate(metrics.Predictions.of([0.99] * 3, [1] * 3))
    assert "Refusals caught: unknown" in str(report)


def test_status_refused_spot_check_is_weighted_by_check_rate(certified):
    (spot_check,) = certified.propose_until(asked=True).pending
    for review in (spot_check, *certified.propose_call(good=False).pending):
        certified.agent.reject(review.id, by="ana")
    guard_status = status(certified.store)
    assert guard_status.refusals_caught.share == pytest.approx(1 / 21)
    assert "Refusals caught: 4.8%" in str(guard_status)


@pytest.mark.parametrize(
    ("wait_seconds", "seconds_each", "rejection_count", "expected"),
    [(0, 1, 0, True), (900, 1, 1, True), (0, 20, 0, False), (0, 1, 3, False)],
)
def test_find_review_warning_requires_fast_approvals(
    monkeypatch, wait_seconds, seconds_each, rejection_count, expected
):
    with Gate([pay], store=":memory:", learn=False) as gate:
        calls = [gate.check_call("t", "pay", {"account": "a", "amount": n}) for n in range(30)]
        start_time = time.time() + wait_seconds
        for index, call in enumerate(calls):
            monkeypatch.setattr(time, "time", lambda i=index: start_time + i * seconds_each)
            action = "reject" if index < rejection_count else "approve"
            gate.queue.decide(call.review_id, Decision(action, "ana"))
        assert (find_review_warning(gate.store) is not None) is expected
        assert ("within seconds" in str(status(gate.store))) is expected
