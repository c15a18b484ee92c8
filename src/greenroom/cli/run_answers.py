"""How a command words runs and their usage."""

from collections.abc import Iterator
from textwrap import indent
from typing import Any

from greenroom.amounts import money
from greenroom.cli.answers import table, when
from greenroom.text import counted, escaped_line, one_line

Document = dict[str, Any]

_SCORES = ("bad", "good")


def listed(runs: list[Document]) -> str:
    headings = ("ID", "AGENT", "WHERE", "STARTED", "STATUS", "USER", "COST", "SIGNALS", "ASKED")
    rows = (
        (
            *(run["id"], run["agent"], f"{run['env']} v{run['version']}", when(run["started_at"])),
            *(_status(run), one_line(run["user"] or "", 24), money(run["cost_usd"])),
            *(", ".join(_signals(run)), one_line(run["asked"] or "", 50)),
        )
        for run in runs
    )
    return table(headings, rows, "No runs match.")


def described(run: Document) -> str:
    believed = "" if run["user_believed"] else " (not believed)"
    spent = [
        f"{share['agent']} on {share['model'] or 'no model'}: {share['tokens_in']:,} tokens in, "
        f"{share['tokens_out']:,} out, {money(share['cost_usd'])}"
        for share in run["shares"]
    ]
    facts = [
        ("Agent", f"{run['agent']} v{run['version']}, {run['env']}, bundle {run['bundle'][:12]}"),
        ("Started", f"{when(run['started_at'])}, for {_duration(run['duration_ms'])}"),
        ("Channel", ", ".join(filter(None, (run["channel"], run["part_of"])))),
        ("Key", f"{run['key_name']} ({run['key_id']})" if run["key_name"] else run["key_id"]),
        ("User", run["user"] and run["user"] + believed),
        ("Error", run["error"]),
        *(("Spent", each) for each in spent),
    ]
    if feedback := run["feedback"]:
        facts.append(("Feedback", _with_words(_SCORES[feedback["score"]], feedback["comment"])))
    for verdict in run["verdicts"]:
        said = _with_words(f"{verdict['monitor']} {verdict['status']}", verdict["reason"])
        facts.append(("Verdict", said))
    head = f"{run['id']}: {_status(run)}\n{table((), (fact for fact in facts if fact[1]))}"
    return "\n\n".join([head, *_conversation(run)])


def added_up(by: str, rows: list[Document]) -> str:
    counts = ("requests", "errors", "cancelled", "tokens_in", "tokens_out")
    headings = (by, *(name.replace("_", " ") for name in counts), "cost", "p50", "p95", "p99")
    cells = (
        (
            f"{row['key_name']} ({row['group']})" if row["key_name"] else row["group"],
            *(f"{row[name]:,}" for name in counts),
            money(row["cost_usd"], row["unpriced"]),
            *(_duration(row[f"{each}_duration_ms"]) for each in headings[-3:]),
        )
        for row in rows
    )
    return table([each.upper() for each in headings], cells, "There are no runs in these days.")


def what_is_kept(settings: Document) -> str:
    whose = "every agent" if settings["keep_production_text"] else "no agent"
    if settings["keep_text_of"] and not settings["keep_production_text"]:
        whose = ", ".join(settings["keep_text_of"])
    days = settings["keep_transcripts_days"]
    lasts = f"for {counted(days, 'day')}" if days else "with no limit on its age"
    traces = "carry that text too" if settings["text_in_traces"] else "carry no text"
    return f"Production keeps the text of {whose}.\nText is kept {lasts}, and traces {traces}."


def _conversation(run: Document) -> Iterator[str]:
    """Indents all that was said, so that none of it can pose as another speaker."""
    if not (kept := run["conversation"]):
        if run["input"] is None:
            fix = f" To keep that of later runs: greenroom runs text on {run['agent']}"
            yield "Its text is not kept." + (fix if run["env"] == "prod" else "")
        yield from (_said(*each) for each in _last_exchange(run) if each[1])
        return
    if kept["cut"]:
        gone = f", and lacks its first {counted(kept['left_out'], 'message')}"
        yield f"It was too long to be kept whole{gone if kept['left_out'] else ''}."
    if kept["system"]:
        yield _said("System", kept["system"])
    names: dict[str, str] = {}
    for message in kept["messages"]:
        speaker = "Automatic" if message.get("automatic") else message["role"].capitalize()
        if message["role"] == "tool":
            speaker = "Error" if message["is_error"] else "Result"
            speaker += f" of {names.get(message['call_id'], 'a tool')}"
        for part in message["parts"]:
            if part["type"] == "tool_call":
                names[part["id"]] = part["name"]
                yield _said(f"Call of {part['name']}", part["arguments"])
            else:
                yield _said(speaker, part["text"])
    if kept["files"]:
        yield _said("Attached, and not kept", "\n".join(kept["files"]))


def _last_exchange(run: Document) -> list[tuple[str, str]]:
    """Returns a run's input and output, which is all that an unfinished or a 0.1.0 run has."""
    return [("User", run["input"]), ("Assistant", run["output"])]


def _said(speaker: str, text: str) -> str:
    return f"{escaped_line(speaker)}:\n{indent(text.strip(), '  ')}"


def _status(run: Document) -> str:
    status: str = run["status"]
    return f"error ({status})" if run["failed"] and status != "error" else status


def _signals(run: Document) -> Iterator[str]:
    if run["feedback"]:
        yield f"rated {_SCORES[run['feedback']['score']]}"
    failed = (each["monitor"] for each in run["verdicts"] if each["status"] == "failed")
    yield from (f"failed {one_line(name, 24)}" for name in failed)


def _with_words(head: str, words: str | None) -> str:
    return f"{head}: {words}" if words else head


def _duration(milliseconds: int) -> str:
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"
