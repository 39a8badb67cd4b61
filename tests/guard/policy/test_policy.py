import pytest
from pydantic import ValidationError

from sayso.guard import Costs, Policy, Rule
from sayso.guard.errors import InputError

POLICY_TOML = """
wrong_act_limit = 0.01

[costs]
ask = 1

[tools.pay]
costs = { wrong = 404 }

[[rules]]
tool = ["pay", "refund"]
action = "escalate"
when = { amount = { gt = 100 }, currency = "EUR" }
approvers = 2
"""


def test_get_wrong_act_limit_default_costs_is_break_even_rate():
    assert Policy().get_wrong_act_limit("any") == 1 / 32


@pytest.mark.parametrize("text", [POLICY_TOML, "\ufeff" + POLICY_TOML.replace("\n", "\r\n")])
def test_load_valid_file_equals_python_policy(tmp_path, text):
    (path := tmp_path / "policy.toml").write_bytes(text.encode())
    when = {"amount": {"gt": 100}, "currency": "EUR"}
    assert Policy.load(path) == Policy(
        wrong_act_limit=0.01,
        costs=Costs(ask=1),
        tools={"pay": {"costs": Costs(wrong=404)}},
        rules=[Rule(tool=["pay", "refund"], action="escalate", when=when, approvers=2)],
    )


def test_get_costs_partial_override_survives_serialization():
    policy = Policy(costs=Costs(ask=1), tools={"pay": {"costs": {"wrong": 404}}})
    for variant in (
        policy,
        Policy.model_validate_json(policy.expand_tool_costs().model_dump_json()),
    ):
        assert variant.get_costs("pay") == Costs(ask=1, wrong=404)
        assert variant.get_wrong_act_limit("pay") == pytest.approx(1 / 400)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spot_checks = 0.1", "spot_checks: unknown key"),
        ("[costs]\nwrnog = 1", "costs.wrnog: unknown key"),
        ("[costs]\nwrong = nan", "costs.wrong"),
        ("[costs]\nask = -1", "costs.ask"),
        ("", "is empty"),
        ("[Costs]", "lower case"),
        ('reviewers = "ana"', "reviewers: must be a list"),
        (
            '[[rules]]\ntool = "a"\naction = "ask"\nwhen = { n = ">5" }',
            "when.n: .*compared as text",
        ),
        ('[[rules]]\ntool = "a"\naction = "ask"\nwhen = { n = [1, 2] }', "when.n: .*one_of"),
        ("[costs", "not valid TOML"),
        ('[[rules]]\ntool = "a"\naction = "deny"', "rules.0.action"),
        ('[[rules]]\ntool = "a"\naction = "ask"\nwhen = { n = { over = 1 } }', "over: unknown key"),
        ('[[rules]]\ntool = "a"\naction = "ask"\nwhen = { n = {} }', "condition is empty"),
        ('[[rules]]\ntool = "a"\naction = "ask"\nwhen = { n = { matches = "(" } }', "regular"),
        ('[[rules]]\ntool = "a"\naction = "ask"\napprovers = 2', "escalate"),
    ],
)
def test_load_invalid_file_raises_with_path_and_cause(tmp_path, text, cause):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError, match=f"policy.toml.*{cause}"):
        Policy.load(path)


def test_policy_unknown_keyword_raises():
    with pytest.raises(ValidationError):
        Policy(rule=[])


def test_rule_for_several_matches_returns_strictest_in_any_order():
    rules = [Rule(tool="a", action="allow"), Rule(tool="a", action="block", when={"n": 1})]
    for policy in (Policy(rules=rules), Policy(rules=rules[::-1])):
        assert policy.rule_for("a", {"n": 1}).action == "block"
        assert policy.rule_for("a", {"n": 2}).action == "allow"
        assert policy.rule_for("ab", {"n": 1}) is None
