"""Each Keras layer, from each kind of file, in PyTorch, in Keras 3 and in ``describe``."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ckptcodec as cc
from ckptcodec.model import keras_layers
from tests.live.layer_cases import CASES
from tests.live.ported import (
    SEEDS,
    Dice,
    assert_same,
    in_numpy,
    listed,
    outputs_of,
    randomize,
    to_torch,
)

#: Only earlier versions of Keras have these. test_published_models.py has the cuDNN layers.
ELSEWHERE = ["CuDNNGRU", "CuDNNLSTM", "RandomHeight", "RandomWidth"]


def build(k, name, seed):
    k.backend.clear_session()
    dice = Dice(name, seed)
    function, arrays = CASES[name](k, dice)
    inputs = [k.Input(a.shape[1:], dtype=a.dtype.name, name=f"in{i}") for i, a in enumerate(arrays)]
    outputs = listed(function(*inputs))
    model = k.Model(inputs if inputs[1:] else inputs[0], outputs if outputs[1:] else outputs[0])
    if name != "preprocessing":
        randomize(model, dice)
    return model, arrays


def call(model, arrays):
    tensors = list(map(tf.convert_to_tensor, arrays))
    return listed(model(tensors if tensors[1:] else tensors[0], training=False))


def freeze(model, arrays, file):
    """Returns the names of its inputs and outputs."""
    specs = [tf.TensorSpec((None, *a.shape[1:]), a.dtype, f"in{i}") for i, a in enumerate(arrays)]
    traced = tf.function(lambda *xs: call(model, xs)).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    file.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    return {
        "inputs": [each.name for each in specs],
        "outputs": [each.name for each in frozen.outputs],
    }


def count(weights):
    return sum(int(np.prod(each.shape)) for each in weights if "seed" not in each.name)


def assert_described(path, model, outputs):
    found = cc.describe(path)
    trainable = count(model.trainable_weights)
    assert found.parameters == {
        "trainable": trainable,
        "non_trainable": count(model.weights) - trainable,
    }
    assert [each["shape"][1:] for each in found.outputs] == [
        list(each.shape[1:]) for each in outputs
    ]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("k", [tf_keras, keras], ids=["Keras 2", "Keras 3"])
@pytest.mark.parametrize("name", CASES)
def test_a_layer_is_the_same_function_after_each_export(name, k, seed, tmp_path):
    model, arrays = build(k, name, seed)
    wanted, suffix = call(model, arrays), Dice(name, seed)(".h5", ".keras")
    if name in (
        "functions",
        "functions_of_tensorflow",
        "idle_layers",
    ):  # which each Keras can save in only one way
        suffix = ".keras" if k is keras else ".h5"
    model.save(path := tmp_path / f"m{suffix}")
    assert_described(path, model, wanted)
    assert_same(in_numpy(path, arrays), wanted)

    module = to_torch(path)
    assert_same(outputs_of(module, arrays), wanted)
    trained = sum(each.numel() for each in module.parameters() if each.requires_grad)
    assert trained == count(model.trainable_weights)

    cc.export(path, tmp_path / "new.keras")
    rebuilt = keras.saving.load_model(tmp_path / "new.keras")
    assert_same(call(rebuilt, arrays), wanted)
    assert count(rebuilt.trainable_weights) == trained

    ends = freeze(model, arrays, tmp_path / "frozen.pb")
    assert_same(outputs_of(to_torch(tmp_path / "frozen.pb", **ends), arrays), wanted)
    assert_same(in_numpy(tmp_path / "frozen.pb", arrays, **ends), wanted)


def test_every_supported_layer_has_a_case():
    kinds = {type(each).__name__ for name in CASES for each in build(tf_keras, name, 0)[0].layers}
    assert sorted(keras_layers.ROWS.keys() - kinds) == ELSEWHERE


@pytest.mark.parametrize("file", ["m.h5", "served"])
@pytest.mark.parametrize("how", ["trainable", "frozen", "training=False"])
def test_a_batch_norm_trains_as_it_did_in_keras(how, file, tmp_path):
    layers, x = tf_keras.layers, Dice(how, 0).normal(6, 3)
    base = tf_keras.Sequential(
        [
            layers.Dense(4),
            layers.BatchNormalization(),
            layers.Dropout(0.5 * (how == "training=False")),
        ]
    )
    start = tf_keras.Input((3,))
    model = tf_keras.Model(
        start, base(start, **({"training": False} if how == "training=False" else {}))
    )
    base.trainable = how != "frozen"
    randomize(model, Dice(how, 0))
    model.save(tmp_path / file)
    module = to_torch(tmp_path / file)
    assert_same(outputs_of(module.train(), [x]), model(x, training=True))
    assert_same(
        outputs_of(module.eval(), [x]), model(x), tolerance=0.01
    )  # the statistics moved alike


@pytest.mark.parametrize("file", ["m.h5", "served"])
def test_a_dropout_that_is_always_on_stays_on(file, tmp_path):
    start = tf_keras.Input((1000,))
    tf_keras.Model(start, tf_keras.layers.Dropout(0.3)(start, training=True)).save(tmp_path / file)
    (found,) = outputs_of(to_torch(tmp_path / file), [np.ones((9, 1000), "f")])
    assert (found == 0).mean() == pytest.approx(0.3, abs=0.05)


def test_a_subclassed_model_keeps_its_dropout(tmp_path):
    class Mine(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.dropout = tf_keras.layers.Dense(2), tf_keras.layers.Dropout(0.25)

        def call(self, x):
            return self.dense(self.dropout(x))

    wanted = (model := Mine())(x := Dice("", 0).normal(2, 3))
    model.save(tmp_path / "served")
    assert_same(outputs_of(module := to_torch(tmp_path / "served"), [x]), wanted)
    assert "nn.Dropout(0.25)" in module.code
