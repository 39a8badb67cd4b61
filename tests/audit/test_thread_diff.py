import pytest

from sayso import audit
from sayso.gate import Decision, Gate

TURN_COUNT = 12


def pay(to: str) -> str:
    """Send money."""
    return "paid"


def record_turns(gate, thread, rejected_turns=(), turn_count=TURN_COUNT):
    messages = []
    for turn in range(turn_count):
        messages.append({"role": "user", "content": "Pay acme"})
        call = gate.check_call(
            thread, "pay", {"to": "acme"}, idempotency_key=str(turn), messages=messages
        )
        action = "reject" if turn in rejected_turns else "approve"
        gate.queue.decide(call.review_id, Decision(action, "ana"))
        if action == "approve":
            gate.execute_call(call.id, pay)


@pytest.fixture(scope="module")
def gate():
    with Gate([pay], store=":memory:", learn=False) as gate:
        record_turns(gate, "approved", turn_count=40)
        yield gate


def list_differing_titles(diff):
    return [(row.right or row.left).title for row in diff.rows if not row.same]


def test_diff_one_changed_decision_in_repetitive_turns_is_one_difference(gate):
    record_turns(gate, "one", rejected_turns=[2], turn_count=40)
    diff = audit.diff(gate.store, "approved", "one")
    assert len(diff.rows) > 200
    assert diff.difference_count == 1
    assert list_differing_titles(diff) == ["ana rejected pay", "pay did not run", "pay finished"]


def test_diff_shorter_thread_aligns_with_earliest_turns(gate):
    record_turns(gate, "short", rejected_turns=[1, 4])
    diff = audit.diff(gate.store, "approved", "short")
    sections = diff.list_sections()
    assert [section.difference_number for section in sections] == [1, None, 2, None, 3]
    assert [row.right for row in sections[-1].rows] == [None] * len(sections[-1].rows)
    assert diff.model_dump()["difference_count"] == 3


def test_diff_thread_with_itself_has_no_difference(gate):
    diff = audit.diff(gate.store, "approved", "approved")
    assert diff.rows == ()
    assert diff.shared == audit.show(gate.store, "approved").thread.steps
