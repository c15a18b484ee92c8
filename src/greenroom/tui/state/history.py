"""What the person has sent in one workspace, for the up arrow."""

import json
import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from greenroom.folders import state_dir
from greenroom.local.trust import sha256
from greenroom.tui.state.command_names import SKILL
from greenroom.tui.state.draft import Draft

FORMAT = 1
_RECALLED = 500


class InputHistory:
    def __init__(self, root: Path) -> None:
        self._path = state_dir() / "history" / f"{sha256(bytes(root))[:16]}.jsonl"
        self._sent: list[Draft] = []
        with suppress(OSError), self._path.open("rb") as file:
            for line in deque(file, _RECALLED):
                with suppress(ValueError, KeyError, TypeError):
                    if (record := json.loads(line))["format"] == FORMAT:
                        text = str(record["text"])
                        # 0.1.0 did not say. Several lines were most likely a paste.
                        command = record.get("command", "\n" not in text) is True
                        self._sent.append(Draft(text, command and text.startswith(("!", "/"))))
        self._at = len(self._sent)
        self._draft = Draft("")

    @property
    def browsing(self) -> bool:
        return self._at < len(self._sent)

    def add(self, draft: Draft) -> None:
        if self._sent[-1:] != [draft]:
            self._sent.append(draft)
            with suppress(OSError):  # The session has warned already if nothing can be saved.
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(self._path, "a", opener=lambda p, f: os.open(p, f, 0o600)) as file:
                    file.write(json.dumps({"format": FORMAT, **draft._asdict()}) + "\n")
        self._at = len(self._sent)

    def as_sent(self, text: str) -> Draft:
        """Finds how a message was last sent: as the command that invoked a skill, or as text."""
        words = text.split()
        for draft in reversed(self._sent):
            if words in (draft.text.split(), draft.text.replace(f"/{SKILL}", "/", 1).split()):
                return draft if draft.command and text.startswith("/") else Draft(text)
        return Draft(text)

    def step(self, by: int, current: Draft) -> Draft | None:
        """The neighbouring one, if there is one. Past the newest is the draft that was left."""
        if not 0 <= self._at + by <= len(self._sent):
            return None
        if not self.browsing:
            self._draft = current
        self._at += by
        return self._sent[self._at] if self.browsing else self._draft
