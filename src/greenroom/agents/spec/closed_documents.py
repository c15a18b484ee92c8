"""Which of an agent's documents the deny and ask rules on `Read` cover."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from greenroom.disk import HOST_DISK
from greenroom.policy.globs import PathGlob, path_globs
from greenroom.policy.names import READERS
from greenroom.policy.scope import Scope


class Document(NamedTuple):
    name: str  # within its folder
    written: Path
    real: Path  # after links


class ClosedDocuments(NamedTuple):
    globs: tuple[PathGlob, ...] = ()

    @classmethod
    def by(cls, scopes: Iterable[Scope], root: Path) -> Self:
        """Collects the documents that these scopes close.

        A search cannot stop to ask, so an ask rule closes a document as a deny rule does.
        """
        rules = (rule for scope in scopes for rule in (*scope.denied, *scope.asked))
        patterns = (rule.pattern for rule in rules if rule.tool in READERS and rule.pattern)
        globs = (g for each in patterns for g in path_globs(each, root, HOST_DISK, denial=True))
        return cls(tuple(dict.fromkeys(globs)))

    def covers(self, document: Document) -> bool:
        return any(
            glob.covers(path) for glob in self.globs for path in {document.written, document.real}
        )
