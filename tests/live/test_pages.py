"""The --html pages, in headless Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import ckptcodec as cc

HOSTILE = '<img src=x onerror="window.obeyed=1"></script><b>$title/w'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def show(browser, command, tmp_path):
    values = np.linspace(-1, 1, 100)
    old = {"a/w": values, "b/w": values * 10, HOSTILE: values * 2, "words": [b"x"]}
    new = old | {"a/w": values * 1.5, "b/w": values * 11, HOSTILE: values * 8}
    paths = [cc.save(tmp_path / name, tensors) for name, tensors in (("<old>", old), ("new", new))]
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    for event in ("console", "pageerror"):
        page.on(event, lambda message: events.append(str(message)))
    file = tmp_path / "page.html"

    def show(name):
        assert command(name, *paths[: 1 + (name == "diff")], "--html", file).status in (0, 1)
        page.goto(file.as_uri())
        return page

    yield show
    assert events == [file.as_uri()]  # nothing was fetched, blocked or thrown
    assert page.evaluate("window.obeyed") is None
    assert not page.locator("img, b").count()


def names(page):
    return page.locator("tbody tr:visible td:first-child").all_inner_texts()


def test_the_table_sorts_by_number_and_filters(show):
    page = show("stats")
    assert names(page) == [HOSTILE, "a/w", "b/w", "words"]
    page.get_by_role("button", name="Max").click()
    assert names(page) == ["b/w", HOSTILE, "a/w", "words"]
    page.get_by_role("button", name="Max").click()
    assert names(page) == ["a/w", HOSTILE, "b/w", "words"]
    page.get_by_label("Filter").fill("B/W float")
    assert (names(page), page.locator("output").inner_text()) == (["b/w"], "1 of 4")
    assert page.locator(".histogram").count() == 3
    assert page.locator("dd").all_inner_texts() == ["4", "301", "0", "0"]


def test_the_chart_ranks_the_layers_that_moved(show):
    page = show("diff")
    labels = page.locator(".chart span").all_inner_texts()
    assert labels == [HOSTILE.removesuffix("/w"), "3", "a", "0.5", "b", "0.1"]
    widths = [bar.bounding_box()["width"] for bar in page.locator(".chart rect").all()]
    assert widths == pytest.approx([widths[0], widths[0] / 6, widths[0] / 30], rel=0.02)
