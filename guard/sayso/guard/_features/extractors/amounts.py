"""Features that compare a call's numbers with the request and with the selected record."""

import re
from itertools import combinations

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.feature_set import (
    FeatureSet,
    NoveltyCheck,
    bucket_fraction,
    compute_overlap_fraction,
)
from sayso.guard._features.provenance import ValueTrace
from sayso.guard._features.text import tokenize_and_stem
from sayso.guard._features.values import ArgumentValue

_NUMERIC_FIELD = re.compile(
    r"(?<![\w ])([a-z_ ]{1,40})[\"']?: ?\$?(-?\d{1,12}(?:\.\d+)?)(?![\w:/-])"
)
_MAX_RECORD_AMOUNTS = 12


def add_amount_features(context: CallContext, features: FeatureSet) -> None:
    traces = [trace for trace in context.traces if trace.value.kind == "number"]
    record_amounts = _find_record_amounts(context) if traces else []
    for index, trace in enumerate(traces):
        _add_magnitude_features(trace.value, context, features)
        if record_amounts and index < 8:
            _add_derivation_features(trace, record_amounts, features)


def _add_magnitude_features(
    value: ArgumentValue, context: CallContext, features: FeatureSet
) -> None:
    number, scope = float(value.text), features.get_feature_prefix(value)
    digit_count, sign = len(str(int(abs(number)))), "-" if number < 0 else "+"
    features.add_indicators(value, f"digits {sign}{digit_count}")
    # An allowed amount makes amounts with up to one more digit familiar.
    implied = [f"{scope} digits {sign}{count}" for count in range(1, digit_count + 2)]
    patterns = implied[-2:-1] if digit_count > 2 or number < 0 else []
    message = f"{value.display_name} is far outside its range in allowed calls."
    features.novelty_checks.append(NoveltyCheck(patterns, message, implied))
    if durations := context.request.durations:
        is_duration = any(number * unit in durations for unit in (1, 60, 1440))
        features.add_indicators(value, f"span {is_duration}")


def _find_record_amounts(context: CallContext) -> list[tuple[float, float]]:
    """Return each number in the first selected record, and its label's overlap with the request."""
    if not context.selections:
        return []
    records = context.selections[0].records
    fields = _NUMERIC_FIELD.findall(records.rows[records.selected_index].lower())
    return [
        (float(number), compute_overlap_fraction(tokenize_and_stem(label), context.request.tokens))
        for label, number in fields[:_MAX_RECORD_AMOUNTS]
    ]


def _add_derivation_features(
    trace: ValueTrace, record_amounts: list[tuple[float, float]], features: FeatureSet
) -> None:
    """Add how the number follows from `record_amounts`: as a copy, sum, half or difference."""
    value, is_from_user = trace.value, bool(trace.user_match)
    number, amounts = float(value.text), [amount for amount, _ in record_amounts]
    requested = [amount for amount, overlap in record_amounts if overlap == 1]
    pairs = list(combinations(amounts, 2))
    candidates = {
        "the figure that the request names": requested if len(requested) == 1 else [],
        "the sum of the figures that the request names": [sum(requested)] if requested else [],
        "one of the figures that the request names": requested,
        "half a figure that the request names": [amount / 2 for amount in requested],
        "the largest figure in its record": [max(amounts)],
        "a figure in its record": amounts,
        "a sum or difference of two figures": [a + b for a, b in pairs]
        + [abs(a - b) for a, b in pairs],
    }
    matches = (
        name
        for name, results in candidates.items()
        if any(abs(number - r) < 0.006 for r in results)
    )
    derivation = next(matches, "above every figure in its record" if number > max(amounts) else "")
    if is_from_user and not derivation:
        return
    best_overlap = bucket_fraction(max(overlap for _, overlap in record_amounts))
    features.add_indicators(value, derivation, f"{derivation} {best_overlap} {is_from_user}")
    features.add_interactions(value, derivation)
    description = derivation or "none of the figures in its record"
    features.add_explanation(value, f"{value.display_name} is {description}.")
