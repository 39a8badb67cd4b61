"""A pool of SQLite connections."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from sqlalchemy import Connection, Engine

_MAX_IDLE_CONNECTIONS = 8


class SqliteConnections:
    """A LIFO pool, because only the most recent writer's page cache is still valid.

    It replaces SQLAlchemy's pool, whose checkout takes longer than most queries.
    """

    driver_error: type[Exception] = sqlite3.Error

    def __init__(self, engine: Engine, write_lock: threading.RLock, *, durable: bool) -> None:
        self._engine, self._write_lock, self._is_durable = engine, write_lock, durable
        self._idle_connections: list[Connection] = []
        self._is_closed = False
        self._close_lock = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        db = self._reuse_or_open_connection()
        try:
            yield db
        finally:
            self._roll_back_and_release(db)

    # Opening another connection never blocks, so a nested read cannot deadlock.
    read_nested = read

    @contextmanager
    def write(self, *, flush: bool) -> Iterator[Connection]:
        with self._write_lock:
            db = self._reuse_or_open_connection()
            try:
                driver = get_driver_connection(db)
                sync_mode = "OFF" if not self._is_durable else "FULL" if flush else "NORMAL"
                driver.execute(f"PRAGMA synchronous={sync_mode}")
                driver.execute("BEGIN IMMEDIATE")
                yield db
                driver.commit()
            finally:
                self._roll_back_and_release(db)

    def close(self) -> None:
        with self._close_lock:
            self._is_closed = True
        while self._idle_connections:
            self._idle_connections.pop().close()

    def _reuse_or_open_connection(self) -> Connection:
        try:
            return self._idle_connections.pop()
        except IndexError:
            if self._is_durable:
                return self._engine.connect()
        # Connecting creates the database file, in a directory that is deleted after `close`.
        with self._close_lock:
            if self._is_closed:
                raise sqlite3.ProgrammingError("the temporary store is closed")
            return self._engine.connect()

    def _roll_back_and_release(self, db: Connection) -> None:
        # SQLAlchemy invalidates a connection whose query was interrupted by `KeyboardInterrupt`.
        if (
            db.invalidated
            or self._is_closed
            or len(self._idle_connections) >= _MAX_IDLE_CONNECTIONS
        ):
            db.close()
            return
        db.rollback()
        get_driver_connection(db).rollback()
        self._idle_connections.append(db)


def get_driver_connection(db: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, db.connection.dbapi_connection)
