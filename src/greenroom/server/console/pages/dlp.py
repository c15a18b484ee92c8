"""What is masked for remote agents, what text is kept or traced, and erasing an end user."""

from typing import Any

from fastapi import Request, Response

from greenroom.platform.core.settings import (
    Governance,
    KeptText,
    Settings,
    get_governance,
    get_settings,
    put_governance,
    put_kept_text,
    put_settings,
    try_dlp,
)
from greenroom.platform.runs.erasure import Erasure, erase_user
from greenroom.runtime.dlp.rules import KINDS, DlpRules
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done, shown
from greenroom.server.console.patterns import doubt, take_patterns
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import console_router

router = console_router("admin", "/dlp")


@router.get("")
async def show(request: Request, who: Who) -> Response:
    rules, settings = (await get_governance(who)).dlp, await get_settings(who)
    return page(request, "dlp.html", rules=rules, kinds=KINDS, settings=settings, doubt=doubt)


@router.post("")
async def save(request: Request, who: Who, form: Form) -> Response:
    """Saves the rules or, for the form's other button, tries them on its sample."""
    trying, sample = form.pop("try", ""), form.pop("sample", "")
    ticked = [kind for kind in KINDS if form.pop(kind, None)]
    if len(ticked) < len(KINDS):  # with all ticked, a kind of a later release is on too
        form["mask"] = ticked
    if patterns := take_patterns(form):
        form["patterns"] = patterns
    rules = form.read(DlpRules, lists=["phone_regions"])
    doubts = [f"{name}: {text}" for name, regex in patterns.items() if (text := doubt(regex))]
    if trying:
        masked = await try_dlp(who, rules, sample)
        return shown(request, "parts/masked.html", sample=sample, masked=masked, doubts=doubts)
    if _effect(stored := (await get_governance(who)).dlp) == _effect(rules):
        rules = stored  # which may spell out a default, or have the kinds in another order
    await put_governance(form.showing(who, "governance", "governance"), Governance(dlp=rules))
    return done("/dlp", "The rules now hold for every remote agent.", doubts)


def _effect(rules: DlpRules) -> dict[str, Any]:
    return rules.model_dump() | {"mask": set(rules.mask)}


@router.post("/text")
async def keep_text(who: Who, form: Form) -> Response:
    who = form.showing(who, "settings", "settings")
    kept = (await put_settings(who, form.read(Settings))).keep_production_text
    return done("/dlp", f"Production's text is {'now' if kept else 'no longer'} kept for all.")


@router.post("/text/{slug}")
async def keep_text_of(who: Who, slug: str, form: Form) -> Response:
    who = form.showing(who, "text", slug)
    kept = (await put_kept_text(who, slug, form.read(KeptText))).keeps_text(slug, "prod")
    return done("/dlp", f"The text of {slug} is {'still' if kept else 'no longer'} kept.")


@router.post("/traces")
async def trace_text(who: Who, form: Form) -> Response:
    who = form.showing(who, "settings", "settings")
    sent = (await put_settings(who, form.read(Settings))).text_in_traces
    return done("/dlp", f"Traces {'now' if sent else 'no longer'} carry the text that is kept.")


@router.post("/erase")
async def erase(who: Who, form: Form) -> Response:
    return done("/dlp", (await erase_user(who, form.read(Erasure))).summary)
