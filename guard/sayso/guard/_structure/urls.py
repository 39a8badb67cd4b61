"""URLs, parsed by the WHATWG standard."""

import re
from dataclasses import dataclass
from ipaddress import IPv6Address
from urllib.parse import parse_qsl

from sayso.guard._structure.parts import ParsedValue, Part, Property, limit_and_cache

# HTTP clients that follow RFC 3986 find another host than browsers do, unless this matches.
_UNAMBIGUOUS_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[\w.:\[\]-]+([/?#][^\x00-\x1f\x7f]*)?")
BARE_HOST_URL = re.compile(r"([\w-]+\.)+[A-Za-z]{2,}(:\d+)?([/?#]\S*)?")
_SECOND_URL = re.compile(r"\s\S*://")


@dataclass(frozen=True, slots=True)
class Url(Part):
    """A URL. `host` is in lower-case ASCII, and `scheme` is "" if the text has none."""

    scheme: str
    host: str


@limit_and_cache
def parse_url(text: str) -> ParsedValue[Url]:
    """Parse one URL, whose scheme may be absent. It has a problem if its host is ambiguous."""
    import ada_url

    has_scheme = BARE_HOST_URL.fullmatch(text) is None
    absolute_text = text if has_scheme else f"https://{text}"
    try:
        url = ada_url.URL(absolute_text)
    except ValueError:
        return ParsedValue((), "is not an absolute URL")
    scheme = url.protocol.removesuffix(":") if has_scheme else ""
    host = url.hostname.lower().removesuffix(".")
    if host.startswith("[::ffff:"):
        host = str(IPv6Address(host[1:-1]).ipv4_mapped or host)
    properties = [
        Property("scheme", scheme or "none"),
        Property("host", f"{host}:{url.port}" if url.port else host),
    ]
    for name, _ in parse_qsl(url.search[1:], keep_blank_values=True):
        properties.append(Property("query parameter", f"{host} {re.sub(r'\d+', 'N', name)}"))
    problem = None
    if url.username or url.password:
        properties.append(Property("credentials", host))
        problem = "has a user name before its host"
    elif not _UNAMBIGUOUS_URL.fullmatch(absolute_text) or _SECOND_URL.search(text):
        problem = "has no host that all clients agree on"
    part = Url(text, tuple(dict.fromkeys(properties)), scheme, host)
    return ParsedValue((part,), problem)


def normalize_host(name: str) -> str | None:
    """Return the host `name` as `Url.host` spells it, or None if it is not a host."""
    if not re.fullmatch(r"[\w.-]+|\[[\w:.]+\]", name):
        return None
    parsed = parse_url(f"https://{name}/")
    return None if parsed.problem else parsed.parts[0].host
