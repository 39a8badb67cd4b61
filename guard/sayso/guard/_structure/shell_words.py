"""The words of a shell command, with quotes removed as bash removes them."""

import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

_VARIABLE = r"\$(?:[A-Za-z_]\w*+|[\d?$!#@*-]|\{[A-Za-z_]\w*+\})"
_SEGMENT = re.compile(
    rf"""'(?P<single>[^']*+)'
    |"(?P<double>(?:[^"\\$`]|\\.|{_VARIABLE}|\$(?=["\s|/.,)]))*+)"
    |\\(?P<escaped>[^\n])
    |(?P<variable>{_VARIABLE})
    |(?P<bare>[^ \t\n'"\\$`|&;<>()]++|\$\Z)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_DOUBLE_QUOTED_ESCAPE = re.compile(r'\\(?:([$`"\\])|\n)')
_UNESCAPED_VARIABLE = re.compile(rf"(?:[^\\]|\\.)*?{_VARIABLE}", re.DOTALL | re.ASCII)


class Word(NamedTuple):
    """One word. Unless `is_literal`, the shell expands `text` to any number of other words."""

    text: str
    is_literal: bool = True

    @property
    def is_glob(self) -> bool:
        """Whether the word expands only to file names that match `text`."""
        is_pattern = re.search(r"[*?]", self.text) and not re.search(r"[$`{\[]", self.text)
        return not self.is_literal and bool(is_pattern)


def join_words(words: Iterable[Word]) -> str:
    """Return a command line for `words`, with literal words quoted where they need it."""
    return " ".join(shlex.quote(w.text) if w.is_literal else w.text for w in words).rstrip()


def decode_word(source: str) -> Word | None:
    """Remove the quotes of `source`.

    Returns None unless it is exactly one word, whose only expansions are plain variables, globs,
    braces and tildes. None of those runs a command.
    """
    segments, unquoted, has_variable, offset = [], [], False, 0
    while offset < len(source):
        if (match := _SEGMENT.match(source, offset)) is None:
            return None
        kind, offset = match.lastgroup or "", match.end()
        text = match[kind]
        has_variable |= kind == "variable"
        if kind == "double":
            has_variable |= _UNESCAPED_VARIABLE.match(text) is not None
            text = _DOUBLE_QUOTED_ESCAPE.sub(r"\1", text)
        segments.append(text)
        unquoted.append(text if kind == "bare" else "_")
    if source.startswith("#") or not source:
        return None
    return Word("".join(segments), not has_variable and not _has_pattern("".join(unquoted)))


def _has_pattern(unquoted: str) -> bool:
    has_braces = "{" in unquoted and "}" in unquoted and ("," in unquoted or ".." in unquoted)
    has_brackets = "[" in unquoted and "]" in unquoted
    return has_braces or has_brackets or re.search(r"[*?]|^~|[=:]~", unquoted) is not None
