"""Recall@k and MRR of the LangChain retriever beside BM25 (bm25s, which must be installed).

    python -m benchmarks.lm_retrieval DATA [--split val]

The documents are CLINC150's training utterances. An utterance is relevant if it has the query's
intent. recall@k is the fraction of queries with a relevant one in the top k. MRR is cut at 10.
"""

import argparse
import gzip
import json
import random
from pathlib import Path
from typing import Any

import bm25s
import numpy as np
import Stemmer

from benchmarks.lm_noise import add_typos
from sayso.agent.retrieval.retriever import InfinigramRetriever

K = 10


def rank_with_bm25(documents: list[str], queries: list[str], **options: Any) -> list[list[int]]:
    engine = bm25s.BM25()
    engine.index(bm25s.tokenize(documents, show_progress=False, **options), show_progress=False)
    tokens = bm25s.tokenize(queries, show_progress=False, **options)
    return list(engine.retrieve(tokens, k=K, show_progress=False).documents.tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    args = parser.parse_args()
    data = json.loads(gzip.decompress((args.data / "clinc150.json.gz").read_bytes()))
    documents, intents = map(list, zip(*data["train"], strict=True))
    clean, expected_intents = map(list, zip(*data[args.split], strict=True))
    retriever = InfinigramRetriever.from_source(dict(enumerate(documents)), k=K)  # type: ignore[arg-type]
    rng, stemmer = random.Random(0), Stemmer.Stemmer("english")
    mistyped = [add_typos(query, rng, 0.05) for query in clean]
    print(
        "| Queries | Retriever | recall@1 | recall@5 | recall@10 | MRR |\n|---|---|---|---|---|---|"
    )
    for kind, queries in ("as written", clean), ("5% of letters mistyped", mistyped):
        rankings = {
            "BM25": rank_with_bm25(documents, queries, stopwords=None),
            "BM25, stems": rank_with_bm25(documents, queries, stopwords=None, stemmer=stemmer),
            "BM25, stems, no stop words": rank_with_bm25(documents, queries, stemmer=stemmer),
            "sayso": [[int(d.metadata["source"]) for d in retriever.invoke(q)] for q in queries],
        }
        for name, ranking in rankings.items():
            ranks = np.array(
                [
                    next(
                        (rank for rank, n in enumerate(retrieved, 1) if intents[n] == intent),
                        np.inf,
                    )
                    for retrieved, intent in zip(ranking, expected_intents, strict=True)
                ]
            )
            metrics = [*((ranks <= k).mean() for k in (1, 5, K)), (1 / ranks).mean()]
            print(f"| {kind} | {name} |", *(f"{metric:.3f} |" for metric in metrics), flush=True)


if __name__ == "__main__":
    main()
