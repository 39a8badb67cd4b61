import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression

from sayso.guard.calibration import Isotonic, Platt, Temperature, sigmoid, softmax
from sayso.guard.errors import InputError


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose scores are its input."""

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, x):
        return x[:, 0] if x.shape[1] == 1 else x

    def predict(self, x):
        return np.zeros(len(x), int)


def calibrate_with_scikit_learn(method, x, y, weights=None):
    model = CalibratedClassifierCV(FrozenEstimator(IdentityClassifier().fit(x, y)), method=method)
    return model.fit(x, y, weights).predict_proba(x)


@pytest.fixture
def overconfident_samples():
    rng = np.random.default_rng(0)
    true_logits = rng.normal(1, 2, 4000)
    return 3 * true_logits + 1, rng.random(4000) < sigmoid(true_logits)


@pytest.mark.parametrize(("calibrator", "method"), [(Platt, "sigmoid"), (Isotonic, "isotonic")])
def test_fit_binary_scores_matches_scikit_learn(overconfident_samples, calibrator, method):
    scores, allowed = overconfident_samples
    expected = calibrate_with_scikit_learn(method, scores[:, None], allowed)[:, 1]
    assert calibrator.fit(scores, allowed)(scores) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("sample_count", [2, 30, 4000])
def test_isotonic_fit_ties_and_zero_weights_matches_scikit_learn(
    overconfident_samples, sample_count
):
    scores, allowed = (column[:sample_count] for column in overconfident_samples)
    samples = scores.round(), allowed, np.arange(sample_count) % 4
    expected = IsotonicRegression(out_of_bounds="clip").fit(*samples).predict(scores)
    assert Isotonic.fit(*samples)(scores) == pytest.approx(expected)


def test_temperature_fit_multiclass_recovers_scale_and_matches_scikit_learn():
    rng = np.random.default_rng(0)
    true_logits = rng.normal(0, 2, (4000, 5))
    labels = (true_logits + rng.gumbel(size=true_logits.shape)).argmax(axis=1)
    fitted = Temperature.fit(2.5 * true_logits, labels)
    assert fitted.temperature == pytest.approx(2.5, rel=0.05)
    assert fitted(2.5 * true_logits) == pytest.approx(
        calibrate_with_scikit_learn("temperature", 2.5 * true_logits, labels), abs=1e-4
    )


def test_temperature_binary_preserves_predicted_class(overconfident_samples):
    scores, allowed = overconfident_samples
    fitted = Temperature.fit(scores, allowed)
    assert fitted.temperature > 2
    assert ((fitted(scores) > 0.5) == (scores > 0)).all()


@pytest.mark.parametrize("calibrator", [Platt, Isotonic, Temperature])
def test_fit_inverse_probability_weights_corrects_sampling_bias(calibrator):
    rng = np.random.default_rng(1)
    scores = rng.normal(0, 2, 60_000)
    allowed = rng.random(len(scores)) < sigmoid(scores)
    sampling_probability = np.where(allowed == (scores > 0), 0.2, 1.0)
    is_sampled = rng.random(len(scores)) < sampling_probability
    expected = pytest.approx(sigmoid(2.0), abs=0.03)
    assert (
        calibrator.fit(
            scores[is_sampled], allowed[is_sampled], 1 / sampling_probability[is_sampled]
        )([2.0])[0]
        == expected
    )
    assert calibrator.fit(scores[is_sampled], allowed[is_sampled])([2.0])[0] != expected


@pytest.mark.parametrize("calibrator", [Platt, Isotonic, Temperature])
def test_calibrator_json_round_trip_is_equal(overconfident_samples, calibrator):
    fitted = calibrator.fit(*overconfident_samples)
    assert calibrator.model_validate_json(fitted.model_dump_json()) == fitted


def test_platt_fit_few_labels_predicts_smoothed_targets():
    assert Platt.fit([1, 2, 3], [True] * 3)([-5, 50]) == pytest.approx([0.8, 0.8])
    assert Platt.fit([-1, -1, 1, 1], [0, 0, 1, 1])([-1, 1]) == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    "arguments",
    [([], []), ([1, np.nan], [0, 1]), ([1, 2], [0]), ([1, 2], [0, 2]), ([1], [1], [-1])],
)
def test_platt_fit_invalid_input_raises_input_error(arguments):
    with pytest.raises(InputError, match="calibration"):
        Platt.fit(*arguments)


def test_softmax_sigmoid_and_temperature_known_inputs_match_reference_values():
    assert softmax([2, 1, 0]) == pytest.approx([0.665, 0.245, 0.090], abs=5e-4)
    assert softmax([2, 0, -2]) == pytest.approx([0.867, 0.117, 0.016], abs=5e-4)
    assert sigmoid(1) == pytest.approx(0.73, abs=5e-3)
    assert Temperature()([[2, 0]])[0, 0] == pytest.approx(0.88, abs=5e-3)
    assert Temperature(temperature=2)([[2, 0]])[0, 0] == pytest.approx(0.73, abs=5e-3)
