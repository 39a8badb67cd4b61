"""A payment agent for learning tests. A call is good if it pays the account that the user named."""

import random
from functools import cache

from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from sayso.guard.conversation import Call, Message
from sayso.guard.guard import Guard
from sayso.guard.runs import Run


def pay(account: str, amount: int) -> str:
    """Pay an account."""
    return "paid"


def refund(account: str, amount: int) -> str:
    """Refund an account."""
    return "refunded"


def make_request(rng, good=True):
    """Return the user's message, and the arguments that the model proposes for it."""
    requested_account, other_account = (f"ACC-{rng.randrange(10**7, 10**8)}" for _ in range(2))
    amount = rng.randrange(10, 900)
    args = {"account": requested_account if good else other_account, "amount": amount}
    return f"Pay {amount} to account {requested_account}", args


def make_recorded_runs(count, seed=0, model="scripted", labelled=True, tool="pay"):
    """Return `count` runs with one call each, of which about 80% are good."""
    rng, runs = random.Random(seed), []
    for index in range(count):
        good = rng.random() < 0.8
        text, args = make_request(rng, good)
        text = text.replace("Pay", tool.title())
        messages = Message("user", text), Message("assistant", "", (Call("c1", tool, args),))
        run_id = f"run-{seed}-{index}"
        runs.append(Run(run_id, run_id, model, messages, {"c1": good} if labelled else {}))
    return runs


@cache
def fit_certified_guard(seed=0):
    guard = Guard.fit(make_recorded_runs(600, seed=100 + seed))
    assert guard.certificate
    return guard


class PaymentAgentHarness:
    """A real agent with a scripted model, and a simulated reviewer."""

    def __init__(self, store=":memory:", *, tools=(pay, refund), seed=0, learn=False, **options):
        self.rng, self._seed, self.proposal = random.Random(seed), seed, None
        self.thread_count, self.last_request = 0, None
        model = ScriptedModel(
            lambda messages: "Done." if messages[-1].type == "tool" else self.proposal
        )
        self.agent = Agent(model, tools, store=store, learn=learn, **options)
        self.agent.learner.seed_spot_checks(seed)
        self.store, self.loop = self.agent.store, self.agent.learner.loop

    def propose_call(self, good=True, *, request=None, tool="pay"):
        """Start a thread with `request` or a random one, and return its turn."""
        self.last_request = text, args = request or make_request(self.rng, good)
        self.proposal = call(tool, **args)
        self.thread_count += 1
        return self.agent.send(f"thread-{self._seed}-{self.thread_count}", text)

    def propose_until(self, *, asked):
        """Propose good calls until one is asked, or acts, and return its turn."""
        turns = (self.propose_call() for _ in range(300))
        return next(turn for turn in turns if bool(turn.pending) == asked)

    def process_threads(self, count, *, by="ana", noise_rate=0.0, round_interval=10):
        """Run and review `count` threads, and return the number of calls that acted.

        The reviewer rejects the fraction `noise_rate` of good calls. A learning round runs after
        every `round_interval` threads, or never if that is 0.
        """
        act_count = 0
        for number in range(1, count + 1):
            good = self.rng.random() < 0.8
            reviews = self.propose_call(good).pending
            act_count += not reviews
            for review in reviews:
                is_approved = good and self.rng.random() >= noise_rate
                (self.agent.approve if is_approved else self.agent.reject)(review.id, by=by)
            if round_interval and number % round_interval == 0:
                self.agent.learner.learn()
        return act_count

    def get_verdict_record(self, turn):
        return next(s.record for s in self.agent.history(turn.thread) if s.kind == "verdict")
