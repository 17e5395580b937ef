"""TensorFlow and Keras load the models whose weights we have replaced."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import ckptcodec as cc
from tests.live.ported import Dice, randomize
from tests.model.graphs import EXAMPLES

X, v1 = Dice("", 0).normal(4, 3), tf.compat.v1
EACH_KERAS = pytest.mark.parametrize("k", [tf_keras, keras], ids=["Keras 2", "Keras 3"])


def trained(k, seed):
    model = k.Sequential(
        [k.Input((3,)), k.layers.Dense(40), k.layers.BatchNormalization(), k.layers.Dense(2)]
    )
    randomize(model, Dice("", seed))
    model.compile("adam", "mse")
    model.train_on_batch(X, X[:, :2])
    return model


def assert_has(model, arrays):
    for ours, theirs in zip(model.get_weights(), arrays, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@EACH_KERAS
@pytest.mark.parametrize("suffix", [".h5", ".keras", ".weights.h5"])
def test_keras_loads_a_mean_a_patch_and_a_strip(k, suffix, tmp_path):
    def load(path):
        if suffix != ".weights.h5":
            return k.models.load_model(path, custom_objects={"mse": k.losses.MeanSquaredError()})
        (model := trained(k, 9)).load_weights(path)
        return model

    models, paths = [trained(k, 0), trained(k, 1)], [str(tmp_path / f"{n}{suffix}") for n in "ab"]
    for model, path in zip(models, paths, strict=True):
        model.save_weights(path) if suffix == ".weights.h5" else model.save(path)
    mean = [(a + b) / 2 for a, b in zip(*(each.get_weights() for each in models), strict=True)]
    assert_has(load(cc.average(paths, tmp_path / f"mean{suffix}")), mean)

    small = cc.convert(paths[0], tmp_path / f"small{suffix}", strip_optimizer=True).path
    assert_has(load(small), models[0].get_weights())
    assert os.path.getsize(small) < os.path.getsize(paths[0])

    cc.save(paths[1], {name: np.zeros_like(each) for name, each in cc.load(paths[1]).items()})
    assert_has(load(paths[1]), [each * 0 for each in mean])


def test_keras_3s_weights_have_names(tmp_path):
    trained(keras, 0).save(tmp_path / "m.keras")
    (model := trained(keras, 0)).save_weights(tmp_path / "m.weights.h5")
    for file in ("m.keras", "m.weights.h5"):
        report = cc.convert(
            tmp_path / file,
            tmp_path / "o.npz",
            strip_optimizer=True,
            readable_names=True,
            exclude="*metric*",
        )
        roles = sorted(name.rpartition("/")[2] for name in report.written.values())
        assert roles == sorted(each.name for each in model.weights)


def test_tensorflow_and_keras_load_the_mean_of_saved_models(tmp_path):
    models = [trained(tf_keras, 0), trained(tf_keras, 1)]
    for name, model in zip("ab", models, strict=True):
        model.save(tmp_path / name)
    path = cc.average([tmp_path / "a", tmp_path / "b"], f"{tmp_path / 'mean'}/")
    mean = [(a + b) / 2 for a, b in zip(*(each.get_weights() for each in models), strict=True)]
    assert_has(loaded := tf_keras.models.load_model(path), mean)
    np.testing.assert_allclose(tf.saved_model.load(path)(X), loaded(X), atol=1e-6)
    with pytest.raises(ValueError, match="restores the optimizer's variables too"):
        cc.convert(tmp_path / "a", tmp_path / "a", strip_optimizer=True, overwrite=True)


def test_a_saved_models_assets_go_along(tmp_path):
    (tmp_path / "words.txt").write_text("a")
    module = tf.Module()
    module.w, module.words = tf.Variable([1.0]), tf.saved_model.Asset(str(tmp_path / "words.txt"))
    tf.saved_model.save(module, tmp_path / "a")
    loaded = tf.saved_model.load(cc.convert(tmp_path / "a", f"{tmp_path / 'b'}/").path)
    assert tf.io.read_file(loaded.words.asset_path).numpy() == b"a"


@pytest.mark.parametrize("is_saved_model", [False, True])
def test_tensorflow_runs_a_patched_frozen_graph(is_saved_model, tmp_path):
    path = tmp_path / ("sm" if is_saved_model else "g.pb")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        parts = [
            tf.constant(0.0, shape=[3], name="repeated"),
            tf.constant(np.ones((90_000, 3), "f"), name="large"),
        ]
        tf.add(parts[0], parts[1] * tf.cast(tf.constant(1, name="whole"), tf.float32), "y")
        if is_saved_model:
            builder = v1.saved_model.Builder(str(path))
            builder.add_meta_graph_and_variables(session, ["serve"])
            builder.save()
        else:
            path.write_bytes(graph.as_graph_def().SerializeToString())
    tensors = cc.load(path)
    cc.save(
        path, tensors | {"repeated": X[0], "large": tensors["large"] * 2, "whole": np.int32(-300)}
    )
    with tf.Graph().as_default(), v1.Session() as session:
        if is_saved_model:
            v1.saved_model.load(session, ["serve"], str(path))
        else:
            tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        np.testing.assert_allclose(session.run("y:0")[-1], X[0] - 600)


def test_tensorflow_imports_the_graph_that_a_copy_took_along(tmp_path):
    path = cc.convert(EXAMPLES / "stripes", tmp_path / "copy", "v3").path
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(f"{path}.meta").restore(session, path)
        assert np.array_equal(session.run("fc/bias:0"), cc.load(path)["fc/bias"])


def test_verify_fails_a_saved_model_that_lacks_a_table_or_an_asset(tmp_path):
    (tmp_path / "words.txt").write_text("a")
    module = tf.Module()
    module.words = tf.saved_model.Asset(str(tmp_path / "words.txt"))
    module.w, module.table = (
        tf.Variable(1.0),
        tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0),
    )
    tf.saved_model.save(module, path := tmp_path / "a")
    assert cc.verify(path).ok
    os.remove(path / "assets" / "words.txt")
    cc.save(
        tmp_path / "less", {k: v for k, v in cc.load(path).items() if "-keys" not in k}, "bundle"
    )
    for file in tmp_path.glob("less.*"):
        os.replace(file, path / "variables" / f"variables{file.suffix}")
    assert [each.message.split(",")[0] for each in cc.verify(path).problems] == [
        "the graph needs this part of a lookup table",
        "the graph needs this asset",
    ]
