from dataclasses import replace

import pytest

from sayso.guard import Policy, Rule
from sayso.guard._learning.history import Probe
from sayso.guard._learning.state import LearningState
from tests.support.synthetic_history import SyntheticHistory

SURE, UNSURE = 9.0, 2.0
"""Scores of calls that act at a shift of 0, and only at a shift of 2."""


def add_calls(history, count, scores=(SURE,), *, wrong_scores=(), round_interval=10, **options):
    """Add `count` threads that cycle through `scores`, and return their samples."""
    for index in range(count):
        score, thread = scores[index % len(scores)], str(history.get_last_sample_id())
        history.add_call(thread, score, score not in wrong_scores, **options)
        if (index + 1) % round_interval == 0:
            history.run_round()
    return history.samples[len(history.samples) - count :]


def make_history(call_count=0, scores=(SURE,), *, shift=0, judge=None):
    history = SyntheticHistory(lambda _: shift)
    history.judge = judge
    add_calls(history, call_count, scores)
    return history


def count_acts(samples):
    return sum(sample.base_route == "act" for sample in samples)


def count_calls_before_first_act(samples):
    return [sample.base_route for sample in samples].index("act")


def get_active_shift(history):
    return history.shift_by_version[history.state.guard]


def test_trial_across_refits_certifies_on_evidence_of_all_fits():
    history = make_history(150)
    assert len(history.shift_by_version) >= 4
    assert history.state.certificate.scopes[0].calls == 110


def test_trial_label_backlog_fits_and_certifies_in_one_round():
    history = make_history()
    add_calls(history, 300, round_interval=300)
    assert history.state.certificate.scopes[0].threads == 149


def test_trial_many_pending_reviews_block_certificate():
    history = make_history(40)
    for index in range(300):
        sample = history.add_call(f"t{index}", SURE, True)
        if index % 2:
            history.samples[-1] = replace(sample, allowed=None, is_pending=True)
    history.run_round()
    assert history.state.certificate is None
    assert history.state.trial.progress.waiting == 150


def test_trial_early_mistakes_are_left_behind_by_later_start():
    history = make_history(30)
    add_calls(history, 30, wrong_scores=(SURE,))
    add_calls(history, 260)
    assert history.state.certificate.scopes[0].wrong == 0


def test_trial_progress_predicts_answers_until_certificate():
    history = make_history(130, (SURE, UNSURE))
    predicted_count = history.state.trial.progress.answers
    samples = add_calls(history, 200, (SURE, UNSURE), round_interval=2)
    assert count_calls_before_first_act(samples) == pytest.approx(predicted_count, abs=6)


@pytest.mark.parametrize(("has_turns", "expected"), [(True, True), (False, False)])
def test_trial_single_thread_is_certified_only_over_many_turns(has_turns, expected):
    history = make_history()
    for index in range(400):
        history.add_call("thread", SURE, True, turn=str(index * has_turns))
        if index % 20 == 19:
            history.run_round()
    assert (history.state.certificate is not None) is expected


def test_refit_with_more_coverage_takes_over_without_extra_spot_checks():
    history = make_history(300, (SURE, UNSURE))
    history.get_shift = lambda _: 2
    samples = add_calls(history, 300, (SURE, UNSURE))
    assert get_active_shift(history) == 2
    assert {sample.check_rate for sample in samples} == {0.05}


def test_refit_that_adds_wrong_acts_never_takes_over():
    scores = (*[SURE] * 7, UNSURE)
    history = make_history(200, scores)
    history.get_shift = lambda _: 2
    add_calls(history, 800, scores, wrong_scores=(UNSURE,))
    assert history.state.trial.failures > 0
    assert get_active_shift(history) == 0
    assert history.state.certificate is not None


def test_refit_with_unanswered_added_calls_does_not_take_over():
    scores = (SURE, SURE, UNSURE)
    history = make_history(250, scores)
    history.get_shift = lambda _: 2
    history.state = history.state.model_copy(update={"refit_at": 0})
    history.run_round()
    for sample in add_calls(history, 210, scores, round_interval=1000):
        history.samples[sample.id - 1] = replace(sample, allowed=None)
    history.run_round()
    assert get_active_shift(history) == 0


def test_refit_with_much_less_coverage_does_not_take_over():
    history = make_history(150, (SURE, UNSURE), shift=2)
    history.get_shift = lambda _: 0
    history.state = history.state.model_copy(update={"refit_at": 0})
    add_calls(history, 240, (SURE, UNSURE))
    assert history.state.trial.costlier
    assert get_active_shift(history) == 2


def test_new_agent_model_is_asked_until_short_retest_passes():
    history = make_history(150)
    history.model = "newer"
    assert count_calls_before_first_act(add_calls(history, 60, round_interval=1)) == 34


def test_new_agent_model_with_wrong_calls_never_acts():
    history = make_history(150)
    history.model = "newer"
    assert count_acts(add_calls(history, 300, (9.5, *[SURE] * 7), wrong_scores=(9.5,))) == 0


def test_reworded_tools_share_one_short_retest():
    history, tools = make_history(), ("pay", "refund")
    for digest, call_count in (("old", 150), ("new", 36)):
        history.tool_digests = dict.fromkeys(tools, digest)
        for index in range(call_count):
            add_calls(history, 1, tool=tools[index % 2], round_interval=1)
    assert count_calls_before_first_act(history.samples[150:]) == 34
    assert count_acts(history.samples[-2:]) == 2


def test_tighter_limit_needs_new_trial():
    history = make_history(150)
    history.policy = Policy(wrong_act_limit=0.02)
    assert count_calls_before_first_act(add_calls(history, 250)) > 150


def test_added_rule_keeps_certificate():
    history = make_history(150)
    history.policy = Policy(rules=[Rule(tool="other", action="ask")])
    assert count_acts(add_calls(history, 30)) == 30


def test_tool_with_unchecked_argument_is_left_out_of_certificate():
    history = make_history()
    history.unchecked_arguments = {"pay": ("amount",)}
    for tool in ["pay", "refund"] * 15:
        add_calls(history, 5, tool=tool, round_interval=5)
    assert history.state.certificate.tools == ("refund",)


def test_judge_trial_starts_at_first_call():
    samples = make_history(120, (UNSURE,), judge="j").samples
    assert count_calls_before_first_act(samples) == 110


def test_judge_with_low_readings_is_calibrated_by_answers():
    history = make_history(judge="j")
    assert count_acts(add_calls(history, 200, (UNSURE,), reading=0.8)) > 0


def test_certified_judge_acts_only_once_scorer_is_fitted():
    history = make_history(judge="j")
    history.policy = Policy(costs={"wrong": 8})
    samples = add_calls(history, 40, (-0.1,), round_interval=1)
    assert count_calls_before_first_act(samples) == 30


def test_new_judge_starts_new_trial():
    history = make_history(120, (UNSURE,), judge="j")
    history.judge = "other"
    assert count_calls_before_first_act(add_calls(history, 120, (UNSURE,))) == 110


@pytest.mark.parametrize(
    ("probes", "expected"),
    [
        ([Probe("to", 0.01)] * 9 + [Probe("amount", 0.99)] * 2, ("amount",)),
        ([], ()),
        (None, ()),
    ],
)
def test_judge_that_has_not_told_right_from_wrong_never_acts(probes, expected):
    history = make_history(judge="j")
    history.probes = probes
    assert count_acts(add_calls(history, 200, (UNSURE,))) == 0
    assert history.state.judge.unproven_tools == {"tool": expected}


def test_recorded_judge_that_caught_real_refusals_acts():
    history = make_history(judge="j")
    history.probes = None
    add_calls(history, 3, (UNSURE,), wrong_scores=(UNSURE,), reading=0.02)
    assert count_acts(add_calls(history, 130, (UNSURE,))) > 0


def test_scorer_behind_certified_judge_takes_over_without_extra_spot_checks():
    history = make_history(300, (SURE, UNSURE), judge="j")
    assert [sample.judge_probability for sample in history.samples[-2:]] == [None, 0.99]
    assert {sample.check_rate for sample in history.samples[110:]} == {0.05}


def test_scorer_behind_judge_stops_acting_when_judge_is_removed():
    history = make_history(300, (SURE, UNSURE), judge="j")
    history.judge = None
    assert count_acts(add_calls(history, 20, (SURE, UNSURE))) == 0


def test_scorer_behind_judge_may_not_act_without_that_judges_certificate():
    state = make_history(300, (SURE, UNSURE), judge="j").state
    state = state.model_copy(update={"judge": None})
    assert state.get_permission("tool", "", Policy(), tool_digest=None, judge="j").threshold is None


def test_monitor_wrong_acts_of_judge_withdraw_its_certificate():
    history = make_history(120, (UNSURE,), judge="j")
    for sample in add_calls(history, 30, (UNSURE,)):
        history.samples[sample.id - 1] = replace(sample, is_flagged=sample.allowed is None)
    history.run_round()
    assert "flagged" in history.state.judge.withdrawn
    assert count_acts(add_calls(history, 60, (UNSURE,))) == 0


def test_monitor_after_refit_counts_acts_of_predecessor():
    history = make_history(300, (SURE, UNSURE))
    version, acts = history.state.guard, [s for s in history.samples if s.allowed is None]
    add_calls(history, 200, (SURE, UNSURE))
    assert history.state.guard != version
    for sample in acts[-10:]:
        history.samples[sample.id - 1] = replace(sample, is_flagged=True)
    history.run_round()
    assert "flagged" in history.state.withdrawn


def test_monitor_late_flag_is_suspicious_until_later_checks_pass():
    history = make_history(150)

    def add_spot_checks(count):
        for sample in add_calls(history, count, round_interval=1000):
            history.samples[sample.id - 1] = replace(sample, allowed=True)

    add_spot_checks(60)
    history.samples[-60] = replace(
        history.samples[-60], allowed=None, is_flagged=True, flagged_after_id=len(history.samples)
    )
    history.run_round()
    assert history.state.suspicious
    add_spot_checks(20)
    history.run_round()
    assert not history.state.suspicious
    assert history.state.certificate


def test_state_of_format_1_keeps_guard_and_drops_trial():
    body = """{"format": 1, "guard": "g", "certificate": null, "withdrawn": null, "pinned": true,
        "watched": 7, "suspicious": false, "boost": 0.5, "refit_at": 90, "budget": 0.4,
        "trial": {"guard": "h", "since": 3, "stake": 0.9, "terms": "t", "tools": [],
                  "definitions": {}, "models": []}}"""
    expected = LearningState(guard="g", pinned=True, watched=7, refit_at=90)
    assert LearningState.model_validate_json(body) == expected
