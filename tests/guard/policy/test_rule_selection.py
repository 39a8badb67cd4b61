"""Globs, the default action, users, predicates, traits, and the index over many rules."""

import random

import pytest
from pydantic import ValidationError

from sayso.guard import Certificate, InputError, Policy, Rule, RuleContext
from sayso.guard._permission import get_permission
from sayso.guard.conversation import ToolTraits


def is_large(call, user):
    return call.args["amount"] > 100


def is_small(call, user):
    return call.args["amount"] < 5


@pytest.mark.parametrize(
    ("tool", "is_match"),
    [("git_log", True), ("git_", True), ("my_git_log", False), ("Git_a", False)],
)
def test_rule_for_glob_matches_whole_name(tool, is_match):
    policy = Policy(rules=[Rule(tool="git_*", action="allow")])
    assert (policy.rule_for(tool, {}) is not None) == is_match


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Rule(tool="gti_*", action="block"), 'unknown tool "gti_\\*"'),
        (Rule(tool="git_*", action="block", when={"brnach": "a"}), "not an argument of git_\\*"),
    ],
)
def test_validate_names_glob_without_match_raises(rule, message):
    with pytest.raises(InputError, match=message):
        Policy(rules=[rule]).validate_names({"git_log": set(), "git_push": {"branch"}})


@pytest.mark.parametrize(("tool", "expected"), [("read", "allow"), ("pay", "block")])
def test_rule_for_default_action_applies_only_without_match(tool, expected):
    policy = Policy(default_action="block", rules=[Rule(tool="read", action="allow")])
    assert policy.rule_for(tool, {}).action == expected


@pytest.mark.parametrize(
    ("user", "expected"), [("ana", "allow"), ("bo", "block"), ("", "escalate")]
)
def test_rule_for_user_condition_returns_action(user, expected):
    rules = [
        Rule(tool="pay", action="allow", user="Ana"),
        Rule(tool="pay", action="block", user={"not_one_of": ["ANA"]}),
    ]
    assert Policy(rules=rules).rule_for("pay", {}, RuleContext(user)).action == expected


@pytest.mark.parametrize(
    ("action", "predicate", "expected"),
    [
        ("allow", is_large, "allow"),
        ("block", is_small, None),
        ("allow", lambda call, user: "yes", None),
        ("block", lambda call, user: call.args["absent"], "escalate"),
    ],
)
def test_rule_for_predicate_returns_action(action, predicate, expected):
    policy = Policy(rules=[Rule(tool="pay", action=action, predicate=predicate)])
    assert getattr(policy.rule_for("pay", {"amount": 500}), "action", None) == expected


def test_rule_for_predicate_cannot_change_arguments():
    rule = Rule(tool="pay", action="ask", predicate=lambda call, user: bool(call.args["to"].pop()))
    Policy(rules=[rule]).rule_for("pay", args := {"to": ["a"]})
    assert args == {"to": ["a"]}


def test_policy_two_closures_with_one_name_raises():
    rules = [Rule(tool="a", action="ask", predicate=lambda c, u, n=n: u in n) for n in ([1], [2])]
    with pytest.raises(ValidationError, match="two predicates are named"):
        Policy(rules=rules)


def test_load_predicate_name_imports_function(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(f'[[rules]]\ntool = "pay"\naction = "block"\npredicate = "{__name__}:is_large"')
    assert Policy.load(path).rule_for("pay", {"amount": 500}).action == "block"


def test_stored_policy_with_import_path_raises():
    with pytest.raises(ValidationError, match="expected a blocking function"):
        Rule.model_validate_json('{"tool": "a", "action": "ask", "predicate": "operator:eq"}')


@pytest.mark.parametrize(
    ("certified", "current", "is_covered"),
    [
        ({"tool": "p*"}, None, False),
        ({"tool": "p*"}, {"tool": "pay"}, True),
        ({"tool": "pay"}, {"tool": "*"}, True),
        ({"tool": "p*"}, {"tool": "po*"}, False),
        ({"tool": "read_*"}, None, True),
        ({"tool": "pay"}, {"tool": "pay", "user": "ana"}, False),
        ({"tool": "pay", "predicate": is_large}, {"tool": "pay", "predicate": is_large}, True),
        ({"tool": "pay", "predicate": is_large}, {"tool": "pay", "predicate": is_small}, False),
    ],
)
def test_get_permission_denies_if_rule_no_longer_covers_tool(certified, current, is_covered):
    scope = {
        "tools": ["pay"],
        "limit": 0.01,
        "threshold": 0.99,
        "threads": 1,
        "calls": 1,
        "wrong": 0,
    }
    stored = Certificate(scopes=[scope], models=["m"], rules=[Rule(action="ask", **certified)])
    certificate = Certificate.model_validate_json(stored.model_dump_json())
    policy = Policy(rules=[Rule(action="ask", **current)] if current else [])
    permission = get_permission(certificate, "pay", "m", policy, tool_digest=None)
    assert (permission.threshold is not None) == is_covered


def test_get_traits_policy_overrides_schema():
    properties = {
        "links": {"anyOf": [{"items": {"format": "uri"}}, {"type": "null"}]},
        "job": {"properties": {"body": {"contentMediaType": "application/x-sh"}}},
        "to": {"format": "email"},
    }
    policy = Policy(tools={"run": {"formats": {"to": "text"}, "idempotent": True}})
    expected = ToolTraits({"links": "url", "job.body": "shell", "to": "text"}, is_idempotent=True)
    assert policy.get_traits("run", {"properties": properties}) == expected


def test_rule_for_copy_with_other_rules_uses_them():
    policy = Policy(rules=[Rule(tool="pay", action="allow")])
    policy.rule_for("pay", {})
    copy = policy.model_copy(update={"rules": (Rule(tool="pay", action="block"),)})
    assert copy.rule_for("pay", {}).action == "block"


CONDITIONS = [
    *("ls", 5, True, "src/a", {"one_of": ["A", "5.0"]}, {"gt": 5}, {"ge": 1, "le": 5}, {"lt": 0}),
    *({"matches": pattern} for pattern in ("ls.*", "rm -rf .*", "^git push$", "src/.*", "[0-9]")),
    *({"command_prefix": [p]} for p in ("ls", "git push", "rm -rf", "sudo ls", "git push -f a")),
    *({"path_under": [path]} for path in ("src", "src/link", "secrets", ".", "/etc", "~/.ssh")),
    *({"url_host": ["*.corp.test"]}, {"email_domain": ["corp.test"]}, {"contains": ["push", "rf"]}),
    *(
        {"matches": "ls.*", "not_matches": "ls -l"},
        {"url_host": "a.corp.test", "not_contains": "x"},
    ),
]
VALUES = [
    *("ls", "LS ", "ls -l", "sudo ls", "ls; r''m -fr x", "git -C a push", "git pu*", "$A", "ls 'a"),
    *(
        "git push a --force",
        "ｌｓ",
        "l\x01s",
        "a",
        "5",
        5,
        5.0,
        7,
        -1,
        True,
        "yes",
        None,
        "",
        [],
        {},
    ),
    *("src/a", "./src//a", "SRC/b", "src/link/key", "secrets/key", "../x", "/etc/x", "sr%63/a"),
    *("https://a.corp.test/", "https://u@a.corp.test", "a.corp.test", "b@x.test, a@corp.test"),
    *("secre?/a", "[s]rc/a", "{src,b}/a", "src/*", "git $'\\x70'ush 'a", "select 1; /*!x*/"),
    *(["git", "push"], ["ls", "rm -rf x"], [1, 9]),
]


@pytest.mark.parametrize("action", ["allow", "block"])
@pytest.mark.parametrize("path", ["command", "job.name"])
def test_rule_for_indexed_rule_matches_same_calls_as_alone(action, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/link").symlink_to(tmp_path / "secrets")
    padding = [Rule(tool="run", action="allow", when={"other": index}) for index in range(20)]
    for condition in CONDITIONS:
        rule = Rule(tool="run", action=action, when={path: condition})
        policy = Policy(rules=[*padding, rule])
        for args in [{}, *({path: value} for value in VALUES)]:
            assert policy.rule_for("run", args) == rule.apply_to_call("run", args), (rule, args)


def test_rule_for_many_rules_returns_first_strictest_match():
    rng = random.Random(0)
    for _ in range(15):
        rules = [
            Rule(
                tool=rng.choice(["run", "r*", "other"]),
                action=rng.choice(["allow", "ask", "escalate", "block"]),
                when={name: rng.choice(CONDITIONS) for name in rng.sample(["command", "b"], 2)},
                user=rng.choice([None, None, "ana", "bo"]),
            )
            for _ in range(40)
        ]
        policy = Policy(rules=rules)
        for _ in range(15):
            args, context = (
                {"command": rng.choice(VALUES), "b": rng.choice(VALUES)},
                RuleContext("ana"),
            )
            matches = filter(None, (rule.apply_to_call("run", args, context) for rule in rules))
            expected = max(matches, key=lambda rule: rule.strictness, default=None)
            assert policy.rule_for("run", args, context) == expected


@pytest.mark.parametrize("directory", ["keys", "new/keys"])
def test_rule_for_indexed_directory_that_becomes_link_blocks_target(
    directory, tmp_path, monkeypatch, advance_clock
):
    monkeypatch.chdir(tmp_path)
    directories = [directory, *(f"d{index}" for index in range(20))]
    rules = [Rule(tool="a", action="block", when={"path": {"path_under": d}}) for d in directories]
    policy = Policy(rules=rules)
    advance_clock(60)
    assert policy.rule_for("a", {"path": "vault/key"}) is None
    changed_at, link = tmp_path.stat().st_ctime_ns, tmp_path / directory
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(tmp_path / "vault")
    # Only the advanced clock lets a result be cached within one tick of the file system's clock.
    while tmp_path.stat().st_ctime_ns == changed_at:
        tmp_path.touch()
    assert policy.rule_for("a", {"path": "vault/key"}) is rules[0]
