"""Checks README.md and docs/*.md.

- Python blocks are compiled, and run as one program per page. A block that follows a
  `<!-- not run: reason -->` comment is only compiled. Printed output is not compared.
- `sayso` command lines in shell blocks are parsed against the CLI, but not run.
- Relative links and their anchors must exist.
"""

import re
import runpy
import shlex
from itertools import dropwhile, groupby, takewhile
from pathlib import Path

import pytest
import typer
from typer.core import TyperGroup

from sayso.agent.testing import ScriptedModel, call
from sayso.cli.main import app
from sayso.guard.judge.prompt import DEFAULT_QUESTION

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(
    r"(<!-- not run:[^\n]*-->\n+)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL
)
FILE_NAME_COMMENT = re.compile(r"# ([\w-]+\.\w+)\n")
SHELL_OPERATORS = {"|", "||", "&", "&&", ";"}


def find_sayso_commands(markdown):
    """Yield the arguments of each `sayso` command in the shell blocks of `markdown`."""
    for _, language, code in CODE_BLOCK.findall(markdown):
        lines = code.replace("\\\n", " ").splitlines()
        if language == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        elif language not in ("sh", "bash", "shell"):
            continue
        for line in (line for line in lines if "sayso" in line):
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            for _, tokens in groupby(lexer, key=SHELL_OPERATORS.__contains__):
                words = list(dropwhile(re.compile(r"\w+=").match, tokens))
                if words[:1] == ["sayso"]:
                    yield list(takewhile(lambda word: word not in ("<", ">", ">>"), words[1:]))


def reply_as_agent_or_judge(messages):
    if DEFAULT_QUESTION in messages[0].text:
        return call("Judgement", probability=0.9, reason="It matches the request.")
    return "Paid." if messages[-1].type == "tool" else call("pay", to="Acme", amount=120)


def parse_command_line(command, arguments):
    """Raise on an unknown subcommand or option or an extra argument. Values are not validated."""
    context = typer.Context(command, **command.context_settings)
    _, remaining, _ = command.make_parser(context).parse_args(list(arguments))
    if remaining and isinstance(command, TyperGroup):
        _, subcommand, remaining = command.resolve_command(context, remaining)
        parse_command_line(subcommand, remaining)
    elif remaining:
        context.fail(f"unexpected arguments: {remaining}")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_blocks_run_without_error(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = ScriptedModel(reply_as_agent_or_judge)
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda name: model)
    program = []
    for skip_comment, language, code in CODE_BLOCK.findall(page.read_text()):
        if file_name_match := FILE_NAME_COMMENT.match(code):
            Path(file_name_match[1]).write_text(code)
        if language == "python":
            compile(code, page.name, "exec")
            program += [] if skip_comment else [code]
    Path("examples.py").write_text("\n".join(program))
    runpy.run_path("examples.py")


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(arguments, id=f"{page.name}: {shlex.join(arguments)}")
        for page in PAGES
        for arguments in find_sayso_commands(page.read_text())
    ],
)
def test_documented_command_line_uses_existing_command_and_options(arguments):
    parse_command_line(typer.main.get_command(app), arguments)


@pytest.mark.parametrize(
    ("block", "expected_error"),
    [
        ("sh\nsayso gaurd status  # comment", "gaurd"),
        ("console\n$ sayso guard stauts\nIt's output.", "stauts"),
        ("sh\necho hi | DEBUG=1 sayso chat \\\n  --ap x > log", "--ap"),
        ("sh\nsayso guard status extra", "extra"),
    ],
)
def test_parse_command_line_with_unknown_word_raises(block, expected_error):
    (arguments,) = find_sayso_commands(f"```{block}\n```")
    with pytest.raises(typer.TyperException, match=expected_error):
        parse_command_line(typer.main.get_command(app), arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_point_to_existing_files_and_headings(page):
    prose = CODE_BLOCK.sub("", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        target_path = page.parent / target if target else page
        assert target_path.exists(), f"{page.name} links to missing file {target}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{page.name} links to missing heading {target}#{anchor}"
