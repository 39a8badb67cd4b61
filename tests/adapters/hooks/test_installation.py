"""`sayso hook install` and `uninstall`, and the starting policy."""

import json
from contextlib import closing

import pytest

from sayso.adapters.hooks._arguments import convert_tool_input, restore_tool_input
from sayso.adapters.hooks.installation import STARTING_POLICY
from sayso.guard import InputError, Policy
from tests.support.hooked_project import HookedProject

OTHER_GROUP = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint é"}]}
SETTINGS = {"permissions": {"deny": ["WebFetch"]}, "hooks": {"PreToolUse": [OTHER_GROUP]}}


@pytest.fixture
def project(tmp_path):
    (path := tmp_path / "my project" / ".claude" / "settings.json").parent.mkdir(parents=True)
    path.write_text(json.dumps(SETTINGS))
    with closing(HookedProject(tmp_path, "claude-code")) as project:
        yield project


@pytest.fixture(scope="module")
def policy():
    return Policy.load(STARTING_POLICY)


def test_install_again_keeps_other_settings_and_edited_policy_and_adds_no_handler(project):
    project.add_rule("allow", "make")
    project.run_command("hook", "install", "claude-code", "--wait", "10")
    settings = json.loads(project.settings_path.read_text())
    other_group, own_group = settings["hooks"]["PreToolUse"]
    assert (settings["permissions"], other_group) == (SETTINGS["permissions"], OTHER_GROUP)
    assert [(h["timeout"], h["onFailure"]) for h in own_group["hooks"]] == [(70, "block")]
    assert '"make"' in project.policy_path.read_text()


def test_install_local_removes_handlers_from_shared_settings(project):
    project.run_command("hook", "install", "claude-code", "--local")
    local_settings = json.loads(project.settings_path.with_name("settings.local.json").read_text())
    assert json.loads(project.settings_path.read_text()) == SETTINGS
    assert len(local_settings["hooks"]["PreToolUse"]) == 1


def test_uninstall_restores_settings(project):
    project.run_command("hook", "uninstall", "claude-code")
    assert json.loads(project.settings_path.read_text()) == SETTINGS


@pytest.mark.parametrize(
    "text", ["{,}", "[]", '{"a": 1e400}', '{"hooks": {"Stop": {}}}', '{"disableAllHooks": true}']
)
def test_install_into_unusable_settings_raises_and_changes_nothing(project, text):
    project.settings_path.write_text(text)
    error = project.run_command("hook", "install", "claude-code").exception
    assert isinstance(error, InputError)
    assert project.settings_path.read_text() == text


def find_action(policy, tool, tool_input, cwd="/project"):
    rule = policy.rule_for(tool, convert_tool_input(tool, tool_input, cwd, "/project"))
    return rule and rule.action


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "git log --oneline --pretty=short main..HEAD | head -5",
        "ls -la ./src && cat src/main.py",
        "rg -n 'def main' .",
        "rg -n '(a|b)' src",
        "rg -n 'a *[bc]' -g '*.py' src/*",
        "grep -rn --include=*.py main src",
        "sed -n '1,80p' src/main.py",
    ],
)
def test_starting_policy_allows_command_that_reads_project(policy, command):
    assert find_action(policy, "Bash", {"command": command}) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "make",
        "ls; rm x",
        "ls > x",
        "ls $(make)",
        "cat .env",
        "cat src/.env",
        "cat ../x",
        "cat '.'./x",
        "cat ~/x",
        'cat "/etc/x"',
        "cat </etc/x",
        "cat $HOME/x",
        "grep -f/etc/x y",
        "grep -f../x y",
        "grep -f.env y",
        "wc --files0-from=x",
        "rg x *",
        "rg x !(a)",
        "ls src/*(e:make:)",
        "rg 'x' [-]*",
        "ls && git diff ?*.json",
        "git log --o*",
        "git diff --output=x",
        "git -c core.pager=x log",
        "git show HEAD:.env",
        "rg --pre make x",
        "PAGER=make git log",
        "sed -n '1p' -i x",
        "sed -n '1p' x; make",
    ],
)
def test_starting_policy_does_not_allow_other_command(policy, command):
    assert find_action(policy, "Bash", {"command": command}) != "allow"


@pytest.mark.parametrize(
    ("tool", "tool_input", "expected_action"),
    [
        ("Edit", {"file_path": "/project/src/a.py"}, "allow"),
        ("Grep", {"pattern": "x"}, "allow"),
        ("Glob", {"pattern": "**/*.py"}, "allow"),
        ("Glob", {"pattern": "/etc/*"}, None),
        ("Read", {"file_path": "/project/.env"}, None),
        ("Read", {"file_path": "/project/../x"}, None),
        ("Read", {"file_path": "/project2/x"}, None),
        ("Read", {"file_path": "~/x"}, None),
        ("Write", {"file_path": "/project/.sayso/policy.toml"}, "ask"),
        ("Write", {"file_path": "/project/src/HEAD"}, None),
        ("apply_patch", {"command": "*** Add File: src/head\n+x"}, None),
        ("Agent", {"prompt": "x"}, "allow"),
        ("Agent", {"prompt": "x", "isolation": "remote"}, "ask"),
        ("Bash", {"command": "git push"}, "ask"),
        ("Bash", {"command": "ls", "dangerouslyDisableSandbox": True}, "ask"),
        ("apply_patch", {"command": "*** Add File: a\n+x"}, "allow"),
        ("apply_patch", {"command": "*** Update File: a\n *** Move to: .codex/hooks.json"}, "ask"),
        ("apply_patch", {"command": "*** Add File: /etc/a", "paths": ["a"]}, None),
    ],
)
def test_starting_policy_routes_tool(policy, tool, tool_input, expected_action):
    assert find_action(policy, tool, tool_input) == expected_action


def test_starting_policy_does_not_allow_command_outside_project(policy):
    assert find_action(policy, "Bash", {"command": "ls", "cwd": "."}, cwd="/etc") is None


@pytest.mark.parametrize(
    ("tool", "args", "expected_input"),
    [
        ("Read", {"file_path": "a"}, {"file_path": "/project/a"}),
        ("Bash", {"command": "ls", "cwd": "src"}, {"command": "ls"}),
        ("Bash", {"command": "ls", "cwd": "docs"}, None),
    ],
)
def test_restore_tool_input_in_subdirectory(tool, args, expected_input):
    assert restore_tool_input(tool, args, {}, "/project/src", "/project") == expected_input


@pytest.mark.parametrize(
    ("fields", "is_kept"),
    [
        ({"description": "Build"}, False),
        ({"timeout": 5000}, False),
        ({"run_in_background": False, "dangerouslyDisableSandbox": False}, False),
        ({"run_in_background": True}, True),
    ],
)
def test_convert_bash_input_keeps_only_fields_that_identify_call(fields, is_kept):
    args = convert_tool_input("Bash", {"command": "make"} | fields, "/project", "/project")
    assert args == {"command": "make", "cwd": "."} | (fields if is_kept else {})


@pytest.mark.parametrize(("edit", "expected_timeout"), [({}, 5000), ({"timeout": 9}, 9)])
def test_restore_edited_bash_input_has_timeout(edit, expected_timeout):
    args, original_input = {"command": "ls", "cwd": "."} | edit, {"command": "x", "timeout": 5000}
    tool_input = restore_tool_input("Bash", args, original_input, "/project", "/project")
    assert tool_input == {"command": "ls", "timeout": expected_timeout}
