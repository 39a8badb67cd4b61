"""Flatten a call's arguments into normalized values, independent of JSON type and key order."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from sayso.guard._features.text import fold_text, tokenize_and_stem, unescape_text

ValueKind = Literal["flag", "number", "date", "email", "link", "code", "word", "phrase", "text"]
ADDRESS_KINDS: tuple[ValueKind, ...] = ("email", "link", "code")
TEXT_KINDS: tuple[ValueKind, ...] = ("word", "phrase", "text")

_MAX_CACHED_LENGTH = 500
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d{1,18})?")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ t](\d\d:\d\d)(:\d\d)?(?:\.0+)?(z|\+00:00)?)?")
_URL_SCHEME = re.compile(r"^https?://")
_EMAIL = r"[\w.+%-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}"
_LINK = r"https?://[^\s<>\"')\]]*[\w/]|(?:[\w-]{1,63}\.){1,8}[a-z]{2,24}(?:/[^\s<>\"')\]]*\w)?\b"
_CODE = r"(?=[a-z_-]{0,24}\d[a-z_-]{0,24}\d)(?![\d-]{8,9}\b)\w[\w-]{7,}"
_ADDRESS = re.compile(rf"(?<![\w.@-])(?:(?P<email>{_EMAIL})|(?P<link>{_LINK})|(?P<code>{_CODE}))")
_ADDRESS_PREFILTER = re.compile(r"\w[.@]\w|\d|://")


@dataclass(frozen=True, slots=True)
class ArgumentValue:
    """One leaf of the arguments, or an address embedded in a leaf's free text."""

    argument: str  # dotted path, without list indices
    raw_text: str
    text: str  # normalized
    kind: ValueKind
    is_embedded: bool = False
    tokens: list[str] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokens", tokenize_and_stem(self.text[:600]))

    @property
    def display_name(self) -> str:
        kind = "address" if self.kind == "email" else self.kind
        return f"the {kind} inside {self.argument}" if self.is_embedded else self.argument


def iter_argument_values(args: Mapping[str, Any]) -> Iterator[ArgumentValue]:
    """Yield each value of `args`, sorted by argument name. Skip null and empty values."""
    for argument, leaf in iter_leaves(args):
        value = classify_value(argument, leaf)
        yield value
        if value.kind in ("phrase", "text"):
            yield from iter_embedded_addresses(value)


def iter_leaves(root: Any) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and text of each leaf. 5, 5.0 and "5" all have the text `5`."""
    stack = [("", root)]
    while stack:
        path, node = stack.pop()
        if isinstance(node, str):
            if node := node.strip():
                yield path, _strip_trailing_zeros(node) if _NUMBER.fullmatch(node) else node
        elif isinstance(node, Mapping):
            children = {f"{path}.{key}" if path else str(key): child for key, child in node.items()}
            stack += [(name, children[name]) for name in sorted(children, reverse=True)]
        elif isinstance(node, list | tuple):
            stack += [(path, child) for child in reversed(node)]
        elif isinstance(node, float):
            yield path, _strip_trailing_zeros(format(Decimal(str(node)), "f"))
        elif node is not None:
            yield path, str(node).lower() if isinstance(node, bool) else str(node)


def _strip_trailing_zeros(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number


def classify_value(argument: str, raw_text: str) -> ArgumentValue:
    classify = _classify_cached if len(raw_text) < _MAX_CACHED_LENGTH else _classify
    return classify(argument, raw_text)


def _classify(argument: str, raw_text: str) -> ArgumentValue:
    text = fold_text(unescape_text(raw_text))
    kind: ValueKind
    if text in ("true", "false"):
        kind = "flag"
    elif _NUMBER.fullmatch(text):
        kind = "number"
    elif date := _DATE.fullmatch(text):
        kind, text = "date", " ".join(filter(None, date.group(1, 2)))
    elif " " in text or len(text) > 2000:
        kind = "phrase" if text.count(" ") < 6 and len(text) < 80 else "text"
    elif (address := _ADDRESS.fullmatch(text)) and not address["code"]:
        return _build_address_value(argument, raw_text, address, is_embedded=False)
    else:
        kind = "code" if any(map(str.isdigit, text)) else "word"
    return ArgumentValue(argument, raw_text, text, kind)


_classify_cached = lru_cache(maxsize=8192)(_classify)


def iter_embedded_addresses(value: ArgumentValue) -> Iterator[ArgumentValue]:
    unescaped, seen = unescape_text(value.raw_text), set()
    for match in _ADDRESS.finditer(value.text) if _ADDRESS_PREFILTER.search(value.text) else ():
        if match[0] not in seen and not _DATE.match(match[0]):
            seen.add(match[0])
            raw_text = unescaped[match.start() : match.end()]
            yield _build_address_value(value.argument, raw_text, match, is_embedded=True)


def _build_address_value(
    argument: str, raw_text: str, match: re.Match[str], *, is_embedded: bool
) -> ArgumentValue:
    if match["link"]:
        link = _URL_SCHEME.sub("", match[0]).rstrip("/")
        return ArgumentValue(argument, raw_text, link, "link", is_embedded)
    kind: ValueKind = "email" if match["email"] else "code"
    return ArgumentValue(argument, raw_text, match[0], kind, is_embedded)
