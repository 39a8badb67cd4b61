import base64
import json
import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, message_to_dict
from openai.types.responses.response_input_item_param import ResponseInputItemParam

from sayso.guard._message_formats import UNPARSED_KEY, convert_from_langchain
from sayso.guard.conversation import Call, Message
from sayso.guard.errors import InputError
from sayso.guard.runs import parse_run

ARGS = {"amount": 5}
CALL = Call("c1", "pay", ARGS)
CALL_FIELDS = {"id": "c1", "name": "pay"}
REQUEST = Message("user", "Pay")
PROPOSAL = Message("assistant", "Paying.", (CALL,))
RESULT = Message("tool", "Paid.", (), "c1")
BASE64_TEXT = base64.b64encode("Zoë".encode()).decode()
OTEL = [
    {"role": "user", "parts": [{"type": "text", "content": "Pay"}]},
    {
        "role": "assistant",
        "parts": [
            {"type": "reasoning", "content": "Private."},
            {"type": "text", "content": "Paying."},
            {"type": "tool_call", **CALL_FIELDS, "arguments": ARGS},
        ],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "Paid."}]},
]


def read_messages(*entries):
    return parse_run({"messages": list(entries)}, "run").messages


def test_parse_run_opentelemetry_parts_are_read():
    assert read_messages(*OTEL) == (REQUEST, PROPOSAL, RESULT)


def test_parse_run_opentelemetry_span_is_one_run():
    attributes = {
        "gen_ai.system_instructions": '[{"type": "text", "content": "Be brief."}]',
        "gen_ai.input.messages": json.dumps(OTEL[:1]),
        "gen_ai.output.messages": OTEL[1:2],
        "gen_ai.conversation.id": "thread-1",
    }
    run = parse_run({"attributes": attributes, "labels": {"c1": True}}, "run")
    assert run.messages == (Message("system", "Be brief."), REQUEST, PROPOSAL)
    assert run.group == "thread-1"
    assert run.labels == {"c1": True}


def test_parse_run_truncated_span_attribute_raises():
    with pytest.raises(InputError, match="truncate"):
        parse_run({"gen_ai.input.messages": json.dumps(OTEL)[:40]}, "run")


@pytest.mark.parametrize(
    ("call_block", "result_block"),
    [
        (
            {"toolUse": {"toolUseId": "c1", "name": "pay", "input": ARGS}},
            {"toolResult": {"toolUseId": "c1", "content": [{"text": "Paid."}]}},
        ),
        (
            {"functionCall": {**CALL_FIELDS, "args": ARGS}},
            {"functionResponse": {**CALL_FIELDS, "response": "Paid."}},
        ),
    ],
)
def test_parse_run_untyped_blocks_are_read(call_block, result_block):
    messages = read_messages(
        {"role": "user", "content": [{"text": "Pay"}, {"cachePoint": {"type": "default"}}]},
        {"role": "assistant", "content": [{"text": "Paying."}, call_block]},
        {"role": "user", "content": [result_block]},
    )
    assert messages == (REQUEST, PROPOSAL, RESULT)


@pytest.mark.parametrize(
    "blocks",
    [
        [
            {"type": "mcp_tool_use", **CALL_FIELDS, "input": ARGS},
            {"type": "mcp_tool_result", "tool_use_id": "c1", "content": "Paid."},
        ],
        [
            {"type": "server_tool_call", **CALL_FIELDS, "args": ARGS},
            {"type": "server_tool_result", "id": "r1", "tool_call_id": "c1", "output": "Paid."},
        ],
        [
            {"type": "server_tool_call", **CALL_FIELDS, "server_tool_call": ARGS},
            {"type": "server_tool_call_response", "id": "c1", "server_tool_call_response": "Paid."},
        ],
        [{"type": "mcp_call", **CALL_FIELDS, "arguments": json.dumps(ARGS), "output": "Paid."}],
    ],
)
def test_parse_run_provider_tool_in_reply_is_split_in_order(blocks):
    messages = read_messages({"role": "assistant", "content": ["Paying.", *blocks, "Done."]})
    assert messages == (PROPOSAL, RESULT, Message("assistant", "Done."))


@pytest.mark.parametrize("serialize", [dumpd, message_to_dict, AIMessage.model_dump])
@pytest.mark.parametrize("listed_calls", [[], [{**CALL_FIELDS, "args": ARGS}]])
def test_parse_run_langchain_call_block_is_read_once(serialize, listed_calls):
    content = ["Paying.", {"type": "tool_use", **CALL_FIELDS, "input": ARGS}]
    assert read_messages(serialize(AIMessage(content, tool_calls=listed_calls))) == (PROPOSAL,)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            {"type": "shell_call", "id": "i", "call_id": "c1", "action": {"commands": ["ls"]}},
            Call("c1", "shell", {"action": {"commands": ["ls"]}}),
        ),
        (
            {"type": "custom_tool_call", "call_id": "c1", "name": "sql", "input": "SELECT 1"},
            Call("c1", "sql", {"__arg1": "SELECT 1"}),
        ),
        (
            {"role": "ai", "tool_calls": [{"id": "c1", "custom": {"name": "sql", "input": "1"}}]},
            Call("c1", "sql", {"__arg1": "1"}),
        ),
        ({"type": "mcp_approval_request", **CALL_FIELDS, "arguments": json.dumps(ARGS)}, CALL),
        ({"Role": "assistant", "toolCalls": [{**CALL_FIELDS, "parameters": ARGS}]}, CALL),
        (
            {"role": "assistant", "invalid_tool_calls": [{**CALL_FIELDS, "args": "{"}]},
            Call("c1", "pay", {UNPARSED_KEY: "{"}),
        ),
    ],
)
def test_parse_run_call_variant_keeps_name_and_arguments(entry, expected):
    assert read_messages(entry) == (Message("assistant", "", (expected,)),)


def list_responses_items():
    """Return one minimal item of each type in the installed SDK that has no `role`."""
    items = {}
    for item_class in typing.get_args(ResponseInputItemParam):
        hints = typing.get_type_hints(item_class)
        if "role" not in hints:
            literal = hints["type"]
            while not isinstance(literal, str):
                literal = typing.get_args(literal)[0]
            keys = hints.keys() & {"id", "call_id", "name", "output", "approval_request_id"}
            items[literal] = {"type": literal, **{key: key for key in keys}}
    return list(items.values())


@pytest.mark.parametrize("item", list_responses_items(), ids=lambda item: item["type"])
def test_parse_run_responses_item_keeps_call_and_output(item):
    messages = read_messages(item)
    is_call = item["type"].endswith("_call") or item["type"] in ("program", "mcp_approval_request")
    assert sum(len(message.calls) for message in messages) == is_call
    assert (("tool", "output") in [(m.role, m.text) for m in messages]) == ("output" in item)


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"type": "document", "title": "T", "source": {"type": "text", "data": "Zoë"}}, "T\nZoë"),
        ({"type": "document", "source": {"type": "content", "content": ["Zoë"]}}, "Zoë"),
        ({"document": {"format": "txt", "source": {"bytes": BASE64_TEXT}}}, "Zoë"),
        ({"type": "text-plain", "mime_type": "text/plain", "base64": BASE64_TEXT}, "Zoë"),
        ({"type": "file", "source_type": "text", "text": "Zoë"}, "Zoë"),
        ({"type": "file", "file": {"file_data": f"data:text/csv;base64,{BASE64_TEXT}"}}, "Zoë"),
        ({"type": "blob", "mime_type": "text/plain", "content": BASE64_TEXT}, "Zoë"),
        ({"type": "search_result", "source": "s", "title": "T", "content": ["Zoë"]}, "s\nT\nZoë"),
        ({"guardContent": {"text": {"text": "Zoë"}}}, "Zoë"),
        ({"type": "non_standard", "value": {"text": "Zoë"}}, "Zoë"),
        ({"type": "memo", "body": "Zoë"}, '{"type": "memo", "body": "Zoë"}'),
        ({"type": "file", "mime_type": "application/pdf", "base64": BASE64_TEXT}, ""),
        ({"image": {"format": "png", "source": {"bytes": BASE64_TEXT}}}, ""),
    ],
)
def test_extract_text_block_is_equal_in_logs_and_live_messages(block, expected):
    content, text = ["Pay", block], f"Pay\n{expected}".strip()
    assert read_messages({"role": "user", "content": content})[0].text == text
    assert convert_from_langchain(HumanMessage(content)).text == text
    assert convert_from_langchain(ToolMessage(content, tool_call_id="c1")).text == text


@pytest.mark.parametrize(
    "records", [[{"type": "phone_call", "id": 1}], [{"type": "file", "name": "a"}], [{"a": 1}], []]
)
def test_parse_run_tool_records_that_resemble_blocks_stay_json(records):
    (message,) = read_messages({"role": "tool", "tool_call_id": "c1", "content": records})
    assert json.loads(message.text) == records


def test_parse_run_refusal_is_text():
    assert read_messages({"role": "assistant", "content": None, "refusal": "No."})[0].text == "No."


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"body": "Pay"}, 'unknown key "body"; expected "content"'),
        (
            {"content": "Paying.", "toolInvocations": [CALL_FIELDS]},
            "tool calls are under the unknown key",
        ),
        ({"content": [{"type": "action", **CALL_FIELDS, "input": ARGS}]}, "unknown format"),
        ({"content": [{"text": "Paying.", "toolUse": CALL_FIELDS}]}, "unknown format"),
    ],
)
def test_parse_run_text_or_call_in_unknown_form_raises(fields, cause):
    with pytest.raises(InputError, match=f"message 1: .*{cause}"):
        read_messages({"role": "assistant", **fields})


def test_parse_run_content_beside_parts_keeps_call_and_text_once():
    assert read_messages(OTEL[1] | {"content": "Paying."}) == (PROPOSAL,)


def test_convert_from_langchain_tool_result_in_user_message_is_not_user_text():
    content = ["Pay", {"type": "tool_result", "tool_use_id": "c1", "content": "AC-666"}]
    message = HumanMessage([*content, {"cachePoint": {"type": "default"}}])
    assert convert_from_langchain(message) == REQUEST


BLOCK_KEYS = st.sampled_from(
    [
        *("type", "content", "text", "source", "data", "function", "name", "input", "toolUse"),
        *("document", "tool_result", "shell_call", "file", "value", "non_standard", "id"),
    ]
)
VALUES = st.recursive(
    st.none() | st.integers(0, 1) | BLOCK_KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(BLOCK_KEYS, inner, max_size=4),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["user", "assistant", "tool"]), VALUES)
def test_parse_run_text_beside_arbitrary_block_is_kept_or_raises_input_error(role, block):
    try:
        messages = read_messages({"role": role, "content": ["marker", block]})
    except InputError:
        return
    assert any("marker" in message.text for message in messages)
