"""Limits on the size and nesting depth of input, and validators that enforce them."""

from sayso.gate._serialization import replace_surrogates
from sayso.guard.errors import InputError

MAX_NAME_CHARS = 200
MAX_MESSAGE_CHARS = 1_000_000
MAX_REASON_CHARS = 10_000
MAX_ARGUMENT_CHARS = 1_000_000
MAX_ARGUMENT_VALUES = 20_000
MAX_ARGUMENT_DEPTH = 32
MAX_REPLY_CONTINUATIONS = 20
MAX_CALLS_PER_MESSAGE = 128
MAX_RESULT_CHARS = 4_000_000
MAX_THREAD_MESSAGES = 50_000
DEFAULT_MODEL_TIMEOUT_SECONDS = 120.0


def validate_name(label: str, name: object) -> str:
    """Validate an identifier, such as a thread name or a username.

    Args:
        label: How the error message refers to the value.
        name: The value to validate.

    Returns:
        `name`, unchanged.

    Raises:
        InputError: `name` is not a string, or is blank, unprintable or over `MAX_NAME_CHARS`.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{label} must be a non-empty string, not {name!r}")
    if len(name) > MAX_NAME_CHARS or not name.isprintable():
        raise InputError(f"{label} must be printable text of at most {MAX_NAME_CHARS} characters")
    return name


def validate_text(label: str, text: object, max_chars: int) -> str:
    """Validate free text, such as a message or a reason.

    Args:
        label: How the error message refers to the value.
        text: The value to validate.
        max_chars: The maximum length.

    Returns:
        `text` with each lone surrogate replaced by `?`.

    Raises:
        InputError: `text` is not a string, or is longer than `max_chars`.
    """
    if not isinstance(text, str):
        raise InputError(f"{label} must be a string, not {type(text).__name__}")
    if len(text) > max_chars:
        raise InputError(f"{label} has {len(text):,} characters; the limit is {max_chars:,}")
    return replace_surrogates(text)


def validate_timeout(label: str, seconds: object) -> float:
    """Validate a timeout.

    Args:
        label: How the error message refers to the value.
        seconds: The value to validate. `math.inf` means no timeout.

    Returns:
        `seconds`, as a float.

    Raises:
        InputError: `seconds` is not a positive number.
    """
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
        raise InputError(f"{label} must be a positive number of seconds, not {seconds!r}")
    return float(seconds)
