"""The validation report: every metric and the test of every threshold."""

from sayso.guard.base_model import FrozenModel
from sayso.guard.escaping import escape_control_characters
from sayso.guard.formatting import format_count
from sayso.guard.metrics import scores
from sayso.guard.metrics._call_costs import compute_call_costs
from sayso.guard.metrics._statistics import DEFAULT_BIN_COUNT, Interval
from sayso.guard.metrics._threshold_checks import ThresholdCheck, ThresholdStatus, check_thresholds
from sayso.guard.metrics.curves import CostsPerCall
from sayso.guard.metrics.predictions import Predictions
from sayso.guard.metrics.resampling import intervals
from sayso.guard.policy import Policy

_STATUSES_BY_SEVERITY: tuple[ThresholdStatus, ...] = ("fails", "needs_labels", "holds", "unused")


class Report(FrozenModel):
    """The result of `validate`. `status` is the worst status among `checks`.

    For calibrated probabilities, the ECE has mean `ece_floor` and 95th percentile `ece_ceiling`.
    `warning` is a caveat on the labels, which their source supplies.
    """

    n: int
    threads: int
    allowed_share: float
    status: ThresholdStatus
    tau_esc: float
    tau_act: float
    checks: tuple[ThresholdCheck, ...]
    ece: float
    ece_floor: float
    ece_ceiling: float
    brier: float
    log_loss: float
    auroc: float | None
    costs: CostsPerCall
    intervals: dict[str, Interval | None]
    bins: tuple[scores.ReliabilityBin, ...]
    warning: str | None = None

    @property
    def sample_summary(self) -> str:
        """A sentence with the number of calls and threads, and the fraction allowed."""
        threads = f" in {format_count(self.threads, 'thread')}" * (self.threads < self.n)
        calls = format_count(self.n, "labelled call")
        return f"{calls}{threads}, {self.allowed_share:.1%} allowed."

    @property
    def calibration_summary(self) -> str:
        """A sentence that states whether sampling noise explains `ece`."""
        if self.ece <= self.ece_ceiling:
            return f"The calibration error is within what chance gives at N = {self.n:,}."
        return f"The calibration error is more than chance explains at N = {self.n:,}."

    def format_score_rows(self) -> list[tuple[str, str, str]]:
        """Return the name, value and note of each score."""
        auroc = "none" if self.auroc is None else f"{self.auroc:.3f}"
        floor = f"noise floor {self.ece_floor:.3f}"
        ece_note = "; ".join(filter(None, [self._format_interval("ece"), floor]))
        auroc_note = "one class only" if self.auroc is None else self._format_interval("auroc")
        return [
            ("ECE", f"{self.ece:.3f}", ece_note),
            ("Brier", f"{self.brier:.3f}", self._format_interval("brier")),
            ("Log loss", f"{self.log_loss:.3f}", self._format_interval("log_loss")),
            ("AUROC", auroc, auroc_note),
        ]

    def format_cost_rows(self) -> list[tuple[str, str, str]]:
        """Return the name, value and note of each entry of `costs`."""
        return [
            ("These thresholds", f"{self.costs.guard:.3f}", self._format_interval("cost")),
            ("Always act", f"{self.costs.always_act:.3f}", ""),
            ("Always ask", f"{self.costs.always_ask:.3f}", ""),
            ("Always escalate", f"{self.costs.always_escalate:.3f}", ""),
            ("Oracle", f"{self.costs.oracle:.3f}", "knows every answer"),
        ]

    def __str__(self) -> str:
        lines = [self.sample_summary, *filter(None, [self.warning]), ""]
        for check in self.checks:
            lines.append(f"{escape_control_characters(check.title)} {check.outcome}.")
            lines.append(f"  {check.detail}")
        for title, rows in (
            (self.calibration_summary, self.format_score_rows()),
            ("Cost per call", self.format_cost_rows()),
        ):
            lines += ["", title]
            lines += (f"  {name:<17}{value:>7}  {note}".rstrip() for name, value, note in rows)
        return "\n".join(lines)

    def _format_interval(self, name: str) -> str:
        interval = self.intervals[name]
        return f"95% interval {interval[0]:.3f} to {interval[1]:.3f}" if interval else ""


def validate(
    data: Predictions, policy: Policy | None = None, *, bins: int = DEFAULT_BIN_COUNT
) -> Report:
    """Compute every metric, and test the thresholds that follow from the policy's costs.

    Args:
        data: The labelled probabilities.
        policy: The costs and wrong-act limits. Defaults to `Policy()`.
        bins: The number of equal-width bins.

    Returns:
        The report. `str` formats it for a terminal.
    """
    policy = policy or Policy()
    checks, costs = tuple(check_thresholds(data, policy)), compute_call_costs(data, policy)
    metric_intervals = intervals(
        data,
        {
            "ece": lambda resample: scores.ece(resample, bins),
            "brier": scores.brier,
            "log_loss": scores.log_loss,
            "auroc": scores.auroc,
            "cost": lambda resample: resample.mean(costs[0]),
        },
    )
    return Report(
        n=len(data),
        threads=data.threads,
        allowed_share=data.mean(data.allowed),
        status=min((check.status for check in checks), key=_STATUSES_BY_SEVERITY.index),
        tau_esc=policy.costs.thresholds.escalate,
        tau_act=policy.costs.thresholds.act,
        checks=checks,
        ece=scores.ece(data, bins),
        ece_floor=scores.ece_floor(data, bins),
        ece_ceiling=scores.ece_floor(data, bins, quantile=0.95),
        brier=scores.brier(data),
        log_loss=scores.log_loss(data),
        auroc=scores.auroc(data),
        costs=CostsPerCall(*map(data.mean, costs)),
        intervals=metric_intervals,
        bins=scores.reliability(data, bins),
    )
