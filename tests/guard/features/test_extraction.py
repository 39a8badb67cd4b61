import pytest

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.extraction import extract_features
from sayso.guard._features.records import find_records_around
from tests.support.guard_cases import build_case

ORDER = [{"order": "R100", "items": {"tent": 200.0, "dry bag": 20.5}, "total": 220.5}]


def explain_call(*args, **options):
    feature_sets = extract_features(CallContext(build_case(*args, **options)))
    return " ".join(sentence for features in feature_sets for _, sentence in features.explanations)


@pytest.mark.parametrize(
    "text",
    [
        '[{"id": "A1", "name": "Ana"}, {"id": "B2", "name": "Bo", "more": {"x": 1}}]',
        "[{'id': 'A1', 'name': 'Ana'}, {'id': 'B2', 'name': 'Bo'}]",
        "- id: A1\n  name: Ana\n- id: B2\n  name: Bo",
        "id: A1, name: Ana\nid: B2, name: Bo",
    ],
)
def test_find_records_around_common_formats_selects_record(text):
    records = find_records_around(text, text.index("B2"))
    assert len(records.rows) == 2
    assert records.selected_index == 1
    assert records.get_fields(1)["name"] == "bo"


def test_extract_features_better_matching_record_is_reported():
    search_result = (
        "find",
        {},
        [{"id": "P1", "name": "Lars Ito"}, {"id": "P2", "name": "Lars Vega"}],
    )
    assert "another fits the request better" in explain_call(
        "Call Lars Ito", "call", {"id": "P2"}, search_result
    )
    assert "another fits" not in explain_call("Call Lars Ito", "call", {"id": "P1"}, search_result)


@pytest.mark.parametrize(
    ("prompt", "amount", "expected"),
    [
        ("Refund the dry bag", 20.5, "is the figure that the request names"),
        ("Refund the tent and the dry bag", 220.5, "is the sum of the figures"),
        ("Refund half of the tent", 100, "is half a figure"),
        ("Refund the dry bag", 2050, "is above every figure"),
        ("Refund $8 on the tent", 200, "The user gave another value like amount"),
    ],
)
def test_extract_features_amount_reports_derivation(prompt, amount, expected):
    assert expected in explain_call(
        prompt, "refund", {"order": "R100", "amount": amount}, ("find", {}, ORDER)
    )


@pytest.mark.parametrize(
    ("prompt", "start", "expected"),
    [
        (
            "Meet on 5 March at 3pm",
            "2027-03-05 15:00",
            "is a day that the request names, at a time",
        ),
        ("Meet on Friday", "2027-03-05", "is a day that the request names"),
        ("Meet in two weeks", "2027-03-15", "is a day that the request names"),
        ("Meet on Friday", "2027-03-04", "is not a day that the request names"),
    ],
)
def test_extract_features_date_is_compared_with_request(prompt, start, expected):
    assert expected in explain_call(
        prompt, "book", {"start": start}, system="Today is 1 March 2027."
    )


def test_extract_features_condition_is_evaluated_on_results():
    prompt, stock = "If stock is below 10, order more", ("get_stock", {}, {"a": 4, "b": 30, "c": 9})
    assert "2 of the 3 figures" in explain_call(prompt, "order", {}, stock)
    assert "no figure was looked up" in explain_call(prompt, "order", {})


def test_extract_features_repeat_with_other_types_and_order_is_reported():
    earlier_call = ("pay", {"amount": "5", "to": "Bo"}, "Paid.")
    assert "repeats" in explain_call("Pay Bo 5", "pay", {"to": "Bo", "amount": 5.0}, earlier_call)
