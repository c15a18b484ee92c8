"""The session's `User`: approvals, questions and plans, put to the person at the terminal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from greenroom.local.session import Session
from greenroom.policy import actions
from greenroom.policy.modes import Mode
from greenroom.runtime.approvals import Approval, ApprovalRequest
from greenroom.tools.user import PlanVerdict, Question
from greenroom.tui.drawing.calls import arguments_text
from greenroom.tui.drawing.lines import ACCENT, agent_color
from greenroom.tui.drawing.status import short_path
from greenroom.tui.prompts.prompt import Ask, Option, Prompt, Response
from greenroom.tui.state.conversations import Conversations
from greenroom.tui.state.entries import AgentText, Entry, Patch, Span, Verbatim

_TELL_WHY = "Say what to do instead, or just press enter"


class Terminal(Protocol):
    """What a `Person` needs of the terminal."""

    session: Session
    conversations: Conversations
    modes: list[Mode]
    ask: Ask


class Person:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    async def approve(self, request: ApprovalRequest) -> Approval:
        options = [Option("once", "Allow once")]
        rules = ", ".join(request.rules)
        if rules and request.savable:
            options.append(Option("agent", "Allow for this agent", "for the rest of this session"))
            options.append(Option("always", "Always allow", f"saves {rules}"))
        elif rules:
            options.append(
                Option("agent", "Always allow", "for this subagent only, in this session")
            )
        options.append(Option("deny", "Deny", "and say why", follow_up=_TELL_WHY))
        what, body = self._wish(request)
        block = self._terminal.conversations.of(request.task).block
        color = agent_color(block.info.color) if block else ACCENT
        title: tuple[Span, ...] = (
            ("● " if block else "◆ ", color),
            (f"{request.agent} wants to {what}", "bold"),
            (f" · {block.info.description}" if block else "", "dim"),
        )
        if not request.repeats_command:
            body.append(Verbatim(request.reason, "dim"))
        reply = await self._ask(
            request.task, Prompt(title, body, options, escape="deny", color=color)
        )
        match reply and reply.value:
            case "once" | "agent" | "always" as answer:
                return Approval(answer)
        return Approval("deny", reply.text if reply else "")

    async def answer(self, questions: Sequence[Question]) -> list[str] | None:
        answers: list[str] = []
        while len(answers) < len(questions):
            place = f"  {len(answers) + 1} of {len(questions)}" if len(questions) > 1 else ""
            reply = await self._ask(None, _question(questions[len(answers)], place))
            if reply is None:
                return None
            if answer := ", ".join(filter(None, [*reply.values, reply.text])):
                answers.append(answer)
        return answers

    async def review_plan(self, plan: str) -> PlanVerdict:
        options = [Option(Mode.ACCEPT_EDITS, "Carry it out", "edits run, commands ask")]
        if Mode.BYPASS in self._terminal.modes:
            options.append(Option(Mode.BYPASS, "Carry it out without asking", Mode.BYPASS))
        options.append(Option("", "Keep planning", "and say what to change", "What should change?"))
        prompt = Prompt("Carry out this plan?", [AgentText(plan)], options, escape="keep planning")
        reply = await self._ask(None, prompt) or Response()
        if not reply.value:
            return PlanVerdict(None, reply.text)
        self._terminal.session.set_mode(Mode(reply.value))  # So that a resume starts in it.
        return PlanVerdict(Mode(reply.value))

    async def _ask(self, task: str | None, prompt: Prompt) -> Response | None:
        agent = self._terminal.conversations.of(task)
        agent.asking = True
        try:
            return await self._terminal.ask(replace(prompt, rings=True))
        finally:
            agent.asking = False

    def _wish(self, request: ApprovalRequest) -> tuple[str, list[Entry]]:
        root = self._terminal.session.project.root
        match request.action:
            case actions.Command(text, cwd):
                where = [] if cwd == root else [Verbatim(f"in {short_path(cwd)}", "dim")]
                return "run a command", [Verbatim(text, "cyan"), *where]
            case actions.Edit(path) | actions.Read(path):
                name = str(path.relative_to(root)) if path.is_relative_to(root) else str(path)
                if isinstance(request.action, actions.Read):
                    return "read", [Verbatim(name, "cyan")]
                change = (
                    Patch(request.diff) if request.diff else Verbatim(arguments_text(request.call))
                )
                return "edit a file", [Verbatim(name, "cyan"), change]
            case actions.Fetch(url):
                return "fetch a page", [Verbatim(url, "cyan")]
        return f"call {request.call.name}", [Verbatim(arguments_text(request.call), "cyan")]


def _question(question: Question, place: str) -> Prompt:
    title = ((question.header or "A question", "bold"), (place, "dim"))
    body = [Verbatim(question.question)]
    if not question.options:
        return Prompt(title, body, kind="text", escape="decline")
    options = [
        Option(choice.label, choice.label, choice.description) for choice in question.options
    ]
    options.append(Option("", "Something else", follow_up="Your answer"))
    return Prompt(
        title, body, options, "many" if question.multi_select else "one", escape="decline"
    )
