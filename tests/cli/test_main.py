import os
import subprocess
import sys

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.checkpoint import Checkpoint
from ckptcodec.wire import native
from tests.helpers import GOLDEN

PROGRAM = [sys.executable, "-m", "ckptcodec"]


@pytest.mark.parametrize("words", [[], ["--help"], ["ls", "-h"], ["show", "-h"], ["records", "-h"]])
def test_help_has_an_example(command, words):
    result = command(*words)
    assert result.status == 0
    assert "Examples:" in result.out


def test_the_version(command):
    out = command("--version").out
    assert cc.__version__ in out
    assert ("native C core" if native.is_in_use else "NumPy fallback") in out


@pytest.mark.parametrize("words", [["nowhere\x1b"], ["records", __file__], ["ls"], ["--what"]])
def test_a_failure_is_a_message_and_status_two(command, words):
    result = command(*words)
    assert (result.status, result.out) == (2, "")
    assert "error" in result.err.lower()
    assert "\x1b" not in result.err


def test_the_choice_of_another_checkpoint_goes_to_standard_error(command, path):
    cc.save(path, {"w": 1})
    (path.parent / "checkpoint").write_text('model_checkpoint_path: "gone"')
    result = command(path.parent, "--json")
    assert result.json["files"] == [str(path)]
    assert result.err.startswith("warning: ")
    assert result.err.endswith(f"using {path}\n")


def test_an_interrupt_is_quiet(command, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "info", interrupt)
    assert command(GOLDEN / "v3-slices") == (130, "", "")


def test_a_closed_pipe_is_quiet(path):
    cc.save(path, {"w": np.arange(100_000)})
    words = [*PROGRAM, "show", path, "w", "--full"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_name_beyond_the_terminals_encoding_is_escaped():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\u91cd" in subprocess.check_output([*PROGRAM, GOLDEN / "v3-dtypes"], env=environment)


@pytest.mark.parametrize("name", ["v3-dtypes", "bundle-dtypes", "keras3"])
def test_listing_imports_nothing_heavy(name):
    words = [sys.executable, "-X", "importtime", *PROGRAM[1:], GOLDEN / name]
    log = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "ckptcodec" in imported
    assert not imported & {"numpy", "ml_dtypes"}


@pytest.mark.parametrize("format", ["v3", "bundle"])
def test_listing_plain_tensors_imports_nothing_slow(path, format):
    cc.save(path, {"w": [[1.5, 2]], "step": 3, "none": []}, format)
    words = [sys.executable, "-X", "importtime", *PROGRAM[1:], path]
    done = subprocess.run(words, capture_output=True, text=True, check=True, timeout=120)
    assert "3 tensors" in done.stdout
    assert "ckptcodec.checkpoint" in done.stderr
    for slow in ("protobuf", "dataclasses", *["click"] * (sys.platform != "win32")):
        assert slow not in done.stderr


def test_a_mistyped_command_is_not_taken_for_a_path(command, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    assert "No such command 'sho'" in command("sho", "m", "w").err
    cc.save("sho", {"w": 1}, "bundle")
    assert command("sho", "w", "--json").json["totals"]["tensors"] == 1
    assert command("--json", "show", "sho", "w").json["values"] == 1
