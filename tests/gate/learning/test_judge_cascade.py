"""The judge beside a scorer, on a live agent."""

from dataclasses import replace

import pytest

from sayso.gate import import_runs, status
from sayso.gate.learning._examples import load_training_examples
from sayso.guard import Guard, InputError, JudgeReply
from tests.support.judges import RecordingJudge
from tests.support.learning_agent import (
    PaymentAgentHarness,
    fit_certified_guard,
    make_recorded_runs,
)


def test_pending_before_any_label_is_ordered_and_escalated_by_judge():
    probabilities = iter([0.99, 0.02, 0.7])
    harness = PaymentAgentHarness(judge=RecordingJudge(lambda _: JudgeReply(next(probabilities))))
    threads = [harness.propose_call().thread for _ in range(3)]
    queue = [(threads.index(review.thread), review.route) for review in harness.agent.pending()]
    assert queue == [(1, "escalate"), (2, "ask"), (0, "ask")]


def test_send_with_certified_scorer_skips_judge_and_counts_saving():
    harness = PaymentAgentHarness(guard=fit_certified_guard(), judge=(judge := RecordingJudge()))
    turn = harness.propose_until(asked=False)
    usage = status(harness.store).judge_usage
    assert harness.get_verdict_record(turn).verdict.evidence.judge is None
    assert usage.saved_calls == harness.thread_count - len(judge.requests) > 0


def test_send_guard_installed_while_judge_runs_scores_with_that_guard():
    def install_guard(request):
        harness.loop.install(fit_certified_guard())
        return JudgeReply(0.9)

    harness = PaymentAgentHarness(judge=RecordingJudge(install_guard))
    verdict = harness.get_verdict_record(turn := harness.propose_call()).verdict
    assert verdict.guard == fit_certified_guard().version
    assert verdict.evidence.judge.probability == 0.9
    assert harness.agent.replay(turn.thread).matches


def test_fit_on_runs_with_judge_signal_ignores_it():
    runs = make_recorded_runs(30)
    judged_runs = [replace(r, signals={"c1": {"judge": float(r.labels["c1"])}}) for r in runs]
    assert Guard.fit(judged_runs).version == Guard.fit(runs).version
    harness = PaymentAgentHarness()
    import_runs(harness.loop.repository, judged_runs, by="ana")
    examples = load_training_examples(harness.store, "default")
    assert {len(example.case.signals) for example in examples} == {0}


def test_agent_with_judge_and_signal_of_that_name_raises():
    class NamedSignal:
        name, read = "judge", len

    with pytest.raises(InputError, match='no signal may be named "judge"'):
        PaymentAgentHarness(judge=RecordingJudge(), signals=[NamedSignal()])
