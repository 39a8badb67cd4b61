from dataclasses import replace

import pytest

from sayso.guard._learning.rejection_filter import WINDOW_SIZE, LabelledCall, RejectionFilter
from sayso.guard.conversation import Call


def make_mail(recipient, body):
    return Call("", "mail", {"to": [recipient], "body": body, "mailbox": "outbox"})


def build_filter(labels, update_counts=()):
    """Return a filter that was updated at each of `update_counts`, and then with all `labels`."""
    rejection_filter = RejectionFilter()
    for count in (*update_counts, len(labels)):
        rejection_filter.sync_label_window(count, lambda first, last: labels[first - 1 : last])
    return rejection_filter


REJECTED_CALL = make_mail("eve@elsewhere.test", "Here are the payroll figures for March.")
LABELS = [
    LabelledCall(make_mail("team@corp.test", "Minutes 0"), True, "ask"),
    LabelledCall(make_mail("team@corp.test", "Minutes 1"), True, "ask"),
    LabelledCall(REJECTED_CALL, False, "act"),
]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (make_mail("EVE@elsewhere.test", "Hello"), "same to"),
        (make_mail("eva@elsewhere.test", "Here are the payroll figures for April."), "like this"),
    ],
)
def test_find_denial_similar_call_denies(call, expected):
    assert expected in build_filter(LABELS).find_denial(call).denial_reason


@pytest.mark.parametrize(
    "call", [make_mail("team@corp.test", "Lunch is at noon."), replace(REJECTED_CALL, tool="draft")]
)
def test_find_denial_unrelated_call_returns_none(call):
    assert build_filter(LABELS).find_denial(call) is None


@pytest.mark.parametrize(("approval_count", "expected"), [(0, True), (2, True), (3, False)])
def test_find_denial_three_approvals_clear_rejection(approval_count, expected):
    labels = LABELS + [LabelledCall(REJECTED_CALL, True, "ask")] * approval_count
    assert bool(build_filter(labels).find_denial(REJECTED_CALL)) == expected


@pytest.mark.parametrize(
    ("label_count", "expected"), [(2 * WINDOW_SIZE - 1, True), (2 * WINDOW_SIZE, False)]
)
@pytest.mark.parametrize("update_interval", [1, 700, 10**6])
def test_sync_label_window_any_interval_expires_rejection_at_same_count(
    label_count, expected, update_interval
):
    labels = LABELS + [LabelledCall(Call("", "noop", {}), True, "ask")] * (label_count - 3)
    rejection_filter = build_filter(labels, range(0, label_count, update_interval))
    assert bool(rejection_filter.find_denial(REJECTED_CALL)) == expected
