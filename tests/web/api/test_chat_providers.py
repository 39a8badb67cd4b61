"""The web chat against a model's server, over real HTTP."""

import re
import signal
import subprocess
from contextlib import closing
from importlib.util import find_spec

import httpx
import pytest

from sayso.agent import Agent, Worker
from sayso.agent.models import load_model
from sayso.web import Tokens
from tests.cli.processes import SAYSO_COMMAND
from tests.conftest import require_dependency
from tests.support.provider_server import ProviderServer, ScriptedReply
from tests.support.web_server import start_web_server, wait_until

HUNG_REPLY = ScriptedReply("Let me", cut="hang")
CALL_REPLY = ScriptedReply("", "pay", ('{"amount"', ": 5}"))
APP_SOURCE = """
from sayso.agent import Agent
from sayso.agent.models import load_model

agent = Agent(load_model("small", {url!r}), learn=False)
"""


def pay(amount: float) -> str:
    """Send money."""
    return "paid"


@pytest.fixture
def provider():
    with closing(ProviderServer()) as server:
        yield server


@pytest.fixture(params=["openai", "anthropic"])
def agent(request, provider):
    require_dependency(module := f"langchain_{request.param}", find_spec(module))
    model = load_model(f"{request.param}:small", provider.get_base_url(request.param))
    with Agent(model, [pay], store=":memory:", learn=False) as agent:
        yield agent


@pytest.fixture
def server(agent):
    with start_web_server(agent, {"uma": Tokens(agent.store).create("uma", "user")}) as server:
        yield server


def send_message(server, text, **fields):
    return server.post("uma", "/api/chat/messages", text=text, **fields).json()["thread"]


def read_idle_page(server, thread):
    assert "event: idle" in server.get("uma", "/api/chat/events", thread=thread).text
    return server.get("uma", "/chat", thread=thread).text.replace("&#39;", "'")


def test_chat_failed_or_unfinished_reply_is_described(server, provider):
    truncated_call = ScriptedReply("", "pay", CALL_REPLY.pieces, "length")
    for reply, expected in [
        (401, "The model's server refused the key (401)."),
        (429, "The model's server is limiting requests (429)."),
        (529, "The model's server failed (529)."),
        (ScriptedReply("Let me", cut="error"), "The model's server (reported an error|failed)"),
        (ScriptedReply(""), "The model's reply was empty."),
        (ScriptedReply("One two", cut="length"), "it reached the token limit"),
        (truncated_call, "The last one was cut short (it reached the token limit"),
    ]:
        provider.script = [reply]
        page = read_idle_page(server, send_message(server, "hello"))
        assert re.search(expected if "|" in expected else re.escape(expected), page), expected
        assert "not now" not in page


def test_chat_hung_stream_after_approval_reports_timeout(server, agent, provider):
    provider.script = [CALL_REPLY, HUNG_REPLY]
    read_idle_page(server, thread := send_message(server, "pay 5"))
    agent.gate.model_timeout_seconds = 0.2
    server.decide("uma", agent.pending()[0])
    failure = wait_until(lambda: server.get("uma", "/api/chat", thread=thread).json()["failure"])
    assert failure == "The model's server did not answer in time"


def test_chat_message_during_hung_stream_replaces_turn(server, provider):
    provider.script = [HUNG_REPLY, ScriptedReply("Second reply.")]
    thread = send_message(server, "first")
    wait_until(lambda: provider.requests)
    send_message(server, "second", thread=thread, interrupt=True)
    assert "Second reply." in read_idle_page(server, thread)


def test_serve_sigterm_during_hung_call_exits_and_keeps_turn(provider, tmp_path):
    require_dependency("langchain_openai", find_spec("langchain_openai"))
    provider.script = [HUNG_REPLY, ScriptedReply("Back again.")]
    (tmp_path / "app.py").write_text(APP_SOURCE.format(url=provider.url))
    command = [*SAYSO_COMMAND, "serve", "--port", "0", "--app", "app.py:agent"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = next(line for line in process.stdout if "#token=" in line)
            url, token = link.strip().split("/signin#token=")
            response = httpx.post(
                f"{url}/api/chat/messages",
                json={"text": "hello"},
                headers={"Authorization": f"Bearer {token}"},
                timeout=60,
                trust_env=False,
            )
            wait_until(lambda: provider.requests)
            process.terminate()
            assert process.wait(60) == -signal.SIGTERM
        finally:
            process.kill()
    with Agent(load_model("small", provider.url), store=tmp_path / "sayso.db") as agent:
        assert Worker(agent).run_once() == 1
        assert agent.history(response.json()["thread"])[-1].record.text == "Back again."
