"""Announces new and overdue reviews to a URL, signed as Standard Webhooks, from an outbox."""

import base64
import hmac
import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from sayso.gate._masking.outputs import mask_output
from sayso.gate._serialization import to_json
from sayso.gate._storage.notices import (
    Notice,
    delete_notice,
    get_next_send_time,
    lock_due_notice,
    postpone_notice,
)
from sayso.gate._storage.reviews import get_review
from sayso.gate._storage.store import Store
from sayso.gate.errors import StoreError
from sayso.gate.review import Review
from sayso.guard.errors import InputError

_log = logging.getLogger("sayso")

_TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
_POLL_SECONDS = 5.0
_MIN_POLL_SECONDS = 0.01
_MIN_KEY_BYTES = 16
_MIN_DECODED_BYTES = 12


@dataclass(frozen=True)
class Webhook:
    """An HTTP endpoint that is notified of new and overdue reviews.

    Attributes:
        url: The `http://` or `https://` URL that receives each POST request.
        secret: The signing secret, in the Standard Webhooks format: `whsec_` and a base64 key.
        overdue_seconds: The time after which a pending review is overdue, unless it expires first.

    Raises:
        InputError: `url` or `secret` is invalid, or `overdue_seconds` is not positive.
    """

    url: str = field(repr=False)
    secret: str = field(repr=False)
    overdue_seconds: float = 3600.0

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("`Webhook.url` must be an https:// or http:// URL with a host")
        _derive_signing_keys(self.secret)
        if not self.overdue_seconds > 0:
            raise InputError(f"`overdue_seconds` must be positive, not {self.overdue_seconds!r}")


class WebhookDispatcher:
    """Sends one agent's notices from a background thread. Each arrives at least once."""

    def __init__(self, store: Store, agent: str, webhook: Webhook) -> None:
        self._store, self._agent, self._webhook = store, agent, webhook
        self._wake_event, self._is_closed = threading.Event(), False
        self._thread = threading.Thread(
            target=self._run_delivery_loop, name="sayso-webhook", daemon=True
        )
        self._thread.start()

    def schedule_delivery(self) -> None:
        """Check for due notices now, without waiting for the next poll."""
        self._wake_event.set()

    def close(self) -> None:
        """Send what is due, waiting up to a second, and stop."""
        self._is_closed = True
        self._wake_event.set()
        self._thread.join(1.0)

    def _run_delivery_loop(self) -> None:
        import httpx

        with httpx.Client(timeout=_TIMEOUT_SECONDS) as client:
            while True:
                self._wake_event.clear()
                is_last_iteration = self._is_closed
                try:
                    while (delay := self._get_seconds_until_due()) <= 0 and (
                        notice := self._reserve_due_notice()
                    ):
                        self._send_or_reschedule_notice(client, notice)
                except StoreError as error:
                    _log.warning(
                        "The store is unavailable; webhook delivery will be retried: %s", error
                    )
                    delay = _POLL_SECONDS
                if is_last_iteration:
                    return
                self._wake_event.wait(max(delay, _MIN_POLL_SECONDS))

    def _get_seconds_until_due(self) -> float:
        """Return the seconds until the next notice is due, at most `_POLL_SECONDS`."""
        with self._store.read() as db:
            send_at = get_next_send_time(db, self._agent)
        return _POLL_SECONDS if send_at is None else min(_POLL_SECONDS, send_at - time.time())

    def _reserve_due_notice(self) -> Notice | None:
        """Postpone the next due notice and return it, so that no other process sends it."""
        with self._store.write() as db:
            if notice := lock_due_notice(db, self._agent):
                postpone_notice(db, notice.id, 4 * _TIMEOUT_SECONDS, notice.attempts)
        return notice

    def _send_or_reschedule_notice(self, client: Any, notice: Notice) -> None:
        import httpx

        with self._store.read() as db:
            review = get_review(db, notice.review)
        data = _build_payload(mask_output(self._store, review.thread, review))
        body = to_json({"type": notice.event, "data": data}).encode()
        headers = _build_signed_headers(self._webhook.secret, notice.id, body)
        try:
            with client.stream(
                "POST", self._webhook.url, content=body, headers=headers
            ) as response:
                failure = None if response.is_success else f"status {response.status_code}"
        except httpx.HTTPError as error:
            failure = type(error).__name__
        attempts = notice.attempts + 1
        with self._store.write() as db:
            if failure and attempts <= len(RETRY_SECONDS):
                postpone_notice(db, notice.id, RETRY_SECONDS[notice.attempts], attempts)
            else:
                delete_notice(db, notice.id)
        if failure:
            _log.warning(
                "The webhook failed (%s) on attempt %d for review %s", failure, attempts, review.id
            )


def _derive_signing_keys(secret: str) -> list[bytes]:
    """Return the signing keys of `secret`. Raises `InputError` if it is too short or malformed."""
    # Standard Webhooks libraries base64-decode every secret. So a plain secret has two keys: its
    # own bytes, and what such a library decodes from it.
    is_encoded = secret.startswith("whsec_")
    with suppress(ValueError):
        text = secret.removeprefix("whsec_") if is_encoded else secret + "=="
        decoded = base64.b64decode(text, validate=is_encoded)
        keys = [decoded] if is_encoded else [secret.encode(), decoded]
        if len(keys[0]) >= _MIN_KEY_BYTES and len(decoded) >= _MIN_DECODED_BYTES:
            return keys
    raise InputError(
        f'a webhook\'s secret must be "whsec_" followed by at least {_MIN_KEY_BYTES} bytes in '
        'padded base64; generate one with: echo "whsec_$(openssl rand -base64 32)"'
    )


def _build_payload(review: Review) -> dict[str, Any]:
    names = ("id", "thread", "kind", "tool", "route", "p_allow", "why", "status", "owner")
    payload = {name: getattr(review, name) for name in names}
    for name in ("opened_at", "due_at"):
        timestamp = getattr(review, name)
        payload[name] = timestamp and datetime.fromtimestamp(timestamp, UTC).isoformat()
    return payload | {"args": review.args}


def _build_signed_headers(secret: str, notice_id: str, body: bytes) -> dict[str, str]:
    """Return the Standard Webhooks headers, with one signature for each key of `secret`."""
    timestamp = str(int(time.time()))
    content = f"{notice_id}.{timestamp}.".encode() + body
    macs = (hmac.digest(key, content, "sha256") for key in _derive_signing_keys(secret))
    return {
        "content-type": "application/json",
        "webhook-id": notice_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": " ".join(f"v1,{base64.b64encode(mac).decode()}" for mac in macs),
    }
