"""The thread's user in cases, and self-reviewed labels."""

import pytest

from sayso.gate import Decision, Gate
from sayso.gate.learning._examples import load_live_examples
from sayso.guard import Policy


def pay(to: str, amount: float) -> str:
    """Send a payment."""
    return "paid"


@pytest.mark.parametrize(
    ("user", "by", "expected"),
    [("Ana", "ana ", True), ("ana", "rey", False), ("rey", "Rey", False), (None, "ana", False)],
)
def test_load_live_examples_marks_only_own_labels_of_non_reviewers(tmp_path, user, by, expected):
    policy = Policy(reviewers=("rey",))
    with Gate([pay], policy=policy, store=tmp_path / "s.db", learn=False) as gate:
        call = gate.check_call("t", "pay", {"to": "acme", "amount": 5}, user=user)
        gate.queue.decide(call.review_id, Decision("approve", by))
        (example,) = load_live_examples(gate.store, "default")
    assert example.case.user == (user or "").casefold()
    assert example.is_self_reviewed is expected
