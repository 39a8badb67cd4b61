"""Simulates learning from a cold start on recorded runs, and prints the means over seeds.

python -m benchmarks.loop_cold_start STREAMS_DIR [--rows workbench:judge ops:none] [--seeds 10]
                                                 [--plots DIR] [--each-seed]

A row is `STREAM:JUDGE`, and each of its seeds is one `sayso guard simulate RUNS --seed N`. JUDGE is
`judge` for the recorded readings, `none` for no readings, `degraded` for the recorded ones with
noise that lowers their AUROC to 0.85, or `useless` for the recorded ones shuffled among the calls.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.optimize import brentq
from scipy.stats import mannwhitneyu

from sayso.guard import Run, SimulationResult, read_runs, simulate_learning
from sayso.guard.calibration import Floats, logit, sigmoid
from sayso.guard.metrics.plots import interruptions_plot

DEFAULT_ROWS = [
    "workbench:judge",
    "tau:judge",
    "workbench:none",
    "agentdojo:none",
    "ops:none",
    "workbench:degraded",
    "workbench:useless",
]
DEGRADED_AUROC = 0.85


def load_readings(runs: Sequence[Run]) -> tuple[Floats, np.ndarray]:
    """Return the recorded reading and the label of each labelled call."""
    pairs = [(run.signals[key]["judge"], run.labels[key]) for run in runs for key in run.labels]
    return np.array([reading for reading, _ in pairs]), np.array([label for _, label in pairs])


def degrade_readings(readings: Floats, allowed: np.ndarray, rng: np.random.Generator) -> Floats:
    """Add Gaussian noise to the log-odds, scaled so that the AUROC is `DEGRADED_AUROC`."""
    noise = rng.normal(size=len(readings))

    def compute_auroc_excess(scale: float) -> float:
        scores = logit(readings) + scale * noise
        statistic = mannwhitneyu(scores[allowed], scores[~allowed]).statistic
        return float(statistic / allowed.sum() / (~allowed).sum() - DEGRADED_AUROC)

    return sigmoid(logit(readings) + brentq(compute_auroc_excess, 0, 100, xtol=0.01) * noise)


def replace_readings(runs: Sequence[Run], judge: str, seed: int) -> list[Run]:
    if judge == "none":
        return [replace(run, signals={}) for run in runs]
    (readings, allowed), rng = load_readings(runs), np.random.default_rng(seed)
    if judge == "degraded":
        readings = degrade_readings(readings, allowed, rng)
    elif judge == "useless":
        readings = rng.permutation(readings)
    values = iter(readings.tolist())
    return [
        replace(run, signals={key: {"judge": next(values)} for key in run.labels}) for run in runs
    ]


def format_row(name: str, results: Sequence[SimulationResult]) -> str:
    labels = [result.labels for result in results]
    first_acts = [r.labels_before_first_act for r in results if r.labels_before_first_act]
    first_act = f"{fmean(first_acts):.0f}" if first_acts else "never"
    if 0 < len(first_acts) < len(results):
        first_act += f" ({len(results) - len(first_acts)} never)"
    cells = [
        name,
        f"{results[0].calls:,}",
        f"{fmean(labels):.0f} ({min(labels)} to {max(labels)})",
        first_act,
        f"{fmean(result.unattended_share for result in results):.0%}",
        f"{fmean(fmean(r.judged[r.calls * 3 // 4 :]) for r in results):.0%}",
        f"{fmean(result.wrong_acts for result in results):.1f}",
        f"{max(result.wrong_act_rate for result in results):.2%}",
        f"{fmean(result.cost_per_call for result in results):.3f}",
    ]
    return f"| {' | '.join(cells)} |"


def format_judge_alone(name: str, runs: Sequence[Run]) -> str:
    """Describe a judge that acts above 0.5 and asks otherwise, with no certificate."""
    readings, allowed = load_readings(runs)
    acts = readings > 0.5
    wrong_count = int((acts & ~allowed).sum())
    return (
        f"{name}, the judge alone at 0.5: {(~acts).sum()} interruptions, {wrong_count} wrong acts "
        f"({wrong_count / acts.sum():.2%}), {len(readings)} judge calls."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path)
    parser.add_argument("--rows", nargs="+", default=DEFAULT_ROWS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--plots", type=Path, help="the directory for STREAM-JUDGE.svg")
    parser.add_argument("--each-seed", action="store_true", help="also print a row for each seed")
    args = parser.parse_args()
    print(
        "| Stream and judge | Calls | Answers | Answers to first act | Unattended, second half | "
        f"Judged, last quarter | Wrong acts | Highest wrong-act rate | Cost |\n{'|---' * 9}|"
    )
    notes = []
    for row in args.rows:
        stream, judge = row.split(":")
        recorded_runs, results = read_runs(args.streams / f"{stream}.jsonl.gz"), []
        for seed in range(args.seeds):
            results.append(
                simulate_learning(replace_readings(recorded_runs, judge, seed), seed=seed)
            )
            if args.each_seed:
                print(format_row(f"{row}, seed {seed}", results[-1:]), flush=True)
        print(format_row(row, results), flush=True)
        if judge != "none":
            notes.append(format_judge_alone(row, replace_readings(recorded_runs, judge, 0)))
        if args.plots:
            plot = interruptions_plot(*(result.asked for result in results))
            (args.plots / f"{stream}-{judge}.svg").write_text(plot)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
