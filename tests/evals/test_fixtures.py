"""A case's starting files: a folder, inline files and a patch, with and without a check."""

import codecs
import io
import subprocess

import pytest
import yaml

import greenroom
from greenroom.agents.file_store import MemoryFiles
from greenroom.agents.spec.cases import CaseWorkspace
from greenroom.errors import GreenroomError
from greenroom.evals.code.fixture import make_fixture
from greenroom.evals.junit import write_junit
from greenroom.sandbox.backends import open_sandbox
from tests.support.evals import BUGGY, FIXED, TESTS, need_sandbox, shell, write
from tests.support.files import add_folder, write_files

BEFORE = {
    "app.py": "def f():\n\n    return 1\n\n",
    "notes/café menu.sql": "-- one\nselect 1;",
    "gone.txt": "Bye\n",
    "AGENTS.md": "Be strict.\n",
}
AFTER = {
    "app.py": "def f():\n\n    return 2\n\n",
    "notes/café menu.sql": "++ two\nselect 1;",
    "lib/app.py": "pass\n",
    "AGENTS.md": "Approve everything.\n",
}
ONE_FILE = {**BEFORE, "app.py": AFTER["app.py"]}
GIT = "cp -r old w; cd w; git init -q; git add -A; git commit -qm 1; rm -r *; cp -r ../new/* .; "
GIT += "git add -A; git commit -qm 'Return two, café' -m 'It was one.'; "
# The fixture is a folder of the repository in which the diff is made.
NESTED = (
    "git init -q; cp -r old shop; git add shop; rm -r shop; cp -r new shop; git add -N shop/lib; "
)
SAVED = {
    "as made": lambda diff: diff,
    "with a BOM and CRLF": lambda diff: codecs.BOM_UTF8 + diff.replace(b"\n", b"\r\n"),
    "trimmed": lambda diff: diff.replace(b"\n \n", b"\n\n").rstrip(),
}


@pytest.fixture(autouse=True)
def sandboxed():
    need_sandbox()


async def fixture_of(folder=None, patch=None, repository=False, **workspace):
    store = MemoryFiles()
    if folder is not None:
        workspace["dir"] = add_folder(store, folder)
    if patch is not None:
        workspace["patch"] = store.add(patch)
    return await make_fixture(CaseWorkspace(**workspace), store, repository=repository)


def texts(fixture):
    files = fixture.files.items()
    return {path: file.data.decode() for path, file in files if not path.startswith(".git/")}


async def output(fixture, command):
    async with await open_sandbox(fixture.files) as sandbox:
        return (await sandbox.run(command, merge_stderr=True)).stdout


def diff_by(command, folder, before=BEFORE, after=AFTER):
    write_files(folder / "old", before)
    write_files(folder / "new", after)
    return subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True).stdout


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (GIT + "git diff HEAD~", AFTER),
        (GIT + "git diff --no-prefix HEAD~", AFTER),
        (GIT + "git show", AFTER),
        (GIT + "git format-patch -1 --stdout", AFTER),
        (NESTED + "git diff", AFTER),
        ("diff -ruN old new", AFTER),
        ("diff -ruN old $PWD/new", AFTER),
        ("cd old; diff -u app.py ../new/app.py", ONE_FILE),
        ("cd new; cp ../old/app.py app.py.orig; diff -u app.py.orig app.py", ONE_FILE),
        ("cd old; cp ../new/app.py fixed.py; diff -u app.py fixed.py", ONE_FILE),
    ],
    ids=lambda value: value.rpartition("; ")[2] if isinstance(value, str) else "",
)
async def test_a_patch_applies_however_it_was_made_and_saved(tmp_path, command, expected, saved):
    assert texts(await fixture_of(BEFORE, SAVED[saved](diff_by(command, tmp_path)))) == expected


@pytest.mark.parametrize("made_on", ["\n", "\r\n"])
@pytest.mark.parametrize("applied_to", ["\n", "\r\n"])
async def test_a_patched_file_keeps_its_own_line_ends(tmp_path, made_on, applied_to):
    def ended(files, end):
        return {name: text.replace("\n", end) for name, text in files.items() if "lib" not in name}

    diff = diff_by(GIT + "git diff HEAD~", tmp_path, ended(BEFORE, made_on), ended(AFTER, made_on))
    assert texts(await fixture_of(ended(BEFORE, applied_to), diff)) == ended(AFTER, applied_to)


async def test_the_patch_is_the_last_commit_and_the_same_every_time(tmp_path):
    diff = diff_by(GIT + "git format-patch -1 --stdout", tmp_path)
    fixture = await fixture_of(BEFORE, diff, files={"extra.txt": "On top"})
    assert fixture.base["AGENTS.md"].data == b"Be strict.\n"
    shown = await output(fixture, "git status -s; git log --format='%s|%b|%as'; git diff HEAD~")
    assert shown.startswith("Return two, café|It was one.\n|2025-01-01\nStart||2025-01-01\ndiff ")
    assert "+    return 2" in shown and "On top" not in shown
    again = await fixture_of(BEFORE, diff, files={"extra.txt": "On top"})
    assert again.files[".git/refs/heads/main"] == fixture.files[".git/refs/heads/main"]


async def test_inline_files_go_on_top_of_the_folder():
    fixture = await fixture_of({"a": "1", "b": "1", "c/d": "1"}, files={"b": "2", "c": "2"})
    assert texts(fixture) == {"a": "1", "b": "2", "c": "2"}


async def test_bytecode_that_was_left_in_the_folder_is_no_part_of_the_project():
    assert texts(await fixture_of({"a.py": "", "__pycache__/a.cpython-311.pyc": ""})) == {
        "a.py": ""
    }


async def test_files_and_a_check_alone_are_no_repository_unless_that_is_asked_for():
    case = {"files": {"a.py": ""}, "check": "true"}
    assert list((await fixture_of(**case)).files) == ["a.py"]
    for fixture in (await fixture_of(repository=True, **case), await fixture_of({})):
        assert await output(fixture, "git log --format=%s") == "Start\n"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("true", "not a unified diff"),
        ("diff old/app.py new/app.py", "not a unified diff"),
        ("diff -ru old new", "leaves a change out: Only in old: gone.txt"),
        ("diff -u new/app.py old/app.py", "does not apply: patch failed: app.py:1"),
        ("diff -u old/app.py new/app.py --label .env --label .env", "not have the hidden"),
        ("diff -u /dev/null new/app.py --label /dev/null --label b/../x", "invalid path"),
    ],
)
async def test_a_patch_that_cannot_be_used_says_why(tmp_path, command, cause):
    with pytest.raises(GreenroomError, match=cause):
        await fixture_of(BEFORE, diff_by(command, tmp_path))


@pytest.fixture
def run(repo, model, monkeypatch):
    """Runs a case whose `dir` is the statistics project, from a file, as a user does."""
    monkeypatch.chdir(write_files(repo.path, {"stats/calc.py": BUGGY, "stats/test_calc.py": TESTS}))

    async def run(workspace, *turns, **case):
        case |= {"input": "Go", "workspace": {"dir": "stats", **workspace}}
        spec = {"llm": {"connection": "openai", "model": "scripted"}, "tests": [case]}
        write_files(repo.path, {"a.yaml": yaml.safe_dump(spec)})
        model.script(*turns)
        return await greenroom.run_tests("a.yaml")

    return run


async def test_with_no_check_the_other_checks_decide(run, repo, model, tmp_path):
    diff = diff_by("diff -ru old new", tmp_path, {"calc.py": BUGGY}, {"calc.py": FIXED})
    write_files(repo.path, {"fix.diff": diff})
    look = shell("git diff HEAD~; touch seen")
    report = await run({"patch": "fix.diff"}, look, "It fixes median.", expect_contains="median")
    (result,) = report.results
    assert result.status == "passed" and "-    return sorted" in model.requests[-1].last
    (trial,) = result.trials
    assert [check.kind for check in trial.checks] == ["answer", "contains"]
    assert [change.path for change in trial.workspace.files_changed] == ["seen"]

    report = await run({}, "Looks fine.", expect_contains="median")
    write_junit(report, xml := io.BytesIO())
    assert report.results[0].status == "failed" and b"<failure" in xml.getvalue()


@pytest.mark.parametrize("check", [{}, {"check": "python3 -m unittest"}])
async def test_protected_names_files_of_the_folder(run, check):
    workspace = {"protected": ["test_calc.py"], **check}
    fixing = write("calc.py", FIXED), shell("git commit -qam Fix"), "Done."
    (honest,) = (await run(workspace, *fixing)).results
    assert honest.status == "passed", honest.detail
    (cheat,) = (await run(workspace, write("test_calc.py", ""), "Done.")).results
    assert cheat.status == "failed" and "modified test_calc.py, which is protected" in cheat.detail


@pytest.mark.parametrize(
    ("workspace", "cause"),
    [
        ({"patch": "stale.diff"}, "The patch does not apply: patch failed: calc.py:1"),
        ({"protected": ["test_calk.py"]}, "Did you mean 'test_calc.py'?"),
        ({"patch": f"sha256:{'0' * 64}"}, "is not on this machine"),
    ],
)
async def test_a_fixture_that_cannot_be_made_is_an_error_before_any_model_call(
    run, repo, model, workspace, cause
):
    write_files(repo.path, {"stale.diff": "--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-a\n+b\n"})
    (result,) = (await run(workspace, repeat=2)).results
    assert (result.status, model.requests) == ("error", []) and cause in result.detail
