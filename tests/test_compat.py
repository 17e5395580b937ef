"""The live tests compare these with TensorFlow's own."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec import compat as tf
from tests.helpers import GOLDEN, assert_same, flip, needs_posix, open_files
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
    before = open_files()
    for value in range(20):
        cc.save(path, {"w": value, f"only{value}": 0}, format, durable=False)
        assert (tf.load_variable(path, "w"), tf.load_variable(path, f"only{value}")) == (value, 0)
    assert open_files() <= before


def test_load_variable_in_a_loop_reads_the_contents_once(monkeypatch):
    tf.load_variable(GOLDEN / "bundle-slices", "ids")
    monkeypatch.delattr("ckptcodec.engine.stored_set.open_checkpoint")
    assert_same(tf.load_variable(GOLDEN / "bundle-slices", "grid"), GRID)


@needs_posix("symbolic links for every user")
def test_load_variable_follows_a_link_before_going_up(tmp_path):
    (tmp_path / "real" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real" / "inner")
    cc.save(tmp_path / "real" / "m", {"w": 1})
    assert tf.load_variable(f"{tmp_path}/link/../m", "w") == 1


@pytest.mark.parametrize(
    ("name", "tensor", "ours", "theirs", "words"),
    [
        (
            "absent",
            "w",
            cc.CheckpointNotFoundError,
            "NotFoundError",
            "Unsuccessful TensorSliceReader",
        ),
        ("m", "v3", cc.TensorNotFoundError, "NotFoundError", "v3 not found in checkpoint"),
        ("text", "w", cc.UnknownFormatError, "DataLossError", "neither a v3 file"),
        ("m", "w", cc.CorruptCheckpointError, "DataLossError", "checksum"),
    ],
)
def test_an_error_is_ours_and_tensorflows(tmp_path, name, tensor, ours, theirs, words):
    cc.save(tmp_path / "m", {"w": 1.0}, "bundle")
    flip(tmp_path / "m.data-00000-of-00001", 0)
    (tmp_path / "text").write_text("no checkpoint")
    with pytest.raises(tf.errors.OpError, match=words) as caught:
        tf.train.load_variable(tmp_path / name, tensor)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value)), copy.copy(caught.value)):
        assert isinstance(error, ours)
        assert isinstance(error, getattr(tf.errors, theirs))
        assert error.message == str(caught.value)


def test_for_an_empty_folder_it_is_a_value_error_too(tmp_path):
    with pytest.raises(ValueError, match="no checkpoint"):
        tf.train.load_checkpoint(tmp_path)


def test_the_state_of_a_folder(tmp_path):
    assert tf.train.get_checkpoint_state(tmp_path) is None
    path = cc.convert({"w": 1}, tmp_path / "m", state_file=True).path
    state = tf.compat.v1.train.get_checkpoint_state(tmp_path)
    assert (state.model_checkpoint_path, state.all_model_checkpoint_paths) == (path, [path])


def test_types_and_casts():
    with tf.device("/cpu:0"):
        half = tf.dtypes.cast(np.float32([1.5]), tf.bfloat16)
    assert_same(tf.cast(half, "float64").numpy(), np.float64([1.5]))
    assert tf.DType(1) == tf.as_dtype(float) == tf.float32
    assert tf.dtypes.half == tf.as_dtype(np.float16) == tf.v1.float16


SCRIPT = """
import sys
import pytest
import tensorflow as tf
import tensorflow.compat.v1 as v1
from tensorflow.contrib.framework import list_variables, load_variable
from tensorflow.python import pywrap_tensorflow
from tensorflow.python.tools.inspect_checkpoint import print_tensors_in_checkpoint_file
from tensorflow.python.training import py_checkpoint_reader

import ckptcodec as cc
import beside

path = sys.argv[1]
for module in (tf.train, v1.train, pywrap_tensorflow, py_checkpoint_reader):
    assert module.NewCheckpointReader(path).has_tensor("grid")
assert py_checkpoint_reader.CheckpointReader(path).has_tensor("grid")
assert tf.errors.NotFoundError(None, None, "gone").message == "gone"
assert load_variable(path, list_variables(path)[0][0]).shape == (6, 8)
assert cc.load(path, rules=[{"from": "grid", "rearrange": "a b -> b a"}])["grid"].shape == (8, 6)
for line in ("v1.Session", "tf.Variable", "import tensorflow.keras", "from tensorflow import nn"):
    with pytest.raises((AttributeError, ImportError), match="needs the real TensorFlow"):
        exec(line)
print_tensors_in_checkpoint_file(path, "words", False)
print_tensors_in_checkpoint_file(path, "absent", False)
sys.exit(3 if __name__ == "__main__" else 0)
"""


def test_a_script_runs_unchanged(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").touch()
    words = [sys.executable, "-m", "ckptcodec.compat", tmp_path / "script.py", GOLDEN / "v3-slices"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout.startswith("tensor: words (string) [5]\n")
    assert done.stdout.endswith("params: 101\nTensor absent not found in checkpoint\n")


def test_it_is_not_on_by_default_and_replaces_nothing(monkeypatch):
    assert "tensorflow" not in sys.modules
    monkeypatch.setitem(sys.modules, "tensorflow", real := object())
    with pytest.warns(cc.CheckpointWarning, match="imported already"):
        tf.install()
    assert sys.modules["tensorflow"] is real
