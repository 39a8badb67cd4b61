"""Compare the coverage of certified thresholds with MAPIE's.

python -m benchmarks.calibration_coverage [--trials 500]

Labels are independent and scores calibrated. Every method gets the same labels, limit and 95%
confidence, and may choose any threshold.
"""

import argparse

from tests.support.coverage_comparison import METHODS, compare_methods


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    trials = parser.parse_args().trials
    print(f"| Log-odds | Limit | Labels | Best possible | {' | '.join(METHODS)} |\n{'|---' * 7}|")
    for centre, limit, labels in (
        (3, 0.02, 1000),
        (3, 0.03125, 1000),
        (1, 0.03125, 1000),
        (5, 0.03125, 1000),
        (3, 0.02, 5000),
    ):
        optimal_coverage, results = compare_methods(centre, limit, labels, trials)
        cells = " | ".join(
            f"{coverage:.1%} ({violation_rate:.1%} false)" for coverage, violation_rate in results
        )
        print(
            f"| N({centre}, 3²) | {limit:.3%} | {labels:,} | {optimal_coverage:.1%} | {cells} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
