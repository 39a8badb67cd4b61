"""Implements the corpus tools: search, count, complete and check a quotation."""

import string
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from sayso.lm import Infinigram, Place, Projection

_MAX_QUOTE_CHARACTERS = 600
_MAX_SOURCES = 3
_MAX_LISTED_ITEMS = 5
_CONTINUATION_BYTES = 8

_Phrase = Annotated[str, Field(min_length=1, max_length=500)]
_Quotation = Annotated[str, Field(min_length=1, max_length=4000)]


class CorpusToolkit:
    """Each public method is a tool. Its docstring is sent to the model."""

    def __init__(self, lm: Infinigram, projection: Projection | None) -> None:
        self._lm, self._projection = lm, projection

    def search_documents(
        self,
        query: _Phrase,
        must_contain: Annotated[list[_Phrase], Field(max_length=8)] | None = None,
        limit: Annotated[int, Field(ge=1, le=10)] = 5,
    ) -> str:
        """Search the user's documents. Gives the best passages, each with its source.

        Args:
            query: A question, or some words.
            must_contain: Phrases that a document must all hold.
            limit: The most documents to give.
        """
        for lm, text in self._iter_index_query_pairs(query):
            if hits := lm.search(*must_contain or (), about=text, limit=limit):
                return "\n\n".join(
                    _format_citation(lm, hit, bytes_before=150, bytes_after=350) for hit in hits
                )
        return "No document matches." + self._format_nearest_match(query)

    def count_phrase(self, phrase: _Phrase) -> str:
        """Count how often a phrase occurs in the user's documents, also inside longer words.

        Args:
            phrase: The phrase to count.
        """
        lm, text, note = self._find_first_matching_query(phrase)
        documents, counts = lm.document_counts(text)
        if not len(documents):
            return "It occurs 0 times." + self._format_nearest_match(phrase)
        top_indices = (-counts).argsort(kind="stable")[:_MAX_LISTED_ITEMS]
        lines = [
            f"[{_decode_and_truncate(lm.name(documents[i]))}] {counts[i]}" for i in top_indices
        ]
        total = f"{note}Occurrences: {counts.sum()}. Documents: {len(documents)}. Most in:"
        return "\n".join([total, *lines])

    def complete_phrase(self, beginning: _Phrase) -> str:
        """Show how the user's documents go on after a phrase, with sources.

        Args:
            beginning: The words to continue.
        """
        lm, text, note = self._find_first_matching_query(beginning)
        normalised = lm.normalise(text)
        suffix = normalised[len(normalised) - lm.match_length(normalised) :]
        if len(suffix) < min(len(normalised), 8):
            return "The documents do not continue this phrase." + self._format_nearest_match(
                beginning
            )
        if suffix != normalised:
            note += f'Only the ending "{_decode_and_truncate(suffix)}" is continued. '
        continuations = _find_continuations(lm, suffix)
        passages = [
            _format_citation(lm, location, bytes_after=160)
            for continuation in continuations
            for location in lm.find(continuation, 1)
        ]
        total = lm.next_counts(suffix).sum()
        return "\n\n".join([f"{note}Continuations: {total}. The commonest:", *passages])

    def check_quotation(self, quotation: _Quotation) -> str:
        """Check whether a quotation is really in the user's documents, and where.

        Args:
            quotation: The quoted words, without quotation marks.
        """
        lm, text = self._lm, quotation.strip() or quotation
        if locations := lm.find(text, _MAX_SOURCES):
            is_exact = any(lm.excerpt(location) == text for location in locations)
            summary = (
                "Found exactly." if is_exact else "Found, but for case, spacing or Unicode form."
            )
            if _occurs_only_inside_words(lm, lm.normalise(text)):
                summary = "Not found as quoted: it begins or ends inside a longer word or number."
            return "\n\n".join(
                [summary, *(_format_citation(lm, location, 40, 40) for location in locations)]
            )
        attribution = lm.attribute(text, min_length=12, sources=1)
        longest = sorted(attribution.spans, key=lambda span: span.start - span.end)[
            :_MAX_LISTED_ITEMS
        ]
        percent = int(100 * attribution.coverage)
        summary = f"Not found as quoted. Pieces that occur cover {percent}% of it."
        citations = [
            _format_citation(lm, location, 40, 40) for span in longest for location in span.sources
        ]
        return "\n\n".join([summary + self._format_nearest_match(text), *dict.fromkeys(citations)])

    def _iter_index_query_pairs(self, phrase: str) -> Iterator[tuple[Infinigram, bytes]]:
        """Yield (index, query) pairs: `phrase` itself, then in the variants, then projected."""
        views = [self._lm, self._lm.with_variants()] if self._lm.augmentation else [self._lm]
        yield from ((lm, phrase.encode()) for lm in views)
        if self._projection:
            projected = self._projection(phrase, self._lm)
            yield from ((lm, text) for text in projected if text for lm in views)

    def _find_first_matching_query(self, phrase: str) -> tuple[Infinigram, bytes, str]:
        """Return the first lookup that matches, with a note for the model if it is a fallback."""
        for number, (lm, text) in enumerate(self._iter_index_query_pairs(phrase)):
            if lm.count(text):
                scope = "" if lm is self._lm else " in variants of the documents"
                note = f'Not found as written. This is for "{_decode_and_truncate(text)}"{scope}. '
                return lm, text, note if number else ""
        return self._lm, phrase.encode(), ""

    def _format_nearest_match(self, phrase: str) -> str:
        if len(phrase) > 1000:
            return ""
        nearest_matches = self._lm.nearest(phrase, min(len(phrase) // 5, 2))
        if not nearest_matches or not nearest_matches[0].distance:
            return ""
        locations = self._lm.find(nearest_matches[0].text, 1)
        return "".join(
            f" The nearest is {_format_citation(self._lm, p, 20, 20)}" for p in locations
        )


def _find_continuations(lm: Infinigram, text: bytes) -> list[bytes]:
    """Return the most frequent extensions of `text`, by beam search over exact counts."""
    beam = [(lm.count(text), text)]
    for _ in range(_CONTINUATION_BYTES):
        candidates = []
        for count, continuation in beam:
            counts = lm.next_counts(continuation, n=len(continuation) + 1)
            following = [
                (int(counts[byte]), continuation + bytes([byte])) for byte in counts.nonzero()[0]
            ]
            candidates += following or [(count, continuation)]
        beam = sorted(candidates, key=lambda entry: -entry[0])[:_MAX_SOURCES]
    return [continuation for _, continuation in beam]


def _occurs_only_inside_words(lm: Infinigram, text: bytes) -> bool:
    """Return whether every occurrence is in a longer token, as "$20" is in "$200" or "$20,000"."""

    def list_word_extensions(edge: bytes, backwards: bool) -> list[bytes]:
        extensions = [char.encode() for char in string.ascii_letters + string.digits]
        if edge.isdigit():
            extensions += [f"{mark}{digit}".encode() for mark in ".," for digit in string.digits]
        distinct = {lm.normalise(part[::-1] if backwards else part) for part in extensions}
        return list(distinct) if edge.isalnum() else []

    prefixes, suffixes = (
        list_word_extensions(text[:1], True),
        list_word_extensions(text[-1:], False),
    )
    extended_once = [
        *(prefix + text for prefix in prefixes),
        *(text + suffix for suffix in suffixes),
    ]
    extended_twice = [
        prefix + text + suffix
        for prefix in prefixes
        if lm.count(prefix + text)
        for suffix in suffixes
    ]
    return bool(
        lm.count_batch(extended_once).sum() - lm.count_batch(extended_twice).sum() == lm.count(text)
    )


def _format_citation(
    lm: Infinigram, location: Place, bytes_before: int = 0, bytes_after: int = 0
) -> str:
    excerpt = _decode_and_truncate(lm.excerpt(location, bytes_before, bytes_after))
    return f"[{_decode_and_truncate(location.source)}, line {lm.line(location)}] {excerpt}"


def _decode_and_truncate(text: str | bytes) -> str:
    decoded = text.decode("utf-8", "replace") if isinstance(text, bytes) else text
    return (
        decoded if len(decoded) <= _MAX_QUOTE_CHARACTERS else decoded[:_MAX_QUOTE_CHARACTERS] + "…"
    )
