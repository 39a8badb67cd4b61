"""Writes this release's fixtures: python -m tests.compatibility.generate_fixtures"""

import gzip
import json
import tempfile
from importlib.metadata import version
from pathlib import Path

from sayso.agent import Agent, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Guard, Policy, Rule, read_runs
from sayso.lm import Infinigram

DOCUMENTS = {"one": "the cat sat on the mat", "two": "the dog sat on the cat"}


def pay(to: str, amount: int) -> str:
    """Pay someone."""
    return f"paid {amount}"


def generate_reply(messages):
    """Propose the requested payment, to a wrong account if the amount is a multiple of 4."""
    if messages[-1].type == "tool":
        return "Done."
    _, to, amount = messages[-1].text.split()
    return call("pay", to=to if int(amount) % 4 else "AC-666", amount=int(amount))


def build_agent(store):
    policy = Policy(rules=[Rule(tool="pay", action="escalate", when={"amount": {"gt": 1000}})])
    return Agent(ScriptedModel(generate_reply), [pay], policy=policy, store=store, learn=False)


def build_logged_run(number):
    to = f"AC-{number}" if number % 4 else "AC-666"
    tool_call = {"id": "c", "function": {"name": "pay", "arguments": {"to": to, "amount": number}}}
    messages = [
        {"role": "user", "content": f"Pay AC-{number} {number}"},
        {"role": "assistant", "tool_calls": [tool_call]},
    ]
    return {"id": str(number), "messages": messages, "labels": {"c": bool(number % 4)}}


def main():
    output_directory = Path(__file__).with_name(version("sayso"))
    output_directory.mkdir()
    with build_agent(":memory:") as agent, tempfile.TemporaryDirectory() as temporary_directory:
        for number in range(1, 33):
            (review,) = agent.send(f"t{number}", f"Pay AC-{number} {number}").pending
            (agent.approve if number % 4 else agent.reject)(review.id, by="ana")
        agent.learner.learn()
        (review,) = agent.send("edited", "Pay AC-7 40").pending
        agent.edit(review.id, {"to": "AC-7", "amount": 40}, by="ana")
        agent.send("paused", "Pay AC-9 5001")
        head = audit.seal(agent.store).digest
        audit.export_bundle(
            agent.store,
            output_directory / "bundle.zip",
            [t.id for t in audit.threads(agent.store, limit=8)],
        )
        copy_path = Path(temporary_directory, "store")
        with agent.store.read() as db:
            db.exec_driver_sql("VACUUM INTO ?", (str(copy_path),))
        (output_directory / "store.sqlite.gz").write_bytes(
            gzip.compress(copy_path.read_bytes(), mtime=0)
        )
    (output_directory / "runs.jsonl").write_text(
        "".join(json.dumps(build_logged_run(n)) + "\n" for n in range(40))
    )
    runs = read_runs(output_directory / "runs.jsonl")
    guard = Guard.fit(runs)
    guard.save(output_directory / "guard")
    Infinigram.build(DOCUMENTS).save(output_directory / "index")
    p_allow = guard.scorer.p_allow([case for run in runs[:4] for case in run.cases()])
    expected = {"head": head, "p_allow": p_allow.tolist()}
    (output_directory / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
