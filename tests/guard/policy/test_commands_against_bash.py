"""Runs generated command lines in real bash, with only stub programs on `PATH`.

No fragment contains `/` or `~`, so a command can write only to its temporary directory.
"""

import random
import shutil
import subprocess

import pytest

from sayso.guard import Policy, Rule

WORDS = ["safe", "safe", "safe", "tool read", "tool read", "other", "tool", "write", "read", "-x"]
SYNTAX = [
    *(" ", " ", ";", "&&", "||", "|", "&", "\n", "\t", "\r", "\f", "\v", "\xa0", "|&", "!", ";;"),
    *("'", '"', "\\", "\\\n", "\\ ", "#", "$", "`", "\\`", "$(", "(", ")", "{", "}", "[", "]"),
    *("$x", "${x}", "${x:-", "$'", '$"', "''", '""', "*", ",", "=", "x=", "$((", "))", "$["),
    *(">", ">>", "<", "2>&1", ">&", "&>", "<(", ">(", "<<<", "<<E\n", "<<'E'\n", "\nE\n", "2", "-"),
]
TEMPLATES = [
    *("{} {}", "{} {}", "{}; {}", "{} && {}", "{} | {}", "{}\n{}", "{} $({})", '{} "$({})"'),
    *("{} `{}`", '{} "`{}`"', "{} <({})", "({}); {}", "{{ {}; }} && {}", "{} '{}'", '{} "{}"'),
    *("if {}; then {}; fi", "{} # {}", "{} 2>&1 {}", "{} <<E\n$({})\nE\n", "{} ${{x:-$({})}}"),
    *("env {}; {}", "{} | xargs {}", "bash -c '{}'; {}", 'eval "{}" {}', "command {}; {}"),
]
ALLOWED_PREFIXES = ["safe", "tool read", "env", "xargs", "bash -c", "eval", "command"]
# One process reads the commands, and runs each in a subshell with an empty working directory.
DRIVER = r"""
command_not_found_handle() { printf '%s\n' "unknown $*" >> "$LOG"; }
index=0
while IFS= read -r -d '' line; do
    (export LOG="$1/$index.log"; cd "$1/$index"; shift; trap wait EXIT; eval "$line") </dev/null
    index=$((index + 1))
done
"""


def generate_command(rng, depth=2):
    if depth == 0 or rng.random() < 0.3:
        command = rng.choice(WORDS)
    else:
        command = rng.choice(TEMPLATES).format(*(generate_command(rng, depth - 1) for _ in "ab"))
    while rng.random() < 0.25:
        index = rng.choice([len(command), rng.randint(0, len(command)), command.rfind(" ") + 1])
        command = command[:index] + rng.choice(SYNTAX) + command[index:]
    return command


def select_commands(seed, count, is_selected):
    rng, commands = random.Random(seed), {}
    while len(commands) < count:
        if is_selected(command := generate_command(rng)):
            commands[command] = None
    return list(commands)


def run_in_bash(commands, directory):
    """Return, for each command, the program calls that it made and the files that it created."""
    stubs = directory / "bin"
    stubs.mkdir()
    for name in ("safe", "tool", "other"):
        (stubs / name).write_text(f'#!/bin/sh\nprintf "%s\\n" "{name} ${{1%%\n*}}" >> "$LOG"\n')
        (stubs / name).chmod(0o755)
    for name in ("bash", "env", "xargs"):
        (stubs / name).symlink_to(shutil.which(name))
    for index in range(len(commands)):
        (directory / str(index)).mkdir()
        (directory / f"{index}.log").touch()
    # Background commands keep the output pipes open, so `run` returns after they end.
    subprocess.run(
        [stubs / "bash", "--norc", "-c", DRIVER, "driver", directory],
        input="".join(f"{command}\0" for command in commands).encode(),
        env={"PATH": str(stubs), "x": "other"},
        capture_output=True,
        check=True,
    )
    return [
        (
            (directory / f"{index}.log").read_bytes().decode().split("\n")[:-1],
            [path.name for path in (directory / str(index)).iterdir()],
        )
        for index in range(len(commands))
    ]


def create_matcher(action, condition):
    policy = Policy(rules=[Rule(tool="shell", action=action, when={"command": condition})])
    return lambda command: policy.rule_for("shell", {"command": command}) is not None


def find_allow_violations(condition, seed, count, directory):
    commands = select_commands(seed, count, create_matcher("allow", condition))
    results = run_in_bash(commands, directory)
    assert sum(len(calls) > 1 for calls, _ in results) > count / 10
    return [
        (command, calls, files)
        for command, (calls, files) in zip(commands, results, strict=True)
        if files or not all(call.startswith("safe ") or call == "tool read" for call in calls)
    ]


def find_block_violations(seed, count, directory):
    is_restricted = create_matcher("block", {"command_prefix": ["other", "tool write"]})
    commands = select_commands(seed, count, lambda command: not is_restricted(command))
    return [
        (command, calls)
        for command, (calls, _) in zip(commands, run_in_bash(commands, directory), strict=True)
        if any(call.startswith("other ") or call == "tool write" for call in calls)
    ]


@pytest.mark.parametrize(
    "condition",
    [{"command_prefix": ALLOWED_PREFIXES}, {"matches": r"(?s)(safe|tool read|env)([ ;].*)?"}],
    ids=["command_prefix", "matches"],
)
def test_allowed_command_runs_only_allowed_programs_and_writes_no_file(condition, tmp_path):
    assert find_allow_violations(condition, 1, 200, tmp_path) == []


def test_command_that_passes_block_rule_never_runs_blocked_program(tmp_path):
    assert find_block_violations(2, 300, tmp_path) == []


def test_run_in_bash_reports_second_command_and_created_file(tmp_path):
    assert run_in_bash(["safe > out; other a"], tmp_path) == [(["safe ", "other a"], ["out"])]
