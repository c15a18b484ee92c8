"""What a command takes from standard input: a secret, or a text that was left out."""

import os
import select
import stat
import sys
from collections.abc import Sequence
from typing import BinaryIO

import click

from greenroom.errors import ConfigError

_MOST_BYTES = 10 << 20
_WAIT_S = 3


def words_or_piped(words: Sequence[str]) -> str:
    """Returns the arguments as one text or, with none or just `-`, what is piped in."""
    text = " ".join(words)
    return _piped() if text in ("", "-") and not sys.stdin.isatty() else text


def read_hidden(prompt: str) -> str:
    """Reads a secret from the terminal, unseen, or else from standard input, never `argv`."""
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, err=True)).strip()
    if value := _piped().strip():
        return value
    raise ConfigError(f"{prompt}: standard input is empty. Pipe it in, or run this in a terminal.")


def piped_prompt(*, required: bool) -> str:
    """Returns what is piped in to a one-shot run, and says so when it has to wait for that."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([0], [], [], _WAIT_S)[0]:
        # Editors and job runners hand over a socket that nobody will write to or close.
        if not required and stat.S_ISSOCK(os.fstat(0).st_mode):
            return ""
        click.echo("Waiting for piped input. If there is none, add </dev/null.", err=True)
    # A reader of its own, as Python cannot exit while a thread waits in that of `sys.stdin`.
    with open(0, "rb", closefd=False) as pipe:
        return _read(pipe).strip("\r\n")


def _piped() -> str:
    return _read(sys.stdin.buffer)


def _read(pipe: BinaryIO) -> str:
    if len(data := pipe.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise ConfigError("the piped input is over 10 MiB. Save it to a file and name the file.")
    return data.decode("utf-8-sig", errors="replace")
