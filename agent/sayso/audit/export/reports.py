"""Exports for people: an HTML report, and a CSV table of calls."""

import csv
import io
import re
import time
from collections import Counter
from collections.abc import Collection
from importlib.resources import files
from itertools import chain
from typing import Unpack

from jinja2 import Environment, StrictUndefined

from sayso.audit._descriptions import format_timestamp
from sayso.audit.call_search import SearchFilters
from sayso.audit.export.selection import iter_matching_calls
from sayso.audit.integrity.verification import verify
from sayso.audit.policy_text import show_policy
from sayso.audit.timeline import show
from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._serialization import to_json
from sayso.gate._storage.audit_queries import list_threads
from sayso.gate._storage.store import Store
from sayso.gate.records import VerdictRecord
from sayso.guard.errors import InputError
from sayso.guard.escaping import escape_control_characters

_MAX_REPORT_THREADS = 2000
_CSV_COLUMNS = (
    *("time", "thread", "step", "call", "tool", "args", "proposed", "route", "p_allow", "guard"),
    *("state", "decision", "decided_by", "first_approver", "flagged_by"),
)
_SEMICOLON_BEFORE_FORMULA = re.compile(r"""(;[ "]*)(?=[=+@-])""")
# Text that starts with a letter or a brace, and a hexadecimal id that is no number, unlike 12e345.
_PLAIN_TEXT = re.compile(r"[^\W\d_]|\{|\Z|(?=[\de]*[a-df])[\da-f]{8,}\Z")
_DATE_OR_BOOLEAN = re.compile(
    r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ ./-]?\d[\d ,./-]*",
    re.IGNORECASE,
)
# Excel's limit is 32,767 UTF-16 code units. It moves the excess of a cell to a new row.
_MAX_CELL_LENGTH = 16_000


def report_html(store: Store, threads: Collection[str] | None = None) -> str:
    """Render the result of `verify` and each thread's timeline as one page.

    Args:
        store: A store or a `Bundle`.
        threads: The threads to include. The default is all.

    Returns:
        An HTML document with no scripts and no external resources.

    Raises:
        InputError: There are more than 2,000 threads.
    """
    with store.read() as db:
        thread_ids = [row.id for row in list_threads(db, threads)]
    if len(thread_ids) > _MAX_REPORT_THREADS:
        raise InputError(
            f"a report is limited to {_MAX_REPORT_THREADS:,} threads; got {len(thread_ids):,}; "
            "select fewer, or export a bundle or a CSV file"
        )
    selected_ids = None if threads is None else thread_ids
    timelines = [
        show(store, thread, mask=build_thread_mask(store, thread, quotable_threads=selected_ids))
        for thread in thread_ids
    ]
    verdicts = [
        [entry.record for entry in timeline.entries if isinstance(entry.record, VerdictRecord)]
        for timeline in timelines
    ]
    route_counts = [Counter(record.verdict.route for record in records) for records in verdicts]
    config_versions = dict.fromkeys(record.setup for record in chain(*verdicts))
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_escape_controls_if_string
    )
    environment.filters["time"] = format_timestamp
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(
        now=time.time(),
        verification=verify(store, threads=selected_ids),
        threads=list(zip(timelines, route_counts, strict=True)),
        policies=[show_policy(store, version) for version in config_versions],
    )


def calls_csv(
    store: Store, threads: Collection[str] | None = None, **filters: Unpack[SearchFilters]
) -> str:
    """Render one row for each call, oldest first.

    Args:
        store: A store or a `Bundle`.
        threads: The threads to include. The default is all that are not forks.
        **filters: The filters of `search`.

    Returns:
        CSV text, in which no cell can be interpreted as a spreadsheet formula. `time` is in UTC.
        Encode it as `utf-8-sig`, because Excel detects UTF-8 only by a byte order mark.
    """
    calls = iter_matching_calls(store, threads, filters)
    writer = csv.writer(output := io.StringIO())
    writer.writerow(_CSV_COLUMNS)
    for call in sorted(calls, key=lambda call: (call.at, call.step)):
        cells = (_escape_spreadsheet_cell(getattr(call, column)) for column in _CSV_COLUMNS[1:])
        # A spreadsheet reads a time as a date only if it has no zone.
        writer.writerow([format_timestamp(call.at).removesuffix("Z"), *cells])
    return output.getvalue()


def _escape_controls_if_string(value: object) -> object:
    return escape_control_characters(value) if isinstance(value, str) else value


def _escape_spreadsheet_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet could read as a formula, number or date."""
    if isinstance(value, dict):
        value = to_json(value)
    if not isinstance(value, str):
        return value
    text = escape_control_characters(value, exempt="")
    # In locales whose list separator is a semicolon, a new cell starts after each one.
    text = _SEMICOLON_BEFORE_FORMULA.sub(r"\1'", text)
    if len(text) > _MAX_CELL_LENGTH:
        text = f"{text[:_MAX_CELL_LENGTH]}… [{len(text) - _MAX_CELL_LENGTH:,} more characters]"
    is_plain = _PLAIN_TEXT.match(text) and not _DATE_OR_BOOLEAN.fullmatch(text)
    return text if is_plain else f"'{text}"
