"""The interactive loop of `sayso chat`: sends messages, prints replies and handles reviews."""

import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.exceptions import ModelAuthenticationError

from sayso.agent import GuardedGraph
from sayso.agent.models import describe_model_error
from sayso.cli.options import get_login_name
from sayso.cli.terminal.chat_history import ThreadList, print_recent_steps
from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.event_printer import EventPrinter
from sayso.cli.terminal.formatting import format_command
from sayso.cli.terminal.input import create_input_reader
from sayso.cli.terminal.interrupt_handler import handle_interrupts
from sayso.cli.terminal.review_prompt import ReviewPrompt, has_review_changed, print_review_status
from sayso.cli.terminal.review_views import print_review
from sayso.gate import (
    AlreadyDecided,
    NotFound,
    NotPermitted,
    ReviewService,
    ReviewView,
    ThreadBusy,
    ThreadPaused,
    Turn,
    format_masked_error,
    is_same_user,
    mask_output,
)
from sayso.gate.events import Event, Token
from sayso.gate.thread_views import find_thread_state
from sayso.guard import InputError, SaysoError, format_count

_HELP_TEXT = (
    "Ctrl-C stops the agent. /retry continues after an error or a stop. /threads [TEXT] lists or "
    "searches your conversations, /open NUMBER opens one and /new starts one. Alt-Enter starts a "
    "new line. /quit or Ctrl-D exits."
)
_COMMAND_PATTERN = re.compile(r"/(threads|open)\s+(.*)|/([a-z?]+)", re.DOTALL)
# A cancelled turn cannot be resumed, so /retry starts a new one.
_CONTINUE_MESSAGE = "Continue."

type StartRun = Callable[..., Turn]


@dataclass(frozen=True, slots=True)
class ChatHints:
    """The parts of the printed hints that depend on the command line."""

    resume_command: Sequence[str]
    target_flags: Sequence[str]
    api_key_hint: str


def generate_thread_name() -> str:
    return f"chat-{secrets.token_hex(3)}"


class ChatSession:
    """`owner` owns the thread, and so may not decide its escalations."""

    def __init__(
        self, agent: GuardedGraph, thread: str, owner: str | None, hints: ChatHints
    ) -> None:
        self._agent, self._thread, self._owner, self._hints = agent, thread, owner, hints
        self._console, self._stderr = SafeConsole(), SafeConsole(stderr=True)
        self._reader = create_input_reader(self._console)
        self._username = owner or get_login_name()
        self._service = ReviewService(agent.queue)
        self._printer = EventPrinter(self._console)
        self._thread_list = ThreadList(agent.store, agent.config.agent, owner, self._console)
        # A command that was typed while a review was waiting.
        self._deferred_command = ""
        self._has_failed = False

    def run_chat_loop(self) -> int:
        """Chat until the user exits. Return 1 if a run failed with piped input, and otherwise 0."""
        self._check_thread_owner(self._thread)
        try:
            with suppress(EOFError):
                self._print_history_and_resume()
                while True:
                    text = self._deferred_command or self._reader.read_message().strip()
                    self._deferred_command = ""
                    if command := _COMMAND_PATTERN.fullmatch(text):
                        self._run_command(command[1] or command[3], command[2] or "")
                    elif text:
                        self._run_turn_through_reviews(partial(self._send_message, text))
        finally:
            self._print_resume_command()
        return int(self._has_failed and not self._reader.is_interactive)

    def _run_command(self, name: str, argument: str) -> None:
        match name:
            case "quit" | "exit":
                raise EOFError
            case "retry":
                self._retry_turn()
            case "threads" | "more" | "open" | "new":
                try:
                    self._run_thread_command(name, argument)
                except (InputError, NotFound, NotPermitted) as error:
                    # In a pipe, the next line is meant for the conversation that was not opened.
                    if not self._reader.is_interactive:
                        raise
                    self._stderr.print_wrapped((str(error), "bad"))
            case _:
                self._stderr.print_wrapped((_HELP_TEXT, "dim"))

    def _run_thread_command(self, name: str, argument: str) -> None:
        if name == "threads":
            self._thread_list.print_first_page(argument)
        elif name == "more":
            self._thread_list.print_next_page()
        else:
            is_new = name == "new"
            thread = (
                generate_thread_name() if is_new else self._thread_list.resolve_thread(argument)
            )
            self._check_thread_owner(thread)
            self._thread = thread
            self._stderr.print_wrapped((f"Now in {thread}.", "dim"))
            self._print_history_and_resume()

    def _check_thread_owner(self, thread: str) -> None:
        state = find_thread_state(self._agent.store, thread)
        if state and self._owner and not is_same_user(self._owner, state.owner):
            raise NotPermitted(f'thread "{thread}" is not {self._owner}\'s')

    def _print_history_and_resume(self) -> None:
        """If the thread exists, print its last messages and resume it if it is paused."""
        store = self._agent.store
        if (state := find_thread_state(store, self._thread)) is None:
            return
        has_reply = print_recent_steps(self._console, store, self._thread, state.step_count)
        if state.wake_at is not None or self._agent.queue.count(thread=self._thread):
            self._run_turn_through_reviews(self._resume_thread)
        elif not has_reply:
            self._stderr.print_wrapped(("The last turn did not finish. /retry resumes it.", "dim"))

    def _retry_turn(self) -> None:
        if (state := find_thread_state(self._agent.store, self._thread)) is None:
            return
        continue_turn = partial(self._send_message, _CONTINUE_MESSAGE)
        self._run_turn_through_reviews(continue_turn if state.cancelled_by else self._resume_thread)

    def _send_message(self, text: str, **options: Any) -> Turn:
        return self._agent.send(self._thread, text, user=self._owner, **options)

    def _resume_thread(self, **options: Any) -> Turn:
        return self._agent.resume(self._thread, **options)

    def _cancel_turn(self, **_: Any) -> Turn:
        return self._agent.cancel(self._thread, by=self._username)

    def _redirect_turn(self, text: str, **options: Any) -> Turn:
        self._cancel_turn()
        return self._send_message(text, **options)

    def _run_turn_through_reviews(self, start_run: StartRun | None) -> None:
        """Call `start_run`, then continue after each review until there is a reply or an error."""
        while start_run and (turn := self._run_printing_events_and_errors(start_run)):
            if turn.reply is not None:
                self._printer.print_reply_unless_streamed(
                    mask_output(self._agent.store, self._thread, turn.reply)
                )
            reviews = self._service.build_views(turn.pending)
            if review := next(filter(self._is_decided_in_chat, reviews), None):
                start_run = self._prompt_for_decision(review)
            else:
                start_run = self._wait_for_reviewer(reviews) if reviews else None

    def _is_decided_in_chat(self, review: ReviewView) -> bool:
        """True for an ask, and for a question or an unknown outcome that the user may decide."""
        if review.kind == "approval":
            return review.route == "ask"
        return self._service.get_detail(review.id, viewer=self._username).barred is None

    def _prompt_for_decision(self, review: ReviewView) -> StartRun | None:
        """Prompt for an answer to `review`, and return the run that follows."""
        # Stopping a turn does not settle an unknown outcome.
        exit_choices = ["quit"] if review.kind == "outcome" else ["message", "stop", "quit"]
        prompt = ReviewPrompt(
            self._service, self._username, self._console, self._reader, exit_choices
        )
        choice, text = prompt.prompt_for_decision(review, show_request=False)
        if choice == "quit":
            raise EOFError
        if choice == "stop":
            return self._cancel_turn
        if choice == "message":
            # The chat's own prompt offers the text that was typed before the ask appeared.
            return self._plan_redirect(text or self._reader.read_message().strip())
        return self._resume_thread

    def _wait_for_reviewer(self, reviews: Sequence[ReviewView]) -> StartRun | None:
        """Wait until one of `reviews` changes or the user acts, and return the run that follows."""
        service, console = self._service, self._console
        for review in reviews:
            print_review(console, service.get_detail(review.id), show_request=False)
        console.print_wrapped("The chat continues once a reviewer decides, in another terminal:")
        command = format_command("sayso", "review", "work", *self._hints.target_flags)
        console.print_line("  ", command)
        cancellable_reviews = [r for r in reviews if service.may_cancel(r.id, by=self._username)]
        selection = self._reader.wait_until(
            lambda: any(has_review_changed(service, review) for review in reviews),
            cancellable=bool(cancellable_reviews),
        )
        if selection and selection.choice == "message":
            console.print_wrapped(selection.text, prefix=("> ", "bold"))
            return self._plan_redirect(selection.text)
        for review in cancellable_reviews if selection else ():
            with suppress(AlreadyDecided):
                service.cancel(review.id, by=self._username)
        for review in reviews:
            if (current := service.get_review(review.id)).status != "pending":
                print_review_status(console, current)
        return self._resume_thread

    def _plan_redirect(self, text: str) -> StartRun | None:
        """Return the run that replaces the paused turn. A command leaves the turn paused."""
        if _COMMAND_PATTERN.fullmatch(text):
            self._deferred_command = text
            return None
        return partial(self._redirect_turn, text) if text else self._resume_thread

    def _run_printing_events_and_errors(self, start_run: StartRun) -> Turn | None:
        """Call `start_run`, printing its events. After a stop or an error, return None."""

        def print_event(event: Event) -> None:
            if not (control.is_interrupted and isinstance(event, Token)):
                self._printer.print_event(event)

        try:
            with (
                handle_interrupts(self._cancel_turn) as control,
                self._printer.show_progress_during_run(),
            ):
                turn = start_run(on_event=print_event)
            if not control.is_interrupted:
                return turn
            self._stderr.print_wrapped(("Stopped. Write a message, or /retry to continue.", "dim"))
        except ThreadPaused as error:
            self._stderr.print_wrapped((str(error), "bad"))
            return self._run_printing_events_and_errors(self._resume_thread)
        except Exception as error:
            message = self._describe_error(error)
            message = format_masked_error(self._agent.store, self._thread, error, message)
            self._has_failed = True
            self._stderr.print_line((message.strip(), "bad"))
        return None

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, SaysoError):
            return f"{error}, with /retry." if isinstance(error, ThreadBusy) else str(error)
        description = describe_model_error(error).rstrip(".")
        if isinstance(error, ModelAuthenticationError):
            return f"{description}. {self._hints.api_key_hint}"
        return f"{description}. The conversation is kept; /retry continues it."

    def _print_resume_command(self) -> None:
        if find_thread_state(self._agent.store, self._thread) is None:
            return
        review_count = self._agent.queue.count(thread=self._thread)
        note = f"It has {format_count(review_count, 'review')} waiting. " if review_count else ""
        self._stderr.print_wrapped((f"\nThe conversation is kept. {note}To resume it:", "dim"))
        command = format_command(*self._hints.resume_command, "--thread", self._thread)
        self._stderr.print_line("  ", command)
