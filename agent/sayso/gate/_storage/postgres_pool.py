"""A pool of PostgreSQL connections that waits when the server is at its connection limit."""

import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from sayso.gate._storage import engines

MAX_CONNECTIONS = 24
IDLE_TIMEOUT_SECONDS = 2.0
RETRY_INTERVAL_SECONDS = 0.1

# libpq gives no SQLSTATE for a refused connection. The last message is PgBouncer's.
_CONNECTION_LIMIT_ERROR = re.compile(
    "too many clients|too many connections|remaining connection slots|no more connections"
)


class PoolTimeout(Exception):
    """No connection became available within `engines.BUSY_TIMEOUT_SECONDS`."""


class PostgresConnections:
    """Closes idle connections after `IDLE_TIMEOUT_SECONDS`, so that other processes can connect.

    A thread that held one connection while it waited for a second could deadlock at the server's
    limit. So `read_nested`, and a `write` inside a `write`, use the thread's open transaction.
    """

    def __init__(self, engine: Engine) -> None:
        self.driver_error: type[Exception] = engine.dialect.loaded_dbapi.Error
        self._engine = engine
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._release_condition = threading.Condition()
        self._idle_connections: deque[tuple[float, Connection]] = deque()
        self._idle_timer: threading.Timer | None = None
        self._is_closed = False
        # Open transactions, by thread id.
        self._readers: dict[int, Connection] = {}
        self._writers: dict[int, Connection] = {}

    def read(self) -> AbstractContextManager[Connection]:
        return self._check_out_connection(self._readers)

    def read_nested(self) -> AbstractContextManager[Connection]:
        """Read immutable rows, in the calling thread's open transaction if it has one."""
        thread_id = threading.get_ident()
        db = self._writers.get(thread_id) or self._readers.get(thread_id)
        return self.read() if db is None else nullcontext(db)

    @contextmanager
    def write(self, *, flush: bool) -> Iterator[Connection]:
        if (outer_db := self._writers.get(threading.get_ident())) is not None:
            yield outer_db
            return
        with self._check_out_connection(self._writers) as db, db.begin():
            yield db

    def close(self) -> None:
        with self._release_condition:
            self._is_closed = True
            if self._idle_timer is not None:
                self._idle_timer.cancel()
            while self._idle_connections:
                self._idle_connections.pop()[1].invalidate()

    @contextmanager
    def _check_out_connection(
        self, connections_by_thread: dict[int, Connection]
    ) -> Iterator[Connection]:
        thread_id, deadline = threading.get_ident(), time.monotonic() + engines.BUSY_TIMEOUT_SECONDS
        if not self._slots.acquire(timeout=engines.BUSY_TIMEOUT_SECONDS):
            raise PoolTimeout(f"all {MAX_CONNECTIONS} connections of this process are in use")
        try:
            db = self._reuse_or_open_connection(deadline)
            connections_by_thread.setdefault(thread_id, db)
            try:
                yield db
            finally:
                if connections_by_thread.get(thread_id) is db:
                    del connections_by_thread[thread_id]
                self._roll_back_and_release(db)
        finally:
            self._slots.release()

    def _reuse_or_open_connection(self, deadline: float) -> Connection:
        while (db := self._pop_idle_connection()) is None:
            try:
                return self._engine.connect()
            except DBAPIError as error:
                if (
                    not _CONNECTION_LIMIT_ERROR.search(str(error.orig))
                    or time.monotonic() > deadline
                ):
                    raise
            with self._release_condition:
                self._release_condition.wait_for(
                    lambda: self._idle_connections, RETRY_INTERVAL_SECONDS
                )
        return db

    def _pop_idle_connection(self) -> Connection | None:
        """Return the most recently used connection that still responds."""
        while True:
            with self._release_condition:
                if not self._idle_connections:
                    return None
                db = self._idle_connections.pop()[1]
            driver: Any = db.connection.dbapi_connection
            try:
                self._engine.dialect.do_ping(driver)
            except self.driver_error:
                db.invalidate()
            else:
                return db

    def _roll_back_and_release(self, db: Connection) -> None:
        try:
            db.rollback()
        except DBAPIError:
            db.invalidate()
        with self._release_condition:
            if db.invalidated or self._is_closed:
                db.close()
                return
            self._idle_connections.append((time.monotonic(), db))
            self._release_condition.notify()
            if self._idle_timer is None:
                self._start_idle_timer()

    def _start_idle_timer(self) -> None:
        self._idle_timer = threading.Timer(IDLE_TIMEOUT_SECONDS, self._close_expired_connections)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def _close_expired_connections(self) -> None:
        with self._release_condition:
            while (
                self._idle_connections
                and time.monotonic() - self._idle_connections[0][0] >= IDLE_TIMEOUT_SECONDS
            ):
                self._idle_connections.popleft()[1].invalidate()
            self._idle_timer = None
            if self._idle_connections:
                self._start_idle_timer()
