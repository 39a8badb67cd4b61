"""Finds the spans of a text that occur in the corpus."""

import numpy as np

from sayso.lm._corpus.corpus import Corpus
from sayso.lm._corpus.offset_map import OffsetMap
from sayso.lm._queries.search import find_first_place_per_document
from sayso.lm.errors import InfinigramError
from sayso.lm.types import Attribution, Span

MAX_SPAN_BYTES = 1_000_000_000


def attribute_text(corpus: Corpus, text: bytes, min_length: int, max_sources: int) -> Attribution:
    normalised = corpus.normalise(text)
    match_lengths = corpus.originals.score_text(normalised, len(normalised)).match
    is_maximal = np.diff(match_lengths, append=0) <= 0
    ends = np.flatnonzero((match_lengths >= min_length) & is_maximal) + 1
    if (total := int(match_lengths[ends - 1].sum())) > MAX_SPAN_BYTES:
        raise InfinigramError(
            f"the overlapping spans of `text` total {total:,} bytes, over the "
            f"limit of {MAX_SPAN_BYTES:,}: attribute it in pieces, or use `scores`"
        )
    offset_map = OffsetMap(text, corpus.normal_form)
    spans, lookups, covered_bytes, previous_end = [], {}, 0, 0
    for end, length in zip(ends.tolist(), match_lengths[ends - 1].tolist(), strict=True):
        phrase = normalised[end - length : end]
        if phrase not in lookups:
            places = tuple(find_first_place_per_document(corpus, phrase, max_sources))
            lookups[phrase] = corpus.originals.count_occurrences(phrase), places
        start, end = offset_map.map_span_to_original(end - length, end)
        spans.append(Span(start, end, text[start:end], *lookups[phrase]))
        covered_bytes, previous_end = covered_bytes + end - max(start, previous_end), end
    return Attribution(tuple(spans), covered_bytes / len(text) if text else 0.0)
