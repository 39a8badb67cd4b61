"""Calibrates a judge, tests its wrong-act rate, and checks that it tells right from wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from sayso.guard._certification.sample import is_over_limit
from sayso.guard._judge_calibration import JudgeCalibration, compute_log_odds
from sayso.guard._learning.coverage import (
    find_valid_part,
    get_scopes_by_name,
    has_same_coverage,
    restrict_certificate,
)
from sayso.guard._learning.history import (
    MAX_WINDOW_SIZE,
    SampledCall,
    SampleHistory,
    ShadowScore,
)
from sayso.guard._learning.state import JudgeTrial, ToolProbes
from sayso.guard._learning.trial import (
    JUDGE_THRESHOLDS,
    TrialEvaluation,
    compute_policy_digest,
)
from sayso.guard._permission import get_scope_name
from sayso.guard._route_selection import MAX_REFUSING_READING
from sayso.guard.calibration import fit_logistic_regression
from sayso.guard.certificate import CONFIDENCE, Certificate, Scope
from sayso.guard.policy import Policy

# A Gaussian prior on (slope, intercept), centred on the identity, with a standard deviation of 2.
_CALIBRATION_PRIOR, _CALIBRATION_PENALTY = (1.0, 0.0), 0.25
_FIRST_CALIBRATION_LABEL_COUNT = 4
_CALIBRATION_GROWTH_FACTOR = 1.5
_PROBED_CALL_COUNT = 3
_MIN_REJECTED_FRACTION = 0.8
_MIN_CAUGHT_REFUSALS = 2


def advance_judge_trial(
    previous: JudgeTrial | None,
    judge: str,
    samples: Sequence[SampledCall],
    history: SampleHistory,
    policy: Policy,
    tool_digests: Mapping[str, str],
) -> tuple[JudgeTrial, bool]:
    """Return the trial of `judge` after `samples`, and whether its certificate has changed."""
    trial = _continue_or_restart_trial(previous, judge, compute_policy_digest(policy), samples)
    readings = [s for s in samples if s.judge == judge and s.judge_probability is not None]
    scores, calibration = _score_prequentially(readings)
    start = sum(sample.id <= trial.since for sample in readings)
    base = find_valid_part(trial.certificate, policy, judge)
    evaluation = TrialEvaluation(
        samples=readings[start:],
        scores=scores[start:],
        policy=policy,
        base=base,
        tool_digests=tool_digests,
        thresholds=JUDGE_THRESHOLDS,
        judges_by_scope={get_scope_name(t, policy): judge for t in {s.tool for s in readings}},
    )
    draft, trial = evaluation.build_certificate(
        trial.model_copy(update={"calibration": calibration})
    )
    trial = _check_discrimination(trial, draft, evaluation, readings, history)
    certificate = restrict_certificate(draft, excluded_tools=trial.unproven_tools)
    if has_same_coverage(certificate, base):
        return trial, False
    return trial.model_copy(update={"certificate": certificate, "withdrawn": None}), True


def _continue_or_restart_trial(
    previous: JudgeTrial | None, judge: str, terms: str, samples: Sequence[SampledCall]
) -> JudgeTrial:
    """A new judge takes over `since`, so that a withdrawn judge cannot return to old evidence."""
    if previous is None:
        return JudgeTrial(judge=judge, since=samples[0].id - 1, terms=terms)
    last_id = samples[-1].id
    is_stale = previous.terms != terms or last_id - previous.since > MAX_WINDOW_SIZE
    if previous.judge != judge:
        first_id = next(sample.id for sample in samples if sample.judge == judge)
        since = max(previous.since, first_id - 1) if previous.terms == terms else last_id
        return JudgeTrial(judge=judge, since=since, watched=previous.watched, terms=terms)
    if not is_stale:
        return previous
    changes = {"since": last_id, "terms": terms, "definitions": {}, "models": ()}
    return previous.model_copy(update=changes)


def _score_prequentially(
    readings: Sequence[SampledCall],
) -> tuple[list[ShadowScore], JudgeCalibration]:
    """Score each sample with a calibration on earlier labels. Also return the one on all labels."""
    calibration, labels, scores = JudgeCalibration(), list[tuple[float, bool]](), []
    next_fit_count: float = _FIRST_CALIBRATION_LABEL_COUNT
    for sample in readings:
        probability = sample.judge_probability or 0.0
        scores.append(ShadowScore(calibration.compute_p_allow(probability), sample.judge_may_act))
        if sample.allowed is not None:
            labels.append((probability, not sample.is_wrong))
            if len(labels) >= next_fit_count:
                calibration = _fit_calibration(tuple(labels))
                next_fit_count *= _CALIBRATION_GROWTH_FACTOR
    return scores, _fit_calibration(tuple(labels)) if labels else calibration


@lru_cache(maxsize=64)
def _fit_calibration(labels: tuple[tuple[float, bool], ...]) -> JudgeCalibration:
    """Fit to (reading, allowed) pairs. Sampling depends on the reading, so it needs no weights."""
    counts = Counter(labels)
    slope, intercept = fit_logistic_regression(
        np.array([(compute_log_odds(probability), 1.0) for probability, _ in counts]),
        np.array([allowed for _, allowed in counts], float),
        np.array(list(counts.values()), float),
        _CALIBRATION_PRIOR,
        _CALIBRATION_PENALTY,
        bounds=[(0, None), (None, None)],
    ).tolist()
    return JudgeCalibration(slope=round(slope, 4), intercept=round(intercept, 4))


def _check_discrimination(
    trial: JudgeTrial,
    draft: Certificate | None,
    evaluation: TrialEvaluation,
    readings: Sequence[SampledCall],
    history: SampleHistory,
) -> JudgeTrial:
    """Return `trial` with the `probes` and `unproven_tools` for the tools of `draft`."""
    probes, unproven_tools = dict(trial.probes), dict[str, tuple[str, ...]]()
    for name, scope in get_scopes_by_name(draft).items():
        acts = evaluation.list_acts(name, scope.threshold)
        for tool in scope.tools:
            digest = draft.definitions.get(tool, "") if draft else ""
            approved = [a for a in acts if a.tool == tool and a.allowed and not a.is_flagged]
            known = probes.get(tool)
            known = known if known and known.digest == digest else None
            accepted = _list_accepted_arguments(known, trial.calibration, scope)
            # A tool that failed is probed again, on other calls, whenever its approvals double.
            if known is None or (accepted and len(approved) >= 2 * known.approvals):
                new_probes = history.probe_judge(trial.judge, approved[-_PROBED_CALL_COUNT:])
                if new_probes is None:
                    if not _has_caught_refusals(tool, readings, trial.calibration, scope):
                        unproven_tools[tool] = ()
                    continue
                if new_probes:
                    all_probes = (*(known.readings if known else ()), *new_probes)
                    known = ToolProbes(digest=digest, approvals=len(approved), readings=all_probes)
                    probes[tool] = known
                    accepted = _list_accepted_arguments(known, trial.calibration, scope)
            if known is None or accepted:
                unproven_tools[tool] = accepted
    return trial.model_copy(update={"probes": probes, "unproven_tools": unproven_tools})


def _would_act(probability: float, calibration: JudgeCalibration, scope: Scope) -> bool:
    is_approval = probability > MAX_REFUSING_READING
    return is_approval and calibration.compute_p_allow(probability) >= scope.threshold


def _list_accepted_arguments(
    probes: ToolProbes | None, calibration: JudgeCalibration, scope: Scope
) -> tuple[str, ...]:
    """Return the arguments for which the judge accepts too many corruptions.

    It must reject most corruptions of each argument, and `_MIN_REJECTED_FRACTION` of all.
    """
    readings = probes.readings if probes else ()
    totals = Counter(argument for argument, _ in readings)
    accepted = Counter(arg for arg, value in readings if _would_act(value, calibration, scope))
    if totals.total() - accepted.total() < _MIN_REJECTED_FRACTION * totals.total():
        return tuple(sorted(accepted))
    return tuple(sorted(arg for arg, count in accepted.items() if 2 * count >= totals[arg]))


def _has_caught_refusals(
    tool: str, readings: Sequence[SampledCall], calibration: JudgeCalibration, scope: Scope
) -> bool:
    """Whether the judge stops most refused calls, and significantly more than approved ones.

    Refusals are too rare to test each tool alone, so `tool` only must not have mostly missed ones.
    """
    outcomes = Counter(
        (sample.allowed, sample.tool == tool, _would_act(probability, calibration, scope))
        for sample in readings
        if sample.allowed is not None and (probability := sample.judge_probability) is not None
    )
    caught, missed, stopped, passed = (
        outcomes[allowed, True, acts] + outcomes[allowed, False, acts]
        for allowed in (False, True)
        for acts in (False, True)
    )
    stop_rate = (stopped + 1) / (stopped + passed + 2)
    return (
        caught >= max(_MIN_CAUGHT_REFUSALS, missed)
        and is_over_limit(caught, caught + missed, stop_rate, 1 - CONFIDENCE)
        and outcomes[False, True, False] >= outcomes[False, True, True]
    )
