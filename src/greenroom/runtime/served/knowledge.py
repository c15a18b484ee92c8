"""The documents that bundles have frozen."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from greenroom.agents.file_store import FileStore
from greenroom.agents.spec.bundle import Bundle
from greenroom.tools.knowledge.indexes import Indexes
from greenroom.tools.knowledge.tools import knowledge_tools
from greenroom.tools.tool import CallContext, Tool


class FrozenKnowledge:
    """Gives the agents of one process their tools on the folders in a store."""

    def __init__(self, files: FileStore, cache: Path) -> None:
        self.indexes = Indexes(cache)
        self._files = files

    def prepare(self, bundle: Bundle) -> None:
        """Starts to index the documents of a bundle and of its subagents, in the background."""
        for each in bundle.walk():
            if each.spec.knowledge:
                self.indexes.prepare(each.spec.knowledge, self._files)

    async def sweep(self) -> None:
        """Deletes old indexes, and the text of documents that have left the store."""
        await self.indexes.sweep(self._files)

    def tools(self, refs: Sequence[str]) -> list[Tool[Any]]:
        async def folders(context: CallContext) -> tuple[Sequence[str], FileStore]:
            return refs, self._files

        return knowledge_tools(self.indexes, folders) if refs else []
