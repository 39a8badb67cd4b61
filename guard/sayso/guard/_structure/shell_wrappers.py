"""Programs that run another command, such as `sudo`, `xargs`, `find -exec` and `sh -c`."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from sayso.guard._structure.shell_words import Word

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})
_VARIABLE_BUILTINS = frozenset(
    {"declare", "export", "let", "local", "printf", "read", "readonly", "test", "typeset", "unset"}
)
_FIND_ACTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})


class WrappedCommand(NamedTuple):
    """The words `start:stop` of a wrapper.

    Attributes:
        is_script: Whether a shell parses the words again.
        placeholder: A text that the wrapper replaces with its input.
        appends_input: Whether the wrapper adds further arguments.
    """

    start: int
    stop: int
    is_script: bool = False
    placeholder: str | None = None
    appends_input: bool = False

    def extract_words(self, wrapper_words: Sequence[Word]) -> tuple[Word, ...]:
        """Return the wrapped command. A word that depends on the input is not literal."""
        words = [
            word._replace(is_literal=False)
            if self.placeholder and self.placeholder in word.text
            else word
            for word in wrapper_words[self.start : self.stop]
        ]
        return (*words, *([Word("", is_literal=False)] if self.appends_input else []))


class _Syntax(NamedTuple):
    """A wrapper's options without and with a value, and its operands before the command."""

    switches: str = ""
    value_options: str = ""
    operand_count: int = 0
    is_script: bool = False


_CONTAINER_EXEC = _Syntax("-i -t -d -T --interactive --tty", "-u -w --user --workdir", 1)
_WRAPPERS = {
    "builtin": _Syntax(),
    "busybox": _Syntax(),
    "bundle exec": _Syntax(),
    "chroot": _Syntax(operand_count=1),
    "command": _Syntax("-p"),
    "coproc": _Syntax(),
    "doas": _Syntax("-n", "-u"),
    "docker exec": _CONTAINER_EXEC,
    "env": _Syntax("-i -0 -v --ignore-environment", "-u -C --unset --chdir"),
    "eval": _Syntax(is_script=True),
    "exec": _Syntax("-c -l", "-a"),
    "flock": _Syntax("-n -s -x -u -o", "-w -E", 1),
    "ionice": _Syntax("-t", "-c -n"),
    "ltrace": _Syntax("-f -c", "-e -o"),
    "nice": _Syntax("", "-n --adjustment"),
    "nohup": _Syntax(),
    "parallel": _Syntax("-k", "-j --jobs", is_script=True),
    "pipenv run": _Syntax(),
    "pkexec": _Syntax("", "--user"),
    "podman exec": _CONTAINER_EXEC,
    "poetry run": _Syntax(),
    "setsid": _Syntax("-c -f -w"),
    "ssh": _Syntax("-4 -6 -A -C -n -q -T -t -v", "-i -J -l -p", 1, is_script=True),
    "stdbuf": _Syntax("", "-i -o -e"),
    "strace": _Syntax("-f -c -t -T", "-e -o -s"),
    "sudo": _Syntax("-A -b -E -H -k -n -S", "-u -g -D --user --group"),
    "taskset": _Syntax("-a -c", operand_count=1),
    "time": _Syntax("-p -v", "-f"),
    "timeout": _Syntax("-v --foreground --preserve-status", "-k -s --kill-after --signal", 1),
    "trap": _Syntax(is_script=True),
    "unshare": _Syntax("-f -m -n -p -r -U"),
    "uv run": _Syntax("-q --frozen --locked --no-sync", "-p --extra --group --python --with"),
    "watch": _Syntax("-d -t", "-n --interval", is_script=True),
    "xargs": _Syntax("-0 -r -t -x --null --no-run-if-empty", "-a -d -E -I -L -n -P -s"),
}


def get_program_name(word: Word) -> str:
    """Return the program that `word` names, without its directory and in lower case."""
    return posixpath.basename(word.text).lower()


def find_wrapped_commands(words: Sequence[Word]) -> Iterator[WrappedCommand | None]:
    """Yield each command that the command `words` runs, or None for one that cannot be located."""
    program, texts = get_program_name(words[0]), [word.text for word in words]
    if program in SHELLS or program in ("su", "runuser", "script"):
        yield from _find_script(words)
    elif texts[0] in ("source", ".") and words[1:] and _is_unknown_script(words[1]):
        yield None
    elif program == "find":
        yield from _find_actions(words)
    elif program in _VARIABLE_BUILTINS:
        # Bash evaluates the subscript in a variable name such as `a[$(id)]`, even if it is quoted.
        names_variable = program not in ("printf", "test") or "-v" in texts
        if (names_variable and any("[" in text for text in texts)) or texts[:2] == ["printf", "-v"]:
            yield None
    elif program in ("kubectl", "oc") and "exec" in texts:
        yield WrappedCommand(texts.index("--") + 1, len(texts)) if "--" in texts else None
    elif program == "command" and texts[1:2] in (["-v"], ["-V"]):
        return
    elif syntax := _WRAPPERS.get(name := " ".join([program, *texts[1:2]])) or _WRAPPERS.get(
        name := program
    ):
        start = _skip_options(words, len(name.split()), syntax)
        if start is None:
            yield None
        elif start < len(words) and program in ("xargs", "parallel"):
            placeholder = _find_placeholder(texts[:start])
            yield WrappedCommand(start, len(words), syntax.is_script, placeholder, not placeholder)
        elif start < len(words):
            yield WrappedCommand(start, len(words), syntax.is_script)


def _find_placeholder(options: Sequence[str]) -> str | None:
    """Return the value of xargs's `-I`."""
    for option, following in reversed(list(pairwise([*options, ""]))):
        if option.startswith("-I"):
            return option[2:] or following
    return None


def _find_actions(words: Sequence[Word]) -> Iterator[WrappedCommand | None]:
    start = None
    for index, (text, is_literal) in enumerate(words):
        if not is_literal and re.search(r"^$|[$`{]", text):
            yield None  # The word may expand to an action.
        if start is None:
            start = index + 1 if text in _FIND_ACTIONS else None
        elif text == ";" or (text == "+" and words[index - 1].text == "{}"):
            yield WrappedCommand(start, index, placeholder="{}")
            start = None
    if start is not None:
        yield WrappedCommand(start, len(words), placeholder="{}")


def _find_script(words: Sequence[Word]) -> Iterator[WrappedCommand | None]:
    for index, word in enumerate(words[1:], 1):
        if re.fullmatch(r"[-+][A-Za-z]*c[A-Za-z]*|--(session-)?command(=.*)?", word.text):
            is_plain = (
                index + 1 < len(words)
                and all(re.fullmatch("-[celuvx]+", w.text) for w in words[1 : index + 1])
                and not words[index + 1].text.startswith(("-", "+"))
            )
            yield WrappedCommand(index + 1, index + 2, is_script=True) if is_plain else None
            return
    # Without a script file, a shell runs its standard input.
    operands = [word for word in words[1:] if not word.text.startswith("-")]
    reads_input = not operands or _is_unknown_script(operands[0]) or Word("-s") in words
    if reads_input and list(words[1:]) != [Word("--version")]:
        yield None


def _is_unknown_script(word: Word) -> bool:
    """Return whether the script file `word` may be a pipe, such as `<(...)` or `/dev/stdin`."""
    return not word.is_literal or re.search(r"(^|/)(dev|proc)/", word.text) is not None


def _skip_options(words: Sequence[Word], index: int, syntax: _Syntax) -> int | None:
    """Return the index of the wrapped program, or None after an unknown or expanded option."""
    switches, value_options = syntax.switches.split(), syntax.value_options.split()
    operand_count = syntax.operand_count
    while index < len(words):
        text = words[index].text
        if text in value_options:
            index += 1
        elif text.startswith("-"):
            has_value = text[:2] in value_options or text.partition("=")[0] in value_options
            is_cluster = len(text) > 1 and all(f"-{letter}" in switches for letter in text[1:])
            if not (has_value or is_cluster or text in switches or text == "--"):
                return None
        elif operand_count:
            operand_count -= 1
        else:
            break
        index += 1
    return index if all(word.is_literal for word in words[:index]) else None
