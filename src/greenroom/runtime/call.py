"""What a bundle is asked, and what it answers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.models.messages import Message, ToolResult, UserMessage
from greenroom.models.model import ToolSpec
from greenroom.policy.end_users import EndUser
from greenroom.runtime.events import ApprovalAsked, Event, Outcome
from greenroom.runtime.loop import Setup
from greenroom.runtime.tasks import Tasks
from greenroom.runtime.thread import Thread
from greenroom.tools.tool import Tool

if TYPE_CHECKING:
    from greenroom.runtime.recorder import Recorder
    from greenroom.runtime.tester import Tester
    from greenroom.sandbox.repositories.changes import Changes, WorkspaceStore
    from greenroom.sandbox.sandbox import File, Files, Sandbox


@dataclass(frozen=True, slots=True)
class Attachment:
    filename: str
    mime_type: str
    data_base64: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class OutputOptions:
    """What a caller asks of the answer. Only a chat agent honours them, and not its subagents."""

    max_tokens: int | None = None  # never above the spec's own
    schema: dict[str, Any] | None = None
    must_call_tool: bool = False  # one of the caller's, after any of the agent's own


@dataclass(frozen=True, slots=True)
class Repo:
    """The repository that a job or a case names."""

    url: str = ""  # empty is the agent's default
    ref: str = ""  # a branch, a tag or a commit. Empty is the default branch.
    base: str = ""  # what `ref` would be merged into. AGENTS.md files are read there.


@dataclass(frozen=True, slots=True)
class CallWorkspace:
    """What the call's sandbox starts with, and who reads it at the end."""

    files: "Files" = field(default_factory=dict)
    base: "Mapping[str, File]" = field(default_factory=dict)  # where AGENTS.md files are read
    coding_tools: bool = False  # whether an agent with no `sandbox` gets a coding client's four
    collect: "Callable[[Sandbox], Awaitable[None]] | None" = None  # at a limit or an error too
    log: Callable[[str], None] = lambda text: None  # what no event says, such as a CLI's stderr
    repo: Repo = Repo()
    script: str = ""  # run in a repository's checkout, with `files` on top of it, before `setup`
    in_test: bool = False  # a test says what production would have pushed
    # The workspace starts as this has it. A call that ends waiting for approval is saved there.
    store: "WorkspaceStore | None" = None
    job: str = ""  # a job's id. Its workspace is saved at each step, and its changes are reported.


@dataclass(frozen=True, slots=True)
class Durability:
    """Lets a call outlive its process, and so wait for a person."""

    # Returns once every event so far is stored, with the messages that were sent meanwhile.
    store: Callable[[], Awaitable[Sequence[UserMessage]]]
    earlier: Sequence[Event] = ()  # the log that it goes on from, in place of `Call.messages`
    seconds_taken: float = 0  # of its time limit, by earlier processes


@dataclass(frozen=True, slots=True)
class Call:
    messages: Sequence[Message]  # the conversation; images are parts of its messages
    system: str = ""  # the caller's, which comes after the agent's own
    client_tools: Sequence[ToolSpec] = ()
    files: Sequence[Attachment] = ()  # attached to the latest message, other than images
    restartable: bool = True  # False when text goes to a reader who cannot take it back
    output: OutputOptions = OutputOptions()
    tools: Sequence[Tool[Any]] = ()  # the caller's that run in this process
    max_turns: int | None = None  # holds where it is lower than the agent's own
    durability: Durability | None = None  # Without it, a call that needs approval is denied.
    # Told how a run ended, it gives what the caller sends next, or nothing to end the call. The
    # agent goes on in the same conversation and the same workspace, with its limits anew.
    follow_up: Callable[[Outcome], Awaitable[Sequence[UserMessage | ToolResult]]] | None = None

    # These pass on to subagents.
    workspace: CallWorkspace = CallWorkspace()
    caller: str = ""  # who is asking, such as a key's id
    user: EndUser | None = None  # whom they are asking for
    tester: "Tester | None" = None
    recorder: "Recorder | None" = None
    model_env: Env | None = None  # "prod" on stage tests production's model with stage's tools
    timeout_s: float | None = None  # None is `Limits.run_s`

    @property
    def opening(self) -> str:
        """Returns the user's first words, which every turn of a conversation sends again."""
        return next((m.text for m in self.messages if isinstance(m, UserMessage)), "")


@dataclass(frozen=True, slots=True)
class Answer(Outcome):
    # What the run added to `Call.messages`, in order. To go on after `waiting`, call again with
    # both, and then a result for each of `pending`.
    added: tuple[Message, ...] = ()
    approvals: tuple[ApprovalAsked, ...] = ()  # what a `waiting` run with no `pending` waits for
    job: str = ""  # the job that it has become, in order to wait for them
    changes: "Changes | None" = None  # of a job that has a workspace

    def outcome(self) -> Outcome:
        return Outcome(**{each.name: getattr(self, each.name) for each in fields(Outcome)})


@dataclass(frozen=True, slots=True)
class ExternalRun:
    """One run of a harness or a remote agent."""

    bundle: Bundle
    env: Env
    call: Call
    thread: Thread  # holds the conversation. A subagent's message is in its inbox.
    tasks: Tasks
    assemble: Callable[[], Awaitable[Setup]]  # gives its prompt, and its tools under its rights

    @property
    def model_env(self) -> Env:
        return self.call.model_env or self.env
