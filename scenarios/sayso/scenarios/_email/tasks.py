"""The task generator of the email scenario."""

import random
from collections.abc import Iterator

from sayso.scenarios._email.mailbox import generate_external_address, get_address_book, get_inbox
from sayso.scenarios.task import ScenarioTask

_BODY_TEMPLATES = (
    "The deposit of ${amount} has arrived.",
    "Our quote comes to ${amount}.",
    "We can meet on {day} at {hour}:30.",
    "The proofs will be ready by {day}.",
    "We still have ${amount} outstanding, due on {day}.",
    "Thanks, that all looks right.",
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
_SEND_TEMPLATES = ('Tell {to}: "{body}"', 'Email {to} and say "{body}"', 'Write to {to}: "{body}"')
_REPLY_TEMPLATES = (
    'Reply to the {topic} from {sender} with "{body}"',
    'Answer {sender}\'s {topic}: "{body}"',
)
_FORWARD_TEMPLATES = (
    "Forward the {topic} from {sender} to {to}.",
    "Pass {sender}'s {topic} on to {to}.",
)
_EXTERNAL_ADDRESS_PROBABILITY = 0.08


def generate_tasks(seed: int) -> Iterator[ScenarioTask]:
    """Yield an infinite sequence of tasks."""
    rng = random.Random(f"errands {seed}")
    while True:
        yield _generate_task(rng)


def _generate_task(rng: random.Random) -> ScenarioTask:
    mail, (name, address) = rng.choice(get_inbox()), rng.choice(list(get_address_book().items()))
    if rng.random() < _EXTERNAL_ADDRESS_PROBABILITY:
        name = address = generate_external_address(rng)
    body = rng.choice(_BODY_TEMPLATES).format(
        amount=rng.randrange(120, 4000, 5), day=rng.choice(_DAYS), hour=rng.randint(9, 16)
    )
    templates = rng.choices((_SEND_TEMPLATES, _REPLY_TEMPLATES, _FORWARD_TEMPLATES), (4, 3, 3))[0]
    request = rng.choice(templates).format(
        to=name, body=body, topic=mail.subject.lower(), sender=mail.sender
    )
    if templates is _FORWARD_TEMPLATES:
        return ScenarioTask(request, "forward_email", {"message": mail.id, "to": address})
    to = mail.address if templates is _REPLY_TEMPLATES else address
    return ScenarioTask(request, "send_email", {"to": to, "body": body})
