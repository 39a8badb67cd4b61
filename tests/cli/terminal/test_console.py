import pytest

from sayso.cli.terminal.console import SafeConsole


def test_print_table_wide_characters_aligns_columns(capsys):
    rows = [("日本", "1", "x"), ("a", "100", "")]
    SafeConsole().print_table(rows, right_aligned_columns=[1], margin="> ")
    assert capsys.readouterr().out == "> 日本    1  x\n> a     100\n"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("a\nb", "a b"), ("\x1b[2J", "\\x1b[2J"), ("[red]:smile:", "[red]:smile:"), ("x " * 500,) * 2],
)
def test_print_table_untrusted_cell_prints_one_literal_line(capsys, cell, expected):
    SafeConsole().print_table([("id", cell)])
    assert capsys.readouterr().out == f"id  {expected.rstrip()}\n"
