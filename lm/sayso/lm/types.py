"""Type aliases, documents and query results."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Text = str | bytes
type Ints = NDArray[np.int64]
type Floats = NDArray[np.float64]


class Document(NamedTuple):
    """A text, with the name that results show as its source."""

    name: str
    text: Text


type Documents = Text | Mapping[str, Text] | Iterable[Text | Document]


class Suffix(NamedTuple):
    """A result of `Infinigram.longest_suffix`.

    Attributes:
        length: The suffix's length in normalised bytes.
        occurrences: Its count in the corpus.
    """

    length: int
    occurrences: int


@dataclass(frozen=True)
class Scores:
    """Unsmoothed statistics for each byte of a text.

    Attributes:
        context: The length of the context used: the longest suffix that has a next byte.
        total: The number of occurrences of that context that have a next byte.
        count: The number of those followed by the text's byte.
        match: The length of the longest match that ends with the byte.
    """

    context: Ints
    total: Ints
    count: Ints
    match: Ints

    @property
    def probability(self) -> Floats:
        """count / total, and NaN where a fixed-length context never occurs."""
        with np.errstate(invalid="ignore"):
            return self.count / self.total


@dataclass(frozen=True)
class Place:
    """A byte span of a document's original text.

    Attributes:
        document: The document's number.
        source: The document's name.
        start: The offset of the first byte.
        end: The offset after the last byte.
    """

    document: int
    source: str
    start: int
    end: int


@dataclass(frozen=True)
class Hit(Place):
    """A search result, located at the document's best matching phrase.

    Attributes:
        score: The document's BM25 score.
        snippet: The text around the span.
    """

    score: float
    snippet: str


@dataclass(frozen=True)
class Span:
    """A maximal span of a text that occurs in the corpus: one more byte on either side does not.

    Attributes:
        start: The offset of the first byte in the text.
        end: The offset after the last byte.
        text: The span's bytes.
        count: The number of occurrences in the corpus.
        sources: The first occurrence in each of the first documents that contain it.
    """

    start: int
    end: int
    text: bytes
    count: int
    sources: tuple[Place, ...]


@dataclass(frozen=True)
class Attribution:
    """The result of `Infinigram.attribute`.

    Attributes:
        spans: The maximal spans, in order. Adjacent spans may overlap.
        coverage: The fraction of the text's bytes that are in a span.
    """

    spans: tuple[Span, ...]
    coverage: float


class Neighbour(NamedTuple):
    """A result of `Infinigram.nearest`.

    Attributes:
        text: A string that occurs in the corpus.
        distance: Its Levenshtein distance from the query, in bytes.
        occurrences: Its count in the corpus.
    """

    text: bytes
    distance: int
    occurrences: int
