"""Shows a test run as it goes, on standard error."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from greenroom.cli.testing.highlights import case_title
from greenroom.cli.testing.table import status_label
from greenroom.evals.results import LOST, CaseResult, Status, Trial

_LOG_LINES = 100  # A longer run logs this many failures at most, and how far it has come.
_MILESTONES = 20


class Progress:
    """Shows a live display in a terminal, and lines in a log."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._started = time.monotonic()
        self._waiting: dict[tuple[str, str], None] = {}
        self._agents: set[str] = set()
        self._latest: deque[tuple[Status, str]] = deque(maxlen=_LOG_LINES)
        self._total = self._done = self._lost = self._trials = 0
        self._lock = threading.Lock()  # The display is drawn in a thread.
        self._spinner = Spinner("dots")
        self._live = Live(console=self._console, get_renderable=self._display, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def expect(self, agent: str, names: Iterable[str]) -> None:
        with self._lock:
            self._agents.add(agent)
            self._waiting |= dict.fromkeys((agent, name) for name in names)
            self._total = self._done + len(self._waiting)

    def tried(self, trial: Trial) -> None:
        self._trials += 1

    def finished(self, result: CaseResult) -> None:
        title, lost = self._title(result.agent, result.name), result.status in LOST
        with self._lock:
            self._waiting.pop((result.agent, result.name), None)
            self._latest.append((result.status, title))
            self._done, self._lost = self._done + 1, self._lost + lost
        if self._console.is_interactive:
            return
        count = Text(f"[{self._done}/{self._total}]")
        if self._total <= _LOG_LINES or (lost and self._lost <= _LOG_LINES):
            self._console.print(count, _line(result.status, title), soft_wrap=True)
        elif self._done % (self._total // _MILESTONES) == 0 or self._done == self._total:
            self._console.print(count, f"{self._lost} did not pass so far", highlight=False)

    def _title(self, agent: str, name: str) -> str:
        return case_title(agent if len(self._agents) > 1 else "", name)

    def _display(self) -> RenderableType:
        facts = [f"{self._done}/{self._total} cases"]
        facts += [f"{self._lost} did not pass"] * bool(self._lost)
        facts += [f"{self._trials} runs"] * (self._trials > self._done)
        self._spinner.text = Text(f"{', '.join(facts)}, {time.monotonic() - self._started:.0f} s")
        room = max(1, (self._console.height - 2) // 2)
        with self._lock:
            lines = [_line(*case) for case in list(self._latest)[-room:]]
            lines += [Text(f"…    {self._title(*c)}", "dim") for c in islice(self._waiting, room)]
        return Group(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), self._spinner)


def _line(status: Status, title: str) -> Text:
    return Text.assemble(status_label(status), " ", title)
