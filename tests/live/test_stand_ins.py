"""ckptcodec.compat and the --file_name flags against what they stand in for."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tools import inspect_checkpoint

import ckptcodec as cc
from ckptcodec import compat
from tests.helpers import GOLDEN, assert_same, corpus, expected

NAMES = [
    "v3-dtypes",
    "v3-slices",
    "v3-sharded-?????-of-00002",
    "bundle-dtypes",
    "bundle-sharded",
    "keras3",
]
FLAGS = ["is_bool", "is_complex", "is_floating", "is_integer", "is_quantized", "is_unsigned"]


@pytest.fixture(params=[*NAMES, *corpus()])
def path(request):
    if request.param in NAMES:
        return str(GOLDEN / request.param)
    return str(request.param / expected(request.param)["open"])


def test_the_reader(path):
    ours, theirs = compat.load_checkpoint(path), tf.train.load_checkpoint(path)
    assert compat.list_variables(path) == tf.train.list_variables(path)
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    assert sorted(ours.debug_string().split(b"\n")) == sorted(theirs.debug_string().split(b"\n"))
    assert not ours.has_tensor("absent")

    types = ours.get_variable_to_dtype_map()
    for name, dtype in theirs.get_variable_to_dtype_map().items():
        assert ours.has_tensor(name)
        assert types[name] == dtype
        assert (str(types[name]), repr(types[name])) == (str(dtype), repr(dtype))
        for attribute in ["name", "as_numpy_dtype", *FLAGS]:
            assert getattr(types[name], attribute) == getattr(dtype, attribute)
        try:
            wanted = tf.train.load_variable(path, f"{name}:0")
        except (tf.errors.UnimplementedError, ValueError):
            continue  # it refuses v3's slices, several of v3's types and slices of strings
        found = compat.load_variable(path, f"{name}:0")
        assert type(found) is type(wanted)
        assert_same(np.asarray(found), np.asarray(wanted))


@pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")
@pytest.mark.parametrize("folder", corpus())
def test_latest_checkpoint_on_real_folders(folder):
    wanted = tf.train.latest_checkpoint(folder)
    if wanted is None and (folder / "checkpoint").exists():
        wanted = str(folder / expected(folder)["open"])  # TensorFlow gave up on a stale state file
    assert compat.latest_checkpoint(folder) == wanted


@pytest.mark.parametrize("relative", [True, False])
@pytest.mark.parametrize("sharded", [True, False])
@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_that_a_saver_wrote(tmp_path, version, sharded, relative):
    folder = tmp_path / "実験 'a\\b'"
    folder.mkdir()
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        v1.get_variable("w", [6, 2], partitioner=v1.fixed_size_partitioner(3))
        session.run(v1.global_variables_initializer())
        wanted = np.concatenate(session.run(v1.global_variables()))
        saver = v1.train.Saver(write_version=version, sharded=sharded, save_relative_paths=relative)
        for step in (9, 10):
            latest = saver.save(session, str(folder / "m"), step)
    assert compat.latest_checkpoint(folder) == (tf.train.latest_checkpoint(folder) or latest)
    for path in [folder, *folder.glob("m-10*")]:
        assert_same(compat.load_variable(path, "w"), wanted)


def theirs(capsys, path, name="", all_tensors=False, all_names=False, exclude=""):
    inspect_checkpoint.print_tensors_in_checkpoint_file(path, name, all_tensors, all_names, exclude)
    return capsys.readouterr().out


def test_the_listings(command, capsys, path):
    flag = f"--file_name={path}"
    assert sorted(command(flag).out.split("\n")) == sorted(theirs(capsys, path).split("\n"))
    wanted = theirs(capsys, path, all_names=True, exclude="Adam|a")
    assert command(flag, "--all_tensor_names", "--count_exclude_pattern=Adam|a").out == wanted


@pytest.mark.parametrize("name", ["bundle-dtypes", "bundle-variants", "keras3"])
def test_the_values(command, capsys, name):
    path = str(GOLDEN / name)
    flag = f"--file_name={path}"
    assert command(flag, "--all_tensors").out == theirs(capsys, path, all_tensors=True)
    with np.printoptions(threshold=4, edgeitems=1, precision=2):
        wanted = theirs(capsys, path, all_tensors=True)
    options = ["--printoptions", "threshold=4", "edgeitems=1", "precision=2"]
    assert command(flag, "--all_tensors=True", *options).out == wanted


@pytest.mark.parametrize("name", ["float32/matrix", "string/scalar", "absent"])
def test_one_tensor(command, capsys, name):
    path = str(GOLDEN / "v3-dtypes")
    assert command(f"--file_name={path}", f"--tensor_name={name}").out == theirs(capsys, path, name)


@pytest.mark.parametrize("format", ["v3", "bundle"])
def test_tensorflow_finds_the_latest_snapshot_in_a_folder_that_was_moved(tmp_path, format):
    manager = cc.SnapshotManager(tmp_path / "rün", keep_last=2, format=format)
    for step in range(3):
        manager.capture({"w": [float(step)]})
    moved = (tmp_path / "rün").rename(tmp_path / "moved")
    latest = tf.train.latest_checkpoint(moved)
    assert (latest, tf.train.load_variable(latest, "w")) == (str(moved / "ckpt-3"), [2.0])
    assert len(tf.train.get_checkpoint_state(moved).all_model_checkpoint_paths) == 2


def test_a_checkpoint_manager_and_ours_take_turns_in_one_folder(tmp_path):
    root = tf.train.Checkpoint(w=tf.Variable(1.0))
    theirs = tf.train.CheckpointManager(root, tmp_path, max_to_keep=2)
    for _ in range(3):
        theirs.save()
    ours = cc.SnapshotManager(tmp_path)
    assert [snapshot.id for snapshot in ours] == [2, 3]
    assert ours.capture(ours.restore() | {"w/.ATTRIBUTES/VARIABLE_VALUE": np.float32(5)}) == 4
    theirs = tf.train.CheckpointManager(root, tmp_path, max_to_keep=2)
    theirs.restore_or_initialize()
    assert root.w.numpy() == 5
    theirs.save(checkpoint_number=10)
    assert [snapshot.id for snapshot in ours] == [4, 10]


def test_a_savers_folder(tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.get_variable("w", initializer=[1.0]).initializer)
        saver = tf.compat.v1.train.Saver()
        for step in (0, 500):
            saver.save(session, str(tmp_path / "model.ckpt"), global_step=step)
    manager = cc.SnapshotManager(tmp_path, keep_last=1)
    assert [snapshot.id for snapshot in manager.prune()] == [0]
    assert not list(tmp_path.glob("model.ckpt-0*"))
    assert tf.train.latest_checkpoint(tmp_path) == manager.latest().path


@pytest.mark.parametrize(
    ("name", "tensor"), [("absent", "w"), ("m", "absent"), ("text", "w"), ("empty", "w")]
)
def test_an_error_is_of_the_class_that_tensorflow_raises(tmp_path, name, tensor):
    cc.save(tmp_path / "m", {"w": 1.0}, "bundle")
    (tmp_path / "text").write_text("no checkpoint")
    (tmp_path / "empty").mkdir()
    with pytest.raises((tf.errors.OpError, ValueError)) as theirs:
        tf.train.load_variable(str(tmp_path / name), tensor)
    with pytest.raises(theirs.type) as ours:
        cc.compat.load_variable(str(tmp_path / name), tensor)
    assert isinstance(ours.value, cc.CheckpointError)


def test_the_state_of_a_folder(tmp_path):
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=tf.Variable(1)), tmp_path, 2)
    for _ in range(3):
        manager.save()
    ours, theirs = (each.train.get_checkpoint_state(str(tmp_path)) for each in (cc.compat, tf))
    assert str(ours) == str(theirs)
