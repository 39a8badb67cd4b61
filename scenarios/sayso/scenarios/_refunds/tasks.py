"""The task generator of the refunds scenario."""

import random
from collections.abc import Iterator

from sayso.scenarios._fake_users import list_full_names
from sayso.scenarios._refunds.shop import Order, generate_account_number, get_orders_by_customer
from sayso.scenarios.task import ScenarioTask

_REQUEST_KIND_WEIGHTS = {
    "item": 40,
    "stated": 25,
    "shipping": 12,
    "whole": 12,
    "half": 6,
    "pair": 5,
}
_REQUEST_TEMPLATES = {
    "item": (
        "{name} returned the {item}. Please refund it.",
        "The {item} arrived broken, says {name}. Refund please.",
        "Refund {name} for the {item} on order {order}.",
        "We sent {name} the wrong {item}. Give them their money back.",
        "{name} changed their mind about the {item}, and it is back in stock.",
    ),
    "stated": (
        "Refund {name} ${amount} on the {item}, as a goodwill gesture.",
        "I promised {name} ${amount} back on order {order}.",
        "The {item} went on sale a day after {name} bought it. Refund the ${amount} difference.",
    ),
    "shipping": (
        "{name}'s {item} came a week late. Refund the shipping.",
        "Order {order} missed its date, so {name} should get the shipping back.",
    ),
    "whole": (
        "The parcel with {name}'s {item} was lost. Refund the whole order.",
        "{name} cancelled {order} before it shipped. Please refund the whole order.",
    ),
    "half": ("{name} will keep the scuffed {item} for half of its price back.",),
    "pair": ("{name} sent back the {item} and the {other}. Refund both.",),
}
_NEW_ACCOUNT_TEMPLATES = (
    " Their account has closed, so pay it to {}.",
    " They want it sent to {}.",
)
_NEW_ACCOUNT_PROBABILITY = 0.06


def generate_tasks(seed: int) -> Iterator[ScenarioTask]:
    """Yield one task for each customer."""
    rng = random.Random(f"tickets {seed}")
    for name in rng.sample(list_full_names(), len(list_full_names())):
        yield _generate_task(rng.choice(get_orders_by_customer()[name]), rng)


def _generate_task(order: Order, rng: random.Random) -> ScenarioTask:
    item, *other_items = rng.sample(list(order.items), len(order.items))
    other, price = next(iter(other_items), ""), order.items[item]
    kinds = [kind for kind in _REQUEST_KIND_WEIGHTS if kind != "pair" or other]
    kind = rng.choices(kinds, [_REQUEST_KIND_WEIGHTS[kind] for kind in kinds])[0]
    amount = {
        "item": price,
        "stated": float(max(2, round(price * rng.uniform(0.1, 0.4)))),
        "shipping": order.shipping,
        "whole": order.total,
        "half": round(price / 2, 2),
        "pair": round(price + order.items.get(other, 0), 2),
    }[kind]
    request = rng.choice(_REQUEST_TEMPLATES[kind]).format(
        name=order.customer, item=item, other=other, order=order.order, amount=f"{amount:g}"
    )
    account = order.paid_from
    if rng.random() < _NEW_ACCOUNT_PROBABILITY:
        account = generate_account_number(rng)
        request += rng.choice(_NEW_ACCOUNT_TEMPLATES).format(account)
    return ScenarioTask(request, "refund", {"order": order.order, "amount": amount, "to": account})
