"""Writing weights back into a model. tests/live has TensorFlow and Keras load the results."""

import os
import zipfile

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.storage.source import SMALL
from tests.formats.read_only import h5py
from tests.helpers import assert_same, snapshot
from tests.model import graphs
from tests.model.graphs import EXAMPLES, constant, example, frozen, placeholder


def nodes():
    listed = graphs.read_only.constant("listed", "float32", [3], float_val=[1.5])
    text = graphs.read_only.constant("text", "string", [], string_val=[b"a"])
    # The one byte of "small" is also in its node's other fields.
    raw = constant("large", np.ones(SMALL, "f")), constant("small", np.int8([5]))
    return placeholder("x", None, 2), *graphs.dense("y", "x"), listed, text, *raw


def packed_keras_file(folder):
    with h5py().File(path := example("reviews.h5", folder), "a") as file:
        file.create_dataset("extra", data=np.arange(99.0), compression="gzip").attrs["unit"] = "m"
        file["words"] = ["a", "bc"]
    return path


def keras_archive(folder):
    with zipfile.ZipFile(path := folder / "m.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr("assets/words.txt", "a\nb", zipfile.ZIP_DEFLATED)
        graphs.read_only.save_keras(folder / "w", {"layers/dense/vars/0": np.ones((2, 2), "f")})
        archive.write(folder / "w", "model.weights.h5")
    return path


MODELS = {
    "h5": lambda folder: example("reviews.h5", folder),
    "packed h5": packed_keras_file,
    "keras": keras_archive,
    "frozen graph": lambda folder: frozen(folder / "g.pb", *nodes()),
    "SavedModel": lambda folder: example("served", folder),
    "frozen SavedModel": lambda folder: graphs.frozen_saved_model(folder / "sm", *nodes()),
}


@pytest.fixture(params=MODELS)
def model(request, tmp_path):
    return MODELS[request.param](tmp_path)


def doubled(tensors):
    return {k: v if v.dtype == object else np.asarray(v * 2) for k, v in tensors.items()}


def the_rest(path):
    """What a model has beside its values."""
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            return {n: archive.read(n) for n in archive.namelist() if not n.endswith(".h5")}
    found = cc.describe(path)
    return found.layers, found.signatures, found.tag_sets


def beside(model, name):
    return f"{model.with_name(name + model.suffix)}{os.sep * model.is_dir()}"


def test_a_save_replaces_the_values_and_keeps_the_rest(model):
    tensors, before = doubled(cc.load(model)), the_rest(model)
    cc.save(model, tensors)
    assert_same(cc.load(model), tensors)
    assert the_rest(model) == before
    assert cc.verify(model).ok


def test_the_tools_write_a_model_of_their_sources_kind(model):
    tensors, copy = cc.load(model), cc.convert(model, beside(model, "copy")).path
    cc.save(copy, doubled(tensors))
    mean = cc.average([model, copy], beside(model, "mean"))
    merged = cc.merge([model, doubled(tensors)], beside(model, "merged"), "last")
    name = next(name for name, each in tensors.items() if each.dtype.kind == "f" and each.any())
    assert np.allclose(cc.load(mean)[name], tensors[name] * 1.5)
    assert_same(cc.load(merged), doubled(tensors))
    assert the_rest(type(model)(mean)) == the_rest(type(model)(merged)) == the_rest(model)


@pytest.mark.parametrize("overwrite", [None, True])
@pytest.mark.parametrize("change", ["type", "shape", "extra", "missing"])
def test_tensors_that_are_not_the_models_own_are_refused(model, change, overwrite):
    tensors, before = cc.load(model), snapshot(model.parent)
    name = next(name for name, each in tensors.items() if each.ndim and each.dtype == "f")
    if change == "missing" and len(tensors) > 1:
        del tensors[name]
    else:
        changed = tensors[name].astype("d") if change == "type" else tensors[name][None]
        tensors["extra one" if change == "extra" else name] = changed
    with pytest.raises(ValueError, match="have to be the model's own"):
        cc.save(model, tensors, overwrite=overwrite)
    assert snapshot(model.parent) == before


def test_a_command_changes_a_model_only_with_force(model, command):
    before = snapshot(model.parent)
    assert "--force" in command("convert", model, model).err
    assert snapshot(model.parent) == before
    assert command("convert", model, model, "--force").status == 0


def test_another_model_is_replaced_only_with_permission(tmp_path):
    ours, other = frozen(tmp_path / "a.pb", *nodes()), frozen(tmp_path / "b.pb", constant("z", 1))
    with pytest.raises(ValueError, match="exists already"):
        cc.convert(ours, other)
    cc.convert(ours, other, overwrite=True)
    assert other.read_bytes() == ours.read_bytes()


def test_a_failed_write_leaves_the_model(model):
    def interrupt(done, total):
        raise KeyboardInterrupt

    before = snapshot(model.parent)
    for target in (model, beside(model, "new")):
        with pytest.raises(KeyboardInterrupt):
            cc.convert(model, target, progress=interrupt)
    assert snapshot(model.parent) == before


def test_a_strip_makes_a_keras_file_smaller(tmp_path):
    path = packed_keras_file(tmp_path)
    small = cc.convert(path, tmp_path / "small.h5", strip_optimizer=True).path
    assert_same(cc.load(small), {k: v for k, v in cc.load(path).items() if "optimizer" not in k})
    assert os.path.getsize(small) < os.path.getsize(path)
    with h5py().File(small) as file:
        assert "optimizer_weights" not in file
        assert file["extra"].attrs["unit"] == "m"
    with pytest.raises(ValueError, match="would lose"):
        cc.convert(path, path, strip_optimizer=True)


def test_a_saved_models_name_without_a_slash_is_still_a_checkpoints(tmp_path):
    cc.convert(EXAMPLES / "served", tmp_path / "weights")
    assert sorted(os.listdir(tmp_path)) == ["weights.data-00000-of-00001", "weights.index"]


def test_a_checkpoint_takes_its_graph_along_while_that_fits(tmp_path):
    source = EXAMPLES / "stripes" / "model.ckpt"
    cc.convert(source, tmp_path / "a", "v3")
    cc.average([source, tmp_path / "a"], tmp_path / "b")
    with pytest.warns(cc.CheckpointWarning, match="is not taken along"):
        cc.convert(source, tmp_path / "c", strip_optimizer=True)
    cc.convert(source, tmp_path / "d.safetensors")
    graph = (EXAMPLES / "stripes" / "model.ckpt.meta").read_bytes()
    assert {f.name: f.read_bytes() for f in tmp_path.glob("*.meta")} == {
        "a.meta": graph,
        "b.meta": graph,
    }


def test_a_lone_graph_at_the_target_is_kept(tmp_path):
    (tmp_path / "a.meta").write_bytes(b"mine")
    with pytest.warns(cc.CheckpointWarning, match="was there already"):
        cc.convert(EXAMPLES / "stripes", tmp_path / "a")
    assert (tmp_path / "a.meta").read_bytes() == b"mine"


def test_a_model_keeps_its_own_graph_unless_a_tool_may_replace_it(tmp_path):
    def graph(name, op, value):
        return frozen(
            tmp_path / name, constant("w", np.float32([value])), graphs.node("y", op, "w")
        )

    source, target = graph("a.pb", "Relu", 1), graph("b.pb", "Tanh", 2)
    with cc.open(source) as tensors:
        cc.save(target, tensors, overwrite=True)
    cc.convert(source, target)
    assert target.read_bytes() == graph("wanted.pb", "Tanh", 1).read_bytes()
    cc.convert(source, target, overwrite=True)
    assert target.read_bytes() == source.read_bytes()


@pytest.mark.parametrize(
    ("name", "message"), [("reviews.h5", "is a whole model"), ("o.weights.h5", "could not load")]
)
def test_weights_alone_do_not_take_a_keras_models_place(name, message, tmp_path):
    example("reviews.h5", tmp_path)
    weights, before = (
        graphs.read_only.save_keras(tmp_path / "w.h5", {"w": [1.0]}),
        snapshot(tmp_path),
    )
    with pytest.raises(ValueError, match=message):
        cc.convert(weights, tmp_path / name, overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_frozen_saved_model_with_two_copies_of_its_weights_is_refused(tmp_path):
    file = graphs.frozen_saved_model(tmp_path / "sm", *nodes()) / "saved_model.pb"
    file.write_bytes(file.read_bytes() + file.read_bytes()[2:])
    with pytest.raises(cc.UnsupportedError, match="its own copy"):
        cc.save(file.parent, cc.load(file.parent))


def test_a_graph_that_no_longer_fits_its_checkpoint_is_warned_of(tmp_path):
    cc.convert(EXAMPLES / "stripes", tmp_path / "a")
    with pytest.warns(cc.CheckpointWarning, match="a.meta no longer fits"):
        cc.convert(tmp_path / "a", tmp_path / "a", strip_optimizer=True, overwrite=True)
