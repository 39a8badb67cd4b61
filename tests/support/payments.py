"""A payment tool that records its calls, agents that use it, and queries on those agents."""

from sayso.agent import Agent, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule

PAY = call("pay", to="acme", amount=5)
ALLOW = Rule(tool="pay", action="allow")
LARGE_AMOUNT = {"amount": {"gt": 100}}


class PaymentRecorder:
    """Provides the `pay` tool, which appends to `payments` and then calls `on_payment`."""

    def __init__(self):
        self.payments = []
        self.on_payment = lambda: None

    def pay(self, to: str, amount: float, memo: str = "") -> str:
        """Pay someone."""
        self.payments.append((to, amount))
        self.on_payment()
        return f"paid {amount:g} to {to}"


class PaymentHarness(PaymentRecorder):
    """Builds agents that share one `pay` tool and one store location, and closes them."""

    def __init__(self, store_location):
        super().__init__()
        self.store_location = store_location
        self.agents = []

    def build_agent(self, script=(PAY, "Done."), *rules, extra_tools=(), options=None, **policy):
        """Build an agent that opens the store itself, as a separate process would.

        `script` goes to `ScriptedModel`, `rules` and `policy` to `Policy`, `options` to the agent.
        """
        defaults = {
            "policy": Policy(rules=rules, **policy),
            "store": self.store_location,
            "learn": False,
        }
        tools = [self.pay, *extra_tools]
        agent = self._construct_agent(ScriptedModel(script), tools, defaults | (options or {}))
        self.agents.append(agent)
        return agent

    def close(self):
        for agent in self.agents:
            agent.close()

    def _construct_agent(self, model, tools, options):
        return Agent(model, tools, **options)


def get_tool_messages(agent):
    """Return the text of each tool message in the model's last prompt."""
    return [message.text for message in agent.model.prompts[-1] if message.type == "tool"]


def get_records(agent, thread, kind):
    return [step.record for step in agent.history(thread) if step.kind == kind]


def assert_record_is_consistent(agent):
    """Assert that the store verifies and that thread "t" replays without divergence."""
    assert audit.verify(agent.store).problems == ()
    assert agent.replay("t").divergence is None
