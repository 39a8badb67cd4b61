"""Recorded runs, and the files that contain them."""

from sayso.guard.runs._records import parse_run, serialize_run
from sayso.guard.runs.files import read_runs, write_runs
from sayso.guard.runs.run import Run, list_call_keys

__all__ = ["Run", "list_call_keys", "parse_run", "read_runs", "serialize_run", "write_runs"]
