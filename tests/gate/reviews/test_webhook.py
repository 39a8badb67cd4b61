"""Webhook notices, received and verified by an HTTP server on loopback."""

import base64
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks

from sayso.agent import Webhook
from sayso.agent.testing import call
from sayso.gate import webhook
from sayso.guard.errors import InputError

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef").decode()


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            notice = standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
            server.received.put(notice | {"id": self.headers["webhook-id"]})
            server.response_enabled.wait()
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.received, server.statuses = queue.Queue(), []
    server.response_enabled = threading.Event()
    server.response_enabled.set()
    server.wait_for_notice = lambda: server.received.get(timeout=30)
    server.url = f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.response_enabled.set()
    server.shutdown()
    server.server_close()


def test_webhook_failed_delivery_is_retried_with_same_notice(harness, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_SECONDS", (0.01, 0.01))
    receiver.statuses += [500, 429]
    agent = harness.build_agent(options={"webhook": Webhook(receiver.url, SECRET)})
    (review,) = agent.send("t", "Pay").pending
    attempts = [receiver.wait_for_notice() for _ in range(3)]
    assert attempts[0] == attempts[2]
    assert attempts[0]["type"] == "review.opened"
    assert attempts[0]["data"]["id"] == review.id


def test_webhook_overdue_notice_is_sent_only_for_pending_review(harness, receiver):
    agent = harness.build_agent(
        options={"webhook": Webhook(receiver.url, SECRET, overdue_seconds=0.2)}
    )
    receiver.response_enabled.clear()
    agent.approve(agent.send("answered", "Pay").pending[0].id, by="ana")
    agent.send("waiting", "Pay")
    receiver.response_enabled.set()
    notices = [receiver.wait_for_notice() for _ in range(3)]
    assert [(notice["type"], notice["data"]["thread"]) for notice in notices] == [
        ("review.opened", "answered"),
        ("review.opened", "waiting"),
        ("review.overdue", "waiting"),
    ]


def test_approve_with_unresponsive_receiver_does_not_block(harness, receiver):
    receiver.response_enabled.clear()
    agent = harness.build_agent(options={"webhook": Webhook(receiver.url, SECRET)})
    (review,) = agent.send("t", "Pay").pending
    receiver.wait_for_notice()
    assert agent.approve(review.id, by="ana").reply == "Done."
    receiver.response_enabled.set()


def test_webhook_payload_masks_secret_arguments(memory_harness, receiver):
    agent = memory_harness.build_agent(
        [call("pay", to="acme", amount=5, memo="hunter2")],
        tools={"pay": {"secret": ["memo"]}},
        options={"webhook": Webhook(receiver.url, SECRET)},
    )
    agent.send("t", "Pay")
    notice = receiver.wait_for_notice()
    assert notice["data"]["args"]["to"] == "acme"
    assert "hunter2" not in str(notice)


@pytest.mark.parametrize("secret", ["a long secret in plain text", SECRET.removeprefix("whsec_")])
def test_signature_with_plain_secret_verifies_as_text_and_as_bytes(secret):
    headers = webhook._build_signed_headers(
        Webhook("https://host", secret).secret, "notice", b"[1]"
    )
    assert standardwebhooks.Webhook(secret).verify(b"[1]", headers) == [1]
    assert standardwebhooks.Webhook(secret.encode()).verify(b"[1]", headers) == [1]


@pytest.mark.parametrize(
    ("url", "secret"),
    [
        ("ftp://host", SECRET),
        ("https://host", "whsec_c2hvcnQ="),
        ("https://host", "whsec_!"),
        ("https://host", "too short"),
        ("https://host", "!@#$%^&*()!@#$%^&*()abcd"),
        ("https://host", "x" * 21),
    ],
)
def test_webhook_with_invalid_url_or_secret_raises_input_error(url, secret):
    with pytest.raises(InputError):
        Webhook(url, secret)
