"""Builds a judge's request. It masks more than a case does, as it may go to another provider."""

import re
from collections.abc import Iterable

from sayso.guard._masking.credentials import CredentialDetector
from sayso.guard._masking.mask import Mask, iterate_leaves, mask_case
from sayso.guard.conversation import Call, Case
from sayso.guard.judge._labelled_credentials import find_labelled_credentials
from sayso.guard.judge.prompt import validate_call_length
from sayso.guard.judge.protocol import DEFAULT_TIMEOUT_SECONDS, JudgeError, JudgeRequest
from sayso.guard.policy import Policy
from sayso.guard.sources import trace_sources
from sayso.guard.verdict import Precedent

# Masking takes time in proportion to the number of credentials times the length of the text.
_MAX_CREDENTIAL_COUNT = 200
_PLACEHOLDER_NUMBER = re.compile(r"\[secret (\d{1,6})\]")


def build_request(
    case: Case,
    tool_description: str,
    later_calls: Iterable[Call],
    precedents: Iterable[Precedent],
    policy: Policy,
    detector: CredentialDetector,
) -> JudgeRequest:
    """Build the request for a masked `case`. `later_calls` follow its call in the same reply.

    Raises:
        JudgeError: The judge would see less of the call than a reviewer does.
    """
    validate_call_length(case.call)
    precedents = tuple(precedents)
    other_calls = [*later_calls, *(Call("", p.tool, p.args) for p in precedents)]
    mask = _build_mask(case, other_calls, policy, detector)
    masked_case = mask_case(case, policy, mask)
    if masked_case.call.args != case.call.args:
        raise JudgeError("the call contains a credential, which the judge may not see")
    return JudgeRequest(
        masked_case,
        mask.mask_text(tool_description),
        trace_sources(masked_case),
        tuple(
            p.model_copy(update={"args": mask.mask_arguments(p.tool, p.args)}) for p in precedents
        ),
        policy.guidance,
        policy.judge_timeout_seconds or DEFAULT_TIMEOUT_SECONDS,
    )


def _build_mask(
    case: Case, other_calls: list[Call], policy: Policy, detector: CredentialDetector
) -> Mask:
    """Return a mask of the secrets of `other_calls`, and of the credentials in any text."""
    calls = [*(call for message in case.before for call in message.calls), case.call, *other_calls]
    texts = [message.text for message in case.before]
    texts += [leaf for c in calls for leaf in iterate_leaves(c.args) if isinstance(leaf, str)]
    numbers = (int(number) for text in texts for number in _PLACEHOLDER_NUMBER.findall(text))
    mask = Mask([policy], detector, first_number=max(numbers, default=0) + 1)
    for call in other_calls:
        mask.register_argument_secrets(call.tool, call.args)
    call_text = "\0".join(map(str, iterate_leaves(case.call.args)))
    credentials = dict.fromkeys(
        c for text in texts for c in find_labelled_credentials(text, call_text)
    )
    if len(credentials) > _MAX_CREDENTIAL_COUNT:
        raise JudgeError(f"the conversation has more than {_MAX_CREDENTIAL_COUNT} credentials")
    for credential in credentials:
        mask.register_data_secrets({"secret": credential})
    return mask
