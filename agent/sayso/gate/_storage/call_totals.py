"""Counts an agent's latest calls by how they were routed."""

from sqlalchemy import Connection, case, exists, func, select

from sayso.gate._storage.tables.learning import labels, samples
from sayso.gate._storage.tables.threads import calls, threads

# Only a call that matched no rule and no grant has a sample.
_CATEGORY = case(
    (calls.c.route != "act", calls.c.route),
    (calls.c.grant_id.is_not(None), "grant"),
    (exists().where(samples.c.call == calls.c.id), "certificate"),
    else_="rule",
)
_IS_FLAGGED = exists().where(
    labels.c.call == calls.c.id, labels.c.source == "flag", labels.c.withdrawn_at.is_(None)
)


def count_calls_by_category(db: Connection, agent: str, limit: int) -> dict[str, tuple[int, int]]:
    """Count the latest `limit` calls of `agent` outside forks, and the flagged ones among them.

    A category is `rule`, `grant` or `certificate` for the route `act`, and otherwise the route.
    """
    latest = (
        select(_CATEGORY.label("category"), case((_IS_FLAGGED, 1), else_=0).label("flagged"))
        .join_from(calls, threads, threads.c.id == calls.c.thread)
        .where(threads.c.agent == agent, threads.c.parent.is_(None))
        .order_by(calls.c.at.desc())
        .limit(limit)
        .subquery()
    )
    query = select(latest.c.category, func.count(), func.sum(latest.c.flagged))
    rows = db.execute(query.group_by(latest.c.category))
    return {category: (count, flagged_count) for category, count, flagged_count in rows}
