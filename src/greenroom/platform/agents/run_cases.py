"""Makes a test case of a run: to write into a file, or to save in the agent's spec."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from greenroom.agents.problems import Cause
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.checks import Checks
from greenroom.agents.spec.dataset import Fields
from greenroom.agents.spec.live_writes import live_writes
from greenroom.agents.spec.monitors import Monitor
from greenroom.agents.spec.validate import validate
from greenroom.errors import GreenroomError
from greenroom.evals.answers import plain
from greenroom.evals.checks import run_checks
from greenroom.evals.traffic import NOT_RECORDED
from greenroom.platform.agents.editing import add_case
from greenroom.platform.core.operations import Actor, Tx, reads
from greenroom.platform.core.settings import company_dlp
from greenroom.platform.core.shapes import Input, View
from greenroom.platform.errors import Conflict, Refusal
from greenroom.platform.metering.conversation import Conversation, conversation_of
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.registry.saved_cases import saved_case
from greenroom.platform.releases.case_masks import CaseMasks
from greenroom.platform.releases.conversation_case import case_of, evidence_of
from greenroom.platform.releases.traffic import HOW_TO_KEEP_TEXT
from greenroom.platform.runs.run_search import RunDetail, RunFeedback, get_run
from greenroom.platform.storage.tables import run_verdicts
from greenroom.runtime.dlp.rules import Dlp
from greenroom.runtime.history import clip
from greenroom.text import one_line
from greenroom.threads import in_thread

_STAND_INS = ("client_tools", "stubs", "stub_rules", "approvals")  # which read best last
_QUOTED_CHARACTERS = 2000  # of an answer, in a rubric
_REPEATABLE_CHARACTERS = 500  # A model does not give a longer answer twice.


class NewCase(Checks, Input):
    """With no check, it gets those of the monitors that the run failed, or of its feedback."""

    name: Annotated[str, Field(max_length=200)] = ""
    """Without one, the start of the input and the run's id."""


class RunCase(View):
    agent: str
    case: dict[str, Any]
    version: int | None = Field(default=None, description="The one that saving it has made.")
    warnings: list[str] = Field(default=[])


@dataclass(frozen=True)
class _Stored:
    """All that a case is made of."""

    run: RunDetail
    conversation: Conversation
    bundle: Bundle
    failed: list[Monitor]  # as they were when they scored it


async def draft_case(actor: Actor, id: str, new: NewCase) -> RunCase:
    """Makes a masked case of a run, and saves nothing. One that was saved is given as it is now."""
    if not new.has_checks and (saved := await _saved(actor, id)):
        return RunCase(agent=saved[0], case=saved[1] | ({"name": new.name} if new.name else {}))
    stored, platform = await _load(actor, id), actor.platform
    dlp = await company_dlp(platform.cache, platform.cipher)
    try:
        made, masks = await in_thread(_unchecked, stored, dlp)
        case = made.case
        name = new.name.strip() or f"{one_line(case['input'], 40).lstrip('- ')} ({id})"
        stand_ins = {field: case.pop(field) for field in _STAND_INS if field in case}
        checks = await _checks(stored, new, masks, made.warnings)
        await in_thread(validate, Case, whole := {"name": name, **case, **checks, **stand_ins})
    except Refusal:
        raise
    except GreenroomError as error:
        raise Conflict(f"{id} cannot become a case: {str(error).rstrip('.')}.") from None
    return made.model_copy(update={"case": whole})


async def save_case(actor: Actor, id: str, new: NewCase) -> RunCase:
    """Adds a run's case to the agent's spec. `apply` keeps it until the agent's file has it."""
    made = await draft_case(actor.needing("user"), id, new)
    made.version = (await add_case(actor, made.agent, made.case, id)).version
    return made


_saved = reads("view")(saved_case)


@reads("view", after_metering=True)
def _load(tx: Tx, id: str) -> _Stored:
    run = get_run.within(tx, id)
    if (conversation := conversation_of(tx.db, id)) is None:
        how = HOW_TO_KEEP_TEXT.format(slug=run.agent)
        raise Conflict(
            f"{id} has no text: it was not kept, has expired or was erased. {how}",
            cause=Cause("no_text", run.agent),
        )
    verdicts = run_verdicts.select().filter_by(id=id, status="failed").order_by("monitor")
    failed = [
        monitor
        for verdict in tx.db.execute(verdicts).all()
        for monitor in load_bundle(tx.db, run.agent, verdict.bundle or run.bundle)[0].spec.monitors
        if monitor.name == verdict.monitor
    ]
    return _Stored(run, conversation, load_bundle(tx.db, run.agent, run.bundle)[0], failed)


def _unchecked(stored: _Stored, dlp: Dlp) -> tuple[RunCase, CaseMasks]:
    run, bundle = stored.run, stored.bundle
    said = case_of(stored.conversation, bundle, has_user=run.user_believed)
    more = [run.output or "", (run.feedback and run.feedback.comment) or ""]
    masks = CaseMasks(dlp, bundle, run.user, said, more)
    case = dict(masks.case)
    # What a real user's words lead to must not reach production, whatever the arguments.
    exposed = [rule["tool"] for rule in case.get("stub_rules", ())]
    exposed += [write.tool.name for write in live_writes(bundle, cases=[Case(input="-")])]
    if exposed:
        case["stubs"] = dict.fromkeys(exposed, NOT_RECORDED) | case.get("stubs", {})
    warnings = list(_differences(stored.conversation, bundle))
    return RunCase(agent=run.agent, case=case, warnings=warnings), masks


def _differences(conversation: Conversation, bundle: Bundle) -> Iterator[str]:
    if conversation.images or conversation.files:
        yield "The run had images or files, which are not kept. The case runs without them."
    if bundle.spec.kind != "chat":
        yield f"A {bundle.spec.kind} agent runs its own tools, and the case cannot stub those."


async def _checks(stored: _Stored, new: NewCase, masks: CaseMasks, warnings: list[str]) -> Fields:
    run, evidence = stored.run, evidence_of(stored.conversation)
    answer = masks.text(evidence.answer).strip()
    given = _fields_of(new) or _joined(stored.failed, warnings)
    checks = masks.checks(given)
    if run.feedback and answer and not given and stored.bundle.judge():
        checks["judge"] = _rubric(run.feedback, masks, answer)
    if run.feedback and not run.feedback.score and answer:
        found = await run_checks(Checks.model_validate(given), evidence.answer, evidence.calls)
        if all(check.status == "passed" for check in found):
            if given and "judge" not in given:
                warnings.append("The answer that was rated down passes the checks that were given.")
            if len(answer) <= _REPEATABLE_CHARACTERS:
                checks.setdefault("expect_regex", _anything_but(answer))
    if not checks and not run.failed:
        raise Conflict(
            f"A case of {run.id} would check nothing: the run failed no monitor, and has no "
            "feedback to go by. Give it a check, such as text that the answer must contain."
        )
    if not checks:
        warnings.append(
            "The case checks only that the agent answers, which in this run it did not."
        )
    return checks


def _fields_of(checks: Checks) -> Fields:
    return checks.model_dump(mode="json", exclude_defaults=True, include=set(Checks.model_fields))


def _joined(monitors: list[Monitor], warnings: list[str]) -> Fields:
    checks: Fields = {}
    for monitor in monitors:
        for field, value in _fields_of(monitor).items():
            if checks.setdefault(field, value) == value:
                continue
            if isinstance(value, list) or field == "judge":
                checks[field] += f"\n{value}" if field == "judge" else value
            else:
                warnings.append(f"A case has one `{field}`, so that of {monitor.name} is left out.")
    return checks


def _rubric(feedback: RunFeedback, masks: CaseMasks, answer: str) -> str:
    if feedback.score:
        lines = ["The answer agrees in substance with the one below, which a user rated up."]
    else:
        lines = ["The answer is free of the fault for which a user rated the one below down."]
    if comment := masks.text(feedback.comment or "").strip():
        lines.append(f"Their comment: {clip(comment, _QUOTED_CHARACTERS)}")
    return "\n".join([*lines, f"The answer that they rated: {clip(answer, _QUOTED_CHARACTERS)}"])


def _anything_but(answer: str) -> str:
    """Makes the regex that only this answer fails, whatever a judge would make of it."""
    literal = re.escape(plain(answer)).replace("\\ ", " ").replace("\\\n", r"\n")
    return rf"\A(?!\s*{literal}\s*\Z)"
