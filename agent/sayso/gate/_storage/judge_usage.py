"""Queries on the running totals of each agent's judge."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.learning import judge_usage


class JudgeCounts(NamedTuple):
    """The counters of `judge_usage`. The table documents them."""

    calls: int = 0
    failures: int = 0
    skipped: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def add_judge_counts(store: Store, agent: str, counts: JudgeCounts) -> None:
    values = counts._asdict()
    sums = {name: judge_usage.c[name] + value for name, value in values.items()}
    statement = store.build_upsert(judge_usage).values(agent=agent, **values)
    with store.write(flush=False) as db:
        db.execute(statement.on_conflict_do_update(index_elements=["agent"], set_=sums))


def find_judge_counts(db: Connection, agent: str) -> JudgeCounts | None:
    query = select(*(judge_usage.c[name] for name in JudgeCounts._fields))
    row = db.execute(query.where(judge_usage.c.agent == agent)).first()
    return JudgeCounts._make(row) if row else None
