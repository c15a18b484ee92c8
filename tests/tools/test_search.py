import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom import regexes
from greenroom.policy.actions import Read
from greenroom.sandbox import listing
from greenroom.sandbox.backends import open_sandbox
from greenroom.sandbox.confined import confined_workspace
from greenroom.sandbox.local import LocalWorkspace
from greenroom.tools.tool import ToolError
from greenroom.tools.workspace import matching, search
from greenroom.tools.workspace.search import GlobSearch, GrepSearch
from greenroom.tools.workspace.sifting import Sieve
from tests.support.parts import need
from tests.support.sandboxes import use_backend
from tests.support.tool_calls import use
from tests.support.trapped_git import TRAPS, set_traps


@pytest.fixture
def glob(repo):
    async def names(pattern="*", **arguments):
        found = await use(GlobSearch(LocalWorkspace(repo.path)), pattern=pattern, **arguments)
        return found.text.split("\n")

    return names


@pytest.fixture
def grep(repo):
    async def text(pattern, **arguments):
        return (await use(GrepSearch(LocalWorkspace(repo.path)), pattern=pattern, **arguments)).text

    return text


@pytest.mark.parametrize(
    ("pattern", "path", "found"),
    [
        ("*.py", ".", [".hidden/d.py", "a.py", "src/b.py"]),
        ("./*.py", ".", ["a.py"]),
        ("src/**/*.{py,ts}", ".", ["src/b.py", "src/deep/c.ts"]),
        ("src/", ".", ["src/b.py", "src/deep/c.ts"]),
        ("*.ts, *.md", ".", ["README.md", "src/deep/c.ts"]),
        ("[ab].py", ".", ["a.py", "src/b.py"]),
        ("src/*/c.ts", ".", ["src/deep/c.ts"]),
        ("!*.py", "src", ["src/deep/c.ts"]),
    ],
)
async def test_glob_patterns(repo, glob, pattern, path, found):
    for name in ("a.py", "src/b.py", "src/deep/c.ts", ".hidden/d.py"):
        repo.write(name, "")
    assert await glob(pattern, path=path) == found


@pytest.mark.parametrize(
    "ignores",
    [
        "*.log\n!keep.log\n",
        "\ufeff*.log\r\nbuild/\r\n",
        "/build\n# a.log\n",
        "build/\n!build/keep.log\n",
        "build/*\n!build/keep.log\n",
        "build/**\n!keep.log",
        "*\n!*/\n!*.py\n",
        "src/**/*.log\n**/deep\n",
        "\\#odd\na.log   \n[\n/\n[ab].p?\n",
    ],
)
async def test_ignore_files_mean_what_they_mean_to_git(repo, glob, ignores):
    for folder in ("", "build/", "src/", "src/build/", "src/deep/"):
        for name in ("a.log", "keep.log", "b.py", "#odd", "local"):
            repo.write(folder + name, "")
    (repo.path / ".gitignore").write_bytes(ignores.encode())
    repo.write("src/deep/.gitignore", "!a.log\n/b.py\n")
    repo.write(".git/info/exclude", "local\n")
    repo.git("rm", "-q", "--cached", "README.md")
    expected = repo.git("ls-files", "-o", "--exclude-standard").split("\n")
    assert await glob() == expected
    assert await glob(path="src") == [name for name in expected if name.startswith("src/")]


async def test_an_ignored_folder_is_searched_only_by_name(repo, grep):
    repo.write(".ignore", "vendor/\n")
    repo.write("vendor/a", "needle")
    assert (await grep("needle")).startswith("No matches.")
    assert await grep("needle", path="vendor") == "vendor/a:1:needle"


@pytest.mark.parametrize("ignores", ["dist/", "dist/*", "/dist/**", "*"])
async def test_what_a_pattern_spells_out_is_found(repo, glob, grep, ignores):
    repo.write(".gitignore", f"{ignores}\n.env\n")
    for name in ("dist/a.js", ".env", "app/[id]/page.tsx"):
        repo.write(name, "needle")
    assert (await glob("*.js"))[0].startswith("No files")
    assert await glob("dist/a.js") == await glob("dist/**/*.js") == ["dist/a.js"]
    assert await glob(path="dist") == ["dist/a.js"]
    assert await grep("needle", glob="dist/*") == "dist/a.js:1:needle"
    assert await glob(".env") == [".env"]
    assert await glob("app/[id]/page.tsx") == await glob("app/[id]/*.tsx") == ["app/[id]/page.tsx"]
    assert (await glob("missing/*"))[0].startswith("No files")


@pytest.mark.parametrize("file", [".gitignore", ".ignore", ".git/info/exclude"])
async def test_a_tracked_file_is_found_whatever_ignores_it(repo, glob, home, file):
    kept = ["a.gen", "dist/deep/b", "dist/sub/c.gen", "nested/d.gen", "src/é\n.gen"]
    for name in (*kept, "gone.gen", "moved/e.gen"):
        repo.write(name, "")
    for inner in ("dist/sub", "nested"):
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            repo.git("-C", inner, *words)
    (repo.path / "link.gen").symlink_to("a.gen")
    repo.git("add", "a.gen", "dist", "src", "gone.gen", "moved", "link.gen")
    (repo.path / "gone.gen").unlink()
    (repo.path / "moved").symlink_to((repo.path / "moved").rename(home / "moved"))
    repo.write(file, "*.gen\ndist/\n.*ignore\n")
    for name in ("new.gen", "dist/new", "dist/deep/new", "nested/new.gen"):
        repo.write(name, "")
    assert "\n".join(await glob()) == "\n".join(["README.md", *kept])
    assert await glob(path="src") == ["src/é", ".gen"]


@pytest.mark.parametrize("ignores", ["*\n", "/*\n/project/**\n", "*\n!*/\n!.vimrc\n"])
async def test_a_project_that_an_outer_repository_ignores_is_searched(repo, ignores):
    repo.write(".gitignore", ignores)
    repo.write("project/.gitignore", "*.log\n")
    for name in ("src/a.py", "src/a.log"):
        repo.write(f"project/{name}", "needle")
    tool = GrepSearch(LocalWorkspace(repo.path / "project"))
    for path in (".", "src"):
        assert (await use(tool, pattern="needle", path=path)).text == "src/a.py:1:needle"


async def test_a_search_runs_no_program_of_the_repositorys(repo, grep, monkeypatch):
    sprung = set_traps(repo, *TRAPS)
    for name in ("git", "rg", "bin/git", "bin/rg"):
        repo.write(name, f"#!/bin/sh\ntouch {sprung}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f".:{repo.path}/bin", prepend=":")
    monkeypatch.setattr(search, "_READ_BATCH", 1)
    repo.write(".gitignore", "touched")
    assert await grep("^same") == "touched:1:same"
    assert not sprung.exists()


FILES = {
    "-": b"needle\n",
    "--help": b"x\nNEEDLE 12\n",
    "a b/c\nd": b"\xef\xbb\xbfneedle\r\n",
    "binary": b"needle\0",
    "late": b"-" * 9000 + b"\0\n$(it's) *\n",
    "latin\udce9": b"caf\xe9 needle\n",
    "utf8": "İzmir ÉTÉ 設定\n".encode(),
}
MATCHES = {
    "^needle$": ["-", "a b/c\nd"],
    r"(?i)needle(?= \d)": ["--help"],
    "(?<!^)needle|設定": ["latin\ufffd", "utf8"],
    "caf\ufffd": ["latin\ufffd"],
    r"\$\(it's\) \*": ["late"],
    "(?i)izmir été": ["utf8"],
    r"\p{Han}": ["utf8"],
    "[[:digit:]]{2}": ["--help"],
    "(?:nedle){e<=1}$": ["-", "a b/c\nd", "latin\ufffd"],
}


@pytest.fixture(params=["rg", "grep", "bash alone", "confined", "bubblewrap", "podman"])
async def anywhere(request, tmp_path, home, monkeypatch):
    """A workspace that is no repository, with each set of programs that it may have."""
    kind = request.param
    if kind in ("confined", "bubblewrap", "podman"):
        use_backend("podman" if kind == "podman" else "bubblewrap", monkeypatch)
        workspace = await (confined_workspace(tmp_path) if kind == "confined" else open_sandbox())
    else:
        for name in ["bash"] if kind == "bash alone" else ["bash", "sh", "xargs", "find", kind]:
            need(name, program := shutil.which(name))
            os.symlink(program, home / name)
        monkeypatch.setenv("PATH", str(home))
        workspace = LocalWorkspace(tmp_path)
    async with workspace:
        for name, data in FILES.items():
            await workspace.write(Path(name), data)
        yield workspace


async def test_every_workspace_gives_the_same_matches(anywhere, monkeypatch, request):
    monkeypatch.setattr(search, "_READ_BATCH", 1)  # as if there were many files
    for pattern, names in MATCHES.items():
        found = await use(GrepSearch(anywhere), pattern=pattern, output_mode="files_with_matches")
        assert found.text == "\n".join(names), pattern
    denied = await use(GrepSearch(anywhere), lambda path: path.name != "late", pattern="it's")
    assert denied.text.startswith("No matches")
    left = await Sieve("NEEDLE").sift(anywhere, anywhere.root, list(FILES))
    assert left == (list(FILES) if "bash alone" in request.node.name else ["--help"])


async def test_a_sandbox_finds_tracked_files_too(monkeypatch):
    use_backend("bubblewrap", monkeypatch)
    async with await open_sandbox({".gitignore": "*.gen", "a.gen": "", "b.gen": ""}) as sandbox:
        await sandbox.run("git init -q && git add -f a.gen")
        assert (await use(GlobSearch(sandbox), pattern="*.gen")).text == "a.gen"


@pytest.mark.parametrize("pattern", ["^[^#]*(TODO|FIXME)", "[^#]*[A-Z]{4}", r"^\D*[A-Z]"])
async def test_a_pattern_that_could_run_on_past_its_line_does_not(repo, grep, pattern):
    repo.write("d.csv", "alpha,beta,gamma,delta\n" * 20_000 + "# 1\nTODO x\n")
    assert await grep(pattern, path="d.csv") == "d.csv:20002:TODO x"


_EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "ab", "A", ".", "[ab]", "[^a]", "^", "$", r"\b", r"\s", ""]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("{}{}", "{}|{}", "({}){}", "(?:{})?{}", "(?:{})+{}", "(?:{}){{0,2}}{}"),
                *("(?={}){}", "(?!{}){}", "{}(?<={})", "(?i:{}){}", "(?:{})*+{}"),
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


async def test_links_and_denied_paths_are_left_out(repo, glob, grep, home):
    (home / "outside").write_text("Sample")
    (repo.path / "folder").symlink_to(home)
    (repo.path / "file").symlink_to(home / "outside")
    denied = repo.write(".env", "Sample")
    assert (await glob("folder/*"))[0].startswith("No files")
    assert (await grep("Sample", glob="file")).startswith("No matches")
    assert await glob(may_read=lambda path: path != denied) == ["README.md"]
    assert await grep("Sample", may_read=lambda path: path != denied) == "README.md:1:# Sample"


@pytest.mark.parametrize(("pattern", "folder"), [("/srv/a/*", "/srv/a"), ("../*", "/work/..")])
def test_a_pattern_that_points_elsewhere_is_judged_there(pattern, folder):
    tool = GlobSearch(LocalWorkspace(Path("/work")))
    assert tool.action(tool.parse({"pattern": pattern})) == Read(Path(folder))


async def test_grep_modes(repo, grep):
    repo.write("a.py", "one\nTwo two\ntwo\n")
    repo.write("b.txt", "two")
    repo.write("binary", "two\0")
    assert await grep("two") == "a.py:2:Two two\na.py:3:two\nb.txt:1:two"
    assert await grep("two", output_mode="count") == "a.py:2\nb.txt:1"
    assert await grep("two", output_mode="files_with_matches", glob="*.py") == "a.py"
    assert await grep("^TWO ", path="a.py", ignore_case=True) == "a.py:2:Two two"


async def test_grep_sees_through_line_ends_and_a_byte_order_mark(repo, grep):
    (repo.path / "f").write_bytes(b"\xef\xbb\xbfword\r\ncaf\xe9\r\nword\r\n")
    assert await grep("^word$") == "f:1:word\nf:3:word"


@given(
    st.text("abB \n", max_size=12),
    st.sampled_from(["^$", r"a\s+b", r"\Ab", r"a\Z", r"a(?!\s)", r"(?<=\s)b", r"\B"])
    | _EXPRESSIONS,
)
def test_grep_matches_line_by_line(text, pattern):
    lines = enumerate(text.splitlines(), 1)
    rows = [f":{n}:{line}" for n, line in lines if matching.regex.search(pattern, line)]
    found = matching.LineSearch(pattern, ignore_case=False, mode="content").scan(
        [(Path("f"), text.encode())]
    )
    assert found == ([(Path("f"), rows)] if rows else [])


async def test_long_results_are_cut_and_say_so(repo, grep):
    repo.write("long", "x" * 400_000 + "needle" + "x" * 1000)
    assert re.fullmatch("long:1:…x+needlex+…", await grep("needle"))
    repo.write("many", "again\n" * 20_000)
    found = await grep("again")
    assert len(found) < 30_000
    assert found.endswith("Narrow the pattern or the path.]")


async def test_bad_searches_say_what_to_do(repo, glob, grep, monkeypatch):
    monkeypatch.setattr(matching, "MATCH_TIMEOUT_S", 0.05)
    repo.write("f", "a" * 34 + "!")
    for attempt, cause in [
        (grep("f("), "Escape special characters"),
        (grep("(a{9999}){9999}"), "too large"),
        (grep("(?R)"), "calls itself"),
        (grep("^(a|aa|aaa)+$"), "takes too long"),
        (grep("a", path="missing"), "No such file"),
        (glob(path="f"), "is a file"),
        (glob("{1..999999}"), "bad glob"),
    ]:
        with pytest.raises(ToolError, match=cause):
            await attempt


@pytest.mark.parametrize(
    ("pattern", "huge"),
    [
        ("(" * 30 + "a" + ")+" * 30, True),
        ("(?x)a{1 000 000 000}", True),
        ("(?:" + "a.|" * 1000 + "b){5000}", True),
        ("(a[)]{500}(?#x)){500}", True),
        (r"\d{4}-" * 20 + "(a|b)+" * 30 + "a{0,999999}", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_repeats_are_huge_by_what_they_unroll_to(pattern, huge):
    assert regexes.has_huge_repeats(pattern) is huge


def test_recursion_is_told_from_what_only_looks_like_it():
    calls = ["(?R)", "(a(?1))", "(a(?-1))", "(?<n>(?&n))", "(?P<n>(?P>n))", "(?x)(?1 )(a)"]
    others = [r"\(?R\)", "[(?1)]", r"(a)\1", "(?P<n>a)(?P=n)", "(?-i:a)"]
    assert [each for each in calls + others if regexes.has_recursion(each)] == calls


async def test_a_repeated_group_is_not_tried_on_a_very_long_line(repo, grep, monkeypatch):
    monkeypatch.setattr(regexes, "_MOST_STEPS", 100)
    repo.write("f", "ab" * 26 + "\n" + "ab" * 25 + "\n")
    found, note = (await grep("^(ab)+$", path="f")).splitlines()
    assert found == "f:2:" + "ab" * 25
    assert note.startswith("f [lines of over 50 characters were not searched.")
    for pattern in ("^[ab]+$", "^(ab)?a", r"b\)*"):
        assert await grep(pattern, path="f", output_mode="count") == "f:2"


async def test_a_search_says_that_it_read_only_the_start_of_a_file(repo, grep, monkeypatch):
    for module in (search, matching):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", 1 << 20)
    repo.write("f", "needle\n" + "x" * (1 << 20) + "\nneedle\n")
    assert await grep("needle", path="f") == "f:1:needle\nf [only its first 1 MiB were searched]"


async def test_a_search_ends_at_its_time_limit(grep, glob, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_S", 0)
    for find in (grep, glob):
        with pytest.raises(ToolError, match="the search takes too long"):
            await find("a")


async def test_a_listing_ends_at_too_many_files(repo, glob, monkeypatch):
    monkeypatch.setattr(listing, "MOST_ENTRIES", 1)
    with pytest.raises(ToolError, match="too many files to list"):
        await glob()
