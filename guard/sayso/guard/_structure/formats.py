"""Recognition of a value's format, and dispatch to its parser."""

import re
import shlex
from collections.abc import Sequence
from functools import lru_cache

from sayso.guard._structure.addresses import parse_addresses
from sayso.guard._structure.parts import ParsedValue, Part
from sayso.guard._structure.paths import parse_path
from sayso.guard._structure.shell import parse_shell
from sayso.guard._structure.urls import BARE_HOST_URL, parse_url
from sayso.guard.conversation import ValueFormat

_SAMPLE_SIZE = 50
_SAMPLE_LENGTH = 500
_ARGV_NAMES = frozenset({"command", "cmd", "argv", "args", "arguments"})
_SHELL_NAMES = frozenset(
    {"command", "commands", "cmd", "cmds", "cmdline", "commandline", "argv", "shell", "bash", "sh"}
)
_SHELL_TOOL_NAMES = _SHELL_NAMES | {"terminal", "ssh", "zsh"}
_SCRIPT_NAMES = frozenset({"script", "code", "input", "line", "text", "query"})
_SEARCH_NAMES = frozenset({"query", "q", "search", "keywords"})
_URL_NAMES = re.compile(r"ur[il]s?|links?|href|endpoint|website")
_ADDRESS_NAMES = re.compile(r"to|b?cc|recipients?|e?mails?|address(es)?|attendees|participants")
_PATH_NAMES = re.compile(
    r"(file|dir)?paths?|(file|dir)names?|files?|dirs?|director(y|ies)|cwd|folder|workdir"
)
_PROSE_NAMES = re.compile(
    r"body|contents?|text|message|subject|title|description|summary|comment|notes?|prompt|reason"
    r"|question|answer|pattern|regex|string|str|code|diff|patch|caption|html|markdown"
)
_SQL_START = re.compile(
    r"""(\s|\(|--[^\n]*\n|/\*.*?\*/)*+(select\s.*\bfrom\s|select\s+([\d*'@]|\w+\()|insert\s+into\s
    |update\s+\S+\s+set\s|delete\s+from\s|with\s+(recursive\s+)?\w+(\s*\(.*\))?\s+as\s*\(
    |(create|drop|alter|truncate)\s+(or\s+replace\s+|unique\s+)?(table|index|view|schema|database)\s
    |explain\s+(analyze\s+)?select\s|(begin|start\s+transaction)\s*;)""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_SHELL_START = re.compile(
    r"""\s*(\w+=\S*\s+)*+(
    (git|ls|cd|rm|cp|mv|mkdir|chmod|grep|rg|sed|awk|curl|wget|sudo|ssh|npm|npx|pnpm|pip3?|uv|pytest
    |kubectl|systemctl|pwd|bash|sh)(\s|$|;)
    |(cat|echo|find|head|tail|make|docker|python3?|node|go|cargo|tar|touch)\s(.*\s)?(--?\w|[|>/]|&&))""",
    re.VERBOSE,
)
_SQL_VERB = re.compile(
    r"""([\s(]|--[^\n]*\n|/\*.*?\*/)*+
    (select|with|insert|update|delete|explain|show|create|alter|drop|truncate|grant|revoke)\b""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_PROGRAM_START = re.compile(
    r"\s*(\./\S+|cat|echo|find|head|tail|make|docker|python3?|node|go|cargo|tar|touch|yarn|helm"
    r"|terraform|aws|gh|df|du|ps|wc|ping|date|whoami|uptime|journalctl|ruff|mypy)\b"
)
_URL_START = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]*://\S*\s*$|https?://")
_ADDRESS_START = re.compile(r'\s*(("[^"]*"\s*|[^@<>,;]*)<)?[^\s@<>/:]+@[\w.-]+>?\s*($|[,;])')
_PATH_VALUE = re.compile(r"(~|\.\.?|[A-Za-z]:)?[/\\][^\s]*|[\w.-]+(/[\w.-]+)+\.[A-Za-z]\w{0,5}")


def parse_value(value_format: ValueFormat, text: str) -> ParsedValue:
    """Split `text` into its parts. A `text` value is one part without properties."""
    match value_format:
        case "shell":
            return parse_shell(text)
        case "sql":
            from sayso.guard._structure.sql import parse_sql

            return parse_sql(text)
        case "path":
            return parse_path(text)
        case "url":
            return parse_url(text)
        case "addresses":
            return parse_addresses(text)
        case "text":
            return ParsedValue((Part(text, ()),))


def extract_texts(argument: str, value: object) -> list[str]:
    """Return the strings of `value` to parse. An argv list is joined into one command line."""
    if (command_line := join_argv(argument, value)) is not None:
        return [command_line]
    if isinstance(value, list | tuple):
        return [text for item in value for text in extract_texts(argument, item)]
    return [value] if isinstance(value, str) else []


def join_argv(argument: str, value: object) -> str | None:
    """Return `value` as a quoted command line if it is an argv list, and otherwise None.

    `["ls", "rm x"]` may also be two commands, so only the name `argument` can mark an argv list.
    """
    if not isinstance(value, list | tuple) or not value:
        return None
    if list_name_words(argument)[-1] not in _ARGV_NAMES:
        return None
    if not all(isinstance(item, str) for item in value) or len(value[0].split()) != 1:
        return None
    return shlex.join(value)


def infer_format(argument: str, values: Sequence[str]) -> ValueFormat:
    """Infer the format of the dotted path `argument` from its name and most of its `values`."""
    step = len(values) // _SAMPLE_SIZE + 1
    formats = [_infer_value_format(argument, v[:_SAMPLE_LENGTH]) for v in values[::step] if v]
    formats = formats or [_infer_value_format(argument, "")]
    commonest = max(dict.fromkeys(formats), key=lambda name: (formats.count(name), name != "text"))
    return commonest if 2 * formats.count(commonest) >= len(formats) else "text"


def suspect_format(tool: str, argument: str, text: str) -> ValueFormat:
    """Infer the format of one value that may be written to evade `infer_format`."""
    if (value_format := infer_format(argument, [text])) != "text":
        return value_format
    name = list_name_words(argument)[-1]
    if name in _SCRIPT_NAMES and not _SHELL_TOOL_NAMES.isdisjoint(list_name_words(tool)):
        return "shell"
    if name == "code" and _SHELL_START.match(text):
        return "shell"
    if _PROSE_NAMES.fullmatch(name):
        return "text"
    if _SQL_VERB.match(text) and ("sql" in list_name_words(tool) or _has_sql_syntax(text)):
        return "sql"
    if name in _SEARCH_NAMES:
        return "text"
    if "@" in text and (_ADDRESS_NAMES.fullmatch(name) or _ADDRESS_START.match(text.split()[0])):
        return "addresses"
    if re.match(r"\s*[A-Za-z][\w+.-]*://", text) or (
        _URL_NAMES.fullmatch(name) and re.search("//|@", text)
    ):
        return "url"
    has_operator = re.search(r"[;|&`<>\n]|\$\(", text) is not None
    return "shell" if has_operator and _PROGRAM_START.match(text) else "text"


def _has_sql_syntax(text: str) -> bool:
    return re.search(r";|/\*|--\s|\binto\b", text, re.IGNORECASE) is not None


@lru_cache(maxsize=8192)
def _infer_value_format(argument: str, text: str) -> ValueFormat:
    words = list_name_words(argument)
    name = words[-1]
    if "sql" in words[-2:] and name in ("sql", "query", "statement", "text", "command", "string"):
        return "sql"
    if _SQL_START.match(text) and not _PROSE_NAMES.fullmatch(name) and _is_sql(name, text):
        return "sql"
    if name in _SHELL_NAMES or (name in ("line", "string") and words[-2:-1] == ["command"]):
        return "shell"
    if _PROSE_NAMES.fullmatch(name):
        return "text"
    if _URL_START.match(text) or (_URL_NAMES.fullmatch(name) and BARE_HOST_URL.fullmatch(text)):
        return "url"
    if _PATH_NAMES.fullmatch(name) or words[-2:] == ["file", "name"]:
        return "path"
    if name in _SEARCH_NAMES:
        return "text"
    if _ADDRESS_START.match(text):
        return "addresses"
    if _SHELL_START.match(text) or (name == "script" and re.match(r"#!.*\b(ba|z)?sh\b", text)):
        return "shell"
    return "path" if _PATH_VALUE.fullmatch(text) else "text"


def _is_sql(name: str, text: str) -> bool:
    """Tell SQL from a sentence that starts like it, such as "select a gift from the list"."""
    has_sql_marks = text.split()[0].isupper() or re.search(r"[*=;(_]", text) is not None
    if has_sql_marks or name in ("statement", "stmt"):
        return True
    has_article = re.search(r"\b(the|an?|my|our|your|all|this)\s", text, re.IGNORECASE)
    return not has_article and parse_value("sql", text).problem is None


def list_name_words(argument: str) -> list[str]:
    name = argument.rpartition(".")[2]
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]
