"""Checks an answer, and the calls that led to it."""

import asyncio
import json
import sys
import unicodedata
from collections.abc import Sequence

from greenroom.agents.spec.cases import Case
from greenroom.evals.results import Check
from greenroom.policy.names import CODING_CLIENT_TOOLS, canonical

REGEX_CPU_S = 2.0

# A process of its own, since nothing can interrupt `re` in a thread. The timer ends it.
_SEARCH = """\
import json, re, signal, sys
pattern, text, seconds = json.load(sys.stdin)
signal.setitimer(signal.ITIMER_PROF, seconds)
print(int(re.search(pattern, text) is not None))
"""


async def check_expectations(case: Case, answer: str, tools: Sequence[str]) -> list[Check]:
    checks = []
    for kind, text, wanted in (
        ("contains", case.expect_contains, True),
        ("not_contains", case.expect_not_contains, False),
    ):
        if text:
            found = contains(answer, text)
            verb = "contains" if found else "does not contain"
            rule = ", which it must not" if found and not wanted else ""
            checks.append(Check.that(kind, found == wanted, f'The answer {verb} "{text}"{rule}.'))
    if case.expect_regex:
        checks.append(await _matches(case.expect_regex, answer))
    if case.expect_tools:
        checks.append(_called(case.expect_tools, tools))
    return checks


def contains(answer: str, text: str) -> bool:
    return _folded(text) in _folded(answer)


def _folded(text: str) -> str:
    """An accent may be typed as part of its letter, or after it."""
    return unicodedata.normalize("NFC", text.casefold())


async def _matches(pattern: str, answer: str) -> Check:
    pipe = asyncio.subprocess.PIPE
    search = await asyncio.create_subprocess_exec(
        sys.executable, "-IS", "-c", _SEARCH, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        output, _ = await search.communicate(json.dumps([pattern, answer, REGEX_CPU_S]).encode())
    finally:
        if search.returncode is None:
            search.kill()
            await search.wait()
    if search.returncode:
        slow = f"/{pattern}/ did not finish within {REGEX_CPU_S:g} s. Avoid nested repeats."
        return Check(kind="regex", status="error", detail=f"The regex {slow}")
    found = bool(int(output))
    verb = "matches" if found else "does not match"
    return Check.that("regex", found, f"The answer {verb} /{pattern}/.")


def _called(wanted: Sequence[str], tools: Sequence[str]) -> Check:
    # A definition knows the evaluation's tools by their names in the terminal.
    aliases = {CODING_CLIENT_TOOLS[name] for name in tools if name in CODING_CLIENT_TOOLS}
    missing = [name for name in wanted if name not in tools and canonical(name) not in aliases]
    called = f"It called {', '.join(dict.fromkeys(tools)) or 'no tool'}."
    detail = f"It never called {', '.join(missing)}. {called}" if missing else called
    return Check.that("tools", not missing, detail)
