"""Smoothing methods, which turn the counts of a back-off chain into nonzero probabilities.

Each method splits a level's probability mass between its own counts and the next shorter suffix.
The empty suffix backs off to the uniform distribution.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self, override

import numpy as np

from sayso.lm._arguments import require_at_least
from sayso.lm._index.index import BackoffChains
from sayso.lm._kernels.backoff import DEPTH, N1, N3_PLUS, TOTAL
from sayso.lm.smoothing import _discounting
from sayso.lm.smoothing._discounting import DiscountTable, TuningSample
from sayso.lm.types import Floats, Ints

_UNIFORM = 1 / 256
DEFAULT_PARAMETERS = json.loads(Path(__file__).with_name("tuned.json").read_text(encoding="utf-8"))

# Lower edges of the suffix-length bins. Suffixes in one bin share their discounts.
_DEPTH_BINS = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 64, 128])
_GAP_BINS = np.array([2, 4, 10])
_TABLE_SHAPE = 2, len(_DEPTH_BINS), len(_GAP_BINS) + 1, 2
# Short matches in held-out text are mostly out of domain, so an unbounded strength would learn to
# ignore their counts. A short prompt must still be predicted from its counts.
_MAX_STRENGTH = 1


class Smoothing(ABC):
    """The base class of the smoothing methods."""

    uses_continuation_counts: ClassVar[bool] = False  # at all but the longest suffix

    def compute_probabilities(self, chains: BackoffChains) -> Floats:
        """Smooth the counts of back-off chains.

        Args:
            chains: The chains, with the counts of one byte or of all 256.

        Returns:
            One row for each chain, with the probability of each counted byte.
        """
        return _discounting.interpolate_chains(chains, *self._split_mass(chains), _UNIFORM)

    @abstractmethod
    def _split_mass(self, chains: BackoffChains) -> tuple[Floats, Floats]:
        """Return each level's retained probabilities and back-off weight."""

    @abstractmethod
    def tuned(self, chunks: Sequence[BackoffChains]) -> Self:
        """Fit the method's parameters by maximum likelihood.

        Args:
            chunks: The back-off chains of the held-out text.

        Returns:
            A copy with the fitted parameters.
        """


def _fit_smoothing_parameter(
    factory: Callable[[float], Smoothing], chunks: Sequence[BackoffChains]
) -> float:
    from scipy.optimize import minimize_scalar

    def compute_loss(exponent: float) -> float:
        method = factory(10**exponent)
        return -sum(float(np.log(method.compute_probabilities(chunk)).sum()) for chunk in chunks)

    return float(10 ** minimize_scalar(compute_loss, bounds=(-6, 3), method="bounded").x)


@dataclass(frozen=True)
class AddK(Smoothing):
    """Add-k smoothing after the longest suffix: (count + k) / (total + 256 k).

    Attributes:
        k: The pseudocount, at least 1e-12.
    """

    k: float = DEFAULT_PARAMETERS["k"]

    def __post_init__(self) -> None:
        require_at_least("k", self.k, 1e-12)

    def _split_mass(self, chains: BackoffChains) -> tuple[Floats, Floats]:
        longest = _build_longest_level_mask(chains)
        mass = chains.levels[:, TOTAL] + 256 * self.k
        retained: Floats = (chains.counts * longest[:, None]) / mass[:, None]
        return retained, np.where(longest, 256 * self.k / mass, 1.0)

    @override
    def tuned(self, chunks: Sequence[BackoffChains]) -> Self:
        return replace(self, k=_fit_smoothing_parameter(AddK, chunks))


@dataclass(frozen=True)
class WittenBell(Smoothing):
    """Interpolated Witten-Bell smoothing.

    Attributes:
        escape: The back-off pseudocount for each distinct next byte. The textbook value is 1.
    """

    escape: float = DEFAULT_PARAMETERS["escape"]

    def __post_init__(self) -> None:
        require_at_least("escape", self.escape, 1e-12)

    def _split_mass(self, chains: BackoffChains) -> tuple[Floats, Floats]:
        backoff = self.escape * np.maximum(chains.levels[:, N1 : N3_PLUS + 1].sum(axis=1), 1)
        mass = chains.levels[:, TOTAL] + backoff
        return chains.counts / mass[:, None], backoff / mass

    @override
    def tuned(self, chunks: Sequence[BackoffChains]) -> Self:
        return replace(self, escape=_fit_smoothing_parameter(WittenBell, chunks))


@dataclass(frozen=True, repr=False)
class KneserNey(Smoothing):
    """Interpolated modified Kneser-Ney smoothing of unbounded order.

    Attributes:
        table: Rows of three discounts and a strength. A suffix's row depends on whether it is the
            longest, its length, the gap to the next shorter suffix, and whether only one byte
            follows it.
    """

    uses_continuation_counts: ClassVar[bool] = True
    table: DiscountTable = field(default_factory=lambda: DEFAULT_PARAMETERS["kneser_ney"])

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "table", _discounting.validate_table(self.table, math.prod(_TABLE_SHAPE))
        )

    def __repr__(self) -> str:
        return "KneserNey()"

    def _split_mass(self, chains: BackoffChains) -> tuple[Floats, Floats]:
        return _discounting.split_probability_mass(
            _discounting.table_to_array(self.table)[self._select_table_rows(chains)], chains
        )

    @override
    def tuned(self, chunks: Sequence[BackoffChains]) -> Self:
        samples = [
            TuningSample(chunk, self._select_table_rows(chunk), _UNIFORM) for chunk in chunks
        ]
        return replace(
            self, table=_discounting.fit_discount_table(self.table, samples, _MAX_STRENGTH)
        )

    def _select_table_rows(self, chains: BackoffChains) -> Ints:
        depths = chains.levels[:, DEPTH]
        features = (
            _build_longest_level_mask(chains),
            np.searchsorted(_DEPTH_BINS, depths, side="right") - 1,
            np.searchsorted(_GAP_BINS, depths - np.append(depths[1:], 0), side="right"),
            chains.levels[:, N1 : N3_PLUS + 1].sum(axis=1) == 1,
        )
        return np.asarray(np.ravel_multi_index(features, _TABLE_SHAPE))


def _build_longest_level_mask(chains: BackoffChains) -> Ints:
    longest = np.zeros(len(chains.levels), np.int64)
    longest[chains.starts] = 1
    return longest


SMOOTHING_METHODS: dict[str, type[Smoothing]] = {
    "kneser-ney": KneserNey,
    "witten-bell": WittenBell,
    "add-k": AddK,
}
