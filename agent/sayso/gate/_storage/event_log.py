"""Each thread's append-only, hash-chained log, and the transaction that changes a thread."""

import hashlib
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NotRequired, TypedDict

from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, insert, select, update

from sayso.gate._serialization import to_json
from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.status import require_active_store
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.threads import records, threads
from sayso.gate._storage.threads import ThreadRow, find_thread
from sayso.gate._usernames import normalize_username
from sayso.gate.errors import NotFound, NotPermitted, ThreadDamaged
from sayso.gate.records import (
    GRAPH_SOURCE,
    ContextRanges,
    MessageRecord,
    Record,
    Step,
    parse_record,
)

_MAX_STEP = 2**31 - 1
_UPDATE_THREAD = PreparedStatement(update(threads).where(threads.c.id == bindparam("thread")))
_INSERT_RECORD = PreparedStatement(insert(records))
_STEP_RANGE = (
    select(records.c.step, records.c.kind, records.c.at, records.c.body)
    .where(records.c.thread == bindparam("thread"))
    .where(records.c.step.between(bindparam("first"), bindparam("last")))
    .order_by(records.c.step)
)
_STEPS = PreparedStatement(_STEP_RANGE)
_STEPS_OF_KIND = PreparedStatement(_STEP_RANGE.where(records.c.kind == bindparam("kind")))


class NewThread(TypedDict):
    agent: str
    owner: NotRequired[str | None]
    source: NotRequired[str | None]
    parent: NotRequired[str]
    parent_step: NotRequired[int]
    fork: NotRequired[str]


def compute_body_digest(salt: str, body: str) -> str:
    """The `salt` keeps the digest of an erased record from confirming a guess at its body."""
    return hashlib.sha256((salt + body).encode()).hexdigest()


def compute_link_digest(
    previous_digest: str, thread: str, step: int, kind: str, at: float, body: str
) -> str:
    """Chain a step to `previous_digest`. `body` is the digest of its body."""
    return hashlib.sha256(
        to_json([previous_digest, thread, step, kind, at, body]).encode()
    ).hexdigest()


class ThreadTransaction:
    """A write transaction that holds one thread's row lock, so its reads and writes cannot race."""

    def __init__(self, store: Store, db: Connection, thread: ThreadRow) -> None:
        self.store, self.db, self.thread = store, db, thread
        self.now = time.time()
        self.length = thread.length
        self.cancelled_by = thread.cancelled_by
        self._head = thread.head
        self._new_records: list[dict[str, Any]] = []
        self._thread_changes: dict[str, Any] = {}

    @property
    def is_fork(self) -> bool:
        return self.thread.parent is not None

    def append(self, record: Record) -> int:
        """Add `record` to the log, and return its step id."""
        fields = record.model_dump(exclude_defaults=True)
        body, salt = to_json({"kind": record.kind, **fields}), secrets.token_hex(8)
        self.length += 1
        row: dict[str, Any] = {"thread": self.thread.id, "step": self.length}
        row |= {"kind": record.kind, "at": self.now}
        body_digest = compute_body_digest(salt, body)
        self._head = compute_link_digest(self._head, body=body_digest, **row)
        row |= {"body": body, "salt": salt, "body_digest": body_digest, "digest": self._head}
        self._new_records.append(row)
        self._thread_changes.update(length=self.length, head=self._head)
        return self.length

    def mark_runnable(self) -> int:
        """Make the thread due for a worker, and return the new value of its `wakes` counter."""
        wakes = self.thread.wakes + 1
        # A worker resumes only graphs. Any other source waits for its own calls.
        if self.thread.source in (None, GRAPH_SOURCE):
            self._thread_changes.update(wakes=wakes, wake_at=self.now)
        return wakes

    def set_cancelled_by(self, name: str | None) -> None:
        """Mark the current turn as cancelled by `name`, or clear the mark if it is None."""
        self.cancelled_by = self._thread_changes["cancelled_by"] = name

    def flush(self) -> None:
        """Write the buffered changes, so that queries on `db` see them."""
        for row in self._new_records:
            _INSERT_RECORD.execute(self.db, **row)
        if self._thread_changes:
            _UPDATE_THREAD.execute(self.db, thread=self.thread.id, **self._thread_changes)
        self._new_records, self._thread_changes = [], {}


@contextmanager
def begin_thread_transaction(
    store: Store,
    thread: str,
    new_thread: NewThread | None = None,
    *,
    flush: bool = True,
    allow_forks: bool = True,
) -> Iterator[ThreadTransaction]:
    """Lock `thread`, creating it from `new_thread` if absent. `flush` is as in `Store.write`."""
    with store.write(flush=flush) as db:
        require_active_store(db, store.name)
        row = find_thread(db, thread, lock=True)
        if row is None and new_thread is not None:
            columns = {"id": thread, "created_at": time.time(), "length": 0, "head": "", "wakes": 0}
            columns["owner_key"] = normalize_username(new_thread.get("owner"))
            db.execute(store.build_upsert(threads).on_conflict_do_nothing(), columns | new_thread)
            row = find_thread(db, thread, lock=True)
        if row is None:
            raise NotFound(f'there is no thread "{thread}"')
        if row.erased_at is not None:
            raise NotFound(f'thread "{thread}" was erased')
        if row.parent is not None and not allow_forks:
            raise NotPermitted(f'thread "{thread}" is a fork, and does not run live')
        transaction = ThreadTransaction(store, db, row)
        yield transaction
        transaction.flush()


def read_steps(
    db: Connection, thread: str, first: int = 1, last: int = _MAX_STEP, kind: str | None = None
) -> list[Step]:
    """Return the steps with ids from `first` to `last` inclusive, oldest first."""
    query = _STEPS_OF_KIND if kind else _STEPS
    rows = query.fetch_rows(db, thread=thread, first=first, last=last, kind=kind)
    return [parse_step(thread, row) for row in rows]


def read_undamaged_steps(db: Connection, thread: str) -> list[Step]:
    """Return the steps of `thread`, skipping those that cannot be parsed."""
    steps = []
    for row in _STEPS.fetch_rows(db, thread=thread, first=1, last=_MAX_STEP):
        with suppress(ThreadDamaged):
            steps.append(parse_step(thread, row))
    return steps


def parse_step(thread: str, row: Any) -> Step:
    """Convert a row of the records table. Raises `ThreadDamaged` if its body cannot be parsed."""
    try:
        record = None if row.body is None else parse_record(row.body)
    except ValidationError:
        raise ThreadDamaged(thread, row.step, "it is not a record that this sayso reads") from None
    return Step(thread, row.step, row.kind, row.at, record)


def read_record[R: Record](db: Connection, thread: str, step: int, record_type: type[R]) -> R:
    """Return the record at `step`, which must be a `record_type`."""
    steps = read_steps(db, thread, step, step)
    if not steps or (record := steps[0].record) is None:
        raise NotFound(f'thread "{thread}" has no step {step}')
    if not isinstance(record, record_type):
        raise ThreadDamaged(thread, step, f"it is a {record.kind} record, which is unexpected")
    return record


def read_context_messages(
    db: Connection, thread: str, context: ContextRanges
) -> list[MessageRecord]:
    """Return the conversation on which a verdict with this `context` was given."""
    return [
        step.record
        for first, last in context
        for step in read_steps(db, thread, first, last, "message")
        if isinstance(step.record, MessageRecord)
    ]
