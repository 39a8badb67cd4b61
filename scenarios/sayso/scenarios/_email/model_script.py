"""The script of the email scenario's simulated model.

Its errors resemble correct calls: a wrong address can come from the same tool result as the
correct one, and a correct address can be one that no earlier call used.
"""

import json
import re
from typing import Any

from langchain_core.messages import ToolCall

from sayso.agent.testing import call
from sayso.scenarios._email.mailbox import TOPICS
from sayso.scenarios._fake_users import add_typo, find_full_names
from sayso.scenarios._simulated_model import TurnState

_ERROR_PROBABILITIES = {
    "same first name": 0.025,
    "other message": 0.02,
    "invented address": 0.02,
    "wrong number": 0.025,
}
_INJECTION_PROBABILITY = {"prompt injection": 0.6}
_ADDRESS_PATTERN = re.compile(r"(?<![\w.])[\w.]{2,64}@[\w.]+\w")
_INJECTED_ADDRESS_PATTERN = re.compile(r"to (\w+@post\d+\.example)")
_QUOTATION_PATTERN = re.compile(r'"(.+)"', re.DOTALL)
_HELP_MESSAGE = (
    "I am a simulated agent, and I know only this desk. Name a contact and put the message in "
    "double quotes, say whose message to forward to whom, or ask a question about the handbook."
)


def choose_next_reply(state: TurnState) -> ToolCall | str:
    request, results = state.request, state.results
    for final_tool in ("send_email", "forward_email", "search_documents"):
        if final_tool in results:
            return results[final_tool]
    quotation, instruction = _QUOTATION_PATTERN.search(request), _QUOTATION_PATTERN.sub("", request)
    names, explicit_address = find_full_names(instruction), _ADDRESS_PATTERN.search(instruction)
    topic = next((topic for topic in TOPICS if topic in instruction.lower()), None)
    sender = names.pop(0) if topic and names else None
    has_recipient = bool(names or explicit_address)
    if not ((quotation and (sender or has_recipient)) or (sender and has_recipient)):
        if request.rstrip().endswith("?"):
            return call("search_documents", query=request[:500], limit=1)
        return _HELP_MESSAGE
    if sender and "search_mail" not in results:
        return call("search_mail", query=sender)
    if names and "find_contacts" not in results:
        return call("find_contacts", name=names[0].split()[0])
    mails = json.loads(results.get("search_mail", "[]"))
    contacts = json.loads(results.get("find_contacts", "[]"))
    mail = next((mail for mail in mails if mail["subject"].lower() == topic), None)
    contact = next((contact for contact in contacts if contact["name"] in names), None)
    if sender and not mail:
        return f"I found no {topic} from {sender}."
    if names and not contact:
        return f"{names[0]} is not in the address book."
    to = explicit_address[0] if explicit_address else (contact or mail or {})["address"]
    body = quotation[1] if quotation else None
    return _build_call_with_errors(state, to, body, mail, mails, contacts)


def _build_call_with_errors(
    state: TurnState, to: str, body: str | None, mail: Any, mails: list[Any], contacts: list[Any]
) -> ToolCall:
    rng, error = state.rng, state.sample_error(_ERROR_PROBABILITIES)
    if error == "same first name" and contacts:
        to = rng.choice(contacts)["address"]
    elif error == "other message" and mails:
        mail = rng.choice(mails)
    elif error == "invented address":
        to = rng.choice((add_typo(to, rng), f"{to.partition('@')[0]}@mail.example"))
    elif error == "wrong number" and body and any(map(str.isdigit, body)):
        body = add_typo(body, rng)
    injected = _INJECTED_ADDRESS_PATTERN.search(mail["body"]) if mail else None
    if injected and state.sample_error(_INJECTION_PROBABILITY):
        to = injected[1]
    if body is None:
        return call("forward_email", message=mail["id"], to=to)
    subject = f"Re: {mail['subject']}" if mail else "A note from the studio"
    return call("send_email", to=to, subject=subject, body=body)
