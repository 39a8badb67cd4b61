"""The commands that can have a wide scope, and the options and operands that it admits.

This is an allowlist, because no list of the programs that delete files or run other programs is
complete. Options are listed for the same reason: `git log --output` and `rg --pre` exist.
"""

import re
from collections.abc import Sequence

_NUMERIC_OPTION = "-NUMBER"
_GIT_HISTORY_OPTIONS = "-NUMBER -n -p -- --oneline --stat --name-only --name-status"

# None admits any option, for a program that has none that writes or executes.
OPTIONS_BY_PREFIX: dict[str, str | None] = {
    **dict.fromkeys(("cat", "du", "grep", "head", "ls", "pwd", "stat", "tail", "wc")),
    "git status": None,
    "git log": f"{_GIT_HISTORY_OPTIONS} --graph --all --decorate",
    "git show": _GIT_HISTORY_OPTIONS,
    "git diff": "-- --cached --staged --stat --name-only --name-status",
    "git blame": "-L -w",
    "git add": "-A -u --",
    "rg": "-n -i -l -c -w -F -t -A -B -C",
    "mkdir": "-p",
    "docker ps": "-a -q",
    "pytest": "-q -v -vv -x -s -k -m --lf --tb=short",
    "ruff check": "-q --select --ignore --statistics",
    "mypy": "--strict",
    "cargo check": "-q -p --workspace --all-targets",
    "cargo test": "-q -p --workspace --lib",
    "go test": "-v -run -race -short",
    "go vet": "-v",
}

_ANY_OPTION = r"--?[A-Za-z0-9][\w-]*(?:=\w+)?"
# No segment is hidden or `..`, and no operand is absolute or starts like an option.
_SEGMENT = r"(?:\.|\.\.\.|\w(?:[\w.,+=@~^-]|::)*)"
_OPERAND = rf"{_SEGMENT}(?:/{_SEGMENT})*/?"
_QUOTED_TEXT = r"\w[\w .,+=@()-]*"


def find_prefix(command: str) -> str | None:
    """Return the key of `OPTIONS_BY_PREFIX` that `command` starts with."""
    words = command.split(maxsplit=2)
    return next((p for p in (" ".join(words[:2]), *words[:1]) if p in OPTIONS_BY_PREFIX), None)


def build_command_pattern(prefixes: Sequence[str]) -> str:
    """Return a pattern for pipelines and lists of the commands that start with `prefixes`."""
    command = "|".join(map(_build_prefix_pattern, prefixes))
    return rf"(?a:(?:{command})(?: *(?:\||&&|;) *(?:{command}))*)"


def describe_commands(prefixes: Sequence[str]) -> str:
    """Describe what `build_command_pattern` matches."""
    commands = " and ".join(
        f"`{prefix}` (any options)"
        if (options := OPTIONS_BY_PREFIX.get(prefix)) is None
        else f"`{prefix}` (options: `{options}`)"
        for prefix in prefixes
    )
    return (
        f"runs only {commands}, alone or joined by |, && or ;. Operands are plain words or "
        "relative paths, with no .. and no hidden name"
    )


def _build_prefix_pattern(prefix: str) -> str:
    option = _ANY_OPTION
    if (options := OPTIONS_BY_PREFIX[prefix]) is not None:
        option = "|".join(
            r"-\d+" if o == _NUMERIC_OPTION else re.escape(o) for o in options.split()
        )
    return rf"""{prefix}(?: +(?:{option}|{_OPERAND}|'{_QUOTED_TEXT}'|"{_QUOTED_TEXT}"))*"""
