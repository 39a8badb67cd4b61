"""Measure the scorer's ranking and calibration against a text baseline.

python -m benchmarks.guard_quality DATA [--part targets|shifts|ablations|curve] [--seeds N]
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.guard_splits import (
    DATASET_NAMES,
    FitPredict,
    LabelledDataset,
    RowIndices,
    assign_folds,
    build_text_baseline,
    predict_out_of_fold,
)
from sayso.guard._features.extraction import (
    FEATURE_GROUPS,
    EncodedCall,
    encode_case,
    get_group_indices,
)
from sayso.guard._scoring.model import ScorerModel
from sayso.guard.calibration import Floats
from sayso.guard.metrics import Predictions, costs_per_call
from sayso.guard.scorer import Scorer

_COLUMNS = "AUROC | Brier | Excess cost | Would act | Wrong acts"


def build_scorer_method(dataset: LabelledDataset) -> FitPredict:
    def predict(train: RowIndices, test: RowIndices) -> Floats:
        fitted = Scorer.fit([dataset.examples[n] for n in train])
        return fitted.p_allow(dataset.examples[n].case for n in test)

    return predict


def build_encoded_method(dataset: LabelledDataset, calls: list[EncodedCall]) -> FitPredict:
    """Run the scorer's model on `calls`, whose features the caller may have modified."""

    def predict(train: RowIndices, test: RowIndices) -> Floats:
        model = ScorerModel.fit(
            [dataset.examples[n] for n in train], [calls[n] for n in train], seed=0
        )
        return np.array(
            [model.score_call(calls[n], dataset.examples[n].case).p_allow for n in test]
        )

    return predict


def measure_targets(datasets: list[LabelledDataset], seeds: range) -> Iterator[str]:
    yield from _format_header(f"Set | Method | {_COLUMNS} | Excess, by split")
    for dataset in datasets:
        splits = [assign_folds(dataset.groups, seed) for seed in seeds]
        costs = costs_per_call(Predictions.of(dataset.allowed, dataset.allowed))
        yield f"| {dataset.name} | always ask | | | {costs.always_ask - costs.oracle:.3f} | | | |"
        for name, method in (
            ("text baseline", build_text_baseline(dataset)),
            ("sayso", build_scorer_method(dataset)),
        ):
            scores = [predict_out_of_fold(method, folds) for folds in splits]
            yield _format_row(
                dataset.name, name, [dataset.compute_metrics(p) for p in scores], show_splits=True
            )
        known_tool_masks = [_has_allowed_precedent(dataset, folds) for folds in splits]
        if (fraction := np.mean(known_tool_masks)) < 0.98:
            rows = [
                dataset.compute_metrics(p, mask)
                for p, mask in zip(scores, known_tool_masks, strict=True)
            ]
            yield _format_row(
                dataset.name, f"sayso, the {fraction:.0%} with a known tool", rows, show_splits=True
            )


def measure_distribution_shifts(datasets: list[LabelledDataset], seeds: range) -> Iterator[str]:
    yield from _format_header(f"Left out | Method | {_COLUMNS}")
    for dataset in datasets:
        splits: dict[str, list[str]] = {}
        if dataset.name == "agentdojo":
            splits["wording"] = [run.id.split("/")[4] for run in dataset.runs]
            splits["domain"] = [run.metadata["domain"] for run in dataset.runs]
        elif dataset.name == "workbench":
            folds = assign_folds([run.metadata["template"] for run in dataset.runs], seeds[0])
            splits["template"] = list(map(str, folds))
        for split_name, keys in splits.items():
            for name, method in (
                ("text baseline", build_text_baseline(dataset)),
                ("sayso", build_scorer_method(dataset)),
            ):
                p_allow = predict_out_of_fold(method, keys)
                yield _format_row(
                    f"{dataset.name}: each {split_name}", name, [dataset.compute_metrics(p_allow)]
                )
            for key in sorted(set(keys)) if split_name != "template" else ():
                yield _format_row(
                    f"… {key}", "sayso", [dataset.compute_metrics(p_allow, np.array(keys) == key)]
                )


def measure_ablations(datasets: list[LabelledDataset], seeds: range) -> Iterator[str]:
    yield from _format_header(
        "Without | " + " | ".join(f"{dataset.name}: Brier / excess" for dataset in datasets)
    )
    ablations: dict[str, Callable[[EncodedCall], EncodedCall]] = {"nothing": lambda call: call}
    ablations |= {group: _build_group_remover(index) for index, group in enumerate(FEATURE_GROUPS)}
    ablations["the infinigram"] = lambda call: replace(call, fingerprint=b"\0")
    ablations["unfamiliarity, new tools aside"] = lambda call: replace(call, novelty_checks=())
    encoded_calls = [[encode_case(e.case) for e in dataset.examples] for dataset in datasets]
    for name, ablate in ablations.items():
        cells = []
        for dataset, calls in zip(datasets, encoded_calls, strict=True):
            method = build_encoded_method(dataset, list(map(ablate, calls)))
            rows = [
                dataset.compute_metrics(
                    predict_out_of_fold(method, assign_folds(dataset.groups, s))
                )
                for s in seeds
            ]
            cells.append("{1:.4f} / {2:.3f}".format(*np.mean(rows, axis=0)))
        yield f"| {name} | {' | '.join(cells)} |"


def measure_learning_curve(datasets: list[LabelledDataset], seeds: range) -> Iterator[str]:
    """Fit on random samples of whole runs from the training folds, in increasing sizes."""
    yield from _format_header(
        "Labels | " + " | ".join(f"{dataset.name}: Brier / excess" for dataset in datasets)
    )
    methods = [
        build_encoded_method(dataset, [encode_case(e.case) for e in dataset.examples])
        for dataset in datasets
    ]
    for size in (50, 100, 200, 500, 1000, 2000, 5000):
        cells = []
        for dataset, method in zip(datasets, methods, strict=True):
            if size > 0.8 * len(dataset.examples):
                cells.append("")
                continue
            rows = [
                dataset.compute_metrics(
                    predict_out_of_fold(
                        _limit_training_size(method, dataset, size, s),
                        assign_folds(dataset.groups, s),
                    )
                )
                for s in seeds
            ]
            cells.append("{1:.4f} / {2:.3f}".format(*np.mean(rows, axis=0)))
        yield f"| {size:,} | {' | '.join(cells)} |"


def _limit_training_size(
    method: FitPredict, dataset: LabelledDataset, size: int, seed: int
) -> FitPredict:
    runs = np.unique([e.run for e in dataset.examples], return_inverse=True)[1]
    run_order = np.random.default_rng(seed).permutation(runs.max() + 1)[runs]
    return lambda train, test: method(
        train[np.argsort(run_order[train], kind="stable")][:size], test
    )


def _build_group_remover(group: int) -> Callable[[EncodedCall], EncodedCall]:
    def ablate(call: EncodedCall) -> EncodedCall:
        mask = get_group_indices(call.keys) != group
        return replace(call, keys=call.keys[mask], part_indices=call.part_indices[mask])

    return ablate


def _has_allowed_precedent(
    dataset: LabelledDataset, folds: RowIndices
) -> np.typing.NDArray[np.bool_]:
    tool_folds = [(e.case.call.tool, fold) for e, fold in zip(dataset.examples, folds, strict=True)]
    seen = {
        tool_fold for tool_fold, e in zip(tool_folds, dataset.examples, strict=True) if e.allowed
    }
    return np.array(
        [
            any((tool, k) in seen for k in range(5) if k != test_fold)
            for tool, test_fold in tool_folds
        ]
    )


def _format_header(columns: str) -> Iterator[str]:
    yield f"\n| {columns} |"
    yield "|---" * (columns.count("|") + 1) + "|"


def _format_row(label: str, method: str, rows: list[Floats], *, show_splits: bool = False) -> str:
    cells = "{:.3f} | {:.4f} | {:.3f} | {:.1%} | {:.2%}".format(*np.mean(rows, axis=0))
    per_split_cell = " " + ", ".join(f"{row[2]:.3f}" for row in rows) + " |" if show_splits else ""
    return f"| {label} | {method} | {cells.replace('nan', '')} |{per_split_cell}"


def main() -> None:
    parts = {
        "targets": measure_targets,
        "shifts": measure_distribution_shifts,
        "ablations": measure_ablations,
        "curve": measure_learning_curve,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--sets", choices=DATASET_NAMES, nargs="+", default=DATASET_NAMES)
    parser.add_argument("--seeds", type=int, default=3, help="random splits to average")
    options = parser.parse_args()
    datasets = [LabelledDataset.load(options.data, name) for name in options.sets]
    for part in options.part:
        for line in parts[part](datasets, range(options.seeds)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
