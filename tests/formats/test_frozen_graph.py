import ml_dtypes
import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.proto.graph_pb2 import NodeDef
from tests.formats.read_only import constant, graph, save_frozen_graph
from tests.helpers import assert_same, kinds, peak_memory


@pytest.mark.parametrize(
    ("dtype", "values", "wanted"),
    [
        ("float32", {"float_val": [1, 2]}, np.float32([1, 2, 2, 2])),
        ("float32", {"float_val": [7]}, np.float32([7, 7, 7, 7])),
        ("float64", {}, np.zeros(4)),
        ("int8", {"int_val": [-1, 2, 3, 4]}, np.int8([-1, 2, 3, 4])),
        ("bool", {"bool_val": [False, True]}, np.array([False, True, True, True])),
        ("float16", {"half_val": [0x3C00]}, np.ones(4, np.float16)),
        ("bfloat16", {"half_val": [0, 0x3F80]}, np.array([0, 1, 1, 1], ml_dtypes.bfloat16)),
        ("complex64", {"scomplex_val": [1, 2]}, np.full(4, 1 + 2j, np.complex64)),
        ("string", {"string_val": [b"a", b"b"]}, np.array([b"a", b"b", b"b", b"b"], object)),
        ("string", {}, np.array([b""] * 4, object)),
    ],
    ids=str,
)
def test_a_short_list_repeats_its_last_value(path, dtype, values, wanted):
    path.write_bytes(graph(constant("w", dtype, (2, 2), **values)))
    assert_same(cc.load(path), {"w": wanted.reshape(2, 2)})
    assert_same(cc.open(path).read("w", 1), wanted[2:])


@pytest.mark.parametrize(("dtype", "values"), [("int8", {"int_val": [1]}), ("string", {})])
def test_but_only_within_the_limits(path, dtype, values):
    path.write_bytes(graph(constant("huge", dtype, (2**40,), **values), constant("w", "int8", ())))
    assert cc.open(path).info("huge").shape == (2**40,)
    for job in (cc.load, cc.stats):
        with pytest.raises(cc.LimitExceededError, match="not stored"):
            job(path)
    assert cc.verify(path).intact == ["w"]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (constant("w", "int8", (1,), int_val=[1, 2]), "2 values are stored, not 1"),
        (constant("w", "int8", (3,), tensor_content=b"ab"), "not that of 3 values"),
        (constant("w", "int8", (-1,)), "not fully known"),
        (constant("good", "int8", ()), "two constants"),
        (NodeDef(name="w", op="Const"), "no value"),
    ],
)
def test_a_faulty_constant_is_named(path, node, message):
    path.write_bytes(graph(constant("good", "int8", ()), node))
    with pytest.raises(cc.CorruptCheckpointError, match=f"{node.name}.*{message}"):
        cc.load(path)


def test_what_lies_before_a_cut_can_be_salvaged(path):
    path.write_bytes(graph(constant("a", "int8", (), int_val=[5]), constant("b", "int8", ()))[:-6])
    assert kinds(cc.verify(path)) == {"truncated"}
    assert cc.load(cc.salvage(path, f"{path}-saved").path) == {"a": 5}


def test_a_graph_that_is_not_frozen_says_so(path):
    path.write_bytes(graph(NodeDef(name="w", op="VariableV2")))
    with pytest.warns(cc.CheckpointWarning, match="not frozen"):
        cc.open(path)


def test_it_is_not_held_whole(path):
    large = np.ones(1 << 18, np.float32)
    save_frozen_graph(path, {f"t{i}": large for i in range(32)})
    assert peak_memory(lambda: cc.verify(path)) < 8 * large.nbytes


@pytest.mark.parametrize("spelling", ["", "model*"])
def test_a_checkpoint_beside_it_is_still_what_a_folder_or_a_glob_means(tmp_path, spelling):
    save_frozen_graph(tmp_path / "model.pb", {"frozen": np.ones(1)})
    assert list(cc.open(tmp_path / spelling)) == ["frozen"]
    cc.save(tmp_path / "model.safetensors", {"w": 1.0})
    assert list(cc.open(tmp_path / spelling)) == ["w"]


@pytest.mark.parametrize(
    ("name", "prefix", "shards"),
    [("m.meta", "m", 1), ("saved_model.pb", "variables/variables", 1), ("m", "m", 2)],
)
def test_so_is_a_path_that_stands_for_one(tmp_path, name, prefix, shards):
    (tmp_path / "variables").mkdir()
    cc.save(tmp_path / prefix, {"w": 1.0}, "v3" if shards > 1 else "bundle", shards=shards)
    save_frozen_graph(tmp_path / name, {"frozen": np.ones(1)})
    assert list(cc.open(tmp_path / name)) == ["w"]


@pytest.mark.filterwarnings("ignore:.*will be a checkpoint")
def test_it_is_not_written_over_by_mistake(tmp_path):
    with pytest.raises(ValueError, match="the model has no 'w'"):
        cc.save(save_frozen_graph(tmp_path / "saved_model.pb", {}), {"w": 1})
    with pytest.raises(ValueError, match="would be lost"):
        cc.convert(path := save_frozen_graph(tmp_path / "m.pb", {"w": np.ones(1)}), path, "v3")


LARGE = np.arange(1 << 20, dtype=np.int32)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int32", {"tensor_content": LARGE.tobytes()}),
        ("float32", {"float_val": LARGE}),
        ("int32", {"int_val": LARGE}),
    ],
    ids=["content", "floats", "varints"],
)
def test_opening_holds_no_large_constant(path, dtype, values):
    path.write_bytes(graph(constant("w", dtype, LARGE.shape, **values)))
    cc.open(path).close()  # for its imports
    assert peak_memory(lambda: cc.open(path).close()) < LARGE.nbytes // 4
    assert_same(cc.load(path)["w"], LARGE.astype(dtype))
