"""Makes a test case of a session's last exchange, and saves it in the agent's file."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Self

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import MAX_WORKSPACE_BYTES
from greenroom.errors import ConfigError, GreenroomError
from greenroom.evals.answers import contains
from greenroom.local.conversation import calls_with_results, masker, whole_history
from greenroom.local.session import Session
from greenroom.local.testing.case_files import save_in_agent
from greenroom.local.testing.run import Choices, prepare
from greenroom.models.messages import AssistantMessage, Image, Message, UserMessage
from greenroom.policy.actions import External
from greenroom.policy.mcp_names import PREFIX, exposed_name
from greenroom.runtime.labels import arguments_of
from greenroom.text import one_line, printable, slugify

MOST_EARLIER = 10  # exchanges
_NOT_RUN = "This call did not run, as this is a test."
_ON_FILES = ("ReadFile", "WriteFile", "EditFile", "GlobSearch", "GrepSearch", "Bash")


@dataclass
class _Exchange:
    """What the user asked, with anything that they added on the way, and what came of it."""

    asked: list[UserMessage] = field(default_factory=list)
    steps: list[Message] = field(default_factory=list)
    answer: str = ""

    @property
    def input(self) -> str:
        return "\n\n".join(message.text for message in self.asked)


@dataclass(frozen=True)
class SavedCase:
    """Holds all that a case can be made of, with secrets masked. Only `save` writes."""

    session: Session
    path: Path
    name: str
    input: str
    answer: str
    history: list[dict[str, str]]
    files: dict[str, str]  # that the agent read and did not change
    tools: list[str]  # its own, that it called
    stubs: dict[str, str]
    command: str  # runs the case
    warnings: list[str]

    @classmethod
    async def of(cls, session: Session) -> Self:
        """Makes a case of a session's last exchange.

        Raises `GreenroomError` if there is no exchange, or no file whose tests could run.
        """
        path = _file_of(session)
        *earlier, last = _exchanges(whole_history(session)) or [_Exchange()]
        if session.busy or not last.answer:
            raise GreenroomError("There is no answer to save yet. Ask, and let the agent finish.")
        bundle, flags = await _as_tested(session, path)
        await session.host.servers.shared.ready()  # After a resume, no run has waited for them.
        mask = masker(session)

        def clean(text: str) -> str:
            return printable(mask(text))

        turns = (
            {"role": role, "content": clean(text)}
            for each in earlier[-MOST_EARLIER:]
            for role, text in (("user", each.input), ("assistant", each.answer))
        )
        name = _new_name(clean(last.input), [case.name for case in bundle.spec.tests])
        called = dict.fromkeys(c.name for c, r in calls_with_results(last.steps) if not r.is_error)
        own = {tool.name for tool in (*bundle.spec.tools, *bundle.http_tools("stage"))}
        files = await _files_read(session, last, mask) if bundle.spec.sandbox else {}
        return cls(
            session=session,
            path=path,
            name=name,
            input=clean(last.input),
            answer=clean(last.answer),
            history=list(turns),
            files=files,
            tools=[tool for tool in called if tool in own or _is_served_by(bundle, tool)],
            stubs={tool: clean(text) for tool, text in _stubs(session, bundle, last).items()},
            command=shlex.join(["greenroom", "test", _shown(path), "-k", name, *flags]),
            warnings=_differences(session, bundle, last, has_files=bool(files)),
        )

    @property
    def suggestion(self) -> str:
        """Picks words that the answer stresses or, failing that, a number or its longest word."""
        answer = re.sub(r"\[(?:secret|REDACTED)\]|(?m:^ *\d+[.)] )", " ", self.answer)
        stressed = re.findall(r"\*\*([^*\n]{2,40})\*\*|`([^`\n]{2,40})`", answer)
        found = [(bold or code).strip(" :.") for bold, code in stressed]
        found += re.findall(r"(?<![\w.,])\d+(?:[.,:-]\d+)*", answer)
        found += sorted((word[:40] for word in re.findall(r"\w+", answer)), key=len, reverse=True)
        found = [text for text in found if text and self.holds(text)]
        news = (text for text in found if not contains(self.input, text))
        return next(news, found[0] if found else "")

    def holds(self, expected: str) -> bool:
        return contains(self.answer, expected)

    async def save(self, expected: str) -> None:
        """Adds the case to the agent's file."""
        if not expected.strip() or masker(self.session)(expected) != expected:
            raise GreenroomError("Give some text that the answer must contain, and no secret.")
        case = {
            "name": self.name,
            "history": self.history,
            "input": self.input,
            "expect_contains": expected,
            "expect_tools": self.tools if self.holds(expected) else [],  # or they may be wrong too
            "stubs": self.stubs,
            "workspace": {"files": self.files} if self.files else None,
        }
        given = {key: value for key, value in case.items() if value}
        await save_in_agent(self.path, self.session.agent.name, given, self.session.host.options)


def _file_of(session: Session) -> Path:
    agent = session.agent
    if not (agent.path and os.path.isfile(agent.path)):
        raise GreenroomError(
            f"A case is saved in an agent's file, and {agent.name} has none. Make one with "
            "`greenroom agents new NAME`, and talk to it with `greenroom code --agent NAME`."
        )
    if session.project.commit:
        raise GreenroomError("This agent is read from a commit. Start without --config-from.")
    return Path(agent.path)


def _exchanges(messages: Sequence[Message]) -> list[_Exchange]:
    exchanges: list[_Exchange] = []
    for message in messages:
        if isinstance(message, UserMessage) and not message.automatic:
            if not exchanges or exchanges[-1].answer:
                exchanges.append(_Exchange())
            exchanges[-1].asked.append(message)
        elif exchanges:
            exchanges[-1].steps.append(message)
            if isinstance(message, AssistantMessage) and not message.calls:
                exchanges[-1].answer = message.text.strip()
    return exchanges


async def _as_tested(session: Session, path: Path) -> tuple[Bundle, list[str]]:
    """Returns the agent as `greenroom test` has it, and the flags that give it this model."""
    options, name = session.host.options, slugify(session.agent.name)
    choices = Choices(targets=[str(path), name], workspace=options.root, trust=options.trust)
    flags = ["-w", _shown(options.root)] * (_shown(options.root) != ".") + [
        "--trust"
    ] * options.trust
    with suppress(ConfigError):  # It may only lack a model.
        bundle = (await prepare(choices)).suites[0].bundle
        chosen = bundle.model("stage")
        if bundle.spec.kind != "chat" or (
            chosen and f"{chosen[0].name}/{chosen[1]}" == session.model.id
        ):
            return bundle, flags
    try:
        run = await prepare(replace(choices, model=session.model.id))
    except ConfigError as error:
        raise GreenroomError(f"`greenroom test` cannot run this agent yet. {error}") from None
    return run.suites[0].bundle, [*flags, "-m", session.model.id]


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _new_name(input: str, taken: Sequence[str]) -> str:
    name = one_line(input, 50).rstrip("… ").lstrip("- ") or "saved"
    names = (name if number == 1 else f"{name} ({number})" for number in count(1))
    return next(each for each in names if each not in taken)


def _is_served_by(bundle: Bundle, tool: str) -> bool:
    servers = bundle.mcp_servers("stage")
    return any(tool.startswith(exposed_name(f"{PREFIX}{each.name}__")) for each in servers)


def _stubs(session: Session, bundle: Bundle, last: _Exchange) -> dict[str, str]:
    """Gives each tool that may write its latest result. One that was not called might be, later."""
    of_tasks = [message for task in session.tasks.values() for message in task.thread.messages]
    made = calls_with_results([*of_tasks, *last.steps])
    results = {call.name: result.text for call, result in made if not result.is_error}
    pool = session.host.servers.shared
    servers = [tool for each in pool.connections.values() for tool in each.tools]
    reads = {tool.spec.name for tool in servers if tool.action({}) == External(read_only=True)}
    names = []
    for each in bundle.walk():
        names += [tool.name for tool in each.http_tools("stage") if tool.method != "GET"]
        known = (*(tool.spec.name for tool in servers), *results)
        names += [name for name in known if _is_served_by(each, name) and name not in reads]
    return {name: results.get(name, _NOT_RUN) for name in names}


async def _files_read(
    session: Session, last: _Exchange, mask: Callable[[str], str]
) -> dict[str, str]:
    """Leaves out a file that is not text, holds a secret or does not fit."""
    workspace, files, room = session.host.workspace, {}, MAX_WORKSPACE_BYTES
    paths: dict[Path, bool] = {}
    for call, result in calls_with_results(last.steps):
        given = arguments_of(call)
        if call.name in ("ReadFile", "WriteFile", "EditFile") and not result.is_error:
            path = Path(
                os.path.normpath(workspace.root / (given.get("path") or given["file_path"]))
            )
            paths[path] = paths.get(path, True) and call.name == "ReadFile"
    for path, only_read in paths.items():
        if only_read and path.is_relative_to(workspace.root) and not path.name.startswith(".env"):
            with suppress(OSError, UnicodeError):
                text = (data := await workspace.read_part(path, room + 1)).decode()
                if len(data) <= room and "\0" not in text and mask(text) == text:
                    files[str(path.relative_to(workspace.root))], room = text, room - len(data)
    return files


def _differences(session: Session, bundle: Bundle, last: _Exchange, has_files: bool) -> list[str]:
    """Names what the exchange had and the case will not."""
    called, found = {call.name for call, _ in calls_with_results(last.steps)}, []
    called -= {"ReadFile"} if has_files else set()
    if used := ", ".join(name for name in _ON_FILES if name in called):
        found.append(
            f"It used {used}. A case has only the files in its `workspace`: add any that it needs."
            if bundle.spec.sandbox
            else f"It used {used}, which it has in a test only with `sandbox: true` in its file."
        )
    if lacking := sorted(
        n for n in called if n.startswith(PREFIX) and not _is_served_by(bundle, n)
    ):
        found.append(f"A test has no {', '.join(lacking)}, as its file does not name that server.")
    if any(isinstance(part, Image) for message in last.asked for part in message.parts):
        found.append("A case holds no images, so yours is left out.")
    if last.input.startswith("/") and last.input[1:].split(" ")[0] in session.project.skills:
        found.append("In a test, /NAME is plain text, and invokes no skill.")
    return found
