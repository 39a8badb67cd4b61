"""Queries on the reviews table."""

import time
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, TypedDict, Unpack

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Integer,
    Text,
    bindparam,
    false,
    func,
    insert,
    select,
    tuple_,
    update,
)

from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.tables.threads import reviews
from sayso.gate._usernames import normalize_username
from sayso.gate.errors import NotFound
from sayso.gate.limits import validate_name
from sayso.gate.review import Review, ReviewRoute


class ReviewChanges(TypedDict, total=False):
    args_json: str
    route: ReviewRoute
    why: str
    status: str
    due_at: float | None
    assignee: str | None
    claimed_until: float | None
    approvers: int
    first_approver: str | None
    decided_by: str | None
    decided_at: float
    escalated_at: float


_SELECT_REVIEWS = select(*(reviews.c[name] for name in Review._fields))

_FORKED_INDEX = Review._fields.index("forked")
_HAS_ID = reviews.c.id == bindparam("review")
_IN_THREAD = reviews.c.thread == bindparam("thread")
_PENDING = _SELECT_REVIEWS.where(reviews.c.status == "pending")
_OVERDUE = _PENDING.where(reviews.c.due_at <= bindparam("now"))

_BY_ID = PreparedStatement(_SELECT_REVIEWS.where(_HAS_ID))
_BY_THREAD = PreparedStatement(_SELECT_REVIEWS.where(_IN_THREAD))
_ALL_OVERDUE = PreparedStatement(_OVERDUE)
_OVERDUE_IN_THREAD = PreparedStatement(_OVERDUE.where(_IN_THREAD))
_UPDATE = PreparedStatement(update(reviews).where(_HAS_ID))


def _parse_review_row(row: Sequence[Any]) -> Review:
    """Convert a row of `_SELECT_REVIEWS`, in which SQLite gives `forked` as 0 or 1."""
    fields = list(row)
    fields[_FORKED_INDEX] = bool(fields[_FORKED_INDEX])
    return Review._make(fields)


def insert_review(db: Connection, review: Review) -> None:
    db.execute(insert(reviews), review._asdict() | {"owner_key": normalize_username(review.owner)})


def update_review(db: Connection, review: Review, **changes: Unpack[ReviewChanges]) -> Review:
    """Store `changes`, and return `review` with them."""
    columns: dict[str, Any] = dict(changes)
    if "assignee" in changes:
        columns["assignee_key"] = normalize_username(changes["assignee"])
    _UPDATE.execute(db, review=review.id, **columns)
    return review._replace(**changes)


def get_review(db: Connection, review_id: str) -> Review:
    rows = _BY_ID.fetch_tuples(db, review=validate_name("a review's id", review_id))
    if not rows:
        raise NotFound(f'there is no review "{review_id}"')
    return _parse_review_row(rows[0])


def list_thread_reviews(db: Connection, thread: str) -> list[Review]:
    """Return every review of `thread`, pending or closed."""
    return list(map(_parse_review_row, _BY_THREAD.fetch_tuples(db, thread=thread)))


def list_overdue_reviews(db: Connection, thread: str | None) -> list[Review]:
    query = _ALL_OVERDUE if thread is None else _OVERDUE_IN_THREAD
    return list(map(_parse_review_row, query.fetch_tuples(db, thread=thread, now=time.time())))


def list_pending_reviews(
    db: Connection,
    filters: Mapping[str, str],
    *,
    after: Review | None = None,
    limit: int | None = None,
) -> list[Review]:
    """Return reviews in queue order. Those of forks match only if `filters` has their `thread`."""
    values = _convert_filters_to_columns(filters)
    query = _prepare_pending_page_query(frozenset(values), after is not None, limit is not None)
    cursor = {"after_rank": after.rank, "after_id": after.id} if after else {}
    rows = query.fetch_tuples(db, **values, **cursor, now=time.time(), row_limit=limit)
    return list(map(_parse_review_row, rows))


def count_pending_reviews(db: Connection, filters: Mapping[str, str]) -> int:
    values = _convert_filters_to_columns(filters)
    query = select(func.count()).where(*_build_pending_conditions(values))
    return db.execute(query, {**values, "now": time.time()}).scalar_one()


def _convert_filters_to_columns(filters: Mapping[str, str]) -> dict[str, str | None]:
    values: dict[str, str | None] = dict(filters)
    for name in filters.keys() & {"assignee", "owner"}:
        values[f"{name}_key"] = normalize_username(values.pop(name))
    return values


def _build_pending_conditions(columns: Collection[str]) -> list[ColumnElement[bool]]:
    conditions = [reviews.c.status == "pending"]
    conditions += [reviews.c[name] == bindparam(name) for name in columns]
    if "thread" not in columns:
        conditions.append(reviews.c.forked == false())
    if "assignee_key" in columns:
        conditions.append(reviews.c.claimed_until > bindparam("now"))
    return conditions


@cache
def _prepare_pending_page_query(
    columns: frozenset[str], has_cursor: bool, has_limit: bool
) -> PreparedStatement:
    order = reviews.c.rank, reviews.c.id
    query = _SELECT_REVIEWS.where(*_build_pending_conditions(columns)).order_by(*order)
    if has_cursor:
        cursor = bindparam("after_rank", type_=Double), bindparam("after_id", type_=Text)
        query = query.where(tuple_(*order) > tuple_(*cursor))
    if has_limit:
        query = query.limit(bindparam("row_limit", type_=Integer))
    return PreparedStatement(query)
