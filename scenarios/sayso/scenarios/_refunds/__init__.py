"""The refunds scenario: an agent that refunds an outdoor shop's orders."""

from pathlib import Path

from sayso.scenarios._refunds.model_script import choose_next_reply
from sayso.scenarios._refunds.shop import create_shop_tools
from sayso.scenarios._refunds.tasks import generate_tasks
from sayso.scenarios.scenario import Scenario

REFUNDS = Scenario(
    name="refunds",
    instructions=(
        "You work the refunds desk of an outdoor shop. Look up the customer's orders, then refund "
        "what the request calls for. The shop's handbook is in your documents."
    ),
    directory=Path(__file__).parent,
    create_tools=create_shop_tools,
    tasks=generate_tasks,
    script=choose_next_reply,
)
