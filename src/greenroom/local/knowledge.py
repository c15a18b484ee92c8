"""An agent's documents in the terminal. They are read at its first search, under the deny rules."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from greenroom.agents.agent import KnowledgePaths
from greenroom.agents.file_store import FileStore
from greenroom.agents.spec.closed_documents import ClosedDocuments, Document
from greenroom.agents.spec.local_files import LocalFiles
from greenroom.agents.spec.schema import Spec
from greenroom.folders import cache_dir
from greenroom.policy.rights import Policy
from greenroom.policy.rules import Switch
from greenroom.tools.knowledge.indexes import Indexes
from greenroom.tools.knowledge.tools import knowledge_tools
from greenroom.tools.tool import CallContext, Tool

_Key = tuple[KnowledgePaths, tuple[Path, ...], ClosedDocuments]


class SessionKnowledge:
    """Keeps the documents as one session first read them."""

    def __init__(self, policy: Policy) -> None:
        self.indexes = Indexes(cache_dir() / "knowledge")
        self._policy = policy
        self._read: dict[_Key, tuple[Sequence[str], FileStore]] = {}
        self._reading = asyncio.Lock()

    def tools(self, paths: KnowledgePaths) -> list[Tool[Any]]:
        return knowledge_tools(self.indexes, partial(self._folders, paths))

    async def _folders(
        self, paths: KnowledgePaths, context: CallContext
    ) -> tuple[Sequence[str], FileStore]:
        policy = self._policy
        # A folder outside the workspace was trusted by its name, and a link that leaves it was not.
        named = () if Switch.NO_READS_OUTSIDE in policy.rules.switches else paths.real(policy.root)
        within = (policy.root.resolve(), *named)
        key = paths, within, ClosedDocuments(await policy.disk.run(context.closed))
        async with self._reading:
            if key not in self._read:
                self._read[key] = await asyncio.to_thread(self._freeze, *key)
        return self._read[key]

    def _freeze(
        self, paths: KnowledgePaths, within: Sequence[Path], closed: ClosedDocuments
    ) -> tuple[Sequence[str], FileStore]:
        def may_read(document: Document) -> bool:
            return any(map(document.real.is_relative_to, within)) and not closed.covers(document)

        files, spec = LocalFiles(may_read=may_read), Spec(knowledge=list(paths.paths))
        return files.freeze(spec, self._policy.root / paths.file).knowledge, files
