"""Prints styled text. Every string passes through `build_text`, which escapes it."""

import io
import sys
from collections.abc import Container, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

from rich.console import Console
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from sayso.cli.terminal.formatting import TextPart, build_text
from sayso.guard import escape_control_characters

COLUMN_GAP = 2

_MAX_WIDTH = 110
_MAX_LABEL_WIDTH = 24
_UNLIMITED_WIDTH = 10**9
_THEME = Theme(
    {
        "act": "green",
        "ask": "yellow",
        "escalate": "magenta",
        "block": "red",
        "good": "green",
        "bad": "red",
        "command": "cyan",
    }
)

type Field = tuple[str, Text]
"""A label and its value."""


class SafeConsole:
    """Writes to standard output or standard error. It wraps and colours only on a terminal."""

    def __init__(self, *, stderr: bool = False) -> None:
        if isinstance(stream := sys.stderr if stderr else sys.stdout, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        self.rich_console = Console(
            stderr=stderr, theme=_THEME, markup=False, emoji=False, highlight=False
        )
        self.is_terminal = self.rich_console.is_terminal

    @property
    def width(self) -> int:
        """The width at which paragraphs wrap."""
        return min(self.rich_console.width, _MAX_WIDTH) if self.is_terminal else _UNLIMITED_WIDTH

    def print_line(self, *parts: TextPart, end: str = "\n") -> None:
        """Print `parts` with no inserted line breaks, so that a long line can be copied."""
        self.rich_console.print(build_text(*parts), soft_wrap=True, end=end)

    def print_wrapped(self, *parts: TextPart, prefix: TextPart = "") -> None:
        """Print a paragraph after `prefix`, indenting later lines by the width of `prefix`."""
        prefix = build_text(prefix)
        for index, line in enumerate(self._wrap_text(build_text(*parts), prefix.cell_len)):
            self.print_line(" " * prefix.cell_len if index else prefix, line)

    def print_truncated(self, *parts: TextPart) -> None:
        """Print one line, truncated to the terminal's width."""
        text = build_text(*parts)
        if self.is_terminal:
            text.truncate(self.rich_console.width, overflow="ellipsis")
        self.print_line(text)

    def print_table(
        self,
        rows: Sequence[Sequence[TextPart]],
        *,
        right_aligned_columns: Container[int] = (),
        margin: str = "",
        truncate: bool = True,
    ) -> None:
        """Print each row on one line. With `truncate`, lines end at the terminal's width."""
        if not rows:
            return
        table = Table.grid(padding=(0, COLUMN_GAP))
        for index in range(len(rows[0])):
            table.add_column(justify="right" if index in right_aligned_columns else "left")
        for row in rows:
            table.add_row(*map(_build_cell, row))
        options = self.rich_console.options.update_width(_UNLIMITED_WIDTH)
        for segments in self.rich_console.render_lines(table, options, pad=False):
            line = Text.assemble(margin, *((s.text, s.style or "") for s in segments))
            line.rstrip()
            (self.print_truncated if truncate else self.print_line)(line)

    def print_fields(self, fields: Iterable[Field], margin: TextPart = "") -> None:
        """Print labelled values. Every line of a value is indented, so none can spoof a label."""
        # A Table would pad every line of a value to its longest, which is quadratic in a pipe.
        rows = [
            (build_text((escape_control_characters(label, exempt=""), "dim")), value)
            for label, value in fields
        ]
        label_width = min(max((label.cell_len for label, _ in rows), default=0), _MAX_LABEL_WIDTH)
        indent, margin, lines = label_width + COLUMN_GAP, build_text(margin), []
        for label, value in rows:
            if label.cell_len > label_width:
                lines.append(build_text(margin, label))
                label = Text()
            label.pad_right(indent - label.cell_len)
            for index, line in enumerate(self._wrap_text(value, margin.cell_len + indent)):
                lines.append(build_text(margin, " " * indent if index else label, line))
        for line in lines:
            line.rstrip()
        self.print_line(Text("\n").join(lines))

    def show_spinner(self, description: str) -> AbstractContextManager[object]:
        """Return a context manager that shows a spinner, on a terminal only."""
        if not self.is_terminal:
            return nullcontext()
        return self.rich_console.status(build_text((description, "dim")), spinner_style="dim")

    def _wrap_text(self, text: Text, indent: int) -> list[Text]:
        if not self.is_terminal:
            return list(text.split(allow_blank=True))
        return list(text.wrap(self.rich_console, max(self.width - indent, 10), overflow="fold"))


def _build_cell(part: TextPart) -> Text:
    """Escape `part` and join its lines, so that a value cannot spoof a row."""
    cell = Text(" ").join(build_text(part).split())
    cell.expand_tabs()
    return cell
