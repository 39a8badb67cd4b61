"""The `command_prefix` test."""

import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from sayso.guard._structure.shell import Command, parse_shell
from sayso.guard._structure.shell_words import Word
from sayso.guard._structure.shell_wrappers import get_program_name
from sayso.guard.policy._outcomes import AMBIGUOUS, DIFFERENT, EQUIVALENT, EXACT, Match


@lru_cache(maxsize=32_768)
def parse_prefix(prefix: str) -> tuple[Word, ...]:
    """Return the words of `prefix`. Raises `ValueError` unless it is one literal command."""
    try:
        words = tuple(map(Word, shlex.split(prefix)))
    except ValueError:
        words = ()
    commands = parse_shell(prefix).parts
    if not commands or commands[0].words != words or commands[0].has_side_channel:
        raise ValueError(
            f"{prefix!r} is not a program and its first arguments; omit operators, "
            "redirections, assignments, variables and wildcards"
        )
    return words


def match_command(command: Command, prefixes: Sequence[str]) -> Match:
    """Compare `command` with the closest of `prefixes`."""
    matches = (_match_prefix(command, parse_prefix(prefix)) for prefix in prefixes)
    match = max(matches, default=DIFFERENT)
    if command.is_opaque:
        return max(match.remove_proof(), AMBIGUOUS)
    if command.has_side_channel or not command.words:
        return match.remove_proof()
    return match


def _match_prefix(command: Command, prefix: tuple[Word, ...]) -> Match:
    words, wrapper_words = command.words, command.wrapper_words
    if words[: len(prefix)] == prefix:
        return EXACT
    # A prefix such as `sudo systemctl` covers the wrapped command, because it names its program.
    if len(prefix) > len(wrapper_words) and (*wrapper_words, *words)[: len(prefix)] == prefix:
        return EXACT
    if not words or get_program_name(words[0]) != get_program_name(prefix[0]):
        return DIFFERENT
    arguments, expected = words[1:], prefix[1:]
    while arguments and expected and arguments[0] == expected[0]:
        arguments, expected = arguments[1:], expected[1:]
    if arguments and expected and _is_subcommand(arguments[0]) and _is_subcommand(expected[0]):
        return DIFFERENT
    # Options may come in any order, so `git -C x push` may be `git push`, and `rm -fr` is `rm -rf`.
    tokens = {token for word in arguments for token in _split_option(word.text)}
    missing = [token for word in expected for token in _split_option(word.text) - tokens]
    if not missing:
        return EQUIVALENT if all(word.text.startswith("-") for word in expected) else AMBIGUOUS
    if all(any(_may_expand_to(word, token) for word in arguments) for token in missing):
        return AMBIGUOUS
    return DIFFERENT


def _is_subcommand(word: Word) -> bool:
    return word.is_literal and word.text[:1].isalpha()


def _split_option(text: str) -> set[str]:
    if text.startswith("--"):
        return {text.partition("=")[0], text}
    return {f"-{letter}" for letter in text[1:]} if text.startswith("-") else {text}


def _may_expand_to(word: Word, token: str) -> bool:
    """Return whether `word` may mean `token`: as an expansion, or as an option's other form."""
    if not word.is_literal:
        return not word.is_glob or fnmatchcase(token, word.text) or token.startswith(("/", "."))
    if not (word.text.startswith("-") and token.startswith("-")):
        return False
    name, expected_name = word.text.lstrip("-").lower(), token.lstrip("-").lower()
    if word.text.startswith("--"):
        return bool(name) and (expected_name.startswith(name) or name.startswith(expected_name))
    return expected_name[:1] in name
