"""Loads a chat model by name, and describes the errors of model requests."""

import os
from http import HTTPStatus
from types import UnionType
from typing import Any
from urllib.parse import urlsplit

import httpx
from langchain.chat_models import init_chat_model
from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel

from sayso.agent._compat import has_anthropic_credentials
from sayso.guard.errors import InputError

_API_KEY_VARIABLE = "SAYSO_API_KEY"
READ_TIMEOUT_SECONDS = 600.0

_PROVIDER_HOSTS = {"openai": "api.openai.com", "anthropic": "api.anthropic.com"}
_ERROR_DESCRIPTIONS: tuple[tuple[type[Exception] | UnionType, str], ...] = (
    (exceptions.ContextOverflowError, "The conversation is too long for the model"),
    (exceptions.ModelAuthenticationError, "The model's server refused the key"),
    (exceptions.ModelPermissionDeniedError, "The model's server denied access"),
    (exceptions.ModelNotFoundError, "The server has no such model, or its URL is wrong"),
    (exceptions.ModelRateLimitError, "The model's server is limiting requests"),
    (
        exceptions.ModelTimeoutError | httpx.TimeoutException,
        "The model's server did not answer in time",
    ),
    (
        exceptions.ModelConnectionError | ConnectionError | httpx.TransportError,
        "The connection to the model's server failed",
    ),
    (exceptions.ModelRefusalError, "The model declined to answer"),
    (exceptions.ModelAPIError, "The model's server failed"),
    (exceptions.ModelInvalidRequestError, "The model's server refused the request"),
)


def load_model(spec: str, base_url: str | None = None) -> BaseChatModel:
    """Create a chat model of any provider that LangChain supports.

    Args:
        spec: `provider:name`. With `base_url`, a bare name selects the OpenAI-compatible API.
        base_url: The URL of a custom server. It receives the key in `SAYSO_API_KEY`, if that is
            set, and never the OpenAI or Anthropic key.

    Returns:
        The model. No request has been sent.

    Raises:
        InputError: `spec` or `base_url` is malformed, or the provider's package or key is missing.
    """
    provider, _, name = spec.partition(":")
    if base_url is not None and provider not in (*_PROVIDER_HOSTS, "ollama"):
        provider, name = "openai", spec
    if not provider or not name:
        raise InputError(f'write the model as provider:name, such as openai:gpt-5, not "{spec}"')
    options: dict[str, Any] = {} if base_url is None else _build_server_options(base_url, provider)
    if provider in _PROVIDER_HOSTS:
        options["timeout"] = READ_TIMEOUT_SECONDS
    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **options)
        is_key_missing = provider == "anthropic" and not has_anthropic_credentials(model)
    except ImportError as error:
        if provider not in _PROVIDER_HOSTS:
            raise InputError(f"{spec}: {_truncate_to_one_line(error)}") from None
        raise InputError(
            f'{spec} needs the {provider} extra: pip install ".[{provider}]" in your clone of sayso'
        ) from None
    except Exception as error:
        if provider == "openai" and "api_key" not in options and not os.getenv("OPENAI_API_KEY"):
            raise InputError(_describe_missing_key(provider)) from None
        raise InputError(f"{spec}: {_truncate_to_one_line(error, 700)}") from None
    if is_key_missing:
        raise InputError(_describe_missing_key(provider))
    return model


def describe_model_error(error: Exception, *, include_message: bool = True) -> str:
    """Describe a failed model request in one line.

    Args:
        error: The exception.
        include_message: Whether to add the error's own message, which can quote a key or a prompt.

    Returns:
        The kind of failure, with its HTTP status if it has one.
    """
    if isinstance(error, exceptions.IncompleteStreamError):
        return "The model's reply was cut short, so none of it was used"
    description = next((text for cls, text in _ERROR_DESCRIPTIONS if isinstance(error, cls)), None)
    # A provider's SDK raises its base error, which has a `body`, for an error event in a stream.
    if description is None and hasattr(error, "body"):
        description = "The model's server reported an error"
    description = description or f"An unexpected {type(error).__name__} occurred"
    if (status := getattr(error, "status_code", None)) and status != HTTPStatus.OK:
        description += f" ({status})"
    if not include_message:
        return description
    root_cause = error.__cause__ if isinstance(error, exceptions.ModelConnectionError) else None
    while root_cause is not None and root_cause.__cause__ is not None:
        root_cause = root_cause.__cause__
    body = getattr(error, "body", None)
    body = body.get("error", body) if isinstance(body, dict) else None
    message = body.get("message") if isinstance(body, dict) else None
    return f"{description}: {_truncate_to_one_line(message or root_cause or error)}"


def _build_server_options(base_url: str, provider: str) -> dict[str, Any]:
    try:
        url = urlsplit(base_url)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(f'the base URL must be like http://localhost:11434/v1, not "{base_url}"')
    if provider == "ollama" or (url.scheme, url.hostname) == ("https", _PROVIDER_HOSTS[provider]):
        return {"base_url": base_url}
    # Without `api_key`, the client would send the provider's key from the environment.
    return {"base_url": base_url, "api_key": os.getenv(_API_KEY_VARIABLE) or "none"}


def _describe_missing_key(provider: str) -> str:
    return f"{provider} needs a key: set {provider.upper()}_API_KEY, or pass a custom server's URL"


def _truncate_to_one_line(value: object, max_chars: int = 300) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"
