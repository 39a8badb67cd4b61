from contextlib import closing

import pytest

from sayso.agent import Decision
from sayso.agent.testing import call
from tests.support.web_server import PaymentApp, start_web_server


@pytest.fixture
def app(request):
    with closing(PaymentApp(":memory:", **getattr(request, "param", {}))) as app:
        yield app


@pytest.fixture
def server(app):
    with start_web_server(app.agent, app.tokens) as server:
        yield server
        app.model.resume_stream.set()


@pytest.fixture
def store_server(app):
    with start_web_server(app.store, app.tokens) as server:
        yield server


@pytest.fixture
def trained_server(app, store_server):
    """`store_server`, after a guard was fitted and four calls that it scored were decided."""
    scored_count = 0
    for index in range(200):
        request, action = ("pay it", "approve") if index % 4 else ("no", "reject")
        review = app.create_review(request, call("pay", to="it", amount=index))
        app.agent.queue.decide(review.id, Decision(action, "rae"))
        scored_count += review.p_allow is not None
        if scored_count == 4:
            return store_server
        if index % 10 == 5:
            app.agent.learner.learn()
    pytest.fail("no guard was fitted")
