import ml_dtypes
import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import assert_same, write_typed
from tests.samples import GRID


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return GRID


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        (GRID.T[::-1, ::2], GRID.T[::-1, ::2]),
        (np.broadcast_to(GRID[0], (3, 8)), np.tile(GRID[0], (3, 1))),
        (GRID.astype(">c16"), GRID.astype("c16")),
        (GRID.astype(">i2"), GRID.astype("i2")),
        (ArrayLike(), GRID),
        (7, np.array(7)),
        (0.1, np.array(0.1)),
        (True, np.array(True)),
        (np.float16(2), np.array(2, np.float16)),
        ("é", np.array("é".encode(), object)),
        (b"a\0", np.array(b"a\0", object)),
        ([[b"a\0"], ["b"]], np.array([[b"a\0"], [b"b"]], object)),
        (np.array(["a", "bc"]), np.array([b"a", b"bc"], object)),
        (np.array([(-3,)], [("qint8", "i1")]), np.array([-3], np.int8)),
    ],
)
def test_what_can_be_saved(path, format, value, wanted):
    assert_same(cc.load(cc.save(path, {"w": value}, format))["w"], wanted)


@pytest.mark.parametrize(
    "value",
    [
        None,
        {1},
        [[1], [2, 3]],
        [b"a", 1],
        [1, "a"],
        2**70,
        "\udc80",
        np.datetime64(0, "s"),
        np.ones(1, "i1,i1"),
    ],
)
def test_what_cannot(path, value):
    with pytest.raises(cc.CheckpointError, match="tensor 'w'"):
        cc.save(path, {"w": value})


@pytest.mark.parametrize(
    ("value", "dtype", "wanted"),
    [
        ([1, -2], "qint8", np.array([1, -2], np.int8)),
        ([0.1, np.inf], np.float32, np.array([0.1, np.inf], np.float32)),
        ([3.0], np.dtype("uint8"), np.array([3], np.uint8)),
        ([0.1], "bfloat16", np.array([0.1], ml_dtypes.bfloat16)),
        (np.array([-2], ml_dtypes.int4), "int2", np.array([-2], np.int8).astype(ml_dtypes.int2)),
        ([2], "complex64", np.array([2], np.complex64)),
        ([], "string", np.array([], object)),
        ([b"opaque"], "variant", np.array([b"opaque"], object)),
    ],
)
def test_a_named_dtype_casts(path, value, dtype, wanted):
    assert_same(cc.load(write_typed(path, {"w": (value, dtype)}, "bundle"))["w"], wanted)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (300, "qint8"),
        (-1, "uint64"),
        (8, "int4"),
        (1.5, "int32"),
        (np.nan, "int32"),
        (1e10, "float16"),
        (1000.0, "float4_e2m1fn"),
        (np.inf, "float8_e4m3fn"),
        (2**53 + 1, "float64"),
        (2, "bool"),
        (1j, "float32"),
        (1, "string"),
        ("1", "int8"),
        (1, "float"),
    ],
)
def test_a_cast_that_would_change_values_is_refused(path, value, dtype):
    with pytest.raises(ValueError, match="tensor 'w'"):
        write_typed(path, {"w": (value, dtype)}, "bundle")


def test_a_nested_mapping_is_joined_by_slashes(path):
    tree = {"params": {"dense": {"kernel": np.ones(2), "bias": 0.5}}, "step": 3}
    assert list(cc.load(cc.save(path, tree))) == [
        "params/dense/bias",
        "params/dense/kernel",
        "step",
    ]
    assert not cc.diff(path, tree).summary.has_changes()
    assert cc.stats(tree)["params/dense/kernel"].max == 1


def test_two_paths_of_a_mapping_may_not_give_one_name(path):
    with pytest.raises(ValueError, match=r"'a/b'.*two paths"):
        cc.save(path, {"a": {"b": 1}, "a/b": 2})
