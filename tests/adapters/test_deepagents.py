"""The deepagents recipe of docs/sdks.md, run from the page."""

import re
from pathlib import Path

import pytest
from deepagents.backends import LocalShellBackend

from sayso import audit
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule

PAGE = Path(__file__).parents[2] / "docs/sdks.md"
WRITER = {"name": "writer", "description": "Writes files.", "system_prompt": "Write."}
WRITE = call("write_file", file_path="/a.txt", content="a")
EXECUTE = call("execute", command="echo a > a.txt")


def create_agent(directory, subagent, proposal, *rules):
    def get_reply(messages):
        if messages[-1].type == "tool":
            return "Done."
        if subagent is None or messages[-1].text == "Subtask":
            return proposal
        return call("task", description="Subtask", subagent_type=subagent)

    recipe = re.search(r"from deepagents import .*?guard\.wrap\(graph\)", PAGE.read_text(), re.S)
    exec(recipe[0], namespace := {})
    policy = Policy(rules=[Rule(tool="task", action="allow"), *rules])
    backend = LocalShellBackend(directory, virtual_mode=True)
    return namespace["create_guarded_deep_agent"](
        ScriptedModel(get_reply),
        [],
        backend,
        [WRITER],
        policy=policy,
        store=":memory:",
        learn=False,
    )


@pytest.mark.parametrize(
    ("subagent", "proposal"), [(None, EXECUTE), ("general-purpose", EXECUTE), ("writer", WRITE)]
)
def test_built_in_tool_runs_only_after_approval(tmp_path, subagent, proposal):
    with create_agent(tmp_path, subagent, proposal) as agent:
        (review,) = agent.send("t", "Go").pending
        assert not (tmp_path / "a.txt").exists()
        assert agent.approve(review.id, by="ana").reply == "Done."
        assert (tmp_path / "a.txt").exists()
        assert audit.replay(agent.store, "t").divergence is None


def test_block_rule_on_built_in_argument_applies_in_sub_agent(tmp_path):
    block = Rule(tool="write_file", action="block", when={"file_path": "/a.txt"})
    with create_agent(tmp_path, "general-purpose", WRITE, block) as agent:
        assert agent.send("t", "Go").reply == "Done."
    assert not (tmp_path / "a.txt").exists()
