"""Brute-force reference implementations of the index's queries, and corpus strategies."""

from collections import Counter

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from sayso.lm import Infinigram
from sayso.lm._index import builder

fast_settings = settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)

# All 256 values. The three that `texts` shares are rarest, so one of them is the separator.
ALL_BYTES = bytes(range(256)) + bytes(byte for byte in range(256) if byte not in b"\0a\xff") * 2
texts = st.lists(st.sampled_from(b"ab\0\xff"), max_size=12).map(bytes)
corpora = st.lists(texts, max_size=5)


def build_sharded(documents, **options):
    """Build an index with the smallest memory cap that fits the longest document."""
    memory = builder.estimate_build_memory(1, max(map(len, documents), default=0), 0)
    return Infinigram.build(documents, memory=memory, **options)


def find_offsets(document, query):
    offsets = [document.find(query)]
    while offsets[-1] >= 0:
        offsets.append(document.find(query, offsets[-1] + 1))
    return offsets[:-1]


def count_occurrences(documents, query):
    return sum(len(find_offsets(d, query)) if query else len(d) for d in documents)


def count_next_bytes(documents, context):
    next_bytes = (
        d[offset + len(context) :][:1] for d in documents for offset in find_offsets(d, context)
    )
    return np.bincount(np.frombuffer(b"".join(next_bytes), np.uint8), minlength=256)


def find_longest_suffix(documents, context):
    suffixes = (context[i:] for i in range(len(context) + 1))
    return next((s for s in suffixes if any(s in d for d in documents)), b"")


def find_continued_suffix(documents, context):
    return find_longest_suffix([d[:-1] for d in documents if d], context)


def count_substrings(documents):
    return Counter(d[i:j] for d in documents for j in range(len(d) + 1) for i in range(j))
