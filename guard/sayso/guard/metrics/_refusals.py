"""The text for the share of refusals caught, in validation reports and in a guard's status."""

from sayso.guard.formatting import format_count


def describe_refusals_caught(share: float | None, refusal_count: int) -> str:
    """`share` is None if `refusal_count` is 0."""
    if share is None:
        return "Refusals caught: unknown. With no refused call, any guard has no wrong act."
    text = f"Refusals caught: {share:.1%}, estimated from {format_count(refusal_count, 'refusal')}."
    if share < 0.5:
        text += " Most calls that people refuse would act, however low the wrong-act rate is."
    return text
