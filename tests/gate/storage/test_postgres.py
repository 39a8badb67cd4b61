"""PostgreSQL deployments: a pooler, server defaults, restricted roles and connection limits."""

import os
import shutil
import subprocess
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import text

from sayso.agent import Store, StoreError, audit
from sayso.agent._graph.checkpointer import get_checkpointer
from sayso.gate._storage import engines, postgres_pool
from sayso.gate._storage.urls import parse_postgres_url, redact_passwords
from tests.conftest import require_dependency
from tests.support.payments import PaymentHarness

POOLER_PORT = 6432


def execute_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def run_concurrent_turns(url, turn_count=8):
    """Return the number of payments after `turn_count` approved turns."""
    with closing(PaymentHarness(url)) as harness, ThreadPoolExecutor(4) as executor:
        agent = harness.build_agent()

        def run_turn(index):
            return agent.approve(agent.send(f"t{index}", "Pay").pending[0].id, by="ana").reply

        assert list(executor.map(run_turn, range(turn_count))) == ["Done."] * turn_count
        assert audit.verify(agent.store, audit.seal(agent.store).digest).ok
        return len(harness.payments)


def create_restricted_role(url, connection_limit=-1):
    """Create the store as its owner, and return its URL for a role that lacks CREATE."""
    with Store(url) as store:
        get_checkpointer(store)  # Creates the checkpoint tables, as `sayso store migrate` does.
    role = f"role_{uuid4().hex}"
    execute_sql(
        url,
        f"CREATE ROLE {role} LOGIN CONNECTION LIMIT {connection_limit};"
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC;"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role};"
        f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {role}",
    )
    return url.replace("sayso@", f"{role}@")


@pytest.fixture
def pooled_url(postgres):
    """A new database behind PgBouncer in transaction mode, with two server connections."""
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    executable = require_dependency("PgBouncer", shutil.which("pgbouncer", path=search_path))
    config_path = postgres.socket_directory / "pgbouncer.ini"
    config_path.write_text(
        f"[databases]\n* = host={postgres.socket_directory} user=sayso\n"
        f"[pgbouncer]\nunix_socket_dir = {postgres.socket_directory}\nlisten_port = {POOLER_PORT}\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    url = f"{postgres.create_database()}&port={POOLER_PORT}"
    with subprocess.Popen([executable, "-q", config_path], user=postgres.user) as process:
        try:
            while not (postgres.socket_directory / f".s.PGSQL.{POOLER_PORT}").exists():
                assert process.poll() is None
                time.sleep(0.01)
            yield url
        finally:
            process.kill()
    (postgres.socket_directory / f".s.PGSQL.{POOLER_PORT}").unlink()


def test_agent_behind_transaction_pooler_completes_turns(pooled_url):
    assert run_concurrent_turns(pooled_url) == 8


def test_concurrent_creation_behind_pooler_leaves_no_advisory_lock(pooled_url):
    with ThreadPoolExecutor(3) as executor:
        for store in executor.map(Store, [pooled_url] * 3):
            store.close()
    with psycopg.connect(pooled_url) as connection:
        locks = connection.execute("SELECT * FROM pg_locks WHERE locktype = 'advisory'").fetchall()
    assert locks == []


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_agent_with_strict_default_isolation_completes_turns(postgres, level):
    url = postgres.create_database()
    database = conninfo_to_dict(url)["dbname"]
    execute_sql(url, f"ALTER DATABASE {database} SET default_transaction_isolation = '{level}'")
    assert run_concurrent_turns(url) == 8
    with Store(url) as store, store.write() as db:
        assert db.scalar(text("SHOW transaction_isolation")) == "read committed"


def test_agent_with_role_without_create_completes_turns(postgres):
    assert run_concurrent_turns(create_restricted_role(postgres.create_database()), 1) == 1


def test_agent_with_one_connection_completes_concurrent_turns(postgres):
    assert run_concurrent_turns(create_restricted_role(postgres.create_database(), 1), 4) == 4


def test_store_at_connection_limit_gets_idle_connection_of_other_store(postgres, monkeypatch):
    monkeypatch.setattr(postgres_pool, "IDLE_TIMEOUT_SECONDS", 0.2)
    url = create_restricted_role(postgres.create_database(), 1)
    with Store(url), Store(url) as second_store, second_store.read() as db:
        assert db.scalar(text("SELECT 1")) == 1


def test_store_at_connection_limit_waits_for_release(postgres):
    url = create_restricted_role(postgres.create_database(), 1)
    threading.Timer(0.3, psycopg.connect(url).close).start()
    with Store(url) as store, store.read() as db:
        assert db.scalar(text("SELECT 1")) == 1


def test_store_at_connection_limit_raises_after_timeout(postgres, monkeypatch):
    monkeypatch.setattr(engines, "BUSY_TIMEOUT_SECONDS", 0.1)
    url = create_restricted_role(postgres.create_database(), 1)
    with psycopg.connect(url), pytest.raises(StoreError, match="too many connections"):
        Store(url)


def test_agent_with_percent_escapes_in_url_completes_turn(postgres):
    name = uuid4().hex
    execute_sql(postgres.create_database(), f'CREATE DATABASE "{name} 100%"')
    host = str(postgres.socket_directory).replace("/", "%2F")
    url = f"postgresql://s%61yso:a%20b@{host}/{name}%20100%25?options=-c%20work_mem%3D8MB"
    assert run_concurrent_turns(url, 1) == 1


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://a%40b:c%20d%2B+%25@host:5433/e%2Ff",
        "postgres://first:1,second:2/db?target_session_attrs=read-write",
        "postgresql://[::1]:5433/db?user=me@corp&password=a+b%26c@d",
        "postgresql:///db?host=%2Ftmp",
    ],
)
def test_parse_postgres_url_agrees_with_libpq(url):
    assert parse_postgres_url(url).parameters == conninfo_to_dict(url)


@pytest.mark.parametrize("password", ["a@b", "a/b", "a?b", "a#b:c", "100%", "a b", "a@b/c"])
def test_parse_postgres_url_accepts_unescaped_password(password):
    url = parse_postgres_url(f"postgresql+psycopg://me:{password}@host/db")
    assert url.parameters == {"user": "me", "password": password, "host": "host", "dbname": "db"}
    assert repr(url) == "PostgresUrl(name='postgresql+psycopg://me:***@host/db')"


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:{0}@/db?host={1}",
        "postgresql://me:{0}@{0}/{0}%zz@/db?host={1}",
        "postgresql://me:{0}?{0}={0}@/db?host={1}",
        "postgresql:///db?host={1}&password={0}@{0}",
        "postgresql:///db?host={1}&password={0}%zz",
        "postgresql:///db?host={1}&password={0}%ff",
        "postgresql:///db?host={1}&password={0}&{0}",
        "postgresql:///db?host={1}&sslpassword={0} {0}",
        "postgresql:///db&password={0}?host={1}",
        "postgresql://me:{0}/db?host={1}",
        "postgresql:/me:{0}@/db?host={1}",
        "mysql://me:{0}@/db",
        "me:{0}@host/db",
        "host={1} password={0}",
    ],
)
def test_store_error_omits_password(template, tmp_path):
    store_location = template.format("hunter2", tmp_path)
    with pytest.raises(StoreError) as error:
        Store(store_location)
    assert "hunter2" not in "".join(traceback.format_exception(error.value))


def test_redact_passwords_replaces_user_and_query_passwords():
    message = "no file postgresql:/me:a@b@host/db?password=c&port=1 here"
    assert (
        redact_passwords(message) == "no file postgresql:/me:***@host/db?password=***&port=1 here"
    )
