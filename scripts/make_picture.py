"""Have Chromium draw the page that the README shows. Run by `make picture`."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = Path(folder, "history.html")
        words = ["history", "examples/checkpoints/diverged", "--html", file]
        subprocess.run([sys.executable, "-m", "ckptcodec", *words], check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 960, "height": 760})
        page.goto(file.as_uri())
        page.screenshot(path="docs/history.png")
