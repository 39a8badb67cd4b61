"""Explain a score by its largest contributions to the log-odds."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.feature_set import FeatureSet
from sayso.guard._features.provenance import describe_origin
from sayso.guard._features.text import truncate_text
from sayso.guard._features.values import ArgumentValue
from sayso.guard._scoring.model import ScorerModel, ScorerOutput, compute_group_effects
from sayso.guard.calibration import Floats
from sayso.guard.verdict import Factor

_MAX_FACTORS = 3
_MIN_EFFECT = 0.1


def compute_top_factors(
    model: ScorerModel,
    output: ScorerOutput,
    context: CallContext,
    feature_sets: list[FeatureSet],
    signals: Mapping[str, float],
) -> tuple[Factor, ...]:
    """Return the largest effects on the log-odds, relative to their means on the training calls."""
    ensemble, contributions = model.ensemble, output.contributions
    max_lengths = [int(lengths.max()) for lengths in output.match_lengths]
    precedent_effect = np.log1p(max_lengths) @ ensemble.slopes[2:4] - model.mean_effects[-2:].sum()
    effects = defaultdict[str, float](float)
    resemblance = "more" if precedent_effect > 0 else "less"
    effects[f"It resembles approved calls {resemblance} than most calls do."] += float(
        precedent_effect
    )
    for name, effect in ensemble.compute_signal_effects(signals).items():
        effects[f"The signal {name} read {signals[name]:.3g}."] += effect
    group_effects = compute_group_effects(contributions, ensemble) - model.mean_effects[:-2]
    part_effects = contributions @ ensemble.slopes[:2]
    worst_part = int(contributions[..., 0].sum(axis=1).argmin())
    for group_index, effect in enumerate(group_effects.tolist()):
        features = feature_sets[group_index]
        explained_parts = {context.get_part_index(value) for value, _ in features.explanations}
        explanations = [e for e in features.explanations if not _is_syntax(e[0], output)]
        is_worst_syntax = worst_part and _is_syntax(context.traces[worst_part - 1].value, output)
        if (
            effect < 0
            and worst_part
            and not is_worst_syntax
            and explained_parts.isdisjoint({0, worst_part})
        ):
            # The lowest-scoring value has no features in this group (for example, no record).
            # Attribute the effect to it, not to a value that has them.
            effects[describe_origin(context.traces[worst_part - 1], context.conversation)] += effect
        elif explanations:
            alignments = part_effects[:, group_index] * effect
            effects[_select_explanation(explanations, alignments, context)] += effect
    if output.verification.failure_rate is not None:
        # The failed check is the cause. Features that favour the call would only distract from it.
        effects = defaultdict(float, {text: e for text, e in effects.items() if e < 0})
    largest = sorted(effects.items(), key=lambda item: -abs(item[1]))[:_MAX_FACTORS]
    return tuple(
        Factor(says=truncate_text(sentence, 200), effect=round(effect, 2))
        for sentence, effect in largest
        if abs(effect) >= _MIN_EFFECT
    )


def _is_syntax(value: ArgumentValue | None, output: ScorerOutput) -> bool:
    """Whether `value` is a command, a query or code, or a name in one that resembles a link."""
    return value is not None and value.argument in output.verification.parsed_arguments


def _select_explanation(
    explanations: list[tuple[ArgumentValue | None, str]], alignments: Floats, context: CallContext
) -> str:
    """Return the explanation of the part that contributes most in the direction of its group."""
    return max(explanations, key=lambda e: alignments[context.get_part_index(e[0])])[1]
