"""Archives whose configuration or paths are not as Keras on Linux writes them."""

import io
import json
import zipfile

import numpy as np
import pytest

import ckptcodec as cc


def test_a_layer_has_its_name_though_the_model_has_no_class(tmp_path):
    h5py, weights = pytest.importorskip("h5py"), io.BytesIO()
    with h5py.File(weights, "w") as file:
        file["layers\\dense/vars/0"] = np.ones((2, 5), np.float32)
    layers = [{"class_name": "Dense", "config": {"name": "scores"}}]
    with zipfile.ZipFile(path := tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps({"config": {"layers": layers}}))
        archive.writestr("model.weights.h5", weights.getvalue())
    assert list(cc.stats(path, include="scores/*")) == ["layers\\dense/vars/0"]
