"""A project with sayso's hooks installed, and its coding agent, isolated from the machine."""

import fcntl
import json
import os
import pty
import re
import select
import shutil
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pyte
from typer.testing import CliRunner

from sayso import audit
from sayso.adapters.hooks.config import HookConfig
from sayso.adapters.hooks.hosts import HOSTS
from sayso.adapters.hooks.server import open_gate
from sayso.cli.main import app
from sayso.gate import DiscoveredTools, Queue, Store
from sayso.guard import Policy
from tests.conftest import require_dependency
from tests.support.isolated_host import MODEL_PORT

NODE_MODULES = Path(__file__).parents[1] / "node_modules"
PROGRAM_PATTERNS = {
    "claude-code": "@anthropic-ai/claude-code-linux-*/claude",
    "codex": "@openai/codex-linux-*/vendor/*/bin/codex",
}
# The PID namespace ends every process that the agent or a hook has started.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "scripted"
features.plugins = false
features.shell_snapshot = false
analytics.enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "http://127.0.0.1:{port}/v1"
wire_api = "responses"

[projects."{project}"]
trust_level = "trusted"
"""


class HookedProject:
    """Installs the hooks of `host` under `directory`, with the user `ana`."""

    def __init__(self, directory, host, *options):
        self.directory, self.host = directory, host
        self.root, self.home = directory / "my project", directory / "home"
        for path in (self.root, self.home, directory / "tmp"):
            path.mkdir(exist_ok=True)
        self.env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", "TERM": "xterm"}
        self.env |= {"TMPDIR": str(directory / "tmp"), "PYTHONPATH": os.getenv("PYTHONPATH", "")}
        self.settings_path = self.root / HOSTS[host].settings_path
        self.policy_path = self.root / ".sayso" / "policy.toml"
        result = self.run_command("hook", "install", host, "--user", "ana", *options)
        assert result.exit_code == 0, result.exception
        (self.state_directory,) = self.home.glob(f".local/state/sayso/*/{host}")
        self.store = Store(self.state_directory.parent / "sayso.db")
        self.queue = Queue(self.store)

    def run_command(self, *arguments):
        """Run a `sayso hook` command on the project."""
        with mock.patch.dict(os.environ, self.env, clear=True):
            return CliRunner().invoke(app, [*arguments, "--project", str(self.root)])

    def add_rule(self, action, command_prefix):
        with self.policy_path.open("a") as file:
            file.write(f'\n[[rules]]\ntool = "Bash"\naction = "{action}"\n')
            file.write(f'when.command.command_prefix = "{command_prefix}"\n')

    def start_hook(self, event_name, **fields):
        """Start the installed command of `event_name`, as its host would."""
        event = {"hook_event_name": event_name, "session_id": "s", "cwd": str(self.root)} | fields
        groups = json.loads(self.settings_path.read_text())["hooks"][event_name]
        read_end, write_end = os.pipe()
        os.write(write_end, json.dumps(event).encode())
        os.close(write_end)
        with os.fdopen(read_end) as stdin:
            return subprocess.Popen(
                groups[-1]["hooks"][-1]["command"],
                shell=True,
                cwd=self.root,
                env=self.env,
                text=True,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )

    def open_gate(self):
        config = HookConfig.load(self.state_directory)
        return open_gate(config, DiscoveredTools(Policy.load(config.policy)))

    def list_calls(self, **filters):
        """Return the recorded calls, oldest first."""
        return audit.search(self.store, **filters).calls[::-1]

    def read_last_request(self):
        """Return the text of the last request to the model."""
        return (self.directory / "requests.jsonl").read_text().splitlines()[-1]

    @contextmanager
    def start_agent(self, calls, *arguments, **options):
        """Run the real agent, whose model proposes `calls`."""
        require_dependency("unshare", shutil.which("unshare"))
        matches = sorted(NODE_MODULES.glob(PROGRAM_PATTERNS[self.host]))
        program = require_dependency(self.host, matches)[0]
        (self.directory / "calls.json").write_text(json.dumps(calls))
        runner = Path(__file__).with_name("isolated_host.py")
        command = [*UNSHARE, sys.executable, "-I", runner, self.directory, program, *arguments]
        options = {"stdin": subprocess.DEVNULL} | options
        env = self.env | self._configure_agent()
        with subprocess.Popen(command, cwd=self.root, env=env, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def start_agent_in_terminal(self, calls, *arguments):
        """Yield a function that waits for a pattern on the screen, and then presses keys."""
        controller, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, 120, 0, 0))

        screen = pyte.Screen(120, 50)
        stream = pyte.ByteStream(screen)

        def wait_and_press(pattern, keys=""):
            deadline = time.monotonic() + 60
            while not re.search(pattern, text := "\n".join(screen.display), re.DOTALL):
                assert time.monotonic() < deadline, text
                if select.select([controller], [], [], 0.1)[0]:
                    stream.feed(os.read(controller, 1 << 16))
            os.write(controller, keys.encode())

        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        try:
            with self.start_agent(calls, *arguments, start_new_session=True, **streams):
                yield wait_and_press
        finally:
            os.close(controller)
            os.close(terminal)

    def close(self):
        self.run_command("hook", "stop", self.host)
        self.store.close()

    def _configure_agent(self):
        """Write the agent's user settings, and return its environment variables."""
        if self.host == "codex":
            with suppress(FileExistsError):
                (self.home / ".codex").mkdir()
            config = CODEX_CONFIG.format(port=MODEL_PORT, project=self.root)
            (self.home / ".codex" / "config.toml").write_text(config)
            return {}
        projects = {str(self.root): {"hasTrustDialogAccepted": True}}
        settings = {"hasCompletedOnboarding": True, "theme": "dark", "projects": projects}
        (self.home / ".claude.json").write_text(json.dumps(settings))
        return {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{MODEL_PORT}",
            "ANTHROPIC_AUTH_TOKEN": "unused",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_TMPDIR": self.env["TMPDIR"],
        }


def read_hook_output(process):
    """Return the `hookSpecificOutput` of a hook that succeeds."""
    stdout, stderr = process.communicate(timeout=90)
    assert process.returncode == 0, stderr
    return json.loads(stdout).get("hookSpecificOutput", {})
