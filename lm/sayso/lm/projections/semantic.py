"""Projects a context onto the corpus passage with the most similar embedding."""

import re
import threading
from collections import deque
from collections.abc import Iterator
from typing import Protocol, override
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sayso.lm._arguments import require_at_least, to_bytes
from sayso.lm.errors import InfinigramError
from sayso.lm.projections.base import Projection, QueryableCorpus

_BATCH_SIZE = 256
_WORD = re.compile(rb"\S+")
_SENTENCE_END = re.compile(rb"(?<=[.!?])\s+(?=\S)|\n\s*\n\s*(?=\S)")
_Vectors = NDArray[np.float32]


class _Embeddings(Protocol):
    """The methods of LangChain's `Embeddings` that `Semantic` calls."""

    def embed_documents(self, texts: list[str]) -> list[list[float]]: ...
    def embed_query(self, text: str) -> list[float]: ...


class Semantic(Projection):
    """Replaces a context with the corpus's nearest passage by cosine similarity.

    A passage is a sentence prefix that ends at a word. Corpus passages are embedded once, on first
    use. The context is unchanged if the corpus contains its last passage or its vector is zero.

    Args:
        embeddings: An object with LangChain's `embed_documents` and `embed_query`.
        words: The maximum number of trailing words in a passage.
        min_similarity: The similarity below which the context is unchanged.
        max_passages: The number of corpus passages above which projecting raises `InfinigramError`.
    """

    def __init__(
        self,
        embeddings: _Embeddings,
        *,
        words: int = 12,
        min_similarity: float = 0.5,
        max_passages: int = 200_000,
    ) -> None:
        require_at_least("words", words, 1)
        require_at_least("min_similarity", min_similarity, -1)
        self._embeddings, self._max_words = embeddings, words
        self._min_similarity, self._max_passages = min_similarity, max_passages
        self._vectors_by_corpus: WeakKeyDictionary[QueryableCorpus, tuple[list[bytes], _Vectors]]
        self._vectors_by_corpus, self._lock = WeakKeyDictionary(), threading.Lock()

    @override
    def project(self, context: bytes, corpus: QueryableCorpus) -> bytes:
        last_passage = deque(self._iter_passages(context), maxlen=1)
        if not last_passage or corpus.count(last_passage[0]):
            return context
        passages, vectors = self._get_or_embed_passages(corpus)
        query, valid_mask = _filter_and_normalise_vectors(
            [self._embeddings.embed_query(last_passage[0].decode("utf-8", "ignore"))]
        )
        if not (passages and valid_mask[0]):
            return context
        similarities = vectors @ query[0]
        best = int(np.argmax(similarities))
        if similarities[best] < self._min_similarity:
            return context
        return passages[best] + context[len(context.rstrip()) :]

    def _iter_passages(self, text: bytes) -> Iterator[bytes]:
        for sentence in _SENTENCE_END.split(text):
            starts: deque[int] = deque(maxlen=self._max_words)
            for word in _WORD.finditer(sentence):
                starts.append(word.start())
                yield sentence[starts[0] : word.end()]

    def _get_or_embed_passages(self, corpus: QueryableCorpus) -> tuple[list[bytes], _Vectors]:
        with self._lock:
            if corpus not in self._vectors_by_corpus:
                self._vectors_by_corpus[corpus] = self._embed_and_filter_passages(
                    self._list_distinct_passages(corpus)
                )
            return self._vectors_by_corpus[corpus]

    def _list_distinct_passages(self, corpus: QueryableCorpus) -> list[bytes]:
        passages: dict[bytes, None] = {}
        for document in corpus.documents():
            for passage in self._iter_passages(to_bytes(document.text)):
                passages[passage] = None
                if len(passages) > self._max_passages:
                    raise InfinigramError(
                        f"the corpus has over {self._max_passages:,} passages to embed, one for "
                        "each word: use a smaller corpus, or raise max_passages"
                    )
        return list(passages)

    def _embed_and_filter_passages(self, passages: list[bytes]) -> tuple[list[bytes], _Vectors]:
        valid_passages, blocks = [], []
        for start in range(0, len(passages), _BATCH_SIZE):
            batch = passages[start : start + _BATCH_SIZE]
            texts = [passage.decode("utf-8", "ignore") for passage in batch]
            vectors, valid_mask = _filter_and_normalise_vectors(
                self._embeddings.embed_documents(texts)
            )
            valid_passages += [
                passage for passage, is_valid in zip(batch, valid_mask, strict=True) if is_valid
            ]
            blocks.append(vectors)
        return valid_passages, np.concatenate(blocks) if blocks else np.empty((0, 0), np.float32)


def _filter_and_normalise_vectors(rows: ArrayLike) -> tuple[_Vectors, NDArray[np.bool_]]:
    """Return the finite, nonzero `rows` scaled to unit length, and a mask that selects them."""
    vectors = np.asarray(rows, np.float64)
    norms = np.linalg.norm(vectors, axis=1)
    valid_mask = np.isfinite(norms) & (norms > 0)
    return (vectors[valid_mask] / norms[valid_mask, None]).astype(np.float32), valid_mask
