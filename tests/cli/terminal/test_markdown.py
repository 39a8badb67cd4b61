import pytest

from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.markdown import render_markdown, split_last_block


@pytest.fixture
def render(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "40")
    return lambda text: [line.plain.strip() for line in render_markdown(SafeConsole(), text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- **one**\n- two", ["• one", "• two"]),
        ("one\ntwo", ["one", "two"]),
        ("<div>kept</div>", ["<div>kept</div>"]),
        ("[bank](https://a.test)", ["bank (https://a.test)"]),
        ("\x1b[2J &#x202e; [red]x", ["\\x1b[2J \\u202e [red]x"]),
    ],
)
def test_render_markdown_text_gives_expected_lines(render, text, expected):
    assert render(text) == expected


@pytest.mark.parametrize("template", ["|a|b|\n|-|-|\n|{}|1|", "```\n{}\n```", "> - {}"])
def test_render_markdown_long_value_loses_no_character(render, template):
    assert "".join(render(template.format("x" * 200))).count("x") == 200


@pytest.mark.parametrize(
    ("text", "closed_text"),
    [
        ("one\n\ntwo\nthr", "one\n"),
        ("```\none\n\ntwo\n", ""),
        ("1. one\n\n2", ""),
        ("|a|\n|-|\n|1|\n", ""),
    ],
)
def test_split_last_block_partial_reply_closes_only_finished_blocks(text, closed_text):
    assert split_last_block(text)[0] == closed_text
