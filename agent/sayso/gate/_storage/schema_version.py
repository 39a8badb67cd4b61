"""Reads the schema version, and upgrades an older schema with Alembic."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from sayso.gate.errors import StoreError

SCHEMA_VERSION = 2
_ADVISORY_LOCK_KEY = 0x5A7550


def read_schema_version(db: Connection, store_name: str) -> int:
    """Return the schema version, or 0 for an empty database. Raise if it is unsupported."""
    if not inspect(db).has_table("sayso_version"):
        return 0
    version = str(db.scalar(text("SELECT version_num FROM sayso_version")))
    if not version.isdecimal() or int(version) > SCHEMA_VERSION:
        raise StoreError(
            f"{store_name} was written by a newer sayso (schema version {version}; this "
            f"release supports up to {SCHEMA_VERSION}). Upgrade sayso."
        )
    return int(version)


def lock_schema(db: Connection) -> None:
    """Exclude other migrations and copies until the write transaction of `db` ends."""
    if db.dialect.name == "postgresql":
        db.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _ADVISORY_LOCK_KEY})


def upgrade_schema(db: Connection) -> None:
    """Apply pending migrations in the write transaction of `db`, under the schema lock."""
    from alembic import command
    from alembic.config import Config

    if not db.in_transaction():
        # Otherwise Alembic commits after each migration, which releases the SQLite write lock.
        db.begin()
    lock_schema(db)
    config = Config(attributes={"db": db})
    migrations_directory = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", migrations_directory.replace("%", "%%"))
    command.upgrade(config, "head")
