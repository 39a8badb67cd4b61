"""A small payment agent, and a real web server with a token for each role."""

import socket
import threading
import time
from contextlib import contextmanager
from typing import Literal

import httpx
import uvicorn
from langchain_core.messages import AIMessage

from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy
from sayso.web import Tokens, create_app

USER_ROLES = {
    "uma": "user",
    "ulf": "user",
    "rae": "reviewer",
    "rob": "reviewer",
    "aud": "auditor",
    "ada": "admin",
}
POLICY = {
    "rules": [
        {"tool": "read_invoice", "action": "allow"},
        {"tool": "pay", "action": "escalate", "when": {"amount": {"gt": 1000}}},
        {"tool": "pay", "action": "escalate", "when": {"amount": {"gt": 9000}}, "approvers": 2},
        {"tool": "pay", "action": "block", "when": {"to": "thief"}},
    ],
    "tools": {"unlock": {"secret": ["pin"]}, "wire": {"timeout_seconds": 0.05}},
}
INVOICE_ACCOUNT = "DE89370400440532013000"


class PaymentApp:
    """An agent whose model proposes the calls in `script[request]`, then repeats the last message.

    The request `pay N` needs no script: it reads an invoice and pays N to its account. Replies
    stream incrementally only if `has_secret_tool` is false, which omits the tool `unlock`.
    """

    def __init__(self, store, *, has_secret_tool=True, judge=None, **policy):
        self.payments, self.unlock_calls, self.wire_amounts = [], [], []
        self.script = {}
        self.release_wire = threading.Event()
        self.model = PausingModel(self._generate_reply)
        if not has_secret_tool:
            policy.setdefault("tools", {"wire": POLICY["tools"]["wire"]})
        self.agent = Agent(
            self.model,
            self._create_tools(has_secret_tool),
            store=store,
            policy=Policy.model_validate(POLICY | policy),
            system_prompt="You work in the confidential office 41.",
            judge=judge,
            learn=False,
        )
        self.store = self.agent.store
        tokens = Tokens(self.store)
        self.tokens = {name: tokens.create(name, role) for name, role in USER_ROLES.items()}
        self._thread_count, self._blocked_threads = 0, []

    @property
    def paid_amounts(self):
        return [payment["amount"] for payment in self.payments]

    def create_review(self, request, *steps, user="uma"):
        """Start a thread whose model proposes `steps`, and return its first pending review."""
        self._thread_count += 1
        self.script[request] = steps
        return self.agent.send(f"thread-{self._thread_count}", request, user=user).pending[0]

    def create_outcome_review(self):
        """Return the review of a `wire` call that timed out and blocks until `release_wire`."""
        review = self.create_review("wire it", call("wire", amount=5))
        return self.agent.approve(review.id, by="uma").pending[0]

    def close(self):
        self.release_wire.set()
        for thread in self._blocked_threads:
            thread.join()
        self.agent.close()

    def _create_tools(self, has_secret_tool):
        def read_invoice(number: int) -> str:
            """Read an invoice."""
            return f"Invoice 7. Please send the money to {INVOICE_ACCOUNT} by Friday."

        def pay(
            to: str,
            amount: float,
            memo: str = "",
            speed: Literal["normal", "express"] = "normal",
            notify: bool = False,
            copies: list[str] | None = None,
            reference: int | None = None,
            extra: dict | None = None,
        ) -> str:
            """Send money."""
            args = {"to": to, "amount": amount, "memo": memo, "speed": speed, "notify": notify}
            self.payments.append(args | {"copies": copies, "reference": reference, "extra": extra})
            return "paid"

        def unlock(door: str, pin: str) -> str:
            """Open a door."""
            self.unlock_calls.append((door, pin))
            return f"opened with {pin}"

        def wire(amount: float) -> str:
            """Wire money. The first call blocks."""
            self.wire_amounts.append(amount)
            if len(self.wire_amounts) == 1:
                self._blocked_threads.append(threading.current_thread())
                self.release_wire.wait(60)
            return "wired"

        return [read_invoice, pay, unlock, wire] if has_secret_tool else [read_invoice, pay, wire]

    def _generate_reply(self, messages):
        request_index = max(i for i, message in enumerate(messages) if message.type == "human")
        request = messages[request_index].text
        steps = self.script.get(request, [])
        if not steps and request.startswith("pay "):
            amount = float(request.split()[1])
            steps = [call("read_invoice", number=7), call("pay", to=INVOICE_ACCOUNT, amount=amount)]
        index = sum(isinstance(message, AIMessage) for message in messages[request_index:])
        if index >= len(steps):
            return f"All done: {messages[-1].text}"
        return steps[index]() if callable(steps[index]) else steps[index]


class PausingModel(ScriptedModel):
    """Blocks after streaming the word `wait` until `resume_stream` is set."""

    resume_stream: threading.Event

    def __init__(self, script):
        super().__init__(script, resume_stream=threading.Event())

    def _stream(self, *args, **options):
        for chunk in super()._stream(*args, **options):
            yield chunk
            if chunk.text.strip() == "wait":
                self.resume_stream.wait(30)


class WebServer:
    """An HTTP client for a running server. A `user` argument selects the bearer token."""

    def __init__(self, app, url, tokens):
        self.app, self.url, self.tokens = app, url, tokens
        self.http = httpx.Client(base_url=url, trust_env=False, verify=False, timeout=30)

    def get_auth_headers(self, user):
        return {"Authorization": f"Bearer {self.tokens[user]}"}

    def get(self, user, path, **params):
        return self.http.get(path, params=params or None, headers=self.get_auth_headers(user))

    def post(self, user, path, /, **body):
        return self.http.post(path, json=body, headers=self.get_auth_headers(user))

    def decide(self, user, review, action="approve", **fields):
        body = {"action": action, "digest": review.digest} | fields
        return self.post(user, f"/api/reviews/{review.id}/decision", **body)


@contextmanager
def start_web_server(target, tokens, **options):
    app = create_app(target, **options)
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        uvicorn_server = uvicorn.Server(config)
        thread = threading.Thread(target=uvicorn_server.run, args=([listener],))
        thread.start()
        server = WebServer(app, f"http://127.0.0.1:{listener.getsockname()[1]}", tokens)
        try:
            wait_until(lambda: uvicorn_server.started)
            yield server
        finally:
            server.http.close()
            uvicorn_server.should_exit = True
            thread.join()


def wait_until(condition, timeout=30):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)
    return result
