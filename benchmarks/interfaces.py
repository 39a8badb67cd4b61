"""Times each feature through Python, the CLI and HTTP, on a small and a ten times larger input.

    python -m benchmarks.interfaces [--scale 1] [--seed 0] [--only TEXT]

Each cell is the median of up to five runs, on the small input and then on the large. Python and
HTTP timings are warm: the process is running, and the store and the index are open. A CLI timing
covers the whole process. The model is scripted, so it adds no latency.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import httpx

from benchmarks import interface_inputs as inputs
from benchmarks.interface_features import APP_ARGUMENTS, FEATURES
from benchmarks.web_latency import start_server
from sayso.lm import Infinigram, read_documents
from sayso.web import Tokens

MAX_REPETITIONS = 5
TIME_BUDGET_SECONDS = 0.5


class BenchmarkContext:
    """The inputs of one size, with an agent and a server. A failed command or request raises."""

    def __init__(self, scale, seed, exit_stack):
        self.sizes, self.rng, self._name_indexes = (
            inputs.InputSizes.from_scale(scale),
            random.Random(seed),
            count(),
        )
        self.directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        self.passage = inputs.write_input_files(self.directory, self.sizes, self.rng)
        corpus = read_documents(self.directory / "corpus.jsonl")
        self.index = Infinigram.build(corpus, folder=self.directory / "index")

        self.agent = exit_stack.enter_context(inputs.build_agent(self.directory))
        self.store = self.agent.store
        self.pending_reviews = inputs.populate_store(self.agent, self.sizes, self.rng)
        steps = self.agent.history(inputs.LONG_THREAD)
        self.last_review_step = max(step.id for step in steps if step.kind == "review")

        os.environ[inputs.DIRECTORY_VARIABLE] = str(self.directory)
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("SAYSO_")
        }
        self._environment["SAYSO_STORE"] = str(self.directory / "sayso.db")
        token = Tokens(self.store).create(inputs.OWNER, "admin")
        port, _ = exit_stack.enter_context(start_server(*APP_ARGUMENTS))
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False)
        client.headers["Authorization"] = f"Bearer {token}"
        self._http = exit_stack.enter_context(client)

    def generate_name(self):
        return f"new-{next(self._name_indexes)}"

    def generate_path(self):
        return self.directory / self.generate_name()

    def run_cli(self, *args, stdin_text=""):
        command = [Path(sys.executable).with_name("sayso"), *map(str, args)]
        result = subprocess.run(
            command, input=stdin_text, env=self._environment, capture_output=True, text=True
        )
        if result.returncode:
            raise RuntimeError(f"sayso {args} failed:\n{result.stdout}{result.stderr}")

    def get(self, path, **query):
        self._http.get(path, params=query).raise_for_status()

    def post(self, path, **body):
        return self._http.post(path, json=body).raise_for_status().json()


def measure_median_seconds(operation, context):
    times = []
    while len(times) < MAX_REPETITIONS and sum(times) < TIME_BUDGET_SECONDS:
        start_time = time.perf_counter()
        operation(context)
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def format_milliseconds(seconds):
    value = 1000 * seconds
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def measure_table_cell(operation, contexts, *, warm_up):
    if operation is None:
        return ""
    times = []
    for context in contexts:
        if warm_up:
            operation(context)
        times.append(measure_median_seconds(operation, context))
    return " → ".join(map(format_milliseconds, times))


def measure_table_row(feature, contexts):
    if feature.size_field is None:
        contexts, size = contexts[:1], ""
    else:
        counts = (f"{getattr(context.sizes, feature.size_field):,}" for context in contexts)
        size = f"{' → '.join(counts)} {feature.size_field}"
    python = measure_table_cell(feature.python, contexts, warm_up=True)
    cli = measure_table_cell(feature.cli, contexts, warm_up=False)
    http = measure_table_cell(feature.http, contexts, warm_up=True)
    return f"| {feature.name} | {size} | {python} | {cli} | {http} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies both sizes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="time the features whose name contains this")
    options = parser.parse_args()
    with ExitStack() as exit_stack:
        print("Generating the inputs...", file=sys.stderr, flush=True)
        contexts = [
            BenchmarkContext(options.scale * factor, options.seed, exit_stack) for factor in (1, 10)
        ]
        print("| Feature | Input | Python, ms | Command, ms | HTTP, ms |")
        print("|---|---|--:|--:|--:|", flush=True)
        for feature in FEATURES:
            if options.only in feature.name:
                print(measure_table_row(feature, contexts), flush=True)


if __name__ == "__main__":
    main()
