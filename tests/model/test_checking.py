"""What ``verify`` and the table of variables take from the model."""

import json

import numpy as np
import pytest

import ckptcodec as cc
from tests.formats.read_only import h5py
from tests.helpers import cut
from tests.model import graphs
from tests.model.graphs import example


@pytest.mark.parametrize("name", ["stripes", "served", "reviews.h5"])
def test_a_sound_model_passes(name, tmp_path):
    assert cc.verify(example(name, tmp_path)).problems == []


@pytest.mark.parametrize("name", graphs.published())
def test_a_published_model_passes(name):
    assert cc.verify(graphs.case_of(name)[0]).problems == []


@pytest.mark.parametrize(
    "file", ["stripes/model.ckpt.meta", "served/saved_model.pb", "served/keras_metadata.pb"]
)
@pytest.mark.parametrize("size", [100, 3000])
def test_a_cut_graph_is_found(file, size, tmp_path):
    folder = example(file.partition("/")[0], tmp_path)
    cut(tmp_path / file, size)
    report = cc.verify(folder)
    assert [(each.kind, each.file) for each in report.problems] == [("model", str(tmp_path / file))]
    assert report.intact == sorted(cc.load(folder))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "the checkpoint does not have"),
        (np.ones(3, "f"), "needs float32 [2], and the checkpoint has float32 [3]"),
        (np.ones(2, "d"), "has float64 [2]"),
    ],
)
def test_a_variable_that_does_not_fit_the_graph_is_named(value, message, tmp_path):
    prefix = example("stripes", tmp_path) / "model.ckpt"
    tensors = cc.load(prefix) | {"fc/bias": value}
    cc.save(prefix, {name: each for name, each in tensors.items() if each is not None})
    (problem,) = cc.verify(prefix).problems
    assert problem.tensor == "fc/bias"
    assert message in problem.message


def test_weights_that_do_not_fit_a_keras_configuration_are_named(tmp_path):
    with h5py().File(path := example("reviews.h5", tmp_path), "a") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"units": 3', '"units": 5')
    assert "'lstm' needs a kernel of shape [4, 20]" in cc.verify(path).problems[0].message


def test_a_damaged_graph_does_not_cost_a_run_its_checkpoint(tmp_path, command):
    for step in (1, 2):
        cc.convert(graphs.EXAMPLES / "stripes", tmp_path / f"model.ckpt-{step}", state_file=True)
    cut(tmp_path / "model.ckpt-2.meta", 100)
    command("snapshots", tmp_path, "--prune", "--keep-last", "1")
    assert [file.name for file in tmp_path.glob("*.index")] == ["model.ckpt-2.index"]


def test_the_graph_tells_slots_whatever_they_are_called(tmp_path, command):
    """In the .meta file, a name of the same length is swapped in."""
    old = example("stripes", tmp_path) / "model.ckpt"
    cc.save(
        tmp_path / "m", {k.replace("/Momentum", "/whatever"): v for k, v in cc.load(old).items()}
    )
    graph = (old.parent / "model.ckpt.meta").read_bytes().replace(b"l/Momentum", b"l/whatever")
    (tmp_path / "m.meta").write_bytes(graph.replace(b"s/Momentum", b"s/whatever"))
    listed = json.loads(command("ls", tmp_path / "m", "--json").out)["tensors"]
    assert {t["name"] for t in listed if t["role"] == "optimizer"} == {
        f"{layer}/{part}/whatever" for layer in ("conv", "fc") for part in ("kernel", "bias")
    }


def test_a_graph_in_text_is_no_damage(tmp_path):
    (example("stripes", tmp_path) / "model.ckpt.meta").write_text("meta_info_def {\n}")
    assert cc.verify(tmp_path / "stripes").ok
    with pytest.raises(cc.UnsupportedError, match="stored as text"):
        cc.describe(tmp_path / "stripes")


def test_a_layer_with_more_weights_than_we_know_is_no_damage(tmp_path):
    weights = {f"d/{name}": np.ones(1, "f") for name in ("kernel", "bias", "kernel_scale")}
    settings = {"name": "d", "units": 1, "activation": "linear", "batch_input_shape": [None, 1]}
    assert cc.verify(
        graphs.keras_file(tmp_path / "m.h5", "3.1.0", [("Dense", settings, weights)])
    ).ok
