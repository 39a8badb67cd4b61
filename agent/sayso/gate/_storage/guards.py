"""Queries on stored guards, their events, and each agent's learning state."""

import json
import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, LargeBinary, cast, func, insert, select, update

from sayso.gate._serialization import to_json
from sayso.gate._storage.labels import list_sample_labellers
from sayso.gate._storage.samples import get_last_sample_id
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.learning import guard_events, guards, learning
from sayso.guard._guard_version import compute_guard_version
from sayso.guard.events import GuardEvent

# In SQLite, a damaged row can hold a value of any type. The cast makes it bytes.
SCORER_BYTES = cast(guards.c.scorer, LargeBinary).label("content")


class GuardRow(NamedTuple):
    """A row of `guards` without its scorer. `certificate` and `labellers` are JSON."""

    agent: str
    version: str
    at: float
    digest: str
    certificate: str | None
    labellers: str | None


class StoredScorer(NamedTuple):
    content: bytes
    digest: str

    @property
    def is_intact(self) -> bool:
        return compute_guard_version(self.content) == self.digest


class GuardEventRow(NamedTuple):
    """A row of `guard_events`. `certificate` is JSON."""

    number: int
    at: float
    after: int
    by: str | None
    kind: str
    guard: str
    says: str
    certificate: str | None


_SELECT_GUARDS = select(*(guards.c[name] for name in GuardRow._fields)).order_by(guards.c.at)


def list_guard_rows(db: Connection, agent: str | None = None) -> list[GuardRow]:
    """Return the guards of `agent`, or of all agents, oldest first."""
    query = _SELECT_GUARDS if agent is None else _SELECT_GUARDS.where(guards.c.agent == agent)
    return list(map(GuardRow._make, db.execute(query)))


def find_guard_row(db: Connection, agent: str, version: str) -> GuardRow | None:
    row = db.execute(_SELECT_GUARDS.where(_build_guard_condition(agent, version))).first()
    return GuardRow._make(row) if row else None


def read_scorer(db: Connection, agent: str, version: str) -> StoredScorer:
    query = select(SCORER_BYTES, guards.c.digest).where(_build_guard_condition(agent, version))
    return StoredScorer._make(db.execute(query).one())


def insert_guard(
    store: Store, db: Connection, agent: str, version: str, content: bytes, *, overwrite: bool
) -> None:
    """Add a guard with no certificate. An existing one is replaced only if `overwrite` is set."""
    values = {"digest": compute_guard_version(content), "scorer": content, "certificate": None}
    statement = store.build_upsert(guards).values(
        agent=agent, version=version, at=time.time(), **values
    )
    if overwrite:
        db.execute(
            statement.on_conflict_do_update(index_elements=["agent", "version"], set_=values)
        )
    else:
        db.execute(statement.on_conflict_do_nothing())


def replace_scorer(db: Connection, agent: str, version: str, scorer: StoredScorer) -> None:
    statement = update(guards).where(_build_guard_condition(agent, version))
    db.execute(statement.values(scorer=scorer.content, digest=scorer.digest))


def set_certificate(db: Connection, agent: str, version: str, certificate: str | None) -> None:
    db.execute(
        update(guards).where(_build_guard_condition(agent, version)).values(certificate=certificate)
    )


def set_labellers(db: Connection, agent: str, version: str, labellers: list[str]) -> None:
    """Record the people on whose labels the guard's certificate depends."""
    statement = update(guards).where(_build_guard_condition(agent, version))
    db.execute(statement.values(labellers=to_json(sorted(labellers))))


def list_guard_event_rows(db: Connection, agent: str) -> list[GuardEventRow]:
    """Return the events of all guards of `agent`, oldest first."""
    query = select(*(guard_events.c[name] for name in GuardEventRow._fields))
    query = query.where(guard_events.c.agent == agent).order_by(guard_events.c.number)
    return list(map(GuardEventRow._make, db.execute(query)))


def append_and_apply_guard_event(
    db: Connection, agent: str, event: GuardEvent, by: str | None
) -> None:
    """Insert `event`, and apply it to the certificate and the labellers of its guard."""
    certificate = event.certificate.model_dump_json() if event.certificate else None
    event_count = db.scalar(select(func.count()).where(guard_events.c.agent == agent)) or 0
    row = GuardEventRow(
        *(event_count + 1, time.time(), get_last_sample_id(db), by),
        *(event.kind, event.guard, event.says, certificate),
    )
    db.execute(insert(guard_events).values(agent=agent, **row._asdict()))
    if event.kind in ("certified", "installed", "withdrawn"):
        set_certificate(db, agent, event.guard, certificate)
    if event.since is not None:
        labellers = set(list_sample_labellers(db, agent, event.since))
        if event.predecessor and (predecessor := find_guard_row(db, agent, event.predecessor)):
            labellers.update(json.loads(predecessor.labellers or "[]"))
        set_labellers(db, agent, event.guard, list(labellers))


def read_learning_state_json(db: Connection, agent: str) -> str | None:
    state: str | None = db.scalar(select(learning.c.state).where(learning.c.agent == agent))
    return state


def write_state_and_increment_revision(
    store: Store, db: Connection, agent: str, state: str
) -> None:
    """Store `state` and increment the revision, so running processes reload it on the next call."""
    statement = store.build_upsert(learning).values(agent=agent, revision=1, labels=0, state=state)
    changes = {"state": state, "revision": learning.c.revision + 1}
    db.execute(statement.on_conflict_do_update(index_elements=["agent"], set_=changes))


def list_learning_agents(db: Connection) -> list[str]:
    """Return the agents that have a label or a learning state."""
    return list(db.scalars(select(learning.c.agent)))


def _build_guard_condition(agent: str, version: str) -> ColumnElement[bool]:
    return (guards.c.agent == agent) & (guards.c.version == version)
