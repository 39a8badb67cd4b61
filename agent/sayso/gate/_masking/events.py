"""Masks a run's events before they reach the caller."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._storage.store import Store
from sayso.gate.config import AgentConfig
from sayso.gate.events import Event, Token
from sayso.guard._masking.credentials import declares_credential

Listener = Callable[[Event], None]


@contextmanager
def open_masking_listener(
    store: Store, thread: str, get_config: Callable[[], AgentConfig], listener: Listener | None
) -> Iterator[Listener | None]:
    """Yield a listener that masks each event of `thread` and passes it to `listener`.

    Tokens are buffered while their text could continue into a known secret. If a tool has a secret
    argument, a whole reply is buffered, because its calls follow its text.
    """
    if listener is None:
        yield None
        return
    mask: OutputMask | None = None
    buffer: list[Token] = []
    message_id: str | None = None
    buffers_reply = False

    def flush_buffer(current_mask: OutputMask) -> None:
        for message, tokens in groupby(buffer, lambda token: token.message):
            listener(current_mask.apply(Token("".join(token.text for token in tokens), message)))
        buffer.clear()

    def mask_and_forward_event(event: Event) -> None:
        nonlocal mask, message_id, buffers_reply
        if not isinstance(event, Token):
            # A verdict or an edit since the last event can have added a secret.
            mask = build_thread_mask(store, thread)
            flush_buffer(mask)
            listener(mask.apply(event))
            return
        if mask is None or event.message != message_id:
            message_id, buffers_reply = event.message, _has_secret_argument(get_config())
        mask = mask or build_thread_mask(store, thread)
        buffer.append(event)
        if not (buffers_reply or mask.ends_with_secret_prefix("".join(t.text for t in buffer))):
            flush_buffer(mask)

    yield mask_and_forward_event
    if buffer:
        flush_buffer(build_thread_mask(store, thread))


def _has_secret_argument(config: AgentConfig) -> bool:
    return any(
        config.policy.get_tool_policy(tool).secret or declares_credential(schema)
        for tool, schema in config.input_schemas.items()
    )
