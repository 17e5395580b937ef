"""The manual's pages with examples that need a framework, which `make test` has to pass over."""

import pytest

from tests import manual

PAGES = [page for page in manual.PAGES if manual.FRAMEWORKS.search(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_examples_run(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    manual.follow(page, command, with_frameworks=True)
