"""Turns a skill into instructions for one agent: preloaded, or through the `Skill` tool."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from greenroom.agents.placeholders import SHELL_BLOCK, Placeholders, command_of, mentioned_files
from greenroom.agents.skill import Skill
from greenroom.policy.actions import Allow, Ask, Deny, LoadSkill
from greenroom.policy.rights import Rights
from greenroom.policy.scope import Scope
from greenroom.tools.tool import Arguments, CallContext, Tool, ToolError, ToolOutput, TypedTool

UNTRUSTED = (
    "This project skill is not trusted: its tool grants and dynamic shell blocks stay disabled "
    "until the user trusts it (`greenroom trust`)."
)
_LISTING_LIMIT = 16_000  # characters, shared by all the descriptions
_MOST_FILES = 20


class SkillLoader:
    """Loads skills for one agent, whose rights bind their shell blocks and `@` files."""

    def __init__(self, rights: Rights, root: Path, shell: Tool[Any], reader: Tool[Any]) -> None:
        self.variables = {"CLAUDE_PROJECT_DIR": str(root)}  # the values of `${CLAUDE_…}`
        self.on_load: Callable[[Skill], None] = lambda skill: None
        self._rights = rights
        self.shell = shell
        self._reader = reader
        self._preloaded: dict[Skill, str] = {}

    async def load(self, skill: Skill, arguments: str = "") -> str:
        """Applies the skill's grants, and returns its text with the dynamic parts filled in."""
        where = f"Its files are in {skill.folder}\n\n" if skill.folder else ""
        text = await self._text(skill, arguments)
        self._guard(skill)
        return where + text

    async def files(self, skill: Skill, arguments: str) -> list[str]:
        """Reads the files that a command names with `@`, for a user who invokes it."""
        names = mentioned_files(skill.body) if skill.is_command and skill.trusted else []
        paths = dict.fromkeys(map(self._placeholders(skill, arguments).text, names))
        found: list[str] = []
        for path in paths:
            if len(found) == _MOST_FILES:
                return [*found, f"[Only the first {_MOST_FILES} files are shown.]"]
            with suppress(ToolError):  # It is no file, like `@team`, and stays text.
                found.append(f"@{path}:\n{await self._file(path)}")
        return found

    async def preload(self, skill: Skill) -> str:
        """Loads it for the system prompt, once: blocks that ran each turn would spoil the cache."""
        if skill not in self._preloaded:
            self._preloaded[skill] = await self._text(skill, "")
        self._guard(skill)
        return self._preloaded[skill]

    def _guard(self, skill: Skill) -> None:
        self._rights.skill_denials |= dict.fromkeys(
            Scope(deny=skill.disallowed_tools).denied, skill.name
        )
        self.on_load(skill)

    def _placeholders(self, skill: Skill, arguments: str) -> Placeholders:
        folder = {"CLAUDE_SKILL_DIR": str(skill.folder)} if skill.folder else {}
        return Placeholders(arguments, skill.argument_names, self.variables | folder)

    async def _text(self, skill: Skill, arguments: str) -> str:
        if skill.trusted:
            self._rights.grant(map(self._placeholders(skill, "").rule, skill.allowed_tools))
        placeholders = self._placeholders(skill, arguments)
        text, end = "", 0
        # One pass, so that neither an argument nor a command's output can bring a block of its own.
        for block in SHELL_BLOCK.finditer(skill.body):
            text, end = text + placeholders.text(skill.body[end : block.start()]), block.end()
            if skill.trusted:
                text += await self._output(placeholders.command(command_of(block)))
            else:
                text += f"[not run: {command_of(block)}]"
        sections = [
            "" if skill.trusted else UNTRUSTED,
            (text + placeholders.text(skill.body[end:])).strip(),
            f"Arguments: {arguments}" if arguments and not placeholders.took_arguments else "",
        ]
        return "\n\n".join(filter(None, sections))

    async def _file(self, path: str) -> str:
        args = self._reader.parse({"path": path})
        decision = await self._rights.check(self._reader.spec.name, self._reader.action(args))
        if not isinstance(decision, Allow):
            return f"[not read: {decision.reason}]"
        return (await self._reader.run(args, CallContext("skill"))).text

    async def _output(self, command: str) -> str:
        args = self.shell.parse({"command": command})
        # Trusting the skill is the approval of its blocks. Deny and ask rules still hold.
        decision = await self._rights.check(self.shell.spec.name, self.shell.action(args))
        if isinstance(decision, Deny) or (isinstance(decision, Ask) and decision.by_rule):
            return f"[not run: {decision.reason}]"
        harden = isinstance(decision, Allow) and decision.because_read_only
        try:
            closed = self._rights.closed_paths
            context = CallContext("skill", because_read_only=harden, closed=closed)
            output = await self.shell.run(args, context)
        except ToolError as error:
            return f"[failed: {error}]"
        return output.text.strip()


class _Invocation(Arguments):
    name: str
    arguments: str = Field("", description="Passed to the skill as text")


class SkillTool(TypedTool[_Invocation]):
    name = "Skill"
    arguments = _Invocation
    lane = "workspace"  # Its grants and shell blocks bear on the calls after it.

    def __init__(
        self, skills: Mapping[str, Skill], preloaded: Iterable[str], loader: SkillLoader
    ) -> None:
        self._skills = {name: skill for name, skill in skills.items() if skill.model_invocable}
        self._preloaded = set(preloaded)
        self._loader = loader
        listed = sorted(self._skills.keys() - self._preloaded)
        share = _LISTING_LIMIT // max(1, len(listed))
        self.description = "\n".join(
            [
                "Load a skill's instructions before you do the kind of work it describes.",
                *(f"- {name}: {self._skills[name].description[:share]}" for name in listed),
            ]
        )

    def action(self, args: _Invocation) -> LoadSkill:
        return LoadSkill(args.name.removeprefix("/"), args.arguments)

    async def run(self, args: _Invocation, context: CallContext) -> ToolOutput:
        skill = self._skills.get(args.name.removeprefix("/"))
        if skill is None:
            names = ", ".join(sorted(self._skills))
            raise ToolError(f"there is no skill {args.name!r} that you can load. Skills: {names}.")
        if skill.name in self._preloaded:
            return ToolOutput(f"{skill.name} is already preloaded: see your system prompt.")
        return ToolOutput(await self._loader.load(skill, args.arguments))
