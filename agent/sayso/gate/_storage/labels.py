"""Queries on labels, and on the counters that tell other processes about changes to them."""

import time
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from sayso.gate._serialization import replace_surrogates
from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.learning import imports, labels, learning, samples
from sayso.gate._storage.tables.threads import calls, threads
from sayso.gate._storage.tables.usage import repeats
from sayso.guard.policy.costs import Route

IS_ACTIVE = labels.c.withdrawn_at.is_(None)
IS_ACTIVE_LIVE = IS_ACTIVE & (labels.c.source != "import")
IS_ACTIVE_IMPORTED = IS_ACTIVE & (labels.c.source == "import")


class LabelRow(NamedTuple):
    """The columns of `labels` that a writer supplies. The table documents them."""

    thread: str
    call: str
    source: Literal["decision", "flag", "import"]
    tool: str
    args: str
    route: Route
    edit: bool
    allowed: bool
    chance: float
    by: str
    reason: str


class TrainingLabel(NamedTuple):
    """A live label, with the step and the turn of its call's verdict."""

    label: LabelRow
    step: int
    turn: str


class OwnedLabel(NamedTuple):
    """A live label, with its thread's `owner` and the configuration version of its call."""

    label: LabelRow
    owner: str | None
    setup: str


class TimedDecision(NamedTuple):
    allowed: bool
    by: str
    at: float
    verdict_at: float


class ChangeCounters(NamedTuple):
    """Counters that increase when an agent's state is saved, and labels are added or removed."""

    revision: int = 0
    label_count: int = 0
    removal_count: int = 0


_SELECT_LABELS = select(*(labels.c[name] for name in LabelRow._fields)).order_by(labels.c.number)
_SELECT_COUNTERS = PreparedStatement(
    select(learning.c.revision, learning.c.labels, learning.c.removals).where(
        learning.c.agent == bindparam("agent")
    )
)
_SELECT_LABEL_RANGE = (
    _SELECT_LABELS.add_columns(threads.c.owner, calls.c.setup)
    .join_from(labels, calls, calls.c.id == labels.c.call)
    .join(threads, threads.c.id == calls.c.thread)
    .where(labels.c.agent == bindparam("agent"), IS_ACTIVE_LIVE)
    .where(labels.c.number.between(bindparam("first"), bindparam("last")))
)
_INCREMENT_LABEL_COUNT = PreparedStatement(
    update(learning)
    .where(learning.c.agent == bindparam("agent_name"))
    .values(labels=learning.c.labels + bindparam("increment"))
    .returning(learning.c.labels)
)


def get_change_counters(db: Connection, agent: str) -> ChangeCounters:
    return ChangeCounters(*_SELECT_COUNTERS.fetch_one(db, agent=agent) or ())


def increment_removal_count(db: Connection, agent: str) -> None:
    """Make running processes reload the guard and the labels of `agent`."""
    statement = update(learning).where(learning.c.agent == agent)
    db.execute(statement.values(removals=learning.c.removals + 1))


def insert_labels(store: Store, db: Connection, agent: str, rows: Sequence[LabelRow]) -> None:
    """Append `rows` with consecutive numbers."""
    if not rows:
        return
    while not (
        counter := _INCREMENT_LABEL_COUNT.fetch_one(db, agent_name=agent, increment=len(rows))
    ):
        initial_row = {"agent": agent, "revision": 0, "labels": 0}
        db.execute(store.build_upsert(learning).on_conflict_do_nothing(), initial_row)
    shared_values = {"agent": agent, "at": time.time()}
    values = [
        row._asdict()
        | shared_values
        | {"number": number, "reason": replace_surrogates(row.reason).replace("\0", "")}
        for number, row in enumerate(rows, counter.labels - len(rows) + 1)
    ]
    db.execute(insert(labels), values)


def list_active_call_labels(db: Connection, call_id: str) -> list[LabelRow]:
    """Return the active labels of a live call, oldest first."""
    query = _SELECT_LABELS.where(labels.c.call == call_id, IS_ACTIVE_LIVE)
    return list(map(LabelRow._make, db.execute(query)))


def get_flagger_by_call(db: Connection, thread: str) -> dict[str, str]:
    """Return the name of the person who flagged each flagged call of `thread`."""
    query = select(labels.c.call, labels.c.by).where(
        labels.c.thread == thread, labels.c.source == "flag", IS_ACTIVE
    )
    return {row.call: row.by for row in db.execute(query)}


def list_labels_in_range(db: Connection, agent: str, first: int, last: int) -> list[OwnedLabel]:
    """Return the active live labels with `first <= number <= last`, oldest first."""
    rows = db.execute(_SELECT_LABEL_RANGE, {"agent": agent, "first": first, "last": last})
    return [OwnedLabel(LabelRow._make(row[:-2]), row.owner, row.setup) for row in rows]


def list_latest_decisions(db: Connection, agent: str, row_count: int) -> list[TimedDecision]:
    """Return the active labels that decisions gave to proposed arguments, newest first."""
    query = (
        select(labels.c.allowed, labels.c.by, labels.c.at, calls.c.at)
        .join_from(labels, calls, calls.c.id == labels.c.call)
        .where(labels.c.agent == agent, IS_ACTIVE, labels.c.source == "decision", ~labels.c.edit)
        .order_by(labels.c.number.desc())
    )
    return list(map(TimedDecision._make, db.execute(query.limit(row_count))))


def list_imported_labels(db: Connection, agent: str) -> list[LabelRow]:
    """Return the active labels of imported runs, oldest first."""
    query = _SELECT_LABELS.where(labels.c.agent == agent, IS_ACTIVE_IMPORTED)
    return list(map(LabelRow._make, db.execute(query)))


def list_training_labels(
    db: Connection, agent: str, max_sample_id: int | None
) -> list[TrainingLabel]:
    """Return the active live labels, except those of samples after `max_sample_id`.

    The refusal of a repeat that would have acted is left out, as its case does not show the cause.
    """
    is_stopped_repeat = repeats.c.call.is_not(None) & samples.c.id.is_(None)
    query = (
        _SELECT_LABELS.add_columns(calls.c.step, calls.c.turn)
        .join_from(labels, calls, calls.c.id == labels.c.call)
        .outerjoin(samples, samples.c.call == labels.c.call)
        .outerjoin(repeats, repeats.c.call == labels.c.call)
        .where(labels.c.agent == agent, IS_ACTIVE_LIVE, labels.c.allowed | ~is_stopped_repeat)
    )
    if max_sample_id is not None:
        query = query.where(samples.c.id.is_(None) | (samples.c.id <= max_sample_id))
    return [
        TrainingLabel(LabelRow._make(row[:-2]), row.step, row.turn) for row in db.execute(query)
    ]


def count_training_labels(db: Connection, agent: str) -> int:
    """Count the active labels, except those of imported runs in the holdout set."""
    is_training_label = IS_ACTIVE_LIVE | (IS_ACTIVE & ~_build_holdout_condition(agent))
    return db.scalar(select(func.count()).where(labels.c.agent == agent, is_training_label)) or 0


def get_allowed_by_call(db: Connection) -> dict[str, bool]:
    """Map each labelled live call to whether all of its labels allow the proposed arguments."""
    query = select(labels.c.call, labels.c.allowed).where(IS_ACTIVE_LIVE, ~labels.c.edit)
    return {row.call: row.allowed for row in db.execute(query.order_by(labels.c.allowed.desc()))}


def list_labellers(db: Connection, agent: str) -> list[str]:
    """Return the author of each active label, without duplicates."""
    return _list_authors(db, labels.c.agent == agent, IS_ACTIVE)


def list_holdout_labellers(db: Connection, agent: str) -> list[str]:
    return _list_authors(
        db, labels.c.agent == agent, IS_ACTIVE_IMPORTED, _build_holdout_condition(agent)
    )


def list_sample_labellers(db: Connection, agent: str, after_id: int) -> list[str]:
    """Return the authors of the active labels of the samples after `after_id`."""
    call_ids = select(samples.c.call).where(samples.c.agent == agent, samples.c.id > after_id)
    return _list_authors(db, IS_ACTIVE_LIVE, labels.c.call.in_(call_ids))


def mark_labels_withdrawn(db: Connection, agent: str, labellers: Collection[str]) -> int:
    """Deactivate the labels by `labellers`, and return their count."""
    statement = update(labels).where(labels.c.agent == agent, IS_ACTIVE, labels.c.by.in_(labellers))
    return db.execute(statement.values(withdrawn_at=time.time())).rowcount


def delete_thread_labels(db: Connection, thread: str) -> int:
    """Delete the live labels of `thread`, withdrawn or not, and return their count."""
    statement = delete(labels).where(labels.c.thread == thread, labels.c.source != "import")
    return db.execute(statement).rowcount


def _list_authors(db: Connection, *conditions: ColumnElement[bool]) -> list[str]:
    return list(db.scalars(select(labels.c.by).distinct().where(*conditions)))


def _build_holdout_condition(agent: str) -> ColumnElement[bool]:
    digests = select(imports.c.digest).where(imports.c.agent == agent, imports.c.kept)
    return labels.c.thread.in_(digests)
