"""The manual agrees with the code, and its links lead somewhere."""

import re

import pytest

from tools import docs, layout

PAGES = sorted([*layout.ROOT.glob("*.md"), *docs.MANUAL.rglob("*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_generated_parts_are_current(page):
    assert page.read_text() == docs.regenerated(page), "run `make docs`"


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@each_page
def test_named_sources_exist(page):
    for path in re.findall(r"`((?:src|tests|tools|deploy|python)/[a-z0-9_./]+)`", page.read_text()):
        assert (layout.ROOT / path).exists(), path
