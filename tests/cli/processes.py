"""Runs `sayso` as a subprocess."""

import os
import re
import select
import subprocess
import sys
import time
from contextlib import suppress

import pytest

_MAIN = "from sayso.cli.main import main; main()"
_SET_CONTROLLING_TERMINAL = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY); "
_CURSOR_REQUEST, _CURSOR_REPORT = b"\x1b[6n", "\x1b[1;1R"
_TIMEOUT_SECONDS = 120

SAYSO_COMMAND = [sys.executable, "-c", _MAIN]


class TerminalProcess:
    """A `sayso` process on a pseudo-terminal.

    With `reports_cursor`, it answers cursor position requests, as a terminal emulator does.
    """

    def __init__(self, arguments, *, reports_cursor=False):
        no_cpr = "0" if reports_cursor else "1"
        self._master_fd, slave_fd = os.openpty()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SET_CONTROLLING_TERMINAL + _MAIN, *arguments],
            stdin=slave_fd,
            stdout=slave_fd,
            stderr=slave_fd,
            start_new_session=True,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "100", "PROMPT_TOOLKIT_NO_CPR": no_cpr},
        )
        os.close(slave_fd)
        self._raw_output, self._match_offset = b"", 0

    @property
    def output(self):
        """All output so far, without escape sequences."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self._raw_output.decode(errors="ignore"))

    def expect_text(self, expected):
        """Read until `expected` appears after the previous match."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while (index := self.output.find(expected, self._match_offset)) < 0:
            assert time.monotonic() < deadline, self.output
            if select.select([self._master_fd], [], [], 0.1)[0]:
                try:
                    self._read_chunk()
                except OSError:
                    pytest.fail(f"the process exited before printing {expected!r}:\n{self.output}")
        self._match_offset = index + len(expected)
        return self

    def send_keys(self, keys):
        os.write(self._master_fd, keys.encode())
        return self

    def wait_for_exit(self):
        """Read the remaining output, and return the exit code."""
        with suppress(OSError):
            while select.select([self._master_fd], [], [], _TIMEOUT_SECONDS)[0]:
                if not self._read_chunk():
                    break
        return self._process.wait(10)

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._master_fd)

    def _read_chunk(self):
        request_count = self._raw_output.count(_CURSOR_REQUEST)
        self._raw_output += (chunk := os.read(self._master_fd, 65536))
        for _ in range(self._raw_output.count(_CURSOR_REQUEST) - request_count):
            self.send_keys(_CURSOR_REPORT)
        return chunk
