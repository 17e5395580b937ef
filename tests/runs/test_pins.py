"""A pinned snapshot keeps its values, whatever a trainer does to the files under its name."""

import os
import shutil

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import files_of


@pytest.fixture
def run(tmp_path):
    (folder := tmp_path / "run").mkdir()
    for step in (1, 2):
        cc.save(folder / f"ckpt-{step}", {"w": np.full(3, float(step))}, "bundle")
    cc.SnapshotManager(folder).pin(1)
    return folder


def pinned_value(folder):
    (pinned,) = (each for each in cc.SnapshotManager(folder) if each.pinned)
    return cc.load(pinned.path)["w"][0]


def test_it_outlives_the_deletion_of_its_files(run):
    for file in run.glob("ckpt-1.*"):
        file.unlink()
    assert pinned_value(run) == 1


def test_it_outlives_a_save_that_rewrites_the_index_in_place(run, tmp_path):
    """TensorFlow renames a new data file into place, but writes into the index that is there."""
    newer = files_of(cc.save(tmp_path / "m", {"w": np.full(3, 9.0)}, "bundle"))
    (run / "ckpt-1.data-00000-of-00001").unlink()
    for suffix, content in newer.items():
        (run / f"ckpt-1{suffix}").write_bytes(content)

    assert pinned_value(run) == 1
    assert cc.load(run / "ckpt-1")["w"][0] == 9


def test_deleting_it_then_leaves_the_newer_save_of_its_name(run):
    cc.save(run / "ckpt-1", {"w": np.full(3, 9.0)}, "bundle")
    cc.SnapshotManager(run).delete(1)
    assert cc.load(run / "ckpt-1")["w"][0] == 9
    assert not (run / "snapshots.pinned").exists()


def test_it_is_copied_with_its_folder(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    shutil.rmtree(run)
    for file in copy.glob("ckpt-1.*"):
        file.unlink()
    assert pinned_value(copy) == 1


def test_it_is_made_by_copying_where_there_are_no_links(run, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    manager = cc.SnapshotManager(run)
    manager.pin(1, False)
    manager.pin(2)
    for file in run.glob("ckpt-2.*"):
        file.unlink()
    assert pinned_value(run) == 2


def test_unpinning_frees_its_files(run):
    cc.SnapshotManager(run).pin(1, False)
    assert not (run / "snapshots.pinned").exists()


@pytest.mark.parametrize("words", [["--repair"], ["--prune", "--keep-last", 9]])
def test_a_pin_that_only_the_manifest_has_is_warned_of_and_mended(run, command, words):
    shutil.rmtree(run / "snapshots.pinned")
    assert "can still delete ckpt-1" in command("snapshots", run).err
    assert "can still delete" not in command("snapshots", run, *words).err
    for file in run.glob("ckpt-1.*"):
        file.unlink()
    assert pinned_value(run) == 1
