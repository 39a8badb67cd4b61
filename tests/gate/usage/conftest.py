from contextlib import ExitStack

import pytest

from sayso.gate import Gate


@pytest.fixture
def open_gate(tmp_path):
    """A factory of gates, by default on one SQLite store, that are closed after the test."""
    with ExitStack() as stack:
        defaults = {"store": tmp_path / "gate.db", "learn": False}
        yield lambda tools, **options: stack.enter_context(Gate(tools, **defaults | options))
