import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.guard._masking.credentials import CredentialDetector
from sayso.guard._masking.embedded import iter_damaged_json_fields
from sayso.guard._masking.mask import Mask

SECRET = "Zq7hunter2"


@pytest.mark.parametrize(
    "text",
    [
        f"postgresql://ana:{SECRET}@db.test/shop",
        f"redis://:{SECRET}@cache.test",
        f"git clone 'https://ana:{SECRET}@git.test/a.git' && ls",
        f"https://api.test/v1?page=2&api_key={SECRET}",
        f"host=db.test password={SECRET} dbname=shop",
        f"Driver={{ODBC Driver 18}};User Id=ana;Pwd={SECRET};",
        f"user=ana&password={SECRET}",
        json.dumps({"users": [{"name": "ana", "password": SECRET}]}),
        json.dumps([{"name": "Authorization", "value": f"Bearer {SECRET}"}]),
        json.dumps({"body": json.dumps({"dsn": f"mysql://ana:{SECRET}@db.test"})}),
    ],
)
def test_mask_arguments_embedded_credential_is_masked_and_restorable(text):
    mask, args = Mask([], CredentialDetector()), {"input": text}
    masked_args = mask.mask_arguments("run", args)
    assert masked_args == {"input": text.replace(SECRET, "[secret 1]")}
    assert mask.mask_arguments("run", masked_args) == masked_args
    assert mask.restore_secrets(masked_args, args) == args


def test_mask_text_url_password_is_masked_when_decoded():
    mask = Mask([], CredentialDetector())
    mask.register_argument_secrets("run", {"url": "amqp://ana:p%40ss%2Fword@queue.test"})
    assert "p@ss/word" not in mask.mask_text("Use p@ss/word")


@pytest.mark.parametrize(
    "text",
    [
        "https://shop.test:8443/users/ana@corp.test?page_token=abcdef",
        "https://other.test:80#@shop.test",
        "https://ana:other.test@other.test",
        "curl https://ana:$(whoami)@shop.test",
        "curl https://ana:$AWS_SECRET@shop.test",
        "x://ana:a;reboot;@shop.test",
        "connect(user=user, password=password)",
        json.dumps({"password": "rm -r docs"}),
        json.dumps({"properties": {"password": {"type": "string"}}}),
    ],
)
def test_mask_arguments_host_or_code_in_credential_position_stays_visible(text):
    assert Mask([], CredentialDetector()).mask_arguments("run", {"input": text}) == {"input": text}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": "x\\n", "b": 1,}', [{"a": "x\n"}, {"b": "1"}]),
        ("{'a': {b: 'x'}, 'c': ['y', null]}", [{"a": {"b": "x"}}, {"c": "y"}]),
        ('```json\n{"a": "x, y', [{"a": "x, y"}]),
    ],
)
def test_iter_damaged_json_fields_yields_each_scalar_under_its_keys(text, expected):
    assert list(iter_damaged_json_fields(text)) == expected


@settings(max_examples=200, derandomize=True)
@given(st.text("{}[]:,\"'\\ a"))
def test_iter_damaged_json_fields_any_text_yields_single_key_objects(text):
    assert all(len(item) == 1 for item in iter_damaged_json_fields(text))
