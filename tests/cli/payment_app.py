"""An agent for `--app`. "pay NAME AMOUNT" proposes a payment, which is logged to a file."""

import threading
from pathlib import Path

from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy

APP = f"{__name__}:create_agent"
PAYMENT_LOG = Path("payments.txt")
POLICY = {
    "tools": {"pay": {"secret": ["pin"]}, "wire": {"timeout_seconds": 0.05}},
    "rules": [
        {"tool": "pay", "action": "escalate", "when": {"amount": {"gt": 1000}}},
        {"tool": "pay", "action": "block", "when": {"to": "nobody"}},
        {"tool": "wire", "action": "allow"},
    ],
}

teardown_event = threading.Event()


def pay(to: str, amount: float, pin: str = "") -> str:
    """Pay someone."""
    with PAYMENT_LOG.open("a") as file:
        print(f"{to} {amount:g} {pin}".strip(), file=file)
    return f"Paid {to}."


def wire() -> str:
    """Block on the first call, and return on later calls."""
    if not Path("wired").exists():
        Path("wired").touch()
        teardown_event.wait(60)
    return "Wired."


def read_payments():
    return PAYMENT_LOG.read_text().splitlines() if PAYMENT_LOG.exists() else []


def generate_reply(messages):
    if messages[-1].type == "tool":
        return "Finished." if messages[-1].status == "success" else "Left undone."
    match messages[-1].text.split(" "):
        case ["pay", *values]:
            return call("pay", **dict(zip(("to", "amount", "pin"), values, strict=False)))
        case ["wire"]:
            return call("wire")
    return f"Heard: {messages[-1].text}"


def create_agent(store="sayso.db"):
    model, policy = ScriptedModel(generate_reply), Policy.model_validate(POLICY)
    return Agent(model, [pay, wire], policy=policy, store=store, learn=False)


def open_reviews(agent, *requests):
    """Send each request in a new thread, t0 onwards, and return the review ids."""
    return [agent.send(f"t{index}", text).pending[0].id for index, text in enumerate(requests)]
