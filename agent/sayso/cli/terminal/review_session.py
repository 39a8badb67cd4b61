"""The interactive loop of `sayso review work`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.input import TerminalReader
from sayso.cli.terminal.review_prompt import ReviewPrompt
from sayso.gate import AlreadyDecided, NotPermitted, ReviewService, ReviewView
from sayso.guard import format_count

_PAGE_SIZE = 50


class ReviewSession:
    """Claims each review while it is displayed, so that several users can share the queue."""

    def __init__(
        self,
        service: ReviewService,
        username: str,
        filters: Mapping[str, str | None],
        console: SafeConsole,
    ) -> None:
        self._service, self._username = service, username
        self._filters, self._console = filters, console
        reader = TerminalReader(single_keys=True, always_confirm=True)
        self._prompt = ReviewPrompt(service, username, console, reader, ("skip", "quit"))
        self._decided_count = self._skipped_count = 0
        self._claim_errors: list[str] = []

    def prompt_for_pending_reviews(self, on_decided: Callable[[ReviewView], None]) -> None:
        """Prompt once for each pending review, and call `on_decided` with each decided one."""
        with suppress(EOFError, KeyboardInterrupt):
            for review in self._iter_pending_reviews():
                with self._hold_review_claim(review) as claimed_review:
                    result = claimed_review and self._prompt_with_counts(claimed_review)
                if result == "quit":
                    break
                self._skipped_count += result == "skip"
                if result == "decided":
                    self._decided_count += 1
                    on_decided(review)
        self._console.print_wrapped(
            f"\n{format_count(self._decided_count, 'review')} decided, {self._skipped_count:,} "
            f"skipped, {self._count_pending():,} still waiting"
            f"{' with these filters' * any(self._filters.values())}."
        )
        if errors := self._claim_errors:
            note = f"{len(errors):,} could not be claimed. The first: {errors[0]}."
            self._console.print_wrapped((note, "dim"))

    def _prompt_with_counts(self, review: ReviewView) -> str:
        counts = f"{self._decided_count:,} decided · {self._count_pending():,} waiting"
        self._console.print_line((f"\n{counts}", "dim"), end="")
        return self._prompt.prompt_for_decision(review).choice

    def _count_pending(self) -> int:
        return self._service.queue.count(**self._filters)

    def _iter_pending_reviews(self) -> Iterator[ReviewView]:
        """Yield each review once in queue order, rescanning until no new one has arrived."""
        seen_ids: set[str] = set()
        previous_count, cursor = None, None
        while cursor or len(seen_ids) != previous_count:
            if cursor is None:
                self._service.queue.expire()
                previous_count = len(seen_ids)
            page = self._service.list_pending(limit=_PAGE_SIZE, after=cursor, **self._filters)
            cursor = page.next
            for review in page.reviews:
                if review.id not in seen_ids:
                    seen_ids.add(review.id)
                    yield review

    @contextmanager
    def _hold_review_claim(self, review: ReviewView) -> Iterator[ReviewView | None]:
        """Yield the claimed review, or None if it is decided or the user may not claim it."""
        claimed_review = None
        try:
            with suppress(AlreadyDecided):
                claimed_review = self._service.claim(review.id, by=self._username)
        except NotPermitted as error:
            self._claim_errors.append(str(error))
        try:
            yield claimed_review
        finally:
            # Keep a claim that the user held before this session.
            if claimed_review is not None and review.claimed_by != self._username:
                with suppress(AlreadyDecided, NotPermitted):
                    self._service.release(review.id, by=self._username)
