"""Statements that erase a thread's content."""

from sqlalchemy import Connection, delete, select, update

from sayso.gate._storage.audit_queries import SELECT_RECORDS, RecordRow
from sayso.gate._storage.grants import delete_thread_grants
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.learning import guards
from sayso.gate._storage.tables.threads import calls, notices, records, reviews, threads
from sayso.gate._storage.usage import erase_thread_usage


def clear_thread_content(db: Connection, thread: str, erased_at: float) -> None:
    """Delete all but the hash chain and the name of `thread`, and mark it as erased."""
    erase_thread_usage(db, thread, erased_at)
    review_ids = select(reviews.c.id).where(reviews.c.thread == thread)
    db.execute(delete(notices).where(notices.c.review.in_(review_ids)))
    for table in (reviews, calls):
        db.execute(delete(table).where(table.c.thread == thread))
    delete_thread_grants(db, thread)
    db.execute(update(records).where(records.c.thread == thread).values(body=None, salt=None))
    columns = dict.fromkeys(("fork", "wake_at", "owner", "owner_key"))
    db.execute(update(threads).where(threads.c.id == thread).values(erased_at=erased_at, **columns))


def delete_thread_rows(db: Connection, thread: str) -> None:
    """Delete the records, calls and reviews of `thread`. Only a scratch store may lose records."""
    for table in (records, calls, reviews):
        db.execute(delete(table).where(table.c.thread == thread))


def lock_thread_and_check_unerased(db: Connection, thread: str) -> bool:
    """Take a shared lock on the row of `thread`, and return whether it is still not erased."""
    query = select(threads.c.erased_at).where(threads.c.id == thread)
    return db.scalar(query.with_for_update(read=True)) is None


def list_verdicts_containing(db: Connection, substring: str) -> list[RecordRow]:
    has_substring = records.c.body.contains(substring, autoescape=True)
    query = SELECT_RECORDS.where(records.c.kind == "verdict", has_substring)
    return list(map(RecordRow._make, db.execute(query)))


def replace_record_body(db: Connection, row: RecordRow, body: str, salt: str | None) -> None:
    """Overwrite the body of `row`. Its digests do not change."""
    statement = update(records).where(records.c.thread == row.thread, records.c.step == row.step)
    db.execute(statement.values(body=body, salt=salt))


def get_scrubbed_guard_digests(db: Connection) -> dict[str, list[str]]:
    """Return, by version, the digests of guards from which precedents were removed."""
    # A damaged scorer that was emptied has the digest "", which no seal may contain.
    is_scrubbed = (guards.c.digest != guards.c.version) & (guards.c.digest != "")
    digests: dict[str, list[str]] = {}
    for row in db.execute(select(guards.c.version, guards.c.digest).where(is_scrubbed)):
        digests.setdefault(row.version, []).append(row.digest)
    return digests


def purge_deleted_pages(store: Store) -> bool:
    """Rebuild a SQLite file and truncate its WAL. Return False if a reader prevented that."""
    if store.path is None:
        return True
    with store.write_lock, store.read() as db:
        db.exec_driver_sql("VACUUM")
        return not db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar_one()
