"""The end user: the person for whom a caller asks."""

import re
from dataclasses import dataclass

MAX_NAME = 256
CALLER_USER = "caller.user"  # in braces, it stands for the name in an HTTP tool's request

_UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"


@dataclass(frozen=True, slots=True)
class EndUser:
    name: str  # the caller's own text, in any script
    believed: bool = True  # Any other name is only recorded: no tool, memory or limit goes by it.


def believed_name(user: EndUser | None) -> str | None:
    return user.name if user and user.believed else None


def check_name(name: str) -> str:
    """Returns a name as it is, or raises `ValueError`. Mending one could make it another's."""
    if not 0 < len(name) <= MAX_NAME:
        raise ValueError(f"must have from 1 to {MAX_NAME} characters.")
    if re.search(_UNPRINTABLE, name):
        raise ValueError("cannot hold a control character or a line break.")
    return name


def claimed(name: str) -> EndUser:
    """Returns the user that an untrusted caller names, cut and mended so that it can be stored."""
    return EndUser(re.sub(_UNPRINTABLE, "\ufffd", name[:MAX_NAME]), believed=False)
