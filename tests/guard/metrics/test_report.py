from xml.etree import ElementTree

import pytest

from sayso.guard import Costs, Policy
from sayso.guard.metrics import Predictions, plots, render_html_report, validate


def build_confident_predictions(count, wrong_count=0, **columns):
    return Predictions.of([0.99] * count, [n >= wrong_count for n in range(count)], **columns)


def get_act_check(data, policy=None):
    return validate(data, policy).checks[0]


@pytest.mark.parametrize(
    ("count", "wrong_count", "expected"),
    [(95, 0, "holds"), (94, 0, "needs_labels"), (300, 30, "fails")],
)
def test_validate_wrong_act_count_determines_status(count, wrong_count, expected):
    assert get_act_check(build_confident_predictions(count, wrong_count)).status == expected


def test_validate_suggested_label_count_is_sufficient():
    assert get_act_check(build_confident_predictions(55)).more_labels == 40
    extra_labels = get_act_check(build_confident_predictions(100, 1)).more_labels
    assert (
        get_act_check(
            build_confident_predictions(100 + extra_labels, (100 + extra_labels) // 100)
        ).status
        == "holds"
    )


def test_validate_many_calls_in_few_threads_needs_labels():
    assert (
        get_act_check(build_confident_predictions(500, threads=[n % 5 for n in range(500)])).status
        == "needs_labels"
    )


def test_validate_weighted_wrong_acts_fails():
    assert get_act_check(build_confident_predictions(1000, 15)).status == "holds"
    assert (
        get_act_check(build_confident_predictions(1000, 15, weights=[20] * 15 + [1] * 985)).status
        == "fails"
    )


def test_validate_tool_with_own_costs_gets_separate_check():
    data = build_confident_predictions(1000, 4, tools=["Wire"] * 10 + ["note"] * 990)
    assert validate(data).status == "holds"
    report = validate(data, Policy(tools={"wire": {"costs": {"wrong": 44}}}))
    assert [(c.tool, c.status) for c in report.checks if c.route == "act"] == [
        ("", "holds"),
        ("wire", "fails"),
    ]


def test_validate_mostly_allowed_escalations_fails():
    report = validate(Predictions.of([0.1] * 100, [n < 70 for n in range(100)]))
    assert [check.status for check in report.checks] == ["unused", "fails"]
    assert "more than chance explains" in report.calibration_summary


@pytest.mark.parametrize(
    "costs", [Costs(), Costs(ask=0), Costs(miss=0), Costs(ask=9), Costs(wrong=1), Costs(escalate=0)]
)
def test_render_html_report_one_class_and_degenerate_costs_embeds_plots(costs):
    data, policy = Predictions.of([0, 0.5, 1], [True] * 3), Policy(costs=costs)
    report = validate(data, policy)
    assert report.auroc is None
    assert "one class only" in str(report)
    assert render_html_report(report, data, policy, "x").count("data:image/svg+xml") == 3


def test_render_html_report_markup_in_names_is_escaped():
    data = build_confident_predictions(1, tools=["<b>"])
    policy = Policy(tools={"<b>": {"costs": {"wrong": 50}}})
    page = render_html_report(validate(data, policy), data, policy, "<script>.csv")
    assert not any(text in page for text in ("<script>", "<b>", "http://", "https://"))


@pytest.mark.parametrize("is_reviewed", [[], [True], [True] * 900 + [False] * 900])
def test_interruptions_plot_any_length_labels_only_present_marks(is_reviewed):
    svg = plots.interruptions_plot(is_reviewed, marks={"certified": [1], "withdrawn": []})
    svg_text = "".join(ElementTree.fromstring(svg).itertext())
    assert "certified" in svg_text
    assert "withdrawn" not in svg_text
