import pytest

from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from sayso.gate import (
    AlreadyDecided,
    export_runs,
    get_next_queued_call,
    import_runs,
    label_queued_call,
)
from sayso.gate.learning._examples import load_live_examples, load_training_examples
from sayso.gate.learning.import_export import ImportResult
from sayso.gate.learning.status import status
from sayso.guard import Policy, read_runs, write_runs
from tests.support.learning_agent import make_recorded_runs, pay


def test_import_runs_certifies_guard_on_holdout_set(open_harness, store_location):
    harness, runs = open_harness(store_location), make_recorded_runs(600)
    assert import_runs(harness.loop.repository, runs, by="ana") == ImportResult(600, 600, 0)
    assert import_runs(harness.loop.repository, runs, by="ana") == ImportResult(0, 0, 0)
    training_count = len(load_training_examples(harness.store, "default"))
    harness.loop.learn()
    assert 95 <= status(harness.store).certificate.scopes[0].threads <= 600 - training_count
    assert harness.propose_until(asked=False)
    assert harness.loop.withdraw_labels("ana") == 600
    assert status(harness.store).certificate is None


def test_import_runs_with_queue_keeps_holdout_until_queue_is_empty(open_harness, store_location):
    harness, runs = open_harness(store_location), make_recorded_runs(60, labelled=False)
    repository = harness.loop.repository
    assert import_runs(repository, runs, by="ana", queue=40) == ImportResult(40, 0, 40)
    for _ in range(39):
        queued_call = get_next_queued_call(repository)
        label_queued_call(repository, queued_call, True, by="bo")
    with pytest.raises(AlreadyDecided):
        label_queued_call(repository, queued_call, False, by="cy")
    harness.loop.learn()
    assert status(harness.store).labels < 39
    assert "1 imported call" in str(status(harness.store))
    label_queued_call(repository, get_next_queued_call(repository), None, by="bo")
    harness.loop.learn()
    assert status(harness.store).labels == 39
    assert get_next_queued_call(repository) is None


def test_export_runs_round_trip_keeps_every_example(tmp_path):
    parallel_calls = [call("pay", account="A", amount="1"), call("pay", account="B", amount=2)]
    model = ScriptedModel([parallel_calls, call("pay", account="C", amount=3), "Done."])
    with Agent(model, [pay], store=":memory:", learn=False) as agent:
        first, second = agent.send("t", "Pay A, B and C").pending
        agent.edit(first.id, {"account": "Z", "amount": 9}, by="ana")
        agent.approve(agent.reject(second.id, by="ana").pending[0].id, by="ana")
        write_runs(export_runs(agent.learner.loop.repository), tmp_path / "runs.jsonl")
        expected = load_live_examples(agent.store, "default")
    exported = [example for run in read_runs(tmp_path / "runs.jsonl") for example in run.examples()]
    assert len(exported) == len(expected) == 4
    assert all(example in exported for example in expected)


def test_export_runs_masks_secrets_of_imported_and_live_calls(open_harness):
    harness = open_harness(policy=Policy(tools={"pay": {"secret": ["account"]}}))
    runs = [run for run in make_recorded_runs(5) if run.labels["c1"]]
    import_runs(harness.loop.repository, runs, by="ana")
    harness.agent.approve(harness.propose_call().pending[0].id, by="ana")
    exported = list(export_runs(harness.loop.repository))
    assert len(exported) == len(runs) + 1
    assert "ACC-" not in repr(exported)
