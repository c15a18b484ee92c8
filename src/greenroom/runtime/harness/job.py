"""One run of a CLI: its proxy, its sandbox and its outcome."""

import asyncio
import secrets
import shlex
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from greenroom.agents.instructions import Instructions
from greenroom.agents.spec.advice import frees_harness
from greenroom.agents.spec.bundle import Bundle
from greenroom.errors import GreenroomError
from greenroom.models.connection import Connection
from greenroom.models.messages import AssistantMessage, Message, UserMessage
from greenroom.models.model import ModelError
from greenroom.models.retries import RetryPolicy
from greenroom.models.transport import Transport
from greenroom.runtime import events
from greenroom.runtime.attachments import attached_files, new_attachments
from greenroom.runtime.call import ExternalRun
from greenroom.runtime.events import Outcome, Status
from greenroom.runtime.harness import install, settings
from greenroom.runtime.harness.cli import INSTALLED, PORT, CliOptions, CliResult
from greenroom.runtime.harness.proxy import Proxy, Route, open_proxy
from greenroom.runtime.harness.relay import Relay
from greenroom.runtime.harness.tool_server import ToolServer
from greenroom.runtime.harness.translator import EventTranslator, turn_limit
from greenroom.runtime.harness.wires import ROUTES
from greenroom.runtime.history import clip
from greenroom.runtime.loop import NEEDS_APPROVAL, catch_up
from greenroom.runtime.sandboxes.call_sandbox import CallSandbox
from greenroom.runtime.services import Services
from greenroom.runtime.thread import Halted, Waiting
from greenroom.runtime.toolbox import Toolbox
from greenroom.sandbox.plan import Bridge, Mount
from greenroom.sandbox.workspace import HOME
from greenroom.text import one_line

_REPORT_BYTES = 900_000  # the end of the CLI's standard output, where the verdict is
_EARLIER = "The conversation so far. Files that were changed in it were not kept."
_EARLIER_IN_JOB = "The work so far. Its calls have been made, and its files are in the workspace."
_CALL_CHARACTERS = 4000  # of each earlier call and result
_EARLIER_CHARACTERS = 200_000


@dataclass(frozen=True)
class HarnessSandbox:
    """A sandbox that holds CLIs, and the proxy that they reach from it."""

    sandbox: CallSandbox
    proxy: Proxy


async def hold_clis(sandbox: CallSandbox, harnesses: Iterable[Bundle]) -> HarnessSandbox:
    """Gives a sandbox that has not started what these agents need, for as long as it lasts."""
    try:
        proxy = await sandbox.held.enter_async_context(open_proxy())
    except OSError as error:
        raise GreenroomError(f"Cannot open a harness's proxy: {error}") from None
    clis = {cli.id: cli for cli in map(settings.cli_of, harnesses) if not install.missing(cli)}
    sandbox.mounts += [Mount(install.folder(cli), INSTALLED / id) for id, cli in clis.items()]
    sandbox.bridges.append(Bridge(proxy.socket, PORT))
    return HarnessSandbox(sandbox, proxy)


class HarnessRun:
    def __init__(self, run: ExternalRun, services: Services, place: HarnessSandbox) -> None:
        self._run, self._thread, self._services = run, run.thread, services
        chosen = run.bundle.model(run.model_env)
        assert chosen is not None
        self._connection, self._model = chosen
        self._cli = cli = settings.cli_of(run.bundle)
        limits = filter(None, (run.call.max_turns, run.bundle.spec.execution.max_turns))
        self._max_turns = min(limits, default=None)
        self._tools = ToolServer(Toolbox.empty(), run.thread)
        self._sandbox, self._proxy = place.sandbox, place.proxy
        self._is_guest = place.sandbox.bundle is not run.bundle  # in the first agent's sandbox
        self._reads_project = not place.sandbox.bundle.spec.sandbox
        self._shares_sandbox = self._is_guest or bool(run.call.follow_up)  # with other runs
        self._folder = HOME / f".cli-{secrets.token_hex(4)}" if self._shares_sandbox else HOME
        self._translator = EventTranslator(
            run.thread,
            f"{self._connection.name}/{self._model}",
            # A CLI that starts again knows nothing of the turns before the pause.
            self._max_turns if "max_turns" in cli.lacks or run.thread.turns_taken else None,
            lambda name: self._tools.serves(name),
            run.call.workspace.log,
        )

    async def run(self, slots: asyncio.Semaphore) -> Outcome:
        thread, run = self._thread, self._run
        thread.emit(events.RunStarted(run.bundle.slug, self._translator.model))
        outcome: Outcome | None = None
        try:
            async with AsyncExitStack() as resources:
                try:
                    async with thread.running(run.call.timeout_s or self._services.limits.run_s):
                        if self._is_guest:  # A slot must not be held while that waits for a place.
                            await self._sandbox.open()
                        await resources.enter_async_context(slots)
                        outcome = await self._work(resources)
                except Halted as halt:
                    outcome = replace(self._outcome(halt.status, halt.reason), limit=halt.limit)
        except (GreenroomError, OSError) as error:
            outcome = replace(outcome or self._outcome("error"), status="error", reason=str(error))
        except asyncio.CancelledError:
            outcome = self._outcome("cancelled", "interrupted")
            raise
        finally:
            outcome = outcome or self._outcome("error", "an internal error ended the run")
            self._translator.conclude(outcome.text if outcome.status == "done" else "")
            thread.emit(events.RunFinished(outcome))
        return outcome

    def _outcome(self, status: Status, reason: str = "") -> Outcome:
        translator = self._translator
        return Outcome(status, translator.text, reason, translator.turns, self._thread.run_usage)

    async def _work(self, resources: AsyncExitStack) -> Outcome:
        run, cli = self._run, self._cli
        if missing := install.missing(cli):
            raise GreenroomError(missing)
        instructions = await self._instructions()
        attached = attached_files(new_attachments(run.call), self._sandbox.attachments)
        files_kept = bool(run.call.workspace.job) or self._shares_sandbox
        task = task_of(self._thread.messages, attached, files_kept=files_kept)
        relay = await self._relay(resources)
        self._sandbox.told.append(self._translator.note)
        resources.callback(self._sandbox.told.remove, self._translator.note)
        routes: dict[str, Route] = {ROUTES[cli.wire]: relay.handle, "/mcp": self._tools.handle}
        output = self._folder / "report"
        async with self._proxy.serving(routes) as token:
            launch = cli.launch(self._brief(instructions, token, relay))
            sandbox = await self._sandbox.open()
            await sandbox.place({**attached, **launch.files})
            process = await sandbox.start(
                f"{cli.program} {shlex.join(launch.arguments)} >>{output}",
                cwd=launch.cwd,
                env=launch.env,
                stdin=task.encode(errors="replace"),
                merge_stderr=True,
            )
            said = ""
            try:
                async for text in process.stream():
                    run.call.workspace.log(text)
                    said = (said + text)[-500:]
            finally:
                await process.kill()  # and what it left running, which could still write
        report = await sandbox.run(f"tail -c {_REPORT_BYTES} {output}")
        verdict = cli.verdict(report.stdout)
        if verdict is None or (verdict.status == "done" and process.exit_code):
            verdict = CliResult("error", f"it exited with {process.exit_code}. {said}")
        return self._judged(verdict, relay.failure)

    async def _instructions(self) -> str:
        """Assembles the agent, and makes the calls that it had left open. Returns its prompt."""
        setup = await self._run.assemble()
        above = setup.toolbox.rights.parent
        if self._is_guest and above and not frees_harness(above.scope, above.mode):
            raise GreenroomError(
                f"{self._run.bundle.slug} is a harness, whose own commands and edits cannot be "
                f"held to the permissions of {above.name}. So it cannot work in that sandbox."
            )
        files, problems = list[Instructions](), list[str]()
        if not self._reads_project:
            files, problems = await self._sandbox.instructions(Path())
        for notice in (*setup.notices, *problems):
            self._thread.emit(events.Notice(notice))
        self._tools = ToolServer(setup.toolbox, self._thread)
        try:
            await catch_up(self._thread, setup.toolbox)
        except Waiting:
            raise Halted("waiting", NEEDS_APPROVAL) from None
        facts = "\n".join(await self._sandbox.facts())
        return "\n\n".join(filter(None, (*map(str, files), facts, setup.system)))

    async def _relay(self, resources: AsyncExitStack) -> Relay:
        services, retry_policy = self._services, RetryPolicy.from_environment()
        transport = Transport(retry_policy.stall_s)
        resources.push_async_callback(transport.aclose)
        in_job = self._run.call.workspace.job
        facts = await services.models.client.facts(self._connection, self._model)

        async def upstream_if_approved() -> Connection:
            if self._thread.store:
                await self._sandbox.save()
                await self._thread.store()
                if self._thread.inbox and in_job:  # A CLI takes no message while it works.
                    self._thread.halt("waiting", "it starts again with a new message")
                    await asyncio.Future()
            await self._thread.approve(self._translator.model, bool(facts.prices))
            keyed = await services.vault.with_credentials(self._connection)
            return settings.upstream_of(self._cli, keyed, self._model)

        return Relay(
            settings.upstream_of(self._cli, self._connection, self._model),
            upstream_if_approved,
            facts,
            transport,
            retry_policy,
            self._translator,
        )

    def _brief(self, instructions: str, token: str, relay: Relay) -> CliOptions:
        bundle = self._run.bundle
        return CliOptions(
            folder=self._folder,
            model=self._model,
            token=token,
            instructions=settings.respelt(self._cli, instructions),
            has_tools=bool(self._tools),
            effort=settings.effort_of(bundle),
            max_output_tokens=bundle.spec.execution.max_output_tokens,
            max_turns=self._max_turns,
            prompt_cache=bundle.spec.execution.prompt_cache,
            context_window=self._connection.context_window or relay.facts.context_window,
            retries=relay.retry_policy.retries,
            reads_project=self._reads_project,
        )

    def _judged(self, verdict: CliResult, failure: GreenroomError | None) -> Outcome:
        """Decides the job's outcome from the CLI's result.

        When its last call to the model failed, the job did, whatever the CLI makes of that.
        """
        if isinstance(failure, ModelError):
            failed = self._outcome("error", str(failure))
            return replace(failed, failure=failure.kind, retry_after_s=failure.retry_after_s)
        if failure:
            return self._outcome("error", str(failure))
        if verdict.status == "error":
            return self._outcome("error", f"{self._cli.id} failed: {one_line(verdict.text, 600)}")
        if not self._translator.spoke:  # three of the four call that a success
            return self._outcome("error", f"{self._translator.model} gave only empty answers")
        outcome = self._outcome(verdict.status)
        if verdict.status == "done":
            return replace(outcome, text=verdict.text.strip())
        reason = f"{self._cli.id} reached a limit of its own, on turns or on output"
        if self._max_turns and "max_turns" not in self._cli.lacks:
            reason = turn_limit(self._max_turns)
        return replace(outcome, text=verdict.text.strip() or outcome.text, reason=reason)


def task_of(
    messages: Sequence[Message], attached: Iterable[str] = (), *, files_kept: bool = False
) -> str:
    """Writes a conversation as one task: the user's latest messages, after what came before."""
    start = len(messages)
    while start and isinstance(messages[start - 1], UserMessage):
        start -= 1
    parts = [message.text for message in messages[start:]]
    if paths := ", ".join(attached):
        parts.append(f"Attached: {paths}")
    if not (task := "\n\n".join(parts).strip()):
        raise GreenroomError("A harness agent needs a task: end with a message from the user.")
    told = ((m.role, _with_calls(m) if files_kept else m.text) for m in messages[:start])
    earlier = "\n\n".join(
        f"<{role}>\n{text}\n</{role}>"
        for role, text in told
        if text and (files_kept or role != "tool")
    )
    if not earlier:
        return task
    opening = (
        [_EARLIER_IN_JOB, clip(earlier, _EARLIER_CHARACTERS)] if files_kept else [_EARLIER, earlier]
    )
    return "\n\n".join([*opening, "The task now:", task])


def _with_calls(message: Message) -> str:
    if isinstance(message, AssistantMessage):
        calls = (f"{c.name}({clip(c.arguments, _CALL_CHARACTERS)})" for c in message.calls)
        return "\n".join(filter(None, [message.text, *calls]))
    return message.text if message.role == "user" else clip(message.text, _CALL_CHARACTERS)
