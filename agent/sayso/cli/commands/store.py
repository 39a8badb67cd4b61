"""`sayso store`: back up, restore and migrate a store, or copy it to PostgreSQL."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli.options import AppOption, StoreOption, create_command_group
from sayso.cli.output import ProgressBar
from sayso.cli.target import open_target
from sayso.guard import InputError

app = create_command_group("Back up, restore or migrate a store, or copy it to PostgreSQL.")


@app.command("copy")
def copy_to_postgres(
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty postgresql:// database.")],
    store: StoreOption = None,
    app: AppOption = None,
) -> None:
    """Copy a SQLite store into PostgreSQL and retire it. Stop its agents and workers first."""
    from sayso.agent import copy_store
    from sayso.gate import Store, is_database_url

    if not is_database_url(url):
        raise InputError("URL must start with postgresql://; for a file, use sayso store backup")
    source, counts = open_target(app, store).store, Counter[str]()
    with Store(url) as destination, ProgressBar("Copying") as bar:

        def report_progress(unit: str, increment: int) -> None:
            counts[unit] += increment
            bar.set_description(f"Copying: {counts['threads']:,} threads, {counts['rows']:,} rows")

        thread_count = copy_store(source, destination, report_progress)
    typer.echo(
        f"Copied {thread_count:,} threads to {destination.name}. Give that URL as the store from "
        f"now on; {source.name} no longer runs tools."
    )


@app.command("backup")
def write_backup(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")],
    store: StoreOption = None,
    app: AppOption = None,
) -> None:
    """Write a consistent copy of a SQLite store, even while it is in use."""
    from sayso.gate import back_up_store

    back_up_store(open_target(app, store).store, path)
    typer.echo(f"Wrote {path}.")


@app.command("mark-restored")
def mark_store_restored(store: StoreOption = None, app: AppOption = None) -> None:
    """Run after restoring a dump or a snapshot, before any agent or worker starts.

    Each call that might have run since becomes an unknown outcome for a reviewer to decide.
    """
    from sayso.gate import mark_restored

    restored_store = open_target(app, store).store
    review_count = mark_restored(restored_store)
    typer.echo(
        f"Marked {restored_store.name} as restored. Outcome reviews opened: {review_count:,}."
    )


@app.command("migrate")
def migrate_store(store: StoreOption = None, app: AppOption = None) -> None:
    """Create or upgrade all tables, so that agents can run under a role that lacks CREATE."""
    from sayso.agent import get_checkpointer

    target = open_target(app, store, create=True)
    get_checkpointer(target.store)  # The first call creates the checkpoint tables.
    typer.echo(f"{target.store.name} is up to date.")
