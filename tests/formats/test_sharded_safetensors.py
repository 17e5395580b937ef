import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

import ckptcodec as cc
from tests.helpers import assert_same, cut, kinds

SHARDS = {
    "model-00001-of-00002.safetensors": {"a": np.float32([1, 2]), "b": np.int8([3])},
    "model-00002-of-00002.safetensors": {"c": np.float32([[4]])},
}
FIRST, SECOND = SHARDS
TENSORS = SHARDS[FIRST] | SHARDS[SECOND]
INDEX = "model.safetensors.index.json"


def write_index(folder, name=INDEX, **more):
    weight_map = {tensor: shard for shard, tensors in SHARDS.items() for tensor in tensors}
    document = {"metadata": {"total_size": 13}, "weight_map": weight_map | more}
    (folder / name).write_text(json.dumps(document, indent=2))


@pytest.fixture
def folder(tmp_path):
    for name, tensors in SHARDS.items():
        safetensors.numpy.save_file(tensors, tmp_path / name, metadata={"format": "pt"})
    write_index(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    return tmp_path


@pytest.mark.parametrize("name", ["", INDEX])
def test_the_folder_or_the_index_opens_them_all(folder, name):
    with cc.open(folder / name) as checkpoint:
        assert checkpoint.format == "safetensors"
        assert checkpoint.files == tuple(str(folder / file) for file in (INDEX, *SHARDS))
        assert_same(checkpoint, TENSORS)
        assert_same(pickle.loads(pickle.dumps(checkpoint)), TENSORS)
    assert cc.verify(folder / name).intact == ["a", "b", "c"]


def test_one_shard_opens_alone(folder):
    assert_same(cc.load(folder / SECOND), SHARDS[SECOND])


def test_an_index_of_any_name_opens_at_a_url(folder, web):
    write_index(folder, "weights.json")
    assert_same(cc.load(f"{web.url}/weights.json"), TENSORS)


def test_the_metadata_is_carried_over(folder):
    joined = cc.convert(folder, folder / "joined.safetensors").path
    assert safetensors.safe_open(joined, "numpy").metadata() == {"format": "pt"}
    with pytest.raises(cc.CheckpointNotFoundError, match="holds 2 checkpoints"):
        cc.open(folder)


def test_the_index_of_pytorchs_pickles_is_not_ours(folder):
    text = (folder / INDEX).read_text().replace(".safetensors", ".bin")
    (folder / "pytorch_model.bin.index.json").write_text(text)
    assert_same(cc.load(folder), TENSORS)


def test_a_missing_shard_is_named_and_the_rest_can_be_salvaged(folder):
    (folder / SECOND).unlink()
    with pytest.raises(cc.CheckpointNotFoundError, match=f"{SECOND} is missing"):
        cc.open(folder)
    assert kinds(cc.verify(folder)) == {"missing"}
    assert_same(cc.load(cc.salvage(folder, folder / "rest").path), SHARDS[FIRST])


def test_a_shard_that_is_cut_or_a_pointer_is_named(folder):
    cut(folder / FIRST, -1)
    (folder / SECOND).write_text("version https://git-lfs.github.com/spec/v1\n")
    problems = cc.verify(folder).problems
    assert {(p.file, p.kind) for p in problems} == {
        (str(folder / FIRST), "truncated"),
        (str(folder / SECOND), "foreign"),
    }


@pytest.mark.parametrize(
    ("tensors", "message"),
    [({"other": np.int8([1])}, "does not have it"), (TENSORS, "both in this shard and in")],
)
def test_shards_of_different_models_are_refused(folder, tensors, message):
    safetensors.numpy.save_file(tensors, folder / SECOND)
    with pytest.raises(cc.CorruptCheckpointError, match=message):
        cc.open(folder)


@pytest.mark.parametrize("shard", ["../x.safetensors", "/x.safetensors", "x\0.safetensors", 7])
def test_an_index_leads_nowhere_but_beside_itself(folder, shard):
    write_index(folder, z=shard)
    with pytest.raises(cc.CorruptCheckpointError, match="no safetensors file beside it"):
        cc.open(folder / INDEX)


def test_a_cut_index_says_so(folder):
    cut(folder / INDEX, -20)
    with pytest.raises(cc.CorruptCheckpointError, match="not valid JSON"):
        cc.open(folder / INDEX)
