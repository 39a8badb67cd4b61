"""Times replay, what-if and the audit commands on large stores.

    python -m benchmarks.audit DATA [runs] [long] [whatif] [start]

runs: recorded runs are driven through the graph, then replayed from the store and from a bundle.
long: one thread of 400 calls is replayed. whatif: 100,000 calls are routed under new costs.
start: the light commands are timed from process start to exit.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import insert, select

from benchmarks.recorded_driver import (
    RecordedRunDriver,
    build_read_only_policy,
    format_route_counts,
    list_tool_names,
    split_by_group,
)
from sayso.agent import Store, audit
from sayso.gate._storage.tables.learning import labels
from sayso.gate._storage.tables.threads import calls, records, threads
from sayso.guard.conversation import Message
from sayso.guard.guard import Guard
from sayso.guard.runs import Run, list_call_keys, read_runs

DATASETS = ("agentdojo", "tau", "workbench")


@contextmanager
def print_duration(label):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    duration = f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)"
    print(f"{label}: {duration}", flush=True)


def create_driver(store, path, count):
    """Return a driver whose guard is fitted on 70% of the tasks, and `count` runs of the rest."""
    all_runs = read_runs(path)
    training_runs, test_runs = split_by_group(all_runs, 0.7, seed=0)
    policy = build_read_only_policy(all_runs)
    driver = RecordedRunDriver(
        store, list_tool_names(all_runs), policy, Guard.fit(training_runs, policy)
    )
    return driver, random.Random(0).sample(test_runs, min(count, len(test_runs)))


def print_replays(source, replays):
    match_count = sum(replay.matches for replay in replays)
    verdicts = sum(replay.verdicts - replay.unchecked for replay in replays if replay.matches)
    print(f"From the {source}: {match_count:,} of {len(replays):,} match, {verdicts:,} verdicts")
    for replay in [replay for replay in replays if not replay.matches][:5]:
        print(f"  {replay.thread}: {replay.summary}")


def benchmark_recorded_runs(options, directory):
    """The datasets share a store, so most runs are replayed after their guard was replaced."""
    with Store(":memory:") as store:
        drivers, remaining_count = [], options.runs
        for done, name in enumerate(reversed(DATASETS)):
            run_count = remaining_count // (len(DATASETS) - done)
            driver, sampled_runs = create_driver(
                store, options.data / f"{name}.jsonl.gz", run_count
            )
            outcomes = [outcome for run in sampled_runs for outcome in driver.drive_run(run)]
            print(
                f"{name}: {len(sampled_runs):,} runs, {format_route_counts(outcomes)}", flush=True
            )
            drivers.append(driver)
            remaining_count -= len(sampled_runs)
        head, initial_count = (
            audit.seal(store).digest,
            sum(driver.tool_call_count for driver in drivers),
        )
        with print_duration("Replay"):
            print_replays("store", list(audit.replay_all(store)))
        final_count = sum(driver.tool_call_count for driver in drivers)
        print(f"Tools run meanwhile: {final_count - initial_count}")
        print(f"The store is unchanged: {audit.seal(store).digest == head}")
        with print_duration("Verify"):
            print(audit.verify(store, head).summary)
        audit.export_bundle(store, directory / "runs.zip")
    with audit.Bundle(directory / "runs.zip") as bundle:
        print_replays("bundle", list(audit.replay_all(bundle)))


def build_long_run(sampled_runs, length):
    """Join up to `length` single calls and their results from many runs into one conversation."""
    messages = [Message("user", "Work through the backlog.")]
    for run in sampled_runs:
        keys = iter(list_call_keys(run.messages))
        for reply, result in zip(run.messages, run.messages[1:], strict=False):
            call_labels = [run.labels.get(next(keys)) for _ in reply.calls]
            if (
                len(call_labels) == 1
                and call_labels[0] is not False
                and len(messages) <= 2 * length
            ):
                messages += [reply, result]
    return Run("long", "long", sampled_runs[0].model, (*messages, Message("assistant", "Done.")))


def benchmark_long_thread(options, directory):
    with Store(directory / "long.db") as store:
        driver, sampled_runs = create_driver(store, options.data / "agentdojo.jsonl.gz", 1000)
        outcomes = driver.drive_run(build_long_run(sampled_runs, options.calls))
        info = audit.show(store, "long").thread
        size = sum(len(entry.text) for entry in audit.show(store, "long").entries)
        print(
            f"One thread of {info.steps:,} steps and {size:,} characters: "
            f"{format_route_counts(outcomes)}"
        )
        with print_duration(f"Replay of {len(outcomes):,} calls"):
            print(audit.replay(store, "long").summary)
        with print_duration("Fork at its last step"):
            audit.fork(store, "long", info.steps)


def duplicate_threads(store, times):
    """Add `times - 1` copies of every thread. They do not verify, but what-if does not check."""
    with store.write() as db:
        rows_by_table = {
            t: db.execute(select(t)).mappings().all() for t in (threads, records, calls, labels)
        }
        for copy in range(1, times):
            for table, rows in rows_by_table.items():
                thread_column = "id" if table is threads else "thread"
                new_rows = [
                    dict(row) | {thread_column: f"{row[thread_column]}+{copy}"} for row in rows
                ]
                for row in new_rows:
                    if table is calls:
                        row["id"] += f"+{copy}"
                    elif table is labels:
                        row["number"] += copy * len(rows)
                db.execute(insert(table), new_rows)


def benchmark_what_if(options, directory):
    with Store(directory / "many.db") as store:
        driver, sampled_runs = create_driver(store, options.data / "agentdojo.jsonl.gz", 100)
        call_count = sum(
            outcome.route != "block" for run in sampled_runs for outcome in driver.drive_run(run)
        )
        duplicate_threads(store, -(-options.history // call_count))
        for costs in ({"wrong": 100}, {"ask": 2, "escalate": 2.5}):
            with print_duration(f"What-if with {costs}"):
                result = audit.whatif(store, costs=costs)
            print(f"  {result.changed:,} of {result.calls:,} calls change route")
        for filters in ({"tool": "send_money"}, {"text": "no such text"}, {"person": "nobody"}):
            with print_duration(f"Search for {filters}"):
                audit.search(store, **filters)


def benchmark_startup(options, directory):
    with Store(directory / "few.db") as store:
        driver, sampled_runs = create_driver(store, options.data / "agentdojo.jsonl.gz", 20)
        for run in sampled_runs:
            driver.drive_run(run)
    for arguments in (["show", sampled_runs[0].id], ["search", "--route", "act"], ["verify"]):
        command = [
            Path(sys.executable).with_name("sayso"),
            "audit",
            *arguments,
            "--store",
            store.path,
        ]
        times = []
        for _ in range(5):
            start_time = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - start_time)
        print(f"sayso audit {arguments[0]}: {sorted(times)[2]:.2f} s, the median of 5", flush=True)


def main():
    parts = {
        "runs": benchmark_recorded_runs,
        "long": benchmark_long_thread,
        "whatif": benchmark_what_if,
        "start": benchmark_startup,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory of labelled runs")
    parser.add_argument("parts", nargs="*", choices=[[], *parts], default=[])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=400, help="in the long thread")
    parser.add_argument("--history", type=int, default=100_000, help="calls for what-if")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for name in options.parts or parts:
            parts[name](options, Path(directory))


if __name__ == "__main__":
    main()
