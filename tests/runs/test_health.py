"""A run that diverges keeps a checkpoint to resume from, and every tool names the same one."""

import json

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import flip, needs_posix


def save_run(folder, values, **others):
    for step, value in enumerate(values, 1):
        tensors = {"w": np.full(3, value, np.float32), **others}
        cc.save(folder / f"ckpt-{step}", tensors, "bundle", durable=False)


def ids(folder):
    return [each.id for each in cc.SnapshotManager(folder)]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("keep", [{"keep_last": 2}, {"keep_every": 5}, {"max_bytes": 1}])
def test_no_retention_deletes_the_last_checkpoint_before_a_divergence(tmp_path, bad, keep):
    save_run(tmp_path, [1, 2, bad, bad, bad])
    with pytest.warns(cc.CheckpointWarning, match="ckpt-2 stays.*NaN or Inf"):
        cc.SnapshotManager(tmp_path, **keep).prune()
    assert ids(tmp_path)[0] == 2
    assert 3 not in ids(tmp_path)


def test_captures_keep_it_too_until_the_run_recovers(tmp_path):
    manager = cc.SnapshotManager(tmp_path, keep_last=1)
    manager.capture({"w": np.ones(3)})
    with pytest.warns(cc.CheckpointWarning, match="ckpt-1 stays"):
        manager.capture({"w": np.full(3, np.nan)})
    for _ in range(2):
        manager.capture({"w": np.full(3, np.nan)})
    assert ids(tmp_path) == [1, 4]
    manager.capture({"w": np.ones(3)})
    assert ids(tmp_path) == [5]


def test_a_value_that_was_never_finite_is_no_divergence(tmp_path):
    save_run(tmp_path, [1, 2, 3], mask=np.float32([0, -np.inf]))
    cc.SnapshotManager(tmp_path, keep_last=1).prune()
    assert ids(tmp_path) == [3]


def test_a_mask_does_not_hide_a_divergence(tmp_path):
    save_run(tmp_path, [1, 2, np.nan], mask=np.float32([0, -np.inf]))
    with pytest.warns(cc.CheckpointWarning, match="ckpt-2 stays"):
        cc.SnapshotManager(tmp_path, keep_last=1).prune()
    assert ids(tmp_path) == [2, 3]


def test_every_tool_resumes_from_before_both_damage_and_divergence(tmp_path, command):
    save_run(tmp_path, [1, 2, 3, np.nan])
    flip(tmp_path / "ckpt-3.data-00000-of-00001", 0)
    wanted = str(tmp_path / "ckpt-2")

    assert cc.history(tmp_path).resume_from == wanted
    assert json.loads(command("verify", tmp_path, "--all", "--json").out)["newest_sound"] == wanted
    assert command("snapshots", tmp_path, "--repair").status == 0
    assert cc.compat.latest_checkpoint(tmp_path) == wanted


def test_a_restart_that_went_nan_at_once_keeps_the_attempt_before_it(tmp_path):
    manager = cc.SnapshotManager(tmp_path, keep_last=1)
    manager.capture({"w": np.ones(2)}, step=300)
    with pytest.warns(cc.CheckpointWarning, match="ckpt-1 stays"):
        manager.capture({"w": np.float32([np.nan, 1])}, step=10)
    manager.capture({"w": np.float32([np.nan, 1])}, step=20)
    assert ids(tmp_path) == [1, 3]


def test_there_is_nothing_to_resume_from_if_all_that_is_left_is_nan(tmp_path, command):
    save_run(tmp_path, [np.nan, np.nan])
    assert cc.history(tmp_path).resume_from is None
    assert "None from before that is sound" in command("verify", tmp_path, "--all").out


@needs_posix("symbolic links for everyone")
def test_what_a_link_in_the_folder_points_to_is_kept(tmp_path):
    for step in (1, 2, 3):
        cc.save(tmp_path / f"ckpt-{step}", {"w": 1.0})
    (tmp_path / "best").symlink_to("ckpt-1")
    cc.SnapshotManager(tmp_path, keep_last=1).prune()
    assert ids(tmp_path) == [1, 3]
