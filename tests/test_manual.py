"""The manual builds, its generated pages are current, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from search_spaces.catalog import all_methods

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


@pytest.mark.parametrize("page", ["README", *all_methods()])
def test_each_methods_page_shows_the_ranges_in_the_code(page):
    text = (ROOT / f"docs/methods/{page}.md").read_text(encoding="utf-8")
    assert "<!-- ranges -->" in text
    assert runpy.run_path(str(ROOT / "docs/write_ranges.py"))["current_text"](page) == text
    assert page == "README" or f"({page}.md)" in (ROOT / "docs/methods/README.md").read_text(encoding="utf-8")


def test_the_reference_is_what_the_code_says():
    for path, text in runpy.run_path(str(ROOT / "docs/write_reference.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/write_reference.py"


@pytest.mark.parametrize("method", all_methods())
def test_each_hyperparameter_is_explained_on_its_methods_page_or_one_that_it_links_to(method):
    def explanations(page):
        text = (ROOT / f"docs/methods/{page}.md").read_text(encoding="utf-8")
        ranges = text.partition("<!-- ranges -->")[2].partition("<!-- end ranges -->")[0]
        return ranges + "".join(map(explanations, set(re.findall(r"\]\((\w+)\.md", ranges))))

    found = explanations(method)
    for name, item in all_methods()[method].config.hyperparameters().items():
        assert re.search(rf"\| `{name}` \|.*\| {re.escape(item.meaning)}", found), name
        assert not item.searched or str(item.search) in found, name


def test_the_manual_stays_short():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) < 31_000


def test_every_link_leads_to_a_file():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_site_builds_in_strict_mode(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", str(tmp_path)]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert "MdnConfig" in (tmp_path / "plugins/index.html").read_text(encoding="utf-8")


def test_the_architecture_page_leads_to_every_file_of_the_platform_and_the_core():
    named = set(
        re.findall(r"`(?:core/)?(\w+)/?`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    )
    folders = [path for path in ROOT.glob("sweep/*/") if path.name != "commands"]
    files = [file for folder in [*folders, ROOT / "methods/core"] for file in folder.glob("[a-z]*.py")]
    assert len(files) > 100
    assert [file for file in files if file.stem not in named] == []
