"""The installed command in a pseudo-terminal, with an emulator to read its screen."""

import os
from contextlib import suppress

import pexpect
import pyte

from tests.support.command import EXECUTABLE, wait_until
from tests.support.quick import starts


def pasted(text):
    """Puts a terminal's marks of a paste around a text."""
    return f"\x1b[200~{text}\x1b[201~"


class PtyScreen:
    def __init__(self, cwd, *args, size=(80, 24), env=None):
        starts("the installed command")
        columns, rows = size
        self.process = pexpect.spawn(
            str(EXECUTABLE),
            list(args),
            cwd=cwd,
            env={**os.environ, "TERM": "xterm-256color", **(env or {})},
            dimensions=(rows, columns),
        )
        self.process.delaybeforesend = None
        self.output = b""
        self._screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self._screen)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.close(force=True)

    def read(self):
        """What has been written since the last call. It does not wait."""
        data = b""
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                data += self.process.read_nonblocking(1 << 16, timeout=0)
        return data

    @property
    def text(self):
        data = self.read()
        self.output += data
        self._stream.feed(data)
        return "\n".join(self._screen.display)

    def send(self, keys):
        self.process.send(keys)

    def sees(self, *texts):
        try:
            wait_until(lambda: all(map(self.text.__contains__, texts)))
        except AssertionError:
            raise AssertionError(f"{texts} never showed. The screen:\n{self.text}") from None

    def exit_status(self):
        wait_until(lambda: self.text and not self.process.isalive())
        assert "Traceback" not in self.text, self.text
        return self.process.exitstatus
