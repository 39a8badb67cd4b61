"""Necessary conditions of tests, as keys by which a value finds the rules that it may match."""

import os
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from re import _parser  # type: ignore[attr-defined]
from typing import Literal

from sayso.guard._structure import parse_value
from sayso.guard._structure.paths import normalize_path
from sayso.guard._structure.shell import parse_shell
from sayso.guard._structure.shell_wrappers import get_program_name
from sayso.guard.policy._commands import parse_prefix
from sayso.guard.policy._conditions import Condition
from sayso.guard.policy._locations import (
    PATH_FACT,
    fold_path,
    may_be_pattern,
    parse_domain_pattern,
    resolve_path,
)
from sayso.guard.policy._similarity import (
    compute_option_keys,
    decode_path,
    format_value,
    has_parent_segment,
    normalize_text,
)
from sayso.guard.policy.context import RuleContext

KeyKind = Literal["option", "substring", "shell", "path", "url", "addresses"]

_MAX_SUBSTRING_TEXT_LENGTH = 2_000
# Two changes within one tick of a file system's clock leave the same `st_ctime`.
_TIMESTAMP_RESOLUTION_SECONDS = 2
_WORD = re.compile(r"[a-z0-9_-]+")


class LinkDetector:
    """Finds which of many `directories` are symbolic links, with one `stat` for each parent.

    Creating a link changes its parent's `st_ctime`, which invalidates that parent's result.
    """

    def __init__(self, directories: Iterable[str]) -> None:
        self._names_by_parent = defaultdict[str, set[str]](set)
        self._results_by_parent: dict[str, tuple[tuple[int, int, int], list[str]]] = {}
        for parent, name in map(posixpath.split, directories):
            self._names_by_parent[parent or "."].add(name)

    def iter_link_names(self) -> Iterator[str]:
        """Yield the last segment of each of `directories` that is now a symbolic link."""
        for parent in self._names_by_parent:
            try:
                yield from self._list_link_names(parent)
            except OSError:
                continue

    def _list_link_names(self, parent: str) -> list[str]:
        path = os.path.expanduser(parent)  # noqa: PTH111
        status = os.stat(path)  # noqa: PTH116
        version = status.st_dev, status.st_ino, status.st_ctime_ns
        cached_version, names = self._results_by_parent.get(parent, (None, []))
        if cached_version != version:
            is_cacheable = time.time() - status.st_ctime > _TIMESTAMP_RESOLUTION_SECONDS
            names = [n for n in self._names_by_parent[parent] if Path(path, n).is_symlink()]
            if is_cacheable:
                self._results_by_parent[parent] = version, names
        return names


def iter_condition_keys(condition: Condition) -> Iterator[tuple[KeyKind, set[Hashable]]]:
    """Yield alternative sets of keys. A value that may match has a key in each of those sets."""
    for options in (None if condition.equals is None else [condition.equals], condition.one_of):
        if options and not any(isinstance(option, bool) for option in options):
            yield "option", {key for option in options for key in compute_option_keys(option)}
    if condition.matches is not None:
        nodes = _parser.parse(condition.matches)
        text = "".join(chr(value) if op.name == "LITERAL" else " " for op, value in nodes)
        for word in _list_words(text):
            yield "substring", {word}
    if condition.contains and all(words := list(map(_list_words, condition.contains))):
        yield "substring", {max(alternatives, key=len) for alternatives in words}
    if condition.command_prefix:
        yield "shell", set(map(_get_prefix_key, condition.command_prefix))
    if directories := [normalize_path(directory) for directory in condition.path_under or ()]:
        names = {fold_path(directory).rpartition("/")[2] for directory in directories}
        if all(name.strip(".") and name[0] != "~" for name in names):
            yield "path", {*names}
    if condition.url_host:
        yield "url", {parse_domain_pattern(p).removeprefix("*.") for p in condition.url_host}
    if patterns := condition.email_domain:
        yield "addresses", {parse_domain_pattern(p).removeprefix("*.") for p in patterns}


def compute_value_keys(kind: KeyKind, value: object, context: RuleContext) -> set[Hashable] | None:
    """Return the keys of `value`, or None if it may match any test of `kind`.

    For `substring`, the keys are texts in which to search for a rule's key.
    """
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    if kind == "option":
        return None if has_parent_segment(value) else {*compute_option_keys(value)}
    if kind == "substring":
        return _compute_search_texts(format_value(value))
    if not isinstance(value, str) or (parsed := parse_value(kind, value)).problem:
        return None
    if kind == "shell":
        return _compute_command_keys(value)
    if kind == "path":
        return _compute_path_keys(value, context)
    domains = (getattr(part, "host" if kind == "url" else "domain") for part in parsed.parts)
    return {d.split(".", count)[-1] for d in domains for count in range(d.count(".") + 1)}


def _list_words(text: str) -> list[str]:
    return _WORD.findall(text.lower()) if text.isascii() else []


def _compute_search_texts(text: str) -> set[Hashable] | None:
    if len(text) > _MAX_SUBSTRING_TEXT_LENGTH or not text.isascii() or has_parent_segment(text):
        return None
    unquoted = re.sub(r"""\\\n|['"\\]""", "", text)
    normalized = normalize_text(text)
    return {t.lower() for t in (text, unquoted, normalized, decode_path(normalized))}


def _get_prefix_key(prefix: str) -> Hashable:
    program, *arguments = parse_prefix(prefix)
    operands = [word.text for word in arguments if not word.text.startswith("-")]
    return get_program_name(program), *operands[-1:]


def _compute_command_keys(text: str) -> set[Hashable] | None:
    keys: set[Hashable] = set()
    for command in parse_shell(text).parts:
        if command.is_opaque or not all(word.is_literal for word in command.words):
            return None
        if command.words:
            program = get_program_name(command.words[0])
            keys |= {(program,), *((program, word.text) for word in command.words[1:])}
    return keys


def _compute_path_keys(text: str, context: RuleContext) -> set[Hashable] | None:
    paths = [normalize_path(text)]
    has_link_fact = any(key.startswith(PATH_FACT) for key in context.facts)
    if ".." in paths[0].split("/") or may_be_pattern(text) or has_link_fact:
        return None
    paths += [resolve_path(text)] if context.reads_file_system else []
    return {segment for path in paths for segment in fold_path(path).split("/")}
