"""`Worker.submit`, which runs one thread in the background."""

import pytest

from sayso.agent.testing import call
from sayso.gate import Decision, Worker
from tests.support.web_server import PaymentApp

PIN = "7391-5524"
UNLOCK = call("unlock", door="front", pin=PIN)


@pytest.fixture
def app():
    app = PaymentApp(":memory:")
    yield app
    app.close()


def approve_and_submit(app, *steps, **options):
    review, worker = app.create_review("open", *steps), Worker(app.agent, **options)
    app.agent.queue.decide(review.id, Decision("approve", "rae"))
    future = worker.submit(review.thread)
    worker.join()
    return future.result(timeout=0)


def test_submit_finished_thread_returns_masked_reply(app):
    assert approve_and_submit(app, UNLOCK).reply == "All done: opened with [secret 1]"


def test_submit_paused_thread_returns_review_ids(app):
    result = approve_and_submit(app, UNLOCK, call("pay", to="acme", amount=5))
    assert result.pending == (app.agent.pending()[0].id,)


def test_submit_failing_model_returns_masked_error(app):
    def raise_error():
        raise ConnectionError(f"cannot send {PIN}")

    result = approve_and_submit(app, UNLOCK, raise_error, format_error=str)
    assert result.error == "cannot send [secret 1]"
    assert "ConnectionError" in result.traceback
    assert PIN not in result.traceback
