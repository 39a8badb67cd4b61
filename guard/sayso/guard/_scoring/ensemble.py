"""The stacked model that combines log-odds, precedent match lengths and signals into `p_allow`."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import Field

from sayso.guard.base_model import FrozenModel
from sayso.guard.calibration import Floats, Platt, fit_logistic_regression, sigmoid

# Inputs: the noisy-AND and additive log-odds, then the log of the longest match among allowed
# and among rejected calls, then whether the call is verified. The bounds fix the sign of each
# slope, however few labels there are.
_SLOPE_BOUNDS = [(0, None), (0, None), (0, None), (None, 0), (0, None)]
_SLOPE_PRIOR = np.array([0.5, 0.0, 0.0, 0.0, 2.0])
_SLOPE_PENALTIES = [20, 20, 2, 2, 0.5]
_KNOT_COUNT = 6
_CLIP_SHARPNESS = 2


class SignalCurve(FrozenModel):
    """A piecewise linear map from a signal's reading to log-odds, constant beyond its ends."""

    readings: tuple[float, ...]
    effects: tuple[float, ...]
    is_required: bool = Field(alias="always")  # every training example had a reading


class Ensemble(FrozenModel):
    """Logistic regression on out-of-fold scores. The field aliases are the stored keys.

    `prior_share` scales the assumed cost of a failed check. It falls as refusals accumulate.
    """

    slopes: tuple[float, ...] = (0, 0, 0, 0, 0)  # format 1 has the first four
    intercept: float = 0
    curves: dict[str, SignalCurve] = Field(default_factory=dict)
    prior_share: float = Field(default=0, exclude_if=lambda value: not value)
    max_log_odds: float = Field(default=30, alias="most")

    @classmethod
    def fit(
        cls,
        inputs: Floats,
        signals: Sequence[Mapping[str, float]],
        labels: Floats,
        weights: Floats,
        damped_weights: Floats,
    ) -> Self:
        """Fit the coefficients with `damped_weights`, then calibrate them with `weights`."""
        names = sorted({name for readings in signals for name in readings})
        columns = [np.array([readings.get(name, np.nan) for readings in signals]) for name in names]
        knots = [_choose_knots(column) for column in columns]
        design = np.column_stack([inputs, *map(_build_spline_basis, columns, knots, strict=True)])
        coefficients = _fit_coefficients(design - design.mean(axis=0), labels, damped_weights)
        platt = Platt.fit(design @ coefficients, labels, weights)
        if platt.slope < 0:
            platt = Platt.fit(np.zeros(len(labels)), labels, weights)
        boundaries = np.cumsum([len(_SLOPE_BOUNDS), *map(len, knots)])[:-1]
        slopes, *effects = np.split(coefficients * platt.slope, boundaries)
        curves = {
            name: SignalCurve(
                readings=x.tolist(), effects=y.tolist(), always=not np.isnan(column).any()
            )
            for name, column, x, y in zip(names, columns, knots, effects, strict=True)
        }
        return cls(slopes=slopes.tolist(), intercept=platt.intercept, curves=curves)

    def compute_signal_effects(self, signals: Mapping[str, float]) -> dict[str, float]:
        """Return the log-odds contribution of each signal that has a curve and a reading."""
        return {
            name: float(np.interp(signals[name], curve.readings, curve.effects))
            for name, curve in self.curves.items()
            if name in signals
        }

    def predict_probability(
        self, inputs: Floats, signals: Mapping[str, float], penalty: float
    ) -> float:
        """`penalty` is subtracted from the log-odds after they are clipped."""
        signal_effect = sum(self.compute_signal_effects(signals).values())
        log_odds = (inputs * self.slopes).sum() + self.intercept + signal_effect
        # A soft clip preserves the order of scores, and barely changes those far from the limit.
        excess = np.array([log_odds, -log_odds]) - self.max_log_odds
        above, below = np.logaddexp(0, _CLIP_SHARPNESS * excess)
        return float(sigmoid(log_odds - (above - below) / _CLIP_SHARPNESS - penalty))


def _choose_knots(readings: Floats) -> Floats:
    readings, levels = readings[~np.isnan(readings)], np.linspace(0, 1, _KNOT_COUNT)
    knots = np.quantile(readings, levels, method="nearest")
    if len(np.unique(knots)) == _KNOT_COUNT:
        return np.asarray(knots)
    # With ties, add quantiles of the distinct readings so that a rare reading gets a knot.
    return np.unique([knots, np.quantile(np.unique(readings), levels, method="nearest")])


def _build_spline_basis(readings: Floats, knots: Floats) -> Floats:
    """Return one linear B-spline column for each knot, with zeros where a reading is NaN."""
    basis = np.column_stack([np.interp(readings, knots, unit) for unit in np.eye(len(knots))])
    return np.where(np.isnan(readings)[:, None], 0.0, basis)


def _fit_coefficients(design: Floats, labels: Floats, weights: Floats) -> Floats:
    spline_count = design.shape[1] - len(_SLOPE_BOUNDS)
    design = np.column_stack([design, np.ones(len(design))])
    prior = np.concatenate([_SLOPE_PRIOR, np.zeros(spline_count + 1)])
    penalty = [*_SLOPE_PENALTIES, *[0.3] * spline_count, 0.01]
    bounds = [*_SLOPE_BOUNDS, *[(None, None)] * (spline_count + 1)]
    return fit_logistic_regression(design, labels, weights, prior, penalty, bounds)[:-1]
