"""Queries on imported runs, and on the backlog of their calls that need a label."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from sayso.gate._storage.tables.learning import backlog, imports


class ImportRow(NamedTuple):
    """A row of `imports`. `body` is the run as JSON, and `kept` marks the holdout set."""

    digest: str
    kept: bool
    body: str


class BacklogRow(NamedTuple):
    """A row of `backlog`. `call` is the call's key in its run, and `place` is its sort key."""

    digest: str
    call: str
    place: float


def insert_imports(
    db: Connection, agent: str, runs: Sequence[ImportRow], queued_calls: Sequence[BacklogRow]
) -> None:
    for table, rows in ((imports, runs), (backlog, queued_calls)):
        if rows:
            db.execute(insert(table), [{"agent": agent, **row._asdict()} for row in rows])


def list_import_digests(db: Connection, agent: str, *, holdout_only: bool = False) -> list[str]:
    query = select(imports.c.digest).where(imports.c.agent == agent)
    return list(db.scalars(query.where(imports.c.kept) if holdout_only else query))


def list_import_rows(db: Connection, agent: str, is_holdout: bool | None) -> list[ImportRow]:
    """Return the runs inside or outside the holdout set, or all runs if `is_holdout` is None."""
    query = select(*imports.c["digest", "kept", "body"]).where(imports.c.agent == agent)
    if is_holdout is not None:
        query = query.where(imports.c.kept == is_holdout)
    return list(map(ImportRow._make, db.execute(query.order_by(imports.c.digest))))


def read_import_body(db: Connection, agent: str, digest: str) -> str:
    query = select(imports.c.body).where(imports.c.agent == agent, imports.c.digest == digest)
    body: str = db.execute(query).scalar_one()
    return body


def release_holdout_runs(db: Connection, agent: str, digests: Sequence[str]) -> None:
    """Make the runs with these `digests` available for training."""
    is_run = imports.c.agent == agent, imports.c.digest == bindparam("run_digest")
    statement = update(imports).where(*is_run).values(kept=False)
    db.execute(statement, [{"run_digest": digest} for digest in digests])


def list_backlog_rows(db: Connection, agent: str, limit: int | None = None) -> list[BacklogRow]:
    """Return the first `limit` queued calls, in the order in which they are labelled."""
    query = select(*backlog.c["digest", "call", "place"]).where(backlog.c.agent == agent)
    return list(map(BacklogRow._make, db.execute(query.order_by(backlog.c.place).limit(limit))))


def count_backlog_rows(db: Connection, agent: str) -> int:
    return db.scalar(select(func.count()).where(backlog.c.agent == agent)) or 0


def delete_backlog_row(db: Connection, agent: str, digest: str, call_key: str) -> bool:
    """Remove a call from the backlog. Return False if it was not there."""
    is_row = backlog.c.agent == agent, backlog.c.digest == digest, backlog.c.call == call_key
    return bool(db.execute(delete(backlog).where(*is_row)).rowcount)
