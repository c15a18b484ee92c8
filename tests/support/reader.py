"""A reader of the manual, who saves a page's files and types its commands into a shell."""

import os
import re
import shlex
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support import forks
from tests.support.command import EXECUTABLE, wait_until
from tests.support.manual import page
from tests.support.quick import starts

# What a reader has in place of the examples' own model servers.
MODEL_ADDRESSES = ("http://localhost:8080/v1", "http://localhost:4000/v1")

_ID = r"\b(?:[a-z]+_[0-9a-f]{24}|gr_[\w-]{20,}|[0-9a-f]{12})(?![\w-])"
_VARYING = re.compile(
    r"""\d{4}-\d\d-\d\d\ \d\d:\d\d           # a time
    | \b\d+(?:\.\d+)?\ m?s\b                 # a duration
    | \([\d.]+%\ to\ [\d.]+%\)\ of\ \d+      # how many users chance has put on a canary""",
    re.VERBOSE,
)


class Reader:
    """`swaps` maps what a page says to what this reader has instead, such as an address."""

    def __init__(self, folder, model_server):
        self.folder = folder
        self.env = {}
        self.swaps = dict.fromkeys(MODEL_ADDRESSES, model_server.url)
        self.terminals = {}  # for each command that was left running, the file with its output
        self._stack = ExitStack()

    def __enter__(self):
        self._scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        return self

    def __exit__(self, *error):
        self._stack.close()

    def steps(self, name, section):
        """Saves the section's files, and returns its commands."""
        blocks = [block for block in page(name).blocks if block.section == section]
        for block in blocks:
            if block.file:
                self._save(block)
        commands = [command for block in blocks for command in block.commands]
        assert commands, f"{name} has no commands under {section!r}"
        return commands

    def type(self, command, answer=""):
        """`answer` goes to a command that asks for something."""
        done = self._run(command, answer, stderr=subprocess.PIPE)
        assert done.returncode == 0, f"$ {command}\n{done.stdout}{done.stderr}"
        return done

    def follow(self, name, before=lambda command: None):
        """Does all that a tutorial says, in order, and checks the output that it shows.

        A `text` block shows the output of the `sh` block before it. A comment on a command may say
        `exits with N`, `repeat until …` or `leave it running`. `before` is called with each
        command, and returns the answer to give if the command asks for one.
        """
        blocks = page(name).blocks
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            if block.file:
                self._save(block)
            elif block.language == "sh":
                shown = following.text if following and following.is_output else "..."
                self._enter(block, shown, before)
            else:
                assert block.is_output, f"{block.place} is no file, command or output"

    def use_forks(self):
        """Makes each `greenroom` a fork, as `Greenroom(forking=True)` does, except a server."""
        starts("the installed command")
        if forks.can_fork(os.environ):
            fork = shlex.join(map(str, forks.client()))
            self.install(
                "greenroom", f'[ "$1" = serve ] || fork="{fork}"\nexec $fork {EXECUTABLE} "$@"'
            )

    def install(self, name, script):
        """Puts a shell script on this reader's `PATH`."""
        (self._scratch / name).write_text(f"#!/bin/bash\n{script}\n")
        (self._scratch / name).chmod(0o755)
        self.env["PATH"] = f"{self._scratch}:{os.environ['PATH']}"

    def free_port(self, written):
        """Returns the port that stands for a page's, which only a server of the page can take."""
        held = self._stack.enter_context(socket.socket())
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        self.swaps[str(written)] = str(port := held.getsockname()[1])
        return port

    def _save(self, block):
        """A `diff` block changes its file, unless that is itself a diff."""
        file, text = self.folder / Path(block.file).expanduser(), self._swapped(block.text)
        if block.language == "diff" and file.suffix != ".diff":
            lines = text.splitlines(keepends=True)
            old, new = ("".join(each[1:] for each in lines if each[0] != sign) for sign in "+-")
            assert file.read_text().count(old) == 1, f"{block.place} does not fit {block.file}"
            text = file.read_text().replace(old, new)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def _enter(self, block, shown, before):
        def output_of(command):
            done = self._run(command, before(command) or "", stderr=subprocess.STDOUT)
            status = re.search(r"# exits with (\d)", command)
            assert done.returncode == int(status[1] if status else 0), f"$ {command}\n{done.stdout}"
            return done.stdout

        def shows():
            return self._matches(shown, "".join(map(output_of, block.commands)))

        if "# leave it running" in block.text:
            self._leave_running(*block.commands, shown)
        elif "# repeat until" in block.text:
            wait_until(shows)
        else:
            assert shows(), f"The output after {block.place} is not what the command printed."

    def _leave_running(self, command, shown):
        """Returns once it has printed what is shown, and listens at the address in that."""
        log = self.terminals[command] = self._scratch / f"terminal-{len(self.terminals)}"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bash", "-ec", self._swapped(command)],
                cwd=self.folder,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._stack.callback(_end, process, log)
        port = int(re.search(r"127\.0\.0\.1:(\d+)", self._swapped(shown))[1])

        def ready():
            assert process.poll() is None, f"$ {command}\n{log.read_text()}"
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                return self._matches(shown, log.read_text())

        wait_until(ready)

    def _run(self, command, answer, stderr):
        """Runs a command in a shell that keeps its folder and its variables for the next."""
        starts("the installed command")
        state = self._scratch / "variables"
        script = f"trap 'env -0 > {state}' EXIT\n{self._swapped(command)}"
        done = subprocess.run(
            ["bash", "-aeo", "pipefail", "-c", script],
            cwd=self.folder,
            env=os.environ | self.env,
            input=self._swapped(answer),
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        print(f"$ {command}\n{done.stderr or ''}{done.stdout}")
        variables = dict(each.split("=", 1) for each in state.read_text().split("\0")[:-1])
        self.env |= variables.items() - os.environ.items()
        self.folder = Path(variables["PWD"])
        return done

    def _matches(self, shown, printed):
        """`...` is any text, or any lines. A new id is any id, and stands for that from now on."""
        pattern, new_ids = "", {}
        for line in _plain(self._swapped(shown)).splitlines(keepends=True):
            for part in re.split(rf"(^\.\.\.\n|\.\.\.|{_ID})", line):
                if part in ("...", "...\n"):
                    pattern += r"(?:.*\n)*?" if part == line else ".*"
                elif part in new_ids:
                    pattern += f"(?P={new_ids[part]})"
                elif re.fullmatch(_ID, part) and part not in self.swaps.values():
                    new_ids[part] = f"id{len(new_ids)}"
                    pattern += f"(?P<{new_ids[part]}>{_ID})"
                else:
                    pattern += re.escape(part)
        if found := re.fullmatch(pattern, _plain(printed)):
            self.swaps |= {id: found[group] for id, group in new_ids.items()}
        return found

    def _swapped(self, text):
        written = "|".join(rf"(?<!\w){re.escape(each)}(?!\w)" for each in self.swaps)
        return re.sub(written, lambda found: self.swaps[found[0]], text)


def _plain(output):
    """Leaves out what varies from run to run, blank lines and the widths of columns."""
    lines = (" ".join(_VARYING.sub("~", line).split()) for line in output.splitlines())
    return "".join(f"{line}\n" for line in lines if line)


def _end(process, log):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    print(f"$ {process.args[-1]}\n{log.read_text()}")
