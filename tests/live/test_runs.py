"""Runs that TensorFlow and Keras write, restart and copy. They then resume from our answer."""

import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import ckptcodec as cc

pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")


def age(folder):
    """As if an hour had passed since the files were written."""
    for file in folder.iterdir():
        os.utime(file, (file.stat().st_mtime - 3600,) * 2)


@pytest.fixture(params=["in place", "copied", "copied without times"])
def moved(request, tmp_path):
    def move(folder):
        if request.param == "in place":
            return folder
        copy = shutil.copy2 if request.param == "copied" else shutil.copy
        return shutil.copytree(folder, tmp_path / "copy", copy_function=copy)

    return move


def test_a_checkpoint_manager_that_was_restarted_after_a_nan(tmp_path, moved, command):
    folder, root = tmp_path / "run", tf.train.Checkpoint(w=tf.Variable([0.0]))
    first = tf.train.CheckpointManager(root, folder, None)
    for step, value in {100: 1, 200: 2, 300: np.nan, 400: np.nan}.items():
        root.w.assign([value])
        first.save(step)
    age(folder)
    second = tf.train.CheckpointManager(root, folder, None)
    for step, value in {250: 3, 290: 4}.items():
        root.w.assign([value])
        second.save(step)
    folder = moved(folder)

    assert cc.history(folder).steps == [100, 200, 250, 290]
    assert command("average", folder, tmp_path / "mean", "--last", 2).status == 0
    root.read(str(tmp_path / "mean")).expect_partial()
    assert root.w.numpy() == 3.5
    assert command("snapshots", folder, "--prune", "--keep-last", 2, "--repair").status == 0
    assert sorted(file.stem for file in folder.glob("*.index")) == ["ckpt-250", "ckpt-290"]
    tf.train.CheckpointManager(root, folder, None).restore_or_initialize()
    assert root.w.numpy() == 4


def test_a_saver_that_was_restarted_and_diverged_again(tmp_path, moved, command):
    folder, v1 = tmp_path / "run", tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.get_variable("w", [1])
        for attempt in ({10: 1, 20: 2, 30: 7, 40: 8}, {25: 3, 35: np.nan}):
            saver = v1.train.Saver(max_to_keep=9)
            for step, value in attempt.items():
                session.run(weight.assign([value]))
                saver.save(session, str(folder / "model.ckpt"), step)
            age(folder)
        folder = moved(folder)

        assert cc.history(folder).resume_from == str(folder / "model.ckpt-25")
        assert command("snapshots", folder, "--repair").status == 0
        saver.restore(session, tf.train.latest_checkpoint(folder))
        assert session.run(weight) == 3


@pytest.mark.parametrize(
    ("library", "name"),
    [(keras, "w.{epoch:02d}-{loss:.4f}.weights.h5"), (tf_keras, "w.{epoch:02d}-{loss:.4f}.h5")],
    ids=["keras3", "keras2"],
)
def test_kerass_callback_after_a_restart_from_an_earlier_epoch(tmp_path, library, name):
    model = library.Sequential([library.Input((3,)), library.layers.Dense(2)])
    saving = library.callbacks.ModelCheckpoint(str(tmp_path / name), save_weights_only=True)
    for start, end, rate in ((0, 6, 0.01), (2, 4, 0.2)):
        age(tmp_path)
        model.compile(library.optimizers.SGD(rate), "mse")
        data = np.eye(3), np.ones((3, 2))
        model.fit(*data, initial_epoch=start, epochs=end, callbacks=[saving], verbose=0)
    wanted, found = model.get_weights(), cc.history(tmp_path)

    assert found.steps == [1, 2, 3, 4]
    model.set_weights([each * 0 for each in wanted])
    model.load_weights(found.resume_from)
    np.testing.assert_equal(model.get_weights(), wanted)
