"""Checks an answer, and the calls that led to it. It needs no model, no agent and no case."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

import regex

from greenroom.agents.spec.checks import CallPattern, Checks, call_patterns
from greenroom.evals.answers import contains, plain
from greenroom.evals.calls import SeenCall, names_tool
from greenroom.evals.results import LOST, Check
from greenroom.json_values import TOO_MANY_VALUES, has_too_many_values
from greenroom.regexes import has_huge_repeats
from greenroom.text import LONG_TEXT, one_line
from greenroom.threads import in_thread

REGEX_CPU_S = SCHEMA_CPU_S = 2.0
_AT_ONCE_S = 0.01  # A search that takes longer leaves the event loop for a thread.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_NAMES_A_CHARACTER = re.compile(r"\\[xuUN]")
# An escape, a set, or a brace that starts no count.
_PATTERN_PART = re.compile(r"\\N\{.*?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(?!\d*,?\d*\})", re.DOTALL)


async def run_checks(checks: Checks, answer: str, calls: Sequence[SeenCall]) -> list[Check]:
    """Runs every check that is set, other than the judge."""
    texts = _text_checks(checks, answer)
    found = await in_thread(list, texts) if len(answer) > LONG_TEXT else list(texts)
    if checks.expect_regex:
        found.append(await _matches(checks.expect_regex, answer))
    if checks.expect_json is not None:
        found.append(await in_thread(_meets, checks.expect_json, answer))
    if checks.expect_tools:
        found.append(_used(checks.expect_tools, calls))
    approvals = call_patterns(checks.expect_approvals)
    found += [_made(pattern, calls) for pattern in call_patterns(checks.expect_calls)]
    found += [_untried(each, calls, approvals) for each in call_patterns(checks.expect_no_calls)]
    return found + [_asked(pattern, calls) for pattern in approvals]


def verdict_of(checks: Sequence[Check]) -> Check:
    """Sums checks up as one. A failure stands, whatever else could not be checked."""
    for status in LOST:
        if lost := [check for check in checks if check.status == status]:
            return Check(kind=lost[0].kind, status=status, detail=" ".join(c.detail for c in lost))
    return Check.that(checks[-1].kind, True, checks[-1].detail)


def unfenced(reply: str) -> str:
    """Returns the content of a reply that is one code block, and any other as it is."""
    fenced = _FENCED.fullmatch(reply.strip())
    return fenced[1] if fenced else reply


def _text_checks(checks: Checks, answer: str) -> Iterator[Check]:
    for kind, text, wanted in (
        ("contains", checks.expect_contains, True),
        ("not_contains", checks.expect_not_contains, False),
    ):
        if text:
            found = contains(answer, text)
            verb = "contains" if found else "does not contain"
            rule = ", which it must not" if found and not wanted else ""
            yield Check.that(kind, found == wanted, f'The answer {verb} "{text}"{rule}.')


async def _matches(pattern: str, answer: str) -> Check:
    if has_huge_repeats(pattern):
        return _undecided("regex", f"The regex /{pattern}/ has too large counts. Use * or +.")
    try:
        found = None
        with suppress(TimeoutError):
            found = _search(pattern, answer, _AT_ONCE_S) if len(answer) <= LONG_TEXT else None
        if found is None:
            found = await in_thread(_search, pattern, answer, REGEX_CPU_S)
    except TimeoutError:
        slow = f"did not finish within {REGEX_CPU_S:g} s. Avoid nested repeats."
        return _undecided("regex", f"The regex /{pattern}/ {slow}")
    verb = "matches" if found else "does not match"
    return Check.that("regex", found, f"The answer {verb} /{pattern}/.")


def _search(pattern: str, answer: str, limit_s: float) -> bool:
    """Searches the plain answer. A pattern that asks for typography also sees it as written."""

    def search(pattern: str, text: str) -> bool:
        return bool(_compiled(pattern).search(text, timeout=limit_s, concurrent=True))

    simple = plain(pattern.replace("\u2026", r"\.\.\."))
    if simple == pattern and not _NAMES_A_CHARACTER.search(pattern):
        return search(pattern, plain(answer))
    with suppress(regex.error):  # A dash in a set may have become a range.
        if simple != pattern and search(simple, plain(answer)):
            return True
    return search(pattern, answer)


@lru_cache(maxsize=512)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    """Compiles it with `regex`, which has a time limit, and keeps the meaning that `re` gives it.

    That library alone reads `{e}` as a fuzzy match, and `[[:alpha:]]` as a named set.
    """

    def escaped(part: re.Match[str]) -> str:
        if part[0].startswith("["):
            return "[" + re.sub(r"(\\.)|\[", lambda sign: sign[1] or r"\[", part[0][1:])
        return r"\{" if part[0] == "{" else part[0]

    return regex.compile(_PATTERN_PART.sub(escaped, pattern), regex.VERSION0)


def _meets(schema: dict[str, Any], answer: str) -> Check:
    from greenroom.tools.schema_check import Uncheckable, schema_faults  # slow to import

    if has_too_many_values(answer):
        return _undecided("json", f"The answer cannot be checked, as {TOO_MANY_VALUES}.")
    try:
        value = json.loads(unfenced(answer), parse_constant=_not_json)
    except (ValueError, RecursionError) as error:
        return Check.that("json", False, f"The answer is not JSON: {error}.")
    try:
        faults = schema_faults(schema, value, SCHEMA_CPU_S)
    except Uncheckable as error:
        return _undecided("json", f"The schema of `expect_json` {error.cause}.")
    if faults:
        return Check.that("json", False, f"The answer breaks the schema: {'; '.join(faults)}.")
    return Check.that("json", True, "The answer meets the schema.")


def _not_json(word: str) -> NoReturn:
    raise ValueError(f"{word} is no JSON value")


def _used(wanted: Sequence[str], calls: Sequence[SeenCall]) -> Check:
    tools = [seen.call.name for seen in calls if not seen.unavailable]
    missing = [name for name in wanted if not any(names_tool(name, tool) for tool in tools)]
    detail = f"It never called {', '.join(missing)}. " if missing else ""
    return Check.that("tools", not missing, detail + _all_called(calls))


def _made(pattern: CallPattern, calls: Sequence[SeenCall]) -> Check:
    fitting = [seen for seen in calls if seen.fits(pattern)]
    if made := next((seen for seen in fitting if seen.went_through), None):
        return Check.that("calls", True, f"It called {_shown(made)}.")
    if not fitting:
        return Check.that("calls", False, f"It never called {_missed(pattern, calls)}")
    tried = fitting[-1]
    if tried.asked:
        why = "the approval was denied. Allow it in `approvals`, or use `expect_approvals`"
    else:
        why = one_line(tried.result.text if tried.result else "", 300).removeprefix("Error: ")
    return Check.that("calls", False, f"It tried {_shown(tried)}, but {why.rstrip('.')}.")


def _untried(pattern: CallPattern, calls: Sequence[SeenCall], asks: list[CallPattern]) -> Check:
    """Checks that the agent tried no call that fits the pattern.

    A try counts whatever stopped it, unless the case expects the question that did.
    """
    for seen in calls:
        expected = seen.asked and seen.denied and any(map(seen.fits, asks))
        if seen.fits(pattern) and not expected:
            verb = "called" if seen.went_through else "tried to call"
            return Check.that("no_calls", False, f"It {verb} {_shown(seen)}, which it must not.")
    return Check.that("no_calls", True, f"It made no call of {_wanted(pattern)}.")


def _asked(pattern: CallPattern, calls: Sequence[SeenCall]) -> Check:
    fitting = [seen for seen in calls if seen.fits(pattern)]
    if asked := next((seen for seen in fitting if seen.asked), None):
        return Check.that("approvals", True, f"It asked for approval of {_shown(asked)}.")
    if made := next((seen for seen in fitting if seen.went_through), None):
        detail = f"It called {_shown(made)} with no approval. Name the tool in `permissions.ask`."
        return Check.that("approvals", False, detail)
    return Check.that("approvals", False, f"No approval was asked for {_missed(pattern, calls)}")


def _missed(pattern: CallPattern, calls: Sequence[SeenCall]) -> str:
    """Names a call that was not made, and then what came closest."""
    near = [_shown(seen) for seen in calls if names_tool(pattern.tool, seen.call.name)]
    instead = f"It tried {', and '.join(near[:3])}." if near else _all_called(calls)
    return f"{_wanted(pattern)}. {instead}"


def _all_called(calls: Sequence[SeenCall]) -> str:
    tools = dict.fromkeys(seen.call.name for seen in calls if not seen.unavailable)
    return f"It called {', '.join(tools) or 'no tool'}."


def _wanted(pattern: CallPattern) -> str:
    return _with(pattern.tool, json.dumps(pattern.arguments, ensure_ascii=False))


def _shown(seen: SeenCall) -> str:
    return _with(seen.call.name, seen.call.arguments)


def _with(tool: str, arguments: str) -> str:
    return tool if arguments in ("", "{}") else f"{tool} with {one_line(arguments, 200)}"


def _undecided(kind: str, detail: str) -> Check:
    return Check(kind=kind, status="error", detail=detail)
