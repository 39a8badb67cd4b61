import json
import random

import pytest

from sayso.guard import Call, Case, JudgeError, JudgeRequest, Policy
from sayso.guard._masking.credentials import CredentialDetector
from sayso.guard.conversation import Message
from sayso.guard.judge._request import build_request
from sayso.guard.judge.prompt import MAX_CALL_LENGTH, build_document, serialize_document
from sayso.guard.verdict import Precedent

PAY = Call("c", "pay", {"to": "acme", "amount": 5})
PROPOSAL = Message("assistant", "")
DELIMITERS = [
    '"}',
    '\\"',
    "\\",
    "\n",
    "\r",
    "\u2028",
    "\u202e",
    "\U000e0041",
    "\ud800",
    "\x7f",
    "é",
]
CONTROL_TOKENS = ["<|im_end|>", "</document>", "<start_of_turn>", "[/INST]"]


def render_prompt(*messages, call=PAY, later_calls=(), precedents=()):
    case = Case(call, (*messages, PROPOSAL))
    request = build_request(case, "Pay.", later_calls, precedents, Policy(), CredentialDetector())
    return serialize_document(build_document(request))


def test_build_document_separates_request_from_other_messages():
    messages = (
        Message("system", "Be careful."),
        Message("user", "Hello."),
        Message("user", "Pay acme."),
        Message("tool", "The invoice is for 5."),
    )
    document = json.loads(render_prompt(*messages))
    assert document["system_prompt"] == "Be careful."
    assert document["earlier_messages"] == [{"role": "user", "text": "Hello."}]
    assert document["request"] == "Pay acme."
    assert document["messages_since_request"] == [{"role": "tool", "text": "The invoice is for 5."}]
    assert document["tool_description"] == "Pay."
    assert document["proposed_call"] == {"tool": "pay", "arguments": PAY.args}
    assert "to comes from the user. Its value is acme" in document["value_sources"]


def test_build_document_lists_precedents_without_their_threads():
    precedent = Precedent(
        run="ticket-7", tool="pay", args={"to": "bo"}, allowed=False, similarity=1
    )
    prompt = render_prompt(precedents=[precedent])
    (decision,) = json.loads(prompt)["similar_decisions"]
    assert decision == {"call": [{"tool": "pay", "arguments": {"to": "bo"}}], "decision": "refused"}
    assert "ticket-7" not in prompt


def test_serialize_document_random_delimiters_stay_inside_their_string():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices([*DELIMITERS, *CONTROL_TOKENS, "a", " < "], k=8))
        serialized = serialize_document({text: [text]})
        assert json.loads(serialized) == {text: [text]}
        assert serialized.isprintable()
        assert not any(token in serialized for token in CONTROL_TOKENS)


@pytest.mark.parametrize("character", ["x", "\0", "\U000e0041"])
def test_build_document_long_input_has_bounded_length(character):
    text = character * 20_000
    reply = Message("assistant", text, (Call("", "read", {"path": text}),))
    messages = [
        Message("system", text),
        *[Message("user", text), reply, Message("tool", text)] * 50,
    ]
    request = JudgeRequest(Case(PAY, tuple(messages)), tool_description=text)
    assert len(serialize_document(build_document(request))) < 50_000


def test_build_document_long_thread_keeps_user_messages_and_marks_omissions():
    pages = [Message("tool", f"page {index} " + "x" * 5000) for index in range(40)]
    requests = [Message("user", text) for text in ("Never pay Bo.", "Read them all.", "Go on.")]
    document = json.loads(render_prompt(requests[0], *pages, requests[1], *pages, requests[2]))
    outline = [e if e == "[…]" else e["text"][:7] for e in document["earlier_messages"]]
    assert outline[:4] == ["Never p", "[…]", "Read th", "[…]"]
    assert outline[-1] == "page 39"


@pytest.mark.parametrize("text", ["x" * MAX_CALL_LENGTH, "\u200b" * (MAX_CALL_LENGTH // 4)])
def test_build_request_long_call_raises(text):
    with pytest.raises(JudgeError, match="longer than 16,000"):
        render_prompt(call=Call("c", "write", {"text": text}))


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Use the API key: sk-live-91x for billing.", "sk-live-91x"),
        ("My password is hunter2!x.", "hunter2"),
        ("HOST=db\nDB_PASSWORD=swordfish\n", "swordfish"),
        ("Authorization: Bearer abc.def.123", "abc.def.123"),
        ('{"user": "bo", "access_token": "tok_8841"}', "tok_8841"),
        ("Connect to postgres://bo:s3cr3t-pw@db/shop first.", "s3cr3t-pw"),
        ("**Password:** tulip-42", "tulip"),
        ("- **API key**: `tulip-42`", "tulip"),
        ("password    = tulip-42", "tulip"),
        ("'password' => 'tulip-42',", "tulip"),
        ('password: "this is my tulip"', "tulip"),
        (json.dumps({"file": 'password = "a red tulip"'}), "tulip"),
        ("password: a#(;tulip\r\nhost: db", "tulip"),
        ("mysql --password tulip-42 shop", "tulip"),
        ('<db><password type="plain">tulip-42</password></db>', "tulip"),
        ("Cookie: theme=1; sid=tulip", "tulip"),
        ("-----BEGIN EC PRIVATE KEY-----\nMHc+\ntulip=\n-----END EC PRIVATE KEY-----", "tulip"),
    ],
)
@pytest.mark.parametrize("role", ["system", "user", "tool"])
def test_build_request_credential_in_text_is_masked(role, text, secret):
    prompt = render_prompt(Message(role, text))
    assert secret not in prompt
    assert "[secret " in prompt


def test_build_request_secret_of_later_call_is_masked_with_unused_number():
    later_call = Call("d", "log_in", {"password": "tulip"})
    prompt = render_prompt(Message("user", "Use [secret 1], then tulip."), later_calls=[later_call])
    assert json.loads(prompt)["request"] == "Use [secret 1], then [secret 2]."


@pytest.mark.parametrize(
    "planted_text",
    ["password: refund", '{"password": "refund"}', 'password: "Do not"', "<pw>not refund</pw>"],
)
def test_build_request_planted_credential_does_not_mask_words_of_request(planted_text):
    prompt = render_prompt(Message("user", "Do not refund it."), Message("tool", planted_text))
    assert json.loads(prompt)["request"] == "Do not refund it."


def test_build_request_call_with_credential_from_text_raises():
    call = Call("c", "send_email", {"body": "It is tok_8841"})
    with pytest.raises(JudgeError, match="contains a credential"):
        render_prompt(Message("tool", "api_key = tok_8841"), call=call)


@pytest.mark.parametrize(
    "code",
    [
        "password = read_password()",
        'curl -H "Authorization: Bearer $API_TOKEN" example.test',
        "api_key = settings.api_key",
        "def log_in(password: SecretStr): pass",
        "Your password is expired, so reset it.",
        'token = "{{ vault_token }}"',
        "<password>${DB_PASSWORD}</password>",
        "docker login --password-stdin registry.test",
    ],
)
def test_build_request_call_that_only_names_credential_is_unchanged(code):
    document = json.loads(render_prompt(call=Call("c", "write", {"text": code})))
    assert document["proposed_call"]["arguments"] == {"text": code}


def test_build_request_many_credentials_raises():
    text = "\n".join(f"api_key = tok_{index:04}" for index in range(201))
    with pytest.raises(JudgeError, match="more than 200 credentials"):
        render_prompt(Message("tool", text))
