from contextlib import ExitStack

import pytest

from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard


@pytest.fixture
def open_harness():
    """A factory of harnesses whose agents are closed after the test."""
    with ExitStack() as stack:

        def open_harness(*args, **options):
            harness = PaymentAgentHarness(*args, **options)
            stack.callback(harness.agent.close)
            return harness

        yield open_harness


@pytest.fixture
def certified(open_harness):
    """A harness whose active guard has a certificate."""
    return open_harness(guard=fit_certified_guard())
