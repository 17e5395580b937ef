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


@pytest.mark.parametrize("first", [0, 1])
def test_shards_without_an_index_are_one_set_by_their_names(tmp_path, first):
    files = [tmp_path / f"m-{first + n:05}-of-00003.safetensors" for n in range(3)]
    for name, file in zip("abc", files, strict=True):
        cc.save(file, {name: 1})
    with cc.open(tmp_path) as checkpoint:
        assert list(pickle.loads(pickle.dumps(checkpoint))) == ["a", "b", "c"]
    for file in files[1:]:
        file.unlink()
    for path in (tmp_path, tmp_path / "*.safetensors"):
        with pytest.raises(cc.CheckpointNotFoundError, match="missing 2 of 3 shards"):
            cc.load(path)
        assert kinds(cc.verify(path)) == {"missing"}
    assert list(cc.load(files[0])) == ["a"]


@pytest.mark.parametrize(
    ("code", "size"), [("F8_E8M0", 4), ("F4", 2), ("F6_E2M3", 3), ("F6_E3M2", 3)]
)
def test_the_newer_types_are_no_damage(path, code, size):
    def write(size):
        text = json.dumps({"a": {"dtype": code, "shape": [4], "data_offsets": [0, size]}}).encode()
        path.write_bytes(len(text).to_bytes(8, "little") + text + bytes([128] * size))

    write(size + 1)
    assert not cc.verify(path).ok
    write(size)
    assert cc.verify(path).intact == ["a"]
    if code == "F8_E8M0":
        assert cc.load(path)["a"].astype(float).tolist() == [2] * 4
    else:
        with pytest.raises(cc.UnsupportedError, match="cannot read"):
            cc.load(path)
