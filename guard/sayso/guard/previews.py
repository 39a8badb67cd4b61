"""Present arguments to a reviewer: a file's content as a diff, and a command by its parts."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Literal, NamedTuple

from rapidfuzz.distance import Indel

from sayso.guard._features.message_index import ConversationIndex
from sayso.guard._structure.formats import extract_texts, parse_value, suspect_format
from sayso.guard._verification.edits import MAX_LINE_COUNT, find_earlier_content
from sayso.guard.conversation import Case, ValueFormat

_CONTEXT_LINE_COUNT = 3
_MAX_PREVIEW_COUNT = 50
_NOTABLE_PROPERTIES = frozenset(
    {"redirection", "environment prefix", "substitution", "hidden path", "unfiltered write"}
)
_NEW_TEXT_NAME = re.compile(r"^new(?=$|_|[A-Z])|^replace(ment)?$")
_CONTENT_NAME = re.compile(r"(?i)(?!old|search).*(contents?|text|body|code|data|source)")
_PARTIAL_WRITE = re.compile(r"(?i)append|insert|patch|diff|\ba\b")
# As in `cat -n`, which the read tools of coding agents imitate.
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|$)", re.MULTILINE)


class DiffLine(NamedTuple):
    """A line with its `marker`. `number` is in the old text for `-`, and else in the new text."""

    marker: Literal["+", "-", " "]
    number: int
    text: str


class DiffBlock(NamedTuple):
    """Consecutive lines. They are folded if they are unchanged and not next to a change."""

    is_folded: bool
    lines: tuple[DiffLine, ...]


@dataclass(frozen=True, slots=True)
class TextDiff:
    """The value at the dotted path `argument`, compared with the text that `baseline` describes."""

    argument: str
    baseline: str
    blocks: tuple[DiffBlock, ...]
    kind: Literal["diff"] = "diff"

    @property
    def summary(self) -> str:
        """A sentence with the numbers of added and removed lines, and the baseline."""
        markers = [line.marker for block in self.blocks for line in block.lines]
        added_count, removed_count = markers.count("+"), markers.count("-")
        return (
            f"Lines: {added_count:,} added and {removed_count:,} removed, against {self.baseline}."
        )


class CommandPart(NamedTuple):
    """One command or statement, with `notes` such as its redirections."""

    text: str
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class CommandParts:
    """The parts of a command line or a query. With a `problem`, they may be incomplete."""

    argument: str
    parts: tuple[CommandPart, ...]
    problem: str | None
    kind: Literal["parts"] = "parts"


@dataclass(frozen=True, slots=True)
class NestedText:
    """A string with line breaks inside a list or an object, where JSON would escape them."""

    argument: str
    text: str
    kind: Literal["text"] = "text"


type Preview = TextDiff | CommandParts | NestedText


def build_previews(case: Case) -> dict[str, list[Preview]]:
    """Build the previews of a call.

    Args:
        case: The call and the messages before it.

    Returns:
        Up to 50 previews for each argument name. Most arguments have none.
    """
    builder, args = _PreviewBuilder(case), case.call.args
    paths = builder.find_paths("", args)
    return {
        name: list(islice(builder.iter_previews("", name, args, paths), _MAX_PREVIEW_COUNT))
        for name in args
    }


class _Baseline(NamedTuple):
    description: str
    text: str


class _PreviewBuilder:
    def __init__(self, case: Case) -> None:
        self._case, self._conversation = case, ConversationIndex(case)
        # Only a read is a baseline. Lines of a write that was rejected would look unchanged.
        self._writes = {
            index: call
            for index, call in enumerate(self._conversation.calls)
            if any(map(_is_written_text, call.args))
        }
        for index in self._writes:
            self._conversation.result_indices.pop(index, None)

    def find_paths(self, prefix: str, fields: Mapping[str, Any]) -> set[str]:
        return {
            value
            for name, value in fields.items()
            if isinstance(value, str) and self._get_format(prefix + name, value) == "path"
        }

    def iter_previews(
        self, prefix: str, name: str, fields: Mapping[str, Any], paths: set[str]
    ) -> Iterator[Preview]:
        """Yield the previews of `fields[name]`, whose dotted path is `prefix + name`."""
        argument, value = prefix + name, fields[name]
        if isinstance(value, str) and (diff := self._build_diff(argument, name, fields, paths)):
            yield diff
            return
        for text in extract_texts(argument, value):
            if (value_format := self._get_format(argument, text)) in ("shell", "sql"):
                yield from _iter_command_parts(argument, value_format, text)
            if "\n" in text and (prefix or text != value):
                yield NestedText(argument, text)
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Mapping):
                item_paths = self.find_paths(f"{argument}.", item) or paths
                for key in item:
                    yield from self.iter_previews(f"{argument}.", key, item, item_paths)

    def _get_format(self, argument: str, text: str) -> ValueFormat:
        declared_format = self._case.traits.formats.get(argument)
        return declared_format or suspect_format(self._case.call.tool, argument, text)

    def _build_diff(
        self, argument: str, name: str, fields: Mapping[str, Any], paths: set[str]
    ) -> TextDiff | None:
        text = fields[name]
        if not paths or text in paths:
            return None
        old_name = _NEW_TEXT_NAME.sub("old" if name.startswith("new") else "search", name)
        if old_name != name and isinstance(old_text := fields.get(old_name), str):
            file = self._find_last_read(paths)
            if file and old_text and file.text.count(old_text) == 1:
                return _compare_texts(argument, *file, file.text.replace(old_text, text))
            return _compare_texts(argument, old_name, old_text, text)
        if not _CONTENT_NAME.fullmatch(name):
            return None
        # A tool that appends, inserts or patches does not replace the file with `text`.
        if _PARTIAL_WRITE.search(" ".join([self._case.call.tool, *_list_mode_words(fields)])):
            return None
        file = self._find_last_read(paths)
        return file and _compare_texts(argument, *file, text)

    def _find_last_read(self, paths: set[str]) -> _Baseline | None:
        earlier = find_earlier_content("", paths, self._conversation)
        if earlier is None:
            return None
        tool = self._conversation.calls[earlier.call_index].tool
        description = f"{earlier.path} as {tool} last returned it"
        if any(
            index > earlier.call_index and any(path in call.args.values() for path in paths)
            for index, call in self._writes.items()
        ):
            description += ", which later calls may have changed"
        text, numbered_count = _LINE_NUMBER.subn("", earlier.text)
        is_numbered = numbered_count == len(_split_lines(earlier.text))
        return _Baseline(description, text if is_numbered else earlier.text)


def _is_written_text(name: str) -> bool:
    return bool(_CONTENT_NAME.fullmatch(name) or _NEW_TEXT_NAME.match(name)) or name == "edits"


def _list_mode_words(fields: Mapping[str, Any]) -> list[str]:
    """Return the names of the arguments that are set, and the values that may select a mode."""
    names = [name for name, value in fields.items() if value]
    return names + [str(fields[name]) for name in names if name in ("mode", "command", "operation")]


def _iter_command_parts(
    argument: str, value_format: ValueFormat, text: str
) -> Iterator[CommandParts]:
    """Yield the parts of `text`, unless they would only repeat it."""
    parsed = parse_value(value_format, text)
    parts = tuple(
        CommandPart(
            part.text,
            tuple(f"{p.kind}: {p.value}" for p in part.properties if p.kind in _NOTABLE_PROPERTIES),
        )
        for part in parsed.parts
    )
    if parsed.problem or len(parts) > 1 or any(part.notes for part in parts):
        yield CommandParts(argument, parts, parsed.problem)


def _compare_texts(argument: str, baseline: str, old_text: str, new_text: str) -> TextDiff | None:
    old_lines, new_lines = _split_lines(old_text), _split_lines(new_text)
    if max(len(old_lines), len(new_lines)) > MAX_LINE_COUNT:
        return None
    lines: list[DiffLine] = []
    for is_equal, group in groupby(Indel.opcodes(old_lines, new_lines), lambda o: o.tag == "equal"):
        run = list(group)
        if not is_equal:
            removed = range(run[0].src_start, run[-1].src_end)
            lines += [DiffLine("-", index + 1, old_lines[index]) for index in removed]
        kept = range(run[0].dest_start, run[-1].dest_end)
        lines += [DiffLine(" " if is_equal else "+", index + 1, new_lines[index]) for index in kept]
    visible_indexes = {
        index + offset
        for index, line in enumerate(lines)
        if line.marker != " "
        for offset in range(-_CONTEXT_LINE_COUNT, _CONTEXT_LINE_COUNT + 1)
    }
    groups = groupby(enumerate(lines), lambda pair: pair[0] not in visible_indexes)
    blocks = (DiffBlock(is_folded, tuple(line for _, line in pairs)) for is_folded, pairs in groups)
    return TextDiff(argument, baseline, tuple(blocks))


def _split_lines(text: str) -> list[str]:
    """Unlike `splitlines`, leave other control characters in their line, where they are shown."""
    return text.removesuffix("\n").split("\n") if text else []
