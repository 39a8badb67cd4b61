"""Shows one review, prompts for a decision and records it."""

from collections.abc import Sequence
from typing import Any

from sayso.cli.terminal.argument_editor import (
    build_edited_arguments,
    parse_answer,
    prompt_for_arguments,
    split_changes,
)
from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import format_call
from sayso.cli.terminal.grant_prompt import prompt_for_grant
from sayso.cli.terminal.input import InputReader, Selection
from sayso.cli.terminal.review_views import describe_status, print_conversation, print_review
from sayso.gate import (
    AlreadyDecided,
    Decision,
    Grants,
    NotPermitted,
    ReviewDetailView,
    ReviewService,
    ReviewView,
)
from sayso.gate.grant_views import describe_remembered_approval
from sayso.guard import InputError

_STYLE_BY_STATUS = {"pending": "escalate", "reject": "bad", "expire": "bad", "cancelled": "bad"}
_ACTION_BY_CHOICE = {"try again": "rerun", "answer": "respond"}


def has_review_changed(service: ReviewService, review: ReviewView) -> bool:
    """Apply expiry, then return whether `review` has been decided or escalated."""
    service.queue.expire(review.thread)
    current = service.queue.get(review.id)
    return current.status != "pending" or current.route != review.route


def print_review_status(console: SafeConsole, review: ReviewView, prefix: str = "") -> None:
    text = prefix + describe_status(review)
    style = _STYLE_BY_STATUS.get(review.status, "good")
    console.print_wrapped((f"{text[0].upper()}{text[1:]}.", style))


class ReviewPrompt:
    """`exit_choices`, such as "skip", end the prompt and leave the review pending."""

    def __init__(
        self,
        service: ReviewService,
        username: str,
        console: SafeConsole,
        reader: InputReader,
        exit_choices: Sequence[str] = ("quit",),
    ) -> None:
        self._service, self._username = service, username
        self._console, self._reader = console, reader
        self._exit_choices = exit_choices

    def prompt_for_decision(self, review: ReviewView, *, show_request: bool = True) -> Selection:
        """Return "decided", an exit choice, or "changed" if another process updated `review`."""
        detail = self._service.get_detail(review.id, viewer=self._username)
        print_review(self._console, detail, show_request=show_request)
        choices = [*_list_decision_choices(detail), "view all", *self._exit_choices]
        while selection := self._reader.read_choice(
            choices, lambda: has_review_changed(self._service, review)
        ):
            if selection.choice in self._exit_choices:
                return selection
            if selection.choice == "view all":
                print_conversation(self._console, detail)
                print_review(self._console, detail, full=True)
                continue
            try:
                updated_review = self._prompt_and_submit_selection(detail, selection)
            except AlreadyDecided:
                break
            except (InputError, NotPermitted) as error:
                # In a pipe, the next line is meant for whatever follows this review.
                if not self._reader.is_interactive:
                    raise
                self._console.print_wrapped((str(error), "bad"))
                continue
            if updated_review is not None:
                print_review_status(self._console, updated_review)
                return Selection("decided")
        print_review_status(self._console, self._service.get_review(review.id), "Meanwhile: ")
        return Selection("changed")

    def _prompt_and_submit_selection(
        self, detail: ReviewDetailView, selection: Selection
    ) -> ReviewView | None:
        """Return the updated review, or None if the user aborts or does not confirm."""
        review, (choice, text), read_field = detail.review, selection, self._reader.read_field
        if choice == "grant":
            return self._prompt_and_submit_grant(detail)
        args, answer, reason = None, None, ""
        try:
            if choice == "edit":
                if changes := split_changes(text):
                    args = build_edited_arguments(detail, changes)
                else:
                    args = prompt_for_arguments(detail, read_field)
                if args == review.args:
                    raise InputError("nothing was changed; to run the call as it is, approve it")
            elif choice == "answer":
                answer = parse_answer(text or read_field("answer"))
            elif choice in ("reject", "pass up"):
                reason = text or read_field("reason (optional)")
            elif choice == "done":
                reason = read_field("its result (optional)")
        except KeyboardInterrupt:
            return None
        call = format_call(review.tool, review.args if args is None else args, 160)
        is_left_unknown = (choice, review.kind) == ("reject", "outcome")
        verb = "Leave unknown" if is_left_unknown else choice.capitalize()
        if not self._reader.read_confirmation(f"{verb}: {call}?"):
            return None
        if choice == "pass up":
            return self._service.pass_up(review.id, by=self._username, reason=reason)
        action: Any = _ACTION_BY_CHOICE.get(choice, choice)
        decision = Decision(action, self._username, reason, args, review.digest, answer)
        return self._service.decide(review.id, decision)

    def _prompt_and_submit_grant(self, detail: ReviewDetailView) -> ReviewView | None:
        review, service = detail.review, self._service
        assert detail.grant_offer is not None
        decision = prompt_for_grant(
            Decision("approve", self._username, digest=review.digest),
            detail.grant_offer,
            self._console,
            self._reader,
            lambda: has_review_changed(service, review),
        )
        if decision is None:
            return None
        call = format_call(review.tool, review.args, 160)
        question = f"Approve and remember ({decision.scope}, {decision.remember}): {call}?"
        if not self._reader.read_confirmation(question):
            return None
        decided = service.decide(review.id, decision)
        grant = Grants(service.queue.store).find_review_grant(decided)
        self._console.print_wrapped((describe_remembered_approval(grant), "dim"))
        return decided


def _list_decision_choices(detail: ReviewDetailView) -> list[str]:
    review, offer = detail.review, detail.grant_offer
    if review.kind == "outcome":
        return ["done", "try again", "reject"]
    choices = ["answer"] if review.kind == "question" else ["approve", "edit"]
    choices += ["reject", "pass up"] if review.route == "ask" else ["reject"]
    return [*choices, "grant"] if offer and offer.audiences else choices
