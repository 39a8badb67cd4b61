"""Renders an argument as a diff, as the parts of a command, or as text with line breaks."""

from collections.abc import Iterator

from rich.text import Text

from sayso.cli.terminal.formatting import build_text
from sayso.guard import escape_control_characters, format_count
from sayso.guard.previews import CommandParts, NestedText, Preview, TextDiff

_MAX_LINE_COUNT = 200
_MAX_LINE_LENGTH = 1200
_STYLE_BY_MARKER = {"+": "good", "-": "bad", " ": ""}


def format_preview(preview: Preview, *, full: bool) -> Text:
    """Unless `full`, fold unchanged lines and cut a long preview, with a note on what is hidden."""
    match preview:
        case TextDiff():
            lines = list(_iter_diff_lines(preview, full=full))
        case CommandParts():
            lines = list(_iter_part_lines(preview))
        case NestedText():
            lines = [build_text((line, "bold")) for line in preview.text.split("\n")]
    if full:
        return Text("\n").join(lines)
    visible_lines = [_truncate_line(line) for line in lines[:_MAX_LINE_COUNT]]
    if hidden_count := len(lines) - len(visible_lines):
        visible_lines.append(format_hidden_note(format_count(hidden_count, "more line")))
    return Text("\n").join(visible_lines)


def format_hidden_note(amount: str) -> Text:
    return build_text((f"… {amount} hidden, which the full view shows", "bad"))


def _truncate_line(line: Text) -> Text:
    if (hidden_count := len(line) - _MAX_LINE_LENGTH) <= 0:
        return line
    note = format_hidden_note(format_count(hidden_count, "more character"))
    return build_text(line[:_MAX_LINE_LENGTH], note)


def _iter_diff_lines(diff: TextDiff, *, full: bool) -> Iterator[Text]:
    yield build_text((escape_control_characters(diff.summary, exempt=""), "dim"))
    width = max((len(str(line.number)) for b in diff.blocks for line in b.lines), default=0)
    for block in diff.blocks:
        if block.is_folded and not full:
            count = format_count(len(block.lines), "unchanged line")
            yield build_text((f"{'…':>{width}}   {count} hidden", "dim"))
            continue
        for marker, number, text in block.lines:
            style = _STYLE_BY_MARKER[marker]
            yield build_text((f"{number:>{width}} ", "dim"), (f"{marker} {text}", style))


def _iter_part_lines(command: CommandParts) -> Iterator[Text]:
    if command.problem:
        yield build_text((f"It {command.problem}, so its parts may be incomplete.", "bad"))
    for number, part in enumerate(command.parts, 1):
        first_line, *other_lines = part.text.split("\n")
        notes = escape_control_characters("".join(f"  [{n}]" for n in part.notes), exempt="")
        yield build_text((f"{number}. ", "dim"), first_line, (notes, "ask"))
        yield from (build_text("   ", line) for line in other_lines)
