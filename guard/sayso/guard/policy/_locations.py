"""The `path_under`, `url_host` and `email_domain` tests."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from sayso.guard._structure.paths import FilePath, get_path_anchor, normalize_path, parse_path
from sayso.guard._structure.urls import normalize_host
from sayso.guard.policy._outcomes import AMBIGUOUS, DIFFERENT, EQUIVALENT, EXACT, Match, Outcome
from sayso.guard.policy._similarity import normalize_text
from sayso.guard.policy.context import RuleContext, compute_fact_key

PATH_FACT = "path_under"

_WILDCARD = re.compile(r"[*?]|\{[^/{}]*,")
_UNEXPANDED = Match(Outcome.PRESUMED, Outcome.UNDECIDED)
_BRACES = re.compile(r"\{[^/]*\}")


def parse_directory(directory: str) -> str:
    """Return `directory` normalized. Raises `ValueError` unless it is a plain path."""
    if (problem := parse_path(directory).problem) or "*" in directory:
        raise ValueError(f"{directory!r} {problem or 'contains a wildcard'}; write a directory")
    return normalize_path(directory)


@lru_cache(maxsize=32_768)
def parse_domain_pattern(pattern: str) -> str:
    """Return `pattern` with its domain normalized. Raises `ValueError` if it is malformed."""
    wildcard = "*." if pattern.startswith("*.") else ""
    domain = normalize_host(pattern.removeprefix(wildcard))
    if domain is None or "" in domain.split("."):
        raise ValueError(
            f'{pattern!r} is not a domain such as "corp.test", "*.corp.test" or "[::1]"; '
            "omit any scheme, port, path or @"
        )
    return wildcard + domain


def match_domain(domain: str, patterns: Sequence[str]) -> Match:
    """Compare `domain` with `patterns`. `*.corp.test` matches subdomains at any depth."""
    is_match = any(
        domain.endswith(pattern[1:]) if pattern.startswith("*.") else domain == pattern
        for pattern in map(parse_domain_pattern, patterns)
    )
    return EXACT if is_match else DIFFERENT


def match_path(path: FilePath, directories: Sequence[str], context: RuleContext) -> Match:
    """Compare `path` with the closest of `directories`, as text and with links resolved."""
    matches = (_match_directory(path, normalize_path(d), context) for d in directories)
    return max(matches, default=DIFFERENT)


def may_be_pattern(text: str) -> bool:
    """Return whether a tool that expands patterns may read the path `text` as other paths."""
    return "[" in text or _WILDCARD.search(text) is not None


def resolve_path(text: str) -> str:
    """Return the absolute path of `text` on this machine, with symbolic links resolved."""
    return os.path.realpath(os.path.expanduser(text))  # noqa: PTH111


def fold_path(text: str) -> str:
    """Return `text` as a case-insensitive file system compares it."""
    return normalize_text(text).casefold()


def is_lexically_under(path: str, directory: str) -> bool:
    """Return whether the normalized `path` is `directory` or is inside it."""
    if get_path_anchor(path) != get_path_anchor(directory):
        return False
    prefix = "" if directory == "." else directory.rstrip("/") + "/"
    return f"{path}/".startswith(prefix) and ".." not in path[len(prefix) :].split("/")


def _match_directory(path: FilePath, directory: str, context: RuleContext) -> Match:
    is_text_under = is_lexically_under(path.normalized, directory)
    key = compute_fact_key(PATH_FACT, path.text, directory)
    if key not in context.facts and context.reads_file_system:
        is_target_under = Path(resolve_path(path.text)).is_relative_to(resolve_path(directory))
        # Without a fact, replay compares the texts. Most verdicts therefore need none.
        if is_target_under != is_text_under:
            context.facts[key] = is_target_under
    is_target_under = context.facts.get(key, is_text_under)
    anchor, leaves_anchor = get_path_anchor(path.normalized), ".." in path.normalized.split("/")
    # If only one of the two is absolute, the working directory of this process relates them.
    is_other_spelling = anchor != get_path_anchor(directory) and (
        not anchor or path.text[0] in "/~"
    )
    if is_target_under and (is_text_under or (is_other_spelling and not leaves_anchor)):
        # A wildcard may expand to a link, or to `..`. Brackets are common in plain file names.
        return _UNEXPANDED if _WILDCARD.search(path.text) else EXACT
    folded_path, folded_directory = fold_path(path.normalized), fold_path(directory)
    if is_target_under or is_lexically_under(folded_path, folded_directory):
        return EQUIVALENT
    # The tool may have another working directory.
    may_be_under = leaves_anchor or (anchor and f"/{folded_directory}/" in f"{folded_path}/")
    return (
        AMBIGUOUS if may_be_under or _may_expand_under(folded_path, folded_directory) else DIFFERENT
    )


def _may_expand_under(path: str, directory: str) -> bool:
    """Return whether `path`, read as a glob with braces, may match a path under `directory`."""
    if not may_be_pattern(path):
        return False
    anchor, directory_anchor = get_path_anchor(path), get_path_anchor(directory)
    names = directory.removeprefix(directory_anchor).strip("/").split("/")
    text = _BRACES.sub("*", path.removeprefix(anchor).strip("/"))
    head, recursion, _ = text.partition("**")
    patterns = (head + "*/" * len(names) if recursion else head).rstrip("/").split("/")
    # A path that does not start at the root may start at any segment of the other.
    min_end = 1 if directory_anchor == "/" and anchor != "/" else len(names)
    max_end = len(patterns) if anchor == "/" and directory_anchor != "/" else len(names)
    return any(
        all(map(fnmatchcase, reversed(names), reversed(patterns[:end]), strict=False))
        for end in range(min_end, min(max_end, len(patterns)) + 1)
    )
