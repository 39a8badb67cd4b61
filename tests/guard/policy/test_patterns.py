import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.guard import Policy, Rule
from sayso.guard.policy._patterns import MAX_MATCH_COST, match_pattern

ATOMS = [*"aB1é. ", r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", r"\n", r"\u0663", "[^a]", "[a-é]"]
ATOMS += [r"[^\W\d]", r"[\s.]"]
GROUPS = ["({})", "(?:{})*", "(?:{})+?", "(?:{}){{,2}}", "(?i:{})", "(?s:{})", "(?a:{})"]
PATTERNS = st.recursive(
    st.sampled_from([*ATOMS, "^", r"\A", r"\Z", "(?m:^)", "(?m:$)"]),
    lambda inner: (
        st.builds(str.format, st.sampled_from(GROUPS), inner)
        | st.builds(str.format, st.sampled_from(["{}{}", "{}|{}"]), inner, inner)
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(PATTERNS, st.text("aAbB1٣éÉ_. \n\x1c\xa0\ud800", max_size=4))
def test_match_pattern_generated_pattern_agrees_with_re_fullmatch(pattern, text):
    assert match_pattern(pattern, text) is (re.fullmatch(pattern, text) is not None)


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"(?x) DE \d{2}  # country and check digits", "DE44", True),
        (r"\N{EURO SIGN}\d+", "€5", True),
        (r"(?P<user>[\w.]{1,64})@corp\.test", "zoë@corp.test", True),
        (r".*\brm\b.*", "sudo rm x", True),
        (r".*\brm\b.*", "format", False),
        (r".*\brm\b.*", "café", False),
        (r".*\brm\b.*", "érm", None),
        (r"([a-z0-9]+\.?)+@corp\.test", "a" * 100_000 + "@other.test", False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_match_pattern_python_syntax_keeps_its_meaning(pattern, text, expected):
    assert match_pattern(pattern, text) is expected


def test_match_pattern_over_cost_limit_is_undecided():
    assert match_pattern("[ab]*a[ab]{999}", "a" * (MAX_MATCH_COST // 999)) is None


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(?!admin).*", "lookahead.*not_matches"),
        (".*(?<=x)", "lookbehind"),
        (r"(a)\1", "backreference"),
        ("a++", "possessive"),
        ("(?>a)", "atomic"),
        (".{0,5000}", "1000 or less"),
    ],
)
def test_policy_with_nonlinear_pattern_raises_with_fix(pattern, cause):
    with pytest.raises(ValueError, match=f"0.when.to: .*{cause}"):
        Policy(rules=[Rule(tool="pay", action="block", when={"to": {"matches": pattern}})])
