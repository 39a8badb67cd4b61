"""Checks that no decision race or SIGKILL repeats a call or loses a decision.

python -m benchmarks.stress --races 1000 --kills 500 [--store postgresql://...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.stress import run_kill_trials, run_race_trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="an empty PostgreSQL database; by default a SQLite file")
    parser.add_argument("--races", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=500)
    options = parser.parse_args()
    has_faults = False
    with tempfile.TemporaryDirectory() as temporary_directory:
        log_directory = Path(temporary_directory)
        store_location = options.store or str(log_directory / "sayso.db")
        for label, run_trials, trial_count in (
            ("races", run_race_trials, options.races),
            ("kills", run_kill_trials, options.kills),
        ):
            outcome_counts, faults = run_trials(store_location, log_directory, trial_count)
            print(f"{trial_count} {label}: {len(faults)} faults", flush=True)
            summary = [f"{outcome}: {count}" for outcome, count in sorted(outcome_counts.items())]
            for line in [*summary, *faults]:
                print(f"  {line}", flush=True)
            has_faults |= bool(faults)
    sys.exit(has_faults)


if __name__ == "__main__":
    main()
