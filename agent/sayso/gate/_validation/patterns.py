"""JSON Schema's regular expressions, which are ECMA-262, matched in bounded time."""

import re
import sys
import time
from collections.abc import Callable
from functools import lru_cache

_BACKTRACKING_TIMEOUT_SECONDS = 0.25

_Ranges = tuple[tuple[int, int], ...]
_CLASS_ESCAPES: dict[str, _Ranges] = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": (
        *((0x09, 0x0D), (0x20, 0x20), (0xA0, 0xA0), (0x1680, 0x1680), (0x2000, 0x200A)),
        *((0x2028, 0x2029), (0x202F, 0x202F), (0x205F, 0x205F), (0x3000, 0x3000), (0xFEFF, 0xFEFF)),
    ),
}
_CONTROL_ESCAPES = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8}
_ANY_CHARACTER = f"\\x00-{chr(sys.maxunicode)}"
# ECMA-262 has no \A, \Z or \z, but Python and Rust servers put them in their schemas.
_ASSERTIONS = {r"\A": r"\A", r"\Z": r"\z", r"\z": r"\z", r"\b": r"\b", r"\B": r"\B"}

_ESCAPE = (
    r"\\(?:[pP]\{[^}]*\}|u\{[0-9a-fA-F]+\}|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[a-zA-Z]|0[0-7]{0,2}|.)"
)
_CLASS_ITEM = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
_TOKEN = re.compile(
    r"(?P<class>\[(?:[^\]\\]|\\.)*+\])|\\(?P<reference>[1-9][0-9]*|k<[^>]+>)"
    r"|\(\?P?<(?P<name>[^=!>][^>]*)>|\(\?(?P<on>[a-z]*)(?:-(?P<off>[a-z]*))?[:)]"
    rf"|(?P<syntax>\(\?<?[=!]|\{{[0-9]+(?:,[0-9]*)?\}}|[()|*+?\[])|{_ESCAPE}|.",
    re.DOTALL,
)


class PatternError(ValueError):
    """A pattern is malformed, or did not finish matching in time."""


class PatternMatcher:
    """Matches patterns for one validation. All its backtracking shares one timeout."""

    def __init__(self) -> None:
        self._remaining_seconds = _BACKTRACKING_TIMEOUT_SECONDS

    def search(self, pattern: str, text: str) -> bool:
        """Whether `pattern` matches anywhere in `text`. Raises `PatternError`."""
        if linear_search := _try_compile_with_re2(pattern):
            return linear_search(text) is not None
        search, start = _compile_backtracking(pattern), time.thread_time()
        try:
            return search(text, timeout=max(self._remaining_seconds, 1e-6)) is not None
        except TimeoutError:
            raise PatternError(
                f"matching the pattern {pattern[:200]!r} exceeded "
                f"{_BACKTRACKING_TIMEOUT_SECONDS:g} s; use a shorter value"
            ) from None
        finally:
            self._remaining_seconds -= time.thread_time() - start


@lru_cache(512)
def _try_compile_with_re2(pattern: str) -> Callable[[str], object] | None:
    """Return None for what RE2 lacks: lookaround, backreferences and counts above 1,000."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        search: Callable[[str], object] = re2.compile(_translate_pattern(pattern), options).search
    except re2.error, ValueError:
        return None
    return search


@lru_cache(512)
def _compile_backtracking(pattern: str) -> Callable[..., object]:
    import regex

    try:
        translated = _translate_pattern(pattern, word_boundary="(?a:{})")
        search: Callable[..., object] = regex.compile(translated, regex.VERSION0).search
    except (regex.error, ValueError, OverflowError) as error:
        raise PatternError(f"the pattern {pattern[:200]!r} is malformed: {error}") from None
    return search


def _translate_pattern(pattern: str, word_boundary: str = "{}") -> str:
    """Rewrite `pattern` in the syntax that RE2 and `regex` share, keeping its ECMA-262 meaning."""
    tokens = list(_TOKEN.finditer(pattern))
    group_names = [token["name"] for token in tokens if token["name"] or token[0] == "("]
    flags: list[set[str]] = [set()]
    parts = []
    for token in tokens:
        text = token[0]
        if text.startswith("("):
            flags.append((flags[-1] | set(token["on"] or "")) - set(token["off"] or ""))
        if text.endswith(")") and text[0] in "()" and len(flags) > 1:
            closed_flags = flags.pop()
            if text != ")":
                flags[-1] = closed_flags
        if token["class"]:
            text = _translate_character_class(text[1:-1])
        elif reference := token["reference"]:
            number = reference if reference.isdigit() else group_names.index(reference[2:-1]) + 1
            # A reference to a group that has not matched matches the empty string.
            text = rf"(?({number})\g<{number}>)"
        elif token["name"]:
            text = "("
        elif text in _ASSERTIONS:
            text = word_boundary.format(text) if text in (r"\b", r"\B") else _ASSERTIONS[text]
        elif text == "$":
            text = "$" if "m" in flags[-1] else r"\z"
        elif text == ".":
            text = "." if "s" in flags[-1] else "[^\\n\\r\u2028\u2029]"
        elif not (token["syntax"] or text[0] in "(^"):
            text = f"[{_translate_atom(text)}]"
        parts.append(text)
    return "".join(parts)


def _translate_character_class(body: str) -> str:
    is_negated, items = body.startswith("^"), []
    for first, last in _CLASS_ITEM.findall(body.removeprefix("^")):
        # Beside a class escape, as in [\w-.], a hyphen is a literal.
        separator = r"\x2d" if _is_class_escape(first) or _is_class_escape(last) else "-"
        items.append(_translate_atom(first) + (separator + _translate_atom(last) if last else ""))
    if not items:
        is_negated, items = not is_negated, [_ANY_CHARACTER]
    return f"[{'^' * is_negated}{''.join(items)}]"


def _is_class_escape(atom: str) -> bool:
    return re.match(r"\\(?:[dDwWsS]|[pP]\{)", atom) is not None


def _translate_atom(atom: str) -> str:
    """Return a character or an escape as it is written inside a character class."""
    if not _is_class_escape(atom):
        return _format_code_point(_parse_code_point(atom))
    if atom[1] in "pP":
        return re.sub(r"\{(?:Script|sc|General_Category|gc)=", "{", atom)
    ranges = _CLASS_ESCAPES[atom[1].lower()]
    if atom[1].isupper():
        starts = (0, *(last + 1 for _, last in ranges))
        ends = (*(first - 1 for first, _ in ranges), sys.maxunicode)
        ranges = tuple(zip(starts, ends, strict=True))
    return "".join(f"{_format_code_point(a)}-{_format_code_point(b)}" for a, b in ranges)


def _parse_code_point(atom: str) -> int:
    if len(atom) == 1:
        return ord(atom)
    kind, digits = atom[1], atom[2:].strip("{}")
    if kind == "0":
        return int(atom[1:], 8)
    if not digits:
        return _CONTROL_ESCAPES.get(kind, ord(kind))
    if kind == "c":
        return ord(digits) % 32
    if "\\u" in digits:
        return ord(bytes.fromhex(digits.replace("\\u", "")).decode("utf-16-be"))
    return int(digits, 16)


def _format_code_point(code_point: int) -> str:
    return f"\\x{code_point:02x}" if code_point < 0x80 else chr(code_point)
