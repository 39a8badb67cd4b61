"""A symbolic link that changes between a call's verdict and its execution."""

from pathlib import Path

import pytest

from sayso import audit
from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from sayso.gate import CallNotCleared, Decision, Gate
from sayso.guard import Policy, Rule

ALLOW_ALL = Rule(tool="read_file", action="allow")


def read_file(path: str) -> str:
    """Pretend to read a file."""
    return "content"


def create_rule(action, **condition):
    return Rule(tool="read_file", action=action, when={"path": condition})


def link_source_to_keys():
    Path("src/a").symlink_to("../keys/a")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()


@pytest.fixture
def create_gate(request):
    def create(rules, store=":memory:", **policy_fields):
        gate = Gate([read_file], policy=Policy(rules=rules, **policy_fields), store=store)
        request.addfinalizer(gate.close)
        return gate

    return create


def get_review_after_failed_execution(gate, call_id):
    with pytest.raises(CallNotCleared) as raised:
        gate.execute_call(call_id, read_file)
    return gate.queue.get(raised.value.call.review_id)


@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.parametrize(
    ("rules", "expected_route"),
    [
        ([create_rule("allow", path_under="src")], "ask"),
        ([create_rule("allow", not_path_under="keys")], "ask"),
        ([ALLOW_ALL, create_rule("ask", path_under="keys")], "ask"),
        ([ALLOW_ALL, create_rule("escalate", not_path_under="src")], "escalate"),
    ],
)
def test_execute_call_new_link_opens_review(rules, expected_route, is_absolute, create_gate):
    gate, path = create_gate(rules), Path("src/a")
    checked = gate.check_call(
        "t", "read_file", {"path": str(path.absolute() if is_absolute else path)}
    )
    assert checked.route == "act"
    link_source_to_keys()
    assert get_review_after_failed_execution(gate, checked.id).route == expected_route


def test_claim_call_new_link_under_default_block_is_refused(create_gate):
    gate = create_gate([create_rule("allow", path_under="src")], default_action="block")
    checked = gate.check_call("t", "read_file", {"path": str(Path("src/a").absolute())})
    link_source_to_keys()
    with pytest.raises(CallNotCleared, match="the default action"):
        gate.claim_call(checked.id)


def test_execute_call_new_link_inside_directory_runs(create_gate):
    gate = create_gate([create_rule("allow", path_under="src")])
    checked = gate.check_call("t", "read_file", {"path": "src/a"})
    Path("src/a").symlink_to("b")
    assert gate.execute_call(checked.id, read_file) == "content"


def test_execute_call_approved_after_new_link_runs_and_replays(create_gate, store_location):
    gate = create_gate([create_rule("allow", path_under="src")], store_location)
    checked = gate.check_call("t", "read_file", {"path": "src/a"})
    link_source_to_keys()
    review = get_review_after_failed_execution(gate, checked.id)
    assert "resolves differently" in review.why
    gate.queue.decide(review.id, Decision("approve", "ana"))
    assert gate.execute_call(checked.id, read_file) == "content"
    assert audit.replay(gate.store, "t").divergence is None
    assert audit.verify(gate.store).ok


def test_execute_call_new_link_out_of_wide_grant_opens_review(create_gate):
    gate = create_gate([])
    first = gate.check_call("t", "read_file", {"path": "src/b"})
    gate.queue.decide(first.review_id, Decision("approve", "ana", remember="thread", scope="wide"))
    checked = gate.check_call("t", "read_file", {"path": "src/a"})
    link_source_to_keys()
    assert "no longer covers it" in get_review_after_failed_execution(gate, checked.id).why


@pytest.mark.parametrize("is_fork", [False, True])
@pytest.mark.parametrize(("action", "expected"), [("escalate", ["escalate"]), ("block", [])])
def test_approve_new_link_during_pause_does_not_run(action, expected, is_fork):
    paths = []

    def read_file(path: str) -> str:
        """Record the path."""
        paths.append(path)
        return "content"

    model = ScriptedModel([call("read_file", path="src/a"), "Done."])
    policy = Policy(rules=[create_rule(action, path_under="keys")])
    with Agent(model, [read_file], policy=policy, store=":memory:", learn=False) as agent:
        turn = agent.send("t", "Read", user="ana")
        if is_fork:
            step = next(step for step in agent.history("t") if step.kind == "verdict")
            turn = agent.fork("t", at=step.id, live_tools=["read_file"])
        link_source_to_keys()
        turn = agent.approve(turn.pending[0].id, by="ana")
    assert [review.route for review in turn.pending] == expected
    assert paths == []
