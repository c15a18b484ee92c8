"""The Agent Client Protocol's methods, over stdio."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema
from acp.connection import StreamDirection, StreamEvent

from greenroom.acp.conversation import Conversation
from greenroom.acp.editor import Editor
from greenroom.acp.inputs import servers_of
from greenroom.errors import ConfigError, GreenroomError
from greenroom.local.opening import open_session
from greenroom.local.options import SessionOptions
from greenroom.local.saving.store import list_sessions

_INVALID_PARAMS, _INTERNAL_ERROR = -32602, -32603
_MOST_MESSAGE_MB = 100
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
}


async def serve(options: SessionOptions) -> None:
    """Serves an editor until it closes stdin, or this is cancelled."""
    server = _Server(options)
    try:
        piped, writer = await acp.stdio_streams(limit=_MOST_MESSAGE_MB << 20)
        messages = _Messages(piped)
        # The SDK refuses the methods that we lack.
        await acp.run_agent(cast(acp.Agent, server), writer, messages, observers=[server.observe])
        if messages.overran:
            raise GreenroomError(
                f"the editor sent a message of over {_MOST_MESSAGE_MB} MiB. Attach less."
            )
    finally:
        await asyncio.gather(*(each.aclose() for each in server.conversations.values()))


class _Messages(asyncio.StreamReader):
    """Ends at a line that is past the reader's limit, where the SDK would read on."""

    def __init__(self, piped: asyncio.StreamReader) -> None:
        super().__init__()
        self._piped = piped
        self.overran = False

    async def readuntil(self, separator: Any = b"\n") -> bytes:
        try:
            return await self._piped.readuntil(separator)
        except asyncio.LimitOverrunError:
            self.overran = True
            return b""


@contextmanager
def _explained() -> Iterator[None]:
    """Editors show an error's message, so the cause goes there."""
    try:
        yield
    except GreenroomError as error:
        code = _INVALID_PARAMS if isinstance(error, ConfigError) else _INTERNAL_ERROR
        raise RequestError(code, str(error)) from None


class _Server:
    def __init__(self, options: SessionOptions) -> None:
        self._options = options
        self.conversations: dict[str, Conversation] = {}

    def on_connect(self, conn: acp.Client) -> None:
        self._client = conn

    def observe(self, event: StreamEvent) -> None:
        """Starts a new session's updates once the answer with its id has gone out."""
        if event.direction is StreamDirection.OUTGOING:
            announced = (event.message.get("result") or {}).get("sessionId")
            if conversation := self.conversations.get(announced or ""):
                conversation.editor.start(conversation.session.id)

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(_CAPABILITIES),
            agent_info=schema.Implementation(name="greenroom", version=version("greenroom")),
        )

    async def new_session(
        self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        opened = await self._open(cwd, mcp_servers)
        return schema.NewSessionResponse(session_id=opened.session.id, modes=opened.modes)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        opened = await self._open(cwd, mcp_servers, session_id, replay=True)
        opened.editor.start(session_id)
        await opened.editor.caught_up()
        return schema.LoadSessionResponse(modes=opened.modes)

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        opened = await self._open(cwd, mcp_servers, session_id)
        opened.editor.start(session_id)
        return schema.ResumeSessionResponse(modes=opened.modes)

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        sessions = [
            schema.SessionInfo(
                session_id=saved.id,
                cwd=saved.workspace,
                title=saved.title,
                updated_at=saved.updated.isoformat(),
            )
            for saved in list_sessions(Path(cwd).resolve() if cwd else None)
        ]
        return schema.ListSessionsResponse(sessions=sessions)

    async def close_session(self, session_id: str, **_: Any) -> None:
        if conversation := self.conversations.pop(session_id, None):
            await conversation.aclose()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        with _explained():
            self._find(session_id).set_mode(mode_id)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _explained():
            return schema.PromptResponse(stop_reason=await self._find(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if conversation := self.conversations.get(session_id):
            await conversation.session.interrupt()

    def _find(self, session_id: str) -> Conversation:
        if session_id not in self.conversations:
            raise ConfigError(f"session {session_id!r} is not open. Load it, or start a new one.")
        return self.conversations[session_id]

    async def _open(
        self, cwd: str, servers: list[Any] | None, resume: str | None = None, replay: bool = False
    ) -> Conversation:
        await self.close_session(resume or "")  # An editor may load a session that it has open.
        root = self._options.root / cwd
        editor = Editor(self._client, root)
        with _explained():
            options = replace(
                self._options, root=root, resume=resume, mcp_servers=servers_of(servers)
            )
            session = await open_session(
                options, editor.hear, editor, editor.replay if replay else None
            )
        conversation = self.conversations[resume or session.id] = Conversation(session, editor)
        return conversation
