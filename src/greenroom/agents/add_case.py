"""Adds a test case to an agent's file, and leaves the rest of its text as it is."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from greenroom.agents.definition import read_definition
from greenroom.agents.definition_keys import is_field
from greenroom.agents.frontmatter import is_markdown, split_document
from greenroom.agents.problems import Location, SpecError
from greenroom.agents.spec.apply_file import spec_location
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import CaseOrDataset
from greenroom.agents.spec.validate import validate
from greenroom.agents.spec_files import read_agents
from greenroom.agents.yaml_edit import appended
from greenroom.agents.yaml_text import read_yaml
from greenroom.errors import ConfigError

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_ENTRIES = TypeAdapter(list[CaseOrDataset])


def add_case(text: str, path: Path, name: str, case: Mapping[str, Any]) -> str:
    """Returns the text of a definition or a spec with one more case for the agent of that name.

    The result is read back, so it is never a file that means something else. Raises `ConfigError`.
    """
    wanted = validate(Case, dict(case))
    body = text.removeprefix("\ufeff")
    before = _agents(body, path)
    if name not in before:
        raise ConfigError(f"{path} does not hold the agent {name}.")
    # A block of text that ends the file gains a line break with whatever comes after it.
    same = (before, _agents(f"{body}\n", path))
    for changed in _attempts(body, path, name, json.loads(json.dumps(case))):
        with suppress(ConfigError, LookupError, ValueError):
            after = _agents(changed, path)
            added = Case.model_validate(after[name][1].pop())
            if after in same and added.model_copy(update={"name": wanted.name}) == wanted:
                return text.removesuffix(body) + changed
    raise ConfigError(
        f"The case cannot be added to {path} without changing more than that. If its `tests` "
        "come from a YAML alias or are shared by one, give the agent a list of its own."
    )


def entries_in(text: str, path: Path) -> dict[str, list[Case]]:
    """Gives the `tests` of each agent in a file, by its name. One may be a `Dataset`."""
    agents = _agents(text.removeprefix("\ufeff"), path)
    return {name: _ENTRIES.validate_python(tests) for name, (_, tests) in agents.items()}


def _agents(text: str, path: Path) -> dict[str, tuple[str, list[Any]]]:
    """Gives each agent's instructions and cases."""
    if not is_markdown(path):
        agents = read_agents(text, str(path))
    elif agent := (reading := read_definition(text, path)).agent:
        agents = {agent.name: agent}
    else:
        raise SpecError([p for p in reading.problems if p.severity == "error"] or reading.problems)
    return {name: (agent.instructions, list(agent.tests)) for name, agent in agents.items()}


def _attempts(text: str, path: Path, name: str, case: dict[str, Any]) -> Iterator[str]:
    """Yields the case in the file's own style, and then on one line, which suits any text."""
    for one_line in (False, True):
        with suppress(ConfigError):
            if is_markdown(path):
                yield _in_definition(text, path, case, one_line)
                continue
            for number, document in enumerate(read_yaml(text)):
                if (place := spec_location(document.value, name, path.stem)) is not None:
                    yield appended(text, (number, *place, "tests"), case, one_line=one_line)


def _in_definition(text: str, path: Path, case: dict[str, Any], one_line: bool) -> str:
    """Adds a case to a markdown definition.

    Frontmatter need not be YAML as a whole, so only the field that holds the cases is read.
    """
    document = split_document(text, is_field)
    assert document is not None
    lines = _LINE.findall(text)
    starts = [0, *accumulate(map(len, lines))]
    fields = {field.key: field for field in document.fields}
    place: Location = (0, "t")
    if "tests" in fields:
        field = fields["tests"]
    elif "tests" in read_definition(text, path).sections:
        field, place = fields["spec"], (0, "t", "tests")
    else:
        opening = next(number for number, line in enumerate(lines) if line.strip())
        closing = next(n for n in range(opening + 1, len(lines)) if lines[n].rstrip() == "---")
        first = lines[document.fields[0].line - 1 if document.fields else opening]
        indent, newline = first[: -len(first.lstrip())], first[len(first.rstrip("\r\n")) :]
        lines.insert(closing, f"{indent}tests:{newline}")
        return _in_definition("".join(lines), path, case, one_line)
    start, end = starts[field.line - 1], starts[field.line + len(field.below)]
    # One of the same width stands in for the key, which here needs no space after its colon.
    key = text[start : text.index(":", start) + 1]
    stand_in = f"{key[: -len(key.lstrip())]}t".ljust(len(key) - 1)
    value = text[start + len(key) : end]
    gap = "" if value[:1].isspace() else " "
    changed = appended(f"{stand_in}:{gap}{value}", place, case, one_line=one_line)
    return text[:start] + key + changed[len(key) :].removeprefix(gap) + text[end:]
