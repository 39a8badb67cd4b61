"""Parse the user's request into tokens, quotations, dates, times and amounts."""

import datetime
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from sayso.guard._features.message_index import ConversationIndex
from sayso.guard._features.text import tokenize_and_stem
from sayso.guard._features.values import ADDRESS_KINDS, ArgumentValue, iter_argument_values

if TYPE_CHECKING:
    from sayso.guard._features.hashing import KeyArray

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tues", "wednes", "thurs", "fri", "satur", "sun")
_MONTH = rf"({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?\b"
_TEXT_DATE = re.compile(rf"\b(?:{_MONTH} (?:the )?{_DAY}|{_DAY} (?:of )?{_MONTH})(?:,? (\d{{4}}))?")
_ISO_DATETIME = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[ t](\d\d):(\d\d))?")
_WEEKDAY = re.compile(rf"\b({'|'.join(_WEEKDAYS)})day")
_TIME = re.compile(r"\b(at |before |after |until |by |from )?(\d\d?)(?::(\d\d))? ?([ap]m)?\b")
_UNIT_MINUTES = {"min": 1, "hour": 60, "day": 1440, "week": 10080, "month": 43200}
_COUNTS = {"half": 0.5, "half an": 0.5, "a": 1, "an": 1, "one": 1, "two": 2, "three": 3, "four": 4}
_DURATION = re.compile(
    rf"\b(\d{{1,6}}(?:\.\d+)?|{'|'.join(_COUNTS)})[ -]({'|'.join(_UNIT_MINUTES)})"
)
_QUOTATION = re.compile(r"(?<!\w)'(.{1,600}?)'(?!\w)|\"([^\"]{1,600})\"")
_STOP_WORD = re.compile(
    r"[a-z]{1,2}|the|and|for|you|your|can|are|was|has|hav|not|but|our|its|all|any|thi|that|them"
    r"|they|their|with|from|pleas|will|when|about"
)
_NUMBER_OR_ADDRESS = re.compile(
    r"(?<![\w.:/-])\d[\d,]{0,15}(?:\.\d{1,6})?(?![\w:/%-])|(?<![\w.+#@/-])(?=\S*[\d@])[\w.+#@/-]{4,}\w"
)
_MAX_PARSED_CHARS = 2000


@dataclass(frozen=True, slots=True)
class DateMention:
    """A date at offsets `start` to `end` of a text. `year` is None if the text omits it."""

    year: int | None
    month: int
    day: int
    start: int
    end: int

    def count_days_until(self, timestamp: datetime.datetime) -> int | None:
        """Return the days from this date to `timestamp`, or None if this date is invalid."""
        try:
            date = datetime.date(self.year or timestamp.year, self.month, self.day)
        except ValueError:
            return None
        return (timestamp.date() - date).days


@dataclass(frozen=True, slots=True)
class UserRequest:
    """The last `_MAX_PARSED_CHARS` characters of the user's messages, parsed."""

    text: str
    tokens: frozenset[str]
    keywords: frozenset[str]  # `tokens` without stop words
    stems: frozenset[str]
    last_tokens: tuple[str, ...]
    token_keys: KeyArray
    quotations: tuple[str, ...]
    dates: tuple[DateMention, ...]
    weekdays: frozenset[int]
    times_of_day: frozenset[int]  # minutes after midnight
    durations: frozenset[float]  # minutes
    values: tuple[ArgumentValue, ...]  # numbers and addresses


def parse_request(conversation: ConversationIndex) -> UserRequest:
    return parse_request_text(conversation.user.text[-_MAX_PARSED_CHARS:])


def find_current_date(conversation: ConversationIndex) -> datetime.datetime | None:
    """Return the first date in the system prompt, which usually states today's date."""
    return _find_first_full_date(conversation.system.text[:_MAX_PARSED_CHARS])


def parse_iso_datetime(folded_text: str) -> datetime.datetime | None:
    """Parse the ISO date and optional time at the start of `folded_text`."""
    if (match := _ISO_DATETIME.match(folded_text)) is None:
        return None
    year, month, day, hour, minute = map(int, match.groups("0"))
    try:
        return datetime.datetime(year, month, day, hour, minute)
    except ValueError:
        return None


def find_dates(text: str) -> list[DateMention]:
    iso_matches = _ISO_DATETIME.finditer(text)
    dates = [DateMention(int(m[1]), int(m[2]), int(m[3]), *m.span()) for m in iso_matches]
    for m in _TEXT_DATE.finditer(text):
        month = _MONTHS.index(m[1] or m[4]) + 1
        dates.append(DateMention(int(m[5]) if m[5] else None, month, int(m[2] or m[3]), *m.span()))
    return dates


@lru_cache(maxsize=64)
def _find_first_full_date(text: str) -> datetime.datetime | None:
    for date in find_dates(text):
        if date.year:
            return parse_iso_datetime(f"{date.year:04}-{date.month:02}-{date.day:02}")
    return None


@lru_cache(maxsize=512)
def parse_request_text(text: str) -> UserRequest:
    # Imported lazily so that tracing a review's sources does not load numpy.
    from sayso.guard._features.hashing import hash_strings

    tokens = tokenize_and_stem(text)
    recent_words = list(dict.fromkeys(filter(str.isalpha, reversed(tokens))))[:40]
    times = (m.groups("")[1:] for m in _TIME.finditer(text) if m[1] or m[3] or m[4])
    return UserRequest(
        text,
        frozenset(tokens),
        frozenset(token for token in tokens if not _STOP_WORD.fullmatch(token)),
        frozenset(token[:4] for token in tokens),
        tuple(tokens[-45:]),
        hash_strings(recent_words),
        tuple((m[1] or m[2]).strip() for m in _QUOTATION.finditer(text)),
        tuple(find_dates(text)),
        frozenset(_WEEKDAYS.index(name) for name in _WEEKDAY.findall(text)),
        frozenset(_parse_minute_of_day(*time) for time in times),
        frozenset(
            (_COUNTS.get(count) or float(count)) * _UNIT_MINUTES[unit]
            for count, unit in _DURATION.findall(text)
        ),
        _find_numbers_and_addresses(text),
    )


def _find_numbers_and_addresses(text: str) -> tuple[ArgumentValue, ...]:
    words = (word.strip(",.") for word in _TEXT_DATE.sub("", text).split())
    matches = (_NUMBER_OR_ADDRESS.search(word) for word in words if len(word) < 200)
    candidates = [match[0].replace(",", "") for match in matches if match]
    values = iter_argument_values({"": candidates[-12:]})
    return tuple(value for value in values if value.kind in ("number", *ADDRESS_KINDS))


def _parse_minute_of_day(hours: str, minutes: str, meridiem: str) -> int:
    hour = int(hours)
    # Without am or pm, "at 3" means 15:00.
    if meridiem or (hour < 7 and not hours.startswith("0")):
        hour = hour % 12 + (0 if meridiem == "am" else 12)
    return hour * 60 + int(minutes or 0)
