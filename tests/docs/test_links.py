import re
from urllib.parse import urlsplit

import pytest

from tests.support.manual import PAGES, page
from tests.support.parts import ROOT


def resolves(source, link):
    parts = urlsplit(link)
    target = (source.path.parent / parts.path).resolve() if parts.path else source.path
    if not target.exists():
        return False
    return not parts.fragment or parts.fragment in page(str(target.relative_to(ROOT))).anchors


@pytest.mark.parametrize("name", PAGES)
def test_every_link_and_anchor_resolves(name):
    local = [link for link in page(name).links if not urlsplit(link).scheme]
    assert [link for link in local if not resolves(page(name), link)] == []


def test_the_readme_lists_every_page():
    table = page("README.md").text.split("\n## Manual\n")[1].split("\n## ")[0]
    assert [name for name in PAGES[1:] if f"({name})" not in table] == []


def test_every_picture_is_shown():
    shown = {link.rpartition("/")[2] for name in PAGES for link in page(name).links}
    assert {path.name for path in ROOT.glob("docs/images/*")} - shown == set()


def test_every_page_that_the_code_names_exists():
    sources = (path.read_text() for path in ROOT.glob("src/**/*.py"))
    assert {name for text in sources for name in re.findall(r"docs/[\w/-]+\.md", text)} <= {*PAGES}


@pytest.mark.parametrize(
    "name", ["docs/developers/architecture.md", "docs/developers/development.md"]
)
def test_every_source_file_that_a_page_names_exists(name):
    paths = [span for span in page(name).spans if re.fullmatch(r"[a-z_/]+(/|\.py|\.html)", span)]
    present = [
        f"{path}/" for top in ("src", "tests", "scripts") for path in (ROOT / top).rglob("*")
    ]
    missing = [p for p in paths if not any(each.endswith(f"/{p.strip('/')}/") for each in present)]
    assert paths and missing == []
