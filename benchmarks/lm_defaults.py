"""Tune the default smoothing parameters, jointly over corpora of several kinds and sizes.

    python -m benchmarks.lm_defaults lm/sayso/lm/smoothing/tuned.json CORPUS:MEGABYTES...

Each CORPUS is a directory from benchmarks.lm_corpus. Only its train.jsonl and tune.jsonl are read.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.lm_corpus import load_split
from sayso.lm import AddK, KneserNey, WittenBell
from sayso.lm._index.builder import build_shards, resolve_memory_cap
from sayso.lm._index.index import Index
from sayso.lm.smoothing._context_cache import ContextCache
from sayso.lm.smoothing._predictor import Predictor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("corpora", nargs="+")
    args = parser.parse_args()
    held_out, rng = [], random.Random(0)
    for corpus in args.corpora:
        directory, _, megabytes = corpus.rpartition(":")
        documents = (("", text) for text in load_split(Path(directory), "train", float(megabytes)))
        index = Index(list(build_shards(documents, None, resolve_memory_cap(None))))
        texts, remaining_bytes = load_split(Path(directory), "tune"), 100_000
        for text in rng.sample(texts, len(texts)):
            if remaining_bytes > 0:
                held_out.append((index, text[:8000]))
                remaining_bytes -= len(held_out[-1][1])
        for text in rng.choices(texts, k=150):  # short prompts
            held_out.append((index, text[rng.randrange(len(text)) :][:12]))
    initial_smoothing = KneserNey([[0.8, 1.4, 2, 0.5]] * len(KneserNey().table))
    cache = ContextCache([[0.5, 1, 1.5, 20]] * len(ContextCache().table))
    add_k: Any = Predictor(AddK()).fit_smoothing_and_cache(held_out)
    witten_bell: Any = Predictor(WittenBell()).fit_smoothing_and_cache(held_out)
    kneser_ney: Any = Predictor(initial_smoothing, cache).fit_smoothing_and_cache(held_out)
    defaults = {
        "k": float(f"{add_k.smoothing.k:.2g}"),
        "escape": round(witten_bell.smoothing.escape, 1),
        "kneser_ney": np.round(kneser_ney.smoothing.table, 3).tolist(),
        "cache": np.round(kneser_ney.cache.table, 3).tolist(),
    }
    args.out.write_text(json.dumps(defaults).replace("], ", "],\n ") + "\n")


if __name__ == "__main__":
    main()
