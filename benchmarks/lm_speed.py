"""Time the infinigram beside infini-gram, fast-gram and tokengrams, and check that counts agree.

    python -m benchmarks.lm_speed CORPUS --megabytes 100

CORPUS is a directory from benchmarks.lm_corpus. The peers must be installed. Every engine reads its
index from disk through its public Python API, and is handed queries in the type that it takes.
Engines run in random order, each round has new queries, and the median round is reported.

infini-gram has no build for Python 3.14. To time its indexer, whose index fast-gram reads, install
it in an older Python and name that with --indexer-python.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.lm_corpus import load_split
from sayso.lm import Infinigram

PEERS = ["infini-gram", "fast-gram", "tokengrams"]
Task = Callable[[], Any]


def measure_process(*arguments: object, python: str = sys.executable) -> tuple[float, float]:
    """Return the seconds and peak resident bytes of a Python subprocess or its largest child."""
    started = time.perf_counter()
    devnull = subprocess.DEVNULL
    child = subprocess.Popen([python, *map(str, arguments)], stdout=devnull, stderr=devnull)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {child.args!r}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024


def time_builds(
    corpus: Path, megabytes: float, work_dir: Path, peers: Sequence[str], indexer: str
) -> None:
    (work_dir / "data").mkdir()
    size = 0
    with (
        (corpus / "train.jsonl").open() as lines,
        (work_dir / "data/train.jsonl").open("w") as data,
        (work_dir / "tokens").open("wb") as tokens,
    ):
        while size < megabytes * 1e6 and (line := lines.readline()):
            text = json.loads(line)["text"].encode()
            size += len(text)
            data.write(line)
            if "tokengrams" in peers:  # no document support, so separate with 255
                np.frombuffer(text + b"\xff", np.uint8).astype("<u2").tofile(tokens)
    print(f"\n{corpus.name}, {size / 1e6:.1f} MB")
    build_code = "from sayso import lm; lm.Infinigram.build(lm.read_documents('{}'), folder='{}')"
    open_code = (
        f"from sayso.lm import Infinigram; Infinigram.open('{work_dir}/sayso').count(b'the ')"
    )
    measure_process(
        "-c", "from sayso.lm import Infinigram; Infinigram.build('compile').count('once')"
    )
    commands = {"sayso": ["-c", build_code.format(work_dir / "data", work_dir / "sayso")]}
    if {"infini-gram", "fast-gram"} & {*peers}:
        file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        commands["infini-gram"] = (
            f"-m infini_gram.indexing --data_dir {work_dir}/data --save_dir {work_dir}/infini-gram "
            f"--token_dtype u8 --cpus {os.cpu_count()} --mem 16 --shards 1 --ulimit {file_limit}"
        ).split()
    if "tokengrams" in peers:
        peer_code = f"MemmapIndex.build('{work_dir}/tokens', '{work_dir}/tokengrams', vocab=256)"
        commands["tokengrams"] = ["-c", f"from tokengrams import MemmapIndex; {peer_code}"]
    for name, command in commands.items():
        seconds, peak = measure_process(
            *command, python=indexer if name == "infini-gram" else sys.executable
        )
        paths = (
            [work_dir / name, work_dir / "tokens"]
            if name == "tokengrams"
            else (work_dir / name).iterdir()
        )
        disk = sum(path.stat().st_size for path in paths)
        print(
            f"  build, {name}: {seconds:.1f} s; for a corpus byte, "
            f"{peak / size:.2f} of memory and {disk / size:.2f} of disk",
            flush=True,
        )
    startup_seconds = statistics.median(measure_process("-c", open_code)[0] for _ in range(3))
    print(f"  start Python, open and count, sayso: {startup_seconds:.2f} s", flush=True)


def open_peer(name: str, work_dir: Path) -> Any:
    options = {"eos_token_id": 0, "vocab_size": 255, "token_dtype": "u8"}
    if name == "fast-gram":
        from fastgram import GramEngine

        return GramEngine(str(work_dir / "infini-gram"), threads=1, **options)
    if name == "infini-gram":
        from infini_gram.engine import InfiniGramEngine

        depths = {f"{part}_prefetch_depth": 0 for part in ("ds", "sa", "od")}
        return InfiniGramEngine(str(work_dir / "infini-gram"), **options, **depths)
    from tokengrams import MemmapIndex

    return MemmapIndex(str(work_dir / "tokens"), str(work_dir / "tokengrams"), vocab=256)


def score_by_counts(count: Callable[[list[int]], int], text: list[int]) -> list[float]:
    """Each byte's longest-suffix probability, carrying the match from one byte to the next."""
    start, total, probabilities = 0, count([]), []
    for i in range(len(text)):
        hits = count(text[start : i + 1])
        probabilities.append(hits / max(total, 1))
        while not hits and start <= i:
            start += 1
            hits = count(text[start : i + 1])
        total = hits
    return probabilities


def score_by_prob(prob: Callable[..., Any], text: list[int]) -> list[float]:
    length, probabilities = 0, []
    for i, byte in enumerate(text):
        answer = prob(text[max(i - length - 1, 0) : i], byte)
        length = answer["suffix_len"]
        probabilities.append(answer["prob"])
    return probabilities


def make_peer_tasks(
    name: str, peer: Any, queries: list[list[int]], contexts: list[list[int]], text: list[int]
) -> dict[tuple[str, str], Task]:
    if name == "tokengrams":

        def next_counts(context: list[int]) -> Any:
            lo, hi = 0, len(context)
            while lo < hi:
                middle = (lo + hi + 1) // 2
                lo, hi = (middle, hi) if peer.contains(context[-middle:]) else (lo, middle - 1)
            return peer.count_next(context[len(context) - lo :])

        count, loops = peer.count, {}
    else:
        fast = name == "fast-gram"
        next_counts = peer.ntd if fast else peer.infgram_ntd
        loops = {"prob": partial(score_by_prob, peer.prob if fast else peer.infgram_prob, text)}

        def count(query: list[int]) -> int:
            return int(peer.count(query)["count"])

    loops["count"] = partial(score_by_counts, count, text)
    counting = partial(list, map(peer.count, queries))
    return {
        ("count", name): counting,
        ("next-byte counts", name): partial(list, map(next_counts, contexts)),
        **{("score a byte", f"{name} by {method}"): loop for method, loop in loops.items()},
    }


def sample_slices(
    rng: random.Random, texts: list[bytes], lengths: Sequence[int], n: int
) -> list[bytes]:
    sampled = rng.choices(texts, [len(text) for text in texts], k=n)
    starts = [rng.randrange(max(len(text) - max(lengths), 1)) for text in sampled]
    return [
        text[offset : offset + rng.choice(lengths)]
        for text, offset in zip(sampled, starts, strict=True)
    ]


def time_queries(corpus: Path, work_dir: Path, names: Sequence[str], rounds: int) -> None:
    lm = Infinigram.open(work_dir / "sayso")
    peers = {name: open_peer(name, work_dir) for name in names}
    rng, held_out = random.Random(0), load_split(corpus, "test")
    corpus_texts = [bytes(lm.document(rng.randrange(len(lm))).text) for _ in range(300)]  # type: ignore[arg-type]
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    compared_count = 0
    for _ in range(rounds + 1):  # the first round warms every engine, and is left out
        lengths = [2, 4, 8, 16, 32, 64]
        queries, batch = (
            sample_slices(rng, corpus_texts, lengths, 2000)
            + sample_slices(rng, held_out, lengths, 2000)
            for _ in range(2)
        )
        contexts, texts = (
            sample_slices(rng, held_out, [256], 1000),
            sample_slices(rng, held_out, [2000], 4),
        )
        text = b"".join(texts)
        sizes = {"next-byte counts": len(contexts), "score a byte": len(text)}
        tasks: dict[tuple[str, str], Task] = {
            ("count", "sayso"): partial(list, map(lm.count, queries)),
            ("count in a batch", "sayso"): partial(lm.count_batch, batch),
            ("next-byte counts", "sayso"): partial(list, map(lm.next_counts, contexts)),
            ("score a byte", "sayso"): lambda text=text: lm.scores(text).probability,  # type: ignore[misc]
        }
        for name, peer in peers.items():
            lists = [*map(list, queries)], [*map(list, contexts)], list(text)
            tasks |= make_peer_tasks(name, peer, *lists)
            tasks["count in a batch", name] = partial(list, map(peer.count, [*map(list, batch)]))
        answers = {}
        for key, task in rng.sample(list(tasks.items()), len(tasks)):
            started = time.perf_counter()
            answers[key] = task()
            times[key].append((time.perf_counter() - started) / sizes.get(key[0], len(queries)))
        for (operation, name), answer in answers.items():
            if operation.startswith("count") and name != "sayso":
                counts = [a["count"] if isinstance(a, dict) else a for a in answer]
                if counts != list(answers[operation, "sayso"]):
                    raise SystemExit(f"{name} and sayso disagree on {operation}")
                compared_count += len(counts)
    medians = {key: statistics.median(values[1:]) * 1e6 for key, values in times.items()}
    for (operation, name), micros in sorted(
        medians.items(), key=lambda item: (item[0][0], item[1])
    ):
        print(
            f"  {operation}, {name}: {micros:.2f} µs ({micros / medians[operation, 'sayso']:.1f}x)"
        )
    print(f"  {compared_count:,} counts equal the peers'", flush=True)


def time_nearest(corpus: Path, work_dir: Path) -> None:
    lm, rng = Infinigram.open(work_dir / "sayso"), random.Random(1)
    corpus_texts = [bytes(lm.document(rng.randrange(len(lm))).text) for _ in range(300)]  # type: ignore[arg-type]
    lm.nearest(b"\1 compile \2")
    for kind, texts in ("corpus text", corpus_texts), ("held-out text", load_split(corpus, "test")):
        times = []
        for sample in sample_slices(rng, texts, [6, 8, 12, 16, 24, 32, 64], 300):
            query = bytearray(sample)
            for _ in range(2):
                offset = rng.randrange(len(query) + 1)
                removed, added = rng.choice([(1, 1), (1, 0), (0, 1)])
                query[offset : offset + removed] = rng.choices(range(97, 123), k=added)
            started = time.perf_counter()
            lm.nearest(bytes(query), 2)
            times.append((time.perf_counter() - started) * 1e3)
        median, p99 = np.percentile(times, [50, 99])
        print(f"  nearest, {kind} with 2 typos: median {median:.2f} ms, 99% under {p99:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--indexer-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        time_builds(args.corpus, args.megabytes, Path(directory), args.peers, args.indexer_python)
        time_queries(args.corpus, Path(directory), args.peers, args.rounds)
        time_nearest(args.corpus, Path(directory))


if __name__ == "__main__":
    main()
