"""The gate over HTTP, with the tools and the clients of docs/http.md."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

from sayso import audit
from sayso.adapters.http import read_tool_file
from sayso.cli.main import app
from sayso.gate import Decision, Gate, Queue, Store
from sayso.guard import InputError
from sayso.web import Tokens, _limits
from tests.conftest import require_dependency
from tests.support.server_process import run_server_process
from tests.support.web_server import start_web_server, wait_until

MANUAL = (Path(__file__).parents[2] / "docs" / "http.md").read_text()
POLICY = {"rules": [{"tool": "pay", "action": "allow", "when": {"to": "self"}}]}
ROLES = {"billing": "service", "billing/x": "service", "rae": "reviewer"}


def find_block(language, text=""):
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", MANUAL, re.MULTILINE | re.DOTALL)
    return next(block for block in blocks if text in block)


@contextmanager
def serve_gate(location):
    tools = json.loads(find_block("json"))
    with Gate(tools, policy=POLICY, store=location, source="http", learn=False) as gate:
        tokens = {name: Tokens(gate.store).create(name, role) for name, role in ROLES.items()}
        with start_web_server(gate.store, tokens, gate=gate) as server:
            server.queue = gate.queue
            yield server


@pytest.fixture
def server():
    with serve_gate(":memory:") as server:
        yield server


def check_call(server, to="acme", service="billing", **fields):
    body = {"thread": "t", "tool": "pay", "args": {"to": to, "amount": 5}, "idempotency_key": "k"}
    return server.post(service, "/api/calls", **body | fields).json()


def post_to_call(server, call, action, service="billing", **body):
    return server.post(service, f"/api/calls/{call['id']}/{action}", **body)


def test_edited_call_is_claimed_once_reported_and_replays(store_location):
    with serve_gate(store_location) as server:
        call = check_call(server, user="ana", model="m")
        (review,) = server.get("rae", "/api/reviews").json()["reviews"]
        assert (review["id"], review["source"]) == (call["review_id"], "http")
        assert post_to_call(server, call, "claim").status_code == 409

        edited_args = {"to": "acme", "amount": 4}
        server.queue.decide(review["id"], Decision("edit", "rae", args=edited_args))
        assert post_to_call(server, call, "claim").json()["args"] == edited_args
        assert post_to_call(server, call, "claim").json()["call"]["state"] == "started"

        content = post_to_call(server, call, "result", result="Paid.").json()["result"]["content"]
        assert content.endswith('{"to":"acme","amount":4}. Result:\nPaid.')
        assert check_call(server, user="ana")["state"] == "done"
        assert audit.replay(server.queue.store, "billing/t").matches


def test_unreported_claim_becomes_unknown_outcome_without_any_request(server):
    call = check_call(server, "self")
    post_to_call(server, call, "claim", timeout=0.01)
    (review,) = wait_until(server.queue.pending)
    assert review.kind == "outcome"
    assert post_to_call(server, call, "result", result="late").json()["state"] == "done"


@pytest.mark.parametrize(("no_effect", "expected_state"), [(False, "failed"), (True, "done")])
def test_report_error_sets_state_by_no_effect(server, no_effect, expected_state):
    call = check_call(server, "self")
    post_to_call(server, call, "claim")
    response = post_to_call(server, call, "result", error="declined", no_effect=no_effect)
    assert response.json()["state"] == expected_state


@pytest.mark.parametrize("fields", [{"tool": "steal"}, {"args": {"to": 5}}, {"args": "text"}])
def test_check_invalid_call_is_blocked_with_message_for_model(server, fields):
    call = check_call(server, **fields)
    assert call["route"] == "block"
    assert call["result"]["content"].startswith("Not run. Invalid call")


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"thread": ""}, "thread must be a non-empty string"),
        ({"model": "a\0"}, "model must be printable"),
        ({"messages": [5]}, "messages[0]"),
        ({"arguments": {}}, "arguments: unknown key"),
        ({"args": {"to": "other", "amount": 5}}, "was already used"),
    ],
)
def test_check_malformed_request_names_cause(server, fields, expected_error):
    check_call(server)
    assert expected_error in check_call(server, **fields)["error"]


def test_service_cannot_reach_call_of_another_service(server):
    call = check_call(server, "self", "billing/x")
    assert server.get("billing", f"/api/calls/{call['id']}").status_code == 404
    assert post_to_call(server, call, "claim").status_code == 404
    assert post_to_call(server, call, "result").status_code == 404
    assert check_call(server, "self", thread="x/t")["id"] != call["id"]


def test_service_token_cannot_open_browser_session(server):
    response = server.http.post("/api/session", json={"token": server.tokens["billing"]})
    assert response.status_code == 403


def test_cancel_refuses_cleared_call(server):
    call = check_call(server, "self", user="ana")
    server.post("billing", "/api/calls/cancel", thread="t", user="ana")
    assert post_to_call(server, call, "claim").json()["call"]["state"] == "refused"


def test_wait_past_timeout_returns_pending_call(server):
    call = check_call(server)
    assert server.get("billing", f"/api/calls/{call['id']}", wait=0.05).json() == call


def test_more_waiters_than_threads_do_not_block_a_decision(server, monkeypatch):
    waiter_count, call = 60, check_call(server)
    monkeypatch.setattr(_limits, "MAX_WAITING_REQUESTS", waiter_count)
    path, waiters = f"/api/calls/{call['id']}?wait=300", server.app.state.context.watcher.waiters

    def approve_when_all_wait():
        wait_until(lambda: len(waiters) == waiter_count)
        assert server.get("billing", path).status_code == 429
        server.decide("rae", server.queue.get(call["review_id"]))

    async def wait_concurrently():
        headers = server.get_auth_headers("billing")
        options = {"base_url": server.url, "trust_env": False, "verify": False, "timeout": 60}
        async with httpx.AsyncClient(headers=headers, **options) as client:
            requests = (client.get(path) for _ in range(waiter_count))
            return await asyncio.gather(asyncio.to_thread(approve_when_all_wait), *requests)

    _, *responses = asyncio.run(wait_concurrently())
    assert {response.json()["state"] for response in responses} == {"cleared"}


def test_typescript_client_runs_approved_call_once_and_rejected_call_never(server, tmp_path):
    node = require_dependency("Node.js", shutil.which("node"))
    (tmp_path / "sayso.ts").write_text(find_block("ts"))
    (tmp_path / "main.mts").write_text("""
        import { runGuarded } from "./sayso.ts";
        let runCount = 0;
        for (const key of ["approve", "approve", "reject"]) {
          const check = { thread: "t", tool: "pay", args: { to: key, amount: 5 } };
          check.messages = [{ role: "user", content: "Pay \\u{1F600}".slice(0, 5) }];
          const pay = async () => `Paid ${++runCount}.`;
          console.log(await runGuarded({ ...check, idempotency_key: key }, pay));
        }
    """)
    env = {"URL": server.url, "TOKEN": server.tokens["billing"]}
    options = {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([node, "main.mts"], **options) as client:
        for _ in range(2):
            (review,) = wait_until(server.queue.pending)
            server.decide("rae", review, review.args["to"])
        assert client.stdout.read().splitlines() == [
            "Paid 1.",
            "Paid 1.",
            "Not run: a person rejected this call. Do not propose it again.",
        ]


def test_serve_command_with_tool_file_completes_curl_example(tmp_path):
    require_dependency("curl", shutil.which("curl"))
    (tmp_path / "tools.json").write_text(find_block("json"))
    command = [sys.executable, "-c", "from sayso.cli.main import main; main()", "serve"]
    command += ["--tools", "tools.json", "--store", "desk.db", "--port"]
    with Store(tmp_path / "desk.db") as store, run_server_process(command, cwd=tmp_path) as url:
        queue, token = Queue(store), Tokens(store).create("billing", "service")
        env = {"URL": url, "TOKEN": token, "PATH": os.environ["PATH"]}
        with subprocess.Popen(["bash", "-ec", find_block("sh", "curl")], env=env):
            (review,) = wait_until(queue.pending, 60)
            queue.decide(review.id, Decision("approve", "ana"))
        assert [call.state for call in audit.search(store).calls] == ["done"]


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf"])
def test_read_tool_file_unwraps_mcp_listing(tmp_path, prefix):
    (path := tmp_path / "tools.json").write_bytes(prefix + b'{"tools": [{"name": "a"}]}')
    assert read_tool_file(path) == [{"name": "a"}]


@pytest.mark.parametrize("content", [b"", b"[]", b"5", b"\xff\xfe\xfd"])
def test_read_tool_file_without_tools_raises_input_error(tmp_path, content):
    (path := tmp_path / "tools.json").write_bytes(content)
    with pytest.raises(InputError, match=r"tools\.json"):
        read_tool_file(path)


def test_token_command_for_service_does_not_suggest_signing_in(tmp_path):
    Store(path := tmp_path / "desk.db").close()
    arguments = ["token", "create", "billing", "--role", "service", "--store", str(path)]
    assert CliRunner().invoke(app, arguments).stderr.endswith("Send it as a bearer token.\n")
