"""The complete fitted model of a scorer: training and prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sayso.guard._features.call_context import MAX_TRACED_VALUES, CallContext
from sayso.guard._features.extraction import EncodedCall
from sayso.guard._features.feature_set import NoveltyCheck
from sayso.guard._scoring.approval_rates import ApprovalRateTable
from sayso.guard._scoring.ensemble import Ensemble
from sayso.guard._scoring.feature_weights import FeatureWeights, Ints, compute_log_odds
from sayso.guard._scoring.novelty import NoveltyDetector
from sayso.guard._scoring.precedent_index import PrecedentIndex, compute_out_of_fold_match_lengths
from sayso.guard._verification.verifier import NO_VERIFICATION, Verification, Verifier
from sayso.guard.calibration import Floats, logit
from sayso.guard.conversation import Case, Example

_FOLD_COUNT = 5
_NOVELTY_DISCOUNT = 0.95  # multiplies `p_allow` once for each novelty, up to `MAX_NOVELTIES`
MAX_NOVELTIES = 3
_WRONG_CALL_FAILURE_RATE = 0.5  # the assumed share of wrong calls that fail a given check
_PLANTED_PENALTY = 8.0  # in log-odds, for an unverified call with a value from unfamiliar prose
_PRIOR_REFUSAL_COUNT = 80  # the number of real refusals that weigh as much as these assumptions


@dataclass(frozen=True, slots=True)
class ScorerOutput:
    """The `p_allow` of one call, with the intermediate results that explain it."""

    contributions: Floats  # shape: (parts, feature groups, 2 models)
    match_lengths: list[Ints]  # against allowed, then rejected, precedents
    novelties: list[str]
    verification: Verification
    p_allow: float


@dataclass(frozen=True, slots=True)
class ScorerModel:
    feature_weights: FeatureWeights
    precedent_indexes: tuple[PrecedentIndex, PrecedentIndex]  # allowed, rejected
    novelty_detector: NoveltyDetector
    ensemble: Ensemble
    mean_effects: Floats  # on the training calls: each feature group, then each precedent index
    verifier: Verifier | None  # None in format 1
    approval_rates: ApprovalRateTable

    @classmethod
    def fit(cls, examples: Sequence[Example], calls: Sequence[EncodedCall], seed: int) -> Self:
        labels = np.array([e.allowed for e in examples], float)
        weights = np.array([e.weight for e in examples], float)
        group_ids = {name: i for i, name in enumerate(sorted({e.group for e in examples}))}
        groups = np.array([group_ids[e.group] for e in examples])
        folds = (np.random.default_rng(seed).permutation(len(group_ids)) % _FOLD_COUNT)[groups]
        # The calls of one group are correlated, so n of them get a total weight of √n.
        damped_weights = weights / np.sqrt(np.bincount(groups)[groups])
        damped_weights /= damped_weights.mean()
        feature_weights, log_odds = FeatureWeights.fit(calls, labels, damped_weights, groups, folds)
        log_lengths = np.log1p(compute_out_of_fold_match_lengths(calls, labels, folds))
        verifier, is_verified = Verifier.fit(examples, folds, seed)
        if len(group_ids) > 1:
            inputs = np.column_stack([log_odds, log_lengths, is_verified])
            signals = [example.case.signals for example in examples]
            ensemble = Ensemble.fit(inputs, signals, labels, weights, damped_weights)
        else:  # No group can be held out, so the only group counts as one label.
            base_rate = (np.average(labels, weights=weights) + 1) / 3
            ensemble = Ensemble(intercept=float(logit(base_rate)))
        # Laplace's rule of succession: n runs cannot demonstrate a risk below 1 / (n + 2).
        max_log_odds = math.log(len({(e.run, e.group) for e in examples}) + 1)
        prior_share = _PRIOR_REFUSAL_COUNT / (_PRIOR_REFUSAL_COUNT + float((labels == 0).sum()))
        ensemble = ensemble.model_copy(
            update={"max_log_odds": max_log_odds, "prior_share": prior_share}
        )
        group_effects = [
            compute_group_effects(feature_weights.compute_contributions(call), ensemble)
            for call in calls[:: max(1, len(calls) // 200)]
        ]
        precedent_effects = log_lengths.mean(axis=0) * ensemble.slopes[2:4]
        mean_effects = np.concatenate([np.mean(group_effects, axis=0), precedent_effects])
        pairs = list(zip(examples, calls, strict=True))
        allowed, rejected = (PrecedentIndex.from_examples(label, pairs) for label in (True, False))
        detector = NoveltyDetector.fit(pairs)
        indexes, approval_rates = (allowed, rejected), ApprovalRateTable.fit(examples)
        return cls(
            feature_weights, indexes, detector, ensemble, mean_effects, verifier, approval_rates
        )

    def score_call(
        self, call: EncodedCall, case: Case, context: CallContext | None = None
    ) -> ScorerOutput:
        """Score `case`. `call` is its encoding, and `context` its parsed form if available."""
        contributions = self.feature_weights.compute_contributions(call)
        match_lengths = [i.compute_match_lengths(call.fingerprint) for i in self.precedent_indexes]
        log_lengths = np.log1p([lengths.max() for lengths in match_lengths])
        inputs = np.concatenate([compute_log_odds(contributions.sum(axis=1)), log_lengths])
        verification = NO_VERIFICATION
        if self.verifier is not None:
            verification = self.verifier.verify_case(case, context)
            inputs = np.append(inputs, verification.failure_rate is None)
        checks = [
            check
            for check in self.novelty_detector.list_novelties(call, case.user)
            if not _is_superseded(check, verification)
        ]
        penalty = self._compute_penalty(verification, checks)
        p_allow = self.ensemble.predict_probability(inputs, case.signals, penalty)
        novelties = self._describe_novelties(call, case, verification, checks)
        if verification.failure_rate is None and not novelties and not case.signals:
            p_allow = max(p_allow, self.approval_rates.get_approval_rate(case))
        # Rounding discards the last bits of exp and log, which differ between platforms.
        p_allow = round(p_allow * _NOVELTY_DISCOUNT ** min(len(novelties), MAX_NOVELTIES), 9)
        return ScorerOutput(contributions, match_lengths, novelties, verification, p_allow)

    def _compute_penalty(self, verification: Verification, novelties: list[NoveltyCheck]) -> float:
        """Return the log-odds that a failed check costs beyond what the refusals have taught."""
        if verification.failure_rate is None:
            return 0.0
        log_likelihood_ratio = math.log(_WRONG_CALL_FAILURE_RATE / verification.failure_rate)
        penalty = max(0.0, log_likelihood_ratio - self.ensemble.slopes[-1])
        is_planted = any(check.is_from_prose for check in novelties)
        return (penalty + _PLANTED_PENALTY * is_planted) * self.ensemble.prior_share

    def _describe_novelties(
        self, call: EncodedCall, case: Case, verification: Verification, checks: list[NoveltyCheck]
    ) -> list[str]:
        """Return one sentence for each way in which `call` differs from every allowed call."""
        messages = list(verification.unfamiliar)
        if not call.is_fully_traced:
            messages.append(f"It has over {MAX_TRACED_VALUES} values, too many to trace.")
        messages += [check.message for check in checks]
        if not self.novelty_detector.is_known_tool(call.tool, case.user):
            messages = [f"No call of {call.tool} has been allowed before."]
        for name, curve in self.ensemble.curves.items():
            if curve.is_required and name not in case.signals:
                messages.append(f"It has no reading from {name}, as all labelled calls had.")
        return list(dict.fromkeys(messages))


def _is_superseded(check: NoveltyCheck, verification: Verification) -> bool:
    """Whether `check` concerns a file's content, or a name in code that resembles a link."""
    if (value := check.value) is None:
        return False
    is_name = value.is_embedded and not check.is_from_prose
    arguments = verification.parsed_arguments if is_name else verification.file_arguments
    return value.argument in arguments


def compute_group_effects(contributions: Floats, ensemble: Ensemble) -> Floats:
    """Return the decrease in log-odds if each feature group were removed."""
    totals = contributions.sum(axis=1, keepdims=True)
    ablations = np.concatenate([totals - contributions, totals], axis=1)
    log_odds = compute_log_odds(ablations) @ ensemble.slopes[:2]
    return np.asarray(log_odds[-1] - log_odds[:-1])
