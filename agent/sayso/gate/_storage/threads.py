"""Queries on the threads table."""

import json
import time
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, literal, select, tuple_, update

from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.threads import records, reviews, threads
from sayso.gate._usernames import normalize_username
from sayso.gate.errors import NotFound
from sayso.gate.limits import validate_name
from sayso.gate.records import GRAPH_SOURCE


class ThreadRow(NamedTuple):
    """A row of the threads table, whose definition explains the columns."""

    id: str
    agent: str
    owner: str | None
    owner_key: str | None
    created_at: float
    length: int
    head: str
    parent: str | None
    parent_step: int | None
    fork: str | None
    erased_at: float | None
    wakes: int
    wake_at: float | None
    cancelled_by: str | None
    source: str | None

    @property
    def user(self) -> str:
        """The normalized name of the thread's user, or "". A fork has the user of its parent."""
        name = self.owner if self.fork is None else json.loads(self.fork).get("user")
        return normalize_username(name) or ""

    def has_real_effect(self, tool: str) -> bool:
        """Return whether a call of `tool` runs its tool. In a fork, only a live tool's does."""
        return self.parent is None or tool in json.loads(self.fork or "{}").get("live_tools", ())


class OwnedThreadRow(NamedTuple):
    id: str
    created_at: float
    active_at: float
    has_pending_review: bool


class ThreadFilter(NamedTuple):
    """`lowercase_text` must occur in a thread's name, or in the JSON of one of its messages."""

    owner: str | None
    agent: str | None
    lowercase_text: str


SELECT_THREADS = select(*(threads.c[name] for name in ThreadRow._fields))

_HAS_ID = threads.c.id == bindparam("thread")
_BY_ID = PreparedStatement(SELECT_THREADS.where(_HAS_ID))
_BY_ID_LOCKED = PreparedStatement(SELECT_THREADS.where(_HAS_ID).with_for_update())
_RESCHEDULE = PreparedStatement(
    update(threads).where(_HAS_ID, threads.c.wakes == bindparam("expected_wakes"))
)


def find_thread(db: Connection, thread: str, *, lock: bool = False) -> ThreadRow | None:
    query = _BY_ID_LOCKED if lock else _BY_ID
    rows = query.fetch_tuples(db, thread=validate_name("a thread's name", thread))
    return next(map(ThreadRow._make, rows), None)


def get_thread(db: Connection, thread: str) -> ThreadRow:
    if (row := find_thread(db, thread)) is None:
        raise NotFound(f'there is no thread "{thread}"')
    return row


def get_thread_user(db: Connection, thread: str) -> str:
    """Return `ThreadRow.user`, or "" if `thread` does not exist yet."""
    row = find_thread(db, thread)
    return "" if row is None else row.user


def is_turn_cancelled(store: Store, thread: str) -> bool:
    with store.read() as db:
        row = find_thread(db, thread)
    return row is not None and row.cancelled_by is not None


def reschedule_thread_unless_woken(
    db: Connection, thread: str, expected_wakes: int, wake_at: float | None
) -> bool:
    """Set `wake_at`, unless marking the thread runnable moved `wakes` past `expected_wakes`."""
    return (
        _RESCHEDULE.execute(db, thread=thread, expected_wakes=expected_wakes, wake_at=wake_at) == 1
    )


def mark_thread_idle(db: Connection, thread: str) -> None:
    db.execute(update(threads).where(threads.c.id == thread).values(wake_at=None))


def list_runnable_threads(db: Connection, agent: str, limit: int | None) -> list[str]:
    """Return the live threads of `agent` that are due to be resumed, earliest first."""
    query = select(threads.c.id).where(
        threads.c.wake_at <= time.time(),
        threads.c.agent == agent,
        threads.c.parent.is_(None),
        threads.c.erased_at.is_(None),
    )
    return list(db.scalars(query.order_by(threads.c.wake_at).limit(limit)))


def list_owned_threads(
    db: Connection, filters: ThreadFilter, before: tuple[float, str] | None, limit: int
) -> list[OwnedThreadRow]:
    """Return the matching graph threads that are not forks or erased, most recently active first.

    `before` is the `active_at` and the id of the last row of the previous page.
    """
    pending = select(reviews.c.id).where(
        reviews.c.thread == threads.c.id, reviews.c.status == "pending"
    )
    last_step = records.alias()
    active_at = func.coalesce(last_step.c.at, threads.c.created_at)
    query = (
        select(threads.c.id, threads.c.created_at, active_at, pending.exists())
        .outerjoin_from(
            threads,
            last_step,
            (last_step.c.thread == threads.c.id) & (last_step.c.step == threads.c.length),
        )
        .where(
            threads.c.owner_key == normalize_username(filters.owner),
            threads.c.source.is_(None) | (threads.c.source == GRAPH_SOURCE),
            threads.c.parent.is_(None),
            threads.c.erased_at.is_(None),
        )
    )
    if filters.agent is not None:
        query = query.where(threads.c.agent == filters.agent)
    if filters.lowercase_text:
        messages = select(records.c.step).where(
            records.c.thread == threads.c.id,
            records.c.kind == "message",
            func.lower(records.c.body).contains(filters.lowercase_text, autoescape=True),
        )
        has_name = func.lower(threads.c.id).contains(filters.lowercase_text, autoescape=True)
        query = query.where(has_name | messages.exists())
    if before is not None:
        query = query.where(tuple_(active_at, threads.c.id) < tuple_(*map(literal, before)))
    rows = db.execute(query.order_by(active_at.desc(), threads.c.id.desc()).limit(limit))
    return list(map(OwnedThreadRow._make, rows))
