"""The editor, as one session sees it: a place for updates, and a person to ask."""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from acp import Client, RequestError, schema

from greenroom.acp.blocks import card, hunks, prose, verbatim
from greenroom.acp.updates import Translator
from greenroom.policy.modes import Mode
from greenroom.runtime.approvals import Approval, ApprovalRequest
from greenroom.runtime.events import Event
from greenroom.runtime.labels import arguments_of
from greenroom.tools.user import PlanVerdict, Question

Kind = Literal["allow_once", "allow_always", "reject_once"]


class Editor:
    def __init__(self, client: Client, root: Path) -> None:
        self._client = client
        self._translator = Translator(root)
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._session_id = ""
        self._sender: asyncio.Task[None] | None = None

    def hear(self, event: Event) -> None:
        self.show(self._translator.live(event))

    def replay(self, event: Event) -> None:
        self.show(self._translator.past(event))

    def show(self, updates: Iterable[Any]) -> None:
        for update in updates:
            self._outbox.put_nowait(update)

    def start(self, session_id: str) -> None:
        """Updates wait until now, as an editor drops those of a session that it does not know."""
        self._session_id = session_id
        self._sender = asyncio.create_task(self._send())

    async def caught_up(self) -> None:
        await self._outbox.join()

    def close(self) -> None:
        if self._sender:
            self._sender.cancel()

    async def approve(self, request: ApprovalRequest) -> Approval:
        root, arguments = self._translator.root_of(request.task), arguments_of(request.call)
        content: list[Any] = [prose(f"{request.agent} needs approval: {request.reason}")]
        if request.diff:
            content += hunks(root / arguments.get("path", ""), request.diff)
        elif "command" in arguments:  # The title has only its start.
            content.append(verbatim(str(arguments["command"])))
        choices: list[tuple[str, Kind, Approval]] = [("Allow once", "allow_once", Approval("once"))]
        rules = ", ".join(request.rules)
        if rules and request.savable:
            choices += [
                (f"Allow {rules} for {request.agent}", "allow_always", Approval("agent")),
                (f"Always allow {rules}", "allow_always", Approval("always")),
            ]
        elif rules:
            label = f"Always allow {rules} for this {request.agent} only"
            choices.append((label, "allow_always", Approval("agent")))
        choices.append(("Deny", "reject_once", Approval("deny")))
        fields = card(request.call, request.task, request.agent, root)
        return await self._choose({**fields, "content": content}, choices) or Approval("deny")

    async def answer(self, questions: Sequence[Question]) -> list[str] | None:
        """Asks the editor's user the model's questions.

        The protocol has buttons only, so each question gets one of its options.
        """
        answers = []
        for question in questions:
            choices: list[tuple[str, Kind, str | None]] = [
                (option.label, "allow_once", option.label) for option in question.options
            ]
            choices.append(("Skip", "reject_once", None))
            details = [f"- {o.label}: {o.description}" for o in question.options if o.description]
            answer = await self._prompt(question.question, "\n".join(details), choices)
            if answer is None:
                return None
            answers.append(answer)
        return answers

    async def review_plan(self, plan: str) -> PlanVerdict:
        choices: list[tuple[str, Kind, Mode | None]] = [
            ("Carry it out", "allow_once", Mode.ACCEPT_EDITS),
            ("Keep planning", "reject_once", None),
        ]
        return PlanVerdict(await self._prompt("Approve this plan?", plan, choices))

    async def _prompt(self, title: str, text: str, choices: Sequence[tuple[str, Kind, Any]]) -> Any:
        """Asks for a choice on a card of its own, since one call may ask several things."""
        fields: dict[str, Any] = {"tool_call_id": f"ask-{secrets.token_hex(4)}", "title": title}
        content: list[Any] = [prose(text)] if text else []
        self.show([schema.ToolCallStart(session_update="tool_call", content=content, **fields)])
        try:
            return await self._choose({**fields, "content": content}, choices)
        finally:
            done = {**fields, "session_update": "tool_call_update", "status": "completed"}
            self.show([schema.ToolCallProgress(**done)])

    async def _choose(
        self, fields: dict[str, Any], choices: Sequence[tuple[str, Kind, Any]]
    ) -> Any:
        """The chosen value, or None when nothing was chosen."""
        await self.caught_up()
        options = [
            schema.PermissionOption(option_id=str(number), name=name, kind=kind)
            for number, (name, kind, _) in enumerate(choices)
        ]
        try:
            response = await self._client.request_permission(
                session_id=self._session_id,
                tool_call=schema.ToolCallUpdate(**fields),
                options=options,
            )
        except (RequestError, ConnectionError):
            return None
        values = {str(number): value for number, (_, _, value) in enumerate(choices)}
        return values.get(getattr(response.outcome, "option_id", ""))

    async def _send(self) -> None:
        while True:
            update = await self._outbox.get()
            with suppress(ConnectionError):  # The editor left, which ends the session.
                await self._client.session_update(session_id=self._session_id, update=update)
            self._outbox.task_done()
