"""Following a page of the manual as a reader would: its examples in order, in one folder."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ckptcodec as cc
from scripts import authors
from tests.helpers import ROOT
from tests.servers.web import serving_files

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORKS = re.compile(r"^import (torch|keras|tensorflow|transformers)", re.MULTILINE)
BERT = "uncased_L-12_H-768_A-12"


def blocks_of(page):
    """The prose before each, its language and its text."""
    parts = re.split(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), flags=re.DOTALL)
    return zip(parts[::3], parts[1::3], parts[2::3], strict=False)


def follow(page, command, *, with_frameworks):
    shutil.copytree(ROOT / "examples", "examples")
    if re.search(f"{BERT}|fine-tuned/", page.read_text("utf-8")):
        make_what_a_reader_has()
    for before, language, text in blocks_of(page):
        if language == "python":
            if "import dask" in text:
                pytest.importorskip("dask.array", reason="the extra `dask` is not installed")
            if with_frameworks or not FRAMEWORKS.search(text):
                exec(text, {})
        elif language == "toml":
            Path(re.findall(r"`(\w+\.toml)`", before)[-1]).write_text(text)
        elif language == "sh":
            for line in text.splitlines():
                run_shell_line(shlex.split(line, comments=True), command)
        else:
            assert language == "console"
            for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                status, out, err = command(*shlex.split(line)[1:])
                assert (err + out).replace(os.sep, "/") == shown.replace(os.sep, "/"), line
                assert status == 0 or line.split()[1] in ("diff", "stats", "verify")


def make_what_a_reader_has():
    """Tiny stand-ins for a published BERT, and for a run that started from it."""
    tensors, files = authors.tiny("bert-pretraining")
    for folder in (BERT, "fine-tuned"):
        os.mkdir(folder)
    cc.save(f"{BERT}/bert_model.ckpt", tensors, "bundle", durable=False)
    for name, text in files.items():
        Path(BERT, name).write_text(text)
    shutil.make_archive(BERT, "zip", base_dir=BERT)
    cc.save("fine-tuned/model.ckpt-9", authors.tiny("bert-classifier")[0], "bundle", durable=False)


def run_shell_line(words, command):
    """Its output is not shown, but it has to succeed."""
    program, *arguments = words
    if program == "make":
        assert re.search(rf"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    elif program == "mkdir":
        os.mkdir(*arguments)
    elif program == "python":
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    else:
        assert program == "ckpt-inspect"
        with contextlib.ExitStack() as stack:
            if any("://" in word for word in arguments):
                pytest.importorskip("aiohttp", reason="the extra `remote` is not installed")
                server = stack.enter_context(serving_files(Path.cwd()))
                arguments = [word.replace("https://example.org", server.url) for word in arguments]
                assert all(server.url in word for word in arguments if "://" in word)
            status, _, err = command(*arguments)
        assert status == 0, err
