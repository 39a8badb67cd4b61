"""Information-theoretic measures. 0 · log 0 is taken as 0."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sayso.lm.errors import InfinigramError
from sayso.lm.types import Floats


def cross_entropy(p: ArrayLike, q: ArrayLike, *, base: float = math.e) -> float:
    """Compute H(P, Q) = −Σ P log Q.

    Args:
        p: The reference distribution.
        q: The model distribution.
        base: The base of the logarithm. The default gives nats.

    Returns:
        The cross-entropy. It is infinite if `q` is 0 where `p` is positive.

    Raises:
        InfinigramError: `p` or `q` is not a distribution, or their shapes differ.
    """
    reference, model = _validate_distribution("p", p), _validate_distribution("q", q)
    if reference.shape != model.shape:
        raise InfinigramError(f"p has {reference.size} outcomes and q has {model.size}")
    with np.errstate(divide="ignore"):
        return float(0.0 - reference[reference > 0] @ np.log(model[reference > 0]) / math.log(base))


def entropy(p: ArrayLike, *, base: float = math.e) -> float:
    """Compute H(P) = −Σ P log P.

    Args:
        p: The distribution.
        base: The base of the logarithm. The default gives nats.

    Returns:
        The entropy.

    Raises:
        InfinigramError: `p` is not a distribution.
    """
    return cross_entropy(p, p, base=base)


def kl_divergence(p: ArrayLike, q: ArrayLike, *, base: float = math.e) -> float:
    """Compute KL(P ‖ Q) = H(P, Q) − H(P).

    Args:
        p: The reference distribution.
        q: The model distribution.
        base: The base of the logarithm. The default gives nats.

    Returns:
        The Kullback-Leibler divergence.

    Raises:
        InfinigramError: `p` or `q` is not a distribution, or their shapes differ.
    """
    return max(cross_entropy(p, q, base=base) - entropy(p, base=base), 0.0)


def bits_per_byte(logprobs: ArrayLike) -> float:
    """Compute a text's cross-entropy from its log-probabilities.

    Args:
        logprobs: The natural-log probability of each byte.

    Returns:
        The mean of −log₂ P.

    Raises:
        InfinigramError: `logprobs` is empty.
    """
    if not np.size(logprobs):
        raise InfinigramError("bits per byte is undefined for an empty text")
    return float(-np.asarray(logprobs, np.float64).mean() / math.log(2))


def perplexity(logprobs: ArrayLike) -> float:
    """Compute a text's perplexity from its log-probabilities.

    Args:
        logprobs: The natural-log probability of each byte.

    Returns:
        2 to the power of `bits_per_byte`.

    Raises:
        InfinigramError: `logprobs` is empty.
    """
    return float(np.exp2(bits_per_byte(logprobs)))


def _validate_distribution(name: str, values: ArrayLike) -> Floats:
    array = np.asarray(values, np.float64)
    if not (np.all(array >= 0) and math.isclose(array.sum(), 1, abs_tol=1e-6)):
        raise InfinigramError(f"{name} must be probabilities that sum to 1")
    return array
