"""Creates SQLAlchemy engines for SQLite and PostgreSQL."""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, NullPool, create_engine

from sayso.gate._storage.urls import PostgresUrl

BUSY_TIMEOUT_SECONDS = 30.0


def create_private_file(path: Path) -> None:
    """Create an empty file with mode 0600, and its parent directories.

    An existing file keeps its content, and keeps its mode unless it is empty. SQLite creates its
    `-wal` and `-shm` files with the mode of the database file.

    Args:
        path: The file to create.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Never open an existing file: closing any descriptor releases this process's POSIX locks.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if path.is_file() and path.stat().st_size == 0:
        path.chmod(0o600)


def connect_sqlite(path: Path, *, durable: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False)
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            # SQLite ignores the busy timeout when two processes switch to WAL concurrently.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute(f"PRAGMA synchronous={'FULL' if durable else 'OFF'}")
    connection.execute("PRAGMA secure_delete=ON")
    return connection


def create_sqlite_engine(path: Path, *, durable: bool) -> Engine:
    return create_engine(
        "sqlite://",
        creator=lambda: connect_sqlite(path, durable=durable),
        poolclass=NullPool,
        hide_parameters=True,
    )


def create_postgres_engine(url: PostgresUrl) -> Engine:
    """Create an engine that uses no session state, so it works behind a transaction pooler."""
    import psycopg

    parameters: dict[str, Any] = {"connect_timeout": 10, **url.parameters}
    return create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(prepare_threshold=None, **parameters),
        poolclass=NullPool,
        # Row locks serialize writers. A stricter server default would abort them instead.
        isolation_level="READ COMMITTED",
        hide_parameters=True,
    )
