from contextlib import closing

import pytest

from sayso.agent import Store
from tests.support.integrations import IntegrationHarness


@pytest.fixture(params=["middleware", "async middleware"])
def harness(request):
    """An `IntegrationHarness` in memory, for the sync and the async middleware."""
    with closing(IntegrationHarness(":memory:", request.param)) as harness:
        yield harness


@pytest.fixture(params=["outer", "inner"])
def position(request):
    """The position of another middleware: before (outer) or after (inner) `GuardMiddleware`."""
    return request.param


@pytest.fixture
def store():
    with Store(":memory:") as store:
        yield store
