"""The SQLite and PostgreSQL storage layer. No other package contains SQL."""

from sqlalchemy import Connection

__all__ = ["Connection"]
