"""Queries on the grants table."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, literal, select, tuple_, update

from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.tables.grants import grants
from sayso.gate._storage.tables.threads import calls
from sayso.gate.records import Remember


class GrantRow(NamedTuple):
    """A row of the grants table, whose definition explains the columns."""

    id: str
    agent: str
    thread: str
    call: str
    tool: str
    key: str
    wide_scope: str | None
    remember: Remember
    audience: str
    by: str
    by_key: str
    needs_reviewer: bool
    created_at: float
    expires_at: float | None
    revoked_at: float | None = None
    revoked_by: str | None = None


class GrantedCall(NamedTuple):
    """A call that a grant cleared. `step` is that of its verdict in `thread`."""

    id: str
    thread: str
    step: int
    at: float
    state: str


_SELECT = select(*(grants.c[name] for name in GrantRow._fields))
_BY_ID = _SELECT.where(grants.c.id == bindparam("grant"))
_BY_ID_SHARED_LOCK = PreparedStatement(_BY_ID.with_for_update(read=True))
_INSERT = PreparedStatement(insert(grants))
_FIRST_FOR_TOOL = PreparedStatement(
    select(grants.c.id)
    .where(grants.c.agent == bindparam("agent"), grants.c.tool == bindparam("tool"))
    .limit(1)
)


def insert_grant(db: Connection, grant: GrantRow) -> None:
    _INSERT.execute(db, **grant._asdict())


def find_grant(db: Connection, grant_id: str) -> GrantRow | None:
    return next(map(GrantRow._make, db.execute(_BY_ID, {"grant": grant_id})), None)


def find_and_lock_grant(db: Connection, grant_id: str) -> GrantRow | None:
    """Like `find_grant`, but a revocation waits until the transaction of `db` ends."""
    return next(map(GrantRow._make, _BY_ID_SHARED_LOCK.fetch_tuples(db, grant=grant_id)), None)


def has_grants_for_tool(db: Connection, agent: str, tool: str) -> bool:
    return bool(_FIRST_FOR_TOOL.fetch_tuples(db, agent=agent, tool=tool))


def list_grants_by_key(
    db: Connection, keys: Sequence[str], audiences: Sequence[str]
) -> list[GrantRow]:
    """Return the grants, active or not, with one of `keys` and of `audiences`, oldest first."""
    values = {f"key{index}": key for index, key in enumerate(keys)}
    values |= {f"audience{index}": audience for index, audience in enumerate(audiences)}
    query = _prepare_key_query(len(keys), len(audiences))
    return sorted(map(GrantRow._make, query.fetch_tuples(db, **values)), key=lambda g: g.created_at)


def list_newest_grants(
    db: Connection, limit: int | None, after: GrantRow | None = None, **columns: str | None
) -> list[GrantRow]:
    """Return the grants that are older than `after` and have these values in `columns`."""
    query = _SELECT.filter_by(**columns).order_by(grants.c.created_at.desc(), grants.c.id.desc())
    if after is not None:
        cursor = tuple_(literal(after.created_at), literal(after.id))
        query = query.where(tuple_(grants.c.created_at, grants.c.id) < cursor)
    return list(map(GrantRow._make, db.execute(query.limit(limit))))


def list_granted_calls(db: Connection, grant: GrantRow) -> list[GrantedCall]:
    """Return the calls that `grant` cleared, oldest first."""
    query = select(*(calls.c[name] for name in GrantedCall._fields))
    query = query.where(calls.c.grant_id == grant.id, calls.c.route == "act")
    query = query.order_by(calls.c.at, calls.c.step)
    return list(map(GrantedCall._make, db.execute(query)))


def mark_grant_revoked(db: Connection, grant_id: str, at: float, by: str | None) -> None:
    db.execute(update(grants).where(grants.c.id == grant_id).values(revoked_at=at, revoked_by=by))


def delete_thread_grants(db: Connection, thread: str) -> None:
    db.execute(delete(grants).where(grants.c.thread == thread))


@cache
def _prepare_key_query(key_count: int, audience_count: int) -> PreparedStatement:
    has_key = grants.c.key.in_([bindparam(f"key{i}") for i in range(key_count)])
    has_audience = grants.c.audience.in_([bindparam(f"audience{i}") for i in range(audience_count)])
    return PreparedStatement(_SELECT.where(has_key, has_audience))
