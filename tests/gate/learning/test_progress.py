import random

import pytest

from sayso.gate.learning._progress import describe_scorer_progress
from sayso.gate.learning.status import status
from sayso.guard import Scorer
from tests.support.synthetic_history import SyntheticHistory


@pytest.mark.parametrize(
    ("score", "refusal_rate", "thread_count", "expected"),
    [
        (9, 0, 100, "needs about 35 more answers for a certificate"),
        (9, 0.2, 100, "will not be certified at this rate: people refused"),
        (2, 0, 100, "will not be certified at this rate: it was sure of none of 70 answered"),
        (9, 0, 2, "They count as 2, because calls of one turn or thread are correlated"),
    ],
)
def test_describe_scorer_progress_gives_answers_or_cause(
    score, refusal_rate, thread_count, expected
):
    history, rng = SyntheticHistory(lambda _: 0), random.Random(0)
    for index in range(100):
        history.add_call(str(index % thread_count), score, rng.random() >= refusal_rate)
        if index % 10 == 9:
            history.run_round()
    assert expected in describe_scorer_progress(history.state, history.count_labels())


def test_status_tool_with_unchecked_argument_is_named_and_not_certified(certified, monkeypatch):
    monkeypatch.setattr(Scorer, "unchecked_arguments", {"pay": ("amount",)})
    guard_status = status(certified.store)
    assert "The scorer cannot check `amount` of pay" in str(guard_status)
    assert guard_status.tools[0].threshold is None
    assert "Certified for pay" not in str(guard_status)
