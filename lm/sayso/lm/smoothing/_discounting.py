"""Interpolated absolute discounting, and the fitting of its parameters.

With discounts D₁, D₂, D₃ for counts of 1, 2 and more, and a strength θ (Pitman-Yor's):
P(a) = (count(a) − D + (θ + Σ D) · P_shorter(a)) / (total + θ).
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sayso.lm._index.index import BackoffChains
from sayso.lm._kernels.backoff import N1, N3_PLUS, TOTAL
from sayso.lm.errors import InfinigramError
from sayso.lm.types import Floats, Ints

type DiscountTable = tuple[tuple[float, ...], ...]  # rows of (D₁, D₂, D₃, θ)

_MIN_PROBABILITY = 1e-12  # floor, so that a long chain cannot underflow to zero
MAX_STRENGTH = 1e5
_MIN_PARAMETER, _MAX_PARAMETERS = 0.01, np.array([1, 2, 3, MAX_STRENGTH])
_PRIOR_PRECISION = 1.0  # of the Gaussian prior that keeps rarely used rows near their start


def _to_table(rows: Iterable[Iterable[float]]) -> DiscountTable:
    return tuple(tuple(map(float, row)) for row in rows)


@lru_cache(maxsize=16)
def table_to_array(table: DiscountTable) -> Floats:
    return np.array(table)


def validate_table(rows: Iterable[Iterable[float]], row_count: int) -> DiscountTable:
    table = _to_table(rows)
    has_valid_shape = len(table) == row_count and all(len(row) == 4 for row in table)
    if not has_valid_shape or not np.all(
        (table_to_array(table) > 0) & (table_to_array(table) <= _MAX_PARAMETERS)
    ):
        raise InfinigramError(
            f"`table` must have {row_count} rows of 4 positive numbers, at most 1, 2, 3 and 1e5"
        )
    return table


def split_probability_mass(parameters: Floats, chains: BackoffChains) -> tuple[Floats, Floats]:
    """Return each level's discounted probabilities and back-off weight, given its table row."""
    counts, count_of_counts = chains.counts, chains.levels[:, N1 : N3_PLUS + 1]
    mass = chains.levels[:, TOTAL] + parameters[:, 3]
    discount = np.take_along_axis(parameters, counts.clip(1, 3) - 1, axis=1)
    retained = np.where(counts > 0, counts - discount, 0) / mass[:, None]
    return retained, ((parameters[:, :3] * count_of_counts).sum(axis=1) + parameters[:, 3]) / mass


def _compute_level_weights(chains: BackoffChains, backoff: Floats) -> Floats:
    """Return, for each level, the product of the back-off weights of the longer suffixes."""
    logs = np.log(backoff)
    cumulative = np.cumsum(logs) - logs
    return np.asarray(np.exp(cumulative - cumulative[chains.starts][chains.chain_ids]))


def interpolate_chains(
    chains: BackoffChains, retained: Floats, backoff: Floats, base: Floats | float
) -> Floats:
    """Return each chain's interpolated probabilities, with `base` as the lowest order."""
    remainder = np.multiply.reduceat(backoff, chains.starts)[:, None]
    mixed = (
        np.add.reduceat(retained * _compute_level_weights(chains, backoff)[:, None], chains.starts)
        + remainder * base
    )
    return np.asarray(mixed * (1 - 256 * _MIN_PROBABILITY) + _MIN_PROBABILITY)


class TuningSample(NamedTuple):
    """The chains of held-out bytes, each level's table row, and the lowest-order probabilities."""

    chains: BackoffChains
    rows: Ints
    base: Floats | float


def fit_discount_table(
    table: DiscountTable, samples: Sequence[TuningSample], max_strength: float
) -> DiscountTable:
    """Return the table that maximises the likelihood of `samples`, starting from `table`."""
    from scipy.optimize import Bounds, minimize

    # Keep each discount below its count, so that seen bytes stay likelier than unseen ones.
    start, upper_bounds = np.log(table_to_array(table)), [*0.99 * _MAX_PARAMETERS[:3], max_strength]
    # Observation counts differ by orders of magnitude, so precondition each row by its count.
    observation_counts = sum(np.bincount(sample.rows, minlength=len(table)) for sample in samples)
    scale = np.sqrt(1 + np.asarray(observation_counts) / 100)[:, None]

    def compute_loss(flat: Floats) -> tuple[float, Floats]:
        logs = flat.reshape(start.shape) / scale
        value = _PRIOR_PRECISION * ((logs - start) ** 2).sum() / 2
        gradient = _PRIOR_PRECISION * (logs - start)
        for sample in samples:
            likelihood, slope = _compute_log_likelihood_and_gradient(np.exp(logs), sample)
            value, gradient = value - likelihood, gradient - slope * np.exp(logs)
        return float(value), (gradient / scale).ravel()

    bounds = Bounds(
        (np.log([_MIN_PARAMETER] * 4) * scale).ravel(), (np.log(upper_bounds) * scale).ravel()
    )
    initial = np.clip((start * scale).ravel(), bounds.lb, bounds.ub)
    result = minimize(
        compute_loss, initial, jac=True, bounds=bounds, tol=1e-5, options={"maxiter": 80}
    )
    return _to_table(np.minimum(np.exp(result.x.reshape(start.shape) / scale), upper_bounds))


def _compute_log_likelihood_and_gradient(
    table: Floats, sample: TuningSample
) -> tuple[float, Floats]:
    """Return the log-likelihood of `sample`, and its gradient with respect to `table`."""
    chains, rows, base = sample
    parameters = table[rows]
    retained, backoff = split_probability_mass(parameters, chains)
    likelihood = interpolate_chains(chains, retained, backoff, base)[:, 0]
    # Split each byte's probability into the shares from each level and from the levels below it.
    weight = _compute_level_weights(chains, backoff) / likelihood[chains.chain_ids]
    level_share = weight * retained[:, 0]
    cumulative_share = np.cumsum(level_share)
    lower_share = np.maximum(
        1 - cumulative_share + (cumulative_share - level_share)[chains.starts][chains.chain_ids], 0
    )
    mass = chains.levels[:, TOTAL] + parameters[:, 3]
    share_per_backoff, count_class = lower_share / backoff, np.minimum(chains.counts[:, 0], 3)
    slopes = [
        share_per_backoff * chains.levels[:, N1 + k] - weight * (count_class == k + 1)
        for k in range(3)
    ]
    slopes.append(share_per_backoff - lower_share - level_share)
    gradient = np.stack([np.bincount(rows, s / mass, len(table)) for s in slopes], axis=1)
    return float(np.log(likelihood).sum()), gradient.astype(np.float64)
