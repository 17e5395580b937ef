"""The live tests compare these with TensorFlow's own."""

import os

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec import compat as tf
from tests.helpers import GOLDEN, assert_same
from tests.samples import GRID


def test_a_conversion_script_needs_only_its_import_changed():
    path = GOLDEN / "v3-slices"
    assert tf.train.list_variables(path) == [("grid", [6, 8]), ("ids", [6, 8]), ("words", [5])]
    assert_same(tf.train.load_variable(path, "grid:0"), GRID)
    assert tf.train.NewCheckpointReader(path).has_tensor(b"ids")


def test_scalars_are_not_arrays():
    reader = tf.load_checkpoint(GOLDEN / "bundle-dtypes")
    assert type(reader.get_tensor("float32/scalar")) is np.float32
    assert type(reader.get_tensor("string/scalar")) is bytes


def test_dtypes_compare_as_tensorflows_do():
    dtype = tf.load_checkpoint(GOLDEN / "v3-slices").get_variable_to_dtype_map()["grid"]
    assert [dtype == other for other in ("float32", np.float32, np.dtype("f4"), 1)] == [True] * 4
    assert [dtype == other for other in ("int32", np.float64, None)] == [False] * 3
    assert (repr(dtype), dtype.as_numpy_dtype, dtype.is_floating) == (
        "tf.float32",
        np.float32,
        True,
    )


def test_debug_string():
    assert tf.load_checkpoint(GOLDEN / "v3-slices").debug_string().splitlines() == [
        b"grid (DT_FLOAT) [6,8], 3 slices",
        b"ids (DT_INT64) [6,8], 2 slices",
        b"words (DT_STRING) [5], 2 slices",
    ]


def test_latest_checkpoint_needs_a_state_file_but_survives_a_stale_one(path):
    folder = path.parent
    cc.save(path, {"w": 1}, "bundle")
    assert tf.latest_checkpoint(folder) is None
    (folder / "best").write_text(f'model_checkpoint_path: "{path.name}"')
    assert tf.latest_checkpoint(folder, "best") == str(path)

    (folder / "checkpoint").write_text('model_checkpoint_path: "gone"')
    with pytest.warns(cc.CheckpointWarning, match="using"):
        assert tf.latest_checkpoint(folder) == str(path)
    cc.save(folder / "other", {"w": 2})
    with pytest.warns(cc.CheckpointWarning, match="2 checkpoints"):
        assert tf.latest_checkpoint(folder) is None


def test_load_variable_sees_every_change_and_holds_no_file_open(path, format):
    before = len(os.listdir("/dev/fd"))
    for value in range(20):
        cc.save(path, {"w": value, f"only{value}": 0}, format, durable=False)
        assert (tf.load_variable(path, "w"), tf.load_variable(path, f"only{value}")) == (value, 0)
    assert len(os.listdir("/dev/fd")) <= before


def test_load_variable_in_a_loop_reads_the_contents_once(monkeypatch):
    tf.load_variable(GOLDEN / "bundle-slices", "ids")
    monkeypatch.delattr("ckptcodec.engine.stored_set.open_checkpoint")
    assert_same(tf.load_variable(GOLDEN / "bundle-slices", "grid"), GRID)


def test_load_variable_follows_a_link_before_going_up(tmp_path):
    (tmp_path / "real" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real" / "inner")
    cc.save(tmp_path / "real" / "m", {"w": 1})
    assert tf.load_variable(f"{tmp_path}/link/../m", "w") == 1
