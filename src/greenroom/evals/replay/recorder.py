"""Records one trial, or replays it: its agents, their MCP servers, its workspace and its judge."""

import hashlib
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING

from greenroom.agents.agent import Agent
from greenroom.agents.mcp_server import McpServer
from greenroom.evals.replay.conversation import Recording, Replay, TrialConversation, TrialState
from greenroom.evals.replay.matching import Masks
from greenroom.evals.replay.steps import present
from greenroom.evals.replay.store import Document, with_texts
from greenroom.evals.replay.tools import recorded_server, server_document
from greenroom.models.model import Model, Request, StreamItem
from greenroom.models.wrappers import ModelWrapper
from greenroom.runtime.recorder import Connect
from greenroom.runtime.tasks import Tasks
from greenroom.runtime.thread import Thread
from greenroom.sandbox.sandbox import File, Files

if TYPE_CHECKING:
    from greenroom.tools.mcp.connection import McpConnection

JUDGE = "the judge"  # its key among the agents' slugs


class TrialRecorder:
    """Replays `earlier`, or with none makes a new recording.

    `named` holds the model that each agent's file names, which a replay can compare with no
    connection. `repository` is the repository and the ref that the case asks for.
    """

    def __init__(
        self,
        masks: Masks,
        named: Mapping[str, str],
        repository: str,
        earlier: Document | None = None,
        *,
        may_ask_judge: bool = True,
    ) -> None:
        self.state = TrialState(masks)
        self.asked_judge = False
        self._named, self._repository = named, repository
        self.replays, self._may_ask_judge = earlier is not None, may_ask_judge
        self._document = earlier or {"agent": {}}
        self._conversations: dict[Thread, TrialConversation] = {}
        self._verdicts: list[Document] = []
        self.started = False  # whether the workspace was made ready

    def recording(self) -> Document:
        """Returns all that happened, with its secrets masked."""
        parts: Document = self._document | {"judge": self._verdicts}
        parts["servers"] = dict(sorted(parts.get("servers", {}).items()))
        ordered = {key: parts.get(key) for key in ("workspace", "servers", "agent", "judge")}
        return dict(with_texts(present(**ordered), self.state.masks.without_secrets))

    def conversation(self, agent: Agent, thread: Thread, tasks: Tasks) -> TrialConversation:
        assert agent.bundle is not None
        if thread in self._conversations:
            return self._conversations[thread]
        title, document = agent.name, self._document["agent"]
        if thread.parent:
            call = self._conversations[thread.parent].calls[tasks[thread.id or ""].info.call_id]
            title = f"the subagent {agent.name}"
            if self.replays and "subagent" not in call:
                self.state.differs(f"The recording has no run of {title}.")
            document = call.setdefault("subagent", {})
        named = self._named[agent.bundle.slug]
        if not self.replays:
            document |= present(model_in_file=named)
        elif difference := self._other_model(title, document, named):
            self.state.differs(difference)
        kind = Replay if self.replays else Recording
        self._conversations[thread] = kind(title, document, self.state, thread, tasks)
        return self._conversations[thread]

    def _other_model(self, title: str, document: Document, named: str) -> str | None:
        found = self.state.masks.difference(document.get("model_in_file"), named, "the model")
        return found and f"The file of {title} differs from its recording, in {found}"

    async def servers(
        self, agent: Agent, connect: Connect
    ) -> tuple[list["McpConnection"], list[str]]:
        assert agent.bundle is not None
        slug = agent.bundle.slug
        listed = agent.bundle.mcp_servers("stage")
        if not listed:
            return [], []
        prefixes = {each.name: each.tool_prefix for each in listed}
        if not self.replays:
            servers, notices = await connect()
            self._document.setdefault("servers", {})[slug] = {
                each.name: {"prefix": prefixes[each.name]} | server_document(each)
                for each in servers
            }
            return servers, notices
        recorded = self._document.get("servers", {}).get(slug, {})
        for name, prefix in prefixes.items():
            if name not in recorded or recorded[name]["prefix"] != prefix:
                self.state.differs(f"The MCP server {name} of {slug} is not as it was recorded.")
        named = (McpServer(name=name, transport="http") for name in prefixes)
        return [recorded_server(each, recorded[each.name]) for each in named], []

    def commit(self) -> str:
        start = self._document.get("workspace", {})
        pinned = self.replays and start.get("repository", "") == self._repository
        return str(start.get("commit", "")) if pinned else ""

    def starts_with(self, files: Files, script: str, commit: str) -> None:
        if self.started:  # A later turn finds what the agent has left.
            return
        self.started = True
        start = present(repository=self._repository, commit=commit, files=_digest(files, script))
        if self.replays:
            self.state.same_start = start == self._document.get("workspace", {})
        else:
            self._document["workspace"] = start

    def judge(self, model: Model) -> Model:
        return _Judge(model, self)

    @contextmanager
    def in_reserve(self) -> Iterator[None]:
        """Goes around a verdict that this trial does not need, and that a replay may lack."""
        before = self.state.difference
        yield
        self.state.difference = before

    async def verdict(self, model: Model, request: Request) -> AsyncGenerator[StreamItem, None]:
        """Answers with any recorded verdict on the same question, as checks come and go."""
        named, differences = self._named[JUDGE], []
        alone = Thread(lambda event: None), Tasks(1)  # A judge gets no mail, and starts no task.
        for document in self._document.get("judge", ()):
            replay = Replay(JUDGE, document, self.state, *alone)
            other = self._other_model(JUDGE, document, named) or replay.other_model(model)
            if not (difference := other or replay.difference(request)):
                self._verdicts.append(document)
                yield replay.next_reply()
                return
            differences.append(difference)
        if self.state.difference or not self._may_ask_judge:
            unasked = "The judge was not asked this when the case was recorded."
            self.state.differs([*differences[len(self._verdicts) :], unasked][0])
        self.asked_judge = True
        self._verdicts.append(document := present(model_in_file=named))
        recording = Recording(JUDGE, document, self.state, *alone)
        async with aclosing(recording.around(model, model).stream(request)) as stream:
            async for item in stream:
                yield item


class _Judge(ModelWrapper):
    def __init__(self, model: Model, recorder: TrialRecorder) -> None:
        super().__init__(model)
        self._recorder = recorder

    def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        return self._recorder.verdict(self.model, request)


def _digest(files: Files, script: str) -> str:
    """Hashes a workspace. Of git's own files only the refs count, as each version packs anew."""
    digest = hashlib.sha256(script.encode(errors="replace"))
    for path in sorted(files):
        if not path.startswith(".git/") or path.startswith(".git/refs/"):
            data = File.of(files[path]).data
            digest.update(f"\0{path}\0{len(data)}\0".encode(errors="replace") + data)
    return digest.hexdigest()[:16] if files or script else ""
