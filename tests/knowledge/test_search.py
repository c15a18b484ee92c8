"""The two tools on an index: what they find, what they show, and the cache behind them."""

import asyncio
import os
import time
import unicodedata

import pytest

from greenroom.agents.file_store import MemoryFiles
from greenroom.errors import GreenroomError
from greenroom.runtime.served.knowledge import FrozenKnowledge
from greenroom.tools.knowledge import indexes
from greenroom.tools.knowledge.passages import PASSAGE_BYTES, passages_of
from greenroom.tools.tool import CallContext, ToolError
from tests.support.files import manifest_of


class Library:
    def __init__(self, cache, *folders):
        self.files = MemoryFiles()
        refs = []
        for folder in folders:
            contents = {k: v.encode() if isinstance(v, str) else v for k, v in folder.items()}
            for data in contents.values():
                self.files.add(data)
            refs.append(self.files.add(manifest_of(contents)))
        self.knowledge = FrozenKnowledge(self.files, cache)
        self._search, self._read = self.knowledge.tools(refs)

    async def search(self, query):
        return (await self._search.run(self._search.parse({"query": query}), CallContext(""))).text

    async def best(self, query):
        return (await self.search(query)).partition("\n")[0].removeprefix("[1] ")

    async def read(self, path, **page):
        return (
            await self._read.run(self._read.parse({"path": path, **page}), CallContext(""))
        ).text


SCRIPTS = {
    "zh.md": ("退款将在五个工作日内退回。我的猫很好。", ["退款需要多久", "猫"]),
    "ja.md": (
        "返品はお届けから三十日以内です。キャンセルも可能です。",
        ["返品できますか", "ｷｬﾝｾﾙ"],
    ),
    "th.md": ("ลูกค้าสามารถขอคืนเงินได้ภายในสามสิบวัน", ["คืนเงิน"]),
    "ko.md": ("환불은 삼십일 이내에 가능합니다", ["환불"]),
    "ar.md": ("يمكن طلب الاِسْتِرْدَاد خلال ثلاثين يوما", ["استرداد"]),
    "hi.md": ("ग्राहक तीस दिनों में वापसी माँग सकते हैं", ["वापसी", "दिन"]),
    "ru.md": ("Гарантия на доставку действует год", ["ДОСТАВКА"]),
    "pt.md": (unicodedata.normalize("NFD", "A devolução é grátis"), ["DEVOLUÇÃO", "gratis"]),
    "de.md": ("Die Straße der Rück\u00adsendung", ["STRASSE", "rücksendung"]),
    "tr.md": ("K\u0131r\u0131k ürünler", ["KIRIK"]),
    "en.md": ("Broken kettles are repaired.", ["who repairs a kettle?", 'kettle" NEAR( OR * -x:']),
}


async def test_it_finds_words_in_any_script_and_takes_a_query_as_text(tmp_path):
    library = Library(tmp_path, {path: text for path, (text, _) in SCRIPTS.items()})
    for path, (_, queries) in SCRIPTS.items():
        for query in queries:
            assert await library.best(query) == path, query
    for query in ('"', "*", "\0", "§", "zebra AND"):
        assert (await library.search(query)).startswith("No passage")
    with pytest.raises(ToolError, match="at most 1000"):
        await library.search("x" * 1001)


async def test_the_same_document_reads_alike_however_it_was_saved(tmp_path):
    text = "# Café\n\n## Prices\n\nAn espresso costs 2.\n"
    saved = {
        "bom.md": text.encode("utf-8-sig"),
        "crlf.md": text.replace("\n", "\r\n"),
        "wide.MD": text.encode("utf-16"),
        unicodedata.normalize("NFD", "é.md"): unicodedata.normalize("NFD", text),
    }
    page = '<meta charset="windows-1252"><p>Crème'.encode("cp1252")
    library = Library(tmp_path, saved | {"old.html": page}, {"bom.md": "The other one."})
    for path in ("bom.md", "crlf.md", "wide.MD", "é.md", "./handbook/crlf.md"):
        assert await library.read(path) == text.strip()
    assert (await library.search("espresso")).count(": Café > Prices\n") == 4
    assert await library.read("old.html") == "Crème"
    assert await library.best("other") == "bom (2).md"
    with pytest.raises(ToolError, match=r"no document 'clrf.md'. Did you mean 'crlf.md'"):
        await library.read("clrf.md")


def test_passages_follow_headings_and_hold_no_markup():
    text = (
        "---\ntitle: Guide\n---\n# A\n##\xa0B\none\n```\n# code\n```\n\nC\n---\ntwo\n# D #\nthree"
    )
    passages = list(passages_of(text, "markdown"))
    assert "".join(each.text for each in passages) == text
    assert [each.headings[1:] for each in passages] == [("A", "B"), ("A", "C"), ("D",)]
    assert passages[0].headings[0] == "Guide"
    html = """<title>Shop</title><style>p {}</style><script>a = "<p>no"</script><nav>Home</nav>
        <h2>Lost <i>par</i>cels</h2><!-- hidden --><p>Fish &amp;
        <a href="/x">chips</a><table><tr><td>a<td>b<tr><td>c</table><![if x]><![odd]>"""
    assert list(passages_of(html, "html")) == [
        (("Shop", "Lost parcels"), "Shop\n\nLost parcels\n\nFish & chips\n\na | b\nc")
    ]
    unbroken = [each.text for each in passages_of("語" * 5000, "text")]
    assert max(len(each.encode()) for each in unbroken) <= PASSAGE_BYTES
    assert "".join(unbroken) == "語" * 5000


async def test_common_words_find_their_passage_and_a_long_document_is_read_in_pages(tmp_path):
    words = ("refund", "kettle", "germany")
    many = {f"{n}.md": f"The {words[n % 3]} is in our policy, number {n}." for n in range(2100)}
    long = "".join(f"## Part {n}\n\n{'Some words. ' * 80}mark{n}\n\n" for n in range(20))
    wanted = {"x.md": "A kettle has a refund in Germany.", "y.md": "# Policy\nIt is short."}
    library = Library(tmp_path, many | wanted | {"long.md": long})
    assert await library.best("What is the refund for a kettle in Germany?") == "x.md"
    assert await library.best("policy") == "y.md: Policy"
    assert await library.best("mark19") == "long.md (page 4): Part 19"
    pages = [await library.read("long.md", page=page) for page in (1, 2, 3, 4)]
    assert pages[0].endswith("[Page 1 of 4. Pass page=2 to go on.]")
    assert "\n\n".join(page.rpartition("\n\n[Page")[0] for page in pages) == long.strip()
    with pytest.raises(ToolError, match="has 4 pages"):
        await library.read("long.md", page=5)


async def test_an_index_is_built_once_and_again_only_if_it_is_spoilt(tmp_path, monkeypatch):
    builds, write = [], indexes._write
    monkeypatch.setattr(indexes, "_write", lambda *given: builds.append(1) or write(*given))
    one, other = (Library(tmp_path, {"a.md": "kettle"}) for _ in range(2))  # as two processes
    gives_up = asyncio.create_task(one.best("kettle"))
    searches = asyncio.gather(*(each.best("kettle") for each in (one, one, other)))
    while not builds:
        await asyncio.sleep(0)
    gives_up.cancel()
    assert await searches == ["a.md"] * 3
    assert len(builds) == 1
    (index,) = tmp_path.glob("*/*.db")
    index.write_bytes(index.read_bytes()[:5000])
    index.with_name("draft.db").write_text("What a killed build left.")
    assert await one.best("kettle") == "a.md"
    assert list(tmp_path.glob("*/*.db")) == [index]


async def test_old_indexes_go_and_a_failed_build_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(indexes, "MOST_BYTES", 250)
    for name, days, size in (("busy", 0, 100), ("kept", 1, 100), ("over", 2, 100), ("old", 31, 1)):
        (tmp_path / name).mkdir()
        (file := tmp_path / name / "index.db").write_bytes(b"x" * size)
        os.utime(file, (time.time() - days * 86400,) * 2)
    library = Library(tmp_path, {"a.md": "kettle"})
    del library.files.contents[library.files.add(b"kettle")]
    with pytest.raises(GreenroomError, match="is not on this machine"):
        await library.search("kettle")
    assert {file.parent.name for file in tmp_path.glob("*/*")} == {"busy", "kept"}
