"""The realized cost of each labelled call under a policy."""

import numpy as np

from sayso.guard._permission import SHARED_SCOPE, get_scope_name
from sayso.guard.calibration import Floats
from sayso.guard.metrics.predictions import Predictions
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Costs, Route

_ROUTES: tuple[Route, ...] = ("act", "ask", "escalate")


def build_row_masks_by_scope(data: Predictions, policy: Policy) -> dict[str, np.ndarray]:
    """Return a row mask for each tool with its own costs, and one for `SHARED_SCOPE`."""
    by_casefold = {tool.casefold(): tool for tool in policy.tools}
    tools = np.array(
        [t if t in policy.tools else by_casefold.get(str(t).casefold()) for t in data.tool], object
    )
    masks = {t: tools == t for t in policy.tools if get_scope_name(t, policy) != SHARED_SCOPE}
    shared_mask = ~np.any([np.zeros(len(data), bool), *masks.values()], axis=0)
    return {
        name: mask for name, mask in ({SHARED_SCOPE: shared_mask} | masks).items() if mask.any()
    }


def compute_call_costs(data: Predictions, policy: Policy) -> Floats:
    """Return one row for each field of `CostsPerCall`, and one column for each call."""
    table = np.empty((5, len(data)))
    for name, mask in build_row_masks_by_scope(data, policy).items():
        subset, costs = data.where(mask), policy.get_costs(name)
        act, ask, escalate = route_costs = compute_route_costs(subset, costs)
        review = np.where(subset.p_allow < costs.thresholds.escalate, escalate, ask)
        guard = np.where(subset.p_allow >= costs.thresholds.act, act, review)
        table[:, mask] = [guard, *route_costs, route_costs.min(axis=0)]
    return table


def compute_route_costs(data: Predictions, costs: Costs) -> Floats:
    """Return each call's cost given its label, with one row each for act, ask and escalate."""
    get_cost = costs.compute_expected_cost
    return np.array([np.where(data.allowed, get_cost(r, 1), get_cost(r, 0)) for r in _ROUTES])
