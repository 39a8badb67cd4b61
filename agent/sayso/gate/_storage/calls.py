"""Queries on the calls table, which holds the current state of each call."""

from functools import cache
from typing import NamedTuple, TypedDict, Unpack

from sqlalchemy import ColumnElement, Connection, bindparam, insert, or_, select, update

from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.tables.threads import calls, threads
from sayso.gate._usernames import normalize_username
from sayso.gate.calls import TRANSITIONS, CallState
from sayso.gate.errors import NotFound, StoreError
from sayso.gate.limits import validate_name
from sayso.guard.policy.costs import Route


class CallRow(NamedTuple):
    """A row of the calls table, whose definition explains the columns."""

    id: str
    thread: str
    step: int
    turn: str
    at: float
    setup: str
    tool: str
    args: str
    given: str | None
    digest: str
    route: Route
    p_allow: float | None
    guard: str | None
    state: CallState
    replaced: str | None = None
    review: str | None = None
    attempt: int = 0
    lease: str | None = None
    answer_step: int | None = None
    suspension_step: int | None = None
    grant_id: str | None = None


class CallChanges(TypedDict, total=False):
    args: str
    given: str | None
    digest: str
    replaced: str
    review: str
    attempt: int
    lease: str
    answer_step: int
    suspension_step: int


SELECT_CALLS = select(*(calls.c[name] for name in CallRow._fields))


def _prepare_thread_calls_query(*conditions: ColumnElement[bool]) -> PreparedStatement:
    in_thread = calls.c.thread == bindparam("thread")
    return PreparedStatement(SELECT_CALLS.where(in_thread, *conditions))


_INSERT = PreparedStatement(insert(calls))
_BY_ID = PreparedStatement(SELECT_CALLS.where(calls.c.id == bindparam("call")))
_OPEN = _prepare_thread_calls_query(calls.c.answer_step.is_(None))
_IN_TURN = calls.c.turn == bindparam("turn")
_UNSUCCESSFUL = _IN_TURN & (calls.c.state != "done")
_UNSUCCESSFUL_BY_TOOL = _prepare_thread_calls_query(
    _UNSUCCESSFUL, calls.c.tool == bindparam("tool")
)
_UNSUCCESSFUL_BY_DIGEST = _prepare_thread_calls_query(
    _UNSUCCESSFUL, calls.c.digest == bindparam("digest")
)
_EDITED_BY_DIGEST = _prepare_thread_calls_query(_IN_TURN, calls.c.replaced == bindparam("digest"))
_OLDEST_OPEN_BY_DIGEST = PreparedStatement(
    SELECT_CALLS.join_from(calls, threads, calls.c.thread == threads.c.id)
    .where(
        calls.c.answer_step.is_(None),
        calls.c.tool == bindparam("tool"),
        or_(calls.c.digest == bindparam("digest"), calls.c.replaced == bindparam("digest")),
        threads.c.agent == bindparam("agent"),
        threads.c.owner_key == bindparam("owner_key"),
    )
    .order_by(calls.c.at)
)


def insert_call(db: Connection, call: CallRow) -> None:
    _INSERT.execute(db, **call._asdict())


def find_call(db: Connection, call_id: str) -> CallRow | None:
    return next(map(CallRow._make, _BY_ID.fetch_tuples(db, call=call_id)), None)


def get_call(db: Connection, call_id: str) -> CallRow:
    if (call := find_call(db, validate_name("a call's id", call_id))) is None:
        raise NotFound(f"there is no call {call_id}")
    return call


def find_open_call(
    db: Connection, agent: str, owner: str, tool: str, digest: str
) -> CallRow | None:
    """Return the oldest call without a result that has `digest`, or had it before an edit."""
    rows = _OLDEST_OPEN_BY_DIGEST.fetch_tuples(
        db, agent=agent, owner_key=normalize_username(owner), tool=tool, digest=digest
    )
    return next(map(CallRow._make, rows), None)


def list_open_calls(db: Connection, thread: str) -> list[CallRow]:
    """Return the calls of `thread` that have no result, oldest first."""
    rows = map(CallRow._make, _OPEN.fetch_tuples(db, thread=thread))
    return sorted(rows, key=lambda call: call.step)


def list_threads_with_open_calls(db: Connection) -> list[str]:
    return list(db.scalars(select(calls.c.thread).where(calls.c.answer_step.is_(None)).distinct()))


def list_unsuccessful_calls(db: Connection, thread: str, turn: str, tool: str) -> list[CallRow]:
    rows = _UNSUCCESSFUL_BY_TOOL.fetch_tuples(db, thread=thread, turn=turn, tool=tool)
    return list(map(CallRow._make, rows))


def list_edited_or_unsuccessful_calls(
    db: Connection, thread: str, turn: str, digest: str
) -> list[CallRow]:
    """Return the calls of `turn` that had `digest`, and were edited or have not succeeded."""
    return [
        CallRow._make(row)
        for query in (_UNSUCCESSFUL_BY_DIGEST, _EDITED_BY_DIGEST)
        for row in query.fetch_tuples(db, thread=thread, turn=turn, digest=digest)
    ]


def transition_call(
    db: Connection, call_id: str, state: CallState, **changes: Unpack[CallChanges]
) -> None:
    """Move a call to `state`. Raises `StoreError` if `TRANSITIONS` does not allow that."""
    if not _prepare_state_update(state).execute(db, call=call_id, state=state, **changes):
        current_state = get_call(db, call_id).state
        raise StoreError(f"call {call_id} cannot change from state {current_state} to {state}")


@cache
def _prepare_state_update(target: CallState) -> PreparedStatement:
    sources = [
        calls.c.state == state for state, targets in TRANSITIONS.items() if target in targets
    ]
    return PreparedStatement(update(calls).where(calls.c.id == bindparam("call"), or_(*sources)))
