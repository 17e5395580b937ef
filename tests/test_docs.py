"""The manual's examples run and print what it says, and its links and tables are in order."""

import re

import pytest

from scripts import list_supported
from tests import manual
from tests.helpers import ROOT

each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


@each_page
def test_its_examples_run(page, command, tmp_path, monkeypatch):
    """tests/live runs those that import a framework."""
    monkeypatch.chdir(tmp_path)
    manual.follow(page, command, with_frameworks=False)


@each_page
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@each_page
def test_no_cell_of_a_table_is_a_paragraph(page):
    rows = re.findall(r"^\|.*", re.sub(r"\]\([^)]*\)|[`\[]", "", prose(page)), re.MULTILINE)
    assert [cell for row in rows for cell in row.split("|") if len(cell) > 100] == []


def test_the_list_of_what_is_supported_is_the_codes_own():
    assert (ROOT / "docs" / "supported.md").read_text("utf-8") == list_supported.page()
