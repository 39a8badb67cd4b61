"""Phrase lookup by document, and BM25 search."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.lm._arguments import find_character_start
from sayso.lm._corpus.corpus import Corpus
from sayso.lm._index.index import Index
from sayso.lm.errors import InfinigramError
from sayso.lm.types import Hit, Ints, Place, Text

MAX_PHRASES = 10_000
SNIPPET_MARGIN = 100
_FRAGMENT = re.compile(rb"(?=([^\x80-\xbf]...[\x80-\xbf]*))")  # 4 bytes, in whole characters
_FRAGMENTS_WEIGHT = 2
_STOP_TERM_MIN_COUNT = 50_000
_SNIPPET_PHRASES = 12
_K1, _B = 1.2, 0.75  # BM25 term saturation and length normalisation


@dataclass(frozen=True)
class Postings:
    """The documents that contain a phrase, in order, with its count and first offset in each."""

    documents: Ints
    counts: Ints
    first_offsets: Ints


def build_postings(index: Index, phrase: bytes) -> Postings:
    chunks = []
    for documents, starts in index.iter_occurrences(phrase):
        boundaries = _find_run_boundaries(documents)
        chunks.append(
            (documents[boundaries[:-1]], boundaries[1:] - boundaries[:-1], starts[boundaries[:-1]])
        )
    if len(chunks) == 1:
        return Postings(*chunks[0])
    # Merge the entries of a document that appears in several chunks.
    table = np.concatenate([np.empty((3, 0), np.int64), *chunks], axis=1)
    table = table[:, np.lexsort((table[2], table[0]))]
    run_starts = _find_run_boundaries(table[0])[:-1]
    counts = np.add.reduceat(table[1], run_starts)
    return Postings(table[0, run_starts], counts, table[2, run_starts])


def _find_run_boundaries(numbers: Ints) -> Ints:
    """Return the start of each run of equal `numbers`, followed by `len(numbers)`."""
    changes = np.ones(len(numbers) + 1, bool)
    changes[1:-1] = numbers[1:] != numbers[:-1]
    return changes.nonzero()[0]


def find_first_place_per_document(corpus: Corpus, phrase: bytes, limit: int) -> list[Place]:
    """Return the first occurrence of the normalised `phrase` in up to `limit` documents."""
    if not limit:
        return []
    postings = build_postings(corpus.originals, phrase)
    first_offsets = zip(
        postings.documents[:limit].tolist(), postings.first_offsets[:limit].tolist(), strict=True
    )
    return [
        Place(
            number,
            corpus.get_document_name(number),
            *corpus.get_original_span(number, offset, offset + len(phrase)),
        )
        for number, offset in first_offsets
    ]


def normalise_clauses(
    corpus: Corpus, clauses: Sequence[Text | Sequence[Text]]
) -> list[list[bytes]]:
    groups = [[clause] if isinstance(clause, str | bytes) else clause for clause in clauses]
    phrases = [[corpus.normalise(phrase) for phrase in group] for group in groups]
    if not all(group and all(group) for group in phrases):
        raise InfinigramError("a search cannot have an empty phrase")
    return phrases


def extract_weighted_terms(index: Index, text: bytes) -> dict[bytes, float]:
    """Return weights for the words of `text` and their 4-byte fragments.

    Fragments match inflected and misspelled words in any language.
    """
    weights: dict[bytes, float] = defaultdict(float)
    for word in dict.fromkeys(re.findall(r"\w+", text.decode("utf-8", "ignore"))):
        fragments = _FRAGMENT.findall(f" {word} ".encode())
        weights[word.encode()] += 1
        for fragment in fragments:
            weights[fragment] += _FRAGMENTS_WEIGHT / len(fragments)
    term_counts = dict(zip(weights, index.count_batch(list(weights)).tolist(), strict=True))
    # Very frequent terms are slow to list and uninformative. Drop them unless no term is rarer.
    max_count = max(
        _STOP_TERM_MIN_COUNT, 2 * len(index), min(filter(None, term_counts.values()), default=0)
    )
    return {term: weight for term, weight in weights.items() if 0 < term_counts[term] <= max_count}


def search_documents(
    corpus: Corpus, clauses: list[list[bytes]], optional_terms: Mapping[bytes, float], limit: int
) -> list[Hit]:
    """Rank the documents that satisfy all `clauses` by BM25, counting `optional_terms` too."""
    index = corpus.originals
    weights = {**optional_terms, **{phrase: 1.0 for clause in clauses for phrase in clause}}
    if len(weights) > MAX_PHRASES:
        raise InfinigramError(f"a search allows {MAX_PHRASES:,} phrases; got {len(weights):,}")
    scores, idf_weights, documents_by_phrase = np.zeros(len(index)), {}, {}
    for phrase, weight in weights.items():
        postings = build_postings(index, phrase)
        if document_frequency := len(postings.documents):
            idf_weights[phrase] = weight * np.log1p(
                (len(index) - document_frequency + 0.5) / (document_frequency + 0.5)
            )
            relative_length = index.document_lengths[postings.documents] * len(index) / index.size
            saturation = postings.counts + _K1 * (1 - _B + _B * relative_length)
            scores[postings.documents] += (
                idf_weights[phrase] * postings.counts * (_K1 + 1) / saturation
            )
        documents_by_phrase[phrase] = postings.documents
    for clause in clauses:
        satisfied = np.zeros(len(index), bool)
        for phrase in clause:
            satisfied[documents_by_phrase[phrase]] = True
        scores *= satisfied
    matching = np.flatnonzero(scores)
    best = matching[np.argsort(-scores[matching], kind="stable")[:limit]]
    return [
        _build_hit(corpus, number, float(scores[number]), idf_weights) for number in best.tolist()
    ]


def _build_hit(
    corpus: Corpus, document: int, score: float, idf_weights: Mapping[bytes, float]
) -> Hit:
    shard, number = corpus.originals.locate_document(document)
    start, end = corpus.get_original_span(
        document, *_find_snippet_span(shard.get_indexed_text(number), idf_weights)
    )
    snippet = decode_excerpt(
        corpus.get_original_text(document), start - SNIPPET_MARGIN, end + SNIPPET_MARGIN
    )
    return Hit(document, corpus.get_document_name(document), start, end, score, snippet)


def _find_snippet_span(text: memoryview, idf_weights: Mapping[bytes, float]) -> tuple[int, int]:
    """Return the occurrence with the highest weight of distinct phrases within SNIPPET_MARGIN."""
    data, occurrences = bytes(text), {}
    for phrase in sorted(idf_weights, key=idf_weights.__getitem__, reverse=True):
        starts = [data.find(phrase)]
        while starts[-1] >= 0:
            starts.append(data.find(phrase, starts[-1] + max(len(phrase), SNIPPET_MARGIN // 4)))
        if len(starts) > 1:
            occurrences[phrase] = np.array(starts[:-1])
        if len(occurrences) == _SNIPPET_PHRASES:
            break
    if not occurrences:
        raise InfinigramError("the index is damaged: rows do not match the text. Rebuild it")
    anchors = np.concatenate(list(occurrences.values()))
    sizes = np.repeat(
        [len(p) for p in occurrences], [len(starts) for starts in occurrences.values()]
    )
    anchor_scores = np.zeros(len(anchors))
    for phrase, offsets in occurrences.items():
        before = np.searchsorted(offsets, anchors - SNIPPET_MARGIN)
        after = np.searchsorted(offsets, anchors + SNIPPET_MARGIN - len(phrase), side="right")
        anchor_scores += idf_weights[phrase] * (after > before) / np.log(2 + len(offsets))
    best = int(np.argmax(anchor_scores))
    return int(anchors[best]), int(anchors[best] + sizes[best])


def decode_excerpt(text: bytes | memoryview, start: int, end: int) -> str:
    """Decode text[start:end], with both offsets moved back to character boundaries."""
    span = text[find_character_start(text, max(start, 0)) : find_character_start(text, end)]
    return bytes(span).decode("utf-8", "replace")
