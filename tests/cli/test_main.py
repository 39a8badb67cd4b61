"""Startup imports and error output of the `sayso` process."""

import json
import subprocess
import sys

import pytest

from sayso.cli.main import COMMAND_DESCRIPTIONS
from tests.cli.payment_app import open_reviews
from tests.cli.processes import SAYSO_COMMAND

URL = "postgresql://me:hunter2@/db?host=/nonexistent&password=hunter2"
HEAVY_PACKAGES = ("langchain", "langgraph", "numpy", "alembic", "prompt_toolkit")
IMPORT_PROBE = """
import json, sys, typer
from sayso.cli.main import app
for line in sys.argv[1:]:
    typer.main.get_command(app)(line.split(), standalone_mode=False)
print(json.dumps(list(sys.modules)))
"""


def run_and_list_heavy_imports(*lines):
    """Run `lines` in one new process. Return its output and the heavy modules that it imported."""
    command = [sys.executable, "-c", IMPORT_PROBE, *lines]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    output, _, modules = result.stdout.rstrip().rpartition("\n")
    return output, [name for name in json.loads(modules) if name.startswith(HEAVY_PACKAGES)]


def test_help_of_every_command_imports_no_heavy_package():
    lines = ["--help", *(f"{name} --help" for name in COMMAND_DESCRIPTIONS)]
    output, heavy_imports = run_and_list_heavy_imports(*lines)
    assert output.count("Usage:") == len(lines)
    assert heavy_imports == []


def test_read_only_commands_import_no_heavy_package(agent):
    (review_id,) = open_reviews(agent, "pay bo 5")
    output, heavy_imports = run_and_list_heavy_imports(
        *("review", f"review show {review_id}", "guard status", "guard versions"),
        *("audit show t0", "audit search", "audit verify"),
    )
    assert output.count(review_id) >= 2
    assert heavy_imports == []


@pytest.mark.parametrize(
    "arguments",
    [
        ("store", "migrate", "--store", URL),
        ("store", "migrate", URL),
        ("store", "migrate", "--app", URL),
        (URL,),
    ],
)
def test_error_with_database_url_omits_password(arguments):
    result = subprocess.run([*SAYSO_COMMAND, *arguments], capture_output=True, text=True)
    assert result.returncode == 2
    assert "hunter2" not in result.stdout + result.stderr
