"""What convert makes of an object-based checkpoint still restores in TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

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
