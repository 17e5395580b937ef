"""A good snapshot always stays, whatever has become of the others."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.discovery import state_file
from ckptcodec.storage.local import atomic
from ckptcodec.storage.paths import resolve
from tests.helpers import cut, flip

DATA = ".data-00000-of-00001"


def ids(snapshots):
    return [each.id for each in snapshots]


def training_folder(folder, count, named, more=""):
    """TensorFlow has written ``count`` checkpoints, and its state file has those ``named``."""
    for step in range(1, count + 1):
        cc.save(folder / f"ckpt-{step}", {"w": np.full(100, step)}, "bundle", durable=False)
    lines = [f'model_checkpoint_path: "ckpt-{step}"' for step in named[-1:]]
    lines += [f'all_model_checkpoint_paths: "ckpt-{step}"' for step in named]
    if named:
        (folder / "checkpoint").write_text("\n".join([*lines, more]))


def state_of(folder):
    return state_file.read(resolve(folder / "checkpoint"))


DAMAGE = {
    "an empty index": lambda prefix: cut(f"{prefix}.index", 0),
    "short data": lambda prefix: cut(prefix + DATA, 10),
    "no data": lambda prefix: os.unlink(prefix + DATA),
    "a flipped bit": lambda prefix: flip(prefix + DATA, 5),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("options", [{"keep_last": 1}, {"max_bytes": 1}, {"keep_every": 4}])
def test_damaged_snapshots_do_not_stand_in_for_a_good_one(tmp_path, damage, options):
    manager = cc.SnapshotManager(tmp_path)
    for step in range(1, 5):
        manager.capture({"w": np.full(100, step)})
    for id in (3, 4):
        DAMAGE[damage](manager.get(id).path)
    assert ids(cc.SnapshotManager(tmp_path, **options).prune()) == [1]
    assert manager.restore(2)["w"][0] == 2


def test_bytes_that_rot_after_a_dry_run_are_noticed(tmp_path):
    training_folder(tmp_path, 2, [1, 2])
    manager, file = cc.SnapshotManager(tmp_path, keep_last=1), tmp_path / f"ckpt-2{DATA}"
    assert ids(manager.prune(dry_run=True)) == [1]
    before = file.stat()
    flip(file, 5)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert manager.prune() == []


def test_a_capture_does_not_read_back_what_it_has_just_written(tmp_path):
    manager = cc.SnapshotManager(tmp_path, keep_last=1)
    with cc.profile() as measured:
        for _ in range(2):
            manager.capture({"w": 1})
    assert ids(manager) == [2]
    assert "verify" not in measured.summary


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("has_manifest", [False, True])
def test_what_tensorflow_has_not_committed_is_neither_latest_nor_deleted(
    tmp_path, command, is_whole, has_manifest
):
    training_folder(tmp_path, 4, [1, 2, 3])
    if not is_whole:
        cut(tmp_path / "ckpt-4.index", 0)
    manager = cc.SnapshotManager(tmp_path)
    if has_manifest:
        manager.pin(1, False)
    assert manager.latest().id == 3
    assert manager.restore()["w"][0] == 3
    assert "ckpt-4" in command("snapshots", tmp_path, "--prune", "--keep-last", 1).err
    assert ids(manager) == [3, 4]
    assert state_of(tmp_path).latest == "ckpt-3"
    command("snapshots", tmp_path, "--repair")
    assert manager.latest().id == (4 if is_whole else 3)


def test_without_a_state_file_the_latest_is_the_newest_that_opens(tmp_path):
    training_folder(tmp_path, 3, [])
    cut(tmp_path / "ckpt-3.index", 0)
    assert cc.SnapshotManager(tmp_path).latest().id == 2


def test_the_checkpoint_that_tensorflow_would_resume_from_stays_so(tmp_path):
    training_folder(tmp_path, 3, [2, 3, 1])  # a new run has started to count afresh
    manager = cc.SnapshotManager(tmp_path, keep_last=2)
    assert manager.latest().id == 1
    assert ids(manager.prune()) == [2]
    assert state_of(tmp_path).latest == "ckpt-1"
    manager.capture({})
    assert ids(manager) == [1, 4]


@pytest.mark.parametrize("named", [[1, 2, 3], [3, 4, 1, 2]])
def test_a_repair_does_not_change_what_is_pruned(tmp_path, command, named):
    training_folder(tmp_path, 4, named)
    words = ["snapshots", tmp_path, "--prune", "--keep-last", 1, "--repair", "--json"]
    assert (
        command(*words, "--dry-run").json["pruned"] == command(*words).json["pruned"] == named[:-1]
    )


@pytest.mark.parametrize("pruning", [[], ["--prune", "--keep-last", 1]])
def test_a_repair_passes_over_what_fails_its_checksums(tmp_path, command, pruning):
    training_folder(tmp_path, 3, [1, 2, 3])
    flip(tmp_path / f"ckpt-3{DATA}", 5)
    assert "to name ckpt-2" in command("snapshots", tmp_path, *pruning, "--repair").out
    assert cc.load(tmp_path)["w"][0] == 2


def test_the_state_file_gains_only_a_capture_and_loses_the_pinned(tmp_path):
    times = "all_model_checkpoint_timestamps: 30\nall_model_checkpoint_timestamps: 40.5\n"
    training_folder(tmp_path, 4, [3, 4], times + "last_preserved_timestamp: 20.25")
    manager = cc.SnapshotManager(tmp_path)
    manager.pin(3)
    assert state_of(tmp_path) == state_file.State("ckpt-4", {"ckpt-4": 40.5}, 20.25)
    time = manager.get(manager.capture({})).time
    assert state_of(tmp_path) == state_file.State("ckpt-5", {"ckpt-4": 40.5, "ckpt-5": time}, 20.25)
    manager.delete(5)
    manager.delete(4)
    assert state_of(tmp_path) == state_file.State("ckpt-3", {}, 20.25)


@pytest.mark.filterwarnings("ignore:the disk is still full")
@pytest.mark.parametrize("stays_full", [False, True])
@pytest.mark.parametrize("action", [lambda m: m.prune(), lambda m: [m.delete(1), m.delete(2)]])
def test_a_full_disk_does_not_stop_a_deletion(tmp_path, monkeypatch, action, stays_full):
    def or_full(create):
        def guarded(path, *arguments, **keywords):
            is_full = stays_full or (tmp_path / "ckpt-1.index").exists()
            if is_full and not os.path.exists(path):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return create(path, *arguments, **keywords)

        return guarded

    training_folder(tmp_path, 3, [1, 2, 3])
    manager = cc.SnapshotManager(tmp_path, keep_last=1)
    monkeypatch.setattr(os, "open", or_full(os.open))
    monkeypatch.setattr(atomic, "create_file", or_full(atomic.create_file))
    action(manager)
    assert {file.name for file in tmp_path.glob("ckpt*")} == {"ckpt-3.index", f"ckpt-3{DATA}"}
    assert manager.restore()["w"][0] == 3
    assert stays_full or list(state_of(tmp_path).managed) == ["ckpt-3"]


def many(folder, count):
    training_folder(folder, 1, [1])
    for step in range(2, count + 1):
        for suffix in (".index", DATA):
            os.link(folder / f"ckpt-1{suffix}", folder / f"ckpt-{step}{suffix}")
    Path(folder / "checkpoint").write_text(f'model_checkpoint_path: "ckpt-{count}"')


def test_the_number_of_listings_does_not_grow_with_the_folder(tmp_path, monkeypatch):
    listdir, calls = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda path: calls.append(path) or listdir(path))
    many(tmp_path, 100)
    assert len(cc.SnapshotManager(tmp_path, keep_last=1).prune()) == 99
    assert len(calls) < 40


def test_more_can_be_pruned_than_there_are_descriptors(tmp_path):
    resource = pytest.importorskip("resource", reason="this system has no resource limits")
    many(tmp_path, 100)
    subprocess.run(
        [sys.executable, "-m", "ckptcodec", "snapshots", tmp_path, "--prune", "--keep-last", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
        check=True,
    )
    assert ids(cc.SnapshotManager(tmp_path)) == [100]
