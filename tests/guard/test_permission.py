import pytest

from sayso.guard import Policy, Rule
from sayso.guard._certification.holdout import certify_holdout
from sayso.guard._permission import Permission, get_permission
from tests.support.observations import make_observations

RULE = Rule(tool="wire", action="ask", when={"amount": {"gt": 100}})
POLICY = Policy(rules=[RULE])
CERTIFICATE = certify_holdout(
    make_observations("note", 100) + make_observations("wire", 100), POLICY
).model_copy(update={"definitions": {"wire": "certified"}})


@pytest.mark.parametrize(
    ("tool", "model", "policy", "expected"),
    [
        ("delete", "m", POLICY, "does not cover delete"),
        ("wire", "newer", POLICY, "agent model newer"),
        ("wire", "m", Policy(rules=[RULE], wrong_act_limit=0.01), "limit for wire is now 1%"),
        ("wire", "m", Policy(rules=[RULE], costs={"wrong": 100}), "limit for wire is now"),
        ("wire", "m", Policy(rules=[RULE], tools={"wire": {"costs": {"miss": 5}}}), "own costs"),
        ("wire", "m", Policy(), "rule that has changed"),
    ],
)
def test_get_permission_uncovered_change_denies(tool, model, policy, expected):
    permission = get_permission(CERTIFICATE, tool, model, policy, tool_digest=None)
    assert permission.threshold is None
    assert expected in permission.denial_reason


def test_get_permission_changed_tool_digest_denies():
    permission = get_permission(CERTIFICATE, "wire", "m", POLICY, tool_digest="changed")
    assert "have changed since it was certified" in permission.denial_reason


@pytest.mark.parametrize(
    ("tool", "policy"),
    [
        ("wire", Policy(rules=[RULE, Rule(tool="wire", action="block", when={"to": "x"})])),
        ("note", Policy(tools={"wire": {"costs": {"wrong": 54}}})),
    ],
)
def test_get_permission_unrelated_change_keeps_threshold(tool, policy):
    permission = get_permission(CERTIFICATE, tool, "m", policy, tool_digest="certified")
    assert permission == Permission(31 / 32)


@pytest.mark.parametrize("stored_value", [0.0, 0.97, "", "No certificate."])
def test_permission_json_round_trip_keeps_value(stored_value):
    assert Permission.from_json(stored_value).to_json() == stored_value
