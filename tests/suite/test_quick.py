"""What a run says about the tests that it does not run."""

import re
import subprocess
import sys

from tests.support.parts import ROOT

TESTS = """
import sqlite3, subprocess
import pytest
from tests.support.parts import need
from tests.support.quick import starts

@pytest.fixture(scope="module")
def shared():
    starts("a server")

def test_plain(): pass
def test_first_to_share(shared): pass
def test_second_to_share(shared): sqlite3.connect(":memory:").close()
@pytest.mark.parametrize("n", [1, 2])
def test_with_a_part(n): need("a telescope", False)
def test_unannounced_database(): sqlite3.connect(":memory:").close()
def test_unannounced_command(): subprocess.run(["greenroom", "--version"], check=True)
def test_stand_in(tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh")
    (tmp_path / "bwrap").chmod(0o755)
    subprocess.run([tmp_path / "bwrap"], check=True)
"""


def run(tmp_path, monkeypatch, *flags):
    (tmp_path / "test_some.py").write_text(TESTS)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("COLUMNS", "400")
    options = ["-c", ROOT / "pyproject.toml", "--rootdir", ".", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, "--disable-warnings", *flags, "."]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


def test_a_quick_run_leaves_out_what_is_announced_and_fails_what_is_not(tmp_path, monkeypatch):
    said = run(tmp_path, monkeypatch, "--quick")
    assert re.findall(r"^(?:ERROR|FAILED|SKIPPED) \S+::(\w+)", said, re.MULTILINE) == [
        "test_unannounced_database",
        "test_unannounced_command",
    ]
    assert "4 passed" in said and "4 left out" in said and "Call `need` or `starts`" in said


def test_a_whole_run_names_what_lacks_a_part_and_fails_what_is_not_announced(tmp_path, monkeypatch):
    said = run(tmp_path, monkeypatch)
    named = re.findall(r"^SKIPPED \S+::(\S+) .*a telescope is missing", said, re.MULTILINE)
    assert named == ["test_with_a_part[1]", "test_with_a_part[2]"]
    assert "6 passed, 2 skipped" in said and "2 errors" in said
