"""Parses the URL of a PostgreSQL store. No result or error message contains its password."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from sayso.gate.errors import StoreError

# Also matches malformed URLs and libpq's keyword form, which must not be used as a file name.
_DATABASE_URL = re.compile(r"://|^\s*postgres(ql)?(\+\w+)?:|^\w{2,}:\S+@|\bpassword\s*=", re.I)
_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://")
_QUERY_START = re.compile(r"\?(?=\w+=)")
# The password extends to the last "@", so that an unescaped "@" or "/" cannot expose part of it.
_AUTHORITY = re.compile(r"(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?(?P<address>.*)", re.S)
_PASSWORD_IN_TEXT = re.compile(r"(:/+[^\s:/]*:)\S+(?=@)|(password=)[^\s&]+", re.I)


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    """`name` is safe to display. `parameters` are libpq's connection keywords."""

    name: str
    parameters: dict[str, str] = field(repr=False)


def is_database_url(location: object) -> bool:
    """Distinguish a database URL from a file path.

    Args:
        location: A store location.

    Returns:
        Whether `location` has the form of a database URL, even an invalid or unsupported one.
    """
    return _DATABASE_URL.search(str(location)) is not None


def redact_passwords(text: str) -> str:
    """Remove database passwords from a message.

    Args:
        text: Text that may contain URLs or `password=` parameters.

    Returns:
        `text` with each password replaced by `***`.
    """
    return _PASSWORD_IN_TEXT.sub(r"\1\2***", text)


def parse_postgres_url(text: str) -> PostgresUrl:
    """Parse `text` as libpq does, but also accept unescaped characters in the password."""
    if (scheme := _SCHEME.match(text)) is None:
        raise StoreError("a store location must be a file path or postgresql://user@host/database")
    authority, *query = _QUERY_START.split(text[scheme.end() :], maxsplit=1)
    parts = _AUTHORITY.fullmatch(authority)
    assert parts is not None
    credentials = {key: unquote(parts[key]) for key in ("user", "password") if parts[key]}
    # The empty user part stops libpq from splitting at an "@" in the query.
    parameters = credentials | _parse_with_libpq(
        "?".join([f"postgresql://@{parts['address']}", *query])
    )
    if not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise StoreError("the store's URL is invalid: its port is not a number")
    if "password=" in parts["address"].lower():
        raise StoreError('the store\'s URL is invalid: its parameters must follow a "?"')
    user = (parts["user"] or "") + (":***" if parts["password"] else "")
    return PostgresUrl(f"{scheme[0]}{user}{'@' if user else ''}{parts['address']}", parameters)


def _parse_with_libpq(url: str) -> dict[str, str]:
    try:
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    except ImportError:
        raise StoreError(
            'a PostgreSQL store needs the postgres extra: pip install ".[postgres]"'
        ) from None
    try:
        return {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except UnicodeError:
        cause = "it is not UTF-8"
    except ProgrammingError as error:
        # libpq ends its message with the offending text, which may be part of the password.
        cause = str(error).partition('"')[0].strip(": \n")
    raise StoreError(f"the store's URL is invalid: {cause}")
