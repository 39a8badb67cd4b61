import random

import pytest

from sayso.guard import Call, Certificate, Evidence, Policy, Rule
from sayso.guard._learning.router import OnlineRouter
from sayso.guard._learning.state import LearningState
from sayso.guard.certificate import Scope
from sayso.guard.verdict import JudgeReading, Score

CALL = Call("c1", "pay", {"amount": 5})
SCOPE = Scope(tools=("pay",), limit=1 / 32, threshold=31 / 32, threads=0, calls=0, wrong=0)
SCORER_STATE = LearningState(guard="g", certificate=Certificate(scopes=(SCOPE,), models=("m",)))
ROUTER = OnlineRouter(random.Random(0))


def route_reading(state, probability, p_allow=None, **evidence):
    reading = JudgeReading(judge="j", probability=probability)
    score = Score(p_allow=p_allow, evidence=Evidence(judge=reading, **evidence))
    router = OnlineRouter(random.Random(0))
    return router.route_new_call(
        state, CALL, None, score, "m", Policy(), tool_digest=None, judge="j"
    )[0]


@pytest.mark.parametrize(
    ("state", "rule", "score", "expected"),
    [
        (LearningState(), None, Score(), True),
        (LearningState(), Rule(tool="pay", action="allow"), Score(), False),
        (LearningState(), None, Score(p_allow=0.99), True),
        (SCORER_STATE, None, Score(p_allow=0.99), False),
        (SCORER_STATE, None, Score(p_allow=0.9), True),
        (SCORER_STATE, None, Score(p_allow=0.1), False),
        (SCORER_STATE, None, Score(p_allow=0.99, evidence=Evidence(unfamiliar=("new",))), True),
    ],
)
def test_needs_judge_only_if_rules_and_scorer_leave_route_open(state, rule, score, expected):
    arguments = state, CALL, rule, score, "m", Policy()
    assert ROUTER.needs_judge(*arguments, tool_digest=None, judge="j") is expected


@pytest.mark.parametrize(("probability", "route"), [(0.1, "escalate"), (0.6, "ask"), (0.99, "ask")])
def test_route_new_call_first_reading_sets_p_allow_and_never_acts(probability, route):
    verdict = route_reading(LearningState(), probability)
    assert verdict.p_allow == probability
    assert verdict.route == route
