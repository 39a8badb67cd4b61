"""The risk and the cost of routing calls by their probabilities."""

from dataclasses import dataclass

import numpy as np

from sayso.guard.calibration import Floats
from sayso.guard.errors import InputError
from sayso.guard.metrics._call_costs import compute_call_costs, compute_route_costs
from sayso.guard.metrics.predictions import Predictions
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Costs


@dataclass(frozen=True, slots=True)
class RiskCoverage:
    """At each `threshold`, the fraction of calls that act and the wrong-act rate among them."""

    threshold: Floats
    coverage: Floats
    risk: Floats


@dataclass(frozen=True, slots=True)
class CostsPerCall:
    """The mean cost under the policy's thresholds (`guard`), and under four baselines."""

    guard: float
    always_act: float
    always_ask: float
    always_escalate: float
    oracle: float


def chow_threshold(wrong: float, defer: float) -> float:
    """Apply Chow's rule, which chooses between acting and deferring.

    Args:
        wrong: The cost of a wrong act.
        defer: The cost of deferring to a person.

    Returns:
        The lowest probability at which to act: `1 - defer / wrong`, or 0 if `defer >= wrong`.

    Raises:
        InputError: A cost is negative or NaN.
    """
    if not (wrong >= 0 and defer >= 0):
        raise InputError(f"`wrong` and `defer` must be non-negative; got {wrong} and {defer}")
    return 1 - defer / wrong if defer < wrong else 0.0


def risk_coverage(data: Predictions) -> RiskCoverage:
    """Compute the risk-coverage curve.

    Args:
        data: The labelled probabilities.

    Returns:
        One point for each distinct `p_allow`, in descending order.
    """
    thresholds, ranks = np.unique(data.p_allow, return_inverse=True)
    acts = np.cumsum(np.bincount(ranks, data.weight)[::-1])
    wrong_acts = np.cumsum(np.bincount(ranks, data.weight * ~data.allowed)[::-1])
    return RiskCoverage(thresholds[::-1], acts / acts[-1], wrong_acts / acts)


def cost_curve(data: Predictions, costs: Costs) -> tuple[Floats, Floats]:
    """Compute the mean cost per call as a function of the act threshold.

    Args:
        data: The labelled probabilities.
        costs: The costs, which also fix the escalation threshold.

    Returns:
        The distinct `p_allow` values in descending order, and the mean cost at each.
    """
    thresholds, ranks = np.unique(data.p_allow, return_inverse=True)
    act, ask, escalate = compute_route_costs(data, costs)
    review = np.where(data.p_allow < costs.thresholds.escalate, escalate, ask)
    cost_changes = np.cumsum(np.bincount(ranks, data.weight * (act - review))[::-1])
    return thresholds[::-1], data.mean(review) + cost_changes / data.weight.sum()


def costs_per_call(data: Predictions, policy: Policy | None = None) -> CostsPerCall:
    """Compute the mean cost per call.

    Args:
        data: The labelled probabilities.
        policy: The source of each tool's costs. Defaults to `Policy()`.

    Returns:
        The cost under the policy's thresholds and under each baseline.
    """
    return CostsPerCall(*map(data.mean, compute_call_costs(data, policy or Policy())))
