"""Reads the transcripts that Claude Code and Codex keep on disk."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sayso.adapters.hooks._claude_code_transcript import ClaudeCodeParser
from sayso.adapters.hooks._codex_transcript import CodexParser
from sayso.adapters.hooks._entries import Entry, Outcome
from sayso.guard import InputError, Message, Run

log = logging.getLogger("sayso")

_DETECTION_LINE_COUNT = 20
_EARLIER_PROMPT_COUNT = 5


class TranscriptReader:
    """Reads a transcript that may still grow, and detects its host.

    Args:
        path: The file, which need not exist yet.
        root: The project's root. The default is the transcript's first working directory.

    Attributes:
        parser: The parser of the file's format, once a line has identified it.
        invalid_line_count: The number of lines that were skipped as malformed.
    """

    def __init__(self, path: Path, root: str | None = None) -> None:
        self.parser: ClaudeCodeParser | CodexParser | None = None
        self.invalid_line_count = 0
        self._path, self._root, self._offset = path, root, 0

    def iter_new_entries(self) -> Iterator[Entry]:
        """Iterate over the entries of the lines that were completed since the last call."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                try:
                    entries = self._parse_line(line) if line.strip() else []
                except ValueError, LookupError, TypeError, AttributeError, RecursionError:
                    if not line.endswith(b"\n"):
                        return
                    entries, self.invalid_line_count = [], self.invalid_line_count + 1
                self._offset += len(line)
                yield from entries

    def _parse_line(self, line: bytes) -> list[Entry]:
        record = json.loads(line)
        if self.parser is None and (parser_type := _detect_parser(record)):
            self.parser = parser_type(self._root)
        return list(self.parser.parse_line(record)) if self.parser else []


def find_transcripts(path: Path) -> list[Path]:
    """Find transcripts of Claude Code and Codex.

    Args:
        path: A file, or a directory to search at any depth.

    Returns:
        The transcripts. For a file of another format, the list is empty.

    Raises:
        InputError: `path` is a directory without any transcript.
    """
    # A pipe could not be read a second time.
    files = filter(Path.is_file, sorted(path.rglob("*.jsonl")) if path.is_dir() else [path])
    transcripts = list(filter(_is_transcript, files))
    if path.is_dir() and not transcripts:
        raise InputError(f"{path} is a directory with no transcript of Claude Code or Codex")
    return transcripts


def read_transcript_runs(path: Path) -> list[Run]:
    """Read a transcript as runs, labelled only with answers that a person is known to have given.

    Args:
        path: The transcript.

    Returns:
        One run for each turn that has a call, so that a transcript that has grown repeats its
        earlier runs unchanged. Their `group` is the thread that a hook gives the session.
    """
    reader = TranscriptReader(path)
    turns = list(_split_turns(reader.iter_new_entries()))
    if reader.invalid_line_count:
        log.warning("%s: skipped %d malformed line(s)", path, reader.invalid_line_count)
    if (parser := reader.parser) is None:
        return []
    group, prompts, runs = parser.host.get_thread_name(parser.session_id), list[Message](), []
    for turn in turns:
        messages = [
            entry if isinstance(entry, Message) else Message("tool", entry.text, (), entry.call_id)
            for entry in turn
        ]
        call_ids = [call.id for message in messages for call in message.calls]
        labels = {
            entry.call_id: entry.answer
            for entry in turn
            if isinstance(entry, Outcome)
            and entry.answer is not None
            and call_ids.count(entry.call_id) == 1
        }
        if call_ids:
            # A resumed or forked session copies earlier turns, whose call ids stay the same.
            run_id = f"{parser.host.name}/{call_ids[0]}"
            context = prompts[-_EARLIER_PROMPT_COUNT:]
            runs.append(Run(run_id, group, parser.model, (*context, *messages), labels))
        prompts += [message for message in messages if message.role == "user"]
    return runs


def _is_transcript(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        for line in islice(file, _DETECTION_LINE_COUNT):
            with suppress(ValueError, RecursionError):
                if _detect_parser(json.loads(line)):
                    return True
    return False


def _detect_parser(record: object) -> type[ClaudeCodeParser | CodexParser] | None:
    match record:
        case {"type": "session_meta", "payload": dict()}:
            return CodexParser
        case {"type": str(), "sessionId": str(), **others} if "messages" not in others:
            return ClaudeCodeParser
    return None


def _split_turns(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    turn: list[Entry] = []
    for entry in entries:
        if isinstance(entry, Message) and entry.role == "user":
            yield turn
            turn = []
        turn.append(entry)
    yield turn
