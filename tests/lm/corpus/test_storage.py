import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import sayso.lm
from sayso.lm import (
    LOOSE,
    CaseVariants,
    Infinigram,
    InfinigramError,
    Whitespace,
    WittenBell,
    _layout,
)
from sayso.lm._corpus.corpus import Corpus
from sayso.lm._index.index import Index
from sayso.lm._index.shard import Shard
from sayso.lm.smoothing._predictor import Predictor
from tests.support.lm_reference import ALL_BYTES
from tests.support.lm_text import generate_prose


@pytest.fixture
def index_directory(tmp_path):
    Infinigram.build({"old": generate_prose(0, 20)}).save(tmp_path)
    return tmp_path


def list_shard_files(directory):
    return sorted(directory.glob("*.shard"))


def test_open_restores_settings(tmp_path):
    lm = Infinigram.build({"a": "The  Cat"}, normal_form=Whitespace(), augmentation=CaseVariants())
    lm = lm.with_smoothing(WittenBell()).with_cache().tuned("the cat, the cat")
    lm.save(tmp_path)
    for copy in Infinigram.open(tmp_path), Infinigram.from_bytes(lm.to_bytes()):
        assert copy.normal_form == Whitespace()
        assert copy.augmentation == CaseVariants()
        assert copy.document(0) == ("a", b"The  Cat")
        assert copy.predict("cat cat c").tolist() == lm.predict("cat cat c").tolist()
        assert copy.add(["A   dog"]).with_variants().count("A\nDOG") == 1


def test_to_bytes_is_deterministic():
    assert Infinigram.build(["a", "bc"]).to_bytes() == Infinigram.build([b"a", b"bc"]).to_bytes()


def test_save_replaces_only_index_files(index_directory):
    (index_directory / "notes.shard").write_text("mine")
    old = Infinigram.open(index_directory)
    Infinigram.build("new").save(index_directory)
    assert Infinigram.open(index_directory).document(0).text == b"new"
    assert old.count("the cat") > 0
    assert (index_directory / "notes.shard").read_text() == "mine"
    assert len(list_shard_files(index_directory)) == 2


def test_save_repairs_corrupt_shard(index_directory):
    blob = Infinigram.open(index_directory).to_bytes()
    list_shard_files(index_directory)[0].write_bytes(b"junk")
    Infinigram.from_bytes(blob).save(index_directory)
    assert Infinigram.open(index_directory).to_bytes() == blob


def test_build_interrupted_keeps_old_index(index_directory):
    def iter_documents():
        yield from ["x" * 100] * 5
        raise KeyboardInterrupt

    before = sorted(index_directory.iterdir())
    with pytest.raises(KeyboardInterrupt):
        Infinigram.build(iter_documents(), folder=index_directory, memory=2000)
    assert sorted(index_directory.iterdir()) == before
    assert Infinigram.open(index_directory).name(0) == "old"


def run_in_child_process(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


@pytest.mark.parametrize("syncs", range(4))
def test_save_crash_leaves_old_or_new_index(index_directory, syncs):
    def exit_during_save():
        remaining_syncs = iter(range(syncs))
        os.fsync = lambda _: next(remaining_syncs, None) is None and os._exit(9)
        Infinigram.build({"new": "text"}).save(index_directory)

    assert run_in_child_process(exit_during_save) == 9
    assert Infinigram.open(index_directory).name(0) == ("new" if syncs == 3 else "old")
    Infinigram.append(index_directory, "more")
    assert len(list(index_directory.glob("*.shard")) + list(index_directory.glob("*.partial"))) == 1


def test_append_merges_only_small_shards(tmp_path):
    Infinigram.build(generate_prose(0, 4000), folder=tmp_path)
    (large,) = list_shard_files(tmp_path)
    inode = large.stat().st_ino
    for number in range(12):
        Infinigram.append(tmp_path, [f"note {number}"])
    assert large.stat().st_ino == inode
    assert len(list_shard_files(tmp_path)) == 2
    assert Infinigram.open(tmp_path).count("note") == 12


def test_append_concurrent_writers_lose_no_documents(index_directory):
    def append_and_count(number):
        Infinigram.append(index_directory, [f"note {number}"])
        return Infinigram.open(index_directory).count(f"note {number}")

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(append_and_count, range(10)))
    assert len(Infinigram.open(index_directory)) == 11


@pytest.mark.parametrize(("size", "alphabet"), [(20_000, 200), (20_000, 256), (60, 256)])
def test_build_corpus_over_memory_cap_stays_within_cap(tmp_path, size, alphabet):
    rng, cap = np.random.default_rng(0), 4_000_000
    Infinigram.build([ALL_BYTES], folder=tmp_path)
    count = (5_000_000 if size > 100 else 600_000) // size
    documents = (rng.integers(alphabet, size=size, dtype=np.uint8).tobytes() for _ in range(count))
    tracemalloc.start()
    try:
        lm = Infinigram.build(documents, folder=tmp_path, memory=cap)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert lm.size == size * count
    assert peak < cap


@pytest.mark.parametrize("pattern", ["*.shard", "infinigram.json"])
def test_open_truncated_or_modified_file_raises(index_directory, pattern):
    (path,) = index_directory.glob(pattern)
    data, rng = path.read_bytes(), random.Random(0)
    offsets = [0, 9, 47, len(data) - 1, *rng.sample(range(len(data)), 20)]
    flipped = [
        data[:offset] + bytes([data[offset] ^ 0x41]) + data[offset + 1 :] for offset in offsets
    ]
    for corrupt in [*(data[:offset] for offset in offsets), *flipped, data + b"x"]:
        path.write_bytes(corrupt)
        with pytest.raises(InfinigramError, match=f"{path.name} is damaged"):
            Infinigram.open(index_directory)


def test_from_bytes_corrupt_blob_raises():
    blob = Infinigram.build("abc").to_bytes()
    for corrupt in b"", b"junk", blob[:100], blob[:-1], blob[:-99] + b"x" * 99:
        with pytest.raises(InfinigramError, match="blob is damaged"):
            Infinigram.from_bytes(corrupt)


def test_open_missing_file_or_newer_format_raises(index_directory):
    with pytest.raises(InfinigramError, match="contains no index"):
        Infinigram.append(index_directory / "elsewhere", "text")
    assert not (index_directory / "elsewhere").exists()
    list_shard_files(index_directory)[0].unlink()
    with pytest.raises(InfinigramError, match="shard is missing"):
        Infinigram.open(index_directory)
    (index_directory / "infinigram.json").write_text(json.dumps({"infinigram": 2}))
    with pytest.raises(InfinigramError, match=r"version 2.*upgrade"):
        Infinigram.open(index_directory)


def test_queries_unverified_corrupt_shard_terminate_safely():
    documents = [generate_prose(0, 80), "ab" * 400, ALL_BYTES]
    shard = Infinigram.build(documents, normal_form=LOOSE)._index.shards[0]
    text = generate_prose(0, 12) + "ab" * 300 + "c"

    def run_queries(lm):
        for query in lm.count, lm.next_counts, lm.longest_suffix, lm.scores, lm.predict:
            query(text), query("the ")
        lm.count_batch([text, "a"]), lm.nearest("the cxt sees"), lm.logprobs(text[:40])
        lm.attribute(text[:80])
        with suppress(InfinigramError):
            lm.search("the")

    def query_corrupt_shards():
        np.seterr(all="ignore")
        rng = np.random.default_rng(0)
        for start, stop, _ in list(_layout.compute_sections(shard.header).values())[1:]:
            for fill in 0, 255, rng.integers(256, size=stop - start):
                data = shard.data.copy()
                data[start:stop] = fill
                run_queries(Infinigram(Corpus(Index([Shard(data)])), Predictor()))

    run_queries(Infinigram.build(documents))
    assert run_in_child_process(query_corrupt_shards) == 0


def test_logprobs_concurrent_threads_equal_sequential():
    lm, tests = (
        Infinigram.build(generate_prose(0, 2000)),
        [generate_prose(seed, 40) for seed in range(1, 9)],
    )
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(lm.logprobs, tests))
    np.testing.assert_array_equal(
        np.concatenate(concurrent_results), np.concatenate(lm.logprobs_batch(tests))
    )


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    subprocess.run(command, check=True, timeout=100, env=os.environ | environment)


def test_build_in_forked_child_does_not_deadlock():
    run_python(
        """
import os, random, signal
from sayso.lm import Infinigram
text = random.Random(0).randbytes(200_000)
lm = Infinigram.build(text)
if not os.fork():
    signal.alarm(60)
    os._exit(Infinigram.build(text).count(b"ab") != lm.count(b"ab"))
assert os.wait()[1] == 0
""",
        OMP_NUM_THREADS="2",
    )


def test_import_loads_neither_numpy_nor_numba():
    run_python("import sys, sayso.lm; assert not {'numpy', 'numba'} & set(sys.modules)")


def test_kernel_cache_read_only_package_uses_user_directory(tmp_path):
    package = tmp_path / "sayso/lm"
    shutil.copytree(Path(sayso.lm.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (package / "_kernels/__pycache__").touch()  # a regular file here blocks even root
    run_python(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import sayso.lm; "
        "sayso.lm.Infinigram.build('abc')",
        XDG_CACHE_HOME=str(tmp_path / "home"),
        HOME=str(tmp_path / "home"),
        NUMBA_CACHE_DIR="",
    )
    assert list((tmp_path / "home").rglob("construction.*.nbi"))
