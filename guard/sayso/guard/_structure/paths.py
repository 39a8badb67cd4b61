"""File paths, normalized without access to the file system."""

import posixpath
import re
import unicodedata
from dataclasses import dataclass
from urllib.parse import unquote

from sayso.guard._structure.parts import ParsedValue, Part, Property, limit_and_cache

_DRIVE = re.compile(r"[A-Za-z]:/")
_SCHEME = re.compile(r"[A-Za-z][\w+.-]+:/")
_GENERATED_SEGMENT = re.compile(r"(?<![^/])[^/]*?\d{3}[^/]*")
_TEMPORARY_DIRECTORY = re.compile(r"(/private|/var)?/tmp(?=/)")
_ABSOLUTE_DIRECTORY_DEPTH = 3
_MAX_PATH_LENGTH = 4096


@dataclass(frozen=True, slots=True)
class FilePath(Part):
    """A path. `normalized` has forward slashes, and `..` only at its start."""

    normalized: str


@limit_and_cache
def parse_path(text: str) -> ParsedValue[FilePath]:
    """Parse one path. It has a problem if tools could disagree on where it leads."""
    path = FilePath(text, get_path_properties(text), normalize_path(text))
    return ParsedValue((path,), _find_problem(text))


def normalize_path(text: str) -> str:
    """Collapse `.`, `..` and repeated separators. A leading `~` or drive is never collapsed."""
    path = text.replace("\\", "/")
    if path.startswith("~") or _DRIVE.match(path):
        root, _, remainder = path.partition("/")
        return f"{root}/{posixpath.normpath(remainder.lstrip('/'))}".removesuffix("/.")
    return re.sub("^//", "/", posixpath.normpath(path))


def get_path_anchor(path: str) -> str:
    """Return what the normalized `path` starts from: `/`, a home, a drive, or "" if relative."""
    if path.startswith("~") or re.match("[A-Za-z]:", path):
        return path.partition("/")[0]
    return "/" if path.startswith("/") else ""


def get_path_properties(text: str) -> tuple[Property, ...]:
    """Return the leading directory of the path `text`, and each of its hidden segments."""
    path = normalize_path(_decode_path(text))
    hidden_segments = (s for s in path.split("/") if s.startswith(".") and s.strip("."))
    directory = _get_leading_directory(path, is_directory=text.endswith("/"))
    return (
        Property("directory", _GENERATED_SEGMENT.sub("*", directory)),
        *(Property("hidden path", _GENERATED_SEGMENT.sub(".*", s)) for s in hidden_segments),
    )


def _get_leading_directory(path: str, *, is_directory: bool) -> str:
    if match := _TEMPORARY_DIRECTORY.match(path):
        return match[0]
    segments = path.split("/")
    if segments[0] == "..":
        depth = segments.count("..") + 1
    elif not segments[0] or _DRIVE.match(path):
        depth = _ABSOLUTE_DIRECTORY_DEPTH + 1
    else:
        depth = 2 if path.startswith(("~", "$")) else 1
    is_root = segments[-1] == ".." or (len(segments) == 1 and path.startswith(("~", "$")))
    is_top_level = len(segments) == 2 and not segments[0]
    directories = segments if is_directory or is_root or is_top_level else segments[:-1]
    return "/".join(directories[:depth]) or "."


def _decode_path(text: str) -> str:
    return unicodedata.normalize("NFKC", unquote(unquote(text)))


def _find_problem(text: str) -> str | None:
    if len(text) > _MAX_PATH_LENGTH:
        return f"is longer than {_MAX_PATH_LENGTH:,} characters"
    if text != text.strip() or any(unicodedata.category(char)[0] == "C" for char in set(text)):
        return "contains a control character or surrounding whitespace"
    if _SCHEME.match(text):
        return "is a URL"
    decoded = _decode_path(text)
    if any(decoded.count(token) != text.count(token) for token in ("..", "/", "\\", "\0")):
        return "contains an encoded separator or `..`"
    if re.search(r"\$[\w{(]|`|%\w+%|\{[^}]*(\.\.|/)", text):
        return "contains a variable or another expansion"
    return None
