"""Reads and writes run files."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from sayso.guard.errors import InputError
from sayso.guard.runs._records import parse_run, serialize_run
from sayso.guard.runs.run import Run


def read_runs(*paths: str | Path) -> list[Run]:
    """Read run files.

    Args:
        *paths: JSON Lines files or JSON arrays. A name that ends in `.gz` is read as gzip.

    Returns:
        The runs of all files, in order.

    Raises:
        InputError: A file is unreadable or invalid. The message names the file and the line.
    """
    runs = []
    for path in map(Path, paths):
        for location, id_suffix, record in _read_records(path):
            try:
                runs.append(parse_run(record, f"{path.name}:{id_suffix}"))
            except InputError as error:
                raise InputError(f"{path} {location}: {error}") from None
    return runs


def write_runs(runs: Iterable[Run], path: str | Path) -> None:
    """Write runs as JSON Lines, replacing the file atomically.

    Args:
        runs: The runs to write.
        path: The output file. A name that ends in `.gz` is written as gzip.

    Raises:
        InputError: The file cannot be written.
    """
    path = Path(path)
    temporary_path = path.with_name(f".{path.name}.partial")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(temporary_path, "wt", encoding="utf-8") as file:
            file.writelines(json.dumps(serialize_run(run)) + "\n" for run in runs)
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    finally:
        temporary_path.unlink(missing_ok=True)


def _read_records(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Yield each record with its location for error messages and its default id suffix."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            lines = ((n, line) for n, line in enumerate(file, 1) if line.strip())
            first_line_number, first_line = next(lines, (0, ""))
            if first_line and not _is_multiline_document(first_line):
                for number, line in chain([(first_line_number, first_line)], lines):
                    yield from _split_records(_decode_json(line.rstrip(), path, number), number)
            elif first_line:
                document = _decode_json(first_line + file.read(), path, first_line_number)
                yield from _split_records(document, first_line_number)
    except UnicodeDecodeError:
        fix = "save it as UTF-8, or end its name in .gz if it is gzipped"
        raise InputError(f"{path}: not UTF-8 text; {fix}") from None
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise InputError(
            f"{path}: truncated or invalid gzip file; copy or compress it again"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _is_multiline_document(first_line: str) -> bool:
    """Return whether `first_line` starts a JSON document that continues on later lines."""
    line = first_line.strip()
    return line == "{" or (line.startswith("[") and not line.endswith("]"))


def _split_records(value: Any, line_number: int) -> Iterator[tuple[str, str, Any]]:
    """Yield the records in `value`: a run, a list of one run's messages, or an array of runs."""
    first_item = value[0] if isinstance(value, list) and value else None
    keys = set(first_item) if isinstance(first_item, dict) else set()
    if isinstance(value, list) and ("messages" in keys or not keys & {"role", "type"}):
        for number, record in enumerate(value, 1):
            yield f"run {number}", f"{line_number}.{number}", record
    else:
        yield f"line {line_number}", str(line_number), value


def _build_dict_rejecting_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject a key with two values, which `json` would drop. Reused call ids cause such keys."""
    parsed = dict(pairs)
    for key, value in pairs if len(parsed) < len(pairs) else ():
        if value != parsed[key]:
            fix = f'for a reused call id, write "{key}#1" and "{key}#2"'
            raise InputError(f'the key "{key}" has two values; {fix}')
    return parsed


def _decode_json(text: str, path: Path, line_number: int) -> Any:
    try:
        return json.loads(text, strict=False, object_pairs_hook=_build_dict_rejecting_conflicts)
    except InputError as error:
        raise InputError(f"{path} line {line_number}: {error}") from None
    except json.JSONDecodeError as error:
        location = f"{path} line {line_number + error.lineno - 1}"
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InputError(f"{location}: not valid JSON ({cause}); write one run per line") from None
    except RecursionError, ValueError:
        raise InputError(
            f"{path} line {line_number}: nested too deeply, or a number has too many digits"
        ) from None
