"""Leases: mutual exclusion for a thread or a job, across processes and hosts.

A lease only avoids duplicate work. At-most-once execution depends on the `calls` table alone.
"""

import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Connection, Row, Table, bindparam, delete, select, update

from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.tables.threads import leases
from sayso.gate.errors import StoreError, ThreadBusy

_HAS_TOKEN = leases.c.token == bindparam("lease_token")
_SELECT_BY_NAME = select(leases).where(leases.c.name == bindparam("lease_name"))
_SELECT_BY_TOKEN = select(leases).where(_HAS_TOKEN)
_UPDATE_BY_TOKEN = update(leases).where(_HAS_TOKEN)
_DELETE_BY_TOKEN = PreparedStatement(delete(leases).where(_HAS_TOKEN))

# A remote claim has no owning process, so it ends only at `expires_at`.
_NO_MACHINE = ""
_CLAIM_PREFIX = "claim "


class _Database(Protocol):
    def write(self, *, flush: bool = True) -> AbstractContextManager[Connection]: ...

    def build_upsert(self, table: Table) -> Any: ...


@dataclass(eq=False)
class Lease:
    manager: LeaseManager
    name: str
    token: str
    expires_at: float

    def renew_if_expired_or_raise(self) -> None:
        """Raise `ThreadBusy` if the lease expired and another process acquired it."""
        if time.time() >= self.expires_at and not self.manager.renew(self):
            raise ThreadBusy(f"another process took over {self.name}")


_held_leases: ContextVar[tuple[Lease, ...]] = ContextVar("sayso_leases", default=())


class LeaseManager:
    """Acquires leases on one store, and renews them from a thread until they are released."""

    ttl_seconds = 30.0

    def __init__(self, store: _Database) -> None:
        self._store = store
        self._insert_lease = PreparedStatement(
            store.build_upsert(leases).on_conflict_do_nothing().returning(leases.c.token)
        )
        self._active_leases: set[Lease] = set()
        self._heartbeat_thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._close_event = threading.Event()

    @contextmanager
    def acquire(self, name: str, *, timeout: float = 0) -> Iterator[Lease]:
        """Hold the lease `name` for the block. Raise `ThreadBusy` after `timeout` seconds."""
        deadline, retry_delay = time.monotonic() + timeout, 0.005
        while (lease := self._try_acquire(name)) is None:
            if time.monotonic() >= deadline:
                raise ThreadBusy(f"{name} is in use by another run; retry when that run ends")
            time.sleep(retry_delay := min(2 * retry_delay, 0.25))
        with self._lock:
            self._active_leases.add(lease)
            if self._heartbeat_thread is None or not self._heartbeat_thread.is_alive():
                self._heartbeat_thread = threading.Thread(
                    target=self._run_heartbeat, name="sayso-leases", daemon=True
                )
                self._heartbeat_thread.start()
        reset_token = _held_leases.set((*_held_leases.get(), lease))
        try:
            yield lease
        finally:
            _held_leases.reset(reset_token)
            with self._lock:
                self._active_leases.discard(lease)
            # If the store is unavailable, the lease expires after `ttl_seconds`.
            with suppress(StoreError), self._store.write(flush=False) as db:
                self.release(db, lease.token)

    def get_held_lease(self, name: str) -> Lease | None:
        """Return the lease `name` if the current context holds it."""
        store_leases = (lease for lease in _held_leases.get() if lease.manager is self)
        return next((lease for lease in store_leases if lease.name == name), None)

    def is_live(self, db: Connection, token: str | None) -> bool:
        row = db.execute(_SELECT_BY_TOKEN, {"lease_token": token}).first()
        return row is not None and _is_lease_row_live(row)

    def list_live_names(self, db: Connection) -> set[str]:
        return {row.name for row in db.execute(select(leases)) if _is_lease_row_live(row)}

    def renew(self, lease: Lease) -> bool:
        """Extend `lease` by `ttl_seconds`. Return False if another process acquired it."""
        expires_at = time.time() + self.ttl_seconds
        parameters = {"lease_token": lease.token, "expires_at": expires_at}
        with self._store.write(flush=False) as db:
            is_renewed = db.execute(_UPDATE_BY_TOKEN, parameters).rowcount == 1
        lease.expires_at = expires_at if is_renewed else 0.0
        return is_renewed

    def release(self, db: Connection, token: str) -> None:
        _DELETE_BY_TOKEN.execute(db, lease_token=token)

    def release_all(self, db: Connection) -> None:
        db.execute(delete(leases))

    def insert_remote_claim(self, db: Connection, call_id: str, token: str, seconds: float) -> None:
        """Insert the lease of a remotely executed call. It expires after `seconds`."""
        name = _CLAIM_PREFIX + call_id
        db.execute(delete(leases).where(leases.c.name == name))
        expires_at = time.time() + seconds
        self._insert_lease.fetch_one(
            db, name=name, token=token, expires_at=expires_at, machine=_NO_MACHINE, pid=0
        )

    def list_expired_claims(self, db: Connection) -> list[tuple[str, str]]:
        """Return the call id and the token of each expired lease from `insert_remote_claim`."""
        is_expired = (leases.c.machine == _NO_MACHINE) & (leases.c.expires_at < time.time())
        rows = db.execute(select(leases.c.name, leases.c.token).where(is_expired))
        return [(name.removeprefix(_CLAIM_PREFIX), token) for name, token in rows]

    def close(self) -> None:
        self._close_event.set()

    def _try_acquire(self, name: str) -> Lease | None:
        lease = Lease(self, name, secrets.token_hex(8), time.time() + self.ttl_seconds)
        row = {"name": name, "token": lease.token, "expires_at": lease.expires_at}
        row |= {"machine": _get_machine_id(), "pid": os.getpid()}
        with self._store.write(flush=False) as db:
            if self._insert_lease.fetch_one(db, **row):
                return lease
            holder = db.execute(_SELECT_BY_NAME.with_for_update(), {"lease_name": name}).first()
            if holder is None or _is_lease_row_live(holder):
                return None
            db.execute(_UPDATE_BY_TOKEN, {"lease_token": holder.token, **row})
        return lease

    def _run_heartbeat(self) -> None:
        while not self._close_event.wait(self.ttl_seconds / 3):
            with self._lock:
                if not (active_leases := list(self._active_leases)):
                    self._heartbeat_thread = None
                    return
            for lease in active_leases:
                with suppress(StoreError):
                    self.renew(lease)


def get_thread_lease_name(thread: str) -> str:
    return f'thread "{thread}"'


def _is_lease_row_live(row: Row[Any]) -> bool:
    """Return whether the lease is unexpired and, if its process is local, that process runs."""
    if row.expires_at < time.time():
        return False
    if row.machine != _get_machine_id():
        return True
    import psutil

    try:
        return psutil.Process(row.pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


@cache
def _get_machine_id() -> str:
    """Identify the PID namespace. The host name is not enough: containers can share one."""
    parts = [socket.gethostname()]
    if sys.platform == "linux":
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)
