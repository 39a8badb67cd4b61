import io
import os
import re
import sys
from contextlib import closing
from pathlib import Path

import pytest

from sayso.cli.main import main
from tests.cli import payment_app
from tests.cli.processes import TerminalProcess
from tests.support.provider_server import ProviderServer

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """An empty working directory, and no API key, proxy or store from the environment."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ:
        if re.match(r"(?i)SAYSO|OPENAI|ANTHROPIC|LANGSMITH|FORCE_COLOR|\w+_proxy", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("LOGNAME", "ana")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY_ROOT), prepend=os.pathsep)
    payment_app.teardown_event.clear()
    yield
    payment_app.teardown_event.set()


@pytest.fixture
def run_sayso(monkeypatch, capsys):
    """Run a command in this process, assert its `exit_code`, and return its `out` and `err`."""

    def run_command(*arguments, stdin="", exit_code=0):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        monkeypatch.setattr(sys, "argv", ["sayso", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert (exit_info.value.code or 0) == exit_code, output.out + output.err
        return output

    return run_command


@pytest.fixture
def start_terminal(request):
    def start_process(*arguments, **options):
        request.addfinalizer((process := TerminalProcess(arguments, **options)).close)
        return process

    return start_process


@pytest.fixture
def agent():
    with payment_app.create_agent() as payment_agent:
        yield payment_agent


@pytest.fixture
def provider():
    with closing(ProviderServer()) as server:
        yield server
