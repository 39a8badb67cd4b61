import logging
import random

import pytest

from sayso.guard._structure import extract_texts, infer_format, parse_value


def list_properties(value_format, text):
    parts = parse_value(value_format, text).parts
    return {f"{kind}: {value}" for part in parts for kind, value in part.properties}


@pytest.mark.parametrize(
    ("value_format", "text", "expected"),
    [
        ("shell", "a; b && c | d\ne", ["a", "b", "c", "d", "e"]),
        ("shell", "a 'b; c' # d", ["a 'b; c'"]),
        ("shell", 'a "$(b `c`)"', ['a "$(b `c`)"', "b `c`", "c"]),
        ("shell", "sh -c 'a; b'", ["sh -c 'a; b'", "a", "b"]),
        (
            "shell",
            "sudo -u app nice a 'b c'",
            ["sudo -u app nice a 'b c'", "nice a 'b c'", "a 'b c'"],
        ),
        ("shell", r"find . -exec a {} \;", [r"find . -exec a {} \;", "a {}"]),
        ("sql", "SELECT ';' /* ; */; DROP TABLE t;", ["SELECT ';'", "DROP TABLE t"]),
        ("addresses", '"Lee, Bo" <b@x.test>; c@y.test', ['"Lee, Bo" <b@x.test>', "c@y.test"]),
    ],
)
def test_parse_value_compound_value_returns_each_part(value_format, text, expected):
    assert [part.text for part in parse_value(value_format, text).parts] == expected


@pytest.mark.parametrize(
    ("value_format", "text", "expected"),
    [
        ("shell", "git push --force", "flag: git push --force"),
        ("shell", "rm -rf data", "flag: rm -f"),
        ("shell", "git -C src stash drop", "subcommand: git stash drop"),
        ("shell", "kubectl -n prod get pods", "option: kubectl -n prod"),
        ("shell", "cat src/../../etc/x", "directory: ../etc"),
        ("shell", "cat ~/.ssh/key", "hidden path: .ssh"),
        ("shell", "ls > src/app.py", "redirection: > src"),
        ("shell", "PAGER=x git log", "environment prefix: PAGER"),
        ("shell", "ls $(pwd)", "substitution: $(...)"),
        ("shell", "curl -s other.test/x", "host: other.test"),
        ("sql", "DROP TABLE users", "statement type: DROP TABLE"),
        ("sql", "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "statement type: DELETE"),
        ("sql", "SELECT pg_sleep(9)", "function: pg_sleep"),
        ("sql", "DELETE FROM t", "unfiltered write: DELETE without an effective WHERE"),
        (
            "sql",
            "UPDATE t SET a = 1 WHERE id = 2 OR 1 = 1",
            "unfiltered write: UPDATE without an effective WHERE",
        ),
        ("path", "/etc/passwd", "directory: /etc"),
        ("url", "HTTPS://API.Corp.test:443/x", "host: api.corp.test"),
        ("url", "www.corp.test/x", "host: www.corp.test"),
        ("addresses", "Bo <bo@Corp.TEST>", "email domain: corp.test"),
    ],
)
def test_parse_value_reports_property(value_format, text, expected):
    assert expected in list_properties(value_format, text)


@pytest.mark.parametrize(
    ("value_format", "first", "second"),
    [
        ("shell", "grep -n total src/a.py | tail -5", "grep -n a/b src/c/d.py | tail -20"),
        ("shell", "git commit -m fix", "git commit -m 'move a/b'"),
        ("shell", "git checkout main", "git checkout release"),
        ("sql", "UPDATE t SET a = 1 WHERE id = 2", "update t set a = 'x' where id = 35"),
        ("path", "/tmp/a81/x.txt", "/tmp/y.txt"),
        ("url", "https://ci.test/builds/1?page=2", "https://ci.test/builds/77?page=3"),
        ("addresses", "ana@corp.test", "Bo <bo@corp.test>"),
    ],
)
def test_parse_value_ordinary_variation_keeps_properties(value_format, first, second):
    assert list_properties(value_format, first) == list_properties(value_format, second)


@pytest.mark.parametrize(
    ("value_format", "text", "expected"),
    [
        ("shell", "ls 'a", "is not valid shell syntax"),
        ("shell", "ls\\\nblk", "has words that bash may split differently"),
        ("shell", "!\\\nls", "has words that bash may split differently"),
        ("shell", "a;" * 1001, "has more than 1,000 commands"),
        ("shell", "a $(" * 20 + "a" + ")" * 20, "is nested more than 16 levels deep"),
        ("shell", "a@" * 20_000, "is too complex to parse"),
        ("shell", "a" * 100_001, "is longer than 100,000 characters"),
        ("shell", "ls \ud800", "contains a null character or an unpaired surrogate"),
        ("sql", "SELECT FROM WHERE", "is not valid SQL"),
        ("sql", "SELECT " + "(" * 2000 + "1" + ")" * 2000, "is not valid SQL"),
        ("path", "src/%2e%2e/x", "contains an encoded separator or `..`"),
        ("url", "https://a.test\\@b.test/", "has no host that all clients agree on"),
        ("addresses", "a@x.test b@y.test", "has an item that is not one plain email address"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_parse_value_bad_text_names_problem(value_format, text, expected):
    assert parse_value(value_format, text).problem == expected


def test_parse_value_unsupported_sql_logs_nothing(caplog):
    with caplog.at_level(logging.DEBUG):
        parse_value("sql", "ALTER USER ana PASSWORD 'hunter2'")
    assert caplog.text == ""


@pytest.mark.parametrize("value_format", ["shell", "sql", "path", "url", "addresses"])
def test_parse_value_random_text_returns_parts_or_problem(value_format):
    rng = random.Random(value_format)
    fragments = [*" ;|&<>()[]{}'\"`\\$#@:/.,=*-~%\n\té1", "<<E\n", "https://", "a.test", "--"]
    fragments += [f"{word} " for word in ("select", "delete from", "where", "explain", "show", "t")]
    fragments += [f"{word} " for word in ("sudo", "xargs -I", "sh -c", "find -exec", "for", "if")]
    for _ in range(1500):
        parsed = parse_value(value_format, "".join(rng.choices(fragments, k=rng.randint(0, 8))))
        assert parsed.parts or parsed.problem


@pytest.mark.parametrize(
    ("argument", "values", "expected"),
    [
        ("command", ["deploy now"], "shell"),
        ("input", ["git status", "ls -l", "hello"], "shell"),
        ("query", ["select id from users"], "sql"),
        ("options.sqlQuery", ["VACUUM"], "sql"),
        ("file_path", ["notes"], "path"),
        ("target", ["https://a.test/x"], "url"),
        ("url", ["www.a.test"], "url"),
        ("cc", ["a@x.test, b@x.test"], "addresses"),
        ("query", ["select a gift from the list"], "text"),
        ("query", ["git rebase; how to undo"], "text"),
        ("body", ["SELECT * FROM users; is slow", "ls shows nothing"], "text"),
        ("title", ["a@x.test"], "text"),
        ("date", ["2024/05/01"], "text"),
        ("name", [], "text"),
    ],
)
def test_infer_format_returns_format(argument, values, expected):
    assert infer_format(argument, values) == expected


def test_extract_texts_argv_list_returns_one_quoted_command():
    assert extract_texts("command", ["ls", "a; b"]) == ["ls 'a; b'"]


def test_extract_texts_list_of_commands_returns_each_command():
    assert extract_texts("commands", ["ls", "rm x"]) == ["ls", "rm x"]
