"""The query behind the audit's search for calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, literal, select, tuple_, union

from sayso.gate._storage.calls import get_call
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.learning import labels
from sayso.gate._storage.tables.threads import calls, reviews, threads
from sayso.gate._usernames import is_same_user, normalize_username
from sayso.guard.policy.costs import Route

_FIRST_BATCH_SIZE = 128
_BATCH_SIZE = 2000
_DECIDER_COLUMNS = (reviews.c.decided_by, reviews.c.first_approver)
_FLAGGED_BY = select(func.min(labels.c.by)).where(
    labels.c.call == calls.c.id, labels.c.source == "flag", labels.c.withdrawn_at.is_(None)
)
_SELECT_MATCHES = (
    select(
        *calls.c["id", "thread", "step", "at", "tool", "args", "route", "p_allow", "guard"],
        *calls.c["state", "replaced"],
        *reviews.c["status", "kind"],
        *_DECIDER_COLUMNS,
        _FLAGGED_BY.scalar_subquery(),
        threads.c.source,
    )
    .join_from(calls, threads, threads.c.id == calls.c.thread)
    .outerjoin(reviews, reviews.c.id == calls.c.review)
    .order_by(calls.c.at.desc(), calls.c.id.desc())
)


@dataclass(frozen=True, slots=True)
class CallFilter:
    """Conditions on calls. Every edited call passes `lowercase_text`, whatever its arguments."""

    tool: str | None
    route: str | None
    thread: str | None
    person: str | None
    since: float | None
    until: float | None
    lowercase_text: str | None
    include_forks: bool


class CallMatch(NamedTuple):
    """A call, with the status (`decision`) and deciders of its latest review."""

    call: str
    thread: str
    step: int
    at: float
    tool: str
    args: str
    route: Route
    p_allow: float | None
    guard: str | None
    state: str
    replaced: str | None
    decision: str | None
    review_kind: str | None
    decided_by: str | None
    first_approver: str | None
    flagged_by: str | None
    source: str | None


def iter_call_matches(store: Store, filters: CallFilter, after: str | None) -> Iterator[CallMatch]:
    """Yield the matching calls that are older than the call `after`, newest first."""
    with store.read() as db:
        query = _SELECT_MATCHES.where(*_iter_conditions(db, filters))
        cursor = None if after is None else (get_call(db, after).at, after)
    batch_size = _FIRST_BATCH_SIZE
    while True:
        page = query.limit(batch_size)
        if cursor is not None:
            page = page.where(tuple_(calls.c.at, calls.c.id) < tuple_(*map(literal, cursor)))
        with store.read() as db:
            matches = list(map(CallMatch._make, db.execute(page)))
        yield from matches
        if len(matches) < batch_size:
            return
        cursor, batch_size = (matches[-1].at, matches[-1].call), _BATCH_SIZE


def _iter_conditions(db: Connection, filters: CallFilter) -> Iterator[ColumnElement[bool]]:
    for column in ("tool", "route", "thread"):
        if (value := getattr(filters, column)) is not None:
            yield calls.c[column] == value
    if not filters.include_forks:
        yield threads.c.parent.is_(None)
    if filters.since is not None:
        yield calls.c.at >= filters.since
    if filters.until is not None:
        yield calls.c.at < filters.until
    if filters.person is not None:
        is_owner = threads.c.owner_key == normalize_username(filters.person)
        yield is_owner | calls.c.id.in_(select_decided(db, "call", filters.person))
    if filters.lowercase_text is not None:
        has_text = func.lower(calls.c.args).contains(filters.lowercase_text, autoescape=True)
        yield has_text | calls.c.replaced.is_not(None)


def select_decided(db: Connection, column: Literal["call", "thread"], person: str) -> Select[str]:
    """Select `column` of each review that `person` decided, or approved as the first of two."""
    deciders = db.scalars(union(*(select(decider) for decider in _DECIDER_COLUMNS)))
    spellings = [name for name in deciders if is_same_user(name, person)]
    any_review = reviews.alias().c
    has_decided = any_review.decided_by.in_(spellings) | any_review.first_approver.in_(spellings)
    return select(any_review[column]).where(has_decided)
