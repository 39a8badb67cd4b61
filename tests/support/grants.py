"""Gates that share one store, and shorthands for giving and using grants."""

from itertools import count

from sayso.gate import Decision, Gate
from sayso.guard import Policy
from tests.support.payments import PaymentRecorder

PAYMENT = {"to": "acme", "amount": 5}


class GrantHarness(PaymentRecorder):
    """`gate` is the gate that was opened last. Each check uses a new thread unless it names one."""

    def __init__(self, store_location):
        super().__init__()
        self.store_location, self._gates, self._thread_numbers = store_location, [], count()
        self.open_gate()

    def open_gate(self, *rules, tools=None, name="default", policy=None, **policy_fields):
        policy = policy or Policy(rules=rules, **policy_fields)
        self.gate = Gate(
            tools or [self.pay], policy=policy, store=self.store_location, learn=False, name=name
        )
        self._gates.append(self.gate)
        return self.gate

    def check_call(self, args=PAYMENT, *, user="ana", thread=None, tool="pay"):
        thread = thread or f"t{next(self._thread_numbers)}"
        return self.gate.check_call(thread, tool, args, user=user)

    def approve_call(self, call, by="ana", remember="always", **fields):
        decision = Decision("approve", by, remember=remember, **fields)
        return self.gate.queue.decide(call.review_id, decision)

    def give_grant(self, call=None, by="ana", remember="always", **fields):
        """Approve `call`, or else a new payment of ana's, and return the newest grant."""
        self.approve_call(call or self.check_call(), by, remember, **fields)
        return self.list_grants()[0]

    def list_grants(self, **filters):
        return self.gate.grants.list_grants(**filters).grants

    def close(self):
        for gate in self._gates:
            gate.close()
