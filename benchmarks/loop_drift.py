"""Measures how soon a certificate is withdrawn when the wrong-act rate rises from 1% to 10%.

python -m benchmarks.loop_drift [--trials 200]
"""

import argparse

import numpy as np

from tests.support.synthetic_traffic import run_drift_trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trial_count = parser.parse_args().trials
    print(
        "| Calls a thread | Wrong acts: median | 90th percentile | False alarms | Checked at 1% |"
    )
    print("|---|---|---|---|---|")
    for thread_length in (1, 4):
        trials = (run_drift_trial(seed, thread_length=thread_length) for seed in range(trial_count))
        wrong_act_counts, checked_fractions = zip(*trials, strict=True)
        median, p90 = np.quantile([n for n in wrong_act_counts if n is not None], [0.5, 0.9])
        false_alarm_rate = wrong_act_counts.count(None) / trial_count
        print(
            f"| {thread_length} | {median:.0f} | {p90:.0f} | {false_alarm_rate:.1%} | "
            f"{np.mean(checked_fractions):.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
