"""The examples in the manual run, and print what it says."""

import os
import re
import shlex
import shutil

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORKS = re.compile(r"^import (torch|keras|tensorflow)", re.MULTILINE)  # see tests/live


def blocks(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "block", [b for b in blocks("python") if not FRAMEWORKS.search(b.values[0])]
)
def test_python_runs(block):
    if "import dask" in block:
        pytest.importorskip("dask.array", reason="the extra `dask` is not installed")
    exec(block, {})


@pytest.mark.parametrize("block", blocks("console"))
def test_a_command_prints_what_is_shown(command, block):
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        status, out, err = command(*shlex.split(line)[1:])
        assert (err + out).replace(os.sep, "/") == shown.replace(os.sep, "/")
        assert status == 0 or (status == 1 and line.split()[1] in ("diff", "stats", "verify"))
