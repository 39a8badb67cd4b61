"""Run as a process: races to refund after a line on stdin, and prints each customer total."""

import sys
from concurrent.futures import ThreadPoolExecutor

from sayso.gate import Decision, Gate
from sayso.guard import Limit, Policy, Rule

POLICY = Policy(
    rules=[Rule(tool="refund", action="allow", when={"amount": {"le": 10}})],
    limits=[Limit(tool="refund", sum="amount", per="customer", max=100, window_seconds=3600)],
)
CUSTOMERS = ["c1", "c2", "c3", "c4"]


def refund(customer: str, amount: int) -> int:
    """Refund a customer."""
    return amount


def try_refund(gate, thread, customer, amount):
    """Return the amount that ran. The thread's user approves an ask."""
    call = gate.check_call(thread, "refund", {"customer": customer, "amount": amount}, user="ana")
    if call.stage == "ask":
        gate.queue.decide(call.review_id, Decision("approve", "ana"))
    return gate.execute_call(call.id) if gate.get_call(call.id).stage == "act" else 0


if __name__ == "__main__":
    store, name = sys.argv[1:]
    with Gate([refund], policy=POLICY, store=store, learn=False) as gate:
        print("ready", flush=True)
        sys.stdin.readline()
        with ThreadPoolExecutor(4) as pool:
            for customer in CUSTOMERS:
                futures = [
                    pool.submit(try_refund, gate, f"{name}-{customer}-{index}", customer, amount)
                    for index, amount in enumerate([20, 10, 20, 10, 10, 10])
                ]
                print(sum(future.result() for future in futures))
