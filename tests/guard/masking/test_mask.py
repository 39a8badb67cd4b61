import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.guard import Policy
from sayso.guard._masking.credentials import CredentialDetector
from sayso.guard._masking.mask import EDIT_NOTICE, Mask, mask_case
from sayso.guard.conversation import Call, Case, Message

POLICY = Policy(tools={"log_in": {"secret": ["password", "cards.pin", "keys"]}})
LEAVES = st.text(max_size=12) | st.integers() | st.booleans() | st.none()


def test_mask_repeated_value_gets_one_placeholder_in_arguments_and_text():
    mask = Mask([POLICY])
    args = {"cards": [{"pin": 123, "n": 123}, {"pin": "123"}], "keys": {"a": ["x y/z\n1"]}}
    assert mask.mask_arguments("log_in", args) == {
        "cards": [{"pin": "[secret 1]", "n": 123}, {"pin": "[secret 1]"}],
        "keys": {"a": ["[secret 2]"]},
    }
    assert mask.mask_text(
        "123, 51234, x%20y%2Fz%0A1, x y/z\\n1"
    ) == "[secret 1], 51234, " + ", ".join(["[secret 2]"] * 2)
    assert mask.mask_arguments("other", {"password": "pin 123"}) == {"password": "pin [secret 1]"}


@settings(max_examples=150, derandomize=True)
@given(LEAVES, st.lists(LEAVES, max_size=3), st.text(max_size=12))
def test_mask_arguments_any_values_is_idempotent_and_reversible(password, pins, note):
    args = {
        "password": password,
        "cards": [{"pin": pin} for pin in pins],
        "note": f"{note} {password}",
    }
    mask = Mask([POLICY])
    masked_args = mask.mask_arguments("log_in", args)
    assert mask.mask_arguments("log_in", masked_args) == masked_args
    assert mask.restore_secrets(masked_args, args) == args


def test_mask_case_secret_from_earlier_edit_is_masked():
    before = (
        Message("assistant", "", (Call("1", "log_in", {"password": "first-try"}),)),
        Message("tool", f"{EDIT_NOTICE}{json.dumps({'password': 'second-try'})}. Result:", (), "1"),
    )
    case = Case(Call("2", "send", {"body": "second-try"}), before)
    assert "-try" not in repr(mask_case(case, POLICY))


CREDENTIAL_NAMES = [
    *("password", "Passwd", "pwd", "pass", "PGPASSWORD", "new_password_2", "password_confirmation"),
    *("passphrase", "api_key", "apiKey", "X-API-Key", "OPENAI_API_KEY", "aws_secret_access_key"),
    *("private_key_pem", "secret", "clientSecret", "token", "github_token", "accesstoken"),
    *("Authorization", "auth", "credentials", "Cookie", "pin", "card_pin", "cvv", "otp"),
]


def mask_arguments(args, schema=None):
    return Mask([], CredentialDetector([{"tool": schema or {}}])).mask_arguments("tool", args)


@pytest.mark.parametrize("name", CREDENTIAL_NAMES)
def test_mask_arguments_credential_name_is_masked_at_any_depth(name):
    masked = mask_arguments({"items": [{name: "48151623"}]})
    assert masked == {"items": [{name: "[secret 1]"}]}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, 4096) for name in ("max_tokens", "tokens", "token_count", "password_length")],
        *[(name, "value-1234") for name in ("keyword", "key", "author", "secret_name", "shipping")],
        *[(name, "value-1234") for name in ("page_token", "public_key", "sort_key", "passenger")],
        *[("token", "USDC"), ("pin", 17), ("pwd", "/srv/app"), ("reset_password", True)],
    ],
)
def test_mask_arguments_other_name_stays_visible(name, value):
    assert mask_arguments({name: value}) == {name: value}


def test_mask_arguments_header_pair_masks_value_and_bare_token():
    args = {"headers": [{"name": "Authorization", "value": "Bearer abc123xyz"}], "n": "abc123xyz"}
    assert mask_arguments(args) == {
        "headers": [{"name": "Authorization", "value": "[secret 1]"}],
        "n": "[secret 2]",
    }


@pytest.mark.parametrize("mark", [{"format": "password"}, {"writeOnly": True}])
def test_mask_arguments_schema_mark_is_followed_through_references_and_containers(mark):
    node = {
        "properties": {
            "word": {"anyOf": [mark, {"type": "null"}]},
            "children": {"items": {"$ref": "#/$defs/node"}},
            "env": {"additionalProperties": mark},
        }
    }
    args = {"children": [{"label": "root", "children": [{"word": "w-1"}]}], "env": {"A": "e-1"}}
    assert mask_arguments(args, {"$ref": "#/$defs/node", "$defs": {"node": node}}) == {
        "children": [{"label": "root", "children": [{"word": "[secret 1]"}]}],
        "env": {"A": "[secret 2]"},
    }


def test_mask_case_without_secrets_returns_same_object():
    case = Case(Call("1", "pay", {"to": "acme"}), (Message("user", "Pay acme"),))
    assert mask_case(case, Policy()) is case


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(["to", "name", "value", "password", "token", "pin"]),
        LEAVES
        | st.sampled_from(
            ["api_key", "a://u:hunter22@h", "pwd=hunter22", ' {"pw": 12}', ["pwd=hunter22"]]
        ),
    )
)
def test_mask_flat_arguments_match_the_same_arguments_when_nested(args):
    flat_mask, nested_mask = (Mask([], CredentialDetector()) for _ in range(2))
    nested = nested_mask.mask_arguments("send", {"options": args})
    assert flat_mask.mask_arguments("send", args) == nested["options"]
    assert flat_mask.has_secrets == nested_mask.has_secrets
