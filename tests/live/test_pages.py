"""The --html pages, in headless Chromium."""

import shutil
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import ckptcodec as cc
from scripts.make_picture import QUIET
from tests.model import graphs

HOSTILE = '<img src=x onerror="window.obeyed=1"></script><b>$title/w'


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
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    for event in ("console", "pageerror"):
        page.on(event, lambda message: events.append(str(message)))
    file = tmp_path / "page.html"

    def show(name, *checkpoints):
        paths = [cc.save(tmp_path / f"<m>-{n}", t) for n, t in enumerate(checkpoints or (old, new))]
        given = {"stats": paths[:1], "diff": paths, "history": [tmp_path]}[name]
        assert command(name, *given, "--html", file).status in (0, 1)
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


def network(step):
    kernel = np.ones((30, 30))
    return {
        "layer_2/kernel": kernel,
        "layer_2/bias": np.full(30, 1e-9 + step / 1000),
        "layer_10/kernel": kernel * (1 + step / 10) if step < 2 else kernel * np.nan,
        f"{HOSTILE}/kernel": kernel * (1 + step / 100),
    }


def test_no_bias_leads_the_chart_or_hides_a_frozen_kernel(show):
    old, new = (
        network(step) | {"adapter/up": np.full((2, 2), step * 1.0), "row/b": [[1e-9 + step] * 2]}
        for step in (0, 1)
    )
    page = show("diff", old, new)
    assert page.locator(".chart span").all_inner_texts() == ["layer_10", "0.1", HOSTILE, "0.01"]
    assert page.locator(".names li").all_inner_texts() == ["layer_2/kernel", "adapter/up"]


def test_the_heat_map_has_layers_by_step(show):
    page = show("history", *map(network, range(3)))
    assert page.locator(".findings li").first.inner_text().startswith("First NaN: step 2")
    assert page.locator(".heat span").all_inner_texts() == ["", HOSTILE, "layer_2", "layer_10"]
    cells = page.locator(".heat rect")
    said = cells.locator("title").all_text_contents()
    assert said[2:] == ["step 1: 0.018%", "step 2: 0.018%", "step 1: 9.1%", "step 2: NaN"]
    look = "cell => [getComputedStyle(cell).fill, +getComputedStyle(cell).fillOpacity]"
    (blue, pale), (same, deep), (red, _) = (cells.nth(i).evaluate(look) for i in (2, 4, 5))
    assert blue == same != red
    assert pale < deep

    page.get_by_role("button", name="Moved").click()
    assert names(page)[-1] == "layer_2/kernel"
    assert page.locator("tr.flagged").count() == 1


def test_describe_draws_each_layer_in_a_box_of_its_own(browser, command, tmp_path):
    first = graphs.dense(HOSTILE, "x")
    nodes = graphs.placeholder("x", None, 2), *first, graphs.node("sum", "Add", "x", first[1].name)
    file, page, events = tmp_path / "page.html", browser.new_page(), []
    assert command("describe", graphs.frozen(tmp_path / "g.pb", *nodes), "--html", file).status == 0
    page.on("request", lambda request: events.append(request.url))
    for event in ("console", "pageerror"):
        page.on(event, lambda message: events.append(str(message)))
    page.goto(file.as_uri())
    assert events == [file.as_uri()]
    assert not page.locator("img, b").count()
    assert page.locator(".diagram .kind").all_text_contents() == ["input float32", "Dense", "Add"]
    assert page.locator(".diagram .arrow").count() == 3
    boxes = [each.bounding_box() for each in page.locator(".diagram rect").all()]
    assert all(a["y"] + a["height"] < b["y"] for a, b in pairwise(boxes))
    assert names(page) == [HOSTILE, "sum"]
