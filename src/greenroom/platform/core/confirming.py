"""Shows a caller what a change would break, and makes the change only once they have seen that.

The change is tried and rolled back. It is then sent again with a digest of what was shown, so it
is refused anew if its warnings have changed meanwhile.
"""

import hashlib
import json
from dataclasses import dataclass

from greenroom.platform.errors import Conflict


class Unconfirmed(Conflict):
    """Refuses a change until it is sent again with `digest`."""

    def __init__(self, question: str, warnings: list[str]) -> None:
        super().__init__(" ".join([*warnings, "Nothing was changed."]))
        self.question, self.warnings = question, warnings
        self.digest = hashlib.sha256(json.dumps([question, warnings]).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Confirmation:
    """Says that a caller wants to be asked first, and what they have agreed to."""

    digest: str = ""
    question: str = ""  # is asked even if there is no warning

    def require(self, warnings: list[str]) -> None:
        refusal = Unconfirmed(self.question, warnings)
        if (self.question or warnings) and refusal.digest != self.digest:
            raise refusal
