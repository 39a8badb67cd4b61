import json
import subprocess
import sys
import threading

import pytest

from sayso.gate import Gate, status
from sayso.gate.learning._judge_runner import MAX_OVERDUE_REQUESTS
from sayso.guard import InputError, JudgeError, JudgeReply, Policy, Rule
from tests.support.judges import RecordingJudge, build_judge_model, get_verdict

HISTORY = [{"role": "user", "content": "Pay acme 5."}]


def pay(to: str, amount: float, password: str = "") -> str:
    """Pay a supplier."""
    return "Paid."


@pytest.fixture
def build_gate(request):
    def build(judge, store=":memory:", **policy):
        gate = Gate([pay], judge=judge, store=store, policy=Policy(**policy), learn=False)
        request.addfinalizer(gate.close)
        return gate

    return build


def check_payment(gate, thread="t", messages=HISTORY, **args):
    return gate.check_call(thread, "pay", {"to": "acme", "amount": 5} | args, messages=messages)


def raise_error(error):
    raise error


def test_check_call_passes_context_and_stores_reading(build_gate):
    gate = build_gate(judge := RecordingJudge(), guidance="Acme is trusted.")
    reading = get_verdict(gate, check_payment(gate)).evidence.judge
    (request,) = judge.requests
    assert request.tool_description == "Pay a supplier."
    assert request.guidance == "Acme is trusted."
    assert [source.origin for source in request.sources] == ["user", "user"]
    assert (reading.probability, reading.reason) == (0.9, "It matches.")


def test_check_call_secret_argument_is_not_sent(build_gate):
    gate = build_gate(model := build_judge_model())
    check_payment(gate, messages=[{"role": "user", "content": "Use tulip."}], password="tulip")
    assert json.loads(model.prompts[0][1].text)["request"] == "Use [secret 1]."
    assert "tulip" not in str(model.prompts)


def test_reading_version_changes_with_judge_and_guidance_only(build_gate):
    def get_version(judge_version="1", **policy):
        gate = build_gate(RecordingJudge(version=judge_version), **policy)
        return get_verdict(gate, check_payment(gate)).evidence.judge.judge

    assert get_version(spot_check_rate=0.5) == get_version()
    assert len({get_version(), get_version("2"), get_version(guidance="Be strict.")}) == 3


@pytest.mark.parametrize(
    ("respond", "expected_cause"),
    [
        (lambda _: raise_error(JudgeError("no quota")), "no quota"),
        (lambda _: raise_error(SystemExit("stop")), "SystemExit: stop"),
        (lambda _: 1.0, "must return a `JudgeReply`; got float"),
        (lambda _: JudgeReply(1.5), "probability"),
        (lambda _: JudgeReply(float("nan")), "probability"),
    ],
)
def test_check_call_judge_failure_asks(build_gate, respond, expected_cause):
    gate = build_gate(RecordingJudge(respond))
    verdict = get_verdict(gate, check_payment(gate))
    assert verdict.route == "ask"
    assert verdict.evidence.judge is None
    assert expected_cause in verdict.evidence.failures[0]


def test_check_call_long_reason_is_stored_as_one_short_line(build_gate):
    gate = build_gate(RecordingJudge(lambda _: JudgeReply(0.9, "a\n\nb \ud800" + "x" * 9000)))
    reason = get_verdict(gate, check_payment(gate)).evidence.judge.reason
    assert reason.startswith("a b ?x")
    assert len(reason) == 300


def test_check_call_too_long_for_judge_asks_without_request(build_gate):
    gate = build_gate(judge := RecordingJudge())
    verdict = get_verdict(gate, check_payment(gate, to="acme " * 4000))
    assert "longer than" in verdict.evidence.failures[0]
    assert judge.requests == []


def test_check_call_hanging_judge_has_bounded_threads_and_recovers(build_gate):
    is_released, threads = threading.Event(), []

    def hang(request):
        threads.append(threading.current_thread())
        is_released.wait()
        return JudgeReply(0.9)

    judge = RecordingJudge(hang)
    gate = build_gate(judge, judge_timeout_seconds=0.02)
    verdicts = [get_verdict(gate, check_payment(gate, f"t{index}")) for index in range(12)]
    assert "did not answer in 0.02 s" in verdicts[0].evidence.failures[0]
    assert "timed out and still run" in verdicts[-1].evidence.failures[0]
    assert len(threads) == MAX_OVERDUE_REQUESTS
    assert judge.requests[0].is_cancelled()
    is_released.set()
    for thread in threads:
        thread.join()
    check_payment(gate)
    assert status(gate.store).judge_usage.calls == MAX_OVERDUE_REQUESTS + 1


@pytest.mark.parametrize(("action", "route"), [("allow", "act"), ("block", "block")])
def test_check_call_decided_by_rule_skips_judge(build_gate, action, route):
    gate = build_gate(judge := RecordingJudge(), rules=[Rule(tool="pay", action=action)])
    assert check_payment(gate).route == route
    assert judge.requests == []


def test_check_call_in_cancelled_turn_skips_judge_until_next_message(build_gate):
    gate = build_gate(judge := RecordingJudge())
    gate.check_call("t", "pay", {"to": "acme", "amount": 4}, messages=HISTORY, user="ana")
    gate.cancel("t", by="ana")
    assert check_payment(gate).state == "refused"
    assert len(judge.requests) == 1
    check_payment(gate, messages=[*HISTORY, {"role": "user", "content": "Go on."}])
    assert len(judge.requests) == 2


def test_check_call_repeated_key_asks_judge_once(build_gate):
    gate = build_gate(judge := RecordingJudge())
    for _ in range(2):
        gate.check_call("t", "pay", {"to": "acme", "amount": 5}, idempotency_key="k")
    assert len(judge.requests) == 1


def test_status_counts_calls_failures_and_tokens(build_gate, store_location):
    replies = iter([JudgeReply(0.9, "", 100, 10), JudgeReply(0.9, "", 200, 20)])
    judge = RecordingJudge(lambda _: next(replies, None) or raise_error(JudgeError("bad", 60, 10)))
    gate = build_gate(judge, store_location)
    assert status(gate.store).judge_usage is None
    for index in range(3):
        check_payment(gate, f"t{index}")
    gate.learner.loop.judge.count_skipped_call()
    usage = status(gate.store).judge_usage
    assert (usage.input_tokens, usage.output_tokens) == (360, 40)
    assert (
        "The judge used 3 calls (1 failed) and 400 tokens. "
        "The cascade saved 1 call and about 133 tokens."
    ) in str(status(gate.store))


@pytest.mark.parametrize(
    ("judge", "message"), [(len, "must be a chat model"), ("x", "provider:name")]
)
def test_gate_invalid_judge_raises(build_gate, judge, message):
    with pytest.raises(InputError, match=message):
        build_gate(judge)


def test_gate_with_custom_judge_does_not_import_langchain():
    program = """
import sys
from sayso.gate import Gate
from sayso.guard import JudgeReply

class Judge:
    version = "1"
    def judge_call(self, request):
        return JudgeReply(0.9)

with Gate({"ping": {"type": "object"}}, judge=Judge(), store=":memory:", learn=False) as gate:
    assert gate.queue.detail(gate.check_call("t", "ping", {}).review_id).verdict.evidence.judge
assert "langchain_core" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
