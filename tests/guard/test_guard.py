import json
from dataclasses import replace

import pytest

from sayso.guard import Guard, Policy, Scorer
from sayso.guard.errors import InputError
from tests.support.learning_agent import fit_certified_guard, make_recorded_runs


def evaluate_run(guard, run, policy=None):
    return guard.evaluate_case(run.cases()[0], run.model, policy or Policy())


def test_evaluate_case_certified_guard_acts_on_allowed_calls_only():
    routes_by_label = {True: set(), False: set()}
    for run in make_recorded_runs(60, seed=9):
        routes_by_label[run.labels["c1"]].add(evaluate_run(fit_certified_guard(), run).route)
    assert "act" in routes_by_label[True]
    assert "act" not in routes_by_label[False]


def test_fit_certifies_only_on_groups_outside_training(monkeypatch):
    training_groups, original_fit = set(), Scorer.fit

    def record_fit(examples, seed):
        training_groups.update(example.group for example in examples)
        return original_fit(examples)

    monkeypatch.setattr(Scorer, "fit", record_fit)
    runs = [
        replace(run, group=str(index % 40)) for index, run in enumerate(make_recorded_runs(600))
    ]
    thread_count = Guard.fit(runs).certificate.scopes[0].threads
    holdout_runs = [run for run in runs if run.group not in training_groups]
    assert 95 <= thread_count <= sum(run.labels["c1"] for run in holdout_runs)


def test_fit_few_labels_returns_guard_that_never_acts():
    guard = Guard.fit(runs := make_recorded_runs(60))
    assert guard.certificate is None
    assert evaluate_run(guard, runs[0]).route != "act"


def test_fit_no_labels_raises_input_error():
    with pytest.raises(InputError, match="no call has a label"):
        Guard.fit(make_recorded_runs(3, labelled=False))


def test_fit_duplicate_runs_gives_same_version():
    runs = make_recorded_runs(40)
    assert Guard.fit([*runs, *runs]).version == Guard.fit(runs).version


def test_fit_secret_argument_is_absent_from_verdict():
    runs = [run for run in make_recorded_runs(40) if run.labels["c1"]]
    policy = Policy(tools={"pay": {"secret": ["account"]}})
    assert "ACC-" not in evaluate_run(Guard.fit(runs, policy), runs[0], policy).model_dump_json()


def test_save_existing_directory_replaces_only_the_guard(tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated")
    Guard.fit(make_recorded_runs(40)).save(tmp_path)
    (guard := fit_certified_guard()).save(tmp_path)
    loaded_guard, (run,) = Guard.open(tmp_path), make_recorded_runs(1, seed=5)
    assert loaded_guard.certificate == guard.certificate
    assert evaluate_run(loaded_guard, run) == evaluate_run(guard, run)
    assert len(list(tmp_path.iterdir())) == 3


def test_open_empty_directory_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="no saved guard found"):
        Guard.open(tmp_path)


def test_open_modified_scorer_raises_input_error(tmp_path):
    fit_certified_guard().save(tmp_path)
    next(tmp_path.glob("scorer-*")).write_bytes(b"other")
    with pytest.raises(InputError, match="has changed"):
        Guard.open(tmp_path)


def test_open_newer_format_raises_input_error(tmp_path):
    (tmp_path / "guard.json").write_text(json.dumps({"format": 2, "more": 1}))
    with pytest.raises(InputError, match="newer sayso"):
        Guard.open(tmp_path)
