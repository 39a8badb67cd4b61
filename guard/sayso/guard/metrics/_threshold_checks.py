"""Test whether each threshold holds, fails or needs more labels."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal

from sayso.guard.base_model import FrozenModel
from sayso.guard.formatting import format_count, format_percent, round_up_count
from sayso.guard.metrics._call_costs import build_row_masks_by_scope
from sayso.guard.metrics._refusals import describe_refusals_caught
from sayso.guard.metrics._statistics import compute_binomial_bounds, compute_effective_sample_size
from sayso.guard.metrics.predictions import Predictions
from sayso.guard.policy import Policy

ThresholdStatus = Literal["holds", "fails", "needs_labels", "unused"]

_MAX_EXTRA_LABELS = 10_000_000


class ThresholdCheck(FrozenModel):
    """The test of one threshold on the `n` labelled calls that it routes.

    `rate` is the fraction rejected for the act route, and the fraction allowed for the escalate
    route (above `limit`, asking would be cheaper). `low` and `high` are its one-sided 95% bounds.
    `tool` is empty for the tools that use the default costs. For the act route, `refusals_caught`
    is the weighted fraction of the `refusal_count` refused calls that are under the threshold.
    """

    route: Literal["act", "escalate"]
    tool: str
    threshold: float
    limit: float
    status: ThresholdStatus = "unused"
    n: int = 0
    rate: float | None = None
    low: float = 0.0
    high: float = 1.0
    more_labels: int | None = None
    refusal_count: int = 0
    refusals_caught: float | None = None

    @property
    def title(self) -> str:
        tool_suffix = f" {self.tool}" if self.tool else ""
        if self.route == "act":
            return f"Acting{tool_suffix and ' on'}{tool_suffix} at p_allow ≥ {self.threshold:.4g}"
        return f"Escalating{tool_suffix} at p_allow < {self.threshold:.4g}"

    @property
    def outcome(self) -> str:
        if self.status != "needs_labels":
            return "is never reached" if self.status == "unused" else self.status
        if self.more_labels is None:
            return "is too close to its limit to call"
        return f"needs about {format_count(self.more_labels, 'more label')}"

    @property
    def detail(self) -> str:
        if self.route == "escalate":
            return self._describe_rate()
        caught = describe_refusals_caught(self.refusals_caught, self.refusal_count)
        return f"{self._describe_rate()} {caught}"

    def _describe_rate(self) -> str:
        if self.rate is None:
            return "No labelled call lies beyond it."
        label = "refused" if self.route == "act" else "allowed"
        verb = "was" if self.n == 1 else "were"
        bound = {
            "holds": f"at most {self.high:.2%}",
            "fails": f"at least {self.low:.2%}",
        }.get(self.status, f"anywhere from {self.low:.2%} to {self.high:.2%}")
        return (
            f"{self.rate:.2%} of {format_count(self.n, 'such call')} {verb} {label}. "
            f"The true rate is {bound}; the limit is {format_percent(self.limit)}."
        )


def check_thresholds(data: Predictions, policy: Policy) -> Iterator[ThresholdCheck]:
    """Yield the act check and the escalate check of each scope in `data`."""
    for tool, mask in build_row_masks_by_scope(data, policy).items():
        scope, thresholds = data.where(mask), policy.get_costs(tool).thresholds
        act, escalate, limit = thresholds.act, thresholds.escalate, policy.get_wrong_act_limit(tool)
        refused = scope.where(~scope.allowed)
        check = ThresholdCheck(
            route="act",
            tool=tool,
            threshold=act,
            limit=limit,
            refusal_count=len(refused),
            refusals_caught=refused.mean(refused.p_allow < act) if len(refused) else None,
        )
        yield _evaluate_check(check, scope.where(scope.p_allow >= act), len(scope))
        check = ThresholdCheck(route="escalate", tool=tool, threshold=escalate, limit=escalate)
        yield _evaluate_check(check, scope.where(scope.p_allow < escalate), len(scope))


def _evaluate_check(check: ThresholdCheck, routed: Predictions, label_count: int) -> ThresholdCheck:
    """Fill in the result of `check`, which routes the `routed` subset of `label_count` rows."""
    if not len(routed):
        return check
    rate = min(1.0, routed.mean(routed.allowed ^ (check.route == "act")))
    sample_size = compute_effective_sample_size(routed)

    def project_status(extra_labels: int) -> ThresholdStatus:
        """Return the status after `extra_labels` more labels with the same distribution."""
        low, high = compute_binomial_bounds(rate, sample_size * (1 + extra_labels / label_count))
        return "holds" if high <= check.limit else "fails" if low > check.limit else "needs_labels"

    extra_labels = bisect_left(
        range(_MAX_EXTRA_LABELS), True, key=lambda count: project_status(count) != "needs_labels"
    )
    low, high = compute_binomial_bounds(rate, sample_size)
    result = {"status": project_status(0), "n": len(routed), "rate": rate, "low": low, "high": high}
    more_labels = round_up_count(extra_labels) if 0 < extra_labels < _MAX_EXTRA_LABELS else None
    return check.model_copy(update=result | {"more_labels": more_labels})
