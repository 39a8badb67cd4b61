"""Reads messages and review answers, from a terminal or from the lines of a pipe."""

import asyncio
import io
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, Protocol

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.key_binding.bindings.cpr import load_cpr_bindings
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output

from sayso.cli.options import is_stdin_terminal
from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import truncate_line
from sayso.guard import InputError, escape_control_characters

_POLL_SECONDS = 0.25
_TYPEAHEAD_IDLE_SECONDS = 0.15
_CTRL_X, _CTRL_Y = "\x18", "\x19"
_CHOICE_ALIASES = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}

type Predicate = Callable[[], bool]


class Selection(NamedTuple):
    """One of a prompt's choices, and the text that followed it on the line."""

    choice: str
    text: str = ""


class InputReader(Protocol):
    """Each method raises `EOFError` at the end of input, and `KeyboardInterrupt` on Ctrl-C."""

    is_interactive: bool

    def read_message(self) -> str:
        """Read the user's next chat message."""

    def read_field(self, label: str, default: str = "") -> str:
        """Read one line of text, prefilled with `default`."""

    def read_choice(self, choices: Sequence[str], is_obsolete: Predicate) -> Selection | None:
        """Read one of `choices`. Return None as soon as `is_obsolete()` is true."""

    def read_confirmation(self, question: str) -> bool:
        """Return whether to record the last choice, which may have been part of other text."""

    def wait_until(self, is_done: Predicate, *, cancellable: bool = False) -> Selection | None:
        """Block until `is_done()` and return None, or return the user's "cancel" or "message"."""


def create_input_reader(console: SafeConsole) -> InputReader:
    return TerminalReader() if is_stdin_terminal() else PipeReader(console)


def parse_selection(line: str, choices: Sequence[str]) -> Selection | None:
    """Match `line` to a choice by name or first letter. Return None if none matches.

    Only "reject", "edit" and the whole words "answer" and "message" accept trailing text, so
    that "a moment please" does not approve.
    """
    first_word, text, *_ = [*line.split(maxsplit=1), "", ""]
    first_word = first_word.lower().rstrip(":,")
    if "answer" not in choices:
        first_word = _CHOICE_ALIASES.get(first_word, first_word)
    if first_word in ("answer", "message") and first_word in choices:
        return Selection(first_word, text.strip())
    normalized_line = " ".join(line.lower().split())
    for choice in choices:
        if normalized_line == choice:
            return Selection(choice)
        if first_word in (choice, choice[0]) and (not text or choice in ("reject", "edit")):
            return Selection(choice, text.strip())
    return None


class TerminalReader:
    """With `single_keys`, a choice's first letter selects it without Enter.

    Typed text can match a choice but cannot contain Ctrl-Y, so `read_confirmation` requires that
    key after stray input, or in every case with `always_confirm`.
    """

    is_interactive = True

    def __init__(self, *, single_keys: bool = False, always_confirm: bool = False) -> None:
        self._single_keys, self._always_confirm = single_keys, always_confirm
        self._has_stray_input = False
        self._draft = ""
        self._input, self._output = create_input(), create_output(always_prefer_tty=True)
        self._field_sessions: dict[str, PromptSession[str]] = {}
        bindings = KeyBindings()
        has_text = Condition(lambda: bool(get_app().current_buffer.text))
        bindings.add("c-c", filter=has_text)(lambda event: event.current_buffer.reset())
        bindings.add("escape", "enter")(lambda event: event.current_buffer.newline())
        self._chat_session = self._create_session(key_bindings=bindings, prompt_continuation="  ")

    def read_message(self) -> str:
        draft, self._draft = self._draft, ""
        return self._chat_session.prompt([("", "\n"), ("bold", "> ")], default=draft)

    def read_field(self, label: str, default: str = "") -> str:
        # Each label has its own session, and so its own history for the up arrow.
        if label not in self._field_sessions:
            self._field_sessions[label] = self._create_session()
        prompt = f"  {escape_control_characters(label, exempt='')}: "
        return self._field_sessions[label].prompt(prompt, default=default)

    def read_choice(self, choices: Sequence[str], is_obsolete: Predicate) -> Selection | None:
        # If `typeahead` ends in the middle of a line, the next keys may be the rest of that line.
        typeahead = self._save_typeahead()
        self._has_stray_input = bool(typeahead) and not typeahead.endswith(("\r", "\n"))
        menu = _build_menu(choices, self._output.get_size().columns)
        letters = [choice[0] for choice in choices]
        bindings = _create_letter_bindings(letters) if self._single_keys else None
        session, prompt = self._create_session(erase_when_done=True, key_bindings=bindings), menu
        while (line := self._prompt_until(session, prompt, is_obsolete)) is not None:
            if selection := parse_selection(line, choices):
                self._has_stray_input |= "\n" in line
                return selection
            self._has_stray_input = True
            self._chat_session.history.append_string(line)
            prompt = [("ansired", "Type one of these letters, then Enter.\n"), *menu]
        return None

    def read_confirmation(self, question: str) -> bool:
        # Keys that arrive immediately after the choice are the rest of a paste.
        if not (self._always_confirm or self._has_stray_input or self._discard_typeahead()):
            return True
        bindings = KeyBindings()
        for key in ("<any>", "<bracketed-paste>", "enter", "c-c", "c-y"):
            bindings.add(key, eager=True)(lambda event: event.app.exit(result=event.data))
        # The terminal's cursor position report also matches "<any>", but is not a key press.
        for binding in load_cpr_bindings().bindings:
            bindings.add(*binding.keys, eager=True)(binding.handler)
        prompt: StyleAndTextTuples = [
            ("bold", f"{escape_control_characters(question, exempt='')}\n"),
            ("bold ansicyan", "Ctrl-Y"),
            ("", " confirms; any other key goes back. "),
        ]
        session = self._create_session(erase_when_done=True, key_bindings=bindings)
        return session.prompt(prompt) == _CTRL_Y

    def wait_until(self, is_done: Predicate, *, cancellable: bool = False) -> Selection | None:
        # A line that was entered before the escalation appeared must not withdraw it.
        self._save_typeahead()
        prompt: StyleAndTextTuples = [("ansimagenta", "Waiting for a reviewer… ")]
        bindings = KeyBindings()
        bindings.add("enter", filter=Condition(lambda: not get_app().current_buffer.text.strip()))(
            lambda event: None
        )
        if cancellable:
            prompt += [("bold ansicyan", "Ctrl-X"), ("", " withdraws the request.")]
            bindings.add("c-x", eager=True)(lambda event: event.app.exit(result=_CTRL_X))
        prompt += [("", "\nA new message replaces it.\n"), ("bold", "> ")]
        session = self._create_session(
            erase_when_done=True, key_bindings=bindings, history=self._chat_session.history
        )
        draft, self._draft = self._draft, ""
        line = self._prompt_until(session, prompt, is_done, draft)
        if line is not None and line != _CTRL_X:
            return Selection("message", line.strip())
        self._draft = session.default_buffer.text
        return None if line is None else Selection("cancel")

    def _prompt_until(
        self,
        session: PromptSession[str],
        prompt: StyleAndTextTuples,
        predicate: Predicate,
        default: str = "",
    ) -> str | None:
        """Return the entered line, or None if `predicate()` becomes true first."""

        async def poll_predicate() -> None:
            try:
                while not await asyncio.to_thread(predicate):
                    await asyncio.sleep(_POLL_SECONDS)
            except Exception as error:
                session.app.exit(exception=error)
            else:
                if not session.app.is_done:
                    session.app.exit(exception=_PromptObsolete)

        def start_polling() -> None:
            session.app.create_background_task(poll_predicate())

        try:
            return session.prompt(prompt, default=default, pre_run=start_polling)
        except _PromptObsolete:
            return None

    def _save_typeahead(self) -> str:
        """Move early input to the chat's history, or if unfinished to its draft, and return it."""
        typeahead = self._discard_typeahead()
        *lines, unfinished_line = re.split("[\r\n]", typeahead)
        for line in filter(str.strip, lines):
            self._chat_session.history.append_string(line)
        self._draft += unfinished_line if unfinished_line.isprintable() else ""
        return typeahead

    def _discard_typeahead(self) -> str:
        """Discard and return the input that was typed, pasted or repeated before a prompt."""
        key_presses = get_typeahead(self._input)
        with self._input.raw_mode():
            while True:
                time.sleep(_TYPEAHEAD_IDLE_SECONDS)
                if not (new_presses := self._input.read_keys() + self._input.flush_keys()):
                    return "".join(p.data for p in key_presses if p.key != Keys.CPRResponse)
                key_presses += new_presses

    def _create_session(self, **options: Any) -> PromptSession[str]:
        return PromptSession(input=self._input, output=self._output, **options)


class PipeReader:
    """Each line is a message, or the answer to the preceding review."""

    is_interactive = False

    def __init__(self, console: SafeConsole) -> None:
        self._console = console
        self._next_line: Future[str] | None = None
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)

    def read_message(self) -> str:
        while not (line := self._consume_line()).strip():
            pass
        self._console.print_line()
        self._console.print_wrapped(line, prefix=("> ", "bold"))
        return line

    def read_field(self, label: str, default: str = "") -> str:
        return default

    def read_choice(self, choices: Sequence[str], is_obsolete: Predicate) -> Selection | None:
        self._console.print_line(f"{', '.join(choices)}?")
        line = ""
        while not line.strip():
            while not wait([self._peek_line()], _POLL_SECONDS).done:
                if is_obsolete():
                    return None
            line = self._consume_line()
        if (selection := parse_selection(line, choices)) is None:
            raise InputError(
                f'"{truncate_line(line, 60)}" does not answer the review, so it was not sent and '
                f"the review is still pending; answer with one of {', '.join(choices)}"
            )
        return selection

    def read_confirmation(self, question: str) -> bool:
        return True

    def wait_until(self, is_done: Predicate, *, cancellable: bool = False) -> Selection | None:
        while not is_done():
            if self._peek_line().done() and not self._peek_line().result():
                raise EOFError
            time.sleep(_POLL_SECONDS)
        return None

    def _peek_line(self) -> Future[str]:
        """Read the next line in a thread, so that an idle pipe does not block polling."""
        if self._next_line is None:
            self._next_line = Future()
            threading.Thread(target=_read_stdin_line, args=(self._next_line,), daemon=True).start()
        return self._next_line

    def _consume_line(self) -> str:
        if not (line := self._peek_line().result()):
            raise EOFError
        self._next_line = None
        return line.rstrip("\r\n")


class _PromptObsolete(Exception):
    """Ends a prompt whose predicate has become true."""


def _build_menu(choices: Sequence[str], width: int) -> StyleAndTextTuples:
    """Return the prompt that lists `choices`, in lines of at most `width` columns."""
    menu: StyleAndTextTuples = []
    column = 0
    for choice in choices:
        letter, rest = f"[{choice[0]}]", f"{choice[1:]}  "
        if column + len(letter + rest) >= width:
            menu, column = [*menu, ("", "\n")], 0
        menu += [("bold ansicyan", letter), ("", rest)]
        column += len(letter + rest)
    return [*menu, ("bold", "> ")]


def _create_letter_bindings(letters: Sequence[str]) -> KeyBindings:
    """Bind each of `letters` to end the prompt, and ignore all other typed or pasted input."""
    bindings = KeyBindings()

    def handle_key(event: KeyPressEvent) -> None:
        if event.data in letters:
            event.app.exit(result=event.data)

    for key in ("<any>", "<bracketed-paste>", "enter"):
        bindings.add(key)(handle_key if key == "<any>" else lambda event: None)
    return bindings


def _read_stdin_line(future: Future[str]) -> None:
    try:
        future.set_result(sys.stdin.readline() if sys.stdin else "")
    except UnicodeDecodeError:
        future.set_exception(InputError("standard input is not UTF-8 text; save it as UTF-8"))
    except OSError:
        future.set_result("")
