"""Every definition, skill, spec and settings file in the manual is read without complaint."""

import json
from textwrap import dedent

import pytest
import yaml

from greenroom.agents.spec_files import load_files
from greenroom.local.project import load_project
from tests.support.files import write_files
from tests.support.manual import blocks

NOT_SETTINGS = {"command", "type"}  # an editor's entry, and an AG-UI event
NOT_A_SPEC = ("scrape_configs:", "name: Agents\n")  # Prometheus's, and GitHub's
DATASET = next(block for block in blocks("csv") if "datasets.md" in block.place)


def each(found):
    return pytest.mark.parametrize("block", found, ids=lambda block: block.place)


async def loaded(repo):
    project = await load_project(repo.path, trust=True)
    assert project.warnings == []
    return project


@each(blocks("markdown"))
async def test_a_definition_or_skill(block, repo):
    repo.write(block.file or ".agents/agents/example.md", block.text)
    project = await loaded(repo)
    assert len(project.agents) + len(project.skills) == 1 and not project.problems


@each([block for block in blocks("json") if not NOT_SETTINGS & set(json.loads(block.text))])
async def test_settings(block, repo, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "dummy")
    without = (await loaded(repo)).settings
    repo.write(".agents/settings.json", block.text)
    assert (await loaded(repo)).settings != without


@each([block for block in blocks("yaml") if not block.text.startswith(NOT_A_SPEC)])
def test_a_spec(block, tmp_path):
    is_a_case = isinstance(yaml.safe_load(block.text), list)
    write_files(tmp_path, {"fixtures/shop/app.py": "", "fixtures/injection.diff": ""})
    write_files(tmp_path, {"cases.csv": DATASET.text})
    file = tmp_path / "example.yaml"
    file.write_text(f"tests:\n{dedent(block.text)}" if is_a_case else block.text)
    read = load_files([file])
    assert read.content.agents and read.warnings == []


@each(blocks("python"))
def test_python_compiles(block):
    compile(block.text, block.place, "exec")
