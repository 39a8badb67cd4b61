"""Reads documents from files, directories and JSON Lines."""

import gzip
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import NamedTuple

from sayso.lm._layout import LOCK_FILENAME, MANIFEST_FILENAME
from sayso.lm.errors import InfinigramError
from sayso.lm.types import Document

_MAX_DOCUMENT_BYTES = 2_000_000_000

_Stream = BufferedReader | gzip.GzipFile


class SourceFile(NamedTuple):
    """A file to read documents from.

    Attributes:
        name: The name of its document, or the prefix of its documents' names.
        path: Its location.
    """

    name: str
    path: Path


def read_documents(*paths: str | os.PathLike[str], field: str = "text") -> Iterator[Document]:
    """Read documents lazily from files and directories. Files ending in `.gz` are decompressed.

    Args:
        *paths: The files and directories, as in `list_files`.
        field: The key of the text in a JSON object.

    Returns:
        One document for each file, or for each line of a `.jsonl` or `.ndjson` file. A line is a
        JSON string, or an object with `field`.

    Raises:
        InfinigramError: A path is missing or has no files, or a file is malformed.
    """
    files = list_files(map(Path, paths))
    return (document for file in files for document in read_file(file, field))


def is_saved_index(path: str | os.PathLike[str]) -> bool:
    """Check whether a path is the directory of a saved index.

    Args:
        path: The path to check.

    Returns:
        True if it contains an index manifest.
    """
    return Path(path, MANIFEST_FILENAME).is_file()


def list_files(paths: Iterable[Path]) -> list[SourceFile]:
    """List files, searching directories recursively.

    Args:
        paths: The files and directories. In a directory, hidden files, saved indexes and links to
            files outside it are skipped.

    Returns:
        Each distinct file once.

    Raises:
        InfinigramError: A path is missing or has no files.
    """
    files: dict[Path, SourceFile] = {}
    paths = list(paths)
    for path in paths:
        if not path.exists():
            raise InfinigramError(f"{path} does not exist")
        file_paths = list(_iter_indexable_files(path)) if path.is_dir() else [path]
        if not file_paths:
            raise InfinigramError(f"{path} has no files to index")
        for file_path in file_paths:
            name = file_path if len(paths) > 1 or file_path == path else file_path.relative_to(path)
            files.setdefault(file_path.resolve(), SourceFile(name.as_posix(), file_path))
    return list(files.values())


def _iter_indexable_files(directory: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:
        raise error

    root = directory.resolve()
    for parent, subdirectories, names in os.walk(directory, onerror=raise_error):
        is_index = MANIFEST_FILENAME in names or LOCK_FILENAME in names
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in sorted(names):
            path = Path(parent, name)
            is_index_file = is_index and (name.startswith("infinigram.") or name.endswith(".shard"))
            is_included = not (is_index_file or name.startswith("."))
            if is_included and path.is_file() and path.resolve().is_relative_to(root):
                yield path


def read_file(
    file: SourceFile, field: str, on_progress: Callable[[int], object] = lambda size: None
) -> Iterator[Document]:
    """Read the documents of one file, as `read_documents` does.

    Args:
        file: The file.
        field: The key of the text in a JSON object.
        on_progress: Called with the number of bytes read from disk since its last call.

    Yields:
        Each document.

    Raises:
        InfinigramError: The file is malformed, or a document is over 2 GB.
    """
    name, reported_bytes = file.path.name.lower(), 0
    try:
        with file.path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if name.endswith(".gz") else raw
            is_json_lines = name.removesuffix(".gz").endswith((".jsonl", ".ndjson"))
            reader = _read_json_lines if is_json_lines else _read_whole_file
            for document in reader(file, stream, field):
                if raw.seekable():
                    on_progress(raw.tell() - reported_bytes)
                    reported_bytes = raw.tell()
                yield document
    except UnicodeDecodeError:
        raise InfinigramError(f"{file.path} is not UTF-8: save it as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InfinigramError(f"{file.path} is a truncated or invalid gzip file: {error}") from None


def _read_whole_file(file: SourceFile, stream: _Stream, field: str) -> Iterator[Document]:
    data = bytearray()
    while chunk := stream.read(1 << 20):
        data += chunk
        if len(data) > _MAX_DOCUMENT_BYTES:
            raise InfinigramError(f"{file.path} is over 2 GB: split it")
    yield Document(file.name, bytes(data))


def _read_json_lines(file: SourceFile, stream: _Stream, field: str) -> Iterator[Document]:
    with TextIOWrapper(stream, encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                text = _extract_json_line_text(line, field, f"{file.path} line {number}")
                yield Document(f"{file.name}:{number}", text)


def _extract_json_line_text(line: str, field: str, location: str) -> str:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large or too deeply nested")
        raise InfinigramError(
            f"{location}: not JSON ({cause}); write one record per line"
        ) from None
    if isinstance(record, dict):
        keys = [field] if field in record else [k for k in record if k.lower() == field.lower()]
        if len(keys) != 1:
            raise InfinigramError(
                f'{location}: no field "{field}" among {list(record)[:10]}; '
                "specify the field that contains the text"
            )
        record = record[keys[0]]
    if not isinstance(record, str):
        raise InfinigramError(
            f'{location}: expected a string, or an object with a string "{field}"'
        )
    return record
