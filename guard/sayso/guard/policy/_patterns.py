"""Regular expressions in Python's syntax, matched in linear time by RE2.

RE2 reads some of that syntax differently: its `\\w` is ASCII, and `{,3}` is literal text. A pattern
is therefore parsed by Python's own parser, and its syntax tree is written out for RE2.
"""

import re
import sys
from collections.abc import Iterable
from functools import cache, lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import re2

from sayso.guard.errors import InputError

MAX_MATCH_COST = 50_000_000
"""Limit on RE2 instructions times bytes of text, which bounds the work of one match."""

_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}
_LOOKAROUND = "a lookahead or lookbehind; combine `matches` with `not_matches`, or use two rules"
_BACKREFERENCE = "a backreference or a conditional group; list the alternatives with |"
_UNSUPPORTED = {
    "ASSERT": _LOOKAROUND,
    "ASSERT_NOT": _LOOKAROUND,
    "FAILURE": _LOOKAROUND,
    "GROUPREF": _BACKREFERENCE,
    "GROUPREF_EXISTS": _BACKREFERENCE,
    "ATOMIC_GROUP": "an atomic group; write (?:...)",
    "POSSESSIVE_REPEAT": "a possessive quantifier; remove its trailing +",
}


class _Program(NamedTuple):
    """A compiled pattern. Unless `is_exact`, it matches a superset of what the pattern matches."""

    regexp: Any
    is_exact: bool


def validate_linear_time_pattern(pattern: str) -> None:
    """Raise `InputError` if `pattern`, which is valid in Python, has no linear-time equivalent."""
    if _compile_pattern(pattern, 0, is_ascii=True) is None:
        raise InputError(
            f"{pattern!r} is too large; keep repeat counts, multiplied where nested, "
            "at 1000 or less, or write * or +"
        )


def match_pattern(pattern: str, text: str, flags: int = 0, *, partial: bool = False) -> bool | None:
    """Return whether `pattern` matches all of `text`, or with `partial` any part of it.

    Returns None if that cannot be decided within `MAX_MATCH_COST`.
    """
    data = text.encode(errors="surrogatepass")
    try:
        program = _compile_pattern(pattern, flags, is_ascii=True)
    except InputError:
        return None
    if program is None or program.regexp.programsize * len(data) > MAX_MATCH_COST:
        return None
    if not text.isascii() and not (program := _compile_pattern(pattern, flags, is_ascii=False)):
        return None
    if (program.regexp.search if partial else program.regexp.fullmatch)(data) is None:
        return False
    return True if program.is_exact else None


@lru_cache(maxsize=4096)
def _compile_pattern(pattern: str, flags: int, *, is_ascii: bool) -> _Program | None:
    """Compile for ASCII text or for any text. Returns None if RE2 rejects the program's size."""
    tree = _parser.parse(pattern, flags)
    translator = _Translator(pattern, is_ascii=is_ascii)
    options = re2.Options()
    options.log_errors = False
    try:
        regexp = re2.compile(translator.translate_group(tree, tree.state.flags).encode(), options)
    except re2.error:
        return None
    return _Program(regexp, translator.is_exact)


class _Translator:
    """Writes a syntax tree of `re` in RE2's syntax. `is_ascii` keeps character classes small."""

    def __init__(self, pattern: str, *, is_ascii: bool) -> None:
        self._pattern, self._is_ascii = pattern, is_ascii
        self.is_exact = True

    def translate_group(self, nodes: Iterable[tuple[Any, Any]], flags: int) -> str:
        body = "".join(
            self._translate_node(opcode.name, operand, flags) for opcode, operand in nodes
        )
        return f"(?{'i' if flags & re.IGNORECASE else '-i'}:{body})"

    def _translate_node(self, opcode: str, operand: Any, flags: int) -> str:
        match opcode:
            case "LITERAL":
                return _escape_code_point(operand)
            case "NOT_LITERAL":
                return f"[^{_escape_code_point(operand)}]"
            case "ANY":
                return "(?s:.)" if flags & re.DOTALL else "."
            case "IN":
                members = (
                    self._translate_class_member(kind.name, value, flags) for kind, value in operand
                )
                return f"[{''.join(members)}]"
            case "CATEGORY":
                return f"[{self._translate_class_member(opcode, operand, flags)}]"
            case "AT":
                return self._translate_anchor(operand.name, flags)
            case "BRANCH":
                return f"(?:{'|'.join(self.translate_group(nodes, flags) for nodes in operand[1])})"
            case "SUBPATTERN":
                _, added_flags, removed_flags, nodes = operand
                return self.translate_group(nodes, (flags | added_flags) & ~removed_flags)
            case "MAX_REPEAT" | "MIN_REPEAT":
                minimum, maximum, nodes = operand
                upper_bound = "" if maximum == _parser.MAXREPEAT else maximum
                return f"{self.translate_group(nodes, flags)}{{{minimum},{upper_bound}}}"
        construct = _UNSUPPORTED.get(opcode, f"the unsupported construct {opcode}")
        raise InputError(f"{self._pattern!r} cannot run in linear time, as it has {construct}")

    def _translate_class_member(self, kind: str, value: Any, flags: int) -> str:
        match kind:
            case "NEGATE":
                return "^"
            case "LITERAL":
                return _escape_code_point(value)
            case "RANGE":
                return "-".join(map(_escape_code_point, value))
        last_code_point = 0x7F if self._is_ascii else sys.maxunicode
        return _format_category_ranges(_CATEGORIES[value.name], flags & re.ASCII, last_code_point)

    def _translate_anchor(self, anchor: str, flags: int) -> str:
        if anchor in ("AT_BOUNDARY", "AT_NON_BOUNDARY"):
            if self._is_ascii or flags & re.ASCII:
                return r"\b" if anchor == "AT_BOUNDARY" else r"\B"
            # RE2 has only ASCII word boundaries. Omitting the assertion can only add matches.
            self.is_exact = False
            return ""
        if flags & re.MULTILINE and anchor in ("AT_BEGINNING", "AT_END"):
            return "(?m:^)" if anchor == "AT_BEGINNING" else "(?m:$)"
        return r"\A" if anchor.startswith("AT_BEGINNING") else r"\z"


def _escape_code_point(code_point: int) -> str:
    return f"\\x{{{code_point:x}}}"


@cache
def _format_category_ranges(category: str, flags: int, last_code_point: int) -> str:
    """Return the code points up to `last_code_point` that `re` puts in `category`, as ranges."""
    alphabet = "".join(map(chr, range(last_code_point + 1)))
    return "".join(
        f"{_escape_code_point(match.start())}-{_escape_code_point(match.end() - 1)}"
        for match in re.finditer(f"{category}+", alphabet, flags)
    )
