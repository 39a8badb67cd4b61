"""Compare a file's new content with what the thread last read or wrote of it."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from rapidfuzz.distance import Indel

from sayso.guard._features.message_index import ConversationIndex
from sayso.guard._features.values import iter_leaves
from sayso.guard._verification.atoms import Leaf

_MAX_SEARCHED_CALLS = 200
_MAX_PATH_LENGTH = 1024
MAX_LINE_COUNT = 20_000


@dataclass(frozen=True, slots=True)
class FileEdit:
    """The difference between `leaf.text` and the earlier content of the file at `path`.

    Attributes:
        changed_spans: The offsets in `leaf.text` of each line that is new or modified.
        removed_lines: The earlier lines that are modified or gone.
    """

    leaf: Leaf
    path: str
    changed_spans: tuple[tuple[int, int], ...]
    removed_lines: tuple[str, ...]

    @property
    def lost_line_count(self) -> int:
        """The number of removed lines that no changed line replaces."""
        return max(0, len(self.removed_lines) - len(self.changed_spans))


class EarlierContent(NamedTuple):
    """The `text` of the file at `path`, as the call at `call_index` returned or wrote it."""

    path: str
    text: str
    call_index: int


def find_file_edit(leaf: Leaf, paths: set[str], conversation: ConversationIndex) -> FileEdit | None:
    """Return the edit that `leaf` makes, if an earlier call read or wrote one of `paths`."""
    earlier = find_earlier_content(leaf.argument, paths, conversation)
    return earlier and _compare_lines(leaf, earlier.path, earlier.text.strip())


def find_earlier_content(
    argument: str, paths: set[str], conversation: ConversationIndex
) -> EarlierContent | None:
    """Return the `argument`, or else the result, of the last call that named one of `paths`."""
    paths = {_normalize_path(path) for path in paths if len(path) <= _MAX_PATH_LENGTH}
    first_index = max(0, len(conversation.calls) - _MAX_SEARCHED_CALLS)
    for call_index in reversed(range(first_index, len(conversation.calls)) if paths else ()):
        arguments = dict(iter_leaves(conversation.calls[call_index].args))
        path = next((p for p in map(_normalize_path, arguments.values()) if p in paths), None)
        if path is None or call_index not in conversation.result_indices:
            continue
        result = conversation.messages[conversation.result_indices[call_index]].text
        if "\n" in (text := arguments.get(argument, result)).strip():
            return EarlierContent(path, text, call_index)
    return None


def _normalize_path(text: str) -> str:
    return text.removeprefix("./")


def _compare_lines(leaf: Leaf, path: str, earlier_text: str) -> FileEdit | None:
    old_lines, new_lines = earlier_text.split("\n"), leaf.text.split("\n")
    if max(len(old_lines), len(new_lines)) > MAX_LINE_COUNT:
        return None
    offsets = [0, *accumulate(len(line) + 1 for line in new_lines)]
    spans, removed_lines = [], []
    for operation in Indel.editops(*([s.rstrip() for s in x] for x in (old_lines, new_lines))):
        if operation.tag == "delete" and old_lines[operation.src_pos].strip():
            removed_lines.append(old_lines[operation.src_pos])
        elif operation.tag == "insert" and new_lines[index := operation.dest_pos].strip():
            spans.append((offsets[index], offsets[index + 1] - 1))
    return FileEdit(leaf, path, tuple(spans), tuple(removed_lines))
