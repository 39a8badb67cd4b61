"""Searches the calls of all threads by tool, person, route, time or the text of their arguments."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypedDict, get_args

from sayso.audit._options import validate_limit
from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._serialization import to_json
from sayso.gate._storage.call_search import CallFilter, CallMatch, iter_call_matches
from sayso.gate._storage.event_log import read_record
from sayso.gate._storage.store import Store
from sayso.gate.errors import ThreadDamaged
from sayso.gate.limits import validate_name
from sayso.gate.records import VerdictRecord
from sayso.guard._features.values import iter_leaves
from sayso.guard.base_model import FrozenModel
from sayso.guard.errors import InputError
from sayso.guard.policy.costs import Route


class CallSummary(FrozenModel):
    """One call in a `SearchPage`.

    Attributes:
        args: The arguments after any edit.
        proposed: The model's arguments, if a person edited them.
        decision: The status of the call's latest review, if it had one.
        review_kind: The kind of that review.
        flagged_by: Who flagged the call as wrong afterwards.
    """

    call: str
    thread: str
    step: int
    at: float
    tool: str
    args: dict[str, Any]
    proposed: dict[str, Any] | None
    route: Route
    p_allow: float | None
    guard: str | None
    state: str
    decision: str | None
    review_kind: str | None
    decided_by: str | None
    first_approver: str | None
    flagged_by: str | None
    source: str | None


class SearchFilters(TypedDict, total=False):
    """The filters of `search` that an export also takes."""

    tool: str | None
    person: str | None
    route: str | None
    since: float | datetime | str | None
    until: float | datetime | str | None
    text: str | None
    argument: str | None
    exact: bool


class SearchPage(FrozenModel):
    """The result of `search`. If `next` is set, pass it as `after` to get the next page."""

    calls: tuple[CallSummary, ...]
    next: str | None


def search(
    store: Store,
    *,
    tool: str | None = None,
    person: str | None = None,
    route: str | None = None,
    since: float | datetime | str | None = None,
    until: float | datetime | str | None = None,
    text: str | None = None,
    argument: str | None = None,
    exact: bool = False,
    thread: str | None = None,
    forks: bool = False,
    limit: int = 100,
    after: str | None = None,
) -> SearchPage:
    """Find the calls that match every given filter, newest first.

    Args:
        store: A store or a `Bundle`.
        tool: The tool's exact name.
        person: Someone who decided the call, or who owns its thread.
        route: `act`, `ask`, `escalate` or `block`.
        since: The inclusive start, as Unix time or ISO 8601. The default time zone is UTC.
        until: The exclusive end, in the same forms.
        text: A case-insensitive substring of the masked arguments, before or after an edit.
        argument: The name or dotted path of the only argument that `text` is compared with.
        exact: Whether `text` must equal a whole value, in the same letter case. 5 equals 5.0.
        thread: The thread's exact name, which may be a fork's.
        forks: Whether to include the calls of forks.
        limit: The maximum number of calls.
        after: The `next` of the previous page.

    Returns:
        One page of calls.

    Raises:
        InputError: `route`, a time, a name or `limit` is invalid.
    """
    validate_limit(limit)
    if route not in (None, *get_args(Route)):
        raise InputError(f'`route` must be act, ask, escalate or block; got "{route}"')
    names = {"the tool": tool, "the thread": thread, "the person": person, "after": after}
    for description, name in names.items():
        if name is not None:
            validate_name(description, name)
    condition = _TextCondition(text or "", argument, exact)
    needle = condition.needle
    # SQL folds only ASCII, and a placeholder such as "[secret 1]" is not in the stored text.
    is_sql_searchable = bool(needle) and needle.isascii() and "[" not in needle
    filters = CallFilter(
        tool=tool,
        route=route,
        thread=thread,
        person=person,
        since=_parse_time("since", since),
        until=_parse_time("until", until),
        lowercase_text=needle if is_sql_searchable else None,
        include_forks=forks or thread is not None,
    )
    matches = iter_call_matches(store, filters, after)
    calls = list(islice(_iter_summaries_matching_text(store, matches, condition), limit + 1))
    has_more = len(calls) > limit > 0
    return SearchPage(calls=tuple(calls[:limit]), next=calls[limit - 1].call if has_more else None)


@dataclass(frozen=True, slots=True)
class _TextCondition:
    text: str
    argument: str | None
    is_exact: bool

    @property
    def needle(self) -> str:
        """A substring of the case-folded JSON of all arguments that match."""
        return to_json(self._normalize_text())[1:-1].casefold()

    def matches(self, args: dict[str, Any]) -> bool:
        if not self.argument and not self.is_exact:
            return self.needle in to_json(args).casefold()
        text, prefix = self._normalize_text(), f"{self.argument}." if self.argument else ""
        return any(
            value == text if self.is_exact and text else text.casefold() in value.casefold()
            for path, value in iter_leaves(args)
            if f"{path}.".startswith(prefix)
        )

    def _normalize_text(self) -> str:
        """Return `text`, as `iter_leaves` spells it if it is compared with single values."""
        if not self.argument and not self.is_exact:
            return self.text
        return "".join(value for _, value in iter_leaves(self.text))


def _iter_summaries_matching_text(
    store: Store, matches: Iterable[CallMatch], condition: _TextCondition
) -> Iterator[CallSummary]:
    """Yield the calls whose masked arguments meet `condition`, so a guess cannot find a secret."""
    get_mask, needle = lru_cache(maxsize=64)(partial(build_thread_mask, store)), condition.needle
    for match in matches:
        if match.replaced or "[" in needle or needle in match.args.casefold():
            call = _build_masked_summary(store, match, get_mask(match.thread))
            if condition.matches(call.args) or (call.proposed and condition.matches(call.proposed)):
                yield call


def _build_masked_summary(store: Store, match: CallMatch, mask: OutputMask) -> CallSummary:
    try:
        versions = {"args": json.loads(match.args), "proposed": None}
    except ValueError:
        cause = "the call's arguments cannot be parsed"
        raise ThreadDamaged(match.thread, match.step, cause) from None
    fields = match._asdict()
    if fields.pop("replaced"):
        with store.read() as db:
            versions["proposed"] = read_record(db, match.thread, match.step, VerdictRecord).args
    for name, args in versions.items():
        fields[name] = args and mask.mask_arguments(match.tool, args)
    return CallSummary.model_validate(fields)


def _parse_time(parameter_name: str, value: float | datetime | str | None) -> float | None:
    """Convert `value` to Unix time."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            hint = "use ISO 8601, such as 2026-03-01 or 2026-03-01T14:30+01:00"
            raise InputError(f'{parameter_name}: "{value}" is not a time; {hint}') from None
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return value
