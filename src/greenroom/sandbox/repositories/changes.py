"""What a job has changed in its workspace, and where that is kept between its processes."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol


@dataclass(frozen=True)
class Changes:
    paths: tuple[str, ...] = ()
    diff: str | None = ""  # for `git apply`. None when it is too large.
    repo: str = ""
    commit: str = ""  # of the repository, which the diff starts from
    branch: str = ""  # set once they are pushed


class WorkspaceStore(Protocol):
    """Keeps a workspace as a series of saves, each of which builds on those before it."""

    async def append(self, save: BinaryIO) -> None:
        """Stores what is left to read of the file, whole or not at all."""

    def saves(self) -> AsyncIterator[BinaryIO]:
        """Yields every save, oldest first. Each is readable until the next is asked for."""
