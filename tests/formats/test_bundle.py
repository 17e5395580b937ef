import os
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.wire import slice_keys
from tests import big_endian, samples
from tests.helpers import GOLDEN, arrays, assert_same, extents, peak_memory, write_table

TENSORS = {"a": np.arange(100.0), "b": np.arange(50.0)}


def craft(path, header=None, **entry):
    entry = {"dtype": 1, "shape": {"dim": [{"size": 2}]}, "size": 8} | entry
    entries = {b"": cc.proto.BundleHeaderProto(**{"num_shards": 1} | (header or {}))}
    write_table(f"{path}.index", entries | {b"w": cc.proto.BundleEntryProto(**entry)})
    Path(f"{path}.data-00000-of-00001").write_bytes(bytes(8))
    return path


@pytest.mark.parametrize("copy", [True, False])
def test_a_big_endian_bundle_is_read(path, copy):
    typed = samples.of_each(samples.BUNDLE_DTYPES)
    big_endian.write(path, typed)
    assert_same(cc.load(path, copy=copy), arrays(typed))


def test_shards_are_balanced_by_size(path):
    tensors = {f"t{i}": np.ones(n, np.uint8) for i, n in enumerate([10, 900, 400, 500, 890, 0])}
    with cc.open(cc.save(path, tensors, "bundle", shards=3)) as checkpoint:
        assert [os.path.getsize(file) for file in checkpoint.files[1:]] == [900, 900, 900]
        assert_same(checkpoint, tensors)


def test_a_missing_data_file_spares_the_listing_and_the_other_shards(path):
    cc.save(path, TENSORS, "bundle", shards=2)
    os.unlink(f"{path}.data-00001-of-00002")
    with pytest.warns(cc.CheckpointWarning, match="data-00001-of-00002 is missing"):
        checkpoint = cc.open(f"{path}.index")
    assert (checkpoint.format, checkpoint.info("b").shape) == ("bundle", (50,))
    assert_same(checkpoint["a"], TENSORS["a"])
    with pytest.raises(cc.CheckpointNotFoundError, match=r"data-00001-of-00002.*tensor 'b'"):
        checkpoint["b"]


def test_a_missing_data_file_that_holds_nothing_is_not_missed(path):
    cc.save(path, TENSORS, "bundle", shards=3)
    os.unlink(f"{path}.data-00002-of-00003")
    assert_same(cc.load(path), TENSORS)


def test_a_data_file_cut_short_spares_what_is_left(path):
    cc.save(path, TENSORS, "bundle")
    os.truncate(f"{path}.data-00000-of-00001", 1000)
    with pytest.warns(cc.CheckpointWarning, match="only 1000 of 1200 bytes"):
        checkpoint = cc.open(path)
    assert_same(checkpoint["a"], TENSORS["a"])
    with pytest.raises(cc.CorruptCheckpointError, match="offset 800, tensor 'b'"):
        checkpoint["b"]


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_git_lfs_pointer_in_place_of_the_data_is_recognised(path, name):
    cc.save(path, {"a": 1.0, "b": np.ones(100)}, "bundle")
    Path(f"{path}.data-00000-of-00001").write_text("version https://git-lfs.example/spec/v1\n")
    with pytest.warns(cc.CheckpointWarning, match="git lfs pull"):
        checkpoint = cc.open(path)
    with pytest.raises(cc.CheckpointError, match="git lfs pull"):
        checkpoint[name]


def test_a_name_that_looks_like_a_slice_key_is_a_tensor(path):
    tensors = {"\0w\0\1\0": np.array(1.0)}
    assert_same(cc.load(cc.save(path, tensors, "bundle")), tensors)


def test_a_data_file_that_holds_a_checkpoint_is_still_data(path):
    inner = np.fromfile(GOLDEN / "v3-slices", np.uint8)
    cc.save(path, {"inner": inner}, "bundle")
    assert list(cc.load(f"{path}.data-00000-of-00001")) == list(cc.load(path.parent)) == ["inner"]


@pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")
@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"header": {"num_shards": 2**31 - 1}}, cc.CorruptCheckpointError),
        ({"header": {"version": {"min_consumer": 2}}}, cc.UnsupportedError),
        ({"shard_id": 1}, cc.CorruptCheckpointError),
        ({"offset": -8}, cc.CorruptCheckpointError),
        ({"size": 4}, cc.CorruptCheckpointError),
        ({"shape": {"dim": [{"size": 2**28}]}, "size": 2**30}, cc.CorruptCheckpointError),
        ({"shape": {"dim": [{"size": 2**40}]}, "dtype": 7}, cc.CorruptCheckpointError),
        ({"shape": {"dim": [{"size": 2**40}]}, "dtype": 21}, cc.CorruptCheckpointError),
        ({"slices": [extents((0, 1)), extents((1, 1))]}, cc.CorruptCheckpointError),
        ({"dtype": 20}, cc.UnsupportedError),
    ],
    ids=str,
)
def test_false_claims_are_refused_without_allocating(path, fields, error):
    assert cc.load(craft(path), verify=False)["w"].tolist() == [0, 0]

    def attempt():
        with pytest.raises(error, match=r"model\.ckpt"):
            cc.load(craft(path, **fields), verify=False)

    assert peak_memory(attempt) < 1 << 20


def test_slices_cannot_share_their_bytes(path):
    entry = cc.proto.BundleEntryProto
    entries = {
        slice_keys.encode(b"w", ((i, 2),)): entry(dtype=1, shape={"dim": [{"size": 2}]}, size=8)
        for i in (0, 2)
    }
    slices = [extents((0, 2)), extents((2, 2))]
    entries[b"w"] = entry(dtype=1, shape={"dim": [{"size": 4}]}, slices=slices)
    write_table(f"{craft(path)}.index", entries | {b"": cc.proto.BundleHeaderProto(num_shards=1)})
    with pytest.raises(cc.CorruptCheckpointError, match="two slices claim"):
        cc.open(path)


def test_a_bundle_that_was_half_renamed_points_to_its_data(path):
    cc.save(path, TENSORS, "bundle")
    os.rename(f"{path}.index", path.with_name("best.index"))
    with pytest.warns(cc.CheckpointWarning, match=r"lack their model\.ckpt\.index"):
        cc.open(path.with_name("best")).close()
