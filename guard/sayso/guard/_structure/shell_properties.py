"""The properties of one shell command: its program, subcommand, flags, directories and hosts."""

import re
from collections.abc import Iterator, Sequence

from sayso.guard._structure.parts import Property
from sayso.guard._structure.paths import get_path_properties
from sayso.guard._structure.shell_words import Word
from sayso.guard._structure.shell_wrappers import get_program_name
from sayso.guard._structure.urls import parse_url


def _split_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_TEXT_PROGRAMS = _split_names("echo printf tr expr seq sleep test [ [[ date export unset")
_PATTERN_PROGRAMS = _split_names("grep egrep fgrep rg ag sed awk gawk jq yq")
# A bare word after one of these is a name or a pattern. After any other program it is a subcommand.
_OPERAND_PROGRAMS = (
    _TEXT_PROGRAMS
    | _PATTERN_PROGRAMS
    | _split_names("""basename cat cd chgrp chmod chown cmp code column comm command cp curl cut df
    diff dig dirname du fd file find gunzip gzip head host id journalctl kill killall less ln ls
    lsof man md5sum mkdir more mv mypy nl nslookup od open pgrep ping pkill ps pushd pytest read
    readlink realpath rm rmdir rsync scp sha256sum sort source ssh stat strings tail tee touch tree
    type uniq unzip wc wget which xxd zcat zip""")
)
_NESTED_SUBCOMMANDS = re.compile(
    r"(aws|az|gcloud|gh|glab|ip) \S+|(gcloud|az) \S+ \S+|git (stash|remote|worktree|submodule)"
    r"|(docker|podman) (compose|container|image|network|system|volume)|(npm|pnpm|yarn|bun) run"
    r"|(kubectl|oc) (rollout|config|set|create)|uv (pip|tool)|terraform (state|workspace)"
)
_SINGLE_DASH_PROGRAMS = _split_names("find go java javac terraform openssl ffmpeg gcc clang")
# The value of each of these selects a target or an operation, from a small set.
_SELECTOR_OPTIONS = re.compile(
    r"(kubectl|oc|helm) -n|curl (-X|--request)|python[\d.]* -m|kill -s"
    r"|\S+ --(namespace|context|profile|project|region|env|environment|cluster|method)"
)
_DATA_OPTIONS = re.compile(
    r"git (-c|-m|-am|--message|--grep|--author|--format|--pretty)|pytest -[km]"
    r"|(python[\d.]*|node|perl|ruby|psql|mysql) -[ce]|find -i?(name|path|regex)"
    r"|curl (-H|--header)|gh (-t|-b|--title|--body|--jq)|(e?grep|rg) -[ABCm]|cut -d"
    r"|sudo -[ug]"
)
_DIRECTORY_OPTIONS = re.compile(r"(git|make|tar) -C|docker -f")
_SUBCOMMAND = re.compile(r"[a-z][a-z_:-]{0,30}\d?")
_PATH = re.compile(r"(?=.*/|[.~]|\$HOME$)[\w.~$*?@+{}/\[\]-]+")
_REMOTE = re.compile(r"(?:[\w.-]+@)?([\w.-]{2,}):.*|[\w.-]+@([\w.-]+)")
_NETWORK_PROGRAMS = _split_names("curl wget ssh sftp nc ncat telnet ping")


def iter_command_properties(words: Sequence[Word]) -> Iterator[Property]:
    """Yield the properties of the command `words`. Flags are scoped by program and subcommand."""
    yield Property("program", words[0].text)
    program = scope = get_program_name(words[0])
    expects_subcommand = program not in _OPERAND_PROGRAMS
    expects_pattern, expects_host = program in _PATTERN_PROGRAMS, program in _NETWORK_PROGRAMS
    flags: list[str] = []
    texts = (word.text for word in words[1:])
    for text in texts:
        if re.match(r"--?\w|--$", text):
            flag, has_value, value = text.partition("=")
            flags += _split_flags(program, flag)
            option = f"{program} {flag}"
            if _SELECTOR_OPTIONS.fullmatch(option):
                yield Property("option", f"{option} {value if has_value else next(texts, '')}")
                expects_subcommand &= flag != "-m"
            elif _DATA_OPTIONS.fullmatch(option):
                if not has_value:
                    next(texts, None)
            elif has_value or _DIRECTORY_OPTIONS.fullmatch(option):
                yield from _iter_operand_properties(
                    program, value if has_value else next(texts, "")
                )
        elif expects_subcommand and _SUBCOMMAND.fullmatch(text):
            scope = f"{scope} {text}"
            expects_subcommand = _NESTED_SUBCOMMANDS.fullmatch(scope) is not None
            yield Property("subcommand", scope)
        elif expects_pattern:
            expects_pattern = False
        elif expects_host and re.fullmatch(r"([\w.-]+@)?[\w-]*[a-z.][\w.-]*(:\d+)?(/.*)?", text):
            expects_host = False
            yield from (p for p in _get_url_properties(f"https://{text}") if p.kind == "host")
        elif program not in _TEXT_PROGRAMS:
            expects_subcommand = False
            expects_host &= "://" not in text
            yield from _iter_operand_properties(scope, text)
    yield from (Property("flag", f"{scope} {flag}") for flag in flags)


def _split_flags(program: str, flag: str) -> list[str]:
    if flag[1].isdigit():
        return [flag if program in ("kill", "pkill") else "-N"]
    if flag.startswith("--") or program in _SINGLE_DASH_PROGRAMS:
        return re.findall(r"^[\w-]+", flag)
    return [f"-{letter}" for letter in re.split("[^A-Za-z]", flag[1:])[0]]


def _iter_operand_properties(scope: str, text: str) -> Iterator[Property]:
    if re.match(r"[A-Za-z][\w+.-]*://", text):
        yield from _get_url_properties(text)
    elif scope in ("scp", "rsync", "git clone") and (remote := _REMOTE.fullmatch(text)):
        yield Property("host", (remote[1] or remote[2]).lower())
    elif text in (".", "*") or (scope == "git push" and text.startswith(("+", ":"))):
        yield Property("option", f"{scope} {text[0]}")
    elif scope == "chmod" and re.fullmatch(r"[0-7]{3,4}|[ugoa]*[+=][rwxXst]+", text):
        yield Property("option", f"chmod {text}")
    elif _PATH.fullmatch(path := text.removeprefix("@").partition("::")[0]):
        yield from get_path_properties(path)


def _get_url_properties(text: str) -> list[Property]:
    return [item for url in parse_url(text).parts for item in url.properties]
