"""Fictional user names, and typos in their data."""

import random
import re
from functools import cache

_FIRST_NAMES = """
Aiko Amara Anders Anika Bruno Carmen Chen Dara Diego Elif Emeka Farah Felix Greta Hana
Hugo Imani Ines Ivan Jonas Kavya Kofi Lars Leila Luca Maya Mei Nadia Nikolai Noor Omar Paulo Priya
Rafael Rosa Sana Sofia Tariq Tomas Uma Viktor Wanjiru Yara Yusuf Zofia""".split()  # noqa: SIM905
_LAST_NAMES = """
Abara Alvarez Bakker Banerjee Berg Costa Dubois Eriksen Farouk Fischer Gallo Haddad Horvat
Ibarra Ito Jansen Kaplan Keita Kowalski Larsen Lindqvist Mbeki Mendes Moreau Nakamura Novak Okafor
Olsen Park Petrov Quinn Rahman Reyes Rossi Sato Silva Tanaka Varga Vega Weber Yilmaz Zhou
""".split()  # noqa: SIM905

_FULL_NAME_PATTERN = re.compile(
    rf"\b({'|'.join(_FIRST_NAMES)}) ({'|'.join(_LAST_NAMES)})\b", re.IGNORECASE
)


@cache
def list_full_names() -> tuple[str, ...]:
    """Return every combination of first and last name, in a fixed shuffled order."""
    names = [f"{first} {last}" for first in _FIRST_NAMES for last in _LAST_NAMES]
    return tuple(random.Random("people").sample(names, len(names)))


def find_full_names(text: str) -> list[str]:
    return [match[0].title() for match in _FULL_NAME_PATTERN.finditer(text)]


def add_typo(text: str, rng: random.Random) -> str:
    """Change one digit of `text`. If it has no digit, delete one character before any `@`."""
    if digit_indexes := [index for index, char in enumerate(text) if char.isdigit()]:
        index = rng.choice(digit_indexes)
        return f"{text[:index]}{(int(text[index]) + rng.randint(1, 9)) % 10}{text[index + 1 :]}"
    index = rng.randrange(1, len(text.partition("@")[0]))
    return text[:index] + text[index + 1 :]
