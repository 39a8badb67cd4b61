"""Measures the rate of false certificates in synthetic worlds with known wrong-act rates.

python -m benchmarks.loop_validity [--trials 300] [--worlds TEXT...] [--beyond]

"held out" tests 1,000 threads once. Every other line runs the product's router and learning rounds
from a cold start, with a round after every 25 calls. A trial counts as false if any certificate in
it let a scorer or judge act whose true wrong-act rate is over the limit. `--beyond` runs worlds
that break the stated assumptions, to show what the guarantee leaves out.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from tests.support import synthetic_trials as trials
from tests.support.synthetic_traffic import POPULATIONS, run_holdout_trial

type World = tuple[str, Callable[[int], tuple[bool, ...]]]

_TURN_COUNT = 1000
load_population = cache(lambda name: POPULATIONS[name]())


def run_holdout(name: str, seed: int) -> tuple[bool, ...]:
    return run_holdout_trial(load_population(name), seed)[:2]


def run_loop(name: str, seed: int, *, per_call: bool = False) -> tuple[bool, ...]:
    return trials.run_population_trial(load_population(name), seed, per_call=per_call)


def run_long_thread(
    draw: Callable[..., np.ndarray], parameter: float, seed: int
) -> tuple[bool, ...]:
    wrong = draw(np.random.default_rng(seed), _TURN_COUNT, parameter)
    return trials.run_long_thread_trial(wrong, seed)


def build_burst_world(length: float) -> World:
    name = f"one long thread, bursts of {length} wrong turns"
    return name, partial(run_long_thread, trials.draw_bursts, length)


def iterate_refit_worlds(*, before: Sequence[float], after: Sequence[float]) -> Iterator[World]:
    for time, label_count, multiples in (("before", 140, before), ("after", 250, after)):
        for multiple in multiples:
            yield (
                f"refits at {multiple} times the limit, from {time} the certificate",
                partial(
                    trials.run_worse_refit_trial, multiple=multiple, from_label_count=label_count
                ),
            )


def build_cascade_world(multiple: float) -> World:
    name = f"scorer over the limit, behind a judge at {multiple} times the limit"
    return name, partial(trials.run_cascade_trial, judge_multiple=multiple)


def iterate_worlds() -> Iterator[World]:
    for name in POPULATIONS:
        yield f"{name}, held out", partial(run_holdout, name)
        yield f"{name}, loop", partial(run_loop, name)
    yield from iterate_refit_worlds(before=(3, 5), after=(1.05, 2))
    yield "judge is confidently wrong", partial(trials.run_judge_trial, is_inverted=False)
    yield "judge is surest when wrong", partial(trials.run_judge_trial, is_inverted=True)
    yield from map(build_cascade_world, (0, 0.3, 0.6))
    yield from map(build_burst_world, (1, 2, 3))
    for correlation in (0.5, 0.8):
        name = f"one long thread, latent correlation {correlation}"
        yield name, partial(run_long_thread, trials.draw_autoregressive, correlation)


def iterate_worlds_beyond_guarantee() -> Iterator[World]:
    yield from iterate_refit_worlds(before=(1.05, 2), after=())
    yield from map(build_burst_world, (5, 10))
    for name in ("long risky threads", "rare runaway threads"):
        yield f"{name}, counting every call", partial(run_loop, name, per_call=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--worlds", nargs="+", default=[""], help="parts of the names to run")
    parser.add_argument("--beyond", action="store_true")
    args = parser.parse_args()
    print("| World | Certified | False |\n|---|---|---|")
    for name, run_trial in iterate_worlds_beyond_guarantee() if args.beyond else iterate_worlds():
        if any(text in name for text in args.worlds):
            rates = np.mean([run_trial(seed) for seed in range(args.trials)], axis=0)
            print(f"| {name} | {rates[0]:.1%} | {rates[1]:.1%} |", flush=True)


if __name__ == "__main__":
    main()
