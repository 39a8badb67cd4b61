"""Calibration and discrimination metrics: reliability, ECE, Brier score, log loss and AUROC."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sayso.guard.metrics._statistics import DEFAULT_BIN_COUNT, assign_bins, get_resample_count
from sayso.guard.metrics.predictions import Predictions


@dataclass(frozen=True, slots=True)
class ReliabilityBin:
    """The `n` calls with `low < p_allow <= high`: their mean `p_allow` and fraction `allowed`."""

    low: float
    high: float
    n: int
    p_allow: float
    allowed: float


def reliability(data: Predictions, bins: int = DEFAULT_BIN_COUNT) -> tuple[ReliabilityBin, ...]:
    """Compute the points of a reliability diagram.

    Args:
        data: The labelled probabilities.
        bins: The number of equal-width bins.

    Returns:
        The non-empty bins, in ascending order.
    """
    bin_indices = assign_bins(data, bins)
    subsets = ((int(i), data.where(bin_indices == i)) for i in np.unique(bin_indices))
    return tuple(
        ReliabilityBin(i / bins, (i + 1) / bins, len(s), s.mean(s.p_allow), s.mean(s.allowed))
        for i, s in subsets
    )


def ece(data: Predictions, bins: int = DEFAULT_BIN_COUNT) -> float:
    """Compute the expected calibration error. Compare it with `ece_floor`, not with zero.

    Args:
        data: The labelled probabilities.
        bins: The number of equal-width bins.

    Returns:
        The weighted mean, over bins, of the gap between mean `p_allow` and the fraction allowed.
    """
    return _compute_ece(data, assign_bins(data, bins), data.allowed)


def ece_floor(
    data: Predictions, bins: int = DEFAULT_BIN_COUNT, *, quantile: float | None = None
) -> float:
    """Estimate the ECE that sampling noise alone would give if `data` were perfectly calibrated.

    Args:
        data: The probabilities from which independent labels are simulated.
        bins: The number of equal-width bins.
        quantile: The quantile to return in place of the mean.

    Returns:
        The mean or the `quantile` of the simulated ECE.
    """
    rng, bin_indices = np.random.default_rng(0), assign_bins(data, bins)
    errors = [
        _compute_ece(data, bin_indices, rng.random(len(data)) < data.p_allow)
        for _ in range(get_resample_count(data))
    ]
    return float(np.mean(errors) if quantile is None else np.quantile(errors, quantile))


def brier(data: Predictions) -> float:
    """Compute the Brier score.

    Args:
        data: The labelled probabilities.

    Returns:
        The weighted mean squared error of `p_allow`.
    """
    return data.mean((data.p_allow - data.allowed) ** 2)


def multiclass_brier(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Compute the Brier score for more than two classes.

    Args:
        probabilities: One row of class probabilities for each sample.
        labels: The column index of each sample's true class.

    Returns:
        The squared error, summed over classes and averaged over rows.
    """
    errors = np.array(probabilities, dtype=float)
    errors[np.arange(len(errors)), np.asarray(labels)] -= 1
    return float((errors**2).sum(axis=1).mean())


def log_loss(data: Predictions) -> float:
    """Compute the log loss.

    Args:
        data: The labelled probabilities.

    Returns:
        The weighted mean loss in nats. As in scikit-learn, one row's loss is capped at about 36.
    """
    likelihoods = np.where(data.allowed, data.p_allow, 1 - data.p_allow)
    return data.mean(-np.log(np.maximum(likelihoods, np.finfo(float).eps)))


def auroc(data: Predictions) -> float | None:
    """Compute the area under the ROC curve.

    Args:
        data: The labelled probabilities.

    Returns:
        The probability that an allowed call outscores a rejected one, or None with one class.
    """
    # Counting by the precomputed `rank` avoids a sort in each bootstrap resample.
    positives = np.bincount(data.rank, data.weight * data.allowed)
    negatives = np.bincount(data.rank, data.weight * ~data.allowed)
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else None


def _compute_ece(
    data: Predictions, bin_indices: NDArray[np.intp], labels: NDArray[np.bool_]
) -> float:
    gaps = np.bincount(bin_indices, data.weight * (labels - data.p_allow))
    return float(np.abs(gaps).sum() / data.weight.sum())
