"""The amounts, partitions and validation of a limit."""

import pytest

from sayso.guard import InputError, Limit, Policy


@pytest.mark.parametrize(
    ("value", "expected"),
    [(" 12.50", 12.5), (-3, 3), ([1, "2"], 3), ("1e999999", 1e100)]
    + [(value, None) for value in (None, True, "NaN", "$5", "1,000", "", [], [1, None], {"a": 1})],
)
def test_compute_amount_is_magnitude_or_none(value, expected):
    assert Limit(tool="t", sum="x.n", max=1).compute_amount({"x": {"n": value}}) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("C-17", " c\u200b17 ", True),
        ("DE89 3704", "de893704", True),
        (17, "017.0", True),
        ("#17", 17.0, True),
        ("Bo <BO+shop@x.test>", "bo@x.test", True),
        ("a@x.test, b@x.test", ["b@x.test", "a@x.test", "a@x.test"], True),
        ("src/../a/", "a", True),
        (None, "", True),
        ("c17", "c18", False),
        (10**30, 10**30 + 1, False),
        ("1.5", "15", False),
    ],
)
def test_list_partitions_merges_only_respellings(first, second, expected):
    limit = Limit(tool="t", per="to", max=1)
    partitions = [limit.list_partitions({"to": value}, "", "") for value in (first, second)]
    assert (partitions[0] == partitions[1]) is expected


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('sum = "amout"\nmax = 1', 'Did you mean "amount"'),
        ('per = "user"\nmax = 1', '"args.user" or "thread.user"'),
        ("max = -1", "limits.0.max"),
        ("max = true", "limits.0.max"),
        ("max = 1\nwindow_seconds = 0", "limits.0.window_seconds"),
        ('max = 1\naction = "allow"', "limits.0.action"),
        ('sum = "amount"\nmax = 1\n[tools.pay]\nsecret = ["amount"]', "cannot be secret"),
    ],
)
def test_policy_invalid_limit_raises_input_error(tmp_path, lines, message):
    (path := tmp_path / "policy.toml").write_text(f'[[limits]]\ntool = "p*"\n{lines}')
    with pytest.raises(InputError, match=f"(?i){message}"):
        Policy.load(path).validate_names({"pay": ["amount", "user"]})
