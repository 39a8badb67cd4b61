"""Queries on the tables that a graph's checkpointer keeps in the store, if it has created them."""

import sqlite3
from uuid import UUID

from sqlalchemy import Connection, inspect, text

_TABLES = {
    "sqlite": ("checkpoints", "writes"),
    "postgresql": ("checkpoints", "checkpoint_blobs", "checkpoint_writes"),
}
# Seconds from the epoch of UUID timestamps, 1582-10-15, to the Unix epoch.
_UUID_EPOCH_OFFSET_SECONDS = 12_219_292_800


def get_checkpoint_time(checkpoint_id: str) -> float:
    """Return the Unix time in a checkpoint's id, which is a version 6 UUID."""
    return UUID(checkpoint_id).time / 1e7 - _UUID_EPOCH_OFFSET_SECONDS


def get_last_input_time(db: Connection, thread: str) -> float | None:
    """Return when `thread` last got new input, or None if its checkpoints are not in the store."""
    if not inspect(db).has_table("checkpoints"):
        return None
    source = "metadata ->> 'source'"
    if db.dialect.name == "sqlite":
        source = "json_extract(CAST(metadata AS TEXT), '$.source')"
    query = text(
        "SELECT checkpoint_id FROM checkpoints WHERE thread_id = :thread AND checkpoint_ns = '' "
        f"AND {source} = 'input' ORDER BY checkpoint_id DESC LIMIT 1"
    )
    checkpoint_id = db.scalar(query, {"thread": thread})
    return None if checkpoint_id is None else get_checkpoint_time(checkpoint_id)


def delete_checkpoints(db: Connection, thread: str) -> None:
    for table in filter(inspect(db).has_table, _TABLES[db.dialect.name]):
        db.execute(text(f"DELETE FROM {table} WHERE thread_id = :thread"), {"thread": thread})


def has_later_checkpoint(
    connection: sqlite3.Connection, thread: str, namespace: str, checkpoint_id: str
) -> bool:
    query = (
        "SELECT 1 FROM checkpoints "
        "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id > ? LIMIT 1"
    )
    return bool(connection.execute(query, (thread, namespace, checkpoint_id)).fetchall())


def count_checkpoint_migrations(db: Connection) -> int:
    """Return the number of LangGraph's migrations that a PostgreSQL database has applied."""
    if not inspect(db).has_table("checkpoint_migrations"):
        return 0
    return int(db.scalar(text("SELECT count(*) FROM checkpoint_migrations")))
