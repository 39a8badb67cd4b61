"""Split a call into atoms: the smallest values that can be wrong on their own."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from sayso.guard._features.values import (
    ADDRESS_KINDS,
    ArgumentValue,
    classify_value,
    iter_embedded_addresses,
    iter_leaves,
)
from sayso.guard._structure.formats import join_argv

type LeafPath = tuple[str | int, ...]
type Placement = Literal["whole", "prose", "syntax"]
"""Whether an atom is a whole value, is quoted in free text, or is a token of parsed text."""

_DAY = r"\d{4}-\d\d-\d\d"
_DATETIME = re.compile(rf"({_DAY})(?:[ Tt](\d\d:\d\d))?")
# Free text is full of small counts, so a short number is an atom only if it is a sum of money.
_PROSE_FIGURE = re.compile(
    rf"(?<![\w.,:/@-])(?:{_DAY}|\d{{1,15}}\.\d{{1,6}}|[1-9]\d{{2,14}}|(?<=[$€£])\d\d?)(?![\w:/@-]|[.,]\d)"
)
_SYNTAX_TOKEN = re.compile(
    rf"[\w.+%-]{{1,64}}@[\w.-]{{1,255}}|{_DAY}|\d+\.\d+\b|(?=[\w-]{{0,64}}\d)[^\W_]+(?:-[^\W_]+)+|[^\W_]+"
    r"|(?<= )(?:[<>!=]=|<>|[<>=])(?= )"
)
_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d]+")


@dataclass(frozen=True, slots=True)
class Leaf:
    """A scalar of the arguments. `argument` is its dotted path without list indices."""

    path: LeafPath
    argument: str
    text: str

    @property
    def top_argument(self) -> str:
        return str(self.path[0])


@dataclass(frozen=True, slots=True)
class Atom:
    """The span of `leaf.text` from `start` to `end`.

    Attributes:
        kind: The `ValueKind` of `value`, except that a date is split into a `day` and a `time`.
        left: The preceding token and the punctuation after it, unless `placement` is `whole`.
        right: The following punctuation and token, likewise.
    """

    leaf: Leaf
    start: int
    end: int
    value: ArgumentValue
    kind: str
    placement: Placement = "whole"
    left: tuple[str, str] = ("", "")
    right: tuple[str, str] = ("", "")

    @property
    def text(self) -> str:
        """The normalized value."""
        return self.value.text

    @property
    def is_identifier(self) -> bool:
        """Whether the value is likely to name one record or recipient."""
        return self.kind in ADDRESS_KINDS or (
            self.kind == "number" and self.leaf.argument.lower().rstrip("s_").endswith("id")
        )

    def with_text(self, raw_text: str) -> Self:
        """Return the atom that replacing this span with `raw_text` would give."""
        value = classify_value(self.leaf.argument, raw_text)
        return replace(self, value=value, kind=_get_kind(value, self.kind == "time"))


def list_leaves(args: Mapping[str, Any], max_count: int) -> list[Leaf]:
    """Return the first `max_count` scalars of `args` that are not null or empty."""
    leaves = list[Leaf]()
    stack: list[tuple[LeafPath, Any]] = [((), args)]
    while stack and len(leaves) < max_count:
        path, node = stack.pop()
        if path and isinstance(path[-1], str) and (line := join_argv(path[-1], node)):
            node = line
        if isinstance(node, Mapping):
            stack += [((*path, key), node[key]) for key in sorted(node, key=str, reverse=True)]
        elif isinstance(node, list | tuple):
            stack += [((*path, index), node[index]) for index in reversed(range(len(node)))]
        else:
            argument = ".".join(key for key in path if isinstance(key, str))
            leaves += [Leaf(path, argument, text) for _, text in iter_leaves(node)]
    return leaves


def iter_plain_atoms(leaf: Leaf) -> Iterator[Atom]:
    """Yield the whole value, then the addresses and figures in it if it is free text."""
    value = classify_value(leaf.argument, leaf.text)
    if value.kind == "date" and (match := _DATETIME.match(leaf.text)):
        yield _create_atom(leaf, *match.span(1))
        if match[2]:
            yield _create_atom(leaf, *match.span(2), is_time=True)
        return
    yield Atom(leaf, 0, len(leaf.text), value, value.kind)
    if value.kind not in ("phrase", "text"):
        return
    remaining_text = leaf.text
    for address in iter_embedded_addresses(value):
        if (start := leaf.text.find(address.raw_text)) >= 0:
            remaining_text = remaining_text.replace(address.raw_text, " " * len(address.raw_text))
            yield _create_prose_atom(leaf, start, start + len(address.raw_text))
        else:  # The address is written with escapes.
            yield Atom(leaf, 0, 0, address, address.kind, "prose")
    for match in _PROSE_FIGURE.finditer(remaining_text):
        yield _create_prose_atom(leaf, *match.span())


def iter_syntax_atoms(leaf: Leaf, start: int = 0, end: int | None = None) -> Iterator[Atom]:
    """Yield each token of a command, query, path, URL or changed line, with its neighbours."""
    text, end = leaf.text, len(leaf.text) if end is None else end
    matches, previous_token, previous_end = _SYNTAX_TOKEN.finditer(text, start, end), "", start
    if (match := next(matches, None)) is None:
        yield replace(_create_atom(leaf, start, end), placement="syntax")
    while match:
        following = next(matches, None)
        left = previous_token, _squeeze_whitespace(text[previous_end : match.start()])
        right = (
            _squeeze_whitespace(text[match.end() : following.start() if following else end]),
            following[0] if following else "",
        )
        yield replace(_create_atom(leaf, *match.span()), placement="syntax", left=left, right=right)
        previous_token, previous_end, match = match[0], match.end(), following


def get_shape(value: ArgumentValue) -> str:
    """Return a key that is equal for values that an agent could confuse with each other."""
    if value.kind == "code":
        is_mixed = len(_DIGITS.findall(value.text)) > 1 and value.text.isalnum()
        return "mixed" if is_mixed else _DIGITS.sub("9", _LETTERS.sub("a", value.text.lstrip("#")))
    return "name" if value.kind == "word" and value.raw_text.istitle() else value.kind


def _create_atom(leaf: Leaf, start: int, end: int, *, is_time: bool = False) -> Atom:
    raw_text = next((text for _, text in iter_leaves(leaf.text[start:end])), "")
    value = classify_value(leaf.argument, raw_text)
    return Atom(leaf, start, end, value, _get_kind(value, is_time))


def _create_prose_atom(leaf: Leaf, start: int, end: int) -> Atom:
    left, right = leaf.text[max(0, start - 12) : start], leaf.text[end : end + 12]
    atom = _create_atom(leaf, start, end)
    return replace(atom, placement="prose", left=("", left), right=(right, ""))


def _get_kind(value: ArgumentValue, is_time: bool) -> str:
    return "time" if is_time else "day" if value.kind == "date" else value.kind


def _squeeze_whitespace(punctuation: str) -> str:
    return "\n" * ("\n" in punctuation) + "".join(punctuation.split()) if punctuation else ""
