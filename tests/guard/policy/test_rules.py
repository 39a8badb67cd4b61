import pytest

from sayso.guard import Policy, Rule

DOCS_PATTERN = "/srv/docs/.*"


def get_action(action, when, args, **fields):
    policy = Policy(rules=[Rule(tool="t", action=action, when=when, **fields)])
    rule = policy.rule_for("t", args)
    return rule and rule.action


UNDECIDED_CASES = [
    ({"x": {"not_one_of": ["a"]}}, {}),
    ({"x": {"not_matches": "a"}}, {"x": None}),
    ({"x": {"le": 5}}, {"x": []}),
    ({"x.y": "a"}, {"x": []}),
    ({"x.y": {"one_of": ["a"]}}, {"x": [[], {"y": "b"}]}),
    ({"x.y.z": {"matches": "a"}}, {"x": {"y": []}}),
    ({"x": {"gt": 5}}, {"x": [1, None]}),
    ({"x": {"matches": "^rm "}}, {"x": "ls\nrm -r a"}),
    ({"x": {"matches": "drop"}}, {"x": "a; DROP TABLE b"}),
    ({"x": {"matches": "/etc/.*"}}, {"x": "../etc"}),
    ({"x": {"not_matches": DOCS_PATTERN}}, {"x": "/srv/docs/../a"}),
    ({"x": {"not_matches": DOCS_PATTERN}}, {"x": "/srv/docs/.."}),
    ({"x": {"not_matches": DOCS_PATTERN}}, {"x": "/srv/docs/a\\..\\..\\b"}),
    ({"x": {"not_matches": DOCS_PATTERN}}, {"x": "/srv/docs/%2e%2E%2fa"}),
    ({"x": {"not_matches": DOCS_PATTERN}}, {"x": "/srv/docs/%25252e./a"}),
    ({"x": {"not_matches": DOCS_PATTERN}}, {"x": "/srv/docs/．．/a"}),
    ({"x": "/etc/passwd"}, {"x": "/srv/../etc/passwd"}),
    ({"x": "/etc/passwd"}, {"x": "//etc/./passwd"}),
    ({"x": True}, {"x": 1}),
    ({"x": True}, {"x": "yes"}),
    ({"x": True}, {"x": 2}),
    ({"x": {"one_of": [0]}}, {"x": False}),
    ({"x.y": "a"}, {}),
    ({"x.y": "a"}, {"x": {"z": "a"}}),
    ({"x.y": "a"}, {"x": '{"y": "a"}'}),
    ({"x.y": "a"}, {"x": [{"y": "b"}, {}]}),
]


@pytest.mark.parametrize(("when", "args"), UNDECIDED_CASES, ids=str)
@pytest.mark.parametrize(
    ("action", "expected"),
    [("allow", None), ("ask", "ask"), ("escalate", "escalate"), ("block", "escalate")],
)
def test_rule_for_undecided_condition_never_allows(when, args, action, expected):
    assert get_action(action, when, args) == expected


@pytest.mark.parametrize(
    ("when", "args"),
    [
        ({"x": {"matches": DOCS_PATTERN}}, {"x": "/srv/docs/../a"}),
        ({"x": {"not_matches": "/etc/.*"}}, {"x": "a/../b"}),
        ({"x": {"not_one_of": ["/etc"]}}, {"x": "/srv/../etc"}),
        ({"x": {"not_one_of": [True]}}, {"x": 1}),
        ({"x": {"not_one_of": ["prod"]}}, {"x": " "}),
        ({"x": {"not_matches": "rm"}}, {"x": "rm -r a"}),
        ({"x": {"matches": "admin"}}, {"x": "ADMİN"}),
        ({"x.y": "a"}, {"x.y": "b", "x": {"y": "a"}}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("action", "expected"), [("allow", None), ("block", "block")])
def test_rule_for_presumed_match_blocks_and_does_not_allow(when, args, action, expected):
    assert get_action(action, when, args) == expected


@pytest.mark.parametrize(
    ("when", "args"),
    [
        ({"x": "a"}, {}),
        ({"x": {"matches": "a"}}, {"x": []}),
        ({"x.y": "a"}, {"x": {"y": None}}),
        ({"x.y": "a"}, {"x": {"y": []}}),
        ({"x": {"gt": 5}, "y": "a"}, {"y": "b"}),
        ({"x": {"matches": "^rm$"}}, {"x": "format"}),
        ({"x": {"not_matches": DOCS_PATTERN}}, {"x": "/srv/docs/a..b/..c/..."}),
        ({"x": {"not_one_of": ["../a", ""]}}, {"x": ["../a", ""]}),
        ({"x": True}, {"x": 0}),
        ({"x": 5}, {"x": True}),
    ],
    ids=str,
)
def test_rule_for_refuted_condition_does_not_restrict(when, args):
    assert get_action("block", when, args) is None


@pytest.mark.parametrize(
    "args", [{}, {"x": []}, *({"x": {"y": v}} for v in (None, [], "", {}))], ids=str
)
def test_rule_for_skip_absent_ignores_empty_argument(args):
    assert get_action("block", {"x.y": {"gt": 5}}, args, skip_absent=True) is None


def test_rule_for_skip_absent_still_applies_to_present_argument():
    assert get_action("block", {"x": {"gt": 5}}, {"x": [None, 6]}, skip_absent=True) == "block"


def test_rule_allow_with_skip_absent_raises():
    with pytest.raises(ValueError, match="remove skip_absent"):
        Rule(tool="t", action="allow", skip_absent=True)


def test_rule_for_undecided_rule_keeps_approvers_and_names_argument():
    rule = Rule(tool="t", action="escalate", when={"amount": {"gt": 5}}, approvers=2)
    applied_rule = Policy(rules=[rule]).rule_for("t", {})
    assert applied_rule.approvers == 2
    assert "amount is absent" in applied_rule.reason


def test_rule_for_matching_block_outranks_undecided_block():
    rules = [Rule(tool="t", action="block", when={name: {"gt": 5}}) for name in "xy"]
    assert Policy(rules=rules).rule_for("t", {"y": 6}) == rules[1]


@pytest.mark.parametrize(
    ("condition", "value", "allows", "blocks"),
    [
        ({"gt": 100}, 100, False, False),
        ({"gt": 100}, "100.01", True, True),
        ({"le": 0.1}, 0.1, True, True),
        ({"gt": 100}, "lots", False, True),
        ({"lt": 100}, "nan", False, True),
        ({"lt": 100}, True, False, True),
        ({"lt": 100}, {"value": 5}, False, True),
        ({"lt": 100}, None, False, True),
        ({"lt": 100}, [], False, True),
        ({"lt": 100}, [5, 500], False, True),
        ({"lt": 100}, [5, None], False, True),
        ("ops@corp.test", " OPS@corp.test", False, True),
        ("José", "Jose\u0301", False, True),
        ("Evil Corp", "Evil\xa0 Corp\u200b", False, True),
        ("Evil\xa0Corp", "Evil Corp", False, True),
        ({"matches": "evil.*"}, "e\u200bvil corp", False, True),
        (1, True, False, True),
        ({"one_of": [5, 6]}, "5.0", False, True),
        ({"not_one_of": ["a"]}, "A", False, True),
        ({"matches": r"\w+@corp\.test"}, "a@corp.test.evil.test", False, True),
        ({"matches": ".*rm .*"}, "ls\nRM -r", False, True),
        ({"not_matches": r"\w+@corp\.test"}, ["a@corp.test", "b@evil.test"], False, True),
    ],
)
def test_apply_to_call_inexact_match_blocks_and_does_not_allow(condition, value, allows, blocks):
    when, args = {"x.y": condition}, {"x": [{"y": value}]}
    allow_rule, block_rule = (Rule(tool="t", action=a, when=when) for a in ("allow", "block"))
    assert (allow_rule.apply_to_call("t", args) is not None) == allows
    assert (block_rule.apply_to_call("t", args) is not None) == blocks
