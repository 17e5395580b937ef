"""The examples in the manual run, and print what it says."""

import re
import shlex
import shutil

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


@pytest.mark.parametrize("block", blocks("python"))
def test_python_runs(block):
    exec(block, {})


@pytest.mark.parametrize("block", blocks("console"))
def test_a_command_prints_what_is_shown(command, block):
    line, shown = block.split("\n", 1)
    assert command(*shlex.split(line)[2:]) == (0, shown, "")
