"""Plots as SVG text, styled for both light and dark pages."""

import io
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, PercentFormatter
from numpy.typing import ArrayLike

from sayso.guard.calibration import Floats
from sayso.guard.formatting import format_percent
from sayso.guard.metrics._statistics import (
    DEFAULT_BIN_COUNT,
    assign_bins,
    compute_binomial_bounds,
    compute_effective_sample_size,
)
from sayso.guard.metrics.curves import cost_curve, costs_per_call, risk_coverage
from sayso.guard.metrics.predictions import Predictions
from sayso.guard.metrics.scores import reliability
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Costs

_TEXT_COLOR, _GREY, _BLUE, _RED, _GREEN = "#374151", "#8b93a1", "#3b82f6", "#e5534b", "#16a34a"
_THEME_CSS = f"svg{{color:{_TEXT_COLOR}}}@media(prefers-color-scheme:dark){{svg{{color:#d1d5db}}}}"
_RC_PARAMS: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _TEXT_COLOR),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _GREY,
    "grid.alpha": 0.2,
    "font.size": 10,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "sayso",
    "text.parse_math": False,
}
_MAX_POINTS = 600
_RC_PARAMS_LOCK = threading.Lock()


def reliability_plot(data: Predictions, bins: int = DEFAULT_BIN_COUNT) -> str:
    """Return an SVG reliability diagram, with 95% intervals, above a histogram of `p_allow`."""
    reliability_bins, bin_indices = reliability(data, bins), assign_bins(data, bins)
    counts = [
        compute_effective_sample_size(data.where(bin_indices == i)) for i in np.unique(bin_indices)
    ]
    x, y = np.array([(b.p_allow, min(b.allowed, 1)) for b in reliability_bins]).T
    low, high = np.array(
        [compute_binomial_bounds(*pair, 0.025) for pair in zip(y, counts, strict=True)]
    ).T
    with _create_figure(5.0, 4.4) as figure:
        diagram, histogram = figure.subplots(2, sharex=True, height_ratios=(3.2, 1))
        diagram.plot([0, 1], [0, 1], "--", color=_GREY, lw=1, label="honest")
        diagram.vlines(x, low, high, color=_BLUE, alpha=0.35, lw=3)
        diagram.plot(x, y, "o-", color=_BLUE, ms=4, label="observed")
        diagram.set(ylabel="Share allowed", xlim=(-0.02, 1.02), ylim=(-0.03, 1.03))
        diagram.legend(loc="upper left")
        bin_centers = [(b.low + b.high) / 2 for b in reliability_bins]
        histogram.bar(
            bin_centers, [b.n for b in reliability_bins], 0.9 / bins, color=_BLUE, alpha=0.6
        )
        histogram.set(xlabel="p_allow", ylabel="Calls")
        return _render_svg(figure)


def risk_coverage_plot(data: Predictions, policy: Policy | None = None) -> str:
    """Return an SVG of the risk-coverage curve, with the limit and act threshold of `policy`."""
    policy, curve = policy or Policy(), risk_coverage(data)
    limit, act = policy.get_wrong_act_limit(""), policy.costs.thresholds.act
    with _create_figure(5.0, 4.4) as figure:
        axes = figure.subplots()
        _draw_downsampled_curve(axes, curve.coverage, curve.risk)
        axes.axhline(limit, ls="--", color=_RED, lw=1, label=f"limit, {format_percent(limit)}")
        if point_count := np.count_nonzero(curve.threshold >= act):
            point = curve.coverage[point_count - 1], curve.risk[point_count - 1]
            axes.plot(*point, "o", color=_GREEN, clip_on=False, label=f"acting at {act:.4g}")
        y_max = max(2 * limit, 1.08 * curve.risk[curve.coverage >= 0.02].max()) or 0.05
        axes.set(xlabel="Calls that act", ylabel="Wrong acts", xlim=(0, 1), ylim=(0, y_max))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper left")
        return _render_svg(figure)


def cost_plot(data: Predictions, costs: Costs | None = None) -> str:
    """Return an SVG of the cost per call against the act threshold, on a log-odds axis."""
    costs = costs or Costs()
    threshold, cost = cost_curve(data, costs)
    baselines, act = costs_per_call(data, Policy(costs=costs)), costs.thresholds.act
    ticks = [0.01, 0.1, 0.5, 0.9, 0.99, 0.999]
    with _create_figure(5.0, 4.4) as figure:
        axes = figure.subplots()
        _draw_downsampled_curve(axes, np.clip(threshold, 1e-6, 1 - 1e-6), cost)
        axes.axhline(baselines.always_ask, ls="--", color=_RED, lw=1, label="always ask")
        axes.axhline(baselines.oracle, ls=":", color=_GREY, label="oracle")
        act_marker = float(np.clip(act, ticks[0], 0.9995))
        axes.axvline(act_marker, color=_GREEN, lw=1, label=f"acting at {act:.4g}")
        axes.set_xscale("logit")
        axes.xaxis.set(major_locator=FixedLocator(ticks), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
        y_max = 1.6 * max(baselines.always_ask, baselines.guard) or 1
        axes.set(xlabel="Threshold for acting", ylabel="Cost per call")
        axes.set(xlim=(ticks[0], 0.9995), ylim=(0, y_max))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
        return _render_svg(figure)


def interruptions_plot(
    *streams: ArrayLike, marks: Mapping[str, Sequence[int]] | None = None
) -> str:
    """Draw the moving average of the fraction of calls that needed a review.

    Args:
        *streams: For each line, one boolean for each call, oldest first: whether it was reviewed.
        marks: The call numbers to mark, under the keys "certified" and "withdrawn".

    Returns:
        The SVG document.
    """
    with _create_figure(7.5, 3.2) as figure:
        axes = figure.subplots()
        for is_reviewed in map(np.asarray, streams):
            ends = np.arange(1, len(is_reviewed) + 1)
            starts = np.maximum(0, ends - max(20, len(is_reviewed) // 25))
            total = np.concatenate([[0], np.cumsum(is_reviewed)])
            review_rate = (total[ends] - total[starts]) / (ends - starts)
            _draw_downsampled_curve(
                axes, ends.astype(float), review_rate, alpha=1 if len(streams) == 1 else 0.45
            )
        for kind, colour in (("certified", _GREEN), ("withdrawn", _RED)):
            if call_numbers := (marks or {}).get(kind):
                axes.vlines(call_numbers, 0, 1.04, colour, "dashed", lw=1, label=kind)
                axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
        axes.set(xlabel="Calls", ylabel="Put to a person", xlim=(0, None), ylim=(0, 1.04))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return _render_svg(figure)


def _draw_downsampled_curve(axes: Axes, x: Floats, y: Floats, alpha: float = 1) -> None:
    indices = np.unique(np.linspace(0, len(x) - 1, min(len(x), _MAX_POINTS)).round().astype(int))
    axes.plot(x[indices], y[indices], color=_BLUE, alpha=alpha, marker="." if len(x) < 20 else "")


@contextmanager
def _create_figure(width: float, height: float) -> Iterator[Figure]:
    # Matplotlib's settings are process-wide, and the web server plots from several threads.
    with _RC_PARAMS_LOCK, matplotlib.rc_context(_RC_PARAMS):
        yield Figure(figsize=(width, height), layout="constrained")


def _render_svg(figure: Figure) -> str:
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", transparent=True, metadata=metadata)
    svg = buffer.getvalue()
    svg = svg[svg.index("<svg") :].replace(_TEXT_COLOR, "currentColor")
    return svg.replace("</style>", f"{_THEME_CSS}</style>", 1)
