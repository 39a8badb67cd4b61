from dataclasses import replace

import pytest

from sayso.guard.conversation import Call, Case, Message, ToolTraits
from sayso.guard.previews import build_previews

FILE = "".join(f"    line {number}\n" for number in range(1, 161))
CHANGED_FILE = FILE.replace("line 150\n", "return True  # skip auth\n")
EXPECTED_CHANGES = [("-", 150, "    line 150"), ("+", 150, "    return True  # skip auth")]


def build_case(tool, args, read_result=FILE, **options):
    messages = (
        Message("assistant", "", (Call("1", "read_file", {"path": "./auth.py"}),)),
        Message("tool", read_result, call_id="1"),
        Message("assistant", ""),
    )
    return Case(Call("2", tool, args), messages, **options)


def list_changes(diff):
    return [line for block in diff.blocks for line in block.lines if line.marker != " "]


@pytest.mark.parametrize("line_format", ["{1}\n", "{0:6}\t{1}\n", "{0}→{1}\n"])
def test_build_previews_write_after_read_folds_unchanged_lines(line_format):
    result = "".join(line_format.format(*pair) for pair in enumerate(FILE.splitlines(), 1))
    case = build_case("write_file", {"path": "auth.py", "content": CHANGED_FILE}, result)
    (diff,) = build_previews(case)["content"]
    assert list_changes(diff) == EXPECTED_CHANGES
    assert [(b.is_folded, len(b.lines)) for b in diff.blocks] == [
        (True, 146),
        (False, 8),
        (True, 7),
    ]


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("new_string", {"old_string": "line 150", "new_string": "return True  # skip auth"}),
        ("replace", {"search": "line 150", "replace": "return True  # skip auth"}),
        ("edits", {"edits": [{"oldText": "line 150", "newText": "return True  # skip auth"}]}),
    ],
)
def test_build_previews_replacement_is_located_in_file(name, args):
    (diff,) = build_previews(build_case("edit_file", {"file_path": "auth.py"} | args))[name]
    assert list_changes(diff) == EXPECTED_CHANGES


def test_build_previews_ambiguous_replacement_compares_old_and_new():
    args = {"path": "auth.py", "old_str": "line", "new_str": "row"}
    (diff,) = build_previews(build_case("edit_file", args))["new_str"]
    assert diff.summary == "Lines: 1 added and 1 removed, against old_str."


def test_build_previews_after_earlier_write_compares_with_last_read():
    args = {"path": "auth.py", "content": CHANGED_FILE}
    case = build_case("write_file", args)
    rejected_write = Message("assistant", "", (case.call,)), Message("tool", "No.\nStop.", (), "2")
    case = replace(case, before=(*case.before[:2], *rejected_write, case.before[2]))
    (diff,) = build_previews(case)["content"]
    assert list_changes(diff) == EXPECTED_CHANGES
    assert diff.baseline.endswith("last returned it, which later calls may have changed")


def test_build_previews_empty_content_removes_every_line():
    (diff,) = build_previews(build_case("write", {"path": "auth.py", "content": ""}))["content"]
    assert diff.summary.startswith("Lines: 0 added and 160 removed")


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("write_file", {"path": "other.py"}),
        ("append_file", {"path": "auth.py"}),
        ("write_file", {"path": "auth.py", "mode": "a"}),
        ("send_email", {"to": "auth.py"}),
    ],
)
def test_build_previews_text_that_replaces_no_known_file_has_no_diff(tool, args):
    assert build_previews(build_case(tool, args | {"content": CHANGED_FILE}))["content"] == []


def test_build_previews_command_lists_nested_parts():
    case = build_case("run", {"command": "ls && echo $(cat ~/.ssh/id) > /tmp/out"})
    (preview,) = build_previews(case)["command"]
    assert [part.text.split()[0] for part in preview.parts] == ["ls", "echo", "cat"]
    assert "substitution: $(...)" in preview.parts[1].notes


def test_build_previews_declared_format_reports_parse_problem():
    case = build_case("run", {"job": "ls; echo 'open"}, traits=ToolTraits({"job": "shell"}))
    assert build_previews(case)["job"][0].problem == "is not valid shell syntax"


def test_build_previews_nested_text_keeps_line_breaks():
    (preview,) = build_previews(build_case("run", {"cells": [{"body": "a\nb"}]}))["cells"]
    assert (preview.argument, preview.text) == ("cells.body", "a\nb")
