"""The exact queries of `Infinigram`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sayso.lm._arguments import require_at_least, to_bytes
from sayso.lm._corpus.corpus import Corpus
from sayso.lm._queries import attribution, edit_distance, search
from sayso.lm.errors import InfinigramError
from sayso.lm.types import (
    Attribution,
    Document,
    Floats,
    Hit,
    Ints,
    Neighbour,
    Place,
    Scores,
    Suffix,
    Text,
)


class ExactQueries:
    """Unsmoothed queries. Each converts its text to the index's normal form first."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._index = corpus.originals
        self._is_unnormalised = corpus.normal_form is None

    def __len__(self) -> int:
        """The number of documents."""
        return len(self._index)

    @property
    def size(self) -> int:
        """The number of bytes indexed."""
        return self._index.size

    def document(self, number: int) -> Document:
        """Read a document.

        Args:
            number: The document's number, from 0 in insertion order.

        Returns:
            Its name and original bytes.

        Raises:
            InfinigramError: `number` is out of range.
        """
        return Document(
            self._corpus.get_document_name(number), bytes(self._corpus.get_original_text(number))
        )

    def documents(self) -> Iterator[Document]:
        """Return an iterator over all documents, in insertion order."""
        return map(self.document, range(len(self)))

    def name(self, number: int) -> str:
        """Read a document's name.

        Args:
            number: The document's number, from 0 in insertion order.

        Returns:
            The name, or "document N" if it has none.

        Raises:
            InfinigramError: `number` is out of range.
        """
        return self._corpus.get_document_name(number)

    def line(self, place: Place) -> int:
        """Find the line on which a span starts.

        Args:
            place: A result of `find`, `search` or `attribute`.

        Returns:
            The line number, from 1.
        """
        return bytes(self._corpus.get_original_text(place.document)[: place.start]).count(b"\n") + 1

    def excerpt(self, place: Place, before: int = 0, after: int = 0) -> str:
        """Read the original text of a span.

        Args:
            place: A result of `find`, `search` or `attribute`.
            before: The number of preceding bytes to include.
            after: The number of following bytes to include.

        Returns:
            The text, cut at character boundaries.
        """
        text = self._corpus.get_original_text(place.document)
        return search.decode_excerpt(text, place.start - before, place.end + after)

    def normalise(self, text: Text) -> bytes:
        """Apply the index's normal form, if it has one.

        Args:
            text: The text to normalise.

        Returns:
            The bytes that a query for `text` looks up.
        """
        return (
            text if self._is_unnormalised and type(text) is bytes else self._corpus.normalise(text)
        )

    def count(self, query: Text) -> int:
        """Count a string.

        Args:
            query: The string to look up.

        Returns:
            The number of occurrences, including overlaps. For an empty `query`, `size`.
        """
        return self._index.count_occurrences(self.normalise(query))

    def count_batch(self, queries: Iterable[Text]) -> Ints:
        """Run `count` on each query, faster than a loop.

        Args:
            queries: The strings to look up.

        Returns:
            One count for each query.
        """
        return self._index.count_batch(self._normalise_batch(queries))

    def longest_suffix(self, context: Text) -> Suffix:
        """Find the longest suffix of a context that occurs in the corpus.

        Args:
            context: The preceding text.

        Returns:
            Its length and count.
        """
        return self.longest_suffix_batch([context])[0]

    def longest_suffix_batch(self, contexts: Iterable[Text]) -> list[Suffix]:
        """Run `longest_suffix` on each context.

        Args:
            contexts: The contexts.

        Returns:
            One result for each context.
        """
        ranges = self._index.find_longest_suffix_ranges(self._normalise_batch(contexts))
        lengths = ranges[:, :, 0].max(axis=1, initial=0)
        sizes = (ranges[:, :, 2] - ranges[:, :, 1]) * (ranges[:, :, 0] == lengths[:, None])
        counts = np.where(lengths > 0, sizes.sum(axis=1), self.size)
        return list(map(Suffix, lengths.tolist(), counts.tolist(), strict=True))

    def next_counts(self, context: Text, n: int | None = None) -> Ints:
        """Count the bytes after the longest suffix of a context that has a next byte.

        Args:
            context: The preceding text.
            n: If set, use exactly the last n − 1 bytes of context.

        Returns:
            256 counts. With `n`, all are zero if the context never has a next byte.
        """
        if n is None:
            return self._index.count_next_bytes(self.normalise(context))[0]
        return np.asarray(self.next_counts_batch([context], n)[0])

    def next_counts_batch(self, contexts: Iterable[Text], n: int | None = None) -> Ints:
        """Run `next_counts` on each context.

        Args:
            contexts: The contexts.
            n: If set, use exactly the last n − 1 bytes of context.

        Returns:
            An array with one row of 256 counts for each context.
        """
        texts = self._normalise_batch(contexts)
        if n is None:
            return self._index.count_next_bytes_batch(texts, 0)
        require_at_least("n", n, 1)
        return self._index.count_next_bytes_batch(
            [t[max(len(t) - n + 1, 0) :] for t in texts], n - 1
        )

    def probability(self, context: Text, byte: int, n: int | None = None) -> float:
        """Compute the unsmoothed probability of a next byte.

        Args:
            context: The preceding text.
            byte: The next byte, from 0 to 255.
            n: If set, use exactly the last n − 1 bytes of context.

        Returns:
            Its fraction of `next_counts`, or NaN if all counts are zero.
        """
        return float(self.probability_batch([context], [byte], n)[0])

    def probability_batch(
        self, contexts: Iterable[Text], following: Sequence[int], n: int | None = None
    ) -> Floats:
        """Run `probability` on each context.

        Args:
            contexts: The contexts.
            following: The next byte for each context.
            n: If set, use exactly the last n − 1 bytes of context.

        Returns:
            One probability for each context.

        Raises:
            InfinigramError: `following` has the wrong length, or a value outside 0 to 255.
        """
        counts = self.next_counts_batch(contexts, n)
        if len(following) != len(counts) or any(byte not in range(256) for byte in following):
            raise InfinigramError(
                "expected one next byte for each context, as an int from 0 to 255"
            )
        with np.errstate(invalid="ignore"):
            return np.asarray(counts[range(len(counts)), list(following)] / counts.sum(axis=1))

    def scores(self, text: Text, n: int | None = None) -> Scores:
        """Compute unsmoothed statistics for every byte of a text in one pass.

        Args:
            text: The text to score.
            n: If set, use exactly the last n − 1 bytes of context.

        Returns:
            Arrays with one entry for each byte of the normalised text.
        """
        data = self.normalise(text)
        if n is None:
            return self._index.score_text(data, len(data))
        require_at_least("n", n, 1)
        scores = self._index.score_text(data, min(n - 1, len(data)))
        has_full_context = scores.context == n - 1
        return replace(
            scores, total=scores.total * has_full_context, count=scores.count * has_full_context
        )

    def scores_batch(self, texts: Iterable[Text], n: int | None = None) -> list[Scores]:
        """Run `scores` on each text.

        Args:
            texts: The texts.
            n: If set, use exactly the last n − 1 bytes of context.

        Returns:
            One result for each text.
        """
        return [self.scores(text, n) for text in texts]

    def document_counts(self, phrase: Text) -> tuple[Ints, Ints]:
        """Count a phrase in each document.

        Args:
            phrase: A nonempty string.

        Returns:
            The ascending numbers of the documents that contain it, and its count in each.
        """
        postings = search.build_postings(self._index, self._normalise_phrase(phrase))
        return postings.documents, postings.counts

    def find(self, phrase: Text, limit: int = 10) -> list[Place]:
        """Locate a phrase.

        Args:
            phrase: A nonempty string.
            limit: The maximum number of documents.

        Returns:
            Its first occurrence in each of the first `limit` documents that contain it.
        """
        require_at_least("limit", limit, 0)
        return search.find_first_place_per_document(
            self._corpus, self._normalise_phrase(phrase), limit
        )

    def search(
        self, *clauses: Text | Sequence[Text], about: Text = b"", limit: int = 10
    ) -> list[Hit]:
        """Rank the documents that satisfy every clause by BM25.

        Args:
            *clauses: Each is a phrase, or a list of alternative phrases.
            about: Free text whose words raise a document's rank but are not required.
            limit: The maximum number of documents.

        Returns:
            The hits, best first.

        Raises:
            InfinigramError: A phrase is empty, or there are over 10,000 phrases.
        """
        require_at_least("limit", limit, 0)
        optional_terms = search.extract_weighted_terms(self._index, self.normalise(about))
        return search.search_documents(
            self._corpus, search.normalise_clauses(self._corpus, clauses), optional_terms, limit
        )

    def search_batch(
        self, queries: Iterable[Sequence[Text | Sequence[Text]]], limit: int = 10
    ) -> list[list[Hit]]:
        """Run `search` on each query.

        Args:
            queries: Each is a list of clauses, or one phrase.
            limit: The maximum number of documents.

        Returns:
            One list of hits for each query.
        """
        clause_lists = ([query] if isinstance(query, str | bytes) else query for query in queries)
        return [self.search(*clauses, limit=limit) for clauses in clause_lists]

    def attribute(self, text: Text, min_length: int = 16, sources: int = 3) -> Attribution:
        """Find the maximal spans of a text that occur in the corpus.

        Args:
            text: The text to attribute.
            min_length: The minimum span length in bytes.
            sources: The maximum number of sources for each span.

        Returns:
            The spans, and the fraction of `text` that they cover.

        Raises:
            InfinigramError: The spans total over 1 GB.
        """
        require_at_least("min_length", min_length, 1)
        require_at_least("sources", sources, 0)
        return attribution.attribute_text(self._corpus, to_bytes(text), min_length, sources)

    def attribute_batch(
        self, texts: Iterable[Text], min_length: int = 16, sources: int = 3
    ) -> list[Attribution]:
        """Run `attribute` on each text.

        Args:
            texts: The texts.
            min_length: The minimum span length in bytes.
            sources: The maximum number of sources for each span.

        Returns:
            One result for each text.
        """
        return [self.attribute(text, min_length, sources) for text in texts]

    def nearest(self, query: Text, max_distance: int = 2) -> list[Neighbour]:
        """Find all corpus strings at the minimum edit distance from a query.

        Args:
            query: The string to look up.
            max_distance: The maximum number of byte insertions, deletions and substitutions.

        Returns:
            The strings, most frequent first. Empty if none is within `max_distance`.

        Raises:
            InfinigramError: `max_distance` is not 0 to 4, or `query` is over 10,000 bytes.
        """
        return edit_distance.find_nearest_strings(self._index, self.normalise(query), max_distance)

    def _normalise_phrase(self, phrase: Text) -> bytes:
        return search.normalise_clauses(self._corpus, [phrase])[0][0]

    def _normalise_batch(self, texts: Iterable[Text]) -> list[bytes]:
        if isinstance(texts, str | bytes):
            raise InfinigramError("a batch must be a list of texts, not a single text")
        batch: list[Any] = list(texts)
        if self._is_unnormalised and set(map(type, batch)) == {bytes}:
            return batch
        return list(map(self._corpus.normalise, batch))
