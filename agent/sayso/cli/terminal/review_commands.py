"""The implementation of the `sayso review` commands."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import typer

from sayso.cli.options import get_login_name, is_stdin_terminal
from sayso.cli.output import print_json
from sayso.cli.target import open_target
from sayso.cli.terminal.argument_editor import build_edited_arguments, parse_answer
from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import format_call
from sayso.cli.terminal.grant_views import iter_offer_fields
from sayso.cli.terminal.review_views import (
    describe_status,
    print_conversation,
    print_review,
    print_review_table,
)
from sayso.cli.terminal.thread_resumer import ThreadResumer, convert_result_to_json, has_run_failed
from sayso.gate import Decision, Grant, Grants, Queue, ReviewService, ReviewView
from sayso.gate.grant_views import describe_remembered_approval
from sayso.gate.records import Action, Remember
from sayso.guard import InputError, format_count, format_suggestion

type Filters = Mapping[str, str | None]

_PREVIEW_ROW_COUNT = 20


class ReviewCommands:
    """In each method, `by` is the user's name, and defaults to the login name if it is None."""

    def __init__(self, app: str | None, store: str | None, *, as_json: bool) -> None:
        self._target = target = open_target(app, store)
        self._queue = target.agent.queue if target.agent else Queue(target.store)
        self.service = ReviewService(self._queue)
        self._console, self._stderr = SafeConsole(), SafeConsole(stderr=True)
        self._as_json = as_json

    def print_pending_reviews(self, filters: Filters, limit: int, after: str | None) -> None:
        self._queue.expire()
        page = self.service.list_pending(limit=limit, after=after, **filters)
        if self._as_json:
            print_json(page)
            return
        if page.reviews:
            print_review_table(self._console, page.reviews)
        hint = f" For the next page, add --after {page.next}" if page.next else ""
        summary = f"{format_count(page.total, 'review')} waiting"
        if any(filters.values()):
            summary += f" with these filters, of {self._queue.count():,} in the queue"
        self._print_note(f"{summary}.{hint}")
        tool, tools = filters.get("tool"), self._queue.store.get_latest_config().tools
        if not page.total and tool and tool not in tools:
            self._print_note(f'The agent has no tool "{tool}"{format_suggestion(tool, tools)}')

    def show_review(self, review_id: str, *, full: bool) -> None:
        self._queue.expire()
        detail = self.service.get_detail(review_id)
        if self._as_json:
            print_json(detail.to_flat_json())
            return
        if full:
            print_conversation(self._console, detail)
        print_review(self._console, detail, full=full)
        if detail.grant_offer:
            self._console.print_line()
            self._console.print_fields(iter_offer_fields(detail.grant_offer))
        if cancelled_by := detail.cancelled_by:
            self._console.print_wrapped((f"The call was cancelled by {cancelled_by}.", "bad"))

    def work_queue(self, filters: Filters, by: str | None) -> None:
        from sayso.cli.terminal.review_session import ReviewSession

        # Piped lines would decide whichever reviews happened to be first in the queue.
        if not is_stdin_terminal():
            raise InputError("`review work` needs a terminal; in a script, use approve and reject")
        resumer = ThreadResumer(self._target, self._console)
        session = ReviewSession(self.service, by or get_login_name(), filters, self._console)
        unfinished_ids: list[str] = []

        def resume_and_report(review: ReviewView) -> None:
            resumer.start_resuming_thread(review)
            # Without an agent, no call runs in this process.
            if self._target.agent:
                unfinished_ids[:] = self._report_failures([*unfinished_ids, review.id])

        session.prompt_for_pending_reviews(resume_and_report)
        resumer.wait_for_results()
        self._report_failures(unfinished_ids)

    def expire_and_select_approval_reviews(
        self, filters: Filters, action: str, *, confirm: bool
    ) -> list[str]:
        """Return the ids of the approval reviews that matched before the confirmation prompt."""
        self._queue.expire()
        reviews = self._queue.pending(limit=None, after=None, **filters)
        reviews = [review for review in reviews if review.kind == "approval"]
        if not reviews:
            self._print_note("No waiting call matches.")
        elif confirm:
            question = f"{action} {format_count(len(reviews), 'call')}"
            if not is_stdin_terminal():
                raise InputError(f"add --yes to {question} without confirmation")
            print_review_table(self._stderr, self.service.build_views(reviews[:_PREVIEW_ROW_COUNT]))
            if len(reviews) > _PREVIEW_ROW_COUNT:
                self._print_note(f"and {len(reviews) - _PREVIEW_ROW_COUNT:,} more")
            self._print_note("Text after … is hidden. `sayso review show` prints a whole call.")
            typer.confirm(f"{question.capitalize()}?", abort=True, err=True)
        return [review.id for review in reviews]

    def decide_reviews(
        self, review_ids: Sequence[str], action: Action, by: str | None, reason: str
    ) -> None:
        self.apply_decision(review_ids, Decision(action, by or get_login_name(), reason))

    def edit_review(
        self,
        review_id: str,
        changes: Sequence[str],
        by: str | None,
        reason: str,
        remember: Remember | None,
    ) -> None:
        args = build_edited_arguments(self.service.get_detail(review_id), changes)
        decision = Decision("edit", by or get_login_name(), reason, args, remember=remember)
        self.apply_decision([review_id], decision)

    def answer_question(self, review_id: str, text: str, by: str | None) -> None:
        decision = Decision("respond", by or get_login_name(), answer=parse_answer(text))
        self.apply_decision([review_id], decision)

    def apply_decision(self, review_ids: Sequence[str], decision: Decision) -> None:
        decide = partial(self.service.decide, decision=decision)
        self.update_reviews(review_ids, decide, reports_grants=decision.remember is not None)

    def update_reviews(
        self,
        review_ids: Sequence[str],
        update: Callable[[str], ReviewView],
        description: str = "",
        *,
        reports_grants: bool = False,
    ) -> None:
        """Call `update` on each id independently, then resume the threads of closed reviews."""

        grants: dict[str, Grant | None] = {}

        def update_and_print(review_id: str) -> ReviewView:
            review = update(review_id)
            if reports_grants:
                grants[review_id] = Grants(self._queue.store).find_review_grant(review)
            if not self._as_json:
                summary = f"{review.id} {description or describe_status(review)}  "
                call = format_call(review.tool, review.args, 160)
                self._console.print_truncated(summary, (call, "dim"))
                if reports_grants:
                    self._console.print_wrapped(describe_remembered_approval(grants[review_id]))
            return review

        bulk = self.service.apply_to_each(review_ids, update_and_print)
        for error in bulk.errors.values():
            self._stderr.print_line(f"sayso: {error}")
        resumer = ThreadResumer(self._target, None if self._as_json else self._console)
        for review in {r.thread: r for r in bulk.reviews if r.status != "pending"}.values():
            resumer.start_resuming_thread(review)
        results = resumer.wait_for_results()
        if self._as_json:
            threads = list(map(convert_result_to_json, results))
            output = {"reviews": bulk.reviews, "errors": bulk.errors, "threads": threads}
            failures = {r.id: self.service.get_progress(r.id).failure for r in bulk.reviews}
            output["failures"] = {key: failure for key, failure in failures.items() if failure}
            print_json(output | {"grants": grants} if reports_grants else output)
        else:
            self._report_failures([review.id for review in bulk.reviews])
        if bulk.errors or any(map(has_run_failed, results)):
            raise typer.Exit(2 if bulk.errors else 1)

    def _report_failures(self, review_ids: Sequence[str]) -> list[str]:
        """Print why approved calls failed, and return the reviews whose calls have not ended."""
        progress_by_review = {key: self.service.get_progress(key) for key in review_ids}
        for review_id, progress in progress_by_review.items():
            if progress.failure:
                self._console.print_wrapped((progress.failure, "bad"), prefix=f"{review_id} ")
        return [key for key, progress in progress_by_review.items() if not progress.has_ended]

    def _print_note(self, text: str) -> None:
        self._stderr.print_wrapped((text, "dim"))
