"""The side effects of the demo scenarios' tools. No migration creates this table."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import Column, Connection, Index, Integer, MetaData, Table, Text, insert, select

from sayso.gate._storage.tables.threads import setups

_entries = Table(
    "sayso_scenario_entries",
    MetaData(),
    Column("id", Integer, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("sayso_scenario_entries_subject", "subject"),
)


def create_entries_table(db: Connection) -> None:
    _entries.create(db, checkfirst=True)


def insert_entry(db: Connection, subject: str, body: str) -> None:
    db.execute(insert(_entries), {"subject": subject, "body": body})


def list_entry_bodies(db: Connection, subject: str) -> list[str]:
    query = select(_entries.c.body).where(_entries.c.subject == subject).order_by(_entries.c.id)
    return list(db.scalars(query))


def has_only_scenario_data(path: Path, subject: str, agent: str, model: str) -> bool:
    """Return whether the file is empty, or has `subject` and only `agent` with `model` used it."""
    # Uses `sqlite3` read-only, because `Store` would add its tables to an unrelated database.
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                return path.stat().st_size != 1  # SQLite reads any one-byte file as empty.
            query = f"SELECT 1 FROM {_entries.name} WHERE subject = ?"
            has_subject = db.execute(query, [subject]).fetchone() is not None
            bodies = db.execute(f"SELECT body FROM {setups.name}").fetchall()
    except sqlite3.Error:
        return False
    configs = (json.loads(body) for (body,) in bodies)
    return has_subject and all(
        (config["agent"], config["model"]) == (agent, model) for config in configs
    )
