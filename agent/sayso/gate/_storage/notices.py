"""Queries on the webhook's outbox."""

import secrets
import time
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from sayso.gate._storage.tables.threads import notices

OVERDUE_EVENT = "review.overdue"


class Notice(NamedTuple):
    id: str
    review: str
    event: str
    attempts: int


def insert_notice(db: Connection, agent: str, review_id: str, event: str, send_at: float) -> None:
    notice = Notice(secrets.token_hex(12), review_id, event, attempts=0)
    db.execute(insert(notices), notice._asdict() | {"agent": agent, "send_at": send_at})


def get_next_send_time(db: Connection, agent: str) -> float | None:
    query = select(func.min(notices.c.send_at)).where(notices.c.agent == agent)
    send_at: float | None = db.scalar(query)
    return send_at


def lock_due_notice(db: Connection, agent: str) -> Notice | None:
    """Lock the earliest due notice of `agent` that no other transaction has locked."""
    query = select(*(notices.c[name] for name in Notice._fields))
    query = query.where(notices.c.agent == agent, notices.c.send_at <= time.time())
    query = query.order_by(notices.c.send_at).limit(1).with_for_update(skip_locked=True)
    return next(map(Notice._make, db.execute(query).all()), None)


def postpone_notice(db: Connection, notice_id: str, seconds: float, attempts: int) -> None:
    changes = {"send_at": time.time() + seconds, "attempts": attempts}
    db.execute(update(notices).where(notices.c.id == notice_id).values(changes))


def delete_notice(db: Connection, notice_id: str) -> None:
    db.execute(delete(notices).where(notices.c.id == notice_id))


def delete_overdue_notices(db: Connection, review_id: str) -> None:
    is_reminder = notices.c.event == OVERDUE_EVENT
    db.execute(delete(notices).where(notices.c.review == review_id, is_reminder))
