"""The Markdown files name only pages, headings, source files and functions that exist."""

import re

from tests.support.program import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "tests/README.md"]
SOURCE_FOLDERS = (
    "base|bench|cache|cli|cmake|containers|daemon|docs|monitoring|packaging|protocol|scripts|systemd|tests|upstream"
)


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def find_all(pattern):
    found = [(page, match) for page in PAGES for match in re.findall(pattern, prose_of(page))]
    assert found
    return found


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def is_source_or_program(path):
    return any(ROOT.glob(path)) or (ROOT / f"{path}.c").exists()


def test_links_and_anchors_exist():
    links = find_all(r"\]\((?!https?:)([^)\s]+)\)")

    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_source_paths_exist():
    paths = find_all(rf"`((?:{SOURCE_FOLDERS})/[\w./*-]*)[` ]")

    assert [(page.name, path) for page, path in paths if not is_source_or_program(path)] == []


def test_functions_are_in_the_files_named():
    places = find_all(r"`(\w+)\(\)` in `([\w/]+\.[ch])`")

    assert [(name, path) for _, (name, path) in places if f"{name}(" not in (ROOT / path).read_text()] == []


def test_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]

    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in table] == []
