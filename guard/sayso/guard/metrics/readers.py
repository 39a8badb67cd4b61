"""Read labelled probabilities from CSV or JSON Lines."""

import csv
import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from sayso.guard.errors import InputError
from sayso.guard.metrics.predictions import Predictions

_COLUMN_ALIASES = {"pallow": "p_allow", "allowed": "allowed", "weight": "weight", "tool": "tool"}
_COLUMN_ALIASES |= {"thread": "thread", "threadid": "thread", "run": "run", "weights": "weight"}
_REQUIRED_COLUMNS = ("p_allow", "allowed")
_TRUE_LABELS = (
    "true",
    "t",
    "1",
    "1.0",
    "1,0",
    "yes",
    "y",
    "allow",
    "allowed",
    "approve",
    "approved",
)
_FALSE_LABELS = ("false", "f", "0", "0.0", "0,0", "no", "n", "deny", "denied", "reject", "rejected")
_LABELS = dict.fromkeys(_TRUE_LABELS, True) | dict.fromkeys(_FALSE_LABELS, False)
_MAX_HEADER_LINE = 50
_MAX_FILE_BYTES = 1 << 30

_NumberedRow = tuple[int, dict[str, Any]]


def read_predictions(path: str | Path) -> Predictions:
    """Read a file with one row for each labelled call.

    Args:
        path: A UTF-8 file with the columns `p_allow` and `allowed`, and optionally `weight`,
            `thread` and `tool`.

    Returns:
        The validated rows.

    Raises:
        InputError: The file is unreadable, empty or over 1 GB, or has an invalid row.
    """
    path = Path(path)
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than 1 GB; validate a random sample of its threads")
        with path.open(encoding="utf-8-sig") as file:
            lines = list(file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8 or JSON Lines") from None
    first_line = next((line for line in lines if line.strip()), "").lstrip()
    is_json = first_line.startswith("{") or path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    try:
        raw_rows = list((_iter_json_rows if is_json else _iter_csv_rows)(lines))
        has_commas = any("," in str(row.get("p_allow")) for _, row in raw_rows)
        rows = [
            _parse_row(line_number, row, decimal_commas=has_commas) for line_number, row in raw_rows
        ]
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    if not rows:
        raise InputError(f"{path}: no rows; it needs one for each labelled call")
    p_allow, allowed, weights, threads, tools = zip(*rows, strict=True)
    thread_indices: dict[object, int] = {}
    threads = tuple(thread_indices.setdefault(thread, len(thread_indices)) for thread in threads)
    return Predictions.of(p_allow, allowed, weights=weights, threads=threads, tools=tools)


@lru_cache(maxsize=1024)
def _normalize_column_name(name: str) -> str:
    return _COLUMN_ALIASES.get(re.sub(r"[\W_]", "", name.lower()), "")


def _iter_json_rows(lines: Sequence[str]) -> Iterator[_NumberedRow]:
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"line {line_number}: not a JSON object; write one object per line")
        yield line_number, {_normalize_column_name(key): value for key, value in record.items()}


def _iter_csv_rows(lines: Sequence[str]) -> Iterator[_NumberedRow]:
    line_number = 0
    try:
        start, separator, header = _find_header(lines)
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
        line_number = start
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                fix = f'put quotes around a value that holds "{separator}"'
                raise InputError(f"line {line_number + 1}: more values than columns; {fix}")
            row = dict(zip(header, cells, strict=False))
            is_repeated_header = _normalize_column_name(row.get("p_allow", "")) == "p_allow"
            if "".join(cells).strip() and not is_repeated_header:
                yield line_number + 1, row
            line_number = start + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"line {line_number + 1}: not valid CSV ({error}); check its quotes"
        ) from None


def _find_header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, the separator, and each cell's canonical column name."""
    for line_number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [_normalize_column_name(cell) for cell in cells]
            if all(name in header for name in _REQUIRED_COLUMNS):
                if duplicates := [name for name in header if name and header.count(name) > 1]:
                    raise InputError(
                        f'line {line_number}: two columns are "{duplicates[0]}"; rename one'
                    )
                return line_number, separator, header
    raise InputError('has no header with the columns "p_allow" and "allowed"; add or rename them')


def _parse_row(
    line_number: int, row: dict[str, Any], *, decimal_commas: bool
) -> tuple[float, bool, float, object, str]:
    """Return the row's (p_allow, allowed, weight, thread, tool)."""
    text = {name: "" if value is None else str(value).strip() for name, value in row.items()}

    def build_cell_error(name: str, fix: str) -> InputError:
        actual = f'"{text[name][:40]}"' if text.get(name) else "missing"
        return InputError(f"line {line_number}: {name} is {actual}; {fix}")

    if not 0 <= (p_allow := _parse_number(text.get("p_allow", ""))) <= 1:
        raise build_cell_error(
            "p_allow", "write a number from 0 to 1, or a percentage with its % sign"
        )
    if (allowed := _LABELS.get(text.get("allowed", "").lower())) is None:
        raise build_cell_error(
            "allowed", "write true or false, or leave out a call that has no label"
        )
    separators = ",." if decimal_commas else ","
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{separators}]\d{{3}}", text.get("weight", "")):
        raise build_cell_error(
            "weight", "the separator could mean decimals or thousands; write it another way"
        )
    if not 0 < (weight := _parse_number(text.get("weight", "1"))) < math.inf:
        raise build_cell_error("weight", "write a number above 0")
    thread = text.get("thread") or text.get("run") or line_number
    return p_allow, allowed, weight, thread, text.get("tool", "")


def _parse_number(text: str) -> float:
    """Parse a number with an optional decimal comma or "%" suffix. Return NaN if invalid."""
    digits = text.replace(",", ".").removesuffix("%").strip()
    try:
        return float(f"{digits}e-2" if text.endswith("%") else digits)
    except ValueError:
        return math.nan
