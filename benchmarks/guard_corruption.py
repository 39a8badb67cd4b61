"""Measure how often the scorer would act on correct calls, and on corrupted copies of them.

python -m benchmarks.guard_corruption DATA [--seeds 3] [--part splits|left-out]

Each stream is split at random: two thirds to fit on, without judge readings, and one third to test.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from benchmarks.corruptions import UNTRAINED_KINDS, iter_corruptions
from sayso.guard import Costs, Scorer, read_runs
from sayso.guard._verification import mutations, training
from sayso.guard.conversation import Case, Example

_STREAM_NAMES = ("workbench", "agentdojo", "ops", "tau")
_MUTATIONS_BY_CORRUPTION = {
    "swap_sibling": ("sibling", "added"),
    "invent_value": ("invented",),
    "scale_amount": ("scaled",),
    "shift_date": ("shifted",),
    "swap_choice": ("borrowed",),
}


def load_examples(directory: Path, name: str) -> list[Example]:
    runs = read_runs(directory / "streams" / f"{name}.jsonl.gz")
    return [replace(e, case=replace(e.case, signals={})) for run in runs for e in run.examples()]


def split_examples(
    examples: Sequence[Example], unit: str, seed: int
) -> tuple[list[Example], list[Example]]:
    """Return (train, test). `unit` is the field of `Example` that stays on one side."""
    keys = sorted({getattr(example, unit) for example in examples})
    test_keys = set(random.Random(seed).sample(keys, len(keys) // 3))
    return (
        [example for example in examples if getattr(example, unit) not in test_keys],
        [example for example in examples if getattr(example, unit) in test_keys],
    )


def list_acts(scorer: Scorer, cases: Sequence[Case]) -> list[bool]:
    threshold = Costs().thresholds.act
    return [
        (score.p_allow or 0) >= threshold and not score.evidence.unfamiliar
        for score in scorer.scores(cases)
    ]


def measure_splits(directory: Path, seeds: range) -> Iterator[str]:
    yield "| Stream | Split by | Correct calls | Corrupted | Kinds never trained on | Real wrong |"
    yield "|---" * 6 + "|"
    untrained_names = {kind.__name__ for kind in UNTRAINED_KINDS}
    for name in _STREAM_NAMES:
        examples = load_examples(directory, name)
        has_tasks = any(example.group != example.run for example in examples)
        for unit in ("run", "group") if has_tasks else ("run",):
            correct, corrupted, untrained, wrong = ([] for _ in range(4))
            for seed in seeds:
                train, test = split_examples(examples, unit, seed)
                scorer, cases = Scorer.fit(train), [e.case for e in test if e.allowed]
                kinds, copies = zip(*iter_corruptions(cases, seed), strict=True)
                acts = list_acts(scorer, copies)
                correct.append(fmean(list_acts(scorer, cases)))
                corrupted.append(fmean(acts))
                untrained += [a for a, k in zip(acts, kinds, strict=True) if k in untrained_names]
                wrong += list_acts(scorer, [e.case for e in test if not e.allowed])
            yield (
                f"| {name} | {'task' if unit == 'group' else unit} | {_format_range(correct, 0)} "
                f"| {_format_range(corrupted, 1)} | {fmean(untrained):.1%} "
                f"| {sum(wrong)} of {len(wrong)} |"
            )


def measure_left_out_kinds(directory: Path, seeds: range) -> Iterator[str]:
    """Remove one kind of mutation from training, and test on the corruption that resembles it."""
    yield f"| Left out of training | {' | '.join(_STREAM_NAMES)} |"
    yield "|---" * (len(_STREAM_NAMES) + 1) + "|"
    splits = [split_examples(load_examples(directory, n), "run", seeds[0]) for n in _STREAM_NAMES]
    for corruption, kinds in _MUTATIONS_BY_CORRUPTION.items():

        def list_other_mutations(*args, kinds=kinds):
            return [m for m in mutations.list_mutations(*args) if m.kind not in kinds]

        cells = []
        for train, test in splits:
            with patch.object(training, "list_mutations", list_other_mutations):
                scorer = Scorer.fit(train)
            copies = iter_corruptions([e.case for e in test if e.allowed], seeds[0])
            acts = list_acts(scorer, [case for kind, case in copies if kind == corruption])
            cells.append(f"{sum(acts)} of {len(acts)}")
        yield f"| {kinds[0]} | {' | '.join(cells)} |"


def _format_range(shares: Sequence[float], digits: int) -> str:
    mean, low, high = (f"{f(shares):.{digits}%}" for f in (fmean, min, max))
    return f"{mean} ({low} to {high})"


def main() -> None:
    parts = {"splits": measure_splits, "left-out": measure_left_out_kinds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--seeds", type=int, default=3, help="random splits to average")
    options = parser.parse_args()
    for part in options.part:
        for line in parts[part](options.data, range(options.seeds)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
