"""`sayso chat` against a model's server, over real HTTP."""

import json
import sys
from importlib.util import find_spec

import pytest

from sayso.agent import Queue, Store
from tests.conftest import require_dependency
from tests.support.provider_server import ScriptedReply

REFUND_CHUNKS = ('{"order": "R1", "to": "AC-1", "amount": 12', "50}")
SCENARIO_FLAGS = ("--scenario", "refunds", "--store", "refunds.db")


def require_module(name):
    require_dependency(name, find_spec(name))


@pytest.fixture(params=["openai", "anthropic"])
def flags(request, provider):
    require_module(f"langchain_{request.param}")
    return provider.flags(request.param)


def list_pending_amounts():
    with Store("refunds.db") as store:
        return [review.args["amount"] for review in Queue(store).pending()]


def test_chat_with_base_url_sends_only_sayso_api_key(run_sayso, provider, flags, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "made-up-secret")
    provider.script = [ScriptedReply("Hello there, how can I help?")]
    assert "Hello there, how can I help?\n" in run_sayso("chat", *flags, stdin="hi\n").out
    monkeypatch.setenv("SAYSO_API_KEY", "for-this-server")
    run_sayso("chat", *flags, stdin="hi\n")
    assert "made-up-secret" not in "".join(provider.headers)
    assert "for-this-server" in provider.headers[1]


def test_chat_model_name_with_colon_is_sent_unchanged(run_sayso, provider):
    provider.script = [ScriptedReply("Hello.")]
    run_sayso("chat", "--model", "qwen3:8b", "--base-url", provider.url, stdin="hi\n")
    assert provider.requests[0]["model"] == "qwen3:8b"


def test_chat_transient_http_error_retries_silently(run_sayso, provider, flags):
    provider.script = [429, 500, ScriptedReply("Here I am.")]
    result = run_sayso("chat", *flags, stdin="hi\n")
    assert "Here I am." in result.out
    assert "429" not in result.err


@pytest.mark.parametrize(
    ("status", "expected"), [(429, "limiting requests"), (500, "server failed")]
)
def test_chat_persistent_http_error_prints_one_line_and_keeps_thread(
    run_sayso, provider, flags, status, expected
):
    provider.script = [ScriptedReply("One."), status, status, status, ScriptedReply("Two.")]
    result = run_sayso("chat", *flags, stdin="first\nsecond\n/retry\n", exit_code=1)
    assert f"{expected} ({status}): not now. The conversation is kept" in result.err.splitlines()[0]
    assert "Two." in result.out
    history = json.dumps(provider.requests[-1]["messages"])
    assert [history.count(text) for text in ("first", "One.", "second")] == [1, 1, 1]


def test_chat_http_401_names_key_variable(run_sayso, provider):
    provider.script = [401]
    assert "SAYSO_API_KEY" in run_sayso("chat", *provider.flags(), stdin="hi\n", exit_code=1).err


def test_chat_refused_connection_prints_one_line(run_sayso, provider):
    provider.close()
    first_line = run_sayso("chat", *provider.flags(), stdin="hi\n", exit_code=1).err.splitlines()[0]
    assert "connection to the model's server failed" in first_line
    assert "refused" in first_line


@pytest.mark.parametrize("cut", ["close", "drop", "length"])
def test_chat_stream_truncated_in_arguments_proposes_only_complete_call(
    run_sayso, provider, flags, cut
):
    provider.script = [
        ScriptedReply("On it.", "refund", REFUND_CHUNKS, cut),
        ScriptedReply("On it.", "refund", REFUND_CHUNKS),
    ]
    run_sayso("chat", *flags, *SCENARIO_FLAGS, stdin="refund it\n")
    assert list_pending_amounts() == [1250]


def test_chat_always_truncated_stream_proposes_nothing(run_sayso, provider):
    provider.script = [ScriptedReply("On it.", "refund", REFUND_CHUNKS, "close")]
    result = run_sayso("chat", *provider.flags(), *SCENARIO_FLAGS, stdin="refund it\n", exit_code=1)
    assert "The reply broke off" in result.out
    assert "cut short" in result.err
    assert list_pending_amounts() == []


def test_chat_corpus_search_runs_without_review(run_sayso, provider, tmp_path):
    (tmp_path / "notes.txt").write_text("The spare key is under the blue pot.")
    provider.script = [
        ScriptedReply("", "search_documents", ('{"query": "spare key"}',)),
        ScriptedReply("Found."),
    ]
    result = run_sayso("chat", *provider.flags(), "--corpus", "notes.txt", stdin="where is it?\n")
    assert "allowed by a rule" in result.out
    assert "blue pot" in provider.requests[-1]["messages"][-1]["content"]


def test_chat_hung_provider_times_out_and_retry_continues(run_sayso, provider, flags):
    provider.script = [ScriptedReply("Let me", cut="hang")]
    result = run_sayso(
        "chat", *flags, "--model-timeout", "1", "--thread", "t", stdin="hi\n", exit_code=1
    )
    assert "did not answer in time: no output for 1 s" in result.err
    provider.script = [ScriptedReply("Back again.")]
    assert "Back again." in run_sayso("chat", *flags, "--thread", "t", stdin="/retry\n").out


def test_chat_empty_or_truncated_reply_is_described(run_sayso, provider, flags):
    provider.script = [ScriptedReply(""), ScriptedReply("One two", cut="length")]
    output = run_sayso("chat", *flags, stdin="first\nsecond\n").out
    assert "The model's reply was empty." in output
    assert "One two\n" in output
    assert "it reached the token limit" in output


def test_chat_ctrl_c_during_hung_reply_returns_to_prompt(start_terminal, provider):
    provider.script = [ScriptedReply("On and on.", cut="hang"), ScriptedReply("Still here.")]
    chat = start_terminal("chat", *provider.flags()).expect_text(">").send_keys("hi\r")
    chat.expect_text("On and on.").send_keys("\x03").expect_text("Stopped.")
    chat.expect_text(">").send_keys("again\r").expect_text("Still here.").expect_text(
        ">"
    ).send_keys("\x04")
    assert chat.wait_for_exit() == 0
    assert "Error" not in chat.output


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--model", "openai:small"], "set OPENAI_API_KEY"),
        (["--model", "small"], "provider:name"),
        (["--model", "opnai:small"], "Supported model providers"),
        (["--model", "small", "--base-url", "localhost:8000"], "http://"),
        (["--base-url", "http://localhost:8000"], "needs --model"),
        (["--app", "my.py", "--model", "openai:small"], "leave out --model"),
        (["--scenario", "refund"], 'did you mean "refunds"'),
        ([], "--scenario refunds"),
    ],
)
def test_chat_invalid_options_print_one_line_and_create_no_file(
    run_sayso, tmp_path, args, expected
):
    (line,) = run_sayso("chat", *args, exit_code=2).err.splitlines()
    assert expected in line
    assert not list(tmp_path.iterdir())


def test_chat_missing_anthropic_key_fails_at_startup(run_sayso, monkeypatch, tmp_path):
    require_module("langchain_anthropic")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (
        "set ANTHROPIC_API_KEY" in run_sayso("chat", "--model", "anthropic:small", exit_code=2).err
    )


def test_chat_missing_extra_prints_install_command(run_sayso, monkeypatch):
    from langchain.chat_models.base import _get_chat_model_creator

    _get_chat_model_creator.cache_clear()
    monkeypatch.setitem(sys.modules, "langchain_openai", None)
    assert (
        'pip install ".[openai]"' in run_sayso("chat", "--model", "openai:small", exit_code=2).err
    )


def test_chat_mcp_tool_runs_after_approval(run_sayso, provider, tmp_path):
    require_module("fastmcp")
    (tmp_path / "server.py").write_text(
        "from fastmcp import FastMCP\n"
        "server = FastMCP('sums')\n"
        "@server.tool\n"
        "def double(n: int) -> str: return f'twice is {2 * n}'\n"
        "server.run()\n"
    )
    servers = {"sums": {"command": sys.executable, "args": [str(tmp_path / "server.py")]}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    provider.script = [ScriptedReply("", "double", ('{"n": 21}',)), ScriptedReply("Done.")]
    output = run_sayso(
        "chat", *provider.flags(), "--mcp", "mcp.json", stdin="double 21\napprove\n"
    ).out
    assert output.index("▌ Ask") < output.index("twice is 42")
