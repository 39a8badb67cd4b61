"""Writes 0.1.0/lenient-rules.sqlite.gz when run on release 0.1.0, whose rules let each call act."""

import gzip
import tempfile
from pathlib import Path

from langchain_core.messages import HumanMessage

from sayso.agent import Agent, Store
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._storage.backup import back_up_store
from sayso.guard import Policy, Rule

FIXTURE = Path(__file__).with_name("0.1.0") / "lenient-rules.sqlite.gz"
RULES = [
    Rule(tool="copy_file", action="allow", when={"path": {"matches": "/srv/.*"}}),
    Rule(tool="copy_file", action="block", when={"size": {"gt": 100}}),
]
LOOKAHEAD_RULE = Rule(tool="copy_file", action="ask", when={"path": {"matches": r"(?!/)(.)\1"}})
CALLS = {"absent": {"path": "/srv/report-2291"}, "parent": {"path": "/srv/../a", "size": 1}}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "See /srv/report-2291"}}


def copy_file(path: str, size: int | None = None) -> str:
    """Copy a file."""
    return "copied"


def run_call(store, rules, thread, args):
    model = ScriptedModel([call("copy_file", **args), "Done."])
    with Agent(model, [copy_file], policy=Policy(rules=rules), store=store, learn=False) as agent:
        state = {"messages": [HumanMessage([DOCUMENT])]}
        agent.graph.invoke(state, {"configurable": {"thread_id": thread}})


def write_fixture():
    with tempfile.TemporaryDirectory() as directory, Store(Path(directory, "source")) as store:
        for thread, args in CALLS.items():
            run_call(store, [*RULES, LOOKAHEAD_RULE], thread, args)
        back_up_store(store, backup_path := Path(directory, "backup"))
        FIXTURE.write_bytes(gzip.compress(backup_path.read_bytes(), mtime=0))


if __name__ == "__main__":
    write_fixture()
