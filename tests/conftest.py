"""Fixtures shared by the tests of every package."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.payments import PaymentHarness

# A shell starts background jobs with SIGINT ignored, and test subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


class PostgresServer:
    """A private PostgreSQL server on a Unix socket, run from the programs in `bin_directory`."""

    def __init__(self, bin_directory):
        self.bin_directory = bin_directory
        self.socket_directory = Path(tempfile.mkdtemp(prefix="sayso-pg-"))
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.socket_directory, self.user)
        self.run_program(
            "initdb", "-D", "data", "-U", "sayso", "-A", "trust", "-E", "UTF8", "--no-sync"
        )
        self.start()

    def run_program(self, program, *args):
        command = [self.bin_directory / program, *args]
        subprocess.run(
            command, cwd=self.socket_directory, user=self.user, check=True, capture_output=True
        )

    def start(self):
        options = f"-k {self.socket_directory} -c listen_addresses='' -c max_connections=200"
        arguments = ("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")
        # After an immediate stop, backends can hold the shared memory for a moment.
        for _ in range(20):
            with suppress(subprocess.CalledProcessError):
                return self.run_program(*arguments)
            time.sleep(0.5)
        return self.run_program(*arguments)

    def stop(self):
        """Stop in immediate mode to simulate a crash: no checkpoint and no clean disconnect."""
        self.run_program("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def create_database(self):
        name = f"test_{uuid4().hex}"
        self.run_program("createdb", "-h", self.socket_directory, "-U", "sayso", name)
        return f"postgresql://sayso@/{name}?host={self.socket_directory}"

    def close(self):
        self.stop()
        shutil.rmtree(self.socket_directory)


def find_postgres_bin_directory():
    paths = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in paths if path), None)


def require_dependency(name, value):
    """Return `value` if it is truthy. Otherwise skip the test, or fail it in CI."""
    if not value:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return value


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer(require_dependency("PostgreSQL", find_postgres_bin_directory()))
    yield server
    server.close()


@pytest.fixture
def private_postgres(postgres):
    """A server to crash. Recovery of the shared one would take a minute, with all its databases."""
    server = PostgresServer(postgres.bin_directory)
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def store_location(request, tmp_path):
    """The path or URL of a new store, parametrized over SQLite and PostgreSQL."""
    if request.param == "sqlite":
        return str(tmp_path / "sayso.db")
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def harness(store_location):
    """A `PaymentHarness`, parametrized over SQLite and PostgreSQL."""
    with closing(PaymentHarness(store_location)) as harness:
        yield harness


@pytest.fixture
def memory_harness():
    """A `PaymentHarness` in memory, for behaviour that does not depend on the database."""
    with closing(PaymentHarness(":memory:")) as harness:
        yield harness


@pytest.fixture
def advance_clock(monkeypatch):
    """A function that advances `time.time` by a number of seconds."""
    get_real_time, offsets = time.time, []
    monkeypatch.setattr(time, "time", lambda: get_real_time() + sum(offsets))
    return offsets.append
