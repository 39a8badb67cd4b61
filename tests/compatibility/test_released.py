"""The files that each release wrote still work. Never regenerate a release's directory."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest

from sayso.agent import audit
from sayso.guard import Certificate, Guard, Policy, read_runs
from sayso.guard.certificate import Scope
from sayso.lm import Infinigram
from tests.compatibility.generate_fixtures import build_agent


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.*.*/")), ids=lambda path: path.name)
def release_directory(request):
    return request.param


@pytest.fixture
def expected(release_directory):
    return json.loads((release_directory / "expected.json").read_text())


def test_released_store_verifies_replays_and_resumes(release_directory, expected, tmp_path):
    (store := tmp_path / "store.db").write_bytes(
        gzip.decompress((release_directory / "store.sqlite.gz").read_bytes())
    )
    with build_agent(store) as agent:
        assert audit.verify(agent.store, expected["head"]).ok
        assert agent.replay("edited").matches
        (review,) = agent.pending()
        assert review.p_allow is not None
        assert agent.approve(review.id, by="bo").reply == "Done."
        assert agent.send("edited", "Pay AC-7 41").pending[0].p_allow is not None


def test_released_bundle_verifies_and_replays(release_directory):
    with audit.Bundle(release_directory / "bundle.zip") as bundle:
        assert audit.verify(bundle).ok
        assert [replay.matches for replay in audit.replay_all(bundle)] == [True] * 8


def test_released_guard_gives_same_scores(release_directory, expected):
    cases = [
        case for run in read_runs(release_directory / "runs.jsonl")[:4] for case in run.cases()
    ]
    assert Guard.open(release_directory / "guard").scorer.p_allow(cases) == pytest.approx(
        expected["p_allow"]
    )


def test_released_index_gives_same_counts(release_directory):
    index = Infinigram.open(release_directory / "index")
    assert index.count("the cat") == 2
    assert index.next_counts("sat on the ")[ord("m")] == 1


def test_released_guard_with_certificate_does_not_act(release_directory):
    runs = read_runs(release_directory / "runs.jsonl")
    tools = tuple({case.call.tool for run in runs for case in run.cases()})
    scope = Scope(tools=tools, limit=0.03, threshold=0, threads=100, calls=100, wrong=0)
    certificate = Certificate(scopes=(scope,), models=("",))
    guard = replace(Guard.open(release_directory / "guard"), certificate=certificate)
    policy = Policy(costs={"wrong": 5})
    verdicts = [v for run in runs for v in guard.evaluate_cases(run.cases(), "", policy)]
    assert any("earlier version" in verdict.why for verdict in verdicts)
    assert all(verdict.route != "act" for verdict in verdicts)
