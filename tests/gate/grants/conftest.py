from contextlib import closing

import pytest

from tests.support.grants import GrantHarness


@pytest.fixture
def gates(tmp_path):
    with closing(GrantHarness(tmp_path / "sayso.db")) as harness:
        yield harness


@pytest.fixture
def gates_on_each_database(store_location):
    with closing(GrantHarness(store_location)) as harness:
        yield harness
