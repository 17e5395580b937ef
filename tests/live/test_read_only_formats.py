import io
import re
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ckptcodec as cc
from tests import samples
from tests.helpers import SAMPLES, assert_same
from tests.live import models


@pytest.mark.parametrize("name", ["m.h5", "m.weights.h5", "m.keras"])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_kerass_files(tmp_path, command, library, name):
    layers = [
        library.layers.Bidirectional(library.layers.LSTM(2)),
        library.layers.Dense(1, name="head"),
    ]
    model, path = library.Sequential([library.Input((5, 3)), *layers]), tmp_path / name
    model.compile("adam", "mse", metrics=["mae"])
    model.train_on_batch(models.STEPS, np.ones((4, 1)))
    (model.save_weights if "weights" in name else model.save)(str(path))

    wanted = {}
    weights = (
        io.BytesIO(zipfile.ZipFile(path).read("model.weights.h5")) if "keras" in name else path
    )
    with h5py.File(weights) as file:
        file.visititems(
            lambda n, o: wanted.update({n: np.asarray(o)} if hasattr(o, "shape") else {})
        )
    assert_same(cc.load(path), wanted)

    listing = command("ls", path, "--json").json
    assert listing["roles"]["model"]["elements"] == model.count_params()
    named = [each for each in listing["tensors"] if "head/" in (each["variable"] or "")]
    assert named or (library, name) == (tf_keras, "m.weights.h5")  # which has no names
    stripped = cc.convert(path, tmp_path / "out", strip_optimizer=True)
    assert stripped.stripped_bytes > 2 * 4 * model.count_params()
    assert (
        cc.match(
            path, {str(i): each for i, each in enumerate(model.get_weights())}
        ).unmatched_target
        == {}
    )


def test_keras_3s_bfloat16(tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, dtype="bfloat16")])
    model.save_weights(tmp_path / "m.weights.h5")
    assert_same(cc.load(tmp_path)["layers/dense/vars/0"], model.get_weights()[0])


def assert_is_read_as_tensorflow_does(graph, path):
    path.write_bytes(graph.SerializeToString())
    wanted = {
        n.name: tf.make_ndarray(n.attr["value"].tensor) for n in graph.node if n.op == "Const"
    }
    assert wanted
    assert_same(cc.load(path), wanted)


def test_a_frozen_model(path):
    function = tf.function(models.convolutions(tf_keras)).get_concrete_function(models.IMAGES)
    assert_is_read_as_tensorflow_does(
        convert_variables_to_constants_v2(function).graph.as_graph_def(), path
    )


def test_constants_of_every_type(path):
    graph = tf.compat.v1.GraphDef()
    for dtype in samples.TENSOR_PROTO_DTYPES:
        values = (
            np.array([b"a", b"b"], object)
            if dtype == "string"
            else np.array([0, 1]).astype(samples.numpy_type(dtype))
        )
        for name, given in {
            "all": values.repeat(3),
            "one": values[1],
            "short": values.tolist(),
        }.items():
            proto = tf.make_tensor_proto(given, tf.as_dtype(dtype), shape=(6,))
            graph.node.add(name=f"{dtype}/{name}", op="Const").attr["value"].tensor.CopyFrom(proto)
    assert_is_read_as_tensorflow_does(graph, path)


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("frozen/*.pb")), ids=lambda file: file.name)
def test_real_frozen_graphs(path, file):
    assert_is_read_as_tensorflow_does(tf.compat.v1.GraphDef.FromString(file.read_bytes()), path)


@pytest.mark.parametrize("is_zip", [True, False])
def test_the_line_for_a_pytorch_file_does_the_job(tmp_path, monkeypatch, is_zip):
    monkeypatch.chdir(tmp_path)
    torch.save({"w": torch.ones(2)}, "it's.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(cc.UnknownFormatError) as caught:
        cc.open("it's.pt")
    exec(re.search("import torch.*", str(caught.value))[0], {})
    assert cc.load("model.safetensors")["w"].tolist() == [1, 1]


def test_keras_3s_sharded_weights_are_one_checkpoint(tmp_path):
    model = keras.Sequential([keras.Input((16,)), *(keras.layers.Dense(16) for _ in range(4))])
    model.save_weights(tmp_path / "m.weights.h5", max_shard_size=2e-6)
    assert len(list(tmp_path.glob("*.h5"))) > 1
    for path in (tmp_path, tmp_path / "m.weights.json"):
        np.testing.assert_equal(list(cc.load(path).values()), model.get_weights())
