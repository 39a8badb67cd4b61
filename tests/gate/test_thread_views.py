import pytest

from sayso.agent.testing import call
from sayso.gate import thread_views
from sayso.gate.thread_views import list_user_threads
from sayso.guard import InputError
from tests.support.web_server import PaymentApp


@pytest.fixture
def app(store_location):
    app = PaymentApp(store_location)
    yield app
    app.close()


def list_names(app, owner="uma", **options):
    return [summary.thread for summary in list_user_threads(app.store, owner, 50, **options)]


def test_list_user_threads_pages_by_last_activity(app, monkeypatch):
    monkeypatch.setattr(thread_views, "_BATCH_SIZE", 2)
    for name in ("a", "b:1", "c", "d", "e", "b:1"):
        app.agent.send(name, "hello", user="uma")
    first_page = list_user_threads(app.store, "uma", 1)
    assert [summary.thread for summary in first_page] == ["b:1"]
    assert list_names(app, after=first_page[0].cursor) == ["e", "d", "c", "a"]


def test_list_user_threads_search_matches_only_own_visible_text(app):
    app.script["second"] = ['Ask ÉMILE about "50%"\nrates, Привет']
    app.agent.send("match", "first", user="uma")
    app.agent.send("match", "second", user="uma")
    app.agent.send("other", "ask about 500 rates", user="uma")
    app.agent.send("foreign", "second", user="ulf")
    app.agent.send("ownerless", "second")
    for search in ("SECOND", "émile", '"50%" rates', "привет", "%", "MATCH"):
        assert list_names(app, search=search) == ["match"], search
    for search in ("confidential", "assistant", "5_"):
        assert list_names(app, search=search) == [], search
    assert list_names(app, None, search="second") == ["ownerless"]


def test_list_user_threads_search_for_secret_finds_nothing(app):
    review = app.create_review("open it", call("unlock", door="front", pin="48151623"))
    app.agent.approve(review.id, by="uma")
    assert list_names(app, search="opened with") == [review.thread]
    assert list_names(app, search="with 4815") == []


def test_list_user_threads_malformed_cursor_raises_input_error(app):
    for cursor in ("x", "nan:t", "1.5:", "1.5:\0"):
        with pytest.raises(InputError, match="cursor"):
            list_names(app, after=cursor)
