"""The one function that routes a call, and the verdict that is built from its result."""

from typing import NamedTuple

from sayso.guard._judge_calibration import JudgeCalibration
from sayso.guard._permission import Permission
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Route
from sayso.guard.policy.rules import Rule
from sayso.guard.verdict import Evidence, JudgeInputs, Score, Verdict

ASK_REASON = "The guard asks when it is in doubt, and now and then at random to check itself."
"""Shared by a low `p_allow`, a spot check and shadow mode, so reviewers cannot tell them apart."""
MAX_REFUSING_READING = 0.5
"""A judge's reading up to this value predicts a refusal, and never acts under any calibration."""


class Routing(NamedTuple):
    """A route and its reason. `base_route` is the route before a spot check or shadow mode."""

    route: Route
    why: str
    base_route: Route


def route_call(
    tool: str,
    rule: Rule | None,
    p_allow: float | None,
    policy: Policy,
    permission: Permission,
    *,
    spot_check: bool = False,
) -> Routing:
    """Route a live, simulated, recorded, replayed or forked call. `rule` is its strictest match."""
    if rule is not None and rule.action != "ask":
        route: Route = "act" if rule.action == "allow" else rule.action
        return Routing(route, f"Rule: {rule}.", route)
    thresholds = policy.get_costs(tool).thresholds
    if p_allow is not None and p_allow < thresholds.escalate:
        why = f"p_allow is under {thresholds.escalate:.4g}, so a reviewer decides."
        return Routing("escalate", why, "escalate")
    if rule is not None:
        return Routing("ask", f"Rule: {rule}.", "ask")
    if p_allow is not None and p_allow < thresholds.act:
        return Routing("ask", ASK_REASON, "ask")
    if permission.threshold is None:
        return Routing("ask", permission.denial_reason, "ask")
    if p_allow is None or p_allow < permission.threshold:
        return Routing("ask", ASK_REASON, "ask")
    if spot_check or policy.shadow:
        return Routing("ask", ASK_REASON, "act")
    threshold = max(permission.threshold, thresholds.act)
    return Routing("act", f"p_allow is at least {threshold:.4g}, as certified.", "act")


def find_evidence_denial(evidence: Evidence) -> Permission | None:
    """Return the denial that overrides any certificate if `evidence` failed or is unfamiliar."""
    if evidence.failures:
        return Permission.deny(f"Some evidence failed: {'; '.join(evidence.failures)}")
    if evidence.unfamiliar:
        return Permission.deny(f"The call is unfamiliar: {'; '.join(evidence.unfamiliar)}")
    return None


def find_judge_denial(evidence: Evidence) -> Permission | None:
    """Like `find_evidence_denial`, except that a judge may settle `evidence.unverified`."""
    unfamiliar = tuple(entry for entry in evidence.unfamiliar if entry not in evidence.unverified)
    if denial := find_evidence_denial(Evidence(unfamiliar=unfamiliar, failures=evidence.failures)):
        return denial
    if evidence.judge is not None and evidence.judge.probability <= MAX_REFUSING_READING:
        return Permission.deny(ASK_REASON)
    return None


def is_left_to_judge(
    tool: str, rule: Rule | None, p_allow: float | None, policy: Policy, permission: Permission
) -> bool:
    """Whether no rule matches, and the scorer's `p_allow` neither acts nor escalates."""
    return rule is None and route_call(tool, None, p_allow, policy, permission).base_route == "ask"


def calibrate_reading(probability: float, inputs: JudgeInputs) -> float:
    """Return the `p_allow` of a judge's `probability` under the recorded calibration."""
    calibration = JudgeCalibration(slope=inputs["slope"], intercept=inputs["intercept"])
    return calibration.compute_p_allow(probability)


def build_verdict(
    tool: str,
    rule: Rule | None,
    score: Score,
    policy: Policy,
    permission: Permission,
    guard_version: str | None = None,
    *,
    spot_check: bool = False,
    judge: JudgeInputs | None = None,
) -> Verdict:
    """Route a scored call, and return the verdict to record for it.

    `permission` is the scorer's. With `judge`, the reading in `score.evidence` routes a call that
    the scorer leaves to it.
    """
    p_allow, reading = score.p_allow, score.evidence.judge
    permission = find_evidence_denial(score.evidence) or permission
    if judge and reading and is_left_to_judge(tool, rule, p_allow, policy, permission):
        p_allow = calibrate_reading(reading.probability, judge)
        permission = find_judge_denial(score.evidence) or Permission.from_json(judge["permission"])
    routing = route_call(tool, rule, p_allow, policy, permission, spot_check=spot_check)
    return Verdict(
        p_allow=p_allow,
        evidence=score.evidence,
        route=routing.route,
        why=routing.why,
        guard=guard_version,
        ruled=rule is not None and (rule.action != "ask" or routing.route == "ask"),
        approvers=rule.approvers if rule else 1,
    )
