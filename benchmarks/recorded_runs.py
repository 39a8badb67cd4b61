"""Fits a guard on some tasks, then drives the runs of the other tasks through the graph.

    python -m benchmarks.recorded_runs DATA [--runs N] [--seed N]

The model's replies and the tools' results are the recorded ones, and labels decide the reviews.
Exits with 1 unless all three routes occur and every p_allow equals that of `sayso guard score`.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks.recorded_driver import (
    RecordedRunDriver,
    build_read_only_policy,
    format_route_counts,
    list_tool_names,
    split_by_group,
)
from sayso.agent import Store
from sayso.guard.guard import Guard
from sayso.guard.runs import read_runs, write_runs


def score_with_cli(guard_directory, runs, runs_path):
    """Run `sayso guard score` on `runs`, and return the `p_allow` values of each run id."""
    write_runs(runs, runs_path)
    executable = Path(sys.executable).with_name("sayso")
    command = [executable, "guard", "score", guard_directory, runs_path]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    scores = defaultdict(list)
    for line in map(json.loads, lines):
        scores[line["run"]].append(line["p_allow"])
    return scores


def list_score_differences(outcomes, scores, *, include_all_calls):
    """Return the absolute difference from `scores` for each call that the graph scored."""
    return [
        abs(outcome.p_allow - p_allow)
        for run_id, run_outcomes in outcomes.items()
        for outcome, p_allow in zip(run_outcomes, scores[run_id], strict=include_all_calls)
        if outcome.p_allow is not None and (include_all_calls or outcome.has_recorded_context)
    ]


def print_costs(calls, costs):
    labelled_calls = [call for call in calls if call.allowed is not None and call.route != "block"]
    acts = [call for call in labelled_calls if call.route == "act"]
    wrong_count = sum(not call.allowed for call in acts)
    print(f"Labelled calls: {format_route_counts(labelled_calls)}")
    print(f"Wrong acts: {wrong_count:,} of {len(acts):,} ({wrong_count / max(len(acts), 1):.2%})")
    mean_cost = fmean(
        costs.compute_expected_cost(call.route, call.allowed) for call in labelled_calls
    )
    print(f"Cost per labelled call: {mean_cost:.3f}")
    for route in ("ask", "escalate", "act"):
        mean_cost = fmean(
            costs.compute_expected_cost(route, call.allowed) for call in labelled_calls
        )
        print(f"  always {route}: {mean_cost:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory of labelled runs")
    parser.add_argument("--file", default="agentdojo.jsonl.gz")
    parser.add_argument("--share", type=float, default=0.7, help="fraction of tasks to fit on")
    parser.add_argument("--runs", type=int, help="drive a random sample of this many runs")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    all_runs = read_runs(options.data / options.file)
    train_runs, test_runs = split_by_group(all_runs, options.share, options.seed)
    test_runs = random.Random(options.seed).sample(
        test_runs, min(options.runs or len(test_runs), len(test_runs))
    )
    policy = build_read_only_policy(all_runs)
    guard = Guard.fit(train_runs, policy, seed=options.seed)
    task_counts = [len({run.group for run in runs}) for runs in (train_runs, test_runs)]
    print(f"Fitted on {len(train_runs):,} runs of {task_counts[0]} tasks.")
    print(next(guard.certificate.describe_scopes()) if guard.certificate else "No certificate.")

    with tempfile.TemporaryDirectory() as temporary_directory, Store(":memory:") as store:
        directory = Path(temporary_directory)
        guard.save(directory / "guard")
        driver = RecordedRunDriver(
            store, list_tool_names(all_runs), policy, directory / "guard", options.seed
        )
        outcomes = {run.id: driver.drive_run(run) for run in test_runs}
        calls = [call for run_outcomes in outcomes.values() for call in run_outcomes]
        scored_calls = [call for call in calls if not call.ruled]
        print(
            f"Drove {len(test_runs):,} runs of {task_counts[1]} other tasks, "
            f"with {len(calls):,} calls."
        )
        print(f"Calls that no rule allows: {format_route_counts(scored_calls)}")
        print_costs(scored_calls, policy.costs)
        driven_runs = [driver.get_driven_run(run) for run in test_runs]
        scores_match = True
        for label, runs in (
            ("as recorded, up to a rejection", test_runs),
            ("as driven", driven_runs),
        ):
            scores = score_with_cli(directory / "guard", runs, directory / "runs.jsonl")
            differences = list_score_differences(
                outcomes, scores, include_all_calls=runs is driven_runs
            )
            print(
                f"`guard score` on runs {label}: "
                f"{len(differences):,} calls, largest difference {max(differences):g}"
            )
            scores_match &= max(differences) < 1e-12
    has_all_routes = {"act", "ask", "escalate"} <= {call.route for call in scored_calls}
    print(f"All three routes occur: {has_all_routes}. p_allow is equal: {scores_match}.")
    sys.exit(not (has_all_routes and scores_match))


if __name__ == "__main__":
    main()
