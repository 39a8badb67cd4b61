"""Whether this database is the active copy of its store, and when it was last restored."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, select, update

from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.tables.threads import store_status
from sayso.gate.errors import StoreError

# A `backup` may lack calls that ran after it was written. A `retired` store is a copy's source.
StoreState = Literal["active", "backup", "retired"]

_SELECT = PreparedStatement(select(store_status))
_SELECT_FOR_UPDATE = PreparedStatement(select(store_status).with_for_update())


class StoreStatus(NamedTuple):
    state: StoreState
    copied_to: str | None
    restored_at: float | None


def get_store_status(db: Connection, *, lock: bool = False) -> StoreStatus:
    return StoreStatus(*(_SELECT_FOR_UPDATE if lock else _SELECT).fetch_one(db))


def set_store_state(db: Connection, state: StoreState, **columns: str | float | None) -> None:
    db.execute(update(store_status).values(state=state, **columns))


def require_active_store(db: Connection, store_name: str) -> None:
    """Raise `StoreError` unless the store's state is `active`."""
    status = get_store_status(db)
    if status.state == "retired":
        raise StoreError(
            f"{store_name} was copied to {status.copied_to}, so it runs no tools and accepts no "
            "decisions. Use that store, or reactivate this one with `sayso store mark-restored`."
        )
    if status.state == "backup":
        raise StoreError(f"{store_name} is a backup; restart this process to restore it")
