"""Lists a user's conversations, and prints the end of one."""

import time

from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import format_call, format_duration, truncate_line
from sayso.gate import NotFound, Store
from sayso.gate.records import MessageRecord, VerdictRecord
from sayso.gate.thread_views import (
    ThreadSummary,
    find_thread_state,
    list_user_threads,
    read_flagger_by_call,
    read_masked_steps,
)

_PAGE_SIZE = 20
_HISTORY_ENTRY_COUNT = 10
_HISTORY_STEP_COUNT = 200


class ThreadList:
    """Pages through the threads of `owner` and `agent`. Rows are numbered across pages."""

    def __init__(self, store: Store, agent: str, owner: str | None, console: SafeConsole) -> None:
        self._store, self._agent, self._owner, self._console = store, agent, owner, console
        self._search = ""
        self._listed: list[ThreadSummary] = []

    def print_first_page(self, search: str) -> None:
        self._search, self._listed = search, []
        self.print_next_page()

    def print_next_page(self) -> None:
        after = self._listed[-1].cursor if self._listed else None
        threads = list_user_threads(
            self._store,
            self._owner,
            _PAGE_SIZE + 1,
            search=self._search,
            after=after,
            agent=self._agent,
        )
        rows = [
            (
                (str(number), "bold"),
                (f"{format_duration(time.time() - summary.active_at)} ago", "dim"),
                (summary.thread, "dim"),
                ("waiting" if summary.waiting else "", "ask"),
                summary.title,
            )
            for number, summary in enumerate(threads[:_PAGE_SIZE], len(self._listed) + 1)
        ]
        self._listed += threads[:_PAGE_SIZE]
        self._console.print_table(rows, right_aligned_columns=(0, 1))
        if threads:
            hint = "/open NUMBER opens one." + " /more lists older ones." * (
                len(threads) > _PAGE_SIZE
            )
        else:
            hint = "There are no more conversations." if after else "No conversation was found."
        self._console.print_wrapped((hint, "dim"))

    def resolve_thread(self, reference: str) -> str:
        """Return the name of the thread with the row number or the name `reference`."""
        thread_by_number = {str(n): summary.thread for n, summary in enumerate(self._listed, 1)}
        thread = thread_by_number.get(reference, reference)
        if not thread or find_thread_state(self._store, thread) is None:
            raise NotFound(f'There is no conversation "{reference}". /threads lists them.')
        return thread


def print_recent_steps(console: SafeConsole, store: Store, thread: str, step_count: int) -> bool:
    """Print the last messages and calls of `thread`. Return whether its last turn has a reply."""
    steps = read_masked_steps(store, thread, max(1, step_count - _HISTORY_STEP_COUNT))
    flagger_by_call = read_flagger_by_call(store, thread)
    entries: list[tuple[str, str, str | None]] = []
    last_role = "assistant"
    for record in (step.record for step in steps):
        if isinstance(record, VerdictRecord):
            call = format_call(record.tool, record.args, 160)
            entries.append(("● ", call, flagger_by_call.get(record.call)))
        elif isinstance(record, MessageRecord):
            last_role = record.role
            if record.text and record.role in ("user", "assistant"):
                prefix = "> " if record.role == "user" else ""
                entries.append((prefix, truncate_line(record.text, 400), None))
    for prefix, text, flagger in entries[-_HISTORY_ENTRY_COUNT:]:
        mark = f"  flagged as wrong by {flagger}" if flagger else ""
        console.print_wrapped((text, "dim"), (mark, "bad"), prefix=(prefix, "dim"))
    return last_role == "assistant"
