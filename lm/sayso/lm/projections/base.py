"""Projections, which rewrite a context before lookup, and their operators."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, override

import numpy as np

from sayso.lm._arguments import normalise_weights, require_at_least, to_bytes, validate_max_distance
from sayso.lm.errors import InfinigramError
from sayso.lm.types import Document, Neighbour, Text


class QueryableCorpus(Protocol):
    """The `Infinigram` methods that the built-in projections call."""

    def count(self, query: Text) -> int:
        """Count the occurrences of `query`, as `Infinigram.count` does."""

    def nearest(self, query: Text, max_distance: int = 2) -> list[Neighbour]:
        """Match `query` within `max_distance` edits, as `Infinigram.nearest` does."""

    def documents(self) -> Iterator[Document]:
        """See `Infinigram.documents`."""


class Projection(ABC):
    """A rewrite of a context. A subclass implements `project`.

    `a >> b` applies `a` and then `b`. `a | b` gives the results of both.
    """

    @abstractmethod
    def project(self, context: bytes, corpus: QueryableCorpus) -> bytes:
        """Rewrite a context.

        Args:
            context: The context to rewrite.
            corpus: The index that the projection may query.

        Returns:
            The rewritten context, or the first if there are several.
        """

    def project_all(self, context: bytes, corpus: QueryableCorpus) -> tuple[bytes, ...]:
        """Rewrite a context in every way that the projection defines.

        Args:
            context: The context to rewrite.
            corpus: The index that the projection may query.

        Returns:
            The distinct rewritten contexts.
        """
        return (self.project(context, corpus),)

    def __call__(self, context: Text, corpus: QueryableCorpus) -> tuple[bytes, ...]:
        """Run `project_all` on a `str` or `bytes` context.

        Args:
            context: The context to rewrite.
            corpus: The index that the projection may query.

        Returns:
            The distinct rewritten contexts.
        """
        return self.project_all(to_bytes(context), corpus)

    def __rshift__(self, other: Projection) -> Projection:
        return _Sequential(self, other)

    def __or__(self, other: Projection) -> Projection:
        return _Parallel(self, other)


class _Composite(Projection):
    @override
    def project(self, context: bytes, corpus: QueryableCorpus) -> bytes:
        return self.project_all(context, corpus)[0]


@dataclass(frozen=True)
class _Sequential(_Composite):
    first: Projection
    second: Projection

    @override
    def project_all(self, context: bytes, corpus: QueryableCorpus) -> tuple[bytes, ...]:
        intermediates = self.first(context, corpus)
        return tuple(
            dict.fromkeys(result for x in intermediates for result in self.second(x, corpus))
        )


@dataclass(frozen=True)
class _Parallel(_Composite):
    left: Projection
    right: Projection

    @override
    def project_all(self, context: bytes, corpus: QueryableCorpus) -> tuple[bytes, ...]:
        return tuple(dict.fromkeys(self.left(context, corpus) + self.right(context, corpus)))


@dataclass(frozen=True)
class Choice(_Composite):
    """Applies one projection, drawn at random.

    The draw depends only on `seed` and the context, so prediction and scoring agree in any thread
    or order.

    Attributes:
        projections: The candidates.
        weights: One nonnegative weight for each candidate. Equal by default.
        seed: The random seed.
    """

    projections: Sequence[Projection]
    weights: Sequence[float] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        normalise_weights(self.weights, len(self.projections))

    @override
    def project_all(self, context: bytes, corpus: QueryableCorpus) -> tuple[bytes, ...]:
        digest = hashlib.sha256(b"%d " % self.seed + context).digest()
        thresholds = np.cumsum(normalise_weights(self.weights, len(self.projections)))[:-1]
        index = np.searchsorted(thresholds, int.from_bytes(digest[:6]) / 2**48, side="right")
        return self.projections[int(index)](context, corpus)


@dataclass(frozen=True)
class Switch(_Composite):
    """Applies the projection that `choose` returns for each context."""

    choose: Callable[[bytes], Projection]

    @override
    def project_all(self, context: bytes, corpus: QueryableCorpus) -> tuple[bytes, ...]:
        return self.choose(context)(context, corpus)


@dataclass(frozen=True)
class Identity(Projection):
    """Returns the context unchanged."""

    @override
    def project(self, context: bytes, corpus: QueryableCorpus) -> bytes:
        return context


@dataclass(frozen=True)
class Recency(Projection):
    """Keeps the last `length` bytes of the context."""

    length: int

    def __post_init__(self) -> None:
        require_at_least("length", self.length, 0)

    @classmethod
    def by_decay(cls, decay: float, threshold: float) -> Recency:
        """Derive the length from an exponential decay.

        Args:
            decay: The weight ratio of consecutive bytes.
            threshold: The weight that a byte must exceed.

        Returns:
            `Recency(k)` for the largest k with decay^k > threshold.

        Raises:
            InfinigramError: `decay` or `threshold` is not strictly between 0 and 1.
        """
        if not (0 < decay < 1 and 0 < threshold < 1):
            raise InfinigramError(
                f"decay and threshold must lie between 0 and 1, not {decay} and {threshold}"
            )
        length = math.ceil(math.log(threshold, decay))
        while decay**length <= threshold:
            length -= 1
        return cls(length)

    @override
    def project(self, context: bytes, corpus: QueryableCorpus) -> bytes:
        return context[max(len(context) - self.length, 0) :]


@dataclass(frozen=True)
class EditDistance(Projection):
    """Replaces the end of the context with the nearest corpus string, if there is one.

    Ties go to the most frequent string.

    Attributes:
        max_distance: The maximum number of byte edits, from 0 to 4.
        window: The number of trailing bytes to correct.
    """

    max_distance: int = 2
    window: int = 32

    def __post_init__(self) -> None:
        validate_max_distance(self.max_distance)
        require_at_least("window", self.window, 1)

    @override
    def project(self, context: bytes, corpus: QueryableCorpus) -> bytes:
        neighbours = corpus.nearest(context[-self.window :], self.max_distance)
        if neighbours and neighbours[0].distance:
            return context[: -self.window] + neighbours[0].text
        return context
