"""One small driver for each adapter, so that `test_contract.py` runs through all of them.

To add an adapter, subclass `Driver` in a module of this package, and list it in `DRIVERS`.
"""

from importlib import import_module

from tests.adapters.payment_server import read_payments

# Each adapter's module, class, and the features that it lacks:
#   prompt           The host has an approval prompt of its own.
#   request          The adapter sees `REQUEST`.
#   edit             The host can run edited arguments.
#   crash            The tool runs under the adapter's process.
#   repeated resume  A resume after the result is the same call, and not a new one.
#   schema           The adapter knows the tool's schema. Otherwise the host validates arguments.
#   one turn         All calls of one driver are in one thread and one turn.
DRIVERS = {
    "pydantic-ai": ("pydantic_ai", "PydanticAiDriver", []),
    "openai-agents": ("openai_agents", "OpenAiAgentsDriver", []),
    "mcp": ("mcp", "McpDriver", ["request", "repeated resume"]),
    # This driver opens a session for each request, and a session is a thread.
    "mcp-legacy": ("mcp", "LegacyMcpDriver", ["request", "repeated resume", "one turn", "crash"]),
    "http": ("http", "HttpDriver", ["prompt", "crash"]),
    # A hook cannot recall an open prompt, so the hooks' own tests cover its answers.
    "claude-code": ("hooks", "ClaudeCodeDriver", ["prompt", "crash", "repeated resume", "schema"]),
    "codex": ("hooks", "CodexDriver", ["prompt", "crash", "repeated resume", "schema", "edit"]),
}
USER = "uma"
REQUEST = "Pay the invoices."


class Driver:
    """An agent of `USER` with the tool `pay(to, amount)`, which calls `record_payment`.

    `submit`, `resume` and `answer` return the text that the model receives for the call, or None
    while the call is paused.
    A paused call's state is kept in `directory`, so that a new driver can resume it.

    Attributes:
        source: The `Review.source` of its calls.
    """

    source: str

    def __init__(self, directory, store_location, policy):
        self.directory, self.store_location, self.policy = directory, store_location, policy
        self.gate = self.start()

    @property
    def payments(self):
        return read_payments(self.directory)

    def start(self):
        """Start the adapter, and return a `Gate` of its agent on its store."""
        raise NotImplementedError

    def submit(self, **args):
        """Make the model propose a new call."""
        raise NotImplementedError

    def resume(self):
        """Continue from the latest pause, and give no answer. It may be repeated."""
        raise NotImplementedError

    def answer(self, is_approved):
        """Continue from the latest pause, with the user's answer at the host's own prompt."""
        raise NotImplementedError

    def close(self):
        self.gate.close()


def create_driver(name, directory, store_location, policy):
    module, class_name, _ = DRIVERS[name]
    driver_class = getattr(import_module(f"{__name__}.{module}"), class_name)
    return driver_class(directory, store_location, policy)
