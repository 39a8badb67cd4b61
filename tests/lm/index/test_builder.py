"""Multithreaded shard construction."""

import random

from sayso.lm import Infinigram
from sayso.lm._index import builder


def test_build_with_several_threads_gives_same_bytes(monkeypatch):
    rng = random.Random(0)
    documents = [bytes(rng.choices(b"ab\x00\xff", k=rng.randrange(400))) for _ in range(60)]
    expected = Infinigram.build(documents).to_bytes()
    monkeypatch.setattr(builder, "_MIN_PARTITION_ROWS", 1)
    monkeypatch.setattr(builder.os, "cpu_count", lambda: 5)
    assert Infinigram.build(documents).to_bytes() == expected
