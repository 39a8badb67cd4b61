"""Held-out bits per byte of each smoothing method, beside tokengrams and PPMd.

    python -m benchmarks.lm_quality CORPUS --megabytes 100 [--peers tokengrams ppmd]

CORPUS is a directory from benchmarks.lm_corpus. Parameters are tuned on its tune.jsonl, and every
figure is for its test.jsonl.
"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.lm_corpus import load_split
from sayso.lm import SMOOTHING_METHODS, Infinigram, WittenBell, bits_per_byte


def report_bits_per_byte(name: str, lm: Infinigram, test: list[bytes]) -> None:
    print(f"{name}: {bits_per_byte(np.concatenate(lm.logprobs_batch(test))):.3f}", flush=True)


def compare_with_tokengrams(
    lm: Infinigram, train: list[bytes], test: list[bytes], size: int
) -> None:
    """Compare on `size` sampled bytes: tokengrams takes milliseconds each, at a fixed order."""
    from tokengrams import MemmapIndex

    rng = random.Random(0)
    texts = rng.choices(test, [len(text) for text in test], k=size)
    sample = [text[: rng.randrange(len(text)) + 1] for text in texts]
    sayso_bits = bits_per_byte([np.log(lm.predict(text[:-1])[text[-1]]) for text in sample])
    with tempfile.TemporaryDirectory() as directory:
        np.frombuffer(b"\xff".join(train), np.uint8).astype("<u2").tofile(f"{directory}/tokens")
        peer = MemmapIndex.build(f"{directory}/tokens", f"{directory}/index", vocab=256)
        peer.estimate_deltas(3)
        for order in 4, 5, 6, 7, 8, 16:
            rows = peer.batch_get_smoothed_probs([list(text[-order - 1 : -1]) for text in sample])
            probabilities = [row[text[-1]] for row, text in zip(rows, sample, strict=True)]
            peer_bits = bits_per_byte(np.log(probabilities))
            print(
                f"{size:,} sampled bytes, tokengrams with {order} of context: {peer_bits:.3f}; "
                f"sayso's default {sayso_bits:.3f} ({sayso_bits / peer_bits:.2f}x)",
                flush=True,
            )


def compare_with_ppmd(train: list[bytes], test: list[bytes]) -> None:
    """Report the test text's compressed size after the training text. PPMd adapts throughout."""
    import pyppmd

    for order in 8, 12, 16:
        encoder = pyppmd.Ppmd8Encoder(order, 2000 << 20)
        for document in train:
            encoder.encode(document)
        compressed_bytes = sum(len(encoder.encode(document)) for document in test) + len(
            encoder.flush()
        )
        print(
            f"PPMd of order {order}: {8 * compressed_bytes / sum(map(len, test)):.3f}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--peers", nargs="*", choices=["tokengrams", "ppmd"], default=[])
    parser.add_argument(
        "--tune", nargs="*", choices=SMOOTHING_METHODS, default=list(SMOOTHING_METHODS)
    )
    parser.add_argument("--sample", type=int, default=10_000)
    args = parser.parse_args()
    train = load_split(args.corpus, "train", args.megabytes)
    tune, test = load_split(args.corpus, "tune"), load_split(args.corpus, "test")
    lm = Infinigram.build(train)
    print(f"{args.corpus.name}: {lm}; {sum(map(len, test)):,} bytes held out")
    report_bits_per_byte("default", lm, test)
    report_bits_per_byte("default, with the cache", lm.with_cache(), test)
    for name in args.tune:
        tuned = lm.with_smoothing(SMOOTHING_METHODS[name]()).tuned(tune)
        report_bits_per_byte(f"{name}, tuned", tuned, test)
        if name == "kneser-ney":
            report_bits_per_byte(f"{name}, tuned, with the cache", tuned.with_cache(), test)
        if name == "witten-bell":
            report_bits_per_byte(f"{name}, textbook", lm.with_smoothing(WittenBell(1)), test)
    if "tokengrams" in args.peers:
        compare_with_tokengrams(lm, train, test, args.sample)
    if "ppmd" in args.peers:
        compare_with_ppmd(train, test)


if __name__ == "__main__":
    main()
