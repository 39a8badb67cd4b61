"""Routes new calls under the current learning state, for a live agent and for a simulation."""

import random
from dataclasses import dataclass, field

from sayso.guard._learning.rejection_filter import RejectionFilter
from sayso.guard._learning.state import LearningState
from sayso.guard._permission import Permission
from sayso.guard._route_selection import (
    build_verdict,
    calibrate_reading,
    find_evidence_denial,
    find_judge_denial,
    is_left_to_judge,
    route_call,
)
from sayso.guard.conversation import Call
from sayso.guard.policy import Policy
from sayso.guard.policy.rules import Rule
from sayso.guard.verdict import JudgeInputs, RoutingInputs, Score, Verdict


@dataclass
class OnlineRouter:
    """Adds the rejection filter and the spot-check draw, taken from `rng`, to `route_call`.

    In both methods, `score.p_allow` is the scorer's, and `judge` is the `JudgeReading.judge` of
    the configured judge, whether or not it reads this call. `user` is `Case.user`.
    """

    rng: random.Random
    rejection_filter: RejectionFilter = field(default_factory=RejectionFilter)

    def needs_judge(
        self,
        state: LearningState,
        call: Call,
        rule: Rule | None,
        score: Score,
        model: str,
        policy: Policy,
        *,
        tool_digest: str | None,
        judge: str,
        user: str = "",
    ) -> bool:
        """Whether a reading could change the route that `route_new_call` gives without one."""
        if rule is not None:
            return False
        can_escalate = policy.get_costs(call.tool).thresholds.escalate > 0
        if not can_escalate and find_judge_denial(score.evidence):
            return False
        permission = state.get_permission(
            call.tool, model, policy, tool_digest=tool_digest, judge=judge
        )
        permission = find_evidence_denial(score.evidence) or self._apply_filters(
            call, user, permission
        )
        return is_left_to_judge(call.tool, rule, score.p_allow, policy, permission)

    def route_new_call(
        self,
        state: LearningState,
        call: Call,
        rule: Rule | None,
        score: Score,
        model: str,
        policy: Policy,
        *,
        tool_digest: str | None,
        judge: str | None = None,
        user: str = "",
    ) -> tuple[Verdict, RoutingInputs]:
        """Return the verdict, and the inputs from which a replay can compute it again."""
        tool, p_allow, reading = call.tool, score.p_allow, score.evidence.judge
        scorer_permission = state.get_permission(
            tool, model, policy, tool_digest=tool_digest, judge=judge
        )
        if rule is None:
            scorer_permission = self._apply_filters(call, user, scorer_permission)
        inputs = RoutingInputs(permission=scorer_permission.to_json())
        permission = find_evidence_denial(score.evidence) or scorer_permission
        if reading and is_left_to_judge(tool, rule, p_allow, policy, permission):
            permission = state.get_judge_permission(
                reading.judge, tool, model, policy, tool_digest=tool_digest
            )
            permission = self._apply_filters(call, user, permission)
            calibration = state.get_judge_calibration(reading.judge)
            inputs["judge"] = JudgeInputs(
                permission=permission.to_json(),
                slope=calibration.slope,
                intercept=calibration.intercept,
                scorer_p_allow=p_allow,
            )
            p_allow = calibrate_reading(reading.probability, inputs["judge"])
            permission = find_judge_denial(score.evidence) or permission
        if rule is None:
            inputs["own_route"] = route_call(tool, rule, p_allow, policy, permission).base_route
            inputs["check_rate"] = state.get_check_rate(tool, policy, judge)
            if inputs["own_route"] == "act":
                inputs["spot_check"] = self.rng.random() < inputs["check_rate"]
        verdict = build_verdict(
            *(tool, rule, score, policy, scorer_permission, state.guard),
            spot_check=inputs.get("spot_check", False),
            judge=inputs.get("judge"),
        )
        return verdict, inputs

    def _apply_filters(self, call: Call, user: str, permission: Permission) -> Permission:
        """Return `permission`, or a denial that overrides the scorer's and the judge's alike."""
        if permission.threshold is None:
            return permission
        return self.rejection_filter.find_denial(call, user) or permission


def get_ask_probability(inputs: RoutingInputs) -> float:
    """Return the probability that the call with these `inputs` was sent to a person."""
    return inputs["check_rate"] if inputs.get("own_route") == "act" else 1.0
