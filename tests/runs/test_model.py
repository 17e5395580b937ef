"""The manager against a plain dictionary, and against crashes and rivals."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import ckptcodec as cc
from tests import effort
from tests.storage.local.test_crashes import stills

counts = st.none() | st.integers(1, 3)


class Run(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        (self.folder / "ckpt-1.txt").write_text("a stranger")
        self.losses, self.pinned, self.last_id = {}, set(), 0
        self.patch = mock.patch.object(os, "fsync")
        self.patch.start()

    def teardown(self):
        self.patch.stop()
        shutil.rmtree(self.folder)

    @initialize()
    def start(self):
        self.restart(None, None, "bundle")

    @rule(last=counts, best=counts, format=st.sampled_from(["v3", "bundle"]))
    def restart(self, last, best, format):
        self.last, self.best = last, best
        self.manager = cc.SnapshotManager(
            self.folder, last, keep_best=best, metric="loss", format=format
        )

    @rule(loss=st.integers(0, 5), pinned=st.booleans(), background=st.booleans())
    def capture(self, loss, pinned, background):
        id = self.last_id = self.last_id + 1
        assert (
            self.manager.capture(
                {"id": id}, None, {"loss": loss}, pinned=pinned, background=background
            )
            == id
        )
        self.losses[id] = loss
        self.pinned |= {id} if pinned else set()
        if self.last or self.best:
            newest = sorted(self.losses, reverse=True)
            best = sorted(newest, key=self.losses.get)
            kept = {id, *self.pinned, *newest[: self.last or 0], *best[: self.best or 0]}
            self.losses = {i: loss for i, loss in self.losses.items() if i in kept}

    @precondition(lambda self: self.losses)
    @rule(data=st.data(), pinned=st.none() | st.booleans())
    def pin_or_delete(self, data, pinned):
        id = data.draw(st.sampled_from(sorted(self.losses)))
        self.pinned = self.pinned | {id} if pinned else self.pinned - {id}
        if pinned is None:
            self.manager.delete(id)
            del self.losses[id]
        else:
            self.manager.pin(id, pinned)

    @invariant()
    def agrees(self):
        found = list(self.manager)
        assert {each.id: each.metrics["loss"] for each in found} == self.losses
        assert all(self.manager.restore(id)["id"] == id for id in self.losses)
        files = {os.path.basename(file) for each in found for file in each.files}
        files |= {"snapshots.pinned" for each in found if each.pinned} | {"ckpt-1.txt"}
        assert set(os.listdir(self.folder)) - {"snapshots.json", "checkpoint"} == files
        assert cc.compat.latest_checkpoint(self.folder) == (found[-1].path if found else None)


TestRun = Run.TestCase
TestRun.settings = settings(max_examples=effort.cases(40), stateful_step_count=20)


def require_usable(folder, acknowledged):
    """All that is listed is whole, nothing acknowledged is lost, and the next capture tidies up."""
    manager = cc.SnapshotManager(folder, keep_last=2)
    assert all(cc.load(each.path)["w"] == each.step for each in manager)
    assert (manager.stats().newest_snapshot_id or 0) >= acknowledged
    if acknowledged:
        assert cc.verify(cc.compat.latest_checkpoint(folder)).ok
    assert manager.capture({"w": 0}, 0) > acknowledged
    files = {os.path.basename(file) for each in manager for file in each.files}
    assert set(os.listdir(folder)) == files | {"snapshots.json", "checkpoint"}


@pytest.mark.parametrize("format", ["v3", "bundle"])
@pytest.mark.parametrize("before", [0, 2])
def test_a_crash_at_any_step_of_a_capture(tmp_path, monkeypatch, format, before):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    manager = cc.SnapshotManager(tmp_path / "run", keep_last=1, format=format)
    for step in range(before):
        manager.capture({"w": step}, step)
    (tmp_path / "run").mkdir(exist_ok=True)
    left = stills(tmp_path / "run", lambda: manager.capture({"w": 9}, 9), monkeypatch)
    assert len(left) > 15
    for still in left:
        require_usable(still, before)


def trainer(folder, count):
    code = f"""
import sys, ckptcodec as cc
manager = cc.SnapshotManager(sys.argv[1], keep_last=2)
for step in range({count}):
    print(manager.capture({{"w": step}}, step), flush=True)
"""
    return subprocess.Popen([sys.executable, "-c", code, folder], stdout=subprocess.PIPE)


@pytest.mark.slow
def test_two_processes_get_distinct_ids(tmp_path):
    outputs = [process.communicate()[0] for process in [trainer(tmp_path, 25) for _ in range(2)]]
    assert sorted(map(int, b" ".join(outputs).split())) == list(range(1, 51))
    require_usable(tmp_path, 50)


@pytest.mark.slow
def test_sigkill(tmp_path):
    chance = random.Random(0)
    for _ in range(int(os.environ.get("KILLS", "6"))):
        with trainer(tmp_path, 10**6) as process:
            first = process.stdout.readline()
            time.sleep(chance.uniform(0, 0.05))
            process.kill()
            acknowledged = int((first + process.stdout.read()).split()[-1])
        require_usable(tmp_path, acknowledged)
