"""Renders a model's reply from Markdown. Raw HTML stays text, and a link shows its destination."""

from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.table import Table
from rich.text import Text

from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import build_text
from sayso.guard import escape_control_characters

# A reference definition would vanish from the reply. An image becomes "!" and a link.
_PARSER = MarkdownIt("js-default").disable(["image", "reference"])


class _FoldingTable(TableElement):
    """Wraps a long value, which rich would cut with an ellipsis."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _ReplyMarkdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "table_open": _FoldingTable
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(escape_control_characters(text))
        for token in self.parsed:
            for child in token.children or ():
                if child.type == "softbreak":
                    child.type = "hardbreak"


def render_markdown(console: SafeConsole, text: str) -> list[Text]:
    """Return the lines of `text` at the console's width, without leading blank lines."""
    rich_console, lines = console.rich_console, list[Text]()
    options = rich_console.options.update_width(console.width)
    for segments in rich_console.render_lines(_ReplyMarkdown(text), options, pad=False):
        # Parsing decodes entities and URLs, which can give new control characters.
        line = build_text(
            *(Text(escape_control_characters(s.text), s.style or "") for s in segments)
        )
        if lines or line.plain.strip():
            lines.append(line)
    return lines


def split_last_block(text: str) -> tuple[str, str]:
    """Split a partial reply into the blocks that more text cannot change, and the rest."""
    lines = text.split("\n")
    # The unfinished last line may yet turn out to continue the block before it.
    tokens = _PARSER.parse(escape_control_characters("\n".join(lines[:-1])))
    start = max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0)
    return "\n".join(lines[:start]), "\n".join(lines[start:])
