import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.support.payments import PaymentHarness


def run_store_process(*arguments):
    command = [Path(sys.executable).with_name("sayso"), "store", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_mark_restored_with_pending_review_opens_outcome_review(store_location):
    run_store_process("migrate", "--store", store_location)
    with closing(PaymentHarness(store_location)) as harness:
        (agent := harness.build_agent()).send("t", "Pay")
        result = run_store_process("mark-restored", "--store", store_location)
        assert "Outcome reviews opened: 1." in result.stdout
        assert [review.kind for review in agent.pending()] == ["outcome"]
