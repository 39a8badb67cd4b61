import json
from pathlib import Path

import pytest


def write_predictions(allowed_count, rejected_count):
    rows = "0.99,1\n" * allowed_count + "0.99,0\n" * rejected_count
    Path("predictions").write_text(f"p_allow,allowed\n{rows}")


def test_validate_holding_threshold_exits_with_0_and_writes_html(run_sayso):
    write_predictions(200, 0)
    output = run_sayso("validate", "predictions", "--strict", "--html", "report.html").out
    assert "≥ 0.9688 holds" in output
    assert "data:image/svg+xml" in Path("report.html").read_text()


def test_validate_too_few_labels_exits_with_1_only_if_strict(run_sayso):
    write_predictions(20, 0)
    assert "needs about 75 more labels" in run_sayso("validate", "predictions").out
    run_sayso("validate", "predictions", "--strict", exit_code=1)


def test_validate_failing_threshold_exits_with_1_and_prints_metrics(run_sayso):
    write_predictions(80, 20)
    report = json.loads(run_sayso("validate", "predictions", "--json", exit_code=1).out)
    expected = {"n": 100, "ece": 0.19, "brier": 0.1961, "tau_esc": 0.375, "tau_act": 0.96875}
    assert {key: report[key] for key in expected} == pytest.approx(expected)


def test_validate_missing_file_exits_with_2(run_sayso):
    assert "No such file" in run_sayso("validate", "absent.csv", exit_code=2).err
