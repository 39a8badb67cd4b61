"""Make a corpus for the infinigram's benchmarks from directories of text files.

    python -m benchmarks.lm_corpus OUT PATH... [--skip GLOB]...

Files that are UTF-8, gzipped or not, are cut at line ends into chunks of about 64 KiB at most.
Duplicate chunks are dropped and the rest shuffled: 1 MB goes to test.jsonl, 0.5 MB to tune.jsonl
and all else to train.jsonl. A benchmark at a smaller size takes the start of train.jsonl.
"""

import argparse
import gzip
import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

from sayso.lm import read_documents

CHUNK_BYTES = 1 << 16


def load_split(directory: Path, split: str, megabytes: float = float("inf")) -> list[bytes]:
    """Return the first documents of `split`, up to `megabytes`."""
    documents, remaining_bytes = [], megabytes * 1e6
    for document in read_documents(directory / f"{split}.jsonl"):
        assert isinstance(document.text, str)
        documents.append(document.text.encode())
        remaining_bytes -= len(documents[-1])
        if remaining_bytes <= 0:
            break
    return documents


def iter_chunks(path: Path) -> Iterator[str]:
    data = (
        gzip.decompress(path.read_bytes()) if path.suffix in (".gz", ".dz") else path.read_bytes()
    )
    start = 0
    while start < len(data) and b"\0" not in data[:CHUNK_BYTES]:
        stop = data.rfind(b"\n", start, start + CHUNK_BYTES) + 1 or data.find(b"\n", start) + 1
        yield data[start : stop or len(data)].decode("utf-8", "ignore")
        start = stop or len(data)


def write_split(path: Path, texts: Iterable[str], size: float) -> None:
    with path.open("w", encoding="utf-8") as file:
        for text in texts:
            print(json.dumps({"text": text}), file=file)
            size -= len(text.encode())
            if size <= 0:
                break
    print(f"{path}: {path.stat().st_size:,} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--skip", action="append", default=[])
    args = parser.parse_args()
    candidates = (file for path in args.paths for file in [path, *sorted(path.rglob("*"))])
    files = [file for file in candidates if file.is_file() and not any(map(file.match, args.skip))]
    texts = list(dict.fromkeys(chunk for file in files for chunk in iter_chunks(file)))
    random.Random(0).shuffle(texts)
    args.out.mkdir(parents=True, exist_ok=True)
    stream = iter(texts)
    for split, size in ("test", 1e6), ("tune", 5e5), ("train", float("inf")):
        write_split(args.out / f"{split}.jsonl", stream, size)


if __name__ == "__main__":
    main()
