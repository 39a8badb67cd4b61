"""Queries on samples: the live calls that matched no rule."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from sayso.gate._storage.labels import IS_ACTIVE_LIVE
from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.tables.learning import labels, samples
from sayso.gate._storage.tables.threads import calls
from sayso.gate.calls import CallState
from sayso.guard.policy.costs import Route


class NewSample(NamedTuple):
    """The columns of `samples` that an evaluator supplies. The table documents them."""

    agent: str
    model: str
    route: Route
    chance: float
    check_rate: float
    judge: str | None = None
    judge_probability: float | None = None
    judge_may_act: bool | None = None


class SampleRow(NamedTuple):
    """A row of `samples`, followed by columns of its call."""

    id: int
    call: str
    model: str
    route: Route
    chance: float
    check_rate: float
    read_by: str | None
    read_p_allow: float
    read_may_act: bool
    judge: str | None
    judge_probability: float | None
    judge_may_act: bool | None
    thread: str
    turn: str
    setup: str
    step: int
    at: float
    tool: str
    state: CallState
    p_allow: float | None
    guard: str | None


class SampleLabel(NamedTuple):
    call: str
    allowed: bool
    source: str
    at: float


_INSERT_SAMPLE = PreparedStatement(insert(samples).inline())
_SELECT_SAMPLE = PreparedStatement(
    select(*(samples.c[name] for name in NewSample._fields)).where(
        samples.c.call == bindparam("call")
    )
)
_SAMPLES_WITH_CALLS = samples.join(calls, calls.c.id == samples.c.call)


def insert_sample(db: Connection, call_id: str, sample: NewSample) -> None:
    _INSERT_SAMPLE.execute(db, call=call_id, **sample._asdict())


def find_sample(db: Connection, call_id: str) -> NewSample | None:
    row = _SELECT_SAMPLE.fetch_one(db, call=call_id)
    return NewSample._make(row) if row else None


def get_last_sample_id(db: Connection) -> int:
    """Return the highest sample id of any agent, or 0."""
    return db.scalar(select(func.max(samples.c.id))) or 0


def find_latest_judge(db: Connection, agent: str) -> str | None:
    """Return the version of the judge that the agent had at its latest sample."""
    query = select(samples.c.judge).where(samples.c.agent == agent).order_by(samples.c.id.desc())
    judge: str | None = db.scalar(query.limit(1))
    return judge


def list_sample_rows(db: Connection, agent: str, after_id: int) -> list[SampleRow]:
    """Return the samples after `after_id`, oldest first."""
    columns = ((samples if name in samples.c else calls).c[name] for name in SampleRow._fields)
    query = select(*columns).select_from(_SAMPLES_WITH_CALLS).order_by(samples.c.id)
    rows = db.execute(query.where(samples.c.agent == agent, samples.c.id > after_id))
    return list(map(SampleRow._make, rows))


def list_sample_labels(db: Connection, agent: str, after_id: int) -> list[SampleLabel]:
    """Return the active labels on the proposed arguments of the samples after `after_id`."""
    query = (
        select(*(labels.c[name] for name in SampleLabel._fields))
        .join(samples, samples.c.call == labels.c.call)
        .where(IS_ACTIVE_LIVE, ~labels.c.edit, samples.c.agent == agent, samples.c.id > after_id)
    )
    return list(map(SampleLabel._make, db.execute(query)))


def get_routes_by_sample_id(db: Connection, agent: str) -> dict[int, Route]:
    """Return the final route of each sample's call, oldest first."""
    query = select(samples.c.id, calls.c.route).select_from(_SAMPLES_WITH_CALLS)
    rows = db.execute(query.where(samples.c.agent == agent).order_by(samples.c.id))
    return {row.id: row.route for row in rows}


def save_shadow_scores(
    db: Connection, guard_version: str, scores: Mapping[int, tuple[float, bool]]
) -> None:
    """Store `scores`, which maps a sample id to (`p_allow`, `may_act`)."""
    statement = update(samples).where(samples.c.id == bindparam("sample_id"))
    values = [
        {"sample_id": sample_id, "read_p_allow": p_allow, "read_may_act": may_act}
        for sample_id, (p_allow, may_act) in scores.items()
    ]
    db.execute(statement.values(read_by=guard_version), values)


def delete_thread_samples(db: Connection, thread: str) -> None:
    call_ids = select(calls.c.id).where(calls.c.thread == thread)
    db.execute(delete(samples).where(samples.c.call.in_(call_ids)))
