"""Renders a model's reply from Markdown, with no raw HTML, no image and only web and mail links."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup

from sayso.web._views.markup import escape_text

# A longer reply is shown as plain text, because each refresh of the page parses it again.
_MAX_MARKDOWN_CHARS = 100_000
_LINK_PREFIXES = ("http://", "https://", "mailto:")
# The tooltip is always the destination, whatever title the model gave.
_LINK_START = Markup('<a href="{0}" title="{0}" target="_blank" rel="noopener noreferrer">')


class _ReplyParser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(_LINK_PREFIXES)


class _ReplyRenderer(RendererHTML):
    """Each method renders the token type that it is named after."""

    def text(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        return str(escape_text(tokens[index].content))

    def code_inline(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        return f"<code>{self.text(tokens, index)}</code>"

    def code_block(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        return f'<pre tabindex="0">{self.code_inline(tokens, index)}</pre>'

    def fence(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        return self.code_block(tokens, index)

    def link_open(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        url = tokens[index].attrs["href"]
        return str(_LINK_START.format(url)) if url else "<a>"

    def image(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        """Describe the image. It is not a link, because it may be inside one."""
        image = tokens[index]
        return str(escape_text(f"[image: {image.content}] ({image.attrs['src']})"))

    def th_open(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        """Align with a class, because the content policy forbids `style` attributes."""
        cell = tokens[index]
        alignment = str(cell.attrs.get("style", "left")).removeprefix("text-align:")
        return f'<{cell.tag} class="align-{alignment}">'

    td_open = th_open


def render_markdown(text: str) -> Markup:
    """Return `text` as HTML. Hidden characters become badges, as in `escape_text`."""
    if len(text) > _MAX_MARKDOWN_CHARS:
        return Markup('<p class="text">{}</p>').format(escape_text(text))
    return Markup(_get_parser().render(text))


@cache
def _get_parser() -> MarkdownIt:
    parser = _ReplyParser("js-default", {"breaks": True}, renderer_cls=_ReplyRenderer)
    # A reference definition would vanish from the reply.
    return parser.disable("reference")
