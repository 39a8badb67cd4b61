import random
import shlex

import pytest

from sayso.guard._wide_scope import WideScope, list_candidate_anchors, propose_wide_scope


def propose_command_scope(command):
    return propose_wide_scope("run_shell", {"command": command}, {})


@pytest.mark.parametrize(
    ("tool", "args", "values"),
    [
        ("run_shell", {"command": "pytest -q"}, ("pytest",)),
        ("Bash", {"command": "git log -n 5 src/a.py", "cwd": "/srv/app"}, ("git log",)),
        ("run_shell", {"command": "grep -i error logs/a.log | tail -20"}, ("grep", "tail")),
        ("read_file", {"path": "./src/app/a.py"}, ("src/app",)),
        ("listDirectory", {"path": "/home/ana/project/"}, ("/home/ana/project",)),
        (
            "http_request",
            {"url": "https://ci.test:8443/a", "method": "GET"},
            ("https://ci.test:8443",),
        ),
    ],
)
def test_propose_wide_scope_for_recognized_call_returns_values(tool, args, values):
    assert propose_wide_scope(tool, args, {}).values == values


@pytest.mark.parametrize(
    "command",
    [
        *("rm a.txt", "rmdir a", "find . -delete", "git clean -fd", "git branch -D x", "shred a"),
        *("python a.py", "python -m pytest", "bash -c ls", "node a.js", "awk 1 a", "sed -n 1p a"),
        *(
            "sudo ls",
            "env ls",
            "xargs cat",
            "timeout 5 pytest",
            "uv run pytest",
            "make",
            "npm test",
        ),
        *("ls && rm a", "ls > out", "A=1 ls", "ls $(id)", "./ls", "unknown-program status", "ls '"),
        *("pytest --basetemp=a", "git -c a=b log", "git log --output=a", "cat /etc/passwd", ""),
    ],
)
def test_propose_wide_scope_for_unlisted_command_returns_none(command):
    assert propose_command_scope(command) is None


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("delete_file", {"path": "src/a.py"}),
        ("nuke", {"path": "src/a.py"}),
        ("find_and_remove", {"path": "src/a.py"}),
        ("run_python", {"path": "src/a.py"}),
        ("write_file", {"path": "src/a.py", "content": ""}),
        ("read_file", {"path": "src/a.py", "delete_after": True}),
        ("read_file", {"path": "src/a.py", "other_path": "src/b.py"}),
        *(
            ("read_file", {"path": path})
            for path in (
                "a.py",
                "../a/b",
                "~/a/b",
                ".ssh/id",
                "/etc/ssl/a",
                "/home/ana/a",
                "/srv/a",
            )
        ),
        ("http_request", {"url": "https://ci.test/a", "method": "DELETE"}),
        ("http_request", {"url": "https://ci.test/a", "method": "post"}),
        ("http_request", {"url": "https://ci.test/a/delete"}),
        ("http_request", {"url": "https://ana:pw@ci.test/a"}),
        ("http_request", {"url": "file:///etc/passwd"}),
        ("pay", {"to": "acme", "amount": 5}),
    ],
)
def test_propose_wide_scope_for_destructive_or_unknown_call_returns_none(tool, args):
    assert propose_wide_scope(tool, args, {}) is None


def test_propose_wide_scope_for_argument_declared_as_text_returns_none():
    assert propose_wide_scope("run_shell", {"command": "ls"}, {"command": "text"}) is None


@pytest.mark.parametrize(
    ("scope_format", "values", "covered", "uncovered"),
    [
        (
            "shell",
            ("pytest",),
            ["pytest", "pytest -k 'a or b' -x", "pytest tests/a.py::test_b && pytest -q"],
            [
                *("pytest; rm a", "pytest\nrm a", "pytest | sh", "pytest > a", "pytest `id`"),
                *("pytest -p evil", "pytest --base'temp' a", "pytest '--basetemp=a'", "pytest @a"),
                *("pytest /tmp/a.py", "pytest ../a", "pytest a/../../b", "pytest .a", "pytest ~"),
                *("pytest *", "pytest $A", "pytestx", "sudo pytest", "pytest &", ["pytest"], None),
            ],
        ),
        (
            "path",
            ("src",),
            ["src", "src/a.py", "./src/deep/b.py", "src/größe.py"],
            ["src2/a", "src/../a", "src/.env", "/src/a", "SRC/a", "src/%2e%2e/a", "src\\..\\a"],
        ),
        (
            "url",
            ("https://ci.test",),
            ["https://ci.test", "https://ci.test/a?q=b%20c"],
            [
                *("http://ci.test/", "https://ci.test:8443/", "https://ci.test.evil.test/"),
                *(
                    "https://ci.test@evil.test/",
                    "https://ci.test\\@evil.test",
                    "https://a.ci.test/",
                ),
                *("https://ci.test/a?_method=DELETE", "https://ci.test/%64elete"),
            ],
        ),
    ],
)
def test_covers_value_admits_only_described_values(scope_format, values, covered, uncovered):
    scope = WideScope(argument="a", format=scope_format, values=values)
    assert [value for value in covered + uncovered if scope.covers_value(value)] == covered
    assert all(("a", scope.anchor) in list_candidate_anchors({"a": value}) for value in covered)


def test_covers_value_with_link_out_of_directory_returns_false(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/link").symlink_to(tmp_path)
    assert not WideScope(argument="a", format="path", values=("src",)).covers_value("src/link/a")


def test_covered_random_commands_have_only_listed_options_and_relative_operands():
    scope, rng, covered_count = propose_command_scope("git diff"), random.Random(0), 0
    fragments = [
        " ",
        " ",
        " ",
        "a",
        "src",
        "/",
        ".",
        "-",
        "--stat",
        "--output",
        "'",
        '"',
        "\\",
        "~",
    ]
    for _ in range(3000):
        command = "git diff " + "".join(rng.choices(fragments, k=rng.randint(1, 5)))
        if scope.covers_value(command):
            covered_count += 1
            for word in shlex.split(command)[2:]:
                assert word in ("--", "--stat") or word[0] not in "-/~", command
                assert ".." not in word.split("/"), command
    assert covered_count > 50
