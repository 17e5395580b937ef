"""What convert makes of an object-based checkpoint still restores in TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.saved_model import registration

import ckptcodec as cc

KINDS = {
    "slots": (tf_keras, tf_keras.optimizers.legacy.Adam),
    "keras2": (tf_keras, tf_keras.optimizers.Adam),
    "keras3": (keras, keras.optimizers.Adam),
}


@pytest.fixture(params=KINDS)
def build(request):
    library, optimizer = KINDS[request.param]

    def build(is_trained):
        layers = [library.layers.Dense(n, name=name) for n, name in ((4, "body"), (2, "head"))]
        model = library.Sequential([library.Input((3,)), *layers])
        if is_trained:
            model.compile(optimizer(), "mse")
            model.fit(np.ones((4, 3)), np.ones((4, 2)), verbose=0)
        return model

    return build


def assert_weights(found, wanted):
    for a, b in zip(found.get_weights(), wanted.get_weights(), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize(
    "options",
    [
        {"strip_optimizer": True},
        {"rename": ("^", "prefix/")},
        {"rename": ("/.ATTRIBUTES/.*", ""), "strip_optimizer": True, "shards": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("has_optimizer", [False, True])
def test_after_a_strip_or_a_rename(tmp_path, build, options, has_optimizer):
    trained, fresh = build(True), build(has_optimizer)
    source = tf.train.Checkpoint(model=trained).write(str(tmp_path / "a"))
    status = tf.train.Checkpoint(model=fresh).read(
        cc.convert(source, tmp_path / "b", **options).path
    )
    assert_weights(fresh, trained)
    if not has_optimizer:
        status.assert_existing_objects_matched()
    status.expect_partial()


def test_after_a_filter_the_rest_restores_and_the_gap_is_reported(tmp_path, build):
    trained, fresh = build(True), build(False)
    source = tf.train.Checkpoint(model=trained).write(str(tmp_path / "a"))
    target = cc.convert(source, tmp_path / "b", exclude="*head*").path
    status = tf.train.Checkpoint(model=fresh).read(target).expect_partial()
    assert_weights(fresh.get_layer("body"), trained.get_layer("body"))
    with pytest.raises(AssertionError):
        status.assert_existing_objects_matched()


def test_a_lookup_tables_keys_and_values_go_together(tmp_path):
    def root():
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        return tf.train.Checkpoint(table=table, v=tf.Variable(1.0))

    saved, fresh = root(), root()
    saved.table.insert("a", 5)
    source = saved.write(str(tmp_path / "a"))
    fresh.read(cc.convert(source, tmp_path / "b", rename=("^", "x/")).path).assert_consumed()
    assert fresh.table.lookup(tf.constant("a")) == 5
    root().read(cc.convert(source, tmp_path / "c", exclude="table*").path).expect_partial()
    with pytest.raises(ValueError, match="alike"):
        cc.convert(source, tmp_path / "d", exclude="*-keys")


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
def test_stripping_says_that_use_emas_averages_go(tmp_path, library):
    model = library.Sequential([library.Input((3,)), library.layers.Dense(2)])
    model.compile(library.optimizers.Adam(use_ema=True), "mse")
    model.fit(np.ones((4, 3)), np.ones((4, 2)), verbose=0)
    source = tf.train.Checkpoint(model=model).write(str(tmp_path / "a"))
    with pytest.warns(cc.CheckpointWarning, match="use_ema"):
        cc.convert(source, tmp_path / "b", strip_optimizer=True)


class Stack(tf.__internal__.tracking.AutoTrackable):
    def __init__(self, values):
        self.values = np.float32(values)


def save_stacks(trackables, file_prefix):
    tensors = [stack.values for stack in trackables.values()]
    names = [f"{name}/rows" for name in trackables]
    tf.raw_ops.SaveV2(
        prefix=file_prefix, tensor_names=names, shape_and_slices=[""], tensors=tensors
    )
    return file_prefix


def restore_stacks(trackables, merged_prefix):
    for name, stack in trackables.items():
        (stack.values,) = tf.raw_ops.RestoreV2(
            prefix=merged_prefix,
            tensor_names=[f"{name}/rows"],
            shape_and_slices=[""],
            dtypes=[tf.float32],
        )


def test_a_registered_saver_still_restores_after_what_is_allowed(tmp_path):
    registration.register_checkpoint_saver(
        name="stacks",
        predicate=lambda trackable: isinstance(trackable, Stack),
        save_fn=save_stacks,
        restore_fn=restore_stacks,
    )
    saved = tf.train.Checkpoint(stack=Stack([1, 2]), v=tf.Variable(3.0))
    source = saved.write(str(tmp_path / "a"))
    fresh = tf.train.Checkpoint(stack=Stack([0, 0]), v=tf.Variable(0.0))
    fresh.read(cc.convert(source, tmp_path / "b", rename=("^v/", "w/")).path)
    assert list(fresh.stack.values) == [1, 2]
    assert fresh.v == 3
    with pytest.raises(ValueError, match="registered saver"):
        cc.convert(source, tmp_path / "c", rename=("^", "x/"))


@pytest.mark.parametrize("is_dense", [False, True])
def test_the_mean_of_hash_tables_restores_by_key(tmp_path, is_dense):
    def root(keys, factor):
        tables = tf.lookup.experimental
        if is_dense:
            table = tables.DenseHashTable(tf.int64, tf.float32, 0.0, -1, -2, initial_num_buckets=16)
        else:
            table = tables.MutableHashTable(tf.int64, tf.float32, 0.0)
        table.insert(tf.constant(keys, tf.int64), factor * tf.constant(keys, tf.float32))
        return tf.train.Checkpoint(table=table)

    keys = [1, 17, 33, 49, 65]  # all in one bucket, so that their order matters
    sources = [root(keys, 1).write(f"{tmp_path}/a"), root(keys[::-1], 3).write(f"{tmp_path}/b")]
    fresh = root([5], 0)
    fresh.read(cc.average(sources, tmp_path / "mean"))
    assert fresh.table.lookup(tf.constant(keys, tf.int64)).numpy().tolist() == [2 * k for k in keys]
