"""Applies a pattern to each part of a command line, a query, a URL or an address list."""

import re
from collections.abc import Callable

from sayso.guard._structure import ParsedValue, Part
from sayso.guard._structure.addresses import Address
from sayso.guard._structure.shell import Command
from sayso.guard._structure.shell_words import Word, join_words
from sayso.guard._structure.urls import Url
from sayso.guard.policy._patterns import match_pattern

_PLACEHOLDER = "placeholder.invalid"
_READ_STATEMENT = re.compile(r"[(\s]*(select|with|explain|show|values)\b", re.IGNORECASE)
_HOST_IN_PATH = re.compile(r"(?<![\w.-])[\w-]*\.[\w.-]+")
_MAX_PROBE_COUNT = 300


def matches_any_part(pattern: str, parsed: ParsedValue, flags: int) -> bool:
    """Return whether `pattern` matches some part of `parsed` as a whole."""
    texts = (text for part in parsed.parts for text in {part.text, _get_plain_text(part)})
    return any(match_pattern(pattern, text, flags) for text in texts)


def covers_every_part(pattern: str, text: str, parsed: ParsedValue) -> bool:
    """Return whether `pattern`, which matches `text`, also accounts for each of its parts."""

    def is_match(candidate: str) -> bool:
        return match_pattern(pattern, candidate) is True

    def covers_part(part: Part) -> bool:
        match part:
            case Command():
                return _covers_command(is_match, part, text if len(parsed.parts) == 1 else None)
            case Url():
                return _covers_url(is_match, part)
            case Address():
                return (is_match(part.address) or is_match(part.text)) and not _is_open_ended(
                    lambda domain: is_match(f"{part.address.partition('@')[0]}@{domain}"),
                    part.domain,
                )
        if _READ_STATEMENT.match(part.text) and not getattr(part, "is_read_only", True):
            return False
        spellings = (part.text, f"{part.text};", *([text] if _is_only_part(part, text) else []))
        return any(map(is_match, spellings))

    return parsed.problem is None and all(map(covers_part, parsed.parts))


def _get_plain_text(part: Part) -> str:
    if isinstance(part, Command):
        return " ".join(word.text for word in part.words)
    # Importing `Statement` would load sqlglot for every format.
    return part.address if isinstance(part, Address) else getattr(part, "plain_text", part.text)


def _is_only_part(part: Part, text: str) -> bool:
    """A comment is not ignored, because it may hold the text that the pattern requires."""
    return text.strip(" \t\r\n;") == part.text


def _covers_command(is_match: Callable[[str], bool], command: Command, text: str | None) -> bool:
    if command.has_side_channel or command.is_opaque or not command.words:
        return False
    if is_match(command.text) or (text is not None and _is_only_part(command, text)):
        return True
    # A pattern that names both the wrapper and the wrapped program covers the wrapped command.
    wrapper, (_, *arguments) = command.wrapper_words, command.words
    return (
        bool(wrapper)
        and is_match(join_words((*wrapper, *command.words)))
        and not is_match(join_words((*wrapper, Word(_PLACEHOLDER), *arguments)))
    )


def _covers_url(is_match: Callable[[str], bool], url: Url) -> bool:
    """Refuse a match in which a wildcard extends the host, or runs from the host into the path."""
    scheme = url.text[: len(url.scheme) + len("://")] if url.scheme else ""
    remainder = url.text.removeprefix(scheme)
    host = re.split(r"[/?#]|:(?![\w:.]*\])", remainder)[0]
    tail = remainder.removeprefix(host)
    if not is_match(f"{scheme}{_PLACEHOLDER}{tail}"):
        return not _is_open_ended(lambda other: is_match(f"{scheme}{other}{tail}"), host)
    names = list(_HOST_IN_PATH.finditer(tail))
    return len(names) <= _MAX_PROBE_COUNT and not any(
        is_match(f"{scheme}{tail[name.start() :]}")
        and not is_match(f"{scheme}{host}{tail[name.end() :]}")
        for name in names
    )


def _is_open_ended(is_match: Callable[[str], bool], host: str) -> bool:
    """Return whether the pattern names a shorter domain, and a wildcard matches the rest."""
    if is_match(_PLACEHOLDER) or not is_match(f"{host}.invalid") or not re.search("[a-z]", host):
        return False
    return len(host) > _MAX_PROBE_COUNT or any(is_match(host[:end]) for end in range(1, len(host)))
