from contextlib import ExitStack, closing

import pytest

from tests.support.integrations import INTEGRATIONS, IntegrationHarness
from tests.support.mcp_controller import McpServerController
from tests.support.payments import PaymentRecorder


@pytest.fixture(params=INTEGRATIONS)
def integration_harness(request):
    """An `IntegrationHarness` in memory, for each integration."""
    with closing(IntegrationHarness(":memory:", request.param)) as harness:
        yield harness


@pytest.fixture
def recorder():
    return PaymentRecorder()


@pytest.fixture
def mcp_server(tmp_path):
    with ExitStack() as stack:
        yield McpServerController(tmp_path, stack)
