"""Precompiled statements for hot paths, where SQLAlchemy's overhead exceeds SQLite's."""

from collections import namedtuple
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from sqlalchemy import Connection

from sayso.gate._storage.sqlite_pool import get_driver_connection


class PreparedStatement:
    """A Core statement that, on SQLite, is compiled once and passed directly to the driver.

    That skips type conversion, so on SQLite a boolean column reads as 0 or 1.
    """

    def __init__(self, statement: Any) -> None:
        self._statement = statement
        # The SQL, its positional parameter names and its constants, for each set of value names.
        self._sql_cache: dict[tuple[str, ...], tuple[str, list[str], dict[str, Any]]] = {}

    def execute(self, db: Connection, /, **values: Any) -> int:
        """Execute the statement, and return the number of affected rows."""
        row_count: int = self._execute_statement(db, values).rowcount
        return row_count

    def fetch_rows(self, db: Connection, /, **values: Any) -> list[Any]:
        """Return all result rows as named tuples."""
        return list(map(self._row_type._make, self.fetch_tuples(db, **values)))

    def fetch_tuples(self, db: Connection, /, **values: Any) -> list[Any]:
        rows: list[Any] = self._execute_statement(db, values).fetchall()
        return rows

    def fetch_one(self, db: Connection, /, **values: Any) -> Any:
        """Return the first result row as a named tuple, or None."""
        return next(iter(self.fetch_rows(db, **values)), None)

    @cached_property
    def _row_type(self) -> Any:
        return namedtuple("Row", self._statement.exported_columns.keys())

    def _execute_statement(self, db: Connection, values: Mapping[str, Any]) -> Any:
        if db.dialect.name != "sqlite":
            return db.execute(self._statement, values)
        if (value_names := tuple(values)) not in self._sql_cache:
            compiled = self._statement.compile(dialect=db.dialect, column_keys=value_names)
            self._sql_cache[value_names] = compiled.string, compiled.positiontup, compiled.params
        sql, names, constants = self._sql_cache[value_names]
        parameters = [values[name] if name in values else constants[name] for name in names]
        return get_driver_connection(db).execute(sql, parameters)
