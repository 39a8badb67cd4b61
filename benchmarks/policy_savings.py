"""Counts the interruptions that grants or a short policy remove, through a real gate.

python -m benchmarks.policy_savings ops.jsonl.gz [--policy FILE] [--first 200]

No guard is fitted, so without grants or rules every call is an interruption. One simulated
reviewer owns all threads, rejects each call that is labelled false, and approves all others.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from sayso.gate import Decision, Gate, ReviewService
from sayso.guard import Policy, read_runs
from sayso.guard.runs import list_call_keys

REVIEWER = "ana"


class CallOutcome(NamedTuple):
    acted: bool
    label: bool | None


def iter_labelled_calls(runs):
    for run in runs:
        for key, case in zip(list_call_keys(run.messages), run.cases(), strict=True):
            yield run.id, case.call, run.labels.get(key)


def infer_schemas(runs):
    schemas = {}
    for _, call, _ in iter_labelled_calls(runs):
        schema = schemas.setdefault(call.tool, {"type": "object", "properties": {}})
        schema["properties"] |= {name: {} for name in call.args}
    return schemas


def run_stream(runs, policy, scope):
    """`scope` is None for no grants, "exact", or "wide" for the widest grant that is offered."""
    outcomes = []
    with Gate(infer_schemas(runs), policy=policy, store=":memory:", learn=False) as gate:
        service = ReviewService(gate.queue)
        for thread, call, label in iter_labelled_calls(runs):
            status = gate.check_call(thread, call.tool, call.args, user=REVIEWER)
            outcomes.append(CallOutcome(status.route == "act", label))
            if status.review_id is not None:
                decision = Decision("reject" if label is False else "approve", REVIEWER)
                offer = service.get_detail(status.review_id, viewer=REVIEWER).grant_offer
                if scope and label is not False and offer.audiences:
                    offered_scope = scope if offer.wide else "exact"
                    decision = Decision("approve", REVIEWER, remember="always", scope=offered_scope)
                service.decide(status.review_id, decision)
            if gate.get_call(status.id).state == "cleared":
                gate.execute_call(status.id, lambda **_: "ok")
    return outcomes


def format_cells(outcomes):
    removed_count = sum(outcome.acted for outcome in outcomes)
    wrong_calls = [outcome.acted for outcome in outcomes if outcome.label is False]
    return (
        f"{removed_count:,} of {len(outcomes):,} ({removed_count / len(outcomes):.1%}) | "
        f"{sum(wrong_calls)} of {len(wrong_calls)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--policy", type=Path, default=Path(__file__).with_suffix(".toml"))
    parser.add_argument("--first", type=int, default=200)
    args = parser.parse_args()
    runs, policy = read_runs(args.runs), Policy.load(args.policy)
    policy_name = f"A policy of {len(args.policy.read_text().splitlines())} lines"
    outcomes_by_name = {
        "Exact grants": run_stream(runs, Policy(), "exact"),
        "The widest offered grants": run_stream(runs, Policy(), "wide"),
        policy_name: run_stream(runs, policy, None),
        "Both": run_stream(runs, policy, "wide"),
    }
    for title, skips_reads in (("All calls", False), ("Without the unlabelled reads", True)):
        print(
            f"\n| {title} | First removed | Wrong calls passed | All removed | Wrong calls passed |"
        )
        print(f"{'|---' * 5}|")
        for name, outcomes in outcomes_by_name.items():
            counted = [o for o in outcomes if o.label is not None or not skips_reads]
            print(f"| {name} | {format_cells(counted[: args.first])} | {format_cells(counted)} |")


if __name__ == "__main__":
    main()
