import random
import re

import pytest

from sayso.gate._validation.json_schema import find_schema_error

CASES = [
    (r"^\p{L}+$", "Zoë", "Zo3"),
    (r"^\p{Script=Greek}\P{Letter}$", "α1", "a1"),
    (r"^(?<year>\d{2})-\k<year>$", "27-27", "27-28"),
    (r"^(a)?\1b$", "b", "ab"),
    (r"^\d$", "1", "١"),
    (r"^\w$", "_", "é"),
    (r"^\s$", "\ufeff", "\x1c"),
    (r"^[^\W_]$", "a", "_"),
    (r"^a$", "a", "a\n"),
    (r"^.$", "😀", "\r"),
    (r"^[^]$|[]", "\n", "ab"),
    (r"^\cJ\0[\b]$", "\n\0\b", "cJ0b"),
    (r"^\u{1F600}\uD83D\uDE00$", "😀😀", "😀"),
    (r"^[\w-.]+$", "a-.", "a,"),
    (r"^[[a&&b]{,2}$", "&{,2}", "a"),
    (r"a\b", "aé", "ab"),
    (r"(?<=a+)b", "aab", "cb"),
    (r"^(?i:a)b$", "Ab", "AB"),
    (r"^[\s\S]{2,65535}$", "a\n", "a"),
]


@pytest.mark.parametrize("prefix", ["", "(?=)"], ids=["linear", "backtracking"])
@pytest.mark.parametrize(("pattern", "valid", "invalid"), CASES)
def test_find_schema_error_pattern_has_ecma_semantics(prefix, pattern, valid, invalid):
    assert find_schema_error({"pattern": prefix + pattern}, valid) is None
    assert "does not match" in find_schema_error({"pattern": prefix + pattern}, invalid).message


def test_find_schema_error_ambiguous_pattern_is_decided_without_backtracking():
    pattern, valid, invalid = r"^(a|aa)+$|^a+b$", "a" * 200 + "b", "a" * 200 + "c"
    assert find_schema_error({"pattern": pattern}, valid) is None
    assert "does not match" in find_schema_error({"pattern": pattern}, invalid).message


def test_find_schema_error_exponential_pattern_with_lookahead_reports_timeout():
    error = find_schema_error({"pattern": r"^(?!x)(a|aa)+$"}, "a" * 200 + "b")
    assert "exceeded 0.25 s" in error.message


def test_find_schema_error_pattern_agrees_with_re_on_shared_syntax():
    generator = random.Random(0)
    atoms = ["a", "b+", r"\d", r"\W", "[a-c]*", "[^a]", "(a|b)", "(?!a)", r"\.", "^", "a{1,2}"]
    for _ in range(300):
        pattern = "".join(generator.choices(atoms, k=3))
        text = "".join(generator.choices("ab1.", k=4))
        is_valid = find_schema_error({"pattern": pattern}, text) is None
        assert is_valid == bool(re.search(pattern, text)), (pattern, text)


@pytest.mark.parametrize("keyword", ["additionalProperties", "unevaluatedProperties"])
@pytest.mark.parametrize(
    ("value", "is_valid"), [({"É": 1}, True), ({"É": "x"}, False), ({"é": 1}, False)]
)
def test_find_schema_error_pattern_properties_have_ecma_semantics(keyword, value, is_valid):
    schema = {"patternProperties": {r"^\p{Lu}$": {"type": "integer"}}, keyword: False}
    assert (find_schema_error(schema, value) is None) == is_valid


def test_find_schema_error_pattern_behind_recursive_reference_has_ecma_semantics():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"name": {"pattern": r"^\p{L}$"}, "child": {"$ref": "#"}},
    }
    assert find_schema_error(schema, {"child": {"name": "é"}}) is None


@pytest.mark.parametrize("schema", [{"pattern": "("}, {"type": "text"}, {"$ref": "#/absent"}])
def test_find_schema_error_malformed_schema_is_reported_as_error(schema):
    assert "malformed" in find_schema_error(schema, "a").message
