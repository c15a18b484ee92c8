import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.policy.actions import Read
from greenroom.sandbox.local import LocalWorkspace
from greenroom.tools.tool import ToolError
from greenroom.tools.workspace import matching
from greenroom.tools.workspace.search import GlobSearch, GrepSearch
from tests.support.tool_calls import use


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


async def test_links_and_denied_paths_are_left_out(repo, glob, grep, home):
    (home / "outside").write_text("Sample")
    (repo.path / "folder").symlink_to(home)
    (repo.path / "file").symlink_to(home / "outside")
    denied = repo.write(".env", "Sample")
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
    st.text("ab \n", max_size=12),
    st.sampled_from(
        ["^$", r"a\s+b", "[^a]b", "a*", r"\Ab", r"a\Z", r"a(?!\s)", r"(?<=\s)b", r"\B"]
    ),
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
    for search, cause in [
        (grep("f("), "Escape special characters"),
        (grep("(a{9999}){9999}"), "too large"),
        (grep("^(a|aa|aaa)+$"), "takes too long"),
        (grep("a", path="missing"), "No such file"),
        (glob(path="f"), "is a file"),
        (glob("{1..999999}"), "bad glob"),
    ]:
        with pytest.raises(ToolError, match=cause):
            await search
