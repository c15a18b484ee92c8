"""Which cases of a workspace failed when they last ran, for `greenroom test --failed`."""

import contextlib
import hashlib
import json
import os
from collections import defaultdict
from pathlib import Path

from greenroom.atomic import write_whole
from greenroom.evals.results import LOST, CaseResult
from greenroom.folders import state_dir

FORMAT = 1


class LastFailures:
    """A case stays among them until it runs again, so a run of some cases forgets no other."""

    def __init__(self, workspace: Path) -> None:
        name = hashlib.sha256(os.fsencode(workspace.resolve())).hexdigest()[:32]
        self._file = state_dir() / "failed-cases" / f"{name}.json"
        self._names: dict[str, set[str]] = defaultdict(set)
        self._changed = False
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if (stored := json.loads(self._file.read_bytes()))["format"] == FORMAT:
                self._names.update({slug: set(of) for slug, of in dict(stored["agents"]).items()})

    def of(self, slug: str) -> set[str]:
        return self._names[slug]

    def note(self, result: CaseResult) -> None:
        names = self._names[result.agent]
        if result.status != "skipped" and (result.status in LOST) != (result.name in names):
            names ^= {result.name}
            self._changed = True

    def save(self) -> None:
        """Saves the names of the failed cases, if it can.

        A home that cannot be written, as in some CI systems, costs no run its report.
        """
        if self._changed:
            agents = {slug: sorted(names) for slug, names in self._names.items() if names}
            with contextlib.suppress(OSError):
                write_whole(self._file, json.dumps({"format": FORMAT, "agents": agents}), 0o600)
