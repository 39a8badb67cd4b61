from contextlib import closing

import pytest

from tests.support.integrations import INTEGRATIONS, IntegrationHarness


@pytest.fixture(params=[*INTEGRATIONS, "middleware on postgresql"])
def harness(request, tmp_path):
    """An `IntegrationHarness` for each integration on SQLite, and for one on PostgreSQL."""
    integration, _, database = request.param.partition(" on ")
    store_location = str(tmp_path / "sayso.db")
    if database:
        store_location = request.getfixturevalue("postgres").create_database()
    with closing(IntegrationHarness(store_location, integration)) as harness:
        yield harness
