import json
from dataclasses import replace
from pathlib import Path

import pytest

from sayso.guard import read_runs, write_runs
from tests.support.learning_agent import (
    PaymentAgentHarness,
    fit_certified_guard,
    make_recorded_runs,
)


@pytest.fixture
def run_guard(run_sayso):
    return lambda line, **options: run_sayso("guard", *line.split(), **options)


def test_score_with_fitted_guard_prints_line_per_call(run_guard):
    write_runs(make_recorded_runs(600, model=""), "runs.jsonl")
    write_runs(make_recorded_runs(20, seed=1, labelled=False), "new.jsonl")
    assert "Certified for pay" in run_guard("fit runs.jsonl --out g --model scripted").out
    rows = list(map(json.loads, run_guard("score g new.jsonl").out.splitlines()))
    assert [list(row) for row in rows] == [["run", "call", "p_allow", "route"]] * 20
    assert {"act", "escalate"} <= {row["route"] for row in rows}


def test_score_duplicate_call_ids_prints_distinct_keys(run_guard):
    (run,) = make_recorded_runs(1, labelled=False)
    write_runs([replace(run, messages=run.messages * 2)], "runs.jsonl")
    fit_certified_guard().save("g")
    rows = map(json.loads, run_guard("score g runs.jsonl").out.splitlines())
    assert [row["call"] for row in rows] == ["c1#1", "c1#2"]


def test_fit_unlabelled_runs_exits_with_2(run_guard):
    write_runs(make_recorded_runs(20, seed=1, labelled=False), "runs.jsonl")
    assert "no call has a label" in run_guard("fit runs.jsonl --out g", exit_code=2).err


def test_simulate_same_seed_prints_same_json_with_or_without_plot(run_guard):
    write_runs(make_recorded_runs(50), "runs.jsonl")
    output = run_guard("simulate runs.jsonl --seed 3 --json --plot p.svg").out
    assert output == run_guard("simulate runs.jsonl --seed 3 --json").out
    assert Path("p.svg").read_text().startswith("<svg")


def test_simulate_few_runs_reports_no_acts(run_guard):
    write_runs(make_recorded_runs(50), "runs.jsonl")
    result = json.loads(run_guard("simulate runs.jsonl --seed 3 --json").out)
    assert result["unattended_share"] == 0
    assert result["wrong_act_rate"] == 0
    assert "never earned the right to act" in run_guard("simulate runs.jsonl").out


def test_rollback_after_two_installs_activates_first_guard(run_guard):
    for seed in (0, 1):
        fit_certified_guard(seed).save(f"g{seed}")
        assert "Runs alone today" in run_guard(f"install g{seed} --by ana").out
    first_version = fit_certified_guard().version
    assert f"{first_version} is in use, and pinned" in run_guard("rollback --pin").out
    assert "there is no guard" in run_guard("rollback nope", exit_code=2).err
    assert "pinned" not in run_guard("unpin").out
    assert "installed  Installed from a fitted guard. (ana)" in run_guard("versions").out


def test_flag_acted_call_adds_withdrawable_label(run_guard, run_sayso):
    fit_certified_guard().save("g")
    run_guard("install g")
    harness = PaymentAgentHarness("sayso.db")
    with harness.store:
        call_id = harness.get_verdict_record(harness.propose_until(asked=False)).call
        harness.agent.reject(harness.propose_call(good=False).pending[0].id, by="ana")
    assert "0 of those refused. 1 act flagged as wrong." in run_guard(f"flag {call_id} --by bo").out
    assert json.loads(run_guard("status --json").out)["labels"] == 2
    assert json.loads(run_sayso("validate", "--json", exit_code=1).out)["n"] == 2
    assert "Withdrew 1 label by bo" in run_guard("withdraw bo").out


def test_status_misspelled_agent_suggests_name(run_guard, agent):
    assert 'did you mean "default"' in run_guard("status --agent defualt", exit_code=2).err


def test_export_after_import_and_label_writes_entered_labels(run_guard):
    write_runs(make_recorded_runs(9, labelled=False), "logs.jsonl")
    assert "4 imported calls to label" in run_guard("import logs.jsonl --queue 4").out
    output = run_guard("label --by ana", stdin="y\nwhat\nN\ns\n").out
    assert "user: Pay" in output
    assert "1 imported call to label" in output
    run_guard("export out.jsonl.gz")
    assert sorted(run.labels["c1"] for run in read_runs("out.jsonl.gz")) == [False, True]


def test_export_onto_store_file_exits_with_2(run_guard, agent):
    assert "store itself" in run_guard("export sayso.db", exit_code=2).err
