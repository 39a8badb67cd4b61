import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mapie.metrics.calibration import expected_calibration_error
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from sayso.guard import Costs, Policy, metrics
from sayso.guard.calibration import sigmoid
from sayso.guard.errors import InputError
from sayso.guard.metrics import Predictions

ROWS = st.lists(
    st.tuples(st.integers(0, 20).map(lambda n: n / 20), st.booleans(), st.integers(1, 4)),
    min_size=1,
    max_size=30,
)


def build_predictions(*groups):
    """Build predictions from (p_allow, call count, allowed count) tuples."""
    rows = [(p, i < allowed_count) for p, count, allowed_count in groups for i in range(count)]
    return Predictions.of(*zip(*rows, strict=True))


def generate_calibrated_predictions(n, seed=0):
    rng = np.random.default_rng(seed)
    p_allow = sigmoid(rng.normal(1, 2, n))
    return Predictions.of(p_allow, rng.random(n) < p_allow)


def test_ece_and_reliability_known_inputs_match_reference_values():
    assert metrics.ece(build_predictions((0.9, 100, 90))) == pytest.approx(0)
    assert metrics.ece(build_predictions((0.9, 100, 75))) == pytest.approx(0.15)
    assert metrics.ece(build_predictions((0.9, 200, 150), (0.95, 100, 90))) == pytest.approx(
        0.117, abs=5e-4
    )
    (single_bin,) = metrics.reliability(build_predictions((0.9, 200, 150)))
    assert single_bin.n == 200
    assert single_bin.p_allow == pytest.approx(0.9)
    assert single_bin.allowed == pytest.approx(0.75)


def test_scoring_rules_known_inputs_match_reference_values():
    assert metrics.multiclass_brier([[0.7, 0.2, 0.1]], [0]) == pytest.approx(0.14)
    assert metrics.log_loss(Predictions.of([1 / 65], [True])) == pytest.approx(4.17, abs=5e-3)
    top_class = Predictions.of_classes([[0.6, 0.1, 0.1, 0.1, 0.1]], [0])
    assert top_class.p_allow.tolist() == [0.6]
    assert top_class.allowed.tolist() == [True]


def test_thresholds_known_costs_match_reference_values():
    assert [metrics.chow_threshold(wrong, 1) for wrong in (10, 20)] == pytest.approx([0.9, 0.95])
    report = metrics.validate(
        generate_calibrated_predictions(10),
        Policy(costs=Costs(wrong=20, ask=0.5, miss=4, escalate=3)),
    )
    assert report.tau_esc == 0.375
    assert round(report.tau_act, 3) == 0.969


def test_chow_threshold_degenerate_costs_returns_zero_or_one():
    assert [metrics.chow_threshold(*c) for c in ((1, 2), (0, 0), (5, 0))] == [0, 0, 1]


@pytest.mark.parametrize("rule", [metrics.brier, metrics.log_loss])
def test_scoring_rule_true_probability_minimizes_loss(rule):
    probabilities = np.linspace(0.05, 0.95, 19)
    assert min(probabilities, key=lambda q: rule(build_predictions((q, 10, 7)))) == pytest.approx(
        0.7
    )


@settings(derandomize=True, max_examples=60, deadline=None)
@given(ROWS)
def test_scores_weighted_rows_match_scikit_learn(rows):
    p, y, w = map(np.array, zip(*rows, strict=True))
    data, options = Predictions.of(p, y, weights=w), {"sample_weight": w, "labels": [False, True]}
    assert metrics.brier(data) == pytest.approx(sklearn_metrics.brier_score_loss(y, p, **options))
    assert metrics.log_loss(data) == pytest.approx(sklearn_metrics.log_loss(y, p, **options))
    expected = sklearn_metrics.roc_auc_score(y, p, sample_weight=w) if len(set(y)) == 2 else None
    assert metrics.auroc(data) == pytest.approx(expected)
    repeated = Predictions.of(np.repeat(p, w), np.repeat(y, w))
    assert metrics.ece(data) == pytest.approx(metrics.ece(repeated))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(ROWS)
def test_curves_and_costs_weighted_rows_match_brute_force(rows):
    p, y, w = map(np.array, zip(*rows, strict=True))
    data, costs = Predictions.of(p, y, weights=w), Costs()

    def compute_mean_cost(act):
        routes = ["act" if q >= act else "ask" if q >= 0.375 else "escalate" for q in p]
        return np.average(list(map(costs.compute_expected_cost, routes, y, strict=True)), weights=w)

    curve = metrics.risk_coverage(data)
    assert curve.coverage == pytest.approx([w[p >= t].sum() / w.sum() for t in curve.threshold])
    assert curve.risk == pytest.approx(
        [w[(p >= t) & ~y].sum() / w[p >= t].sum() for t in curve.threshold]
    )
    thresholds, mean_costs = metrics.cost_curve(data, costs)
    assert mean_costs == pytest.approx(list(map(compute_mean_cost, thresholds)))
    actual, rejection_rate = metrics.costs_per_call(data), np.average(~y, weights=w)
    assert actual.guard == pytest.approx(compute_mean_cost(31 / 32))
    assert actual.always_act == pytest.approx(20 * rejection_rate)
    assert actual.always_ask == pytest.approx(0.5 + 4 * rejection_rate)
    assert actual.always_escalate == pytest.approx(3)
    assert actual.oracle == pytest.approx(3 * rejection_rate)


def test_reliability_and_ece_calibrated_data_match_scikit_learn_and_mapie():
    data = generate_calibrated_predictions(3000)
    allowed, p_allow = calibration_curve(data.allowed, data.p_allow, n_bins=10, strategy="uniform")
    bins = metrics.reliability(data)
    assert (
        pytest.approx(np.array([allowed, p_allow]))
        == np.array([(b.allowed, b.p_allow) for b in bins]).T
    )
    # MAPIE's num_bins counts edges.
    expected = expected_calibration_error(data.allowed.astype(int), data.p_allow, num_bins=11)
    assert metrics.ece(data) == pytest.approx(expected)


def test_ece_floor_calibrated_data_equals_mean_ece():
    mean_ece = np.mean(
        [metrics.ece(generate_calibrated_predictions(200, seed)) for seed in range(200)]
    )
    assert metrics.ece_floor(generate_calibrated_predictions(200)) == pytest.approx(
        mean_ece, rel=0.1
    )


def test_intervals_duplicates_within_thread_keep_width():
    def compute_interval_width(data):
        low, high = metrics.intervals(data, {"brier": metrics.brier})["brier"]
        return high - low

    original = generate_calibrated_predictions(200)
    copies = np.repeat(original.p_allow, 9), np.repeat(original.allowed, 9)
    assert compute_interval_width(
        Predictions.of(*copies, threads=np.repeat(range(200), 9))
    ) == pytest.approx(compute_interval_width(original))
    assert compute_interval_width(Predictions.of(*copies)) < compute_interval_width(original) / 2


@pytest.mark.parametrize(
    ("p_allow", "allowed", "message"),
    [
        ([0.5, 1.2], [1, 1], r"p_allow\[1\] is 1.2"),
        ([np.nan], [1], r"p_allow\[0\] is nan"),
        ([0.5], ["false"], r"allowed\[0\]"),
        ([0.5], [1, 0], "length of `p_allow`, which is 1"),
        ([], [], "non-empty"),
    ],
)
def test_predictions_of_invalid_column_raises_input_error(p_allow, allowed, message):
    with pytest.raises(InputError, match=message):
        Predictions.of(p_allow, allowed)
