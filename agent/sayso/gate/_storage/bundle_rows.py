"""Converts between table rows and the JSON objects of an exported bundle."""

from collections.abc import Mapping, Sequence
from typing import Literal

from sqlalchemy import Connection, insert
from sqlalchemy.exc import StatementError

from sayso.gate._serialization import to_json
from sayso.gate._storage.audit_queries import ConfigRow, RecordRow, StoredGuard, StoredLabel
from sayso.gate._storage.calls import CallRow
from sayso.gate._storage.seals import SealRow
from sayso.gate._storage.tables import metadata
from sayso.gate._storage.threads import ThreadRow
from sayso.gate._usernames import normalize_username
from sayso.gate.errors import StoreError
from sayso.gate.review import Review

BundleTable = Literal[
    "threads", "records", "calls", "reviews", "labels", "setups", "guards", "seals"
]
BundleRow = (
    ThreadRow | RecordRow | CallRow | Review | StoredLabel | ConfigRow | StoredGuard | SealRow
)


def serialize_row(row: BundleRow) -> str:
    """Return all columns of `row` as a JSON object. A guard's scorer is left out."""
    columns = row._asdict()
    if isinstance(row, Review):
        columns["owner_key"] = normalize_username(row.owner)
        columns["assignee_key"] = normalize_username(row.assignee)
    elif isinstance(row, StoredGuard):
        columns |= {"scorer": None, "labellers": None}
    return to_json(columns)


def insert_bundle_rows(
    db: Connection, table_name: BundleTable, objects: Sequence[Mapping[str, object]]
) -> None:
    """Insert parsed JSON `objects`. Raises `KeyError` or `StoreError` if one does not fit."""
    table = metadata.tables[f"sayso_{table_name}"]
    # A bundle of an earlier format lacks the nullable columns that were added since.
    rows = [
        {c.name: row.get(c.name) if c.nullable else row[c.name] for c in table.c} for row in objects
    ]
    try:
        if rows:
            db.execute(insert(table), rows)
    except StatementError as error:
        raise StoreError(f"a row does not fit the table {table.name}") from error
