"""The schema, the same on both databases. Times are seconds since the epoch; JSON is text."""

from sayso.gate._storage.tables import auth, grants, learning, threads, usage
from sayso.gate._storage.tables.threads import metadata

__all__ = ["auth", "grants", "learning", "metadata", "threads", "usage"]
