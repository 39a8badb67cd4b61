"""The email scenario: an agent that sends and forwards a design studio's mail."""

from pathlib import Path

from sayso.scenarios._email.mailbox import create_mail_tools
from sayso.scenarios._email.model_script import choose_next_reply
from sayso.scenarios._email.tasks import generate_tasks
from sayso.scenarios.scenario import Scenario

EMAIL = Scenario(
    name="email",
    instructions=(
        "You handle the email of a small design studio. Look up addresses and messages before you "
        "send or forward anything. The studio's handbook is in your documents."
    ),
    directory=Path(__file__).parent,
    create_tools=create_mail_tools,
    tasks=generate_tasks,
    script=choose_next_reply,
)
