"""The database that holds threads, reviews and guards, and its transactions."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from sqlalchemy import Connection, Table, bindparam, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from sayso.gate._storage import engines, schema_version
from sayso.gate._storage.leases import LeaseManager
from sayso.gate._storage.postgres_pool import PoolTimeout, PostgresConnections
from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.sqlite_pool import SqliteConnections
from sayso.gate._storage.tables.threads import setups
from sayso.gate._storage.urls import is_database_url, parse_postgres_url
from sayso.gate.config import AgentConfig
from sayso.gate.errors import NotFound, StoreDamaged, StoreError

_SELECT_VERSIONS = select(setups.c.version).order_by(setups.c.used_at.desc())
_USED_AT = select(setups.c.used_at).where(setups.c.version == bindparam("since")).scalar_subquery()
_SELECT_ALL_VERSIONS = PreparedStatement(_SELECT_VERSIONS)
_SELECT_USED_VERSIONS = PreparedStatement(_SELECT_VERSIONS.where(setups.c.used_at > 0))
_SELECT_NEWER_VERSIONS = PreparedStatement(_SELECT_VERSIONS.where(setups.c.used_at > _USED_AT))


class Store:
    """A SQLite or PostgreSQL database. Opening it applies any pending schema migration.

    A store is thread-safe, and several processes may open the same one.

    Args:
        location: The path of a SQLite file, a `postgresql://` URL, or `":memory:"` for a temporary
            store that `close` deletes.
        create: Whether to create the store if it does not exist.

    Attributes:
        name: `location` without any password.
        path: The absolute path of the SQLite file, or None for PostgreSQL.
        is_durable: False if `location` is `":memory:"`.

    Raises:
        NotFound: The store does not exist, and `create` is false.
        StoreError: `location` is invalid or unreachable, or a newer sayso wrote the store.
    """

    def __init__(self, location: str | Path = "sayso.db", *, create: bool = True) -> None:
        self.exit_stack = ExitStack()
        self.is_durable = location != ":memory:"
        self.path: Path | None = None
        # SQLite allows one writer. This lock is fairer than its sleep-and-retry busy handler.
        self.write_lock = threading.RLock()
        self._configs_by_version: dict[str, AgentConfig] = {}
        self._connections: PostgresConnections | SqliteConnections
        if not self.is_durable:
            location = (
                Path(self.exit_stack.enter_context(tempfile.TemporaryDirectory())) / "sayso.db"
            )
        if is_database_url(location):
            url = parse_postgres_url(str(location))
            self.name = url.name
            self._connections = PostgresConnections(engines.create_postgres_engine(url))
        else:
            self.name, self.path = str(location), Path(location).expanduser().absolute()
            if create:
                engines.create_private_file(self.path)
            elif not self.path.exists():
                raise NotFound(f"there is no store at {self.name}")
            engine = engines.create_sqlite_engine(self.path, durable=self.is_durable)
            self._connections = SqliteConnections(engine, self.write_lock, durable=self.is_durable)
        self.exit_stack.callback(self._connections.close)
        self.leases = LeaseManager(self)
        self.exit_stack.callback(self.leases.close)
        # Set by the integration that saves its graphs' checkpoints in this store.
        self.cached_checkpointer: Any = None
        try:
            self._migrate_schema(create=create)
        except BaseException:
            self.close()
            raise

    def _migrate_schema(self, *, create: bool) -> None:
        with self.read() as db:
            version = schema_version.read_schema_version(db, self.name)
        if version == 0 and not create:
            raise NotFound(f"{self.name} contains no sayso store")
        if version < schema_version.SCHEMA_VERSION:
            with self.write() as db:
                schema_version.upgrade_schema(db)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Check out a SQLAlchemy connection for queries."""
        with self.translate_errors(), self._connections.read() as db:
            yield db

    @contextmanager
    def write(self, *, flush: bool = True) -> Iterator[Connection]:
        """Run one transaction. It commits when the block ends, and rolls back on an exception.

        Args:
            flush: Whether the commit waits for the disk. If false, a SQLite commit survives a
                process crash, but survives a power failure only after the next flushed commit.

        Yields:
            A SQLAlchemy connection with an open transaction.
        """
        with self.translate_errors(), self._connections.write(flush=flush) as db:
            yield db

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert the block's database errors to `StoreError`.

        Raises:
            IntegrityError: A constraint was violated. It is left for the caller to handle.
            StoreDamaged: The database reports corrupt data.
            StoreError: Any other database error. The message has the store's name and the cause.
        """
        try:
            yield
        except IntegrityError:
            raise
        except (DBAPIError, PoolTimeout, self._connections.driver_error) as error:
            driver_error = getattr(error, "orig", error)
            if _is_corruption_error(driver_error):
                raise StoreDamaged("the database is damaged; restore it from a backup") from error
            cause = str(driver_error).strip().partition("\n")[0]
            raise StoreError(f"{self.name}: {cause}") from error

    def build_upsert(self, table: Table) -> Any:
        """Build an INSERT statement in this store's SQL dialect.

        Args:
            table: The table to insert into.

        Returns:
            A statement that supports `on_conflict_do_nothing` and `on_conflict_do_update`.
        """
        if self.path:
            from sqlalchemy.dialects import sqlite

            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    def register_config(self, config: AgentConfig, *, current: bool = True) -> None:
        """Save an agent's configuration under its `version`.

        Args:
            config: The configuration to save.
            current: Whether `get_latest_config` returns it from now on.
        """
        usage = {"used_at": time.time() if current else 0.0}
        statement = self.build_upsert(setups).values(
            version=config.version, body=config.model_dump_json(), **usage
        )
        with self.write() as db:
            if current:
                db.execute(statement.on_conflict_do_update(index_elements=["version"], set_=usage))
            else:
                db.execute(statement.on_conflict_do_nothing())
        self._configs_by_version[config.version] = config

    def get_config(self, version: str) -> AgentConfig:
        """Load a saved configuration.

        Args:
            version: The configuration's `AgentConfig.version`.

        Returns:
            The configuration.

        Raises:
            NotFound: No configuration has `version`.
            StoreDamaged: The saved configuration cannot be parsed.
        """
        if version not in self._configs_by_version:
            with self.translate_errors(), self._connections.read_nested() as db:
                body = db.scalar(select(setups.c.body).where(setups.c.version == version))
            if body is None:
                raise NotFound(f"{self.name} has no configuration with version {version}")
            try:
                self._configs_by_version[version] = AgentConfig.model_validate_json(body)
            except ValidationError:
                raise StoreDamaged(
                    f"configuration {version} is damaged, or was written by a newer sayso; "
                    "run `sayso audit verify`"
                ) from None
        return self._configs_by_version[version]

    def iter_used_configs(self, agent: str | None = None) -> Iterator[AgentConfig]:
        """Iterate over the configurations that `agent`, or any, started with, latest first."""
        with self.read() as db:
            versions = _SELECT_USED_VERSIONS.fetch_tuples(db)
        configs = (self.get_config(version) for (version,) in versions)
        return (config for config in configs if agent in (None, config.agent))

    def get_latest_config(self, agent: str | None = None) -> AgentConfig:
        """Load the configuration that an agent most recently started with.

        Args:
            agent: The agent's name, or None for any agent.

        Returns:
            The configuration, or a default one if no such agent has started.
        """
        config = next(self.iter_used_configs(agent), None)
        return config or AgentConfig(agent="default" if agent is None else agent)

    def list_configs(self) -> list[AgentConfig]:
        """Return every stored configuration, including those that only forks used."""
        with self.read() as db:
            versions = _SELECT_ALL_VERSIONS.fetch_tuples(db)
        return [self.get_config(version) for (version,) in versions]

    def iter_newer_configs(self, db: Connection, version: str) -> Iterator[AgentConfig]:
        """Iterate over the configurations that any agent started with after `version`.

        Args:
            db: A connection from `read` or `write`.
            version: The `AgentConfig.version` to compare with.

        Returns:
            The configurations, most recently started first.
        """
        rows = _SELECT_NEWER_VERSIONS.fetch_tuples(db, since=version)
        return (self.get_config(newer_version) for (newer_version,) in rows)

    def close(self) -> None:
        """Close all connections and stop renewing leases. Calling it again has no effect."""
        self.exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_corruption_error(error: BaseException) -> bool:
    """Return whether a database driver's `error` reports corrupt data."""
    return (
        getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT")
        or getattr(error, "sqlstate", None) in ("XX001", "XX002")
        # The `sqlite3` module sets no error code for invalid UTF-8.
        or str(error).startswith("Could not decode to UTF-8")
    )
