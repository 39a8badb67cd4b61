"""Queries on the seals table."""

from typing import NamedTuple

from sqlalchemy import Connection, insert, select, text

from sayso.gate._storage.tables.threads import seals


class SealRow(NamedTuple):
    number: int
    body: str
    digest: str


_SELECT_SEALS = select(*(seals.c[name] for name in SealRow._fields))


def list_seals(db: Connection, containing: str | None = None) -> list[SealRow]:
    """Return all seals, or those with the substring `containing` in their body, oldest first."""
    query = _SELECT_SEALS.order_by(seals.c.number)
    if containing is not None:
        query = query.where(seals.c.body.contains(containing, autoescape=True))
    return list(map(SealRow._make, db.execute(query)))


def lock_seals_and_get_last(db: Connection) -> SealRow | None:
    """Return the latest seal, and block other appends until the transaction ends."""
    if db.dialect.name == "postgresql":
        db.execute(text(f"LOCK TABLE {seals.name} IN EXCLUSIVE MODE"))
    row = db.execute(_SELECT_SEALS.order_by(seals.c.number.desc()).limit(1)).first()
    return None if row is None else SealRow._make(row)


def insert_seal(db: Connection, seal: SealRow) -> None:
    db.execute(insert(seals), seal._asdict())
