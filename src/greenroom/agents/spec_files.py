"""Reads the files and folders that `validate`, `apply` and `test` are given."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from greenroom.agents import limits
from greenroom.agents.agent import Agent
from greenroom.agents.frontmatter import is_markdown
from greenroom.agents.problems import Problem, SpecError
from greenroom.agents.published import (
    Publishing,
    hidden_in_the_terminal,
    left_in_the_terminal,
    publish,
)
from greenroom.agents.resolve import resolve_file
from greenroom.agents.spec.advice import spec_warnings
from greenroom.agents.spec.apply_file import validate_apply
from greenroom.agents.spec.entries import AgentEntry, ApplyFile, cycle_message, find_cycle
from greenroom.agents.spec.kinds import ENVS
from greenroom.agents.spec.local_files import LocalFiles
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.validate import validate_spec
from greenroom.agents.spec_keys import on_model
from greenroom.agents.yaml_text import read_yaml
from greenroom.folders import RECORDINGS
from greenroom.text import slugify

STDIN = Path("-")
_SUFFIXES = (".yaml", ".yml", ".json", ".md")
_BLANK = "\ufeff \t\r\n\0".encode()


@dataclass(frozen=True)
class Loaded:
    content: ApplyFile  # of all the files together
    origins: dict[str, str]  # each agent's slug, and the file that it came from
    warnings: list[str]
    files: LocalFiles  # what their paths led to


def load_files(
    paths: Iterable[Path], publishing: Publishing | None = None, store: LocalFiles | None = None
) -> Loaded:
    """Loads agents from files and folders.

    `-` is standard input. Raises `SpecError` with every problem of every file.
    """
    publishing = publishing or Publishing()
    reader = _Loader(publishing, store or LocalFiles(publishing.skills.values()))
    for path in paths:
        files = list(_files_in(path)) if path.is_dir() and path != STDIN else [path]
        if not files:
            reader.problems.append(
                Problem("", "The folder has no spec or definition.", file=str(path))
            )
        # A fixture's own JSON and YAML are no specs, which shows only once all have been read.
        # Outer files come first, so that thousands of documents that they name are not parsed.
        readings = {
            file: reader.read(file)
            for file in sorted(files, key=lambda file: len(file.parts))
            if file == path or not reader.store.is_content(file)
        }
        for file in sorted(readings):
            if file == path or not reader.store.is_content(file):
                reader.keep(readings[file])
    reader.read_subagents()
    return reader.result()


@dataclass
class _FileReading:
    file: str
    contents: list[ApplyFile] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Loader:
    publishing: Publishing
    store: LocalFiles
    problems: list[Problem] = field(default_factory=list)
    warnings: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    entries: dict[tuple[str, str], tuple[Any, str]] = field(default_factory=dict)
    definitions: dict[str, int | None] = field(default_factory=dict)  # the line of each's `model`

    def read(self, path: Path, *, sandbox: bool = False) -> _FileReading:
        reading = _FileReading("<stdin>" if path == STDIN else str(path))
        try:
            reading.contents += self._contents(path, reading, sandbox)
        except SpecError as error:
            reading.problems += error.errors
        return reading

    def keep(self, reading: _FileReading) -> None:
        file, problems = reading.file, reading.problems
        self.warnings[file] += reading.warnings
        for content in reading.contents:
            problems += self._add(content, file)
        self.problems += [replace(problem, file=problem.file or file) for problem in problems]

    def _contents(self, path: Path, reading: _FileReading, sandbox: bool) -> Iterator[ApplyFile]:
        text = _text_of(path)
        if is_markdown(path):
            how = replace(self.publishing, sandbox=sandbox)
            entry, reading.warnings, line = publish(text, path, how, self.store)
            self.definitions[entry.slug] = line
            yield ApplyFile(agents=[entry])
            return
        if not (documents := read_yaml(text)):
            reading.problems.append(Problem("", "The file is empty."))
        for document in documents:
            reading.problems += document.problems
            reading.warnings += map(str, document.warnings)
            try:
                content = validate_apply(document.value, document.lines, name=path.stem)
                content = content.model_copy(update=self._with_models(content))
                yield self.store.freeze(content, None if path == STDIN else path, document.lines)
            except SpecError as error:
                reading.problems += error.errors

    def _add(self, content: ApplyFile, file: str) -> Iterator[Problem]:
        for key in ApplyFile.model_fields:
            for entry in getattr(content, key):
                name = entry.slug if key == "agents" else entry.name
                first, where = self.entries.setdefault((key, name), (entry, file))
                if first != entry:
                    yield Problem(key, f"{name!r} is also in {where}, and differs. Keep one.")
        for agent in content.agents:
            self.warnings[file] += [f"{agent.slug}: {text}" for text in spec_warnings(agent.spec)]

    def read_subagents(self) -> None:
        """Adds the definitions that an agent names, lending them its model and its sandbox."""
        defined = {slugify(name): agent.path for name, agent in self.publishing.agents.items()}
        waiting = [entry for (key, _), (entry, _) in self.entries.items() if key == "agents"]
        lent: dict[str, Any] = {}
        while waiting:
            parent = waiting.pop(0)
            if not (parent.spec.sandbox or parent.slug in self.definitions):
                continue
            for slug in parent.spec.needs(parent.slug):
                if new := ("agents", slug) not in self.entries and defined.get(slug):
                    self.keep(self.read(Path(new)))
                if parent.spec.sandbox and self._lend_sandbox(parent.slug, slug):
                    new = slug
                child, file = self.entries.get(("agents", slug), (None, ""))
                llm = self.entries["agents", parent.slug][0].spec.llm.document()
                model = {key: llm[key] for key in ("connection", "model", "fallback") if key in llm}
                if lent.get(slug, model) != model:
                    why = "is needed, as the agents that delegate to it have different ones."
                    self.problems.append(Problem("model", why, file=file))
                elif child and slug in self.definitions and model and not _has_model(child.spec):
                    lent[slug], new = model, file
                    own = child.spec.document()
                    spec = validate_spec(own | {"llm": model | own.get("llm", {})})
                    self.entries["agents", slug] = child.model_copy(update={"spec": spec}), file
                waiting += [child] if new and child else []

    def _lend_sandbox(self, parent: str, slug: str) -> bool:
        """Reads a definition again with `sandbox`, so that it is tested as it will work."""
        child, file = self.entries.get(("agents", slug), (None, ""))
        if not (child and slug in self.definitions and child.spec.kind == "chat"):
            return False
        if "sandbox" in child.spec.model_fields_set:
            return False
        del self.entries["agents", slug], self.warnings[file]
        self.keep(self.read(Path(file), sandbox=True))
        self.warnings[file].append(
            f"It gets `sandbox: true` from {parent}, also for when it is called by itself. "
            "Write that in its file, so that applying it alone gives the same agent."
        )
        return True

    def _with_models(self, content: ApplyFile) -> dict[str, Any]:
        """Gives the model of `-m` to each agent that names no connection."""
        if not (model := self.publishing.model) or not content.agents:
            return {}
        agents = []
        for entry in content.agents:
            if not _has_model(spec := entry.spec):
                own = (spec.harness or spec.llm).model
                chosen = f"{model}/{own}" if own and "/" not in model else model
                spec = validate_spec(on_model(spec.document(), chosen))
            agents.append(entry.model_copy(update={"spec": spec}))
        return {"agents": agents}

    def _check_model(self, entry: AgentEntry, file: str) -> None:
        advice = "Name a catalog connection in `model`, or pass -m CONNECTION[/MODEL]."
        if self.publishing.without_model == "refuse":
            line = self.definitions[entry.slug]
            self.problems.append(Problem("model", f"names no connection. {advice}", line, file))
        elif self.publishing.without_model == "warn":
            self.warnings[file].append(f"It has no model to be published with. {advice}")

    def result(self) -> Loaded:
        lists: dict[str, list[Any]] = {}
        for (key, _), (entry, _) in self.entries.items():
            lists.setdefault(key, []).append(entry)
        content = ApplyFile(**lists)
        origins = {agent.slug: self.entries["agents", agent.slug][1] for agent in content.agents}
        for agent in content.agents:
            file = origins[agent.slug]
            if agent.slug in self.definitions and not _has_model(agent.spec):
                self._check_model(agent, file)
            hidden = hidden_in_the_terminal(agent, content.agents, self.publishing, self.store)
            left = (*hidden, *left_in_the_terminal(agent, self.publishing))
            self.warnings[file] += [f"{agent.slug}: {text}" for text in left]
        if cycle := find_cycle(
            {agent.slug: agent.spec.needs(agent.slug) for agent in content.agents}
        ):
            self.problems.append(
                Problem("sub_agents", cycle_message(cycle), file=origins[cycle[0]])
            )
        if self.problems:
            raise SpecError(self.problems)
        said = [f"{file}: {text}" for file, texts in self.warnings.items() for text in texts]
        return Loaded(content, origins, list(dict.fromkeys(said + self.store.warnings)), self.store)


def read_agents(text: str, path: str, warnings: list[Problem] | None = None) -> dict[str, Agent]:
    """Reads the agents of a YAML or JSON file, for the terminal. Raises `SpecError`."""
    lists: dict[str, list[Any]] = {key: [] for key in ApplyFile.model_fields}
    for document in read_yaml(text):
        if document.problems:
            raise SpecError(document.problems)
        if warnings is not None:
            warnings += (replace(each, file=path) for each in document.warnings)
        for key, entries in validate_apply(document.value, document.lines, name=Path(path).stem):
            lists[key] += entries
    content = ApplyFile(**lists)
    if cycle := find_cycle({agent.slug: agent.spec.needs(agent.slug) for agent in content.agents}):
        raise SpecError([Problem("sub_agents", cycle_message(cycle))])
    return resolve_file(content, path)


def _has_model(spec: Spec) -> bool:
    own = spec.harness or spec.llm
    return bool(spec.remote) or any(own.at(env).connection for env in ENVS)


def gaps_in(paths: Iterable[Path], store: LocalFiles) -> Iterator[str]:
    """Describes what reading these folders passes over, and may have been meant to hold agents."""
    for path in (each for folder in paths if folder.is_dir() for each in _unhidden(folder)):
        if store.is_content(path):
            continue
        if not path.exists():
            yield f"{path} is a link to nothing"
        elif path.is_dir() and not os.listdir(path):
            yield f"{path} is an empty folder"
        elif is_markdown(path) and path.is_file() and not path.read_bytes().strip(_BLANK):
            yield f"{path} is empty"


def _unhidden(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if RECORDINGS not in parts and not any(part.startswith(".") for part in parts):
            yield path


def _files_in(folder: Path) -> Iterator[Path]:
    """Leaves out hidden files, recordings, skills, and markdown with no frontmatter."""
    for path in _unhidden(folder):
        if path.is_dir():
            os.listdir(path)  # raises, where `rglob` would leave its agents out in silence
        if path.suffix.lower() not in _SUFFIXES or not path.is_file():
            continue
        if not is_markdown(path) or (path.name != "SKILL.md" and _has_frontmatter(path)):
            yield path


def _has_frontmatter(path: Path) -> bool:
    try:
        return re.match(r"\s*---", _text_of(path)) is not None
    except SpecError:
        return True  # so that it is reported


def _text_of(path: Path) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            data = file.read(limits.MAX_BYTES + 1)
        if len(data) > limits.MAX_BYTES:
            raise SpecError([Problem("", limits.TOO_LARGE)])
        return data.decode("utf-8-sig")
    except OSError as error:
        raise SpecError([Problem("", f"Cannot be read: {error.strerror}.")]) from None
    except UnicodeDecodeError:
        raise SpecError([Problem("", "The file is not UTF-8 text. Save it as UTF-8.")]) from None
