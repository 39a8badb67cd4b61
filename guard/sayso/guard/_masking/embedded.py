"""Finds credentials inside a string: a URL, a connection string, or JSON text."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from sayso.guard._masking.credentials import get_field_name, is_credential

AUTHORIZATION_VALUE = re.compile(r"(?:Bearer|Basic|Token) (\S{6,})", re.IGNORECASE)

_URL = re.compile(r"""://[^\s"'`<>]+""")
_URL_PASSWORD = re.compile(r"://[^/?#@:]*+:([^/?#\\;&]+)@")
_PARAMETER = re.compile(r"(?:^|[?#;& ])([\w.-]++)=([^;&\s]*+)")
_PARAMETER_LIST = re.compile(r"(?:[\w. -]++=(?:\{[^{}]*+\}|[^;&\s]*+)[;& ]*+)++")
# A placeholder must not hide a command, or a variable that a shell would expand, from a reviewer.
_SHELL_SYNTAX = re.compile(r"[\s`|<>{}]|\$\(|\$[A-Z_]{3}")

_QUOTED = r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?"""
_JSON_TOKEN = re.compile(rf"""{_QUOTED}|[{{}}\[\]:,]|[^\s{{}}\[\]:,"']+""", re.DOTALL)
_MAX_DAMAGED_DEPTH = 20
_MAX_PASSWORDS_PER_URL = 100


def may_embed_credentials(text: str) -> bool:
    """Return False if `text` cannot be a URL, a parameter list or JSON, without parsing it."""
    return "://" in text or "=" in text or "{" in text or "[" in text


def find_embedded_credentials(text: str) -> list[str]:
    """Return the credentials that are part of `text`, in their encoded and decoded forms."""
    values: list[str] = []
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            values += _find_credentials_in_json(json.loads(text))
    for url in _URL.findall(text):
        # A password that also spells the host must not hide it.
        candidates = _URL_PASSWORD.findall(url)[:_MAX_PASSWORDS_PER_URL]
        passwords = [password for password in candidates if url.count(password) == 1]
        values += [*passwords, *_find_credentials_in_parameters(url)]
    if "=" in text and _PARAMETER_LIST.fullmatch(text):
        values += _find_credentials_in_parameters(text)
    forms = (form for value in values for form in (value, unquote(value)))
    # In text that is already masked, a URL ends at the space of its placeholder.
    return [form for form in forms if form != "[secret" and not _SHELL_SYNTAX.search(form)]


def iter_damaged_json_fields(text: str) -> Iterator[dict[str, Any]]:
    """Yield each scalar of malformed or truncated JSON, in objects nested under its keys."""
    tokens = _JSON_TOKEN.findall(text)
    path = [""]
    for token, next_token in zip(tokens, [*tokens[1:], ""], strict=False):
        if token == "{":
            path.append("")
        elif token == "}":
            path = path[:-1] or [""]
        elif next_token == ":":
            path[-1] = _decode_token(token)
        elif any(path) and token not in ("[", "]", ":", ",", "null", "true", "false"):
            value: Any = _decode_token(token)
            for key in filter(None, reversed(path[:_MAX_DAMAGED_DEPTH])):
                value = {key: value}
            if isinstance(value, dict):
                yield value


def _decode_token(token: str) -> str:
    if token[0] not in "\"'":
        return token
    content = token[1:].removesuffix(token[0])
    with suppress(ValueError):
        return str(json.loads(f'"{content}"', strict=False))
    return content


def _find_credentials_in_parameters(text: str) -> Iterator[str]:
    return (value for name, value in _PARAMETER.findall(text) if is_credential(name, value))


def _find_credentials_in_json(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _find_credentials_in_json(item, get_field_name(value, key))
    elif isinstance(value, list):
        for item in value:
            yield from _find_credentials_in_json(item, name)
    elif value is not None and is_credential(name, value):
        match = AUTHORIZATION_VALUE.fullmatch(str(value))
        yield match[1] if match else str(value)
    elif isinstance(value, str):
        yield from find_embedded_credentials(value)
