"""Read-only queries for the audit. Rows are not validated, so damage can be reported."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection, func, literal, select, tuple_

from sayso.gate._storage.call_search import select_decided
from sayso.gate._storage.calls import SELECT_CALLS, CallRow
from sayso.gate._storage.guards import SCORER_BYTES
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.grants import grants
from sayso.gate._storage.tables.learning import guards, labels
from sayso.gate._storage.tables.threads import calls, records, reviews, setups, threads
from sayso.gate._storage.threads import SELECT_THREADS, ThreadRow, get_thread
from sayso.gate._usernames import normalize_username


class RecordRow(NamedTuple):
    """A row of the records table. `body` and `salt` are None once the thread is erased."""

    thread: str
    step: int
    kind: str
    at: float
    body: str | None
    salt: str | None
    body_digest: str
    digest: str


class ConfigRow(NamedTuple):
    version: str
    used_at: float
    body: str


class StoredLabel(NamedTuple):
    """A complete row of the labels table, whose definition explains the columns."""

    agent: str
    number: int
    thread: str
    call: str
    source: str
    tool: str
    args: str
    route: str
    edit: bool
    allowed: bool
    chance: float
    by: str
    at: float
    reason: str
    withdrawn_at: float | None


class StoredGuard(NamedTuple):
    """A row of the guards table, without its `labellers`."""

    agent: str
    version: str
    at: float
    digest: str
    certificate: str | None
    scorer: bytes


SELECT_RECORDS = select(*(records.c[name] for name in RecordRow._fields))


@contextmanager
def begin_snapshot_read(store: Store) -> Iterator[Connection]:
    """Yield a connection whose reads all see one state of `store`. Writers are not blocked."""
    with store.read() as db:
        db.exec_driver_sql(
            "BEGIN" if store.path else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        yield db


def list_threads(db: Connection, thread_ids: Iterable[str] | None = None) -> list[ThreadRow]:
    """Return the threads in `thread_ids` without duplicates, or else all threads, oldest first."""
    if thread_ids is not None:
        return [get_thread(db, thread) for thread in dict.fromkeys(thread_ids)]
    return list(map(ThreadRow._make, db.execute(SELECT_THREADS.order_by(threads.c.created_at))))


def list_newest_threads(
    db: Connection, limit: int, after: ThreadRow | None, person: str | None
) -> list[ThreadRow]:
    """Return up to `limit` threads older than `after`, which `person` owns or decided in."""
    query = SELECT_THREADS.order_by(threads.c.created_at.desc(), threads.c.id.desc())
    if person is not None:
        is_owner = threads.c.owner_key == normalize_username(person)
        query = query.where(is_owner | threads.c.id.in_(select_decided(db, "thread", person)))
    if after is not None:
        cursor = tuple_(literal(after.created_at), literal(after.id))
        query = query.where(tuple_(threads.c.created_at, threads.c.id) < cursor)
    return list(map(ThreadRow._make, db.execute(query.limit(limit))))


def list_fork_ids(db: Connection, thread: str) -> list[str]:
    """Return the direct forks of `thread`, oldest first."""
    query = select(threads.c.id).where(threads.c.parent == thread)
    return list(db.scalars(query.order_by(threads.c.created_at)))


def get_thread_ids_by_table(db: Connection) -> dict[str, list[str]]:
    """Return the threads that the rows of each dependent table refer to."""
    queries = {table.name: select(table.c.thread) for table in (records, calls, reviews, grants)}
    queries[labels.name] = select(labels.c.thread).where(labels.c.source != "import")
    return {name: list(db.scalars(query.distinct())) for name, query in queries.items()}


def list_record_rows(db: Connection, thread: str) -> list[RecordRow]:
    query = SELECT_RECORDS.where(records.c.thread == thread).order_by(records.c.step)
    return list(map(RecordRow._make, db.execute(query)))


def iter_live_verdict_bodies(db: Connection) -> Iterator[tuple[str, int, str]]:
    """Yield the thread, step and body of each verdict outside forks, ordered by thread and step."""
    fork_ids = select(threads.c.id).where(threads.c.parent.is_not(None))
    query = (
        select(records.c.thread, records.c.step, records.c.body)
        .where(records.c.kind == "verdict", records.c.body.is_not(None))
        .where(records.c.thread.not_in(fork_ids))
        .order_by(records.c.thread, records.c.step)
    )
    yield from db.execute(query, execution_options={"yield_per": 2000})


def count_calls(db: Connection) -> int:
    return db.execute(select(func.count()).select_from(calls)).scalar_one()


def list_thread_calls(db: Connection, thread: str) -> list[CallRow]:
    return list(map(CallRow._make, db.execute(SELECT_CALLS.where(calls.c.thread == thread))))


def get_owner_keys_by_review(db: Connection, thread: str) -> dict[str, str | None]:
    query = select(reviews.c.id, reviews.c.owner_key).where(reviews.c.thread == thread)
    return {row.id: row.owner_key for row in db.execute(query)}


def list_thread_labels(db: Connection, thread: str) -> list[StoredLabel]:
    """Return the labels of `thread`, including withdrawn ones."""
    query = select(*(labels.c[name] for name in StoredLabel._fields))
    return list(map(StoredLabel._make, db.execute(query.where(labels.c.thread == thread))))


def list_config_rows(db: Connection, versions: Collection[str] | None = None) -> list[ConfigRow]:
    query = select(*(setups.c[name] for name in ConfigRow._fields))
    if versions is not None:
        query = query.where(setups.c.version.in_(versions))
    return list(map(ConfigRow._make, db.execute(query)))


def find_stored_guard(db: Connection, agent: str, version: str) -> StoredGuard | None:
    columns = *guards.c[StoredGuard._fields[:-1]], SCORER_BYTES
    query = select(*columns).where(guards.c.agent == agent, guards.c.version == version)
    return next(map(StoredGuard._make, db.execute(query).all()), None)


def find_guard_agent(db: Connection, version: str) -> str | None:
    """Return any agent that has a stored guard of this `version`."""
    agent: str | None = db.scalar(select(guards.c.agent).where(guards.c.version == version))
    return agent
