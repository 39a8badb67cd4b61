"""Prints a run's events as they arrive: the reply block by block, and one line for each call."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import build_text, format_call, format_probability, truncate_line
from sayso.cli.terminal.markdown import render_markdown, split_last_block
from sayso.gate.events import Answered, Event, Judged, Token

_MAX_RESULT_LENGTH = 200
_IDLE_NOTICE_SECONDS = 5
_RENDER_INTERVAL_SECONDS = 0.125


class EventPrinter:
    """On a terminal, a reply is rendered from Markdown. In a pipe, it is printed as written."""

    def __init__(self, console: SafeConsole) -> None:
        self._console, self._spinner = console, Spinner("dots", style="dim")
        self._message_id: str | None = None
        # `_open_text` is the end of `_streamed_text` that only the live preview shows so far.
        self._streamed_text = self._open_text = ""
        self._is_streaming = False
        self._last_event_at = self._last_split_at = 0.0

    @contextmanager
    def show_progress_during_run(self) -> Iterator[None]:
        """Wrap one run of the graph. A terminal shows the unfinished block and a spinner."""
        self._streamed_text, self._last_event_at = "", time.monotonic()
        live = Live(
            console=self._console.rich_console,
            get_renderable=self._build_preview,
            refresh_per_second=1 / _RENDER_INTERVAL_SECONDS,
            transient=True,
        )
        if self._console.is_terminal:
            live.start()
        try:
            yield
        finally:
            self._finish_reply()
            live.stop()

    def print_event(self, event: Event) -> None:
        self._last_event_at = time.monotonic()
        if isinstance(event, Token):
            self._print_token(event)
            return
        self._finish_reply()
        self._streamed_text = ""
        if isinstance(event, Judged):
            self._print_act_or_block_verdict(event)
        else:
            self._print_tool_result(event)

    def print_reply_unless_streamed(self, text: str) -> None:
        """Print a turn's reply, unless it has just been streamed."""
        if not text.strip():
            self._console.print_wrapped(("The model's reply was empty.", "dim"))
        elif text != self._streamed_text:
            self._print_token(Token(text, None))
            self._finish_reply()

    def _print_token(self, token: Token) -> None:
        if self._is_streaming and token.message != self._message_id:
            self._finish_reply()
            self._console.print_wrapped(("The reply broke off.", "dim"))
            self._streamed_text = ""
        self._message_id, self._is_streaming = token.message, True
        self._streamed_text += token.text
        if not self._console.is_terminal:
            self._console.print_line(token.text, end="")
            return
        self._open_text += token.text
        if time.monotonic() - self._last_split_at >= _RENDER_INTERVAL_SECONDS:
            closed_text, self._open_text = split_last_block(self._open_text)
            self._print_markdown(closed_text, end="\n\n")
            self._last_split_at = time.monotonic()

    def _finish_reply(self) -> None:
        text, self._open_text = self._open_text, ""
        if self._console.is_terminal:
            self._print_markdown(text, end="\n")
        elif self._is_streaming and not self._streamed_text.endswith("\n"):
            self._console.print_line()
        self._is_streaming = False

    def _print_markdown(self, text: str, end: str) -> None:
        if lines := render_markdown(self._console, text):
            self._console.print_line(build_text("\n").join(lines), end=end)

    def _build_preview(self) -> RenderableType:
        idle_seconds = time.monotonic() - self._last_event_at
        notice = f"No output for {idle_seconds:.0f} s. " * (idle_seconds >= _IDLE_NOTICE_SECONDS)
        self._spinner.update(text=build_text((f"{notice}Ctrl-C stops.", "dim")))
        # A preview that is taller than the screen could not be erased.
        line_count = max(1, self._console.rich_console.height - 2)
        return Group(*render_markdown(self._console, self._open_text)[-line_count:], self._spinner)

    def _print_act_or_block_verdict(self, event: Judged) -> None:
        """Print an acted or blocked call. The other routes are printed as reviews."""
        verdict = event.verdict
        if verdict.route not in ("act", "block"):
            return
        if verdict.route == "block":
            note = "not run"
        elif verdict.grant:
            note = f"allowed by grant {verdict.grant}"
        elif verdict.ruled:
            note = "allowed by a rule"
        else:
            note = f"p_allow {format_probability(verdict.p_allow)}"
        call = format_call(event.tool, event.args, 160)
        self._console.print_wrapped(call, (f"  {note}", "dim"), prefix=("● ", verdict.route))

    def _print_tool_result(self, event: Answered) -> None:
        line = f"  ↳ {event.tool}: {truncate_line(event.text, _MAX_RESULT_LENGTH)}"
        self._console.print_truncated((line, "bad" if event.state == "failed" else "dim"))
