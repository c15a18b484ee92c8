"""Commands that save something of the conversation in a file."""

import os
from dataclasses import replace
from datetime import datetime

from greenroom.local import conversation
from greenroom.text import counted, one_line
from greenroom.tui.controller import Controller
from greenroom.tui.prompts.prompt import Option, Prompt
from greenroom.tui.state.entries import Listing, Note, Verbatim


async def test(controller: Controller, expected: str) -> None:
    from greenroom.local.testing.saved_case import SavedCase  # slow to import

    session = controller.session
    case = await SavedCase.of(session)
    if not expected:
        body = [
            Listing("", [("you", one_line(case.input)), ("answer", one_line(case.answer, 300))])
        ]
        title = "What must the answer contain?"
        if not (reply := await controller.ask(Prompt(title, body, (), "text", case.suggestion))):
            return
        expected = reply.text.strip()
    if case.history:
        earlier = counted(len(case.history) // 2, "earlier exchange")
        if (wanted := await _wants(controller, f"Put the {earlier} in the case?")) is None:
            return
        case = case if wanted else replace(case, history=[])
    if case.files:
        title = f"Put the {counted(len(case.files), 'file')} that it read in the case?"
        if (wanted := await _wants(controller, title, ", ".join(case.files))) is None:
            return
        case = case if wanted else replace(case, files={})
    await case.save(expected)
    rows = [("case", case.name), ("expects", expected)]
    rows += [("stubs", ", ".join(case.stubs))] if case.stubs else []
    wrong = "The last answer lacks that text, so the case fails until the agent is mended."
    warnings = [*([] if case.holds(expected) else [wrong]), *case.warnings]
    controller.show(
        Listing(session.project.shorten(f"Saved in {case.path}"), rows, "Run it with:"),
        Verbatim(case.command, "bold"),
        *(Note(warning, "warning") for warning in warnings),
    )


async def export(controller: Controller, name: str) -> None:
    session = controller.session
    name = name or f"conversation-{datetime.now():%Y-%m-%d-%H%M%S}.md"
    path = session.project.root / os.path.expanduser(name)
    try:
        conversation.export(session, path)
    except FileExistsError:
        options = [Option("keep", "Keep it, and export nothing"), Option("replace", "Replace it")]
        reply = await controller.ask(Prompt(f"{name} exists", (), options, color="yellow"))
        if not (reply and reply.value == "replace"):
            controller.show(Note("Nothing was exported."))
            return
        conversation.export(session, path, overwrite=True)
    controller.show(Note(f"The conversation is in {name}."))


async def _wants(controller: Controller, question: str, detail: str = "") -> bool | None:
    options = [Option("yes", "Yes"), Option("no", "No")]
    reply = await controller.ask(Prompt(question, [Note(detail)] if detail else (), options))
    return reply.value == "yes" if reply else None
