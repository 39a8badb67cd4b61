import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from sayso.agent import Store
from sayso.guard.errors import InputError
from sayso.web import Tokens, serve

SAYSO_EXECUTABLE = Path(sys.executable).with_name("sayso")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("SAYSO_")}
APP_SOURCE = """
from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel

agent = Agent(ScriptedModel(["Hello."]))
"""


def run_cli(directory, *args):
    return subprocess.run(
        [SAYSO_EXECUTABLE, *args], cwd=directory, env=ENVIRONMENT, capture_output=True, text=True
    )


@contextmanager
def start_serve_command(directory, *args):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [SAYSO_EXECUTABLE, "serve", "--port", "0", *args]
    with subprocess.Popen(command, cwd=directory, env=ENVIRONMENT, **pipes) as process:
        try:
            output = ""
            for line in process.stdout:
                output += line
                if "#token=" in line or "Sign in with your token" in line:
                    break
            url = re.search(r"http://\S+", output)[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                assert http.get("/health").status_code == 200
                yield http, output, process
        finally:
            process.send_signal(signal.SIGINT)
        assert process.stdout.read().strip() == ""
        assert process.wait() == 0


def test_serve_command_prints_link_once_and_applies_token_commands(tmp_path):
    with start_serve_command(tmp_path) as (http, output, process):
        listening = [
            c for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"
        ]
        assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
        assert "sayso worker" in output
        assert http.get("/api/reviews").status_code == 401
        admin = {"Authorization": "Bearer " + re.search(r"#token=(\S+)", output)[1]}
        secret = run_cli(tmp_path, "token", "create", "ana", "--role", "auditor").stdout.strip()
        ana = {"Authorization": f"Bearer {secret}"}
        assert http.get("/api/session", headers=ana).json() == {"name": "ana", "role": "auditor"}
        tokens = json.loads(run_cli(tmp_path, "token", "list", "--json").stdout)
        assert [token["name"] for token in tokens] == ["admin", "ana"]
        run_cli(tmp_path, "token", "revoke", "ana")
        assert http.get("/api/session", headers=ana).status_code == 401

    (tmp_path / "my_app.py").write_text(APP_SOURCE)
    with start_serve_command(tmp_path, "--app", "my_app.py:agent") as (http, output, _):
        assert "#token" not in output
        thread = http.post("/api/chat/messages", json={"text": "Hi"}, headers=admin).json()
        http.get("/api/chat/events", params=thread, headers=admin)
        assert "Hello." in http.get("/chat", params=thread, headers=admin).text


def test_serve_command_with_missing_store_exits_with_error(tmp_path):
    result = run_cli(tmp_path, "serve", "--store", "missing.db")
    assert result.returncode == 2
    assert "no store at missing.db" in result.stderr


def test_serve_on_busy_port_creates_no_token(store_server):
    with Store(":memory:") as store:
        with pytest.raises(InputError, match="in use; choose another"):
            serve(store, port=httpx.URL(store_server.url).port)
        assert Tokens(store).list_active() == []
