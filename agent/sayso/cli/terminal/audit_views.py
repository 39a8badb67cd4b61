"""Renders the results of `sayso.audit` as text or JSON."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, Concatenate, TypedDict

from rich.text import Text

from sayso import audit
from sayso.audit import format_timestamp
from sayso.cli.output import print_json
from sayso.cli.terminal.console import COLUMN_GAP, SafeConsole
from sayso.cli.terminal.formatting import (
    TextPart,
    build_text,
    format_call,
    format_command,
    format_probability,
    truncate_line,
)
from sayso.guard import escape_control_characters, format_count

_MAX_TEXT_LENGTH = 300
_MAX_UNFOLDED_ROW_COUNT = 3
_PIPE_DIFF_COLUMN_WIDTH = 60


class ForkSummary(TypedDict):
    """The JSON output of `sayso audit fork` and `sayso audit resume`."""

    thread: str
    parent: str | None
    reply: str | None
    pending: list[dict[str, Any]]
    recorded_model: bool
    kept: bool
    diff: audit.Diff


def print_result[T, **P](
    as_json: bool,
    print_text: Callable[Concatenate[SafeConsole, T, P], None],
    result: T,
    *args: P.args,
    **kwargs: P.kwargs,
) -> None:
    """Print `result` as one line of JSON if `as_json`, and otherwise with `print_text`."""
    if as_json:
        print_json(result)
    else:
        print_text(SafeConsole(), result, *args, **kwargs)


def print_threads(console: SafeConsole, threads: Sequence[audit.ThreadInfo]) -> None:
    def describe_thread(thread: audit.ThreadInfo) -> str:
        if thread.erased_at:
            return "erased"
        return f"fork of {thread.parent}" if thread.parent else thread.owner or ""

    rows = [
        (
            format_timestamp(t.created_at),
            t.id,
            format_count(t.steps, "step"),
            t.source or "",
            describe_thread(t),
        )
        for t in threads
    ]
    console.print_table(rows)
    if not threads:
        console.print_line("No thread was found.")


def print_timeline(console: SafeConsole, timeline: audit.Timeline, *, full: bool) -> None:
    console.print_line((timeline.thread.id, "bold"), "  ", (timeline.summary, "dim"))
    for problem in timeline.problems:
        console.print_wrapped((f"Damaged: {problem}", "bad"))
    for note in timeline.notes:
        console.print_wrapped(note)
    step_width, previous_time = len(str(timeline.thread.steps)), None
    for entry in timeline.entries:
        entry_time = format_timestamp(entry.at)
        console.print_line(
            (f"{entry.step:>{step_width}}  ", "dim"),
            _format_entry_title(entry),
            ("" if entry_time == previous_time else f"  {entry_time}", "dim"),
        )
        previous_time = entry_time
        for line in _format_entry_body(entry, full=full):
            console.print_wrapped(line, prefix=" " * (step_width + 4))
    if timeline.forks:
        console.print_wrapped(("Forks: ", "dim"), ", ".join(timeline.forks))


def print_search_page(console: SafeConsole, page: audit.SearchPage) -> None:
    rows = [
        (
            format_timestamp(call.at),
            (call.call, "dim"),
            f"{call.thread}:{call.step}",
            (call.source or "", "dim"),
            (call.route, call.route),
            format_probability(call.p_allow),
            call.state
            + (f" ({call.decision}, {call.decided_by})" if call.decided_by else "")
            + (f", flagged by {call.flagged_by}" if call.flagged_by else ""),
            format_call(call.tool, call.args, _MAX_TEXT_LENGTH),
        )
        for call in page.calls
    ]
    console.print_table(rows)
    if page.next:
        console.print_line(("There are more: add ", "dim"), format_command("--after", page.next))
    elif not rows:
        console.print_line("No call matches.")


def print_policy(console: SafeConsole, policy: audit.PolicyText) -> None:
    console.print_line((f"Policy {policy.version}", "bold"))
    for title, lines in policy.sections.items():
        console.print_line((f"\n{title}", "dim"))
        for line in lines:
            console.print_wrapped(escape_control_characters(line, exempt=""), prefix="  ")


def print_replay(console: SafeConsole, replay: audit.Replay) -> None:
    style = "good" if replay.matches else "bad"
    console.print_wrapped((f"{replay.thread}: ", "bold"), (replay.summary, style))
    for problem in replay.problems:
        console.print_wrapped((str(problem), "bad"), prefix="  ")
    for note in replay.notes:
        console.print_wrapped((note, "dim"), prefix="  ")


def print_diff(console: SafeConsole, diff: audit.Diff, *, full: bool = False) -> None:
    for note in diff.notes:
        console.print_wrapped(note)
    if not diff.rows:
        console.print_line(f"{diff.left} and {diff.right} say the same.")
        return
    count = diff.difference_count
    summary = f"They agree for {format_count(diff.shared, 'step')}."
    console.print_line((f"{summary} {format_count(count, 'difference')}:", "dim"))
    left_title, right_title = ([build_text((name, "bold"))] for name in (diff.left, diff.right))
    rows = _align_diff_sides(console, left_title, " ", right_title)
    for number, section_rows in diff.list_sections():
        if number is not None:
            rows.append(((f"Difference {number:,} of {count:,}", "ask"), "", ""))
        elif len(section_rows) > _MAX_UNFOLDED_ROW_COUNT and not full:
            rows.append(((f"… {len(section_rows):,} equal steps", "dim"), ("=", "dim"), ""))
            continue
        for row in section_rows:
            marker = "=" if row.same else ">" if not row.left else "<" if not row.right else "|"
            left, right = (_format_diff_side(e, row.same, full=full) for e in (row.left, row.right))
            rows += _align_diff_sides(console, left, marker, right)
    console.print_table(rows)


def print_fork(console: SafeConsole, fork: ForkSummary) -> None:
    print_diff(console, fork["diff"])
    console.print_line()
    bundle_note = "" if fork["kept"] else " It is not kept, because a bundle never changes."
    console.print_wrapped(f"The fork is {fork['thread']}.{bundle_note}")
    if fork["recorded_model"]:
        note = "The model's turns are the recorded ones, whatever it was told. To see it react, use"
        console.print_wrapped((f"{note} --model.", "dim"))
    for review in fork["pending"]:
        call, route = format_call(review["tool"], review["args"], _MAX_TEXT_LENGTH), review["route"]
        console.print_wrapped("It waits on ", call, " (", (route, route), ").")
    if fork["pending"] and fork["kept"]:
        command = format_command("sayso", "audit", "resume", fork["thread"])
        console.print_line("Continue with ", command, " and --approve, --reject or --edit.")


def print_whatif(console: SafeConsole, result: audit.WhatIf) -> None:
    before, after = result.before, result.after
    console.print_line(
        f"{result.changed:,} of {format_count(result.calls, 'call')} would change route."
    )
    totals: list[tuple[str, float, float]] = [
        *((route, count, after.routes[route]) for route, count in before.routes.items()),
        ("reviews", before.reviews, after.reviews),
        ("known wrong acts", before.wrong_acts, after.wrong_acts),
        ("acts with no label", before.unknown, after.unknown),
        ("cost, at least", round(before.cost, 1), round(after.cost, 1)),
    ]
    header = ("", ("as it was", "dim"), ("what if", "dim"))
    total_rows = [(name, f"{old:,}", f"{new:,}") for name, old, new in totals]
    console.print_table([header, *total_rows], right_aligned_columns=(1, 2))
    if result.changed:
        console.print_line()
        transitions = ", ".join(f"{count:,} {name}" for name, count in result.moves.items())
        console.print_wrapped(f"{transitions}.")
        console.print_wrapped(
            f"{result.unlabelled:,} of these have no label, so their outcome is unknown."
        )
    labels = {True: ("allowed", ""), False: ("refused", "bad"), None: ("no label", "dim")}
    change_rows = [
        (
            f"{change.thread}:{change.step}",
            change.tool,
            format_probability(change.p_allow),
            build_text((change.before, change.before), " -> ", (change.after, change.after)),
            labels[change.allowed],
        )
        for change in result.changes
    ]
    console.print_table(change_rows)
    for note in result.notes:
        console.print_wrapped((note, "dim"))


def print_seal(console: SafeConsole, seal: audit.Seal) -> None:
    console.print_line(seal.digest)
    if console.is_terminal:
        hint = "Keep it outside the store, and check it with `verify --head`."
        console.print_wrapped((hint, "dim"))


def print_verification(console: SafeConsole, verification: audit.Verification) -> None:
    for problem in verification.problems:
        console.print_wrapped((str(problem), "bad"))
    console.print_line((verification.summary, "good" if verification.ok else "bad"))
    for note in verification.notes:
        console.print_line((note, "dim"))


def print_export(console: SafeConsole, export: dict[str, Any]) -> None:
    console.print_line(f"Wrote {export['file']}.")
    if "head" in export:
        flags = "--bundle", export["file"], "--head", export["head"]
        console.print_line("Check it with ", format_command("sayso", "audit", "verify", *flags))


def print_erasure(console: SafeConsole, erasure: audit.Erasure) -> None:
    console.print_wrapped(
        f"Erased {format_count(erasure.records, 'record')} of {', '.join(erasure.threads)}, and "
        f"precedents in {format_count(erasure.amended, 'verdict')} of other threads."
    )


def _format_entry_title(entry: audit.TimelineEntry) -> Text:
    verdict = getattr(entry.record, "verdict", None)
    default_style = "" if entry.kind in ("effect", "review") else "bold"
    style = "bad" if entry.damage else verdict.route if verdict else default_style
    return build_text((escape_control_characters(entry.title, exempt=""), style))


def _format_entry_body(entry: audit.TimelineEntry, *, full: bool) -> list[Text]:
    lines = [(entry.text, ""), *((detail, "dim") for detail in entry.details)]
    return [
        build_text((text if full else truncate_line(text, _MAX_TEXT_LENGTH), style))
        for text, style in lines
        if text
    ]


def _format_diff_side(
    entry: audit.TimelineEntry | None, is_unchanged: bool, *, full: bool
) -> list[Text]:
    if entry is None:
        return []
    if is_unchanged:
        return [build_text((f"{entry.step} {_format_entry_title(entry).plain}", "dim"))]
    if entry.kind == "verdict":
        entry = entry.model_copy(update={"details": entry.details[:1]})
    title = build_text((f"{entry.step} ", "dim"), _format_entry_title(entry))
    time = build_text((format_timestamp(entry.at), "dim"))
    return [title, time, *_format_entry_body(entry, full=full)]


def _align_diff_sides(
    console: SafeConsole, left: list[Text], marker: str, right: list[Text]
) -> list[tuple[TextPart, ...]]:
    """Wrap `left` and `right` to half the width, and pair their lines into table rows."""
    terminal_column_width = max(20, (console.width - len(marker)) // 2 - COLUMN_GAP)
    width = terminal_column_width if console.is_terminal else _PIPE_DIFF_COLUMN_WIDTH

    def wrap_side(texts: list[Text]) -> list[Text]:
        lines = (
            line
            for text in texts
            for line in text.wrap(console.rich_console, width - 2, overflow="fold")
        )
        return [build_text("  " if index else "", line) for index, line in enumerate(lines)]

    pairs = zip_longest(wrap_side(left), wrap_side(right), fillvalue=Text())
    return [(left_line, (marker, "dim"), right_line) for left_line, right_line in pairs]
