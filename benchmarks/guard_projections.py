"""Measure whether infinigram projections improve provenance features or precedent matching.

python -m benchmarks.guard_projections DATA [--seeds N]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.guard_quality import build_encoded_method
from benchmarks.guard_splits import (
    DATASET_NAMES,
    LabelledDataset,
    assign_folds,
    predict_out_of_fold,
)
from sayso.guard._features.call_context import CallContext
from sayso.guard._features.extraction import (
    EncodedCall,
    encode_case,
    encode_features,
    extract_features,
)
from sayso.guard._features.hashing import hash_strings
from sayso.guard.conversation import Case
from sayso.lm import LOOSE, Infinigram, Projection, Recency, Stem

EMPTY_INDEX = Infinigram.build([])


def encode_with_projected_provenance(
    projection: Projection, max_edits: int, case: Case
) -> EncodedCall:
    """Encode `case`, adding whether each unsourced value matches after `projection`."""
    context = CallContext(case)
    feature_sets = extract_features(context)
    unsourced = [
        t.value for t in context.traces if t.origin == "nowhere" and 6 <= len(t.value.text) < 200
    ]
    for role, messages in (
        (("user", context.conversation.user), ("tool", context.conversation.tool))
        if unsourced
        else ()
    ):
        index = Infinigram.build(projection(messages.text, EMPTY_INDEX))
        for value in unsourced:
            matches = index.nearest(projection(value.text, EMPTY_INDEX)[0], max_edits)
            feature_sets[0].add_indicators(
                value, f"near {role} {matches[0].distance if matches else None}"
            )
    return encode_features(context, feature_sets)


def encode_with_projected_fingerprint(projection: Projection, case: Case) -> EncodedCall:
    """Encode `case`, computing its fingerprint from the projected request and call."""
    context = CallContext(case)
    call = (f"{t.value.argument}= {t.value.text[:200]}" for t in context.traces[:20])
    text = " ".join([context.request.text[-250:], case.call.tool, *call])
    tokens = projection(text, EMPTY_INDEX)[0].decode(errors="replace").split()
    return replace(encode_case(case), fingerprint=hash_strings(tokens).astype(np.uint8).tobytes())


ENCODERS: dict[str, Callable[[Case], EncodedCall]] = {
    "as shipped": encode_case,
    "provenance: loose": partial(encode_with_projected_provenance, LOOSE, 0),
    "provenance: stems": partial(encode_with_projected_provenance, LOOSE >> Stem(), 0),
    "provenance: within 2 edits": partial(encode_with_projected_provenance, LOOSE, 2),
    "precedent: loose": partial(encode_with_projected_fingerprint, LOOSE),
    "precedent: stems": partial(encode_with_projected_fingerprint, LOOSE >> Stem()),
    "precedent: the last 120 bytes": partial(encode_with_projected_fingerprint, Recency(120)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=2, help="random splits to average")
    options = parser.parse_args()
    datasets = [LabelledDataset.load(options.data, name) for name in DATASET_NAMES]
    print(
        "| Projection | " + " | ".join(f"{name}: Brier / excess" for name in DATASET_NAMES) + " |"
    )
    print("|---" * (len(DATASET_NAMES) + 1) + "|")
    for name, encode in ENCODERS.items():
        cells = []
        for dataset in datasets:
            method = build_encoded_method(
                dataset, [encode(example.case) for example in dataset.examples]
            )
            splits = (assign_folds(dataset.groups, seed) for seed in range(options.seeds))
            rows = [dataset.compute_metrics(predict_out_of_fold(method, folds)) for folds in splits]
            cells.append("{1:.4f} / {2:.3f}".format(*np.mean(rows, axis=0)))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
