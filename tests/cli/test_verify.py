import json
import os
import subprocess
import sys

import pytest

import ckptcodec as cc
from tests.helpers import needs_posix, snapshot
from tests.tools.test_verify import large, spoil


@pytest.fixture
def damaged(path):
    tensors = large(names=["a", "b\x1b[2J"])
    cc.save(path, tensors)
    spoil(path, tensors["b\x1b[2J"])
    return path


def test_the_exit_status_tells_sound_from_damaged_from_absent(command, damaged):
    sound = cc.save(damaged.with_name("sound"), {"w": 1})
    assert command("verify", sound) == (0, f"{sound}: OK, 1 tensor intact\n", "")
    status, out, err = command("verify", damaged)
    assert (status, err) == (1, "")
    assert "[checksum]" in out
    assert "\x1b" not in out
    assert out.endswith("DAMAGED, 1 tensor intact, 1 lost\n")
    assert command("verify", damaged.with_name("absent")).status == 2


def test_json(command, damaged):
    found = json.loads(command("verify", damaged, "--json").out)
    assert (found["ok"], found["intact"], found["lost"]) == (False, ["a"], ["b\x1b[2J"])
    assert list(found["problems"][0]) == ["kind", "file", "offset", "tensor", "message"]
    target = str(damaged.with_name("out"))
    salvaged = command("salvage", damaged, target, "--json").json
    assert salvaged | {"problems": found["problems"]} == found | {"path": target}
    assert "salvage" not in salvaged["problems"][0]["message"]


def test_salvage_lists_the_lost_and_overwrites_only_by_force(command, damaged):
    target = damaged.with_name("out")
    status, out, _ = command("salvage", damaged, target, "--format", "bundle")
    assert status == 0
    assert out.endswith(f"Lost 1 tensor:\n  b\\x1b[2J\nWrote 1 tensor to {target}\n")
    before = snapshot(damaged.parent)
    status, _, err = command("salvage", damaged, target, "--format", "bundle")
    assert (status, snapshot(damaged.parent)) == (2, before)
    assert "--force" in err
    assert command("salvage", damaged, target, "--format", "bundle", "--force").status == 0


@needs_posix("pseudo-terminals")
def test_a_terminal_gets_a_progress_bar(damaged):
    screen, terminal = os.openpty()
    words = [sys.executable, "-m", "ckptcodec", "verify", damaged]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"Verifying" in shown
    assert b"Verifying" not in done.stdout
