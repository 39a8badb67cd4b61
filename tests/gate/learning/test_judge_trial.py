"""The judge's trial through a real agent and store."""

import pytest

from sayso.agent import audit
from sayso.gate.learning.status import status
from sayso.guard import JudgeReply, Policy
from tests.support.judges import RecordingJudge

# A limit of 12.5% shortens the trial to about 25 threads.
POLICY = Policy(costs={"wrong": 8}, spot_check_rate=1e-12)


def make_judge(*checked_arguments, version="1"):
    """Return a judge that approves a call if the request has each of `checked_arguments`."""

    def respond(request):
        words = request.case.before[0].text.split()
        is_right = all(str(request.case.call.args[name]) in words for name in checked_arguments)
        return JudgeReply(0.8 if is_right else 0.05, "Compared with the request.")

    return RecordingJudge(respond, version)


def approve_good_calls(harness, count):
    for _ in range(count):
        for review in harness.propose_call().pending:
            harness.agent.approve(review.id, by="ana")
    harness.agent.learner.learn()


@pytest.fixture
def open_judged_harness(open_harness):
    """A factory of harnesses that have run one round on 30 approved calls."""

    def open_judged_harness(judge, *args):
        harness = open_harness(*args, judge=judge, policy=POLICY)
        approve_good_calls(harness, 30)
        return harness

    return open_judged_harness


def test_certified_judge_acts_and_audit_reproduces_route(open_judged_harness, store_location):
    harness = open_judged_harness(make_judge("account", "amount"), store_location)
    turn = harness.propose_call()
    verdict = harness.get_verdict_record(turn).verdict
    assert verdict.route == "act"
    assert verdict.p_allow > verdict.evidence.judge.probability
    assert harness.propose_call(good=False).pending[0].route == "escalate"
    assert audit.replay(harness.store, turn.thread).matches
    assert audit.whatif(harness.store).changes == ()
    step = next(step for step in harness.agent.history(turn.thread) if step.kind == "verdict")
    fork = audit.fork(harness.store, turn.thread, step.id - 1)
    assert harness.get_verdict_record(fork).verdict == verdict
    assert [tool.judge_threshold for tool in status(harness.store).tools] == [0.875, None]


def test_judge_that_ignores_amount_is_not_certified_and_status_names_argument(open_judged_harness):
    harness = open_judged_harness(make_judge("account"))
    assert harness.propose_call().pending
    assert "The judge cannot check `amount` of pay" in str(status(harness.store))


def fail_with_api_key(_request):
    raise RuntimeError("401 for api_key=tok_8841")


def test_status_judge_that_always_fails_reports_failures_as_cause(open_judged_harness):
    harness = open_judged_harness(RecordingJudge(fail_with_api_key))
    assert "every request to it has failed" in status(harness.store).missing


def test_judge_error_with_credential_is_masked_in_verdict(open_harness):
    harness = open_harness(judge=RecordingJudge(fail_with_api_key))
    (failure,) = harness.get_verdict_record(harness.propose_call()).verdict.evidence.failures
    assert failure.endswith("RuntimeError: 401 for api_key=[secret]")


def test_new_judge_version_is_asked_and_status_reports_its_trial(open_judged_harness, open_harness):
    store = open_judged_harness(make_judge("account", "amount")).store
    judge = make_judge("account", "amount", version="2")
    harness = open_harness(store, seed=1, judge=judge, policy=POLICY)
    assert harness.propose_call().pending
    assert status(store).missing.startswith("The judge is on trial")


def test_withdraw_labels_withdraws_judge_certificate(open_judged_harness):
    harness = open_judged_harness(make_judge("account", "amount"))
    harness.loop.withdraw_labels("ana")
    assert status(harness.store).judge.certificate is None
    assert "labels by ana" in harness.propose_call().pending[0].why


def test_certified_judge_failure_or_long_call_asks(open_judged_harness):
    harness = open_judged_harness(judge := make_judge("account", "amount"))
    assert not harness.propose_call().pending
    account = "ACC-" + "1" * 16_000
    long_request = f"Pay 50 to account {account}", {"account": account, "amount": 50}
    assert harness.propose_call(request=long_request).pending[0].route == "ask"
    judge.respond = lambda request: JudgeReply(2.0)
    assert harness.propose_call().pending[0].route == "ask"


def test_withdrawal_while_certified_judge_reads_call_asks(open_judged_harness):
    harness = open_judged_harness(judge := make_judge("account", "amount"))

    def withdraw_labels_and_approve(request):
        harness.loop.withdraw_labels("ana")
        return JudgeReply(0.8)

    judge.respond = withdraw_labels_and_approve
    assert harness.get_verdict_record(harness.propose_call()).verdict.route == "ask"
