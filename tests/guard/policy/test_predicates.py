import sys
import threading
from dataclasses import dataclass
from functools import partial

import pytest

from sayso.guard import InputError, Policy, Rule, explain_call


def exceeds(call, user, bound):
    return call.args["amount"] > bound


def create_closure(bound):
    return lambda call, user: exceeds(call, user, bound)


@dataclass
class Bound:
    bound: float

    def __call__(self, call, user):
        return exceeds(call, user, self.bound)


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(("action", "expected"), [("allow", None), ("block", "escalate")])
def test_predicate_timeout_leaves_rule_undecided(action, expected, release):
    rule = Rule(tool="pay", action=action, predicate=lambda call, user: release.wait(2) or True)
    policy = Policy(rules=[rule], predicate_timeout_seconds=0.01)
    assert getattr(policy.rule_for("pay", {}), "action", None) == expected
    assert explain_call(policy, "pay", {}).action == expected


def test_predicate_that_exits_runs_once_and_escalates():
    users = []

    def exit_process(call, user):
        users.append(user)
        sys.exit(1)

    rules = [Rule(tool="pay", action=a, predicate=exit_process) for a in ("block", "block")]
    assert Policy(rules=rules).rule_for("pay", {}).action == "escalate"
    assert len(users) == 1


@pytest.mark.parametrize(
    "create_predicate",
    [
        create_closure,
        Bound,
        lambda bound: Bound(bound).__call__,
        lambda bound: partial(exceeds, bound=bound),
        lambda bound: lambda call, user, bound=bound: exceeds(call, user, bound),
    ],
)
def test_predicate_identity_follows_bound_constant(create_predicate):
    first, same, other = (
        Rule(tool="pay", action="block", predicate=create_predicate(n)) for n in (900, 900, 5)
    )
    assert first == same
    assert Policy(rules=[first, other]).rule_for("pay", {"amount": 100}) is other


@pytest.fixture
def policy_path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "policy.toml"
    path.write_text('[[rules]]\ntool = "pay"\naction = "block"\npredicate = "pay_checks:is_bad"')
    yield path
    sys.modules.pop("pay_checks", None)


def test_load_predicate_beside_policy_file_is_imported(policy_path):
    policy_path.with_name("pay_checks.py").write_text("def is_bad(call, user): return True")
    assert Policy.load(policy_path).rule_for("pay", {}).action == "block"


def test_load_missing_predicate_module_raises(policy_path):
    with pytest.raises(InputError, match="No module named 'pay_checks'"):
        Policy.load(policy_path)
