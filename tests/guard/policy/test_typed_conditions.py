import pytest
from pydantic import ValidationError

from sayso.guard import Policy, Rule

COMMANDS = [
    "ls",
    "git status",
    "sudo systemctl status",
    "env",
    "xargs",
    "find",
    "bash -lc",
    "printf",
]


def get_action(action, argument, condition, value, tool="run", **policy_fields):
    rule = Rule(tool=tool, action=action, when={argument: condition})
    match = Policy(rules=[rule], **policy_fields).rule_for(tool, {argument: value})
    return match and match.action


@pytest.mark.parametrize(
    "command",
    [
        *("ls", "ls -l *.py $HOME", "git  'status' -s", "ls; git status | ls", "ls 'a; rm x'"),
        *("ls 2>&1", "ls >/dev/null", "ls $(git status)", "(ls) && ls # rm", "ls \\\n -l"),
        *("sudo systemctl status db", "env ls", "ls | xargs ls", "find . -name '*.py'"),
        *(["git", "status", "; rm x"], ["bash", "-lc", "ls; ls"]),
    ],
)
def test_command_prefix_every_part_covered_allows(command):
    assert get_action("allow", "command", {"command_prefix": COMMANDS}, command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *(
            "lsblk",
            "./ls",
            "git statuses",
            "git -c a=b status",
            "ls; rm x",
            "ls\nrm x",
            "ls & rm x",
        ),
        *("ls $(rm x)", 'ls "`rm x`"', "ls <(rm x)", "ls ${a:-$(rm x)}", "ls ${a@P}", "ls $((a))"),
        *("ls > x", "ls < x", "(ls) > x", "> x", "ls <<E\n`rm x`\nE", "ls &>/dev/null rm x"),
        *(
            "A=1 ls",
            "PATH=.; ls",
            "$A",
            "l?",
            "git $A",
            "ls() { ls; }",
            "for PATH in .; do ls; done",
        ),
        *("sudo ls", "env rm x", "env A=1 ls", "env -S 'rm x'", "ls | xargs rm", "ls | xargs env"),
        *("ls | xargs -I status git status", "ls | xargs -I{} bash -lc 'ls {}'", 'bash -lc "$A"'),
        *(r"find . -exec rm {} \;", r"find . {-exec,rm,x,\;}", "printf -v 'a[$(rm x)]' b"),
        *("printf a {PATH}>/dev/null; ls", "ls 'a", "", "# ls", 7, None, [], {"a": "ls"}),
        *(["bash", "-lc", "ls; rm x"], ["ls -l", "rm x"], ["rm", "ls"]),
    ],
)
def test_command_prefix_uncovered_part_does_not_allow(command):
    assert get_action("allow", "command", {"command_prefix": COMMANDS}, command) is None


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *(
            (text, "block")
            for text in ("ls; rm -rf x", "/bin/rm -fr x", "r''m -r x -f", "\\rm -rf")
        ),
        *(
            (text, "block")
            for text in ("sudo -u a rm -rf x", "sh -c 'ls; git push'", "A=1 git push")
        ),
        *((text, "block") for text in ("ssh db 'rm -rf x'", "for a in b; do git push; done")),
        (["rm", "-rf", "x"], "block"),
        *((text, "escalate") for text in ("git -C x push", "git $A", "$A x", "ls | sh", "ls 'a")),
        ("rm --recursive --force x", "escalate"),
        *((text, None) for text in ("rm x", "echo rm -rf", "git commit -m push", "git add *.py")),
        ("ls > x", None),
    ],
)
def test_command_prefix_block_rule_needs_one_part(command, expected):
    condition = {"command_prefix": ["rm -rf", "git push"]}
    assert get_action("block", "command", condition, command) == expected


@pytest.mark.parametrize(
    ("test", "options", "covered", "uncovered"),
    [
        ("command_prefix", ["ls"], ["ls | ls"], ["ls; rm x", "ls > x", "ls 'a", "$A"]),
        (
            *("path_under", ["src", "/srv/app"]),
            ["src", "./src/a/../b.py", "/srv/app//x"],
            [
                "src2/a",
                "src/../../etc/x",
                "/src/a",
                "src/%2e%2e/x",
                "src/..\\..\\x",
                "src/$A",
                "~/src",
            ],
        ),
        ("path_under", ["."], ["a.py", "a/b"], ["../a", "/etc/x", "~/x", "C:\\x", "file:///etc/x"]),
        (
            *("url_host", ["*.corp.test", "bücher.test"]),
            [
                "https://a.b.corp.test:8/x?u=a@b",
                "HTTP://API.corp.test./",
                "https://xn--bcher-kva.test",
            ],
            [
                *("https://corp.test", "https://xcorp.test", "https://a.corp.test.other.test"),
                *(
                    "https://a.corp.test@other.test",
                    "https://other.test/a.corp.test",
                    "a.corp.test",
                ),
                *(
                    "https://a.corp.test\\@other.test",
                    "file://a.corp.test/etc",
                    "https://a.corp.test x",
                ),
            ],
        ),
        (
            *("email_domain", ["corp.test"]),
            ["a@CORP.test", "Bo <b@corp.test>; c@corp.test", ["a@corp.test", "b@corp.test"]],
            [
                *("x@other.test, a@corp.test", "a@corp.test <x@other.test>", "a@b.corp.test", "bo"),
                *("x%other.test@corp.test", '"x@other.test"@corp.test', "a@corp.test\nBcc: x"),
                ["a@corp.test", "x@other.test"],
            ],
        ),
    ],
)
class TestListedValues:
    def test_allow_rule_matches_only_covered_values(self, test, options, covered, uncovered):
        allowed = [v for v in covered + uncovered if get_action("allow", "a", {test: options}, v)]
        assert allowed == covered

    def test_negated_block_rule_matches_all_other_values(self, test, options, covered, uncovered):
        condition = {f"not_{test}": options}
        blocked = [
            v for v in covered + uncovered if get_action("block", "a", condition, v) == "block"
        ]
        assert blocked == uncovered


@pytest.mark.parametrize(
    "query",
    [
        *("SELECT 1;", "select count(*), lower(a) from t where b = 'drop; table' -- note"),
        *("WITH a AS (SELECT 1) SELECT * FROM a UNION SELECT 2", "SELECT 1; SELECT commit FROM t"),
        *("EXPLAIN ANALYZE SELECT 1", "SHOW TABLES", "SELECT `a` FROM `t` WHERE b = ? --note"),
    ],
)
def test_sql_read_only_queries_allow(query):
    assert get_action("allow", "query", {"sql_read_only": True}, query) == "allow"


@pytest.mark.parametrize(
    "query",
    [
        *("SELECT 1; DROP TABLE t", "SELECT * INTO u FROM t", "SELECT * FROM t FOR UPDATE"),
        *("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "EXPLAIN ANALYZE DELETE FROM t"),
        *("SELECT setval('s', 1)", "SELECT nextval('s')", "SELECT app.lower(a)", "SELECT @a := 1"),
        *(
            "SELECT 1 DELETE FROM t",
            "SELECT 1 /*! INTO OUTFILE 'x' */",
            "PRAGMA journal_mode = OFF",
        ),
        *(r"SELECT 'a\''; DROP TABLE t; -- '", "SELECT 1 # '\n; DROP TABLE t; -- '", "CALL f()"),
        *(
            "SELECT $$'$$; DROP TABLE t; --'",
            "SELECT 1 --1; DROP TABLE t",
            "SET a = 1",
            "hello",
            "",
        ),
        *("SELECT 1 AS [']; DROP TABLE t; --']", "SELECT 1 -- a\r; DROP TABLE t"),
    ],
)
class TestPossibleWrites:
    def test_sql_read_only_does_not_allow(self, query):
        assert get_action("allow", "query", {"sql_read_only": True}, query) is None

    def test_negated_sql_read_only_restricts(self, query):
        assert get_action("ask", "query", {"sql_read_only": False}, query) == "ask"


@pytest.mark.parametrize(
    ("path", "allow_action", "block_action"),
    [
        ("src/link/key", None, "block"),
        ("src/link/../secrets/new", None, "block"),
        ("src/a", "allow", None),
    ],
)
def test_path_under_resolves_symbolic_links(
    path, allow_action, block_action, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "secrets").mkdir()
    (tmp_path / "src/link").symlink_to(tmp_path / "secrets")
    assert get_action("allow", "path", {"path_under": ["src"]}, path) == allow_action
    assert get_action("block", "path", {"path_under": ["secrets"]}, path) == block_action


def test_path_under_relative_directory_in_other_absolute_path_escalates():
    assert get_action("block", "path", {"path_under": ["secrets"]}, "/app/secrets/a") == "escalate"


def test_path_under_absolute_path_in_working_directory_allows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert get_action("allow", "path", {"path_under": ["src"]}, f"{tmp_path}/src/a") == "allow"


@pytest.mark.parametrize(
    ("argument", "pattern", "covered", "uncovered"),
    [
        (
            *("command", r"(git status|ls|uv run pytest|env).*"),
            ["ls -l | ls", "ls 'a; b'", "uv run pytest -q", "env ls"],
            ["git status; rm x", "ls $(touch x)", "ls > a", "ls && $A", "env rm x", "ls 'a"],
        ),
        ("step", r"make .*", ["make test"], ["make test; rm x"]),
        (
            *("query", r"(?i)select .*"),
            ["SELECT 1;", "select a from t; select 2"],
            ["select a; drop table t", "SELECT a INTO u FROM t", "SELECT pg_terminate_backend(1)"],
        ),
        (
            *("url", r"https://.*\.corp\.test.*"),
            ["https://a.corp.test/x.json", "https://a.corp.test"],
            [
                "https://a.corp.test@b.test/",
                "https://b.test/a.corp.test",
                "https://a.corp.test.b.test",
            ],
        ),
        ("url", r"https://.*/.*\.json", ["https://any.test/a/b.json"], []),
        (
            *("to", r"(?s).*@corp\.test"),
            ["a@corp.test, b@corp.test"],
            [
                "x@b.test, a@corp.test",
                "x@b.test a@corp.test",
                "bo; a@corp.test",
                "x@b.test\na@corp.test",
            ],
        ),
        ("body", r"Hello.*", ["Hello; ls > x, it's a@b.test"], []),
    ],
)
class TestPatternsOnParts:
    def test_allow_rule_needs_every_part(self, argument, pattern, covered, uncovered):
        condition = {"matches": pattern}
        allowed = [v for v in covered + uncovered if get_action("allow", argument, condition, v)]
        assert allowed == covered

    def test_negated_rule_needs_one_part(self, argument, pattern, covered, uncovered):
        condition = {"not_matches": pattern}
        asked = [v for v in covered + uncovered if get_action("ask", argument, condition, v)]
        assert asked == uncovered


def test_matches_block_rule_on_second_command_blocks():
    assert get_action("block", "command", {"matches": "^rm .*$"}, "ls; 'rm' x") == "block"


@pytest.mark.parametrize(("value_format", "expected"), [("text", "allow"), ("shell", None)])
@pytest.mark.parametrize("argument", ["command", "body"])
def test_matches_uses_declared_format(argument, value_format, expected):
    tools = {"run": {"formats": {argument: value_format}}}
    assert get_action("allow", argument, {"matches": "go.*"}, "go; stop", tools=tools) == expected


@pytest.mark.parametrize(
    ("action", "argument", "condition", "value", "expected"),
    [
        ("allow", "subject", {"contains": "a.b"}, "x\na.b y", "allow"),
        ("allow", "subject", {"contains": "a.b"}, "a-b A.B", None),
        ("allow", "command", {"contains": "--dry-run"}, "rm x; ls --dry-run", None),
        ("block", "subject", {"contains": ["salary", "password"]}, "my PASS\u200bWORD", "block"),
        ("allow", "subject", {"not_contains": "password"}, "PASSWORD", None),
        ("allow", "subject", {"not_contains": "password"}, "hello", "allow"),
    ],
)
def test_contains_returns_action(action, argument, condition, value, expected):
    assert get_action(action, argument, condition, value) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({"command_prefix": ["ls; rm"]}, "is not a program and its first arguments"),
        ({"command_prefix": ["git *"]}, "is not a program and its first arguments"),
        ({"command_prefix": []}, "command_prefix is an empty list"),
        ({"path_under": ["src/**"]}, "contains a wildcard"),
        ({"url_host": ["https://corp.test"]}, "omit any scheme"),
        ({"email_domain": ["@corp.test"]}, "is not a domain"),
        ({"url_host": ["a.test"], "sql_read_only": True}, "test different kinds of value"),
    ],
)
def test_rule_malformed_condition_raises(condition, message):
    with pytest.raises(ValidationError, match=message):
        Rule(tool="run", action="allow", when={"a": condition})


@pytest.mark.parametrize(
    ("path", "directory", "expected"),
    [
        *((path, "app/keys", "escalate") for path in ("app/ke?s/a", "*/*/a", "**/a", "a*/**")),
        *((path, "app/keys", "escalate") for path in ("app/[k]eys", "{app,b}/keys", "/x/app/k*")),
        ("/e*/passwd", "/etc", "escalate"),
        ("app/keys/*", "app/keys", "block"),
        *((path, "app/keys", None) for path in ("app/*.py", "src/**/a", "app/[id]/a", "*")),
        ("src/*", "/etc", None),
    ],
)
def test_path_under_wildcard_restricts_if_it_may_expand_inside(path, directory, expected):
    assert get_action("block", "path", {"path_under": directory}, path) == expected


@pytest.mark.parametrize(
    ("action", "condition", "path", "expected"),
    [
        ("allow", {"path_under": "src"}, "src/.?/a", None),
        ("allow", {"path_under": "src"}, "src/[id]/a", "allow"),
        ("allow", {"not_path_under": "keys"}, "k*/a", None),
        ("block", {"not_path_under": "src"}, "src/*.py", "escalate"),
    ],
)
def test_path_under_wildcard_is_not_proof(action, condition, path, expected):
    assert get_action(action, "path", condition, path) == expected


@pytest.mark.parametrize(
    "command", ["source <(echo rm x)", "echo rm x | . /dev/stdin", "echo rm x | sh /dev/fd/0"]
)
def test_command_prefix_script_from_pipe_escalates(command):
    assert get_action("block", "command", {"command_prefix": "rm"}, command) == "escalate"


@pytest.mark.parametrize(
    ("argument", "text", "value", "expected"),
    [
        ("query", "drop table", "DROP/**/TABLE users", "block"),
        ("query", "drop table", "/* a */ drop -- b\n table users", "block"),
        ("sql", "drop table", "/*!DROP*/ TABLE users", "escalate"),
        ("query", "drop table", "drop the table cloth", None),
        ("command", "rm -r", "r\\\nm -r x; 'a", "escalate"),
    ],
)
def test_contains_text_split_by_syntax_restricts(argument, text, value, expected):
    assert get_action("block", argument, {"contains": text}, value) == expected


@pytest.mark.parametrize(("tool", "argument"), [("execute", "code"), ("terminal", "text")])
def test_matches_command_line_under_other_name_needs_every_part(tool, argument):
    assert get_action("allow", argument, {"matches": "git log.*"}, "git log; rm x", tool) is None


def test_sql_read_only_lock_hint_does_not_allow():
    query = "SELECT * FROM users WITH (TABLOCKX)"
    assert get_action("allow", "query", {"sql_read_only": True}, query) is None


def test_url_host_ipv4_mapped_address_blocks():
    url = "http://[::ffff:192.0.2.1]/"
    assert get_action("block", "url", {"url_host": "192.0.2.1"}, url) == "block"


@pytest.mark.parametrize("test", ["url_host", "email_domain"])
def test_rule_domain_with_leading_dot_raises(test):
    with pytest.raises(ValidationError, match="is not a domain"):
        Rule(tool="run", action="block", when={"to": {test: ".corp.test"}})
