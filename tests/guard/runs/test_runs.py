import gzip
import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_to_dict,
)

from sayso.guard._message_formats import UNPARSED_KEY, convert_from_langchain
from sayso.guard.conversation import Call, Message
from sayso.guard.errors import InputError
from sayso.guard.runs import read_runs, write_runs

EXPECTED = (
    Message("system", "Be brief."),
    Message("user", "Pay Zoë"),
    Message("assistant", "", (Call("c1", "pay", {"amount": 5}),)),
    Message("tool", "Paid.", (), "c1"),
)
LANGCHAIN = [
    SystemMessage("Be brief."),
    HumanMessage([{"type": "text", "text": "Pay Zoë"}]),
    AIMessage("", tool_calls=[{"id": "c1", "name": "pay", "args": {"amount": 5}}]),
    ToolMessage("Paid.", tool_call_id="c1"),
]


def build_proposal(arguments='{"amount": 5}', call_id="c1"):
    call = {"id": call_id, "type": "function", "function": {"name": "pay", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


OPENAI = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Pay Zoë"}, {"type": "image_url"}]},
    build_proposal(),
    {"role": "tool", "tool_call_id": "c1", "content": "Paid."},
]
TOOL_USE_BLOCK = {"type": "tool_use", "id": "c1", "name": "pay", "input": {"amount": 5}}
TOOL_RESULT_BLOCK = {
    "type": "tool_result",
    "tool_use_id": "c1",
    "content": [{"type": "text", "text": "Paid."}],
}
ANTHROPIC = [
    {"role": "user", "content": "Pay Zoë"},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, TOOL_USE_BLOCK]},
    {"role": "user", "content": [TOOL_RESULT_BLOCK]},
]
RESPONSES = [
    *OPENAI[:2],
    {"type": "function_call", "call_id": "c1", "name": "pay", "arguments": '{"amount": 5}'},
    {"type": "function_call_output", "call_id": "c1", "output": "Paid."},
]
RUN_RECORD = {"id": "r", "messages": OPENAI, "labels": {"c1": True}}
RUN_LINE = json.dumps(RUN_RECORD, ensure_ascii=False)


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="runs.jsonl"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_runs(tmp_path / name)

    return read_content


@pytest.mark.parametrize(
    "record",
    [
        {"messages": OPENAI},
        {"messages": [*OPENAI[:2], build_proposal({"amount": 5}), OPENAI[3]]},
        {"messages": RESPONSES},
        {"system": "Be brief.", "messages": ANTHROPIC},
        {"messages": messages_to_dict(LANGCHAIN)},
        {"messages": [dumpd(m) for m in LANGCHAIN]},
        {"messages": [m.model_dump() for m in LANGCHAIN]},
    ],
)
def test_read_runs_each_message_format_returns_same_messages(read_content, record):
    assert read_content(record)[0].messages == EXPECTED


def test_convert_from_langchain_conversation_matches_logged_messages():
    assert tuple(map(convert_from_langchain, LANGCHAIN)) == EXPECTED


def test_read_runs_tool_result_in_user_message_becomes_tool_message(read_content):
    message = {"role": "user", "content": [TOOL_RESULT_BLOCK, {"type": "text", "text": "Thanks"}]}
    assert read_content({"messages": [message]})[0].messages == (
        EXPECTED[3],
        Message("user", "Thanks"),
    )


def test_convert_from_langchain_tool_records_stay_json():
    records = [{"type": "file", "name": "a.txt"}, {"type": "folder", "name": "b"}]
    message = convert_from_langchain(ToolMessage(records, tool_call_id="1"))
    assert json.loads(message.text) == records


def test_convert_from_langchain_unknown_block_keeps_adjacent_text():
    message = AIMessage([{"type": "novel"}, {"type": "text", "text": "Hi"}])
    assert convert_from_langchain(message).text == "Hi"


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (f"\ufeff\n{RUN_LINE}\r\n\r\n{RUN_LINE}", "runs.jsonl"),
        (json.dumps([RUN_RECORD, RUN_RECORD], indent=2), "runs.json"),
        (gzip.compress(f"{RUN_LINE}\n{RUN_LINE}\n".encode()), "runs.jsonl.gz"),
        (f"{RUN_LINE}\n{RUN_LINE}".replace("true", '"True"'), "runs.jsonl"),
        (f"{RUN_LINE}\n{RUN_LINE}".replace("true", "1"), "runs.jsonl"),
    ],
)
def test_read_runs_file_variant_returns_same_runs(read_content, content, name):
    assert read_content(content, name) == read_content(RUN_LINE) * 2


def test_read_runs_message_list_per_line_returns_run_per_line(read_content):
    runs = read_content(f"{json.dumps(OPENAI)}\n" * 2)
    assert [run.id for run in runs] == ["runs.jsonl:1", "runs.jsonl:2"]
    assert [run.messages for run in runs] == [EXPECTED, EXPECTED]


@pytest.mark.parametrize("arguments", ['{"amount": ', "[5]", '{"amount": NaN}'])
def test_read_runs_malformed_arguments_keeps_raw_text(read_content, arguments):
    (case,) = read_content({"messages": [build_proposal(arguments)]})[0].cases()
    assert case.call.args == {UNPARSED_KEY: arguments}


def test_cases_parallel_calls_exclude_later_calls_and_results(read_content):
    message = build_proposal() | {
        "tool_calls": build_proposal()["tool_calls"] + build_proposal("", "c2")["tool_calls"]
    }
    first, second = read_content({"messages": [OPENAI[1], message, OPENAI[3]]})[0].cases()
    assert first.before == (EXPECTED[1], Message("assistant", ""))
    assert second.before == EXPECTED[1:3]


def test_write_runs_all_optional_fields_round_trip(read_content, tmp_path):
    extras = {"labels": {"c1#2": False}, "weights": {"c1#2": 20}, "signals": {"c1#2": {"s": 0.5}}}
    runs = read_content(
        {"id": 7, "team": "ops", "messages": [build_proposal(), build_proposal("{")], **extras}
    )
    write_runs(runs, tmp_path / "out.jsonl.gz")
    assert read_runs(tmp_path / "out.jsonl.gz") == runs
    (example,) = runs[0].examples()
    assert example.allowed is False
    assert example.weight == 20
    assert example.run == "7"
    assert example.group == "7"
    assert example.case.call.args == {UNPARSED_KEY: "{"}
    assert example.case.signals == {"s": 0.5}
    assert runs[0].metadata == {"team": "ops"}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('{"messages": [', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"labels": {"c1": false, "c1": true}}', 'the key "c1" has two values'),
        ({"id": "x"}, 'expected an object with a list of "messages"'),
        (RUN_RECORD | {"labels": {"c9": True}}, 'label "c9" matches no tool call'),
        (RUN_RECORD | {"labels": {"c1": "maybe"}}, 'label "c1" is "maybe"; write true or false'),
        (RUN_RECORD | {"weights": {"c1": 0}}, 'weight "c1" is 0; write a number above 0'),
        (
            RUN_RECORD | {"messages": [build_proposal()] * 2},
            'label "c1" matches several tool calls',
        ),
        (RUN_RECORD | {"messages": [{"role": "narrator"}]}, "message 1: role 'narrator'"),
        (RUN_RECORD | {"messages": [{"type": "odd"}]}, 'message 1: "role" is missing'),
        (RUN_RECORD | {"version": 2}, "format version 2 is newer"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_read_runs_invalid_record_raises_with_line_and_cause(read_content, record, cause):
    with pytest.raises(InputError, match=f"runs.jsonl line 3: {cause}"):
        read_content(f"{RUN_LINE}\n\n{record if isinstance(record, str) else json.dumps(record)}\n")


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (RUN_LINE.encode("utf-16"), "runs.jsonl", "not UTF-8"),
        (gzip.compress(RUN_LINE.encode())[:-9], "runs.jsonl.gz", "truncated or invalid gzip"),
    ],
    ids=["utf-16", "truncated"],
)
def test_read_runs_unreadable_file_raises_with_path(read_content, content, name, cause):
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        read_content(content, name)
