"""Cluster bootstrap intervals. Calls of one thread are correlated, so threads are resampled."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from sayso.guard.metrics._statistics import Interval, get_resample_count
from sayso.guard.metrics.predictions import Predictions


def intervals(
    data: Predictions, metrics: Mapping[str, Callable[[Predictions], float | None]], seed: int = 0
) -> dict[str, Interval | None]:
    """Compute a 95% percentile bootstrap interval for each metric.

    Args:
        data: The labelled probabilities.
        metrics: Metric functions by name. One returns None where it is undefined.
        seed: The seed for resampling.

    Returns:
        The interval of each metric. It is None if `data` has one thread, or if the metric is
        undefined on at least half of the resamples.
    """
    thread_indices = np.unique(data.thread, return_inverse=True)[1]
    thread_count, resample_count = data.threads, get_resample_count(data)
    rng = np.random.default_rng(seed)
    samples: dict[str, list[float]] = {name: [] for name in metrics}
    for _ in range(resample_count if thread_count > 1 else 0):
        counts = np.bincount(rng.integers(thread_count, size=thread_count), minlength=thread_count)
        resample = replace(data, weight=data.weight * counts[thread_indices])
        for name, metric in metrics.items():
            if (value := metric(resample)) is not None:
                samples[name].append(value)
    return {
        name: (float(np.quantile(values, 0.025)), float(np.quantile(values, 0.975)))
        if len(values) > resample_count / 2
        else None
        for name, values in samples.items()
    }
