import json
from pathlib import Path

import pytest

from tests.cli.payment_app import APP

SHELL_RULES = """
[[rules]]
tool = "shell"
action = "allow"
when.command.command_prefix = ["git", "ls"]
{examples}
[[rules]]
tool = "sh*"
action = "block"
when.command.command_prefix = ["git push"]
"""


def write_policy(text):
    Path("policy.toml").write_text(text)


def test_check_passing_examples_prints_counts(run_sayso):
    examples = 'examples = [{ args.command = "ls" }]\ncounterexamples = [{ args.command = "rm" }]'
    write_policy(SHELL_RULES.format(examples=examples))
    assert (
        run_sayso("policy", "check").out == "policy.toml: 2 rules, 0 dead; 2 examples, 0 failed.\n"
    )


@pytest.mark.parametrize(
    ("examples", "expected"),
    [
        ('examples = [{ args.command = "ls; rm x" }]', "`rm x` is not covered"),
        ('examples = [{ args.command = "git push" }]', "example 1 is decided by: block sh*"),
        ('examples = [{ tool = "pay" }]', "does not match the tool pay"),
        ('counterexamples = [{ args.command = "ls" }]', "counterexample 1 matches"),
    ],
)
def test_check_failing_example_names_cause(examples, expected, run_sayso):
    write_policy(SHELL_RULES.format(examples=examples))
    assert expected in run_sayso("policy", "check", "policy.toml", exit_code=1).out


@pytest.mark.parametrize(
    ("allowed", "blocked", "is_dead"),
    [
        ("{ gt = 5, le = 5 }", "0", True),
        ("{ ge = 5, le = 5 }", "0", False),
        ('{ one_of = ["a"], not_one_of = ["a"] }', "0", True),
        ('{ path_under = ["a/b"], not_path_under = ["a"] }', "0", True),
        ("{ gt = 10 }", "{ ge = 10 }", True),
        ("{ ge = 10 }", "{ gt = 10 }", False),
        ("{ one_of = [2, 3] }", "{ lt = 4 }", True),
        ('{ command_prefix = ["git log"] }', '{ command_prefix = ["git"] }', True),
        ('{ command_prefix = ["git"] }', '{ command_prefix = ["git log"] }', False),
        ('{ url_host = ["a.corp.test"] }', '{ url_host = ["*.corp.test"] }', True),
        ('{ url_host = ["corp.test"] }', '{ url_host = ["*.corp.test"] }', False),
    ],
)
def test_check_reports_dead_rule(allowed, blocked, is_dead, run_sayso):
    write_policy(
        f'[[rules]]\ntool = "run"\naction = "allow"\nwhen.a = {allowed}\n'
        f'[[rules]]\ntool = "r*"\naction = "block"\nwhen.a = {blocked}\n'
    )
    result = json.loads(run_sayso("policy", "check", "--json", exit_code=int(is_dead)).out)
    assert [finding["number"] for finding in result["dead_rules"]] == ([1] if is_dead else [])


@pytest.mark.parametrize(
    ("default", "command", "expected"),
    [
        ("", "git push", "shell: block, by rule 2."),
        ("", "git -C a push", "shell: escalate, by rule 2."),
        ("", "rm x", "shell: no rule matches, so the guard decides."),
        ('default_action = "ask"', "rm x", "shell: ask, by the default action."),
    ],
)
def test_check_call_names_deciding_rule(default, command, expected, run_sayso):
    write_policy(default + SHELL_RULES.format(examples=""))
    args = json.dumps({"command": command})
    output = run_sayso("policy", "check", "--tool", "shell", "--args", args).out
    assert output.splitlines()[0] == expected


@pytest.mark.parametrize(
    ("examples", "arguments", "expected"),
    [
        ('examples = ["ls"]', [], "rules.0.examples"),
        ("", ["--tool", "shell", "--args", "[1]"], "--args must be a JSON object"),
        ("", ["--args", "{}"], "name its tool with --tool"),
        ("", ["--app", APP], 'unknown tool "shell"'),
    ],
)
def test_check_bad_input_names_cause(examples, arguments, expected, run_sayso):
    write_policy(SHELL_RULES.format(examples=examples))
    assert expected in run_sayso("policy", "check", *arguments, exit_code=2).err
