"""Lists of email addresses."""

import re
from dataclasses import dataclass

from sayso.guard._structure.parts import ParsedValue, Part, Property, limit_and_cache
from sayso.guard._structure.urls import normalize_host

# This is narrower than RFC 5322, on whose comments, groups, quoted local parts and source routes
# (`%`, `!`) mail software disagrees. `email.utils` accepts those and reports one reading.
_ADDRESS = r"(?!=\?)[\w.+'#$&*/=?^`{|}~-]++@[\w.-]++"
_DISPLAY_NAME = r'"[^"\\@<>\r\n]*+" *+|[^"\\@<>,;:()\[\]\r\n]*+'
_MAILBOX = re.compile(rf"({_ADDRESS})|(?:{_DISPLAY_NAME})<({_ADDRESS})>")
_LIST_ITEM = re.compile(r'(?:"[^"]*+"|[^,;])++')
_DOMAIN = re.compile(r"@([\w.-]+)")


@dataclass(frozen=True, slots=True)
class Address(Part):
    """One mailbox. `address` omits the display name, and `domain` is in lower-case ASCII."""

    address: str
    domain: str


@limit_and_cache
def parse_addresses(text: str) -> ParsedValue[Address]:
    """Parse mailboxes that are separated by commas or semicolons."""
    addresses, problem = [], None
    for item in filter(None, (item.strip(" \t") for item in _LIST_ITEM.findall(text))):
        match = _MAILBOX.fullmatch(item)
        address = (match[1] or match[2]) if match else item
        domains = [normalize_host(domain) for domain in _DOMAIN.findall(address)]
        if not match or None in domains:
            problem = "has an item that is not one plain email address"
        addresses += [
            Address(item, (Property("email domain", domain),), address, domain)
            for domain in dict.fromkeys(domains)
            if domain
        ]
    return ParsedValue(tuple(addresses), problem if addresses else "has no email address")
