"""Reads and writes an index as a directory or as one blob.

Shard files are immutable and named by checksum. A write commits by atomically replacing the
manifest, so a crash leaves either the old index or the new one.
"""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sayso.lm._corpus import manifest
from sayso.lm._corpus.corpus import Corpus
from sayso.lm._index.shard import Shard
from sayso.lm._layout import LANES, LOCK_FILENAME, MANIFEST_FILENAME
from sayso.lm.errors import InfinigramError
from sayso.lm.smoothing._predictor import Predictor

_MANAGED_FILENAME = re.compile(r"[0-9a-f]{32}\.shard|infinigram\.partial")
_LOCK_TIMEOUT_SECONDS = 600


def load_index_directory(directory: Path, verify: bool) -> tuple[Corpus, Predictor]:
    path = directory / MANIFEST_FILENAME
    if not path.is_file():
        raise InfinigramError(
            f"{directory} contains no index ({MANIFEST_FILENAME} is missing): build one first"
        )
    while True:
        manifest_bytes = path.read_bytes()
        try:
            return manifest.load_from_manifest(
                manifest_bytes, path, lambda name, _: _map_shard_file(directory, name, verify)
            )
        except FileNotFoundError as error:
            if path.read_bytes() == manifest_bytes:  # otherwise a writer replaced it: retry
                raise manifest.make_corruption_error(
                    directory, f"{error.filename} is missing"
                ) from None


@contextmanager
def open_locked_writer(directory: Path) -> Iterator[IndexWriter]:
    """Lock `directory` and yield its writer. Remove unreferenced files on exit."""
    from filelock import FileLock, Timeout

    directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(directory / LOCK_FILENAME, timeout=_LOCK_TIMEOUT_SECONDS):
            writer = IndexWriter(directory)
            try:
                yield writer
            finally:
                writer.remove_unreferenced_files()
    except Timeout:
        raise InfinigramError(f"{directory} is locked by another writer: retry later") from None


class IndexWriter:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._verified_checksums: set[str] = set()
        self._referenced_filenames = {path.name for path in directory.glob("*.shard")}

    def write_and_map_shard(self, shard: Shard) -> Shard:
        """Write `shard` unless an intact copy exists, and return it mapped from its file."""
        if shard.checksum not in self._verified_checksums:
            try:
                _map_shard_file(self._directory, shard.checksum, verify=True)
            except FileNotFoundError, InfinigramError:
                self._write_atomically(f"{shard.checksum}.shard", shard.data.data)
            self._verified_checksums.add(shard.checksum)
        return _map_shard_file(self._directory, shard.checksum, verify=False)

    def commit_index(self, corpus: Corpus, predictor: Predictor) -> None:
        manifest_bytes = manifest.serialize_manifest(corpus, predictor)
        filenames = {
            f"{self.write_and_map_shard(shard).checksum}.shard"
            for shard in corpus.indexes[-1].shards
        }
        self._referenced_filenames |= filenames  # keep both sets, in case the commit is interrupted
        self._write_atomically(MANIFEST_FILENAME, manifest_bytes)
        self._referenced_filenames = filenames

    def remove_unreferenced_files(self) -> None:
        """Delete unreferenced shards and temporary files. Existing mappings stay valid."""
        for path in self._directory.iterdir():
            is_referenced = path.name in self._referenced_filenames
            if _MANAGED_FILENAME.fullmatch(path.name) and not is_referenced:
                with suppress(PermissionError):  # Windows cannot remove a mapped file
                    path.unlink()

    def _write_atomically(self, name: str, data: bytes | memoryview) -> None:
        temporary_path = self._directory / "infinigram.partial"
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(self._directory / name)
        if os.name == "posix":
            descriptor = os.open(self._directory, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def serialize_index(corpus: Corpus, predictor: Predictor) -> bytes:
    manifest_bytes = manifest.serialize_manifest(corpus, predictor)
    padding = b" " * (-(len(manifest_bytes) + 1) % LANES)
    shards = (shard.data.data for shard in corpus.indexes[-1].shards)
    return b"".join([manifest_bytes, padding, b"\n", *shards])


def deserialize_index(blob: bytes) -> tuple[Corpus, Predictor]:
    location, offset = "the index's blob", blob.find(b"\n") + 1

    def load_shard(checksum: str, size: int) -> Shard:
        nonlocal offset
        offset += size
        data = np.frombuffer(blob, np.uint8)[offset - size : offset]
        return _load_shard(data, checksum, location, verify=True)

    return manifest.load_from_manifest(blob[:offset], location, load_shard)


def _map_shard_file(directory: Path, checksum: str, verify: bool) -> Shard:
    path = directory / f"{checksum}.shard"
    if not _MANAGED_FILENAME.fullmatch(f"{checksum}.shard"):
        raise manifest.make_corruption_error(
            directory / MANIFEST_FILENAME, "invalid shard checksum"
        )
    with path.open("rb") as file:
        is_empty = not os.fstat(file.fileno()).st_size
        data = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _load_shard(np.frombuffer(data, np.uint8), checksum, path, verify)


def _load_shard(data: NDArray[np.uint8], checksum: str, location: object, verify: bool) -> Shard:
    try:
        shard = Shard(data)
    except InfinigramError as error:
        raise manifest.make_corruption_error(location, error) from None
    if verify and shard.checksum != checksum:
        raise manifest.make_corruption_error(location, "the shard checksum does not match")
    shard.checksum = checksum
    return shard
