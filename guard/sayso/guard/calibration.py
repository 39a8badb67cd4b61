"""Platt, isotonic and temperature calibration.

Each calibrator serializes to JSON and predicts with numpy alone. Only `fit` needs scipy.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from sayso.guard.base_model import FrozenModel
from sayso.guard.errors import InputError

Floats = NDArray[np.float64]


def sigmoid(logits: ArrayLike) -> Floats:
    """Convert log-odds to probabilities, elementwise and without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0.0, -np.asarray(logits, dtype=float))))


def logit(probabilities: ArrayLike) -> Floats:
    """Convert probabilities to log-odds, clipped to be finite at 0 and 1."""
    p = np.clip(np.asarray(probabilities, dtype=float), 1e-12, 1 - 1e-12)
    return np.asarray(np.log(p) - np.log1p(-p))


def softmax(logits: ArrayLike) -> Floats:
    """Convert class logits to probabilities that sum to 1 along the last axis."""
    return np.exp(_compute_log_softmax(np.asarray(logits, dtype=float)))


def fit_logistic_regression(
    design: Floats,
    targets: Floats,
    weights: Floats,
    prior: ArrayLike = 0.0,
    penalty: ArrayLike = 0.0,
    bounds: Sequence[tuple[float | None, float | None]] | None = None,
) -> Floats:
    """Fit a logistic regression with soft targets, a Gaussian prior and bounded coefficients.

    Args:
        design: One row for each sample. No intercept column is added.
        targets: The target probability of each sample.
        weights: The weight of each sample.
        prior: The prior mean of the coefficients.
        penalty: The L2 penalty on each coefficient's distance from `prior`.
        bounds: The minimum and maximum of each coefficient; None is unbounded.

    Returns:
        One coefficient for each column of `design`.
    """
    from scipy.optimize import minimize

    prior_mean = np.zeros(design.shape[1]) + np.asarray(prior)

    def compute_loss_and_gradient(coefficients: Floats) -> tuple[float, Floats]:
        log_odds, deviation = design @ coefficients, coefficients - prior_mean
        prior_gradient = np.asarray(penalty) * deviation
        log_loss = weights @ (np.logaddexp(0, log_odds) - targets * log_odds)
        gradient = (weights * (sigmoid(log_odds) - targets)) @ design
        return log_loss + prior_gradient @ deviation / 2, gradient + prior_gradient

    result = minimize(
        compute_loss_and_gradient, prior_mean, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12
    )
    return np.asarray(result.x)


class Platt(FrozenModel):
    """Platt scaling: `sigmoid(slope * score + intercept)`."""

    slope: float = 1.0
    intercept: float = 0.0

    @classmethod
    def fit(cls, scores: ArrayLike, allowed: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Fit to Platt's smoothed targets, which are finite for separable or one-class labels.

        Args:
            scores: Log-odds or margins, not probabilities.
            allowed: The binary label of each score.
            weights: The inverse of each label's sampling probability.

        Returns:
            The fitted calibrator.

        Raises:
            InputError: The arrays are empty, differ in length or contain an invalid value.
        """
        x, y, w = _validate_and_normalize_samples(scores, allowed, weights)
        positives, negatives = y.sum(), (1 - y).sum()
        targets = np.where(y == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        if not positives or not negatives or np.ptp(x) == 0:
            return cls(slope=0.0, intercept=float(logit(np.average(targets, weights=w))))
        mean, std = x.mean(), x.std()
        design = np.column_stack([(x - mean) / std, np.ones(len(x))])
        slope, intercept = fit_logistic_regression(design, targets, w).tolist()
        return cls(slope=slope / std, intercept=intercept - slope / std * mean)

    def __call__(self, scores: ArrayLike) -> Floats:
        """Return the calibrated probability of each of `scores`, on the scale that was fitted."""
        return sigmoid(self.slope * np.asarray(scores, dtype=float) + self.intercept)


class Isotonic(FrozenModel):
    """A non-decreasing piecewise linear map from `scores` to `probabilities`."""

    scores: tuple[float, ...]
    probabilities: tuple[float, ...]

    @classmethod
    def fit(cls, scores: ArrayLike, allowed: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Fit an isotonic regression. It needs about 1,000 labels.

        Args:
            scores: Scores on any scale that increases with the probability.
            allowed: The binary label of each score.
            weights: The inverse of each label's sampling probability.

        Returns:
            The fitted calibrator.

        Raises:
            InputError: The arrays are empty, differ in length or contain an invalid value.
        """
        from scipy.optimize import isotonic_regression

        x, y, w = _validate_and_normalize_samples(scores, allowed, weights)
        x, y, w = x[w > 0], y[w > 0], w[w > 0]
        x, tie_indices = np.unique(x, return_inverse=True)
        tie_weights = np.bincount(tie_indices, w)
        result = isotonic_regression(
            np.bincount(tie_indices, w * y) / tie_weights, weights=tie_weights
        )
        # Interpolation needs only the first and last point of each constant block.
        knots = np.union1d(result.blocks[:-1], result.blocks[1:] - 1)
        return cls(scores=x[knots].tolist(), probabilities=result.x[knots].tolist())

    def __call__(self, scores: ArrayLike) -> Floats:
        """Return the calibrated probability of each of `scores`, on the scale that was fitted."""
        return np.asarray(np.interp(np.asarray(scores, float), self.scores, self.probabilities))


class Temperature(FrozenModel):
    """Temperature scaling: logits are divided by `temperature`, so the top class is unchanged."""

    temperature: float = Field(default=1.0, gt=0)

    @classmethod
    def fit(cls, logits: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Find the temperature that minimizes the log loss.

        Args:
            logits: A vector of log-odds, or a matrix with a row of class logits for each sample.
            labels: Binary labels for a vector, or column indices for a matrix.
            weights: The inverse of each label's sampling probability.

        Returns:
            The fitted calibrator.

        Raises:
            InputError: The arrays are empty, differ in length or contain an invalid value.
        """
        from scipy.optimize import minimize_scalar

        z, y, w = _validate_and_normalize_samples(logits, labels, weights, allow_matrix=True)
        if z.ndim == 1:
            z = np.column_stack([np.zeros_like(z), z])
        label_cells = np.arange(len(z)), y.astype(int)

        def compute_log_loss(log_temperature: float) -> float:
            return -float(w @ _compute_log_softmax(z / np.exp(log_temperature))[label_cells])

        result = minimize_scalar(compute_log_loss, bounds=(-10, 10), method="bounded")
        return cls(temperature=float(np.exp(result.x)))

    def __call__(self, logits: ArrayLike) -> Floats:
        """Return calibrated probabilities for a vector of log-odds or a matrix of class logits."""
        z = np.asarray(logits, dtype=float) / self.temperature
        return softmax(z) if z.ndim == 2 else sigmoid(z)


def _compute_log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _validate_and_normalize_samples(
    scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None, *, allow_matrix: bool = False
) -> tuple[Floats, Floats, Floats]:
    """Return the inputs as float arrays, with `weights` scaled to a mean of 1."""
    x, y = np.asarray(scores, dtype=float), np.asarray(labels, dtype=float)
    w = np.ones(y.shape) if weights is None else np.asarray(weights, dtype=float)
    if x.ndim not in ((1, 2) if allow_matrix else (1,)) or not x.shape[:1] == y.shape == w.shape:
        raise InputError(
            "calibration `scores`, `labels` and `weights` must be vectors of equal length; "
            f"got shapes {x.shape}, {y.shape} and {w.shape}"
        )
    if not len(x) or not np.isfinite(x).all():
        raise InputError("calibration `scores` must be non-empty and finite")
    class_count = x.shape[1] if x.ndim == 2 else 2
    if not np.isin(y, np.arange(class_count)).all():
        raise InputError(f"calibration `labels` must be integers from 0 to {class_count - 1}")
    if not (np.isfinite(w).all() and w.min() >= 0 and w.any()):
        raise InputError("calibration `weights` must be finite, non-negative and not all zero")
    return x, y, w / w.mean()
