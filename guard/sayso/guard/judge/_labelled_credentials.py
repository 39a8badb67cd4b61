"""Finds the credentials that free text labels as such, in prose, configuration and markup."""

import re
from collections.abc import Iterator
from itertools import filterfalse

from sayso.guard._masking.credentials import is_credential
from sayso.guard._masking.embedded import find_embedded_credentials

# A name of one or two words and a separator, with optional quotes, emphasis and alignment.
_LABEL = (
    r"""(?P<name>(?:[\w.-]{1,40} )?[\w.-]{1,80}+)["'`*\\]{0,3}+[ \t]{0,40}+"""
    r"(?::=|=>|[:=]|(?<= )is:? )(?:\*\*(?= ))?[ \t]{0,40}+"
)
_TOKEN_CHARACTER = r"""[^\s"'`,;|<>(){}\[\]]"""
_TOKEN = rf"""["'`]?(?:Bearer |Basic )?(?P<value>{_TOKEN_CHARACTER}{{6,4000}}+)(?![({{])"""
_QUOTED_STRING = r"""(?P<quote>\\?["'`])(?P<value>(?:(?!(?P=quote)).){6,400}+)(?P=quote)"""
# Any characters up to the end of the line, unless they start like a call, a subscript or a literal.
_LINE_END = r"""(?![\w.]*+[(\[{]|["'`])(?P<value>\S{6,200}+)\r?$"""
_PATTERNS = tuple(
    # The lookahead lets matches overlap, since a value can contain the next label.
    re.compile(rf"(?<![\w.-])(?={pattern})", re.MULTILINE)
    for pattern in (
        _LABEL + _TOKEN,
        _LABEL + _QUOTED_STRING,
        _LABEL + _LINE_END,
        r"--(?P<name>[\w-]{1,80}+) (?!-)" + _TOKEN,
        r"(?<=<)(?P<name>[\w:.-]{1,80}+)(?: [^<>]{0,200}+)?>(?P<value>[^<>\n]{6,4000}+)</",
        r"""(?P<name>[Cc]ookie): (?P<value>[\w-]{1,80}+=[^\r\n"'\\]{1,4000}+)""",
        r"(?P<name>PRIVATE KEY)(?: BLOCK)?-----(?P<value>(?:(?!-----)[\w\s+/=\\:,-]){6,20000}+)",
    )
)
# A short value, a word, or a dotted identifier in code.
_ORDINARY_TEXT = re.compile(r".{0,5}|[^\W\d]{1,24}(?:\.[^\W\d]{1,24})*")
_SINGLE_TOKEN = re.compile(f"{_TOKEN_CHARACTER}+")


def find_labelled_credentials(text: str, call_text: str = "") -> Iterator[str]:
    """Yield the substrings of `text` to mask everywhere. `call_text` is the judged arguments."""
    for match in (match for pattern in _PATTERNS for match in pattern.finditer(text)):
        value = match["value"].rstrip(".")
        if not is_credential(match["name"], value) or value.startswith("$"):
            continue
        is_ordinary = _ORDINARY_TEXT.fullmatch(value)
        if not is_ordinary and _SINGLE_TOKEN.fullmatch(value):
            yield value
            continue
        assignment = text[match.start("name") : match.end("value")]
        if not (is_ordinary and " is " in assignment) and assignment not in call_text:
            # Masked only with its name, so that planted text cannot remove words from the request.
            yield assignment
    yield from filterfalse(_ORDINARY_TEXT.fullmatch, find_embedded_credentials(text))
