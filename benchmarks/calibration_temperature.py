"""Compare temperature scaling with scikit-learn's, on a CLINC150 intent classifier.

python -m benchmarks.calibration_temperature DATA
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sayso.guard import metrics
from sayso.guard.calibration import Temperature, softmax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    dataset = json.loads(
        gzip.decompress((parser.parse_args().data / "clinc150.json.gz").read_bytes())
    )
    intents = {name: n for n, name in enumerate(sorted({name for _, name in dataset["train"]}))}
    train, val, (texts, labels) = (
        (
            [text for text, _ in dataset[part]],
            np.array([intents[name] for _, name in dataset[part]]),
        )
        for part in ("train", "val", "test")
    )
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(max_iter=300)).fit(*train)
    calibrator = Temperature.fit(model.decision_function(val[0]), val[1])
    reference = CalibratedClassifierCV(FrozenEstimator(model), method="temperature").fit(*val)
    logits = model.decision_function(texts)
    print("| Probabilities | Accuracy | ECE | Its floor | Brier |\n|---|---|---|---|---|")
    for name, rows in {
        "as fitted": softmax(logits),
        f"sayso, temperature {calibrator.temperature:.3f}": calibrator(logits),
        "scikit-learn's temperature scaling": reference.predict_proba(texts),
    }.items():
        predictions = metrics.Predictions.of_classes(rows, labels)
        values = (
            predictions.allowed.mean(),
            metrics.ece(predictions),
            metrics.ece_floor(predictions),
        )
        cells = " | ".join(f"{x:.4f}" for x in (*values, metrics.multiclass_brier(rows, labels)))
        print(f"| {name} | {cells} |")


if __name__ == "__main__":
    main()
