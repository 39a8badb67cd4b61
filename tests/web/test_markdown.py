from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.web._views.markdown import render_markdown

INLINE_TAGS = {"a", "br", "code", "em", "s", "span", "strong"}
BLOCK_TAGS = {"blockquote", "hr", "li", "ol", "p", "pre", "ul", *(f"h{n}" for n in range(1, 7))}
TABLE_TAGS = {"table", "tbody", "td", "th", "thead", "tr"}
FRAGMENTS = [
    *(
        "[a](",
        "![a](",
        ")",
        "<",
        ">",
        '"',
        "`",
        "```",
        "\n",
        "# ",
        "- ",
        "**",
        "&#x202e;",
        "\u202e",
    ),
    *("<img src=x>", "<script>", "javascript:f()", "java&#x73;cript:f()", "data:image/png;x"),
    *("https://a.test/", "/api/session", "//a.test", ' "title"', "|a|b|\n|:-:|-:|\n", "\n\n"),
]


class AllowlistParser(HTMLParser):
    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        assert tag in INLINE_TAGS | BLOCK_TAGS | TABLE_TAGS
        assert attributes.keys() <= {"class", "href", "rel", "start", "tabindex", "target", "title"}
        assert attributes.get("href", "https://").startswith("https://")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join))
def test_render_markdown_any_text_gives_only_allowed_markup(text):
    html = render_markdown(text)
    AllowlistParser().feed(html)
    assert "\u202e" not in html


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one\ntwo", "one<br>\ntwo"),
        ("<b>x</b>", "&lt;b&gt;x&lt;/b&gt;"),
        ("![logo](https://a.test/x.png)", "[image: logo] (https://a.test/x.png)"),
        ("[x](javascript:f())", "[x](javascript:f())"),
        ('[x](https://a.test "your bank")', 'href="https://a.test" title="https://a.test"'),
        ("[1]: https://a.test", "[1]: https://a.test"),
        ("|a|\n|-:|\n|1|", '<td class="align-right">1</td>'),
        ("**a** " * 20_000, '<p class="text">**a** '),
    ],
    ids=range(8),
)
def test_render_markdown_text_gives_expected_html(text, expected):
    assert expected in render_markdown(text)
