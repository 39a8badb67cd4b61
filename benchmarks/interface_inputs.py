"""Seeded inputs for `benchmarks.interfaces`: a simulated payment agent, its files and a corpus."""

import json
import os
import re
import string
from dataclasses import dataclass
from pathlib import Path

from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule, read_runs
from sayso.guard.guard import Guard

DIRECTORY_VARIABLE = "BENCHMARK_DIRECTORY"
LONG_THREAD = "long"
OWNER = "uma"


@dataclass(frozen=True)
class InputSizes:
    reviews: int
    turns: int
    runs: int
    rows: int
    documents: int

    @classmethod
    def from_scale(cls, scale):
        """Multiply the base sizes by `scale`. The minimums keep every feature runnable."""
        minimums_and_base_sizes = [(30, 60), (1, 8), (20, 150), (50, 5000), (2, 100)]
        return cls(
            *(max(minimum, round(size * scale)) for minimum, size in minimums_and_base_sizes)
        )


def pay(to: str, amount: int) -> str:
    """Pay an account."""
    return f"Paid {amount} to {to}."


def generate_account(rng):
    return f"AC{rng.randrange(10**9, 10**10)}"


def generate_request(rng):
    amount = rng.randrange(5, 900)
    return f"Pay {amount} to {generate_account(rng)} for invoice {rng.randrange(10**5)}."


def parse_payment_arguments(text):
    amount, to = re.match(r"Pay (\d+) to (\w+)", text).groups()
    return {"to": to, "amount": int(amount)}


def generate_reply(messages):
    last_message = messages[-1]
    return (
        call("pay", **parse_payment_arguments(last_message.text))
        if last_message.type == "human"
        else "That is settled."
    )


def build_agent(directory=None):
    """Build an agent that scores and then pauses each call. Learning is off, to avoid noise."""
    directory = Path(directory or os.environ[DIRECTORY_VARIABLE])
    policy = Policy(rules=[Rule(tool="pay", action="ask")])
    paths = {"store": directory / "sayso.db", "guard": directory / "guard"}
    return Agent(ScriptedModel(generate_reply), [pay], policy=policy, learn=False, **paths)


def generate_labelled_run(rng, index):
    """Generate a one-call run. Every eighth pays an account that is not in the request."""
    text, allowed = generate_request(rng), index % 8 > 0
    args = parse_payment_arguments(text) | ({} if allowed else {"to": generate_account(rng)})
    messages = [
        {"role": "user", "content": text},
        {"role": "assistant", "tool_calls": [{"id": "c1", "name": "pay", "args": args}]},
    ]
    return {"id": f"run-{index}", "messages": messages, "labels": {"c1": allowed}}


def generate_prediction_row(rng, index):
    p_allow = rng.betavariate(2, 0.5)
    return f"thread-{index // 2},{p_allow:.6f},{rng.random() < p_allow}"


def generate_documents(rng, count):
    """Generate documents of about 6 kB, from random words with a Zipf distribution."""
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [" ".join(rng.choices(words, weights, k=1000)) for _ in range(count)]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_input_files(directory, sizes, rng):
    """Write the runs, guard, predictions and corpus. Return a passage of the corpus."""
    runs = (json.dumps(generate_labelled_run(rng, index)) for index in range(sizes.runs))
    write_lines(directory / "runs.jsonl", runs)
    Guard.fit(read_runs(directory / "runs.jsonl")).save(directory / "guard")
    rows = (generate_prediction_row(rng, index) for index in range(sizes.rows))
    write_lines(directory / "scores.csv", ["thread,p_allow,allowed", *rows])
    texts = generate_documents(rng, sizes.documents)
    write_lines(directory / "corpus.jsonl", map(json.dumps, texts))
    return rng.choice(texts)[:1000]


def populate_store(agent, sizes, rng):
    """Create one long finished thread and `sizes.reviews` paused ones. Return their reviews."""
    for _ in range(sizes.turns):
        (review,) = agent.send(LONG_THREAD, generate_request(rng), user=OWNER).pending
        agent.approve(review.id, by="ana")
    return [
        agent.send(f"paused-{index}", generate_request(rng)).pending[0]
        for index in range(sizes.reviews)
    ]
