"""A CheckpointManager that resumes after each of our operations deletes nothing that is to stay."""

import pytest
import tensorflow as tf

import ckptcodec as cc

OPERATIONS = {
    "pin": (lambda manager: manager.pin(5), {1, 2, 3, 4, 5}),
    "pin the latest": (lambda manager: manager.pin(6), {1, 2, 3, 4, 6}),
    "unpin": (lambda manager: manager.pin(2, False), {1, 2, 3, 4}),
    "delete": (lambda manager: manager.delete(5), {1, 2, 3, 4}),
    "prune": (lambda manager: manager.prune(), {2, 3, 4}),
    "capture": (lambda manager: manager.capture(manager.restore()), {3, 4}),
    "capture, pinned": (lambda manager: manager.capture(manager.restore(), pinned=True), {3, 4, 7}),
}


def steps(folder):
    return {int(file.stem.removeprefix("ckpt-")) for file in folder.glob("*.index")}


@pytest.mark.parametrize("name", OPERATIONS)
def test_what_it_had_preserved_and_what_we_pinned_outlive_its_saves(tmp_path, name):
    operation, preserved = OPERATIONS[name]
    root = tf.train.Checkpoint(v=tf.Variable(0))
    first = tf.train.CheckpointManager(root, tmp_path, 2, keep_checkpoint_every_n_hours=1e-12)
    for step in range(1, 7):
        root.v.assign(step)
        first.save(step)
    before = tf.train.get_checkpoint_state(tmp_path).last_preserved_timestamp

    operation(cc.SnapshotManager(tmp_path, keep_last=5))

    assert tf.train.get_checkpoint_state(tmp_path).last_preserved_timestamp == before
    root.v.assign(0)
    second = tf.train.CheckpointManager(root, tmp_path, 2, keep_checkpoint_every_n_hours=2)
    second.restore_or_initialize()
    assert root.v == 6
    for step in (10, 11, 12):
        second.save(step)
    assert steps(tmp_path) == preserved | {11, 12}
    assert cc.SnapshotManager(tmp_path).latest().id == 12


def test_checkpoints_saved_without_a_manager_stay_its_to_keep(tmp_path):
    root = tf.train.Checkpoint(v=tf.Variable(0))
    for _ in range(2):
        root.save(tmp_path / "ckpt")
    cc.SnapshotManager(tmp_path).capture(cc.load(tmp_path))
    tf.train.CheckpointManager(root, tmp_path, 1).save(10)
    assert steps(tmp_path) == {1, 2, 10}


def test_a_pin_outlives_a_manager_that_is_running(tmp_path):
    root = tf.train.Checkpoint(v=tf.Variable(1))
    manager = tf.train.CheckpointManager(root, tmp_path, 1)
    manager.save()
    cc.SnapshotManager(tmp_path).pin(1)
    root.v.assign(2)
    manager.save()

    assert steps(tmp_path) == {2}
    root.restore(cc.SnapshotManager(tmp_path).get(1).path).assert_consumed()
    assert root.v == 1


def test_a_pin_outlives_a_save_under_its_own_name(tmp_path):
    root = tf.train.Checkpoint(v=tf.Variable(1))
    tf.train.CheckpointManager(root, tmp_path, 2).save(5)
    cc.SnapshotManager(tmp_path).pin(5)
    other = tf.train.Checkpoint(v=tf.Variable(2), more=tf.Variable([3.0]))
    tf.train.CheckpointManager(other, tmp_path, 2).save(5)

    root.v.assign(0)
    root.restore(cc.SnapshotManager(tmp_path).get(5).path).assert_consumed()
    assert root.v == 1
