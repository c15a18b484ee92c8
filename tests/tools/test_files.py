import asyncio
import base64
import os
import re
import subprocess
from codecs import BOM_UTF8

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.policy.actions import Edit, Read
from greenroom.sandbox.local import LocalWorkspace
from greenroom.tools.tool import CallContext, ToolError
from greenroom.tools.workspace import edits
from greenroom.tools.workspace.edits import replace_text, unified_diff
from greenroom.tools.workspace.files import EditFile, ReadFile, WriteFile
from greenroom.tools.workspace.paging import Pager
from tests.support.tool_calls import use

SAVED_AS = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: BOM_UTF8 + text.encode(),
    "bom-crlf": lambda text: BOM_UTF8 + text.replace("\n", "\r\n").encode(),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "f"


@pytest.fixture
def on(tmp_path):
    views = []
    return lambda tool, **arguments: use(
        tool(LocalWorkspace(tmp_path)), views=views, **{"path": "f"} | arguments
    )


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
async def test_line_ends_mark_and_mode_are_hidden_and_kept(on, file, saved):
    file.write_bytes(saved("één\ntwo\nthree"))
    file.chmod(0o751)
    assert (await on(ReadFile)).text == "     1\téén\n     2\ttwo\n     3\tthree"
    await on(EditFile, old_string="één\ntwo", new_string="one\nand\ntwo")
    assert file.read_bytes() == saved("one\nand\ntwo\nthree")
    await on(WriteFile, content="all\nnew\n")
    assert file.read_bytes() == saved("all\nnew\n")
    assert file.stat().st_mode & 0o777 == 0o751
    assert os.listdir(file.parent) == ["f"]


async def test_an_edit_leaves_mixed_line_ends_and_other_encodings_alone(on, file):
    file.write_bytes(b"caf\xe9\r\na\nb\r\nc\n")
    await on(EditFile, old_string="a\nb\nc", new_string="a\nB\nc")
    assert file.read_bytes() == b"caf\xe9\r\na\nB\r\nc\n"


@given(st.text("ab\n", max_size=12), st.text("ab\n", min_size=1, max_size=4), st.text("abc\n"))
def test_an_edit_is_plain_replacement_in_either_line_end(text, old, new):
    text += "\n"
    if old in text and old != new:
        for saved in SAVED_AS.values():
            edited = replace_text(saved(text), old.encode(), new.encode(), every=True)
            assert edited == (saved(text.replace(old, new)), text.count(old))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("x = 1", "y", "occurs 2 times"),
        ("aa", "b", "occurs 2 times"),
        ("absent", "y", "Read the file again"),
        ("if a:\n\tx", "y", "only in whitespace"),
        ("\N{REPLACEMENT CHARACTER}", "y", "not UTF-8"),
        ("", "y", "use WriteFile"),
        ("if", "if", "the same"),
        ("if", "\ud800", "surrogate"),
    ],
)
async def test_a_refused_edit_says_why_and_changes_nothing(on, file, old, new, cause):
    file.write_bytes(content := b"if a:\n    x = 1\nx = 1\naaa\xff\n")
    with pytest.raises(ToolError, match=cause):
        await on(EditFile, old_string=old, new_string=new)
    assert file.read_bytes() == content


async def test_replace_all_takes_its_text_literally(on, file):
    file.write_text("a.b a.b axb")
    done = await on(EditFile, old_string="a.b", new_string=r"\1\n", replace_all=True)
    assert (file.read_text(), done.text) == (r"\1\n \1\n axb", "Edited f (2 replaced).")


async def test_edits_made_at_once_are_all_kept(on, file):
    file.write_text("".join(f"<{n}>" for n in range(20)))
    await asyncio.gather(*(on(EditFile, old_string=f"<{n}>", new_string="x") for n in range(20)))
    assert file.read_text() == "x" * 20


async def test_a_preview_is_the_diff_and_writes_nothing(tmp_path):
    tool = WriteFile(LocalWorkspace(tmp_path))
    arguments = {"file_path": "new/f", "content": "a\n"}
    assert tool.action(tool.parse(arguments)) == Edit(tmp_path / "new/f")
    diff = await tool.preview(tool.parse(arguments), CallContext("call"))
    assert diff == "--- a/new/f\n+++ b/new/f\n@@ -0,0 +1 @@\n+a\n"
    assert not os.listdir(tmp_path)
    assert (await use(tool, **arguments)).detail == {"path": "new/f", "diff": diff}
    assert (tmp_path / "new/f").read_text() == "a\n"


@pytest.mark.parametrize("changed", [{50}, {0, 99}, {20, 11_000}])
def test_git_applies_a_diff(file, changed):
    lines = range(max(100, max(changed) + 1))
    before = "\n".join(map(str, lines)).encode()
    after = "\n".join("x\ny" if n in changed else str(n) for n in lines).encode()
    file.write_bytes(before)
    diff = unified_diff("f", before, after).encode()
    subprocess.run(["git", "apply"], input=diff, cwd=file.parent, check=True)
    assert file.read_bytes() == after


async def test_a_long_file_comes_in_parts(on, file):
    file.write_text("".join(f"é line {n}\n" for n in range(1, 200_001)))
    assert (await on(ReadFile, offset=199_998, limit=2)).text == (
        "199998\té line 199998\n199999\té line 199999\n[Cut here. Continue with offset=200000.]"
    )
    *rows, note = (await on(ReadFile)).text.split("\n")
    assert note == f"[Cut here. Continue with offset={len(rows) + 1}.]"
    with pytest.raises(ToolError, match="ends at line 200000"):
        await on(ReadFile, offset=200_001)


async def test_an_empty_file_and_an_endless_line(on, file):
    file.touch()
    assert (await on(ReadFile)).text == "The file is empty."
    file.write_text("x" * 3_000_000 + "é\nnext")
    assert (await on(ReadFile)).text.endswith(
        "xx\n[Cut here. Continue with offset=1 and column=27994.]"
    )
    assert (await on(ReadFile, column=2_999_999)).text == "     1\txxé\n     2\tnext"
    assert (await on(ReadFile, offset=2)).text == "     2\tnext"


@given(st.text("éa\r\n\u2028", min_size=1, max_size=40), st.integers(1, 9), st.integers(8, 30))
def test_the_pages_add_up_to_the_file_wherever_chunks_end(text, size, room):
    data, start, lines = text.encode(), (1, 1), {}
    while start:
        page, at = Pager(start, 99, room), 0
        while page.feed(data[at : at + size], last=at + size > len(data)):
            at += size
        for number, part in re.findall(r"(?m)^ *(\d+)\t(.*)", page.text()):
            lines[number] = lines.get(number, "") + part
        start = page.end
    expected = text.removesuffix("\n").split("\n")
    assert list(lines.values()) == [line.removesuffix("\r") for line in expected]


async def test_a_file_is_replaced_only_once_all_of_it_was_seen(on, file):
    file.write_text("first\n" + "x" * 40_000 + "\nlast\n")
    for part, advice in [
        ({"offset": 3}, "Read it with ReadFile first"),
        ({}, "offset=1, or"),
        ({"offset": 2}, "offset=2, or"),
        ({"offset": 2, "column": 27994, "limit": 1}, "offset=2 and column=27994, or"),
    ]:
        with pytest.raises(ToolError, match=advice):
            await on(WriteFile, content="new")
        await on(ReadFile, **part)
    await on(WriteFile, path="./f", content="new")
    assert file.read_text() == "new"


async def test_an_edit_needs_no_read_and_stands_for_none(on, file):
    file.write_text("a\nb\n")
    await on(EditFile, old_string="a", new_string="A")
    with pytest.raises(ToolError, match="ReadFile first"):
        await on(WriteFile, content="new")
    await on(ReadFile, limit=1)
    await on(EditFile, old_string="A", new_string="a")
    with pytest.raises(ToolError, match="only part"):
        await on(WriteFile, content="new")


@pytest.mark.parametrize(
    "saved", ["x x\nmine\n", "x x\n", ""], ids=["added", "reverted", "emptied"]
)
async def test_a_file_that_changed_is_not_replaced(on, file, saved):
    file.write_text("x x\n")
    await on(ReadFile)
    await on(WriteFile, content="y y\n")
    file.write_text(saved)
    with pytest.raises(ToolError, match="changed since you read it"):
        await on(WriteFile, content="new")
    assert file.read_text() == saved
    await on(ReadFile)
    os.utime(file, (1, 1))  # Only its content counts.
    await on(WriteFile, content="new")


async def test_an_edit_of_a_changed_file_replaces_only_what_it_names(on, file):
    await on(WriteFile, content="x y\n")
    file.write_text("x y\nmy x\n")
    with pytest.raises(ToolError, match="before you replace all"):
        await on(EditFile, old_string="x", new_string="z", replace_all=True)
    assert "rest of it has changed" in (await on(EditFile, old_string=" y", new_string="")).text
    with pytest.raises(ToolError, match="changed since you read it"):
        await on(WriteFile, content="x\n")
    assert file.read_text() == "x\nmy x\n"


@pytest.mark.parametrize(
    ("encoding", "text", "tool", "arguments", "cause"),
    [
        ("latin-1", "café x", WriteFile, {"content": "caf\ufffd y"}, "not UTF-8"),
        ("latin-1", "café x", WriteFile, {"content": "cafe y"}, "not UTF-8"),
        ("utf-16-le", "x", WriteFile, {"content": "y"}, "not UTF-8"),
        ("shift_jis", "設定 x", EditFile, {"old_string": "x", "new_string": "日本"}, "ASCII"),
        ("shift_jis", "表", EditFile, {"old_string": "\\", "new_string": "/"}, "middle of a"),
    ],
)
async def test_another_encoding_is_not_damaged(on, file, encoding, text, tool, arguments, cause):
    file.write_text(text, encoding)
    with pytest.raises(ToolError, match=cause):
        await on(tool, **arguments)
    assert file.read_text(encoding) == text


async def test_an_image_is_known_by_its_content(on, file):
    file.write_bytes(png := b"\x89PNG\r\n\x1a\n\0\0")
    (image,) = (await on(ReadFile)).images
    assert image.url == f"data:image/png;base64,{base64.b64encode(png).decode()}"
    file.write_bytes(png + bytes(4_000_000))
    assert (await on(ReadFile)).images  # over what a provider takes, and scaled when it is sent
    file.write_bytes(png + bytes(20_000_000))
    with pytest.raises(ToolError, match="Scale a copy down"):
        await on(ReadFile)


@pytest.mark.parametrize("tool", [ReadFile, EditFile])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing", "find it with GlobSearch"),
        (".", "List its files"),
        ("wide/below", "is a file, not a folder"),
        ("wide", "binary or UTF-16"),
        ("pipe", "Not a regular file"),
        ("loop", "symbolic links"),
        ("a\0b", "not a valid path"),
        ("\ud800", "bad arguments"),
    ],
)
async def test_what_cannot_be_read_says_why(on, tmp_path, tool, path, cause):
    (tmp_path / "wide").write_text("a", encoding="utf-16")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=cause):
        await on(tool, path=path, old_string="a", new_string="b")


async def test_a_file_past_the_limit_is_not_changed(on, file):
    file.touch()
    os.truncate(file, 33 << 20)
    with pytest.raises(ToolError, match="Larger than 32 MiB"):
        await on(EditFile, old_string="a", new_string="b")


def test_permissions_judge_the_path_that_is_used(tmp_path, home):
    tool = ReadFile(LocalWorkspace(tmp_path))
    assert tool.action(tool.parse({"path": "~/notes"})) == Read(home / "notes")


_LINES = st.lists(st.sampled_from([b"a", b"b", b"\n", b"\r\n"]), max_size=20).map(b"".join)


@given(_LINES, _LINES.filter(bool))
def test_an_edit_replaces_what_a_pattern_for_either_line_end_would(content, old):
    pattern = rb"\r?\n".join(re.split(rb"\r?\n", old))
    if re.search(pattern, content):
        assert replace_text(content, old, b"X", every=True) == re.subn(pattern, b"X", content)


@pytest.mark.parametrize(
    ("content", "new"),
    [(b";" * 1_000_001, b","), (b";" * 1000, b"x" * 34_000)],
    ids=["many", "large"],
)
def test_an_edit_that_is_too_large_is_refused(content, new):
    with pytest.raises(ToolError, match="Change the file with a command"):
        replace_text(content, b";", new, every=True)


def test_a_diff_of_two_far_changes_shows_only_those():
    before = b"".join(b"%d\n" % number for number in range(20_000))
    after = before.replace(b"\n9\n", b"\nx\n").replace(b"\n19990\n", b"\ny\n")
    diff = unified_diff("f", before, after)
    assert re.findall("(?m)^(?:@@.*|[-+]\\w+)", diff) == [
        *("@@ -7,7 +7,7 @@", "-9", "+x"),
        *("@@ -19988,7 +19988,7 @@", "-19990", "+y"),
    ]


def test_a_diff_says_when_it_did_not_compare_all(monkeypatch):
    monkeypatch.setattr(edits, "_COMPARED_LINES", 50)
    before = b"".join(b"%d\n" % number for number in range(100))
    diff = unified_diff("f", before, b"new\n" + before + b"end\n")
    assert diff.endswith("@@ -1,3 +1,4 @@\n+new\n 0\n 1\n 2\n[diff cut]\n")
