import pytest

import ckptcodec as cc
from tests import samples
from tests.containers.test_stream import frame
from tests.helpers import assert_same, snapshot


@pytest.mark.filterwarnings("ignore:other shards")
def test_another_number_of_shards_replaces_the_old_files_and_no_others(path, format):
    bystanders = [f"{path}{end}" for end in ("-1", ".meta", "-00001-of-00009")]
    for name in bystanders:
        cc.save(name, {})
    for shards in (1, 3, 2, 1):
        with cc.open(cc.save(path, {"shards": shards}, format, shards=shards)) as checkpoint:
            assert checkpoint["shards"] == shards
            assert {*map(str, path.parent.iterdir())} == {*checkpoint.files, *bystanders}


@pytest.mark.parametrize("content", [frame([b"\x0a\x00"] * 2), frame([b"cut short"])[:-1], b"text"])
def test_a_data_set_of_the_same_name_is_left_alone(tmp_path, content):
    shard = tmp_path / "train-00000-of-00001"
    shard.write_bytes(content)
    cc.save(tmp_path / "train", {"w": 1})
    assert shard.read_bytes() == content


def test_a_shard_pattern_stays_the_name_of_the_set(path):
    pattern = cc.save(path, {"w": 1}, shards=2)
    assert cc.save(pattern, {"w": 2}) == pattern
    assert cc.load(pattern)["w"] == 2


def test_saving_a_set_over_the_shard_that_opened_it_replaces_the_set(path):
    cc.save(path, samples.JOINED, shards=2)
    shard = f"{path}-00001-of-00002"
    with cc.open(shard) as checkpoint:
        cc.save(shard, checkpoint)
    assert_same(cc.load(shard), samples.JOINED)
    with pytest.warns(cc.CheckpointWarning, match="one shard"):
        cc.save(shard, {})


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_a_bundles_file_stands_for_the_bundle(path, suffix):
    cc.save(path, {"w": 1}, "bundle")
    with pytest.raises(ValueError, match='pass format="bundle"'):
        cc.save(f"{path}{suffix}", {"w": 2}, "v3")
    assert cc.save(f"{path}{suffix}", {"w": 3}) == str(path)
    assert cc.load(path)["w"] == 3


@pytest.mark.parametrize("name", ["saved_model.pb", "m.meta", "checkpoint"])
def test_a_graph_or_state_file_is_not_written_over(tmp_path, name):
    (tmp_path / name).write_text('model_checkpoint_path: "m"' if name == "checkpoint" else "graph")
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="own prefix"):
        cc.save(tmp_path / name, {"w": 1})
    assert snapshot(tmp_path) == before


def test_a_bundle_named_like_a_training_folder(path):
    path.mkdir()
    cc.save(path / "inner", {"w": 1})
    assert cc.load(cc.save(path, {"w": 2}, "bundle"))["w"] == 2
    with pytest.warns(cc.CheckpointWarning, match="bundle beside it"):
        assert cc.load(path)["w"] == 1


def test_v3_beside_a_bundle_warns_that_tensorflow_will_not_see_it(path):
    cc.save(path, {"w": 1}, "bundle")
    with pytest.warns(cc.CheckpointWarning, match="TensorFlow"):
        cc.save(path, {"w": 2}, "v3")
    assert cc.load(f"{path}.index")["w"] == 1
    with pytest.raises(ValueError, match="say which to replace"):
        cc.save(path, {"w": 3})


@pytest.mark.parametrize("format", ["v3", "v3-stream", "bundle", "safetensors", "npz"])
def test_saving_over_a_checkpoint_keeps_its_format(path, format):
    cc.save(path, {"w": 1}, format)
    for save in (cc.save, lambda path, tensors: cc.convert(tensors, path).path):
        with cc.open(save(path, {"w": 2})) as checkpoint:
            assert checkpoint.format == format
            assert sorted(map(str, path.parent.iterdir())) == sorted(checkpoint.files)


def test_a_stream_stays_in_gzip(path):
    cc.save(path, {"w": 1}, "v3-stream", "gzip")
    cc.save(path, cc.load(path))
    assert path.read_bytes().startswith(b"\x1f\x8b")


def test_safetensors_keeps_its_metadata_through_load_and_save(tmp_path):
    from safetensors import safe_open

    path = cc.convert({"w": 1}, tmp_path / "m.safetensors", metadata={"format": "pt"}).path
    cc.save(path, cc.load(path))
    with safe_open(path, "numpy") as file:
        assert file.metadata() == {"format": "pt"}


def test_what_was_loaded_by_one_shards_name_replaces_the_set(path):
    cc.save(path, samples.JOINED, shards=2)
    shard = f"{path}-00000-of-00002"
    cc.save(shard, cc.load(shard) | {"new": 1})
    assert sorted(cc.load(path)) == sorted([*samples.JOINED, "new"])
