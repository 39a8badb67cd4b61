"""Checks the certified acts of the scorer and the judge, together, for drift."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sayso.guard._certification.drift import Drift, compute_block_losses, detect_drift
from sayso.guard._learning.coverage import get_scopes_by_name
from sayso.guard._learning.history import SampledCall
from sayso.guard._learning.state import LearningState
from sayso.guard.formatting import format_percent


class MonitorResult(NamedTuple):
    """`alarm_reason` is set if the wrong-act rate of a scope is over its limit."""

    alarm_reason: str | None = None
    is_suspicious: bool = False


def monitor_acts(state: LearningState, samples: Sequence[SampledCall]) -> MonitorResult:
    """Test the spot checks and the flags of each certified scope."""
    all_acts = [s for s in samples if s.base_route == "act" and _is_monitored(s, state)]
    tools_by_scope, limits = defaultdict[str, set[str]](set), dict[str, float]()
    for certificate in state.list_certificates():
        for name, scope in get_scopes_by_name(certificate).items():
            tools_by_scope[name].update(scope.tools)
            limits[name] = min(scope.limit, limits.get(name, 1.0))
    is_suspicious = False
    for name, limit in limits.items():
        acts = [act for act in all_acts if act.tool in tools_by_scope[name]]
        flagged_acts = [act for act in acts if act.is_flagged]
        # Only some wrong acts are flagged, so the flag rate over all acts is a lower bound.
        flags = [(act.thread, act.is_flagged) for act in acts] if flagged_acts else []
        for description, checks in (
            ("spot checks were refused", _iterate_spot_checks(acts)),
            ("acts were flagged", flags),
        ):
            drift = detect_drift(compute_block_losses(checks), limit)
            if drift.alarm:
                return MonitorResult(_describe_drift(drift, description, limit, acts))
            is_suspicious |= drift.suspicious
        # A flag can arrive long after its act. Only spot checks after the flag can offset it.
        if flagged_acts:
            flag_id = max(max(act.id, act.flagged_after_id) for act in flagged_acts)
            later_checks = _iterate_spot_checks(act for act in acts if act.id > flag_id)
            losses = [1.0, *compute_block_losses(later_checks)]
            is_suspicious |= detect_drift(losses, limit).suspicious
    return MonitorResult(is_suspicious=is_suspicious)


def _is_monitored(act: SampledCall, state: LearningState) -> bool:
    """Whether `act` ran under a current certificate. A refit inherits its predecessors' acts."""
    if not act.is_scorer_act:
        trial = state.get_judge_trial(act.judge)
        return trial is not None and act.id > trial.watched
    is_in_lineage = act.id > state.installed_after or act.guard_version in (None, state.guard)
    return state.certificate is not None and act.id > state.watched and is_in_lineage


def _iterate_spot_checks(acts: Iterable[SampledCall]) -> Iterator[tuple[str, bool]]:
    """Yield (thread, is_wrong) for each of `acts` that a person decided."""
    return ((a.thread, a.is_flagged or not a.allowed) for a in acts if a.allowed is not None)


def _describe_drift(
    drift: Drift, description: str, limit: float, acts: Sequence[SampledCall]
) -> str:
    wrong_tools = [act.tool for act in acts if act.is_wrong]
    return (
        f"{drift.wrong_count:.0f} of {drift.check_count} recent {description} "
        f"({drift.wrong_count / drift.check_count:.0%}), against a limit of "
        f"{format_percent(limit)}. The latest were calls of "
        f"{', '.join(sorted(set(wrong_tools[-10:])))}."
    )
