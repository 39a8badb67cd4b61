"""Queries for monitoring. Forks are not counted."""

from typing import NamedTuple

from sqlalchemy import func, select

from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.threads import calls, reviews, setups, threads

_REVIEW_COUNTS = (
    select(reviews.c.status, reviews.c.route, func.count(), func.min(reviews.c.opened_at))
    .where(~reviews.c.forked)
    .group_by(reviews.c.status, reviews.c.route)
)
_CALL_COUNTS = (
    select(calls.c.route, calls.c.state, func.count())
    .join_from(calls, threads, calls.c.thread == threads.c.id)
    .where(threads.c.parent.is_(None))
    .group_by(calls.c.route, calls.c.state)
)
_RUNNABLE_COUNT = select(func.count()).where(
    threads.c.wake_at.is_not(None), threads.c.parent.is_(None)
)


class ReviewCount(NamedTuple):
    status: str
    route: str
    total: int
    oldest_opened_at: float


class CallCount(NamedTuple):
    route: str
    state: str
    total: int


class StoreMetrics(NamedTuple):
    reviews: list[ReviewCount]
    calls: list[CallCount]
    runnable_thread_count: int


def read_store_metrics(store: Store) -> StoreMetrics:
    """Count reviews by status and route, calls by route and state, and runnable threads.

    Args:
        store: The store.

    Returns:
        The counts, without forks.
    """
    with store.read() as db:
        return StoreMetrics(
            list(map(ReviewCount._make, db.execute(_REVIEW_COUNTS))),
            list(map(CallCount._make, db.execute(_CALL_COUNTS))),
            db.execute(_RUNNABLE_COUNT).scalar_one(),
        )


def check_store_readable(store: Store) -> None:
    """Run one query, which raises `StoreError` if the database cannot be read.

    Args:
        store: The store.
    """
    with store.read() as db:
        db.execute(select(setups.c.version).limit(1)).all()
