import re
import shlex
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from sayso.agent import Queue, Store
from sayso.agent.testing import ScriptedModel
from sayso.guard.errors import InputError
from sayso.scenarios._effect_log import EffectLog
from sayso.scenarios._refunds import REFUNDS
from sayso.scenarios.demo import create_demo_store
from sayso.scenarios.simulation import ScenarioSimulation
from tests.cli.payment_app import create_agent
from tests.cli.processes import SAYSO_COMMAND


def test_demo_without_stdin_prints_stored_figures_and_working_commands(run_sayso, monkeypatch):
    path = "my demo.db"
    command = ["sh", "-c", '"$@" <&-', "sh", *SAYSO_COMMAND, "demo", "--store", path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0
    assert result.stderr == ""
    output = result.stdout
    for expected in (
        "Simulated: the call matches",
        "judge certified",
        "The cascade saved",
        ", ran alone",
        "▌ Ask",
        "▌ Escalate",
        "Matches",
        "a manager should",
    ):
        assert expected in output
    assert "\x1b" not in output

    act_percent, act_count = map(int, re.search(r"saved +\d+ \((\d+)%\) +(\d+)", output).groups())
    wrong_act_count = int(re.search(r"wrong acts +\d+ of \d+ +(\d+)", output)[1])
    assert act_percent > 50
    with Store(path) as store, closing(sqlite3.connect(path)) as db:
        query = "SELECT count(*) FROM sayso_calls WHERE tool = 'refund' AND route = 'act'"
        assert db.execute(query).fetchone() == (act_count,)
        wrong_payment_count = sum(
            any(
                task.describe_error("refund", task.args | payment)
                for payment in EffectLog(store).list_entries(order)
            )
            for task in REFUNDS.tasks(0)
            for order in [task.args["order"]]
        )
        assert wrong_payment_count <= wrong_act_count < act_count / 10
        pending_count = Queue(store).count()
    assert pending_count > 1

    outputs = {}
    for line in output.partition("Try:\n")[2].splitlines():
        arguments = shlex.split(line)
        if arguments[0] != "sayso":
            monkeypatch.setenv(*arguments.pop(0).split("="))
        if arguments[1] != "serve":
            outputs[" ".join(arguments[1:3])] = run_sayso(*arguments[1:]).out
    assert len(outputs) == 6
    assert re.search(r"ticket-\d+: (Refunded|Only)", outputs["review approve"])
    assert "Runs alone today" in outputs["guard status"]


def test_simulation_same_seed_gives_same_verdicts():
    def simulate_verdicts():
        with Store(":memory:") as store:
            simulation = ScenarioSimulation(REFUNDS, REFUNDS.agent(store, learn=False), seed=3)
            for _ in range(35):
                simulation.complete_task(simulation.send_next_task())
            return [
                (result.call.args, result.call.verdict.p_allow) for result in simulation.results
            ]

    verdicts = simulate_verdicts()
    assert verdicts[-1][1] is not None
    assert verdicts == simulate_verdicts()


def test_create_demo_store_replaces_earlier_demo_store():
    with create_demo_store("demo.db") as store:
        REFUNDS.agent(store, learn=False).send("t", next(REFUNDS.tasks(0)).request)
    with create_demo_store("demo.db") as store:
        assert Queue(store).count() == 0


def create_agent_store(path):
    create_agent(path).close()


def create_foreign_database(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE accounts (name)")


def create_demo_store_with_other_model(path):
    with create_demo_store(path) as store:
        REFUNDS.agent(store, ScriptedModel([]), learn=False)


@pytest.mark.parametrize(
    "create_file",
    [
        create_agent_store,
        create_foreign_database,
        create_demo_store_with_other_model,
        lambda path: Path(path).write_text("notes\n"),
        lambda path: Path(path).write_text("x"),
    ],
)
def test_demo_on_foreign_file_leaves_it_unchanged(run_sayso, create_file):
    create_file("sayso-demo.db")
    original_bytes = Path("sayso-demo.db").read_bytes()
    assert "--store" in run_sayso("demo", "--yes", exit_code=2).err
    assert Path("sayso-demo.db").read_bytes() == original_bytes


def test_create_demo_store_nonempty_postgres_raises_input_error(postgres):
    url = postgres.create_database()
    with create_demo_store(url) as store:
        REFUNDS.agent(store, learn=False)
    with pytest.raises(InputError, match="may not replace"):
        create_demo_store(url)


def test_demo_app_without_store_suggests_running_demo(run_sayso):
    result = run_sayso("review", "--app", "sayso.scenarios.demo:agent", exit_code=2)
    assert "run `sayso demo`" in result.err
