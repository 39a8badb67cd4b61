"""What each projection and augmentation recovers of held-out text with noise in it.

    python -m benchmarks.lm_noise CORPUS [--megabytes 10] [--bytes 12000] [--semantic]

CORPUS is a directory from benchmarks.lm_corpus. Passages of its tune.jsonl fit the learned mixture,
and passages of its test.jsonl are scored, every byte, the noise included. The noise is simulated:
a tenth of words change case, a tenth of spaces become other white space, and 1% of letters are
dropped, doubled, changed or followed by another.
"""

import argparse
import random
import re
import string
import time
from pathlib import Path

import numpy as np

from benchmarks.lm_corpus import load_split
from sayso.lm import (
    LOOSE,
    BestOf,
    CaseVariants,
    EditDistance,
    Infinigram,
    Learned,
    LocalEmbeddings,
    Lowercase,
    Mixture,
    Model,
    MultiScale,
    Projected,
    Recency,
    Semantic,
    StemVariants,
    Unicode,
    UnicodeVariants,
    Whitespace,
    WhitespaceVariants,
    bits_per_byte,
    parse_projection,
)

PASSAGE_BYTES = 400


def add_typos(text: str, rng: random.Random, rate: float) -> str:
    def perturb_letter(letter: re.Match[str]) -> str:
        other = rng.choice(string.ascii_lowercase)
        typos = ["", letter[0] * 2, other, letter[0] + other]
        return rng.choice(typos) if rng.random() < rate else letter[0]

    return re.sub(r"[A-Za-z]", perturb_letter, text)


def add_noise(text: str, rng: random.Random) -> str:
    def perturb_case(word: re.Match[str]) -> str:
        others = sorted({word[0].upper(), word[0].title(), word[0].lower()} - {word[0]})
        return rng.choice(others) if rng.random() < 0.1 else word[0]

    def perturb_space(_: re.Match[str]) -> str:
        return rng.choice(["  ", "   ", "\n", "\t"]) if rng.random() < 0.1 else " "

    return add_typos(
        re.sub(r"(?<=\S) (?=\S)", perturb_space, re.sub(r"[A-Za-z]+", perturb_case, text)),
        rng,
        0.01,
    )


def sample_passages(
    documents: list[bytes], size: int, seed: int
) -> tuple[list[bytes], list[bytes]]:
    """Return passages that total `size` bytes, and the same passages with noise."""
    rng = random.Random(seed)
    sampled = rng.choices(documents, [len(text) for text in documents], k=size // PASSAGE_BYTES)
    slices = (
        text[rng.randrange(max(len(text) - PASSAGE_BYTES, 1)) :][:PASSAGE_BYTES] for text in sampled
    )
    clean = [passage.decode("utf-8", "ignore") for passage in slices]
    return [text.encode() for text in clean], [add_noise(text, rng).encode() for text in clean]


def compute_bits_per_byte(model: Model, texts: list[bytes]) -> float:
    return bits_per_byte(np.concatenate(model.logprobs_batch(texts)))


def report_model(name: str, model: Model, size: float, texts: list[bytes]) -> float:
    contexts = [text[:end] for text in texts for end in range(50, len(text), 23)]
    length = np.mean([model.match_length(context) for context in contexts])
    score, started = compute_bits_per_byte(model, texts), time.process_time()
    model.predict_batch(contexts)
    latency = (time.process_time() - started) / len(contexts) * 1e3
    print(f"| {name} | {length:.1f} | {score:.3f} | {size:.2f} | {latency:.2f} |", flush=True)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--megabytes", type=float, default=10)
    parser.add_argument("--bytes", type=int, default=12_000)
    parser.add_argument("--semantic", action="store_true", help="only that; for about 0.1 MB")
    args = parser.parse_args()
    train = load_split(args.corpus, "train", args.megabytes)
    tune_clean, tune = sample_passages(load_split(args.corpus, "tune"), args.bytes, 0)
    clean, test = sample_passages(load_split(args.corpus, "test"), args.bytes, 1)
    lm = Infinigram.build(train)

    def compute_size_ratio(*indexes: Infinigram) -> float:
        return sum(sum(index.shard_sizes) for index in indexes) / sum(lm.shard_sizes)

    print("| Model | Match length | Bits per byte | Index size | CPU ms a prediction |")
    print("|---|---|---|---|---|")
    clean_bits, noisy_bits = (
        report_model("none, on the clean text", lm, 1, clean),
        report_model("none", lm, 1, test),
    )
    if args.semantic:
        report_model("semantic", Projected(lm, Semantic(LocalEmbeddings())), 1, test)
        return
    for expression in [
        *["recency(8)", "decay(0.9, 0.1)", "lowercase", "whitespace", "nfkc"],
        *["edit(1, 12)", "edit(2, 24)", "identity | loose", "identity | edit(1, 12)"],
    ]:
        escaped = expression.replace("|", r"\|")
        report_model(f"`{escaped}`", Projected(lm, parse_projection(expression)), 1, test)
    for variants in CaseVariants(), WhitespaceVariants(), UnicodeVariants(), StemVariants():
        index = Infinigram.build(train, augmentation=variants)
        report_model(f"{variants.kinds[0]} variants", index, compute_size_ratio(index), test)
    for form in Lowercase(), Whitespace(), Unicode("NFKC"), LOOSE:
        loose = Infinigram.build(train, normal_form=form)
        report_model(
            f"normal form {'loose' if form == LOOSE else form.steps[0]}",
            loose,
            compute_size_ratio(loose),
            test,
        )
    report_model(
        "multi-scale", MultiScale(lm, [(4, LOOSE), (16, LOOSE), (64, Whitespace())]), 1, test
    )
    components = [
        lm,
        loose,
        Projected(lm, Recency(1)),
        Projected(lm, Whitespace()),
        Projected(loose, Recency(1)),
        Projected(loose, EditDistance(1, 8)),
        Projected(loose, EditDistance(1, 14)),
    ]
    report_model("best of seven", BestOf(components), compute_size_ratio(lm, loose), test)
    report_model("equal mixture of seven", Mixture(components), compute_size_ratio(lm, loose), test)
    learned = report_model(
        "learned mixture of seven",
        Learned.fit(components, tune),
        compute_size_ratio(lm, loose),
        test,
    )
    cost = noisy_bits - clean_bits
    print(f"\nThe noise costs {cost:.3f} bits per byte.")
    print(f"The learned mixture recovers {(noisy_bits - learned) / cost:.0%}.", flush=True)
    retuned = compute_bits_per_byte(lm.tuned(tune), test)
    print(f"Tuning the plain model on noisy text recovers {(noisy_bits - retuned) / cost:.0%}.")
    gain = clean_bits - compute_bits_per_byte(Learned.fit(components, tune_clean), clean)
    print(f"Fitted and scored on clean text, the mixture gains {gain:.3f} bits per byte.")


if __name__ == "__main__":
    main()
