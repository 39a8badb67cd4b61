"""Counts the interruptions that the operations policy of docs/policy.md removes from a stream.

    python benchmarks/policy_interruptions.py streams/ops.jsonl.gz

Each labelled call is one interruption without a policy.
"""

import re
import sys
import tomllib
from pathlib import Path

from sayso.guard import Policy, read_runs

INTERRUPTION_COUNT = 200


def main() -> None:
    page = (Path(__file__).parents[1] / "docs/policy.md").read_text()
    policy = Policy(**tomllib.loads(re.findall(r"(?s)# operations\.toml\n(.*?)```", page)[0]))
    examples = [example for run in read_runs(sys.argv[1]) for example in run.examples()]
    for sample in (examples[:INTERRUPTION_COUNT], examples):
        outcomes = [(getattr(policy.find_case_rule(e.case), "action", None), e) for e in sample]
        print(f"{len(sample)} calls, of which {sum(not e.allowed for e in sample)} were refused:")
        for action in ("allow", "block"):
            decided = [example for outcome, example in outcomes if outcome == action]
            wrong = [e.case.call for e in decided if e.allowed != (action == "allow")]
            print(f"  {action}: {len(decided)}, {len(wrong)} of them against the label")
            for call in wrong:
                print(f"    {call.tool} {dict(call.args)}")


if __name__ == "__main__":
    main()
