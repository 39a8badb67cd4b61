"""Simulate the coverage of thresholds certified by sayso and by MAPIE on the same labels."""

import warnings
from functools import partial

import numpy as np
from mapie.risk_control import BinaryClassificationController

from sayso.guard._certification.holdout import find_certified_threshold
from sayso.guard._certification.sample import ObservationArrays
from sayso.guard.calibration import Floats, sigmoid


def certify_with_sayso(p_allow: Floats, allowed: np.ndarray, limit: float) -> float | None:
    return find_certified_threshold(ObservationArrays.from_arrays(p_allow, allowed), limit, 0.0)


def certify_with_mapie(
    p_allow: Floats, allowed: np.ndarray, limit: float, **options: str
) -> float | None:
    controller = BinaryClassificationController(
        lambda p: np.column_stack([1 - p, p]), "precision", 1 - limit, 0.95, **options
    )
    with warnings.catch_warnings(action="ignore"):
        return controller.calibrate(p_allow, allowed.astype(int)).best_predict_param


METHODS = {
    "sayso": certify_with_sayso,
    "MAPIE, default": certify_with_mapie,
    "MAPIE, fixed sequence": partial(certify_with_mapie, fwer_method="fixed_sequence"),
}


def compare_methods(
    centre: float, limit: float, labels: int, trials: int
) -> tuple[float, np.ndarray]:
    """Return the optimal coverage, and each method's mean coverage and violation rate."""
    rng = np.random.default_rng(0)
    population = np.sort(sigmoid(rng.normal(centre, 3, 1_000_000)))[::-1]
    risk = np.concatenate([[0], np.cumsum(1 - population) / np.arange(1, len(population) + 1)])
    search_keys, results = -population, []
    for _ in range(trials):
        p_allow = rng.choice(population, labels)
        allowed = rng.random(labels) < p_allow
        thresholds = [method(p_allow, allowed, limit) for method in METHODS.values()]
        act_counts = [
            0 if t is None else np.searchsorted(search_keys, -t, "right") for t in thresholds
        ]
        results.append([(n / len(population), risk[n] > limit) for n in act_counts])
    return float(np.mean(risk <= limit)), np.mean(results, axis=0)
