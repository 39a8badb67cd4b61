"""Queries on the ledger of limits, repeats and volume."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, or_, select, text, update

from sayso.gate._storage.labels import IS_ACTIVE_LIVE
from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.learning import guard_events, labels, samples
from sayso.gate._storage.tables.threads import calls, records, threads
from sayso.gate._storage.tables.usage import repeats, usage
from sayso.guard._usage.ledger import Entry, EntryKind

_ADVISORY_LOCK_CLASS = 0x5A7551
# Keys share locks, so that a large reply cannot fill PostgreSQL's lock table.
_LOCK_COUNT = 64
_LOCK_KEYS = text(
    "SELECT pg_advisory_xact_lock(:lock_class, slot) FROM unnest(CAST(:slots AS integer[])) AS slot"
)
_ERASED_THREAD = ""


class RepeatLabelRow(NamedTuple):
    call: str
    fingerprint: str
    allowed: bool
    by: str
    owner: str | None
    setup: str


class CertificateRow(NamedTuple):
    """`after` is the id of the latest sample when `certificate`, which is JSON, was issued."""

    after: int
    certificate: str


class CallOrigin(NamedTuple):
    at: float
    owner_key: str | None


class ClearedCallRow(NamedTuple):
    """A call that was cleared. `result` is the body of its final effect record, if it has one."""

    id: str
    thread: str
    owner_key: str | None
    at: float
    setup: str
    tool: str
    args: str
    result: str | None


_HAS_KEY = usage.c.key == bindparam("key")
_HAS_CALL = usage.c.call == bindparam("call")
_SELECT_LATEST = (
    select(*(usage.c[name] for name in Entry._fields)).order_by(usage.c.at.desc()).limit(1)
)
_LATEST = PreparedStatement(_SELECT_LATEST.where(_HAS_KEY))
_LATEST_IN_THREAD = PreparedStatement(
    _SELECT_LATEST.where(_HAS_KEY, usage.c.thread == bindparam("thread"))
)
_TOTAL = PreparedStatement(
    select(func.sum(usage.c.amount)).where(_HAS_KEY, usage.c.at > bindparam("since"))
)
_INSERT = PreparedStatement(insert(usage))
_DELETE_KIND = PreparedStatement(delete(usage).where(_HAS_CALL, usage.c.kind == bindparam("kind")))
_MARK_LABELLED = PreparedStatement(update(repeats).where(repeats.c.call == bindparam("call_id")))


class StoredLedger(NamedTuple):
    """The `Ledger` of a store. Call `lock_keys` first."""

    db: Connection

    def get_total(self, key: str, since: float) -> float:
        return float(_TOTAL.fetch_tuples(self.db, key=key, since=since)[0][0] or 0)

    def find_latest_entry(self, key: str, thread: str | None) -> Entry | None:
        query = _LATEST if thread is None else _LATEST_IN_THREAD
        return next(map(Entry._make, query.fetch_tuples(self.db, key=key, thread=thread)), None)


def lock_keys(db: Connection, keys: Iterable[str]) -> None:
    """Lock `keys` until the transaction ends. To avoid deadlocks, pass all of its keys at once.

    A SQLite write transaction already excludes all others.
    """
    if db.dialect.name == "postgresql" and (slots := {int(k, 16) % _LOCK_COUNT for k in keys}):
        db.execute(_LOCK_KEYS, {"lock_class": _ADVISORY_LOCK_CLASS, "slots": sorted(slots)})


def insert_entries(db: Connection, entries: Iterable[Entry], *, is_pending: bool = False) -> None:
    """Insert `entries`. If `is_pending`, they get no time, and so are in no total."""
    for entry in entries:
        _INSERT.execute(db, **entry._asdict() | ({"at": None} if is_pending else {}))


def insert_missing_entries(store: Store, db: Connection, entries: Sequence[Entry]) -> None:
    if entries:
        statement = store.build_upsert(usage).on_conflict_do_nothing()
        db.execute(statement, [entry._asdict() for entry in entries])


def get_limit_entry_times(db: Connection, call_id: str) -> dict[str, float | None]:
    """Return the time of each limit entry of a call, by key. It is None for a pending entry."""
    query = select(usage.c.key, usage.c.at).where(usage.c.call == call_id, usage.c.kind == "limit")
    return {row.key: row.at for row in db.execute(query)}


def delete_call_entries(db: Connection, call_id: str, *kinds: EntryKind) -> None:
    for kind in kinds:
        _DELETE_KIND.execute(db, call=call_id, kind=kind)


def delete_reserved_entries(db: Connection, call_id: str) -> None:
    """Delete the limit entries of a call, except the pending ones."""
    is_reserved = (usage.c.kind == "limit") & usage.c.at.is_not(None)
    db.execute(delete(usage).where(usage.c.call == call_id, is_reserved))


def erase_thread_usage(db: Connection, thread: str, now: float) -> None:
    """Delete the rows of `thread`. Its limit entries stay, detached, so that no total falls."""
    call_ids = select(calls.c.id).where(calls.c.thread == thread)
    db.execute(delete(repeats).where(repeats.c.call.in_(call_ids)))
    is_unused = or_(usage.c.kind != "limit", usage.c.at.is_(None), usage.c.expires_at < now)
    db.execute(delete(usage).where(usage.c.thread.in_((thread, _ERASED_THREAD)), is_unused))
    db.execute(update(usage).where(usage.c.thread == thread).values(thread=_ERASED_THREAD))


def insert_repeat(db: Connection, call_id: str, family: str, fingerprint: str) -> None:
    db.execute(insert(repeats), {"call": call_id, "family": family, "fingerprint": fingerprint})


def mark_repeat_labelled(db: Connection, call_id: str, now: float) -> None:
    """Do nothing if the call is not a repeat."""
    _MARK_LABELLED.execute(db, call_id=call_id, labelled_at=now)


_LATEST_REPEATS = (
    select(repeats)
    .where(repeats.c.family == bindparam("family"), repeats.c.labelled_at.is_not(None))
    .order_by(repeats.c.labelled_at.desc())
    .limit(bindparam("row_count"))
    .subquery()
)
_REPEAT_LABELS = PreparedStatement(
    select(
        *(_LATEST_REPEATS.c.call, _LATEST_REPEATS.c.fingerprint),
        *(labels.c.allowed, labels.c.by, threads.c.owner, calls.c.setup),
    )
    .join_from(_LATEST_REPEATS, labels, labels.c.call == _LATEST_REPEATS.c.call)
    .join(calls, calls.c.id == labels.c.call)
    .join(threads, threads.c.id == calls.c.thread)
    .where(IS_ACTIVE_LIVE, ~labels.c.edit)
    .order_by(labels.c.number.desc())
)


def list_repeat_label_rows(db: Connection, family: str, row_count: int) -> list[RepeatLabelRow]:
    """Return the active labels of the latest `row_count` repeats in `family`, newest first."""
    rows = _REPEAT_LABELS.fetch_tuples(db, family=family, row_count=row_count)
    return list(map(RepeatLabelRow._make, rows))


def find_latest_certificate(db: Connection, agent: str) -> CertificateRow | None:
    query = (
        select(guard_events.c.after, guard_events.c.certificate)
        .where(guard_events.c.agent == agent, guard_events.c.certificate.is_not(None))
        .order_by(guard_events.c.number.desc())
    )
    return next(map(CertificateRow._make, db.execute(query.limit(1))), None)


def list_cleared_traffic(
    db: Connection, agent: str, max_sample_id: int, row_count: int
) -> list[tuple[str, float]]:
    """Return the thread and time of the latest cleared samples up to `max_sample_id`."""
    query = (
        select(calls.c.thread, calls.c.at)
        .join_from(samples, calls, calls.c.id == samples.c.call)
        .where(samples.c.agent == agent, samples.c.id <= max_sample_id)
        .where(calls.c.state.not_in(("waiting", "refused")))
        .order_by(samples.c.id.desc())
    )
    return [(row.thread, row.at) for row in db.execute(query.limit(row_count))]


def get_call_origins(db: Connection) -> dict[str, CallOrigin]:
    """Return the time and the user of every call, by id."""
    query = select(calls.c.id, calls.c.at, threads.c.owner_key)
    rows = db.execute(query.join_from(calls, threads, threads.c.id == calls.c.thread))
    return {row.id: CallOrigin(row.at, row.owner_key) for row in rows}


def iter_cleared_calls(
    db: Connection, agent: str, since: float, until: float = math.inf, fork: str | None = None
) -> Iterator[ClearedCallRow]:
    """Yield the calls of live threads, or else of `fork`, that were cleared and not withdrawn."""
    is_result = (records.c.thread == calls.c.thread) & (records.c.step == calls.c.answer_step)
    query = (
        select(calls.c.id, calls.c.thread, threads.c.owner_key, calls.c.at, calls.c.setup)
        .add_columns(calls.c.tool, calls.c.args, records.c.body)
        .join_from(calls, threads, threads.c.id == calls.c.thread)
        .outerjoin(records, is_result)
        .where(threads.c.agent == agent, calls.c.at > since, calls.c.at < until)
        .where(threads.c.parent.is_(None) if fork is None else calls.c.thread == fork)
        .where(calls.c.state.not_in(("waiting", "refused")) | (calls.c.attempt > 0))
        .order_by(calls.c.at)
    )
    return map(ClearedCallRow._make, db.execute(query))
