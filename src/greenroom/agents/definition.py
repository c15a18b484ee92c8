"""Reads a markdown definition into an `Agent`."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from greenroom.agents import values
from greenroom.agents.agent import Agent, KnowledgePaths
from greenroom.agents.definition_keys import LIMITS, buried_limits, is_field, key_problems
from greenroom.agents.fields import Field
from greenroom.agents.frontmatter import declared_name, split_document
from greenroom.agents.mcp_server import read_servers
from greenroom.agents.problems import Lines, Problem, Severity, SpecError, Unreadable
from greenroom.agents.spec_keys import (
    BODY,
    is_knowledge,
    is_monitors,
    is_sandbox,
    is_spec,
    is_triggers,
    own_tool_names,
    said_twice,
    spec_document,
)
from greenroom.agents.tool_lists import read_ask, read_scope
from greenroom.policy.names import FORK

MAX_NAME_LENGTH = 128

# For each key: the attribute of `Agent` that it sets, and its reader.
_READERS: dict[str, tuple[str, Callable[[Field], Any]]] = {
    "description": ("description", values.text),
    "model": ("model", values.text),
    "effort": ("options", values.options),
    "permissionMode": ("mode", values.mode),
    "maxTurns": ("max_turns", values.turns),
    "timeoutMinutes": ("timeout_minutes", values.minutes),
    "isolation": ("isolated", values.isolated),
    "background": ("background", values.switch),
    "color": ("color", values.color),
    "skills": ("skills", values.skills),
    "hooks": ("hooks", values.hooks),
    "initialPrompt": ("initial_prompt", values.text),
}
# These are sections of a spec, and its schema checks them when they are run or published.
_SECTIONS = ("tests", "judge")
# Other products have keys of these names too.
_SHAPES = {
    "spec": "a spec's keys",
    "sandbox": "true, false or its own keys",
    "triggers": "a list of entries, each with a name, a task, and a cron or a webhook",
    "monitors": "a list of entries, each with a name and a check",
    "knowledge": "a list of folders, such as [./handbook]",
}
# A bad one skips the file. Any other is left at its default.
_ESSENTIAL = (*LIMITS, *_SECTIONS, "hooks")


@dataclass(slots=True)
class DefinitionReading:
    agent: Agent | None  # None when the file is skipped, or is no definition
    name: str  # the name that the file claims even when skipped; empty when it is no definition
    problems: list[Problem]
    lines: dict[str, int] = field(default_factory=dict)  # where each key is
    inline_servers: dict[str, dict[str, Any]] = field(default_factory=dict)  # as written
    sections: dict[str, Any] = field(default_factory=dict)  # those of a spec, as written
    section_lines: Lines = field(default_factory=dict)  # where each value in them is
    plain: Agent | None = None  # what its own keys say, without those under `spec:`


def read_definition(text: str, path: str | Path) -> DefinitionReading:
    """Reads a markdown definition into an agent and its problems.

    Never raises. Trust is the caller's to apply, as `load_project` does.
    """
    path = str(path)
    try:
        document = split_document(text, is_field)
    except Unreadable as error:
        return unreadable_definition(text, path, error)
    if document is None:
        ignored = "no frontmatter, so it is not a definition: start the file with a line of ---"
        return DefinitionReading(
            None, "", [Problem.on_line(path, 1, "note", ignored, loses="nothing")]
        )
    found = buried_limits(document, path)
    return read_fields(document.fields, document.body, path, _file_name(path), found)


def unreadable_definition(text: str, path: str, error: Unreadable) -> DefinitionReading:
    name = declared_name(text) or _file_name(path)
    return DefinitionReading(None, name, [error.in_file(path)])


def read_fields(
    fields: Sequence[Field], body: str, path: str, name: str, found: Iterable[Problem] = ()
) -> DefinitionReading:
    """Reads a definition's fields and body. `name` is used when no field gives one."""
    problems = [*found, *key_problems(fields, path)]
    by_key = {field.key: field for field in fields}
    lines = {field.key: field.line for field in fields}
    settings: dict[str, Any] = {}
    sections: dict[str, Any] = {}

    def report(line: int, message: str, severity: Severity = "warning") -> None:
        problems.append(Problem.on_line(path, line, severity, message))

    spec = _shaped(by_key.get("spec"), is_spec, "error", report) or {}
    if (sandbox := _shaped(by_key.get("sandbox"), is_sandbox, "warning", report)) is not None:
        sections["sandbox"] = sandbox
    if triggers := _shaped(by_key.get("triggers"), is_triggers, "warning", report):
        sections["triggers"] = triggers
    if monitors := _shaped(by_key.get("monitors"), is_monitors, "warning", report):
        sections["monitors"] = monitors
    names_paths = partial(is_knowledge, file=path)
    if knowledge := _shaped(by_key.get("knowledge"), names_paths, "warning", report):
        sections["knowledge"] = knowledge
        settings["knowledge"] = KnowledgePaths(tuple(knowledge), path)
    equipped = spec | {"knowledge": knowledge} if knowledge else spec
    own_tools, ask = own_tool_names(equipped) if equipped else (), None
    try:
        if "ask" in by_key and (ask := read_ask(by_key["ask"], report, own_tools)) is None:
            report(lines["ask"], "ask is ignored: here it takes rules, such as Edit", "note")
    except Unreadable as error:
        report(error.line, str(error), "error")
    ours = {key: key in sections for key in ("sandbox", "triggers", "monitors", "knowledge")}
    ours["ask"] = bool(ask)
    said = {key: line for key, line in lines.items() if ours.get(key, True)}
    for line, twice in (
        said_twice(said | ({BODY: lines["spec"]} if body else {}), spec) if spec else ()
    ):
        report(line, twice, "error")
    try:
        name = ("name" in by_key and by_key["name"].text().partition("\n")[0]) or name
        _check_name(name, lines.get("name", 1))
        lists = by_key.get("tools"), by_key.get("disallowedTools")
        scope = read_scope(*lists, report, own_tools, ask or ())
    except Unreadable as error:
        report(error.line, str(error), "error")
    if name == FORK:
        reserved = f"the name {name} is reserved for conversation forks; choose another"
        return DefinitionReading(
            None, name, [Problem.ignored(path, lines.get("name", 1), reserved)]
        )

    for key, source in by_key.items():
        try:
            if key in _SECTIONS:
                sections[key] = values.section(source)
            elif key in _READERS:
                attribute, read = _READERS[key]
                if (value := read(source)) is not None:
                    settings[attribute] = value
        except Unreadable as error:
            report(error.line, str(error), "error" if key in _ESSENTIAL else "warning")
    if "description" not in settings:
        advice = "no description: add one, so it is picked for its work"
        line = lines.get("description", 1)
        problems.append(Problem.on_line(path, line, "warning", advice, loses="nothing"))

    inline = {}
    if "mcpServers" in by_key:
        servers = read_servers(by_key["mcpServers"], os.environ)
        inline = servers.inline
        settings["mcp_servers"] = tuple(servers.usable.values())
        settings["mcp_skipped"] = tuple(servers.skipped)
        for warning in servers.warnings:
            report(lines["mcpServers"], warning)
        if servers.skipped:
            report(lines["mcpServers"], f"mcp servers skipped: {', '.join(servers.skipped)}")

    for cut in (each for source in fields for each in source.warnings):
        message = f"{cut.path} {cut.message}"
        problems.append(Problem.on_line(path, cut.line or 1, "warning", message, loses="nothing"))
    problems.sort(key=lambda problem: problem.line or 0)
    if any(problem.severity == "error" for problem in problems):
        return DefinitionReading(None, name, problems, lines)
    tests, judge = tuple(sections.get("tests") or ()), sections.get("judge") or None
    plain = Agent(
        name=name, instructions=body, path=path, scope=scope, tests=tests, judge=judge, **settings
    )
    value_lines = {at: line for key in sections for at, line in by_key[key].lines.items()}
    value_lines |= {at[1:]: line for at, line in by_key["spec"].lines.items()} if spec else {}
    reading = DefinitionReading(
        plain, name, problems, lines, inline, sections | spec, value_lines, plain
    )
    if spec:
        try:
            reading.agent = _with_spec(plain, settings.keys(), equipped, value_lines)
        except SpecError as error:
            for each in error.errors:
                report(each.line or lines["spec"], f"spec.{each.path}: {each.message}", "error")
            return DefinitionReading(None, name, problems, lines)
    return reading


def _shaped(
    source: Field | None,
    fits: Callable[[Any], bool],
    if_unreadable: Severity,
    report: Callable[[int, str, Severity], None],
) -> Any:
    """Reads a key that other products use too. A value of another shape is left as a note."""
    try:
        if source is None or (value := source.data()) is None:
            return None
    except Unreadable as error:
        report(error.line, str(error), if_unreadable)
        return None
    if not fits(value):
        report(source.line, f"{source.key} is ignored: here it takes {_SHAPES[source.key]}", "note")
        return None
    return value


def _with_spec(plain: Agent, given: Iterable[str], spec: dict[str, Any], lines: Lines) -> Agent:
    """The agent that `spec:` describes, with the `given` values of the definition's own keys."""
    from greenroom.agents.resolve import resolve_file  # slow to import
    from greenroom.agents.spec.entries import AgentEntry, ApplyFile
    from greenroom.agents.spec.validate import validate_spec

    checked = validate_spec(spec_document(plain, plain.model, spec), lines)
    entry = AgentEntry.model_construct(name=plain.name, slug=plain.name, spec=checked)
    agent = resolve_file(ApplyFile.model_construct(agents=[entry]), plain.path or "")[plain.name]
    own = {key: getattr(plain, key) for key in given if key != "options"}
    return replace(agent, **own, tests=plain.tests or agent.tests, judge=plain.judge)


def _file_name(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _check_name(name: str, line: int) -> None:
    if not (name and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise Unreadable(line, f"a name is 1 to {MAX_NAME_LENGTH} printable characters")
