import numpy as np
import pytest
import safetensors

import ckptcodec as cc
from tests.helpers import assert_same, object_based, peak_memory, snapshot
from tests.transform.test_rules_on_objects import restored, with_a_slot


@pytest.fixture
def sources(tmp_path):
    layers = {f"layer_{i}/w": np.float32([i]) for i in range(3)}
    first = cc.save(tmp_path / "a", layers | {"body": np.float32([1])}, "bundle")
    return first, cc.save(
        tmp_path / "b.npz", {n: -a for n, a in layers.items()} | {"head": np.int8(2)}
    )


def test_clashes_are_refused_all_at_once(sources, tmp_path, path):
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match=r"a and .*b.npz both have 'layer_\{0..2\}/w'"):
        cc.merge(sources, path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(("winner", "order"), [("first", -1), ("last", 1)])
def test_unless_one_wins(sources, path, command, winner, order):
    merged = command("merge", *sources, path, "--on-conflict", winner, "--json").json["path"]
    loser, wins = map(cc.load, sources[::order])
    assert_same(cc.load(merged), loser | wins)
    assert cc.open(merged).format == "bundle"


def test_a_forgotten_target_and_a_shells_glob(sources, tmp_path, path, command):
    assert "the last argument is the TARGET" in command("merge", *sources).err
    result = command("merge", *sorted(tmp_path.glob("a.*")), path)
    assert "counts once" in result.err
    assert_same(cc.load(path), cc.load(sources[0]))


@pytest.mark.parametrize(("sources", "winner"), [([], "error"), ([{"a": 1}], "both")])
def test_bad_arguments(path, sources, winner):
    with pytest.raises(ValueError, match=r"no checkpoints|on_conflict must be"):
        cc.merge(sources, path, winner)


def test_object_graphs_are_joined_where_their_paths_agree(tmp_path, path):
    other = object_based({"net/head": ("head", 5.0), "save_counter": ("save_counter", 1)})
    third = object_based({"extra": ("extra", 6.0), "save_counter": ("save_counter", 2)})
    found = restored(cc.merge([other, with_a_slot(tmp_path / "a"), third], path))
    assert found.keys() == restored(tmp_path / "a").keys() | {"net/head", "extra", "save_counter"}
    assert (found["net/head"], found["extra"]) == (5, 6)


@pytest.mark.parametrize("name", ["net/b/.ATTRIBUTES/VARIABLE_VALUE", "net/b", "dense/bias"])
def test_what_a_source_without_a_graph_has_gets_its_place(tmp_path, path, name):
    head = {"net/head/.ATTRIBUTES/VARIABLE_VALUE": 5.0, name: 6.0}
    found = restored(cc.merge([with_a_slot(tmp_path / "a"), head], path, "last"))
    assert (found["net/head"], found["net/b"]) == (5, 6)


def test_metadata_is_joined_and_set(tmp_path):
    sources = [
        cc.convert(
            {name: 1.0}, tmp_path / f"{name}.safetensors", metadata={name: "1", "by": name}
        ).path
        for name in "ab"
    ]
    merged = cc.merge(sources, tmp_path / "m.safetensors", metadata={"a": "x=y"})
    assert safetensors.safe_open(merged, "numpy").metadata() == {"a": "x=y", "b": "1", "by": "a"}


@pytest.mark.parametrize(
    ("name", "metadata"), [("m.ckpt", {"a": "b"}), ("m.safetensors", {"a": 1})]
)
def test_metadata_that_would_be_lost_is_refused(tmp_path, name, metadata):
    with pytest.raises(ValueError, match="metadata"):
        cc.convert({"w": 1.0}, tmp_path / name, metadata=metadata)


def test_it_streams(tmp_path, path):
    large = np.zeros(1 << 23, np.float32)
    sources = [cc.save(tmp_path / name, {name: large}, durable=False) for name in "ab"]
    assert peak_memory(lambda: cc.merge(sources, path)) < large.nbytes / 2
