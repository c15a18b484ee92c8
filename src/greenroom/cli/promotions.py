"""A promotion that waits for a second person, as the command line shows it."""

from typing import Any

from greenroom.cli.answers import outcome_of, when
from greenroom.cli.approving import visible

Promotion = dict[str, Any]

_NO_NAMES = "--- \n+++ \n"  # with which the diff of a part begins
_CHANGES = {
    "cases_removed": "Cases removed",
    "cases_changed": "Cases changed",
    "failed_cases_removed": "Cases removed after they failed",
    "checks_changed": "How it is checked",
    "rights_gained": "Rights",
}


def is_promotion(id: str) -> bool:
    return id.startswith("promotion_")


def described(promotion: Promotion) -> str:
    """Shows all that a reviewer decides on, so that nothing in it can pass for a line of ours."""
    gate = promotion["gate"]
    lines = [
        f"{promotion['id']}: {promotion['asked_by']} asks to promote {_which(promotion)}",
        f"Why it waits: {promotion['why']}",
        *(f"Note: {line}" for line in promotion["note"].split("\n") if line),
        *(f"It was asked for before. {standing(each)}" for each in promotion["declined"]),
    ]
    runs = [*gate["runs"], *gate["subagent_failures"]]
    lists = {
        "Authors": [
            f"{each['name']}: {', '.join(each['edits']) or 'asked for it'}"
            for each in promotion["authors"]
        ],
        **{title: gate[key] for key, title in _CHANGES.items()},
        f"Evidence (the gate is {'open' if gate['open'] else 'shut'})": [
            *(each["message"] for each in gate["obstacles"]),
            *(f"{r['agent']} v{r['version']} {outcome_of(r)}: {r['summary']}" for r in runs),
        ],
    }
    for title, items in lists.items():
        lines += [f"{title}:", *(f"  {item}" for item in items)] if items else ()
    for each in promotion["differences"]:
        diff = "You may not read it." if each["diff"] is None else each["diff"]
        lines.append(f"The {each['part']}, {each['change']}:")
        lines += (f"  | {line}" for line in diff.removeprefix(_NO_NAMES).rstrip("\n").split("\n"))
    return "\n".join(map(visible, [*lines, standing(promotion)]))


def standing(promotion: Promotion) -> str:
    """Says what became of it, or who can answer and how."""
    status, reason = promotion["status"], promotion["reason"]
    if status == "withdrawn":
        return f"It was withdrawn. {reason}"
    if status != "pending":
        verb = "approved" if status == "allowed" else "declined"
        text = f"{promotion['answered_by']} {verb} {_which(promotion)}"
        return f"{text} at {when(promotion['answered_at'])}{f': {reason}' if reason else '.'}"
    may = promotion["may_answer"] and not promotion["is_author"]
    who = "Answer" if may else "Someone with the approve role, who is no author, answers"
    allow, deny = (f"greenroom approvals {verb} {promotion['id']}" for verb in ("allow", "deny"))
    return f"{who} with `{allow}` or `{deny} --reason TEXT`."


def _which(promotion: Promotion) -> str:
    return f"{promotion['agent']} v{promotion['version']} (bundle {promotion['bundle'][:12]})"
