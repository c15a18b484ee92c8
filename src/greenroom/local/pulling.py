"""Brings a job into the terminal: its changes as a worktree, and its conversation as a session.

All that the server says is data. Only messages are kept, so no agent, mode or approval comes along.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from greenroom.errors import ConfigError, GreenroomError
from greenroom.local.roster import MAIN
from greenroom.local.saving.records import SavedAgent, SavedChoices
from greenroom.local.saving.store import SessionStore, list_sessions
from greenroom.local.worktrees.importing import import_changes
from greenroom.local.worktrees.store import WorktreeError, WorktreeStore, git_text
from greenroom.models.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from greenroom.policy.modes import DEFAULT_MODE
from greenroom.runtime import events
from greenroom.runtime.events import Event
from greenroom.runtime.history import without_reasoning
from greenroom.runtime.transcript import history
from greenroom.sandbox.git import GitError
from greenroom.sandbox.repositories.changes import Changes

# The types of the main agent's events that a session is made from.
KINDS = ("message", "tool_finished", "history_replaced", "approval_asked", "approval_answered")

_WAITED = "This call was waiting for approval on the server. It was not made here."
_MOVED = (
    "Until here, this conversation was the job {id} on a server. It now goes on in the user's "
    "terminal, in {root}, with the tools that you are offered here. {files}The job's subagents "
    "cannot be resumed, and nothing that was approved for it is approved here."
)


@dataclass(frozen=True)
class Pulled:
    session: str
    workspace: Path
    worktree: str | None  # its name
    new: bool = True  # False when the job had been pulled as it now stands
    warnings: list[str] = field(default_factory=list)


async def pull_job(
    root: Path, id: str, changes: Changes, log: Sequence[Event], last_number: int
) -> Pulled:
    """Makes a session from a job's log and, if the job has a workspace, a worktree for it."""
    root, title = root.resolve(), f"{id}, pulled at event {last_number}"
    store = await _open_store(root, id, changes) if changes.repo or changes.paths else None
    if earlier := _earlier(title, root, store):
        return earlier
    if store is None:
        return Pulled(
            _save_session(root, title, _conversation(log, id, root, ""), None), root, None
        )
    try:
        head = await git_text(root, "rev-parse", "--verify", "HEAD^{commit}")
    except GitError:
        raise WorktreeError("This repository has no commit yet. Commit, and pull again.") from None
    worktree, notes = await import_changes(store, root, id, changes)
    files = "Its files are in that folder now, less what git ignores: read one before you edit it. "
    conversation = _conversation(log, id, worktree.workdir, files)
    session = _save_session(worktree.workdir, title, conversation, head)
    return Pulled(session, worktree.workdir, worktree.path.name, warnings=notes)


async def _open_store(root: Path, id: str, changes: Changes) -> WorktreeStore:
    try:
        return await WorktreeStore.open(root)
    except WorktreeError as error:
        fix = (
            f"Pull in a clone of {changes.repo[:200]}"
            if changes.repo
            else f"To change the files here instead, run `greenroom jobs diff {id} | git apply`"
        )
        raise ConfigError(f"The job's files need a worktree, and {error}. {fix}.") from None


def _earlier(title: str, root: Path, store: WorktreeStore | None) -> Pulled | None:
    for session in list_sessions(None if store else root):
        if session.title == title and (place := Path(session.workspace)).is_dir():
            if store is None:
                return Pulled(session.id, place, None, new=False)
            if place.is_relative_to(store.folder):
                return Pulled(session.id, place, place.relative_to(store.folder).parts[0], False)
    return None


def _conversation(log: Sequence[Event], id: str, root: Path, files: str) -> Iterator[Event]:
    """Spells the main agent's history anew, with a result for every call, so that none is made."""
    answered = {event.id for event in log if isinstance(event, events.ApprovalAnswered)}
    waiting: set[str] = set()
    for event in log:
        if isinstance(event, events.ApprovalAsked) and event.id not in answered:
            waiting.add(event.call.id)
        elif isinstance(event, events.ToolFinished):
            waiting.discard(event.result.call_id)
    calls: dict[str, ToolCall] = {}
    for message in without_reasoning(history(log)[0]):
        if isinstance(message, UserMessage):
            yield events.MessageAdded(replace(message, standing=""))
        elif isinstance(message, AssistantMessage):
            calls = {call.id: call for call in message.calls}
            yield events.MessageAdded(message)
        elif call := calls.pop(message.call_id, None):
            # Without its `view`, which would vouch that the agent has read a file here.
            parts = (Text(_WAITED),) if call.id in waiting else message.parts
            yield events.ToolStarted(call)
            yield events.ToolFinished(call.name, ToolResult(call.id, parts, message.is_error))
    moved = _MOVED.format(id=id, root=root, files=files)
    yield events.MessageAdded(UserMessage.of(moved, automatic=True))


def _save_session(
    root: Path, title: str, conversation: Iterator[Event], config_from: str | None
) -> str:
    """Saves a session that reads its settings from `config_from`, not from the job's files."""

    def fail(problem: str) -> None:
        raise GreenroomError(f"The job's conversation is lost, as {problem}.")

    choices = SavedChoices(model="", mode=DEFAULT_MODE, config_from=config_from)
    with closing(SessionStore(root, fail)) as store:
        store.begin(title)
        for record in (SavedAgent(name=MAIN), choices, *conversation):
            store.append(None, record)
    return store.id
