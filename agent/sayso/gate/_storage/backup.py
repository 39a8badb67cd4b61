"""Copies a SQLite store, including paused threads, to PostgreSQL or to a backup file."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import Connection, Table, delete, func, insert, select, text

from sayso.gate._storage.engines import create_private_file
from sayso.gate._storage.schema_version import lock_schema
from sayso.gate._storage.status import get_store_status, set_store_state
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables import metadata
from sayso.gate._storage.tables.threads import leases, threads
from sayso.gate._storage.urls import is_database_url
from sayso.gate.errors import StoreError

_BATCH_ROWS = 1000

# Receives a unit ("threads" or "rows") and the number copied since the previous call.
CopyProgressCallback = Callable[[str, int], None]


def copy_store(
    source: Store,
    target: Store,
    copy_checkpoints: Callable[[str], None],
    progress: CopyProgressCallback,
) -> int:
    """Copy a SQLite store to PostgreSQL, retire `source`, and return the thread count.

    Writes to `source` block during the copy. A failed copy leaves `target` unchanged and can be
    retried. If `source` is not active, `target` gets the state `backup`.
    """
    if source.path is None or target.path is not None:
        raise StoreError("the source must be a SQLite file, and the target a postgresql:// URL")
    # `source` commits first, so that no crash can leave both stores active.
    with target.write() as target_db, source.write() as source_db:
        lock_schema(target_db)
        if live_leases := source.leases.list_live_names(source_db):
            raise StoreError(
                f"{source.name}: {min(live_leases)} is in use; stop its agents and workers"
            )
        if target_db.scalar(select(threads.c.id).limit(1)) is not None:
            raise StoreError(f"{target.name} already contains threads; copy into an empty database")
        for thread in source_db.scalars(text("SELECT DISTINCT thread_id FROM checkpoints")).all():
            copy_checkpoints(thread)
            progress("threads", 1)
        for table in metadata.sorted_tables:
            if table is not leases:
                _replace_table_rows(source_db, target_db, table, progress)
        state = get_store_status(source_db).state
        if state != "active":
            set_store_state(target_db, "backup", copied_to=None)
        if state != "backup":
            set_store_state(source_db, "retired", copied_to=target.name)
        return source_db.execute(select(func.count()).select_from(threads)).scalar_one()


def back_up_store(source: Store, path: Path) -> None:
    """Write a consistent snapshot of a SQLite store, which may be in use, to a new file.

    The file is created atomically with mode 0600. It is marked as a backup, so the first agent or
    queue that opens it treats it as restored.

    Args:
        source: The store to back up.
        path: The file to create.

    Raises:
        StoreError: `source` is not a SQLite store, or `path` exists or is a database URL.
    """
    if source.path is None:
        raise StoreError(f"{source.name} is not a SQLite store; back it up with pg_dump")
    if is_database_url(path):
        raise StoreError("the backup path must be a file; for PostgreSQL, use `sayso store copy`")
    if path.exists():
        raise StoreError(f"{path} already exists; a backup needs a new path")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as temporary_directory:
        create_private_file(partial_path := Path(temporary_directory, path.name))
        with source.read() as db:
            db.exec_driver_sql("VACUUM INTO ?", (str(partial_path),))
        with Store(partial_path) as backup, backup.write() as db:
            db.execute(delete(leases))
            set_store_state(db, "backup", copied_to=None)
        partial_path.replace(path)


def _replace_table_rows(
    source_db: Connection, target_db: Connection, table: Table, progress: CopyProgressCallback
) -> None:
    # An agent that started on the target has inserted rows, such as its configuration.
    target_db.execute(table.delete())
    for rows in source_db.execute(select(table)).mappings().partitions(_BATCH_ROWS):
        target_db.execute(insert(table), [dict(row) for row in rows])
        progress("rows", len(rows))
    id_column = table.autoincrement_column
    if id_column is not None:
        sequence = func.pg_get_serial_sequence(table.name, id_column.name)
        target_db.execute(
            select(func.setval(sequence, func.coalesce(func.max(id_column), 0) + 1, False))
        )
