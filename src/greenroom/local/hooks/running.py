"""Picks the hooks that an event meets, and runs them."""

import asyncio
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from greenroom.agents.skill import Skill
from greenroom.errors import ConfigError
from greenroom.local.hooks import claude
from greenroom.local.hooks.answers import HookResult, combined, failure, read_answer, title_of
from greenroom.local.hooks.env_file import BadEnvFile, env_file
from greenroom.local.settings import GUARD_EVENTS, Hook, matcher_finds
from greenroom.policy.names import ALIASES, canonical
from greenroom.sandbox.workspace import Workspace

_TIMEOUTS_S = {"greenroom": 60.0, "claude": 600.0}
# A name or a path, with nothing in it that only a running shell knows.
_PLAIN = r"""(?:"?\$\{?CLAUDE_PROJECT_DIR\}?"?|~)?[\w./"-]+"""
_PROGRAM = re.compile(rf"({_PLAIN})(?:\s|$)(?!\s*\()")
_SCRIPT = re.compile(
    r"(?:(?:ba|z)?sh|python[\d.]*|node|ruby|perl|bun(?: run)?|uv run|npx tsx)"
    rf"""\s+({_PLAIN}\.(?:sh|py|[cm]?js|ts|rb|pl)"?)(?:\s|$)"""
)
_CHECKS = (
    (_PROGRAM, "p=$(command -v -- {}) && [[ $p != */* || -x $p ]]", "is missing or not executable"),
    (_SCRIPT, "test -r {}", "is missing"),
)
_UNTRUSTED = "waits for trust: run `greenroom trust`"


class Hooks:
    """Runs the hooks of one session, in its workspace and outside any sandbox."""

    def __init__(
        self,
        configured: dict[str, list[Hook]],
        workspace: Workspace,
        session_id: str,
        transcript: Callable[[str | None], Path],
        attended: bool = False,
    ) -> None:
        self.configured = configured  # by the settings
        # Those of the skills that each agent has loaded, by its task.
        self.of_skills: dict[str | None, dict[Skill, list[tuple[str, Hook]]]] = {}
        self.transcript = transcript  # of a task, or of the main agent
        self.attended = attended  # a person can be asked
        self.exported: dict[str, str] = {}  # by way of `CLAUDE_ENV_FILE`, for the agents' commands
        self._exporting = asyncio.Lock()
        self._workspace = workspace
        self._session = {"session_id": session_id, "transcript_path": str(transcript(None))}
        root = str(workspace.root)
        self._env = {"GREENROOM_PROJECT_DIR": root, "CLAUDE_PROJECT_DIR": root}
        self._claude_env = self._env | {"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": session_id}
        self._in_background: set[asyncio.Task[None]] = set()

    def require_trust(self) -> None:
        """Refuses to go on without an imported guard, unless a person can stand in for it."""
        for event, hook in () if self.attended else self._guards():
            if hook.waits:
                raise ConfigError(f"the {title_of(event, hook)} {_UNTRUSTED}, or pass --trust")

    async def require_programs(self) -> None:
        """Refuses to go on if an imported guard plainly cannot be started."""
        faults: list[str] = []
        lines = []
        for event, hook in self._guards():
            for form, check, fault in (
                () if hook.waits or hook.on_failure == "continue" else _CHECKS
            ):
                if (found := form.match(hook.command)) and found[1].count('"') % 2 == 0:
                    lines.append(f"{check.format(found[1])} || echo {len(faults)}")
                    faults.append(f"{title_of(event, hook)} cannot start: {found[1]} {fault}")
        done = await self._workspace.run("\n".join(lines), env=self._env) if lines else None
        for number in filter(str.isdecimal, done.stdout.split() if done else ()):
            raise ConfigError(f"the {faults[int(number)]}. Mend that, or remove it from settings.")

    async def run(
        self,
        event: str,
        hooks: Iterable[Hook],
        fields: Callable[[Hook], dict[str, Any]],
        warn: Callable[[str], None],
    ) -> HookResult:
        """Runs these hooks side by side, each with the `fields` of its dialect as its input."""
        runs = []
        async with asyncio.TaskGroup() as group:
            for hook in {
                (h.command, h.dialect, h.waits, h.in_background): h for h in hooks
            }.values():
                stdin = _line(
                    self._session | {"hook_event_name": event} | fields(hook), hook.dialect
                )
                if hook.in_background or event == "Notification":
                    task = asyncio.create_task(self._run_aside(event, hook, stdin, warn))
                    self._in_background.add(task)
                    task.add_done_callback(self._in_background.discard)
                else:
                    runs.append(group.create_task(self._run(event, hook, stdin)))
        result = combined(event, [run.result() for run in runs])
        for warning in result.warnings:
            warn(warning)
        return result

    async def aclose(self) -> None:
        """Gives the hooks in the background a moment to end, and stops the rest."""
        if self._in_background:
            await asyncio.wait(self._in_background, timeout=2)
        for task in self._in_background:
            task.cancel()
        await asyncio.gather(*self._in_background, return_exceptions=True)

    def _guards(self) -> Sequence[tuple[str, Hook]]:
        listed = ((event, h) for event in GUARD_EVENTS for h in self.configured.get(event, ()))
        return [(event, hook) for event, hook in listed if hook.is_imported_guard(event)]

    async def _run_aside(
        self, event: str, hook: Hook, stdin: bytes, warn: Callable[[str], None]
    ) -> None:
        result = await self._run(event, hook, stdin)
        if said := result.blocked or result.context:
            warn(f"{title_of(event, hook)} said, in the background: {said}")
        for warning in result.warnings:
            warn(warning)

    async def _run(self, event: str, hook: Hook, stdin: bytes) -> HookResult:
        if hook.waits:
            return HookResult(permission="ask", question=f"{title_of(event, hook)} {_UNTRUSTED}")
        timeout_s = hook.timeout_s or _TIMEOUTS_S[hook.dialect]
        env = self._claude_env if hook.dialect == "claude" else self._env
        exports = event == "SessionStart" and hook.dialect == "claude"
        try:
            # Never in an agent's worktree, where `./check.sh` is a copy that the agent may rewrite.
            async with (
                env_file(self._workspace, env, self.exported, self._exporting)
                if exports
                else nullcontext(env) as env
            ):
                done = await self._workspace.run(
                    hook.command, env=env, stdin=stdin, timeout_s=timeout_s
                )
        except OSError as error:
            return failure(event, hook, f"could not start: {error}", started=False)
        except BadEnvFile as error:
            result = read_answer(event, hook, done)
            return replace(result, warnings=[*result.warnings, f"{title_of(event, hook)} {error}"])
        if done.timed_out:
            return failure(event, hook, f"was stopped after {timeout_s:g} s")
        return read_answer(event, hook, done)


def _line(fields: dict[str, Any], dialect: str) -> bytes:
    # Scripts that search the text, as with `grep '"command":"rm'`, count on each one's spacing.
    separators = (",", ":") if dialect == "claude" else None
    # A lone surrogate becomes its JSON escape, and other text stays as `grep` expects it.
    text = json.dumps(fields, ensure_ascii=False, default=str, separators=separators)
    return f"{text}\n".encode(errors="backslashreplace")


def matches(hook: Hook, name: str) -> bool:
    """Names with `|` or `,` between them match exactly. Anything else is a regular expression."""
    matcher = hook.matcher.strip()
    if matcher in ("", "*"):
        return True
    theirs = claude.agent_type(claude.tool_name(name))
    for word in re.split(r"\s*[|,]\s*", matcher):
        if word in (name, theirs) or canonical(word) == name:
            return True
        # A server's name may have been changed to suit the model; `canonical` knows how.
        server = re.fullmatch(r"(mcp__.+__)\.?\*", word)
        if server and fnmatchcase(name, canonical(server[1].replace("\\", "") + "*")):
            return True
    if re.fullmatch(r"[\w\s|,-]+", matcher):
        return False
    spellings = [name, *(alias for alias, ours in ALIASES.items() if ours == name)]
    if hook.dialect == "claude":  # so that `^(?!Read$)` leaves ReadFile out
        spellings = [theirs, *(["Task"] if name == "Task" else [])]
    return any(matcher_finds(matcher, spelling) for spelling in spellings)
