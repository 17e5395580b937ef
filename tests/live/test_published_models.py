"""The published models, and the files of Keras versions that can no longer be installed."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tf_keras
from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

import ckptcodec as cc
from tests.live.ported import Dice, assert_same, outputs_of, randomize, to_torch
from tests.model import graphs


def stored(name, side):
    arrays = np.load(graphs.PUBLISHED / f"{name}.npz")
    return [arrays[key] for key in arrays if key.startswith(side)]


@pytest.mark.parametrize("name", graphs.published())
def test_it_gives_tensorflows_outputs_and_passes_ruff(name, tmp_path):
    path, options = graphs.case_of(name)
    module = to_torch(path, **options)
    assert_same(outputs_of(module, stored(name, "input")), stored(name, "output"))
    (tmp_path / "model.py").write_text(module.code)
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "B,E,F,I,W", tmp_path]
    subprocess.run(ruff, check=True, timeout=60)
    if name in ("bilstm", "embedding", "mlp", "xception"):
        cc.export(path, tmp_path / "new.keras")
        rebuilt = keras.saving.load_model(tmp_path / "new.keras")
        assert_same(rebuilt(*stored(name, "input")), stored(name, "output"))


def test_all_helpers_pass_ruff(tmp_path):
    from ckptcodec.porting.pytorch.module import _helpers

    imports = "import torch\nimport torch.nn.functional as F\nfrom torch import nn"
    (tmp_path / "model.py").write_text("\n\n\n".join([imports, *_helpers().values()]) + "\n")
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "B,E,F,I,W", tmp_path]
    subprocess.run(ruff, check=True, timeout=60)


def test_both_exports_work_where_tensorflow_is_not_installed(without_tensorflow, tmp_path):
    source = graphs.EXAMPLES / "reviews.h5"
    wanted = tf_keras.models.load_model(source)(np.array([[1, 7, 3]])).numpy().item()
    for target in ("ported", "new.keras"):
        without_tensorflow("-m", "ckptcodec", "export", source, tmp_path / target)
    script = f"""
import keras, numpy, torch, model
for each in (model.load(), keras.saving.load_model({str(tmp_path / "new.keras")!r})):
    assert abs(each(torch.tensor([[1, 7, 3]])).item() - {wanted}) < 1e-5
"""
    without_tensorflow("-c", script, first=[tmp_path / "ported"], KERAS_BACKEND="torch")


def assert_both_exports(path, x, wanted):
    assert_same(outputs_of(to_torch(path), [x]), wanted)
    cc.export(path, path.with_suffix(".keras"))
    assert_same(keras.saving.load_model(path.with_suffix(".keras"))(x), wanted)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_cudnn_layer_is_what_keras_2_converts_it_to(kind, tmp_path):
    d, width = Dice(kind, 0), 3 * (4 if kind == "LSTM" else 3)
    weights = {
        "r/kernel:0": d.normal(2, width),
        "r/recurrent_kernel:0": d.normal(3, width),
        "r/bias:0": d.normal(2 * width),
    }
    settings = {
        "name": "r",
        "units": 3,
        "return_sequences": True,
        "batch_input_shape": [None, 5, 2],
    }
    path = graphs.keras_file(tmp_path / "m.h5", "2.2.4", [(f"CuDNN{kind}", settings, weights)])
    layer, x = getattr(tf_keras.layers, kind)(3, return_sequences=True), d.normal(2, 5, 2)
    layer(x)
    layer.set_weights(preprocess_weights_for_loading(layer, list(weights.values())))
    assert_both_exports(path, x, layer(x))


def test_a_model_of_keras_1(tmp_path):
    """Keras 2's loader says what such weights mean: an LSTM has twelve, in the order i, c, f, o."""
    d, layers = Dice("", 0), tf_keras.layers
    lstm = layers.LSTM(3, recurrent_activation="hard_sigmoid")
    twin = tf_keras.Sequential(
        [
            layers.Conv2D(2, (3, 2), 2, "same", activation="relu"),
            layers.Reshape((3, 6)),
            lstm,
            layers.Dropout(0.2),
            layers.Dense(2),
        ]
    )
    twin(x := d.normal(2, 6, 6, 1))
    randomize(twin, d)
    shapes = {"W": (6, 3), "U": (3, 3), "b": (3,)}
    gates = {f"r_{part}_{gate}:0": d.normal(*shapes[part]) for gate in "icfo" for part in "WUb"}
    lstm.set_weights(preprocess_weights_for_loading(lstm, list(gates.values()), "1"))

    def of(layer, name):
        return dict(zip((f"{name}_W:0", f"{name}_b:0"), layer.get_weights(), strict=True))

    conv = {
        "name": "c",
        "nb_filter": 2,
        "nb_row": 3,
        "nb_col": 2,
        "subsample": [2, 2],
        "bias": True,
    }
    conv |= {"border_mode": "same", "dim_ordering": "tf", "activation": "relu", "init": "uniform"}
    cell = {"name": "r", "output_dim": 3, "activation": "tanh", "inner_activation": "hard_sigmoid"}
    cell |= {
        "consume_less": "cpu",
        "return_sequences": False,
        "W_regularizer": None,
        "dropout_W": 0.1,
    }
    old = [
        ("Convolution2D", conv | {"batch_input_shape": [None, 6, 6, 1]}, of(twin.layers[0], "c")),
        ("Reshape", {"name": "s", "target_shape": [3, 6]}, {}),
        ("LSTM", cell, gates),
        ("Dropout", {"name": "d", "p": 0.2}, {}),
        ("Dense", {"name": "f", "output_dim": 2, "activation": "linear"}, of(twin.layers[-1], "f")),
    ]
    assert_both_exports(graphs.keras_file(tmp_path / "m.h5", "1.2.2", old), x, twin(x))
