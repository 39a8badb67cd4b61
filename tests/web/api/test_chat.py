import json

import pytest

from sayso.agent.testing import call
from sayso.web import _limits
from tests.support.web_server import wait_until


def send_message(server, text, **fields):
    return server.post("uma", "/api/chat/messages", text=text, **fields)


def wait_for_conversation(server, thread):
    assert "event: idle" in server.get("uma", "/api/chat/events", thread=thread).text
    return server.get("uma", "/api/chat", thread=thread).json()


@pytest.mark.parametrize("app", [{"has_secret_tool": False}], indirect=True)
def test_chat_events_stream_partial_reply(app, server):
    app.script["hello"] = ["Please wait for the rest"]
    thread = send_message(server, "hello").json()["thread"]
    streamed_text, options = (
        "",
        {"params": {"thread": thread}, "headers": server.get_auth_headers("uma")},
    )
    with server.http.stream("GET", "/api/chat/events", **options) as events:
        for line in events.iter_lines():
            streamed_text += (
                json.loads(line[5:]).get("text", "") if line.startswith("data:") else ""
            )
            if streamed_text == "Please wait" and not app.model.resume_stream.is_set():
                assert send_message(server, "again", thread=thread).status_code == 409
                app.model.resume_stream.set()
    assert app.model.resume_stream.is_set()
    texts = [item["text"] for item in wait_for_conversation(server, thread)["items"]]
    assert texts == ["hello", "Please wait for the rest"]


def test_send_message_to_paused_thread_returns_conflict(app, server):
    thread = send_message(server, "pay 5").json()["thread"]
    assert [item.get("state") for item in wait_for_conversation(server, thread)["items"]] == [
        None,
        "done",
        "waiting",
    ]
    response = send_message(server, "hello", thread=thread)
    assert response.status_code == 409
    assert "not sent" in response.json()["error"]
    [summary] = server.get("uma", "/api/chat/threads").json()
    assert summary["title"] == "pay 5"
    assert summary["waiting"]


def test_failed_run_keeps_message_and_hides_provider_error(app, server):
    def raise_provider_error():
        raise ConnectionError("bad key sk-private")

    app.script["hello"] = [raise_provider_error]
    thread = send_message(server, "hello").json()["thread"]
    chat = wait_for_conversation(server, thread)
    assert chat["stalled"]
    assert chat["failure"] == "The connection to the model's server failed"
    app.script["hello"] = ["Hello."]
    server.post("uma", "/api/chat/resume", thread=thread)
    chat = wait_for_conversation(server, thread)
    assert [item["text"] for item in chat["items"]] == ["hello", "Hello."]
    assert chat["failure"] is None


def test_send_message_over_concurrency_limit_returns_429(app, server, monkeypatch):
    monkeypatch.setattr(_limits, "MAX_CONCURRENT_CHATS", 1)
    app.script["hello"] = ["wait here"]
    assert [send_message(server, "hello").status_code for _ in range(2)] == [202, 429]
    app.model.resume_stream.set()
    wait_until(lambda: send_message(server, "hello").status_code == 202)


def test_list_routes_match_owner_name_case_insensitively(app, server):
    review = app.create_review("Pay acme", call("pay", to="acme", amount=5), user="UMA")
    assert [r["id"] for r in server.get("uma", "/api/reviews").json()["reviews"]] == [review.id]
    assert [c["thread"] for c in server.get("uma", "/api/chat/threads").json()] == [review.thread]


def test_stop_immediately_after_send_runs_no_call(app, server):
    app.script["loop"] = [lambda: app.model.resume_stream.wait(30) and call("wire", amount=1)]
    thread = send_message(server, "loop").json()["thread"]
    server.post("uma", "/api/chat/stop", thread=thread)
    chat = wait_for_conversation(server, thread)
    assert chat["items"][0]["text"] == "loop"
    assert chat["stopped_by"] == "uma"
    assert not chat["stalled"]
    assert app.agent.pending() == []


@pytest.mark.parametrize(
    "app", [{"tools": {}, "rules": [{"tool": "wire", "action": "allow"}]}], indirect=True
)
def test_messages_during_running_tool_are_sent_in_order_after_it(app, server):
    app.script["first"] = [[call("wire", amount=1), call("wire", amount=2)]]
    app.script["second"] = [call("wire", amount=3)]
    thread = send_message(server, "first").json()["thread"]
    wait_until(lambda: app.wire_amounts)
    for text in ("second", "third"):
        send_message(server, text, thread=thread, interrupt=True)
    wait_until(lambda: server.get("uma", "/api/chat", thread=thread).json()["stopped_by"])
    items = server.get("uma", "/api/chat", thread=thread).json()["items"]
    assert [item["text"] for item in items[-2:]] == ["second", "third"]
    app.release_wire.set()
    items = wait_for_conversation(server, thread)["items"]
    assert [i["text"] for i in items if i.get("role") == "user"] == ["first", "second", "third"]
    assert items[-1]["text"] == "All done: third"
    assert app.wire_amounts == [1]


def test_interrupting_message_with_unknown_outcome_returns_conflict(app, server):
    review = app.create_outcome_review()
    assert send_message(server, "hello", thread=review.thread, interrupt=True).status_code == 409


def test_get_chat_rejected_unknown_outcome_reads_left_unknown(app, server):
    review = app.create_outcome_review()
    app.agent.reject(review.id, by="rae")
    assert (
        wait_for_conversation(server, review.thread)["items"][1]["decision"]
        == "left unknown by rae"
    )
