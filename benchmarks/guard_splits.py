"""Labelled datasets, cross-validation and the text baseline for the guard benchmarks."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from sayso.guard import Costs
from sayso.guard.calibration import Floats, Platt
from sayso.guard.conversation import Example
from sayso.guard.metrics import Predictions, auroc, brier, costs_per_call
from sayso.guard.runs import Run, read_runs

DATASET_NAMES = ("workbench", "agentdojo", "tau")
RowIndices = NDArray[np.intp]
FitPredict = Callable[[RowIndices, RowIndices], Floats]
"""Maps (train rows, test rows) to the `p_allow` of the test rows."""


@dataclass(frozen=True)
class LabelledDataset:
    """Labelled calls. `runs[i]` is the run of `examples[i]`."""

    name: str
    examples: list[Example]
    runs: list[Run]

    @classmethod
    def load(cls, directory: Path, name: str) -> LabelledDataset:
        pairs = [
            (e, run) for run in read_runs(directory / f"{name}.jsonl.gz") for e in run.examples()
        ]
        return cls(name, [e for e, _ in pairs], [run for _, run in pairs])

    @property
    def allowed(self) -> NDArray[np.bool_]:
        return np.array([e.allowed for e in self.examples])

    @property
    def groups(self) -> list[str]:
        return [e.group for e in self.examples]

    def compute_metrics(self, p_allow: Floats, rows: NDArray[np.bool_] | None = None) -> Floats:
        """Return AUROC, Brier score, excess cost, act rate and wrong-act rate."""
        predictions = Predictions.of(p_allow, self.allowed)
        predictions = predictions if rows is None else predictions.where(rows)
        costs, acts = costs_per_call(predictions), predictions.p_allow >= Costs().thresholds.act
        wrong_act_rate = (~predictions.allowed[acts]).sum() / max(1, acts.sum())
        excess = costs.guard - costs.oracle
        return np.array(
            [auroc(predictions) or np.nan, brier(predictions), excess, acts.mean(), wrong_act_rate]
        )


def assign_folds(keys: Sequence[str], seed: int) -> RowIndices:
    names, key_indices = np.unique(keys, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(names)) % 5)[key_indices]


def predict_out_of_fold(method: FitPredict, folds: Sequence[object] | RowIndices) -> Floats:
    """Return each call's `p_allow` from a model fitted on the other folds."""
    fold_ids, p_allow = np.asarray(folds), np.zeros(len(folds))
    for fold in np.unique(fold_ids):
        test = np.flatnonzero(fold_ids == fold)
        p_allow[test] = method(np.flatnonzero(fold_ids != fold), test)
    return p_allow


def build_text_baseline(dataset: LabelledDataset) -> FitPredict:
    """Character 3- and 4-gram TF-IDF of the call and the user's messages, logistic regression,
    then Platt scaling on held-out groups."""
    texts = [
        " ".join(m.text for m in e.case.before if m.role == "user")
        + f" {e.case.call.tool} {json.dumps(e.case.call.args)}"
        for e in dataset.examples
    ]
    x = TfidfVectorizer(
        analyzer="char", ngram_range=(3, 4), min_df=2, sublinear_tf=True
    ).fit_transform(texts)
    allowed, groups = dataset.allowed, np.array(dataset.groups)

    def predict(train: RowIndices, test: RowIndices) -> Floats:
        model = LogisticRegression(alpha=0.1, solver="newton-cg", tol=1e-5)
        train_set = x[train], allowed[train]
        margins = cross_val_predict(
            model, *train_set, groups=groups[train], cv=GroupKFold(5), method="decision_function"
        )
        return Platt.fit(margins, allowed[train])(model.fit(*train_set).decision_function(x[test]))

    return predict
