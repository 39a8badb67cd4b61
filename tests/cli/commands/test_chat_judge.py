"""The judge against OpenAI- and Anthropic-compatible servers, over real HTTP."""

import json
from contextlib import closing
from importlib.util import find_spec

import pytest

from sayso.agent.models import load_model
from sayso.gate import Gate, status
from sayso.guard import Policy
from tests.conftest import require_dependency
from tests.support.judges import get_verdict
from tests.support.provider_server import ProviderServer, ScriptedReply

ANSWER = json.dumps({"reason": "It matches\x1b[2J the [bold]order.", "probability": 0.83})
REFUND = ScriptedReply(tool="refund", pieces=('{"order": "R1", "to": "AC-1", "amount": 12}',))


@pytest.fixture(params=["openai", "anthropic"])
def api(request):
    require_dependency(f"langchain_{request.param}", find_spec(f"langchain_{request.param}"))
    return request.param


@pytest.fixture
def structured_reply(api):
    is_text = api == "openai"
    return ScriptedReply(ANSWER) if is_text else ScriptedReply(tool="Judgement", pieces=(ANSWER,))


@pytest.fixture
def build_gate(api, provider, request):
    def build(judge=None, **policy):
        _, spec, _, url = provider.flags(api)
        tools, judge = {"ping": {"type": "object"}}, judge or load_model(spec, url)
        gate = Gate(tools, judge=judge, policy=Policy(**policy), store=":memory:", learn=False)
        request.addfinalizer(gate.close)
        return gate

    return build


def check_ping(gate):
    return get_verdict(gate, gate.check_call("t", "ping", {}))


def test_gate_judge_name_reads_structured_reply_and_tokens(
    api, provider, build_gate, structured_reply, monkeypatch
):
    monkeypatch.setenv(f"{api.upper()}_BASE_URL", provider.flags(api)[-1])
    monkeypatch.setenv(f"{api.upper()}_API_KEY", "made-up")
    provider.script = [structured_reply]
    reading = check_ping(build_gate(f"{api}:small", guidance="Pings are fine.")).evidence.judge
    assert (reading.probability, reading.input_tokens, reading.output_tokens) == (0.83, 100, 10)
    (request,) = provider.requests
    assert "Pings are fine." in str(request.get("system") or request["messages"][0])
    assert "timeout" not in request


def test_check_call_server_without_structured_output_uses_json_text(provider, build_gate):
    provider.script = [400, ScriptedReply(f"```json\n{ANSWER}\n```")]
    gate = build_gate()
    assert [check_ping(gate).evidence.judge.probability for _ in range(2)] == [0.83, 0.83]
    is_structured = [bool({"tools", "response_format"} & r.keys()) for r in provider.requests]
    assert is_structured == [True, False, False]


def test_check_call_invalid_reply_retries_and_sums_tokens(provider, build_gate, structured_reply):
    provider.script = [ScriptedReply("Probably."), structured_reply]
    assert check_ping(build_gate()).evidence.judge.input_tokens == 200


@pytest.mark.parametrize(
    ("reply", "expected_cause"),
    [
        (401, "refused the key (401)"),
        (500, "server failed (500)"),
        (ScriptedReply("Probably."), "no valid answer in 3 tries"),
        (ScriptedReply(ANSWER, cut="length"), "no reading"),
    ],
)
def test_check_call_failing_server_asks(provider, build_gate, reply, expected_cause):
    provider.script = [reply]
    verdict = check_ping(gate := build_gate())
    assert verdict.route == "ask"
    assert expected_cause in verdict.evidence.failures[0]
    assert status(gate.store).judge_usage.failures == 1


def test_check_call_silent_server_times_out_and_asks(provider, build_gate):
    provider.script = [ScriptedReply(ANSWER, pause=60)]
    verdict = check_ping(build_gate(judge_timeout_seconds=0.1))
    assert verdict.route == "ask"
    assert "did not answer" in verdict.evidence.failures[0]


@pytest.mark.filterwarnings("ignore:The class `OpenAIClassifier` is in beta")
@pytest.mark.parametrize("image", ["cat.png", {"type": "image_url", "image_url": "cat.png"}])
def test_gate_decision_model_receives_whole_call(provider, image):
    require_dependency("langchain_openai", find_spec("langchain_openai"))
    from langchain_openai.decisions import OpenAIClassifier

    provider.script = [ScriptedReply("0.83")]
    judge = OpenAIClassifier(model="small", base_url=provider.url, api_key="made-up")
    with Gate({"post": {"type": "object"}}, judge=judge, store=":memory:", learn=False) as gate:
        reading = get_verdict(gate, gate.check_call("t", "post", {"image": image})).evidence.judge
    assert (reading.probability, reading.input_tokens) == (0.83, 100)
    assert "cat.png" in str(provider.requests[0]["input"]).partition("value_sources")[0]


def test_chat_judge_on_model_server_shows_escaped_reading(
    run_sayso, api, provider, structured_reply
):
    provider.script = [REFUND, structured_reply]
    flags = [*provider.flags(api), "--judge", f"{api}:tiny", "--scenario", "refunds"]
    output = run_sayso("chat", *flags, "--store", "a.db", "--thread", "t", stdin="Refund R1\n").out
    assert provider.requests[1]["model"] == "tiny"
    timeline = run_sayso("audit", "show", "t", "--store", "a.db").out
    for text in (output, timeline):
        assert r"It matches\x1b[2J the [bold]order." in text
    assert "used 1 call and 110 tokens" in run_sayso("guard", "status", "--store", "a.db").out


def test_chat_judge_base_url_selects_other_server(run_sayso, provider):
    provider.script = [REFUND]
    with closing(ProviderServer()) as judge_server:
        judge_server.script = [ScriptedReply(ANSWER)]
        flags = [*provider.flags(), "--judge", "tiny", "--judge-base-url", judge_server.url]
        run_sayso("chat", *flags, "--scenario", "refunds", stdin="Refund R1\n")
    assert [request["model"] for request in judge_server.requests] == ["tiny"]


@pytest.mark.parametrize(
    ("flags", "expected_error"),
    [
        (["--scenario", "refunds", "--judge", "tiny"], "--judge: write the model as provider:name"),
        (["--scenario", "refunds", "--judge-base-url", "http://127.0.0.1"], "needs --judge"),
        (["--app", "desk.py", "--judge", "openai:tiny"], "leave out --judge"),
    ],
)
def test_chat_invalid_judge_options_exit_with_cause(run_sayso, flags, expected_error):
    assert expected_error in run_sayso("chat", *flags, exit_code=2).err
