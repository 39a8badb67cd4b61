import pytest

from sayso.guard import Policy
from sayso.guard._permission import Permission
from sayso.guard._route_selection import build_verdict
from sayso.guard.verdict import Evidence, Score

PERMISSION = Permission(0.97)


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (Evidence(), "act"),
        (Evidence(unfamiliar=("new",)), "ask"),
        (Evidence(failures=("down",)), "ask"),
    ],
)
def test_build_verdict_acts_only_on_complete_familiar_evidence(evidence, expected):
    score = Score(p_allow=1, evidence=evidence)
    assert build_verdict("pay", None, score, Policy(), PERMISSION).route == expected


@pytest.mark.parametrize(("policy", "spot_check"), [(Policy(), True), (Policy(shadow=True), False)])
def test_build_verdict_spot_check_or_shadow_mode_equals_low_score(policy, spot_check):
    expected = build_verdict("pay", None, Score(p_allow=0.9), Policy(), PERMISSION)
    score = Score(p_allow=0.999)
    verdict = build_verdict("pay", None, score, policy, PERMISSION, spot_check=spot_check)
    assert verdict.route == "ask"
    assert verdict.model_dump(exclude={"p_allow"}) == expected.model_dump(exclude={"p_allow"})
