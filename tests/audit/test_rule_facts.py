"""Rules that read the user, the file system or a predicate, in live runs and in the audit."""

from pathlib import Path
from typing import Annotated

import pytest
from pydantic import Field

from sayso.agent import Agent, Store, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.gate import CallNotCleared, Gate
from sayso.gate.learning._examples import load_training_examples
from sayso.guard import Policy, Rule
from sayso.guard.conversation import ToolTraits

LOCK_FILE = Path("locked")
ALLOW_SOURCE = Rule(tool="write", action="allow", when={"path": {"path_under": ["src"]}})


def write(path: str) -> str:
    """Pretend to write a file."""
    return "written"


def run_job(body: Annotated[str, Field(json_schema_extra={"format": "shell"})]) -> str:
    """Pretend to run a job."""
    return "done"


def is_locked(call, user):
    return LOCK_FILE.exists() and call.args["path"] != "free"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()


@pytest.fixture
def create_agent(request):
    def create(rules, proposal, store="store.db", **policy_fields):
        model, policy = ScriptedModel([proposal, "Done."]), Policy(rules=rules, **policy_fields)
        agent = Agent(model, [write, run_job], policy=policy, store=store, learn=False)
        request.addfinalizer(agent.close)
        return agent

    return create


def list_verdicts(agent, thread="t"):
    steps = agent.history(thread)
    return [(step.id, step.record.verdict.route) for step in steps if step.kind == "verdict"]


@pytest.fixture(params=["link", "predicate", "predicate on PostgreSQL", "user"])
def asked_agent(request, create_agent):
    """An agent whose call was asked for a cause outside its arguments, which has since gone."""
    rules, store = [ALLOW_SOURCE], "store.db"
    if request.param.endswith("PostgreSQL"):
        store = request.getfixturevalue("postgres").create_database()
    if request.param == "link":
        Path("src/a").symlink_to("../elsewhere")
    else:
        LOCK_FILE.touch()
        condition = {"user": "ana"} if request.param == "user" else {"predicate": is_locked}
        rules.append(Rule(tool="wr*", action="ask", **condition))
    agent = create_agent(rules, call("write", path="src/a"), store)
    (review,) = agent.send("t", "Write", user="Ana").pending
    Path("src/a").unlink(missing_ok=True)
    LOCK_FILE.unlink(missing_ok=True)
    agent.approve(review.id, by="ana")
    return agent


def test_replay_after_cause_is_gone_matches(asked_agent):
    assert audit.replay(asked_agent.store, "t").divergence is None


def test_replay_bundle_without_predicate_code_matches(asked_agent):
    audit.export_bundle(asked_agent.store, "threads.zip")
    with audit.Bundle("threads.zip") as bundle:
        assert audit.replay(bundle, "t").divergence is None


def test_fork_after_cause_is_gone_keeps_route(asked_agent):
    ((step, _),) = list_verdicts(asked_agent)
    turn = audit.fork(asked_agent.store, "t", step, costs={"wrong": 30})
    assert [route for _, route in list_verdicts(asked_agent, turn.thread)] == ["ask"]


def test_whatif_same_rules_after_cause_is_gone_changes_nothing(asked_agent):
    assert audit.whatif(asked_agent.store, asked_agent.config.policy).moves == {}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Policy(default_action="block"), {"act -> block": 1}),
        (Policy(rules=[ALLOW_SOURCE, Rule(tool="*", action="block", user="bo")]), {}),
        (Policy(rules=[Rule(tool="*", action="block", user="ana")]), {"act -> block": 1}),
        (Policy(rules=[Rule(tool="write", action="allow", predicate=lambda c, u: u == "ana")]), {}),
    ],
)
def test_whatif_new_policy_reports_moves(policy, expected, create_agent):
    agent = create_agent([ALLOW_SOURCE], call("write", path="src/a"))
    agent.send("t", "Write", user="ana")
    assert audit.whatif(agent.store, policy).moves == expected


def test_replay_link_created_after_run_matches(create_agent):
    agent = create_agent([ALLOW_SOURCE], call("write", path="src/a"))
    agent.send("t", "Write")
    Path("src/a").symlink_to("../elsewhere")
    assert agent.replay("t").divergence is None


@pytest.mark.parametrize(("is_lock_present", "expected"), [(True, ["escalate"]), (False, [])])
def test_replay_edit_uses_recorded_predicate_result(
    is_lock_present, expected, create_agent, store_location
):
    if is_lock_present:
        LOCK_FILE.touch()
    rule = Rule(tool="write", action="escalate", predicate=is_locked)
    agent = create_agent([rule], call("write", path="free"), store_location)
    (review,) = agent.send("t", "Write").pending
    turn = agent.edit(review.id, {"path": "src/a"}, by="ana")
    assert [review.route for review in turn.pending] == expected
    with Store(store_location) as store:
        assert audit.replay(store, "t").divergence is None


def test_execute_call_link_created_after_check_is_blocked():
    rules = [
        ALLOW_SOURCE,
        Rule(tool="write", action="block", when={"path": {"path_under": "keys"}}),
    ]
    with Gate([write], policy=Policy(rules=rules), store=":memory:") as gate:
        checked = gate.check_call("t", "write", {"path": "src/a"})
        Path("src/a").symlink_to("../keys/a")
        with pytest.raises(CallNotCleared, match="Rule: block write"):
            gate.execute_call(checked.id, write)


def test_predicate_runs_once_for_each_call(create_agent):
    users = []
    rule = Rule(tool="write", action="block", predicate=lambda call, user: bool(users.append(user)))
    agent = create_agent([ALLOW_SOURCE, rule], call("write", path="src/a"))
    agent.send("t", "Write", user="ana")
    agent.replay("t")
    assert users == ["ana"]


def test_grant_overrides_default_ask():
    model = ScriptedModel([call("write", path="a"), "Done."] * 2)
    policy = Policy(default_action="ask")
    with Agent(model, [write], policy=policy, store=":memory:", learn=False) as agent:
        agent.approve(agent.send("t", "Write").pending[0].id, by="ana", remember="thread")
        agent.send("t", "Again")
        assert [route for _, route in list_verdicts(agent)] == ["ask", "act"]


def test_schema_format_reaches_rules_and_training(create_agent):
    rule = Rule(tool="run_job", action="allow", when={"body": {"matches": "build.*"}})
    tools = {"run_job": {"idempotent": True}}
    agent = create_agent([rule], call("run_job", body="build; erase"), tools=tools)
    agent.approve(agent.send("t", "Build").pending[0].id, by="ana")
    (example,) = load_training_examples(agent.store, "default")
    assert example.case.traits == ToolTraits({"body": "shell"}, is_idempotent=True)
