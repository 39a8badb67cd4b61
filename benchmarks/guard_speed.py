"""Measure the time and memory of fitting and scoring.

python -m benchmarks.guard_speed DATA [--precedents 100000] [--calls 500]

The large dataset repeats agentdojo's calls. Each copy has distinct run and group names and a
reference number in its request, so no two copies share a precedent.
"""

import argparse
import resource
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from benchmarks.guard_splits import LabelledDataset
from sayso.guard.conversation import Call, Case, Example, Message
from sayso.guard.scorer import Scorer


def iter_distinct_copies(examples: Sequence[Example]) -> Iterator[Example]:
    for index in count():
        example = examples[index % len(examples)]
        suffix = f" Reference {index} {index % 9973}."
        before = [
            replace(m, text=m.text + suffix) if m.role == "user" else m for m in example.case.before
        ]
        copy_index = index // len(examples)
        case = replace(example.case, before=tuple(before))
        yield replace(
            example,
            case=case,
            run=f"{example.run}/{copy_index}",
            group=f"{example.group}/{copy_index}",
        )


def pad_conversation(case: Case, results: Sequence[str], rng: np.random.Generator) -> Case:
    """Insert 100 KB of `results` into `case`, with random suffixes to defeat the text cache."""
    padding: list[Message] = []
    while sum(len(message.text) for message in padding) < 100_000:
        call = Call(f"p{len(padding)}", "look_up", {"page": len(padding)})
        text = f"{results[int(rng.integers(len(results)))]} {rng.random()}"
        padding += [Message("assistant", "", (call,)), Message("tool", text, (), call.id)]
    return replace(case, before=(*case.before[:2], *padding, *case.before[2:]))


def time_scoring(name: str, scorer: Scorer, cases: Sequence[Case]) -> None:
    scorer.score(cases[0])
    times, sizes = [], []
    for case in cases[1:]:
        start = time.perf_counter()
        score = scorer.score(case)
        times.append((time.perf_counter() - start) * 1000)
        sizes.append(len(score.evidence.model_dump_json()))
    median, p99 = np.percentile(times, [50, 99])
    evidence = f"{np.median(sizes):,.0f} bytes of evidence"
    print(f"| score, {name} | {median:.2f} ms median, {p99:.2f} ms p99, {evidence} |", flush=True)


def time_fit(examples: Sequence[Example]) -> Scorer:
    start = time.perf_counter()
    scorer = Scorer.fit(examples)
    seconds, stored_mb = time.perf_counter() - start, len(scorer.to_bytes()) / 1e6
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    summary = f"{seconds:.1f} s, {peak_gb:.2f} GB peak for the process, {stored_mb:.1f} MB stored"
    print(f"| fit {len(examples):,} calls | {summary} |", flush=True)
    return scorer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--precedents", type=int, default=100_000)
    parser.add_argument("--calls", type=int, default=500)
    options = parser.parse_args()
    examples, rng = (
        LabelledDataset.load(options.data, "agentdojo").examples,
        np.random.default_rng(0),
    )
    cases = [examples[n].case for n in rng.integers(len(examples), size=options.calls)]
    results = sorted({m.text for e in examples for m in e.case.before if m.role == "tool"})
    print("| Step | Result |\n|---|---|")
    time_scoring("recorded conversations", time_fit(examples), cases)
    large_scorer = time_fit(list(islice(iter_distinct_copies(examples), options.precedents)))
    long_cases = [pad_conversation(case, results, rng) for case in cases]
    time_scoring(
        f"{options.precedents:,} precedents and a 100 KB conversation", large_scorer, long_cases
    )


if __name__ == "__main__":
    main()
