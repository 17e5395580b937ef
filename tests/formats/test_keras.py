import json
import signal
import sys
import threading
import zipfile

import ml_dtypes
import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.formats.keras import hdf5
from tests.formats import read_only
from tests.helpers import SAMPLES, assert_same, cut, flip, kinds, needs_posix

h5py = read_only.h5py()
GRID = np.arange(3000 * 200, dtype=np.float32).reshape(3000, 200)


def described(command, path):
    listed = command("ls", path, "--json").json["tensors"]
    return {each["name"]: (each["variable"], each["role"]) for each in listed}


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="there is no ../shared/samples")
def test_a_real_file(command):
    path, wanted = SAMPLES / "keras2-h5" / "weights.h5", {}
    with h5py.File(path) as file:
        file.visititems(lambda n, o: wanted.update({n: o[()]} if hasattr(o, "shape") else {}))
    assert_same(cc.load(path.parent), wanted)
    assert described(command, path)["dense_3/dense_3/bias:0"] == ("dense_3/bias", "model")
    assert "no checksums" in command("verify", path).out


@pytest.mark.parametrize(
    ("data", "options", "wanted"),
    [
        (GRID, {"compression": "gzip", "chunks": (7, 50)}, GRID),
        (GRID.astype(">f4"), {}, GRID),
        (None, {"shape": (2,), "dtype": "i2", "fillvalue": 4}, np.int16([4, 4])),
        (np.array([True, False]), {}, np.array([True, False])),
        (np.int64(3), {}, np.array(3, np.int64)),
        (np.ones((0, 2)), {}, np.ones((0, 2))),
        (np.complex64([1j]), {}, np.complex64([1j])),
        (["é", "b"], {}, np.array(["é".encode(), b"b"], object)),
        ("text", {}, np.array(b"text", object)),
        (np.array([b"ab", b"c"]), {}, np.array([b"ab", b"c"], object)),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_however_a_data_set_is_stored(path, data, options, wanted):
    with h5py.File(path, "w") as file:
        file.create_dataset("a/w", data=data, **options)
    assert_same(cc.load(path), {"a/w": wanted})
    assert not cc.diff(path, {"a/w": wanted}).summary.has_changes()
    assert cc.verify(path).ok
    if wanted is GRID:
        assert_same(cc.open(path).read("a/w", np.s_[2900:, 3]), GRID[2900:, 3])


@pytest.mark.parametrize("chunks", [None, True])
def test_bfloat16_as_keras_stores_it(path, chunks):
    values = np.array([1.5, -2], ml_dtypes.bfloat16)
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=values.view("V2"), chunks=chunks)
    assert_same(cc.load(path), {"w": values})


def test_the_older_layout(path, command, tmp_path):
    read_only.save_keras(
        path, {"model_weights/a/b/a/b/kernel:0": [1.0], "optimizer_weights/m:0": [2.0]}
    )
    with h5py.File(path, "a") as file:
        file["model_weights/a/b"].attrs["weight_names0"] = np.array([b"a/b/kernel:0"])
        file["optimizer_weights"].attrs["weight_names"] = ["m:0"]
    assert list(described(command, path).values()) == [("a/b/kernel", "model"), ("m", "optimizer")]
    report = cc.convert(path, tmp_path / "out", strip_optimizer=True, readable_names=True)
    assert list(report.written.values()) == ["a/b/kernel"]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_newer_layout_in_its_archive(path, command, tmp_path, compression):
    wanted = {
        "d_optimizer/vars/0": (None, "optimizer"),
        "layers/conv2d_1/vars/0": ("second/0", "model"),
        "layers/lstm/cell/vars/2": ("memory/cell/2", "model"),
        "layers/optimizer/vars/0": ("told/0", "model"),
        "metrics/mean/vars/0": (None, "bookkeeping"),
    }
    read_only.save_keras(weights := tmp_path / "w.h5", dict.fromkeys(wanted, GRID[:100]))
    with h5py.File(weights, "a") as file:
        file["layers/optimizer/vars"].attrs["name"] = "told"
    layers = [("Conv2D", "first"), ("LSTM", "memory"), ("Conv2D", "second")]
    config = {"layers": [{"class_name": kind, "config": {"name": name}} for kind, name in layers]}
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("metadata.json", '{"keras_version": "3"}', zipfile.ZIP_STORED)
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": config}))
        archive.write(weights, "model.weights.h5")
    assert described(command, path) == wanted
    assert_same(cc.load(path, copy=False), dict.fromkeys(wanted, GRID[:100]))
    cut(path, -100)
    assert kinds(cc.verify(path)) == {"truncated"}


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_no_other_file_is_ever_read(path, tmp_path, kind):
    other = read_only.save_keras(tmp_path / "other.h5", {"secret": np.ones(4)})
    with h5py.File(path, "w") as file:
        file["w"] = [1.0]
        if kind == "link":
            file["x"] = h5py.ExternalLink(other, "/secret")
            file["a"] = h5py.SoftLink("/x")
        elif kind == "storage":
            file.create_dataset("x", (4,), "u1", external=[(other, 0, 4)])
        else:
            layout = h5py.VirtualLayout((4,), "f8")
            layout[:] = h5py.VirtualSource(other, "secret", (4,))
            file.create_virtual_dataset("x", layout)
    with pytest.raises(cc.UnsupportedError, match=r"'x'.*external"):
        cc.open(path)
    assert cc.verify(path).intact == ["w"]


def test_cycles_odd_types_and_claims_of_a_terabyte(path):
    with h5py.File(path, "w") as file:
        file["a/w"] = [1.0]
        file["a/loop"], file["soft"] = file["/"], h5py.SoftLink("/soft")
        file["a/tied"] = file["a/w"]
        file["record"] = np.zeros(2, "i1,f4")
        file.create_dataset("huge", (2**20, 2**20), "f4", chunks=True)
    assert list(cc.open(path)) == ["a/tied", "a/w", "huge", "record"]
    assert {p.tensor: p.kind for p in cc.verify(path).problems} == {
        "huge": "limit",
        "record": "unsupported",
    }


def test_damage_to_one_group_or_to_the_names_costs_no_more(path, tmp_path, command):
    read_only.save_keras(path, {"a/vars/0": [1.0], "b/vars/0": [2.0]})
    with h5py.File(path, "a") as file:
        file["a/vars"].attrs["name"] = "dense"
    content = path.read_bytes()
    path.write_bytes(content.replace(b"GCOL", b"xxxx"))  # the heap of strings
    assert kinds(report := cc.verify(path)) == {"malformed"}
    assert report.intact == list(cc.load(path)) == ["a/vars/0", "b/vars/0"]
    assert "names are not known" in command("ls", path).err

    path.write_bytes(b"xxxx".join(content.rsplit(b"SNOD", 1)))  # a group's list
    assert list(cc.load(cc.salvage(path, tmp_path / "rest").path)) == ["a/vars/0"]


def test_what_is_not_installed_is_no_damage(path, command, monkeypatch):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", (2,), "f4", compression=32001, allow_unknown_filter=True)
    with pytest.raises(cc.UnsupportedError, match="filter 32001"):
        cc.load(path)

    monkeypatch.setitem(sys.modules, "ckptcodec.formats.keras.reader", None)
    monkeypatch.delattr("ckptcodec.formats.keras.reader")
    status, _, err = command("verify", path)
    assert status == 2
    assert "ckptcodec[keras]" in err


def test_a_script_can_load_each_name_that_it_lists(path):
    read_only.save_keras(path, {"w:0": 2.0})
    assert cc.compat.load_variable(path, cc.compat.list_variables(path)[0][0]) == 2


@pytest.mark.parametrize("member", ["model.weights.h5", "config.json"])
def test_a_flipped_bit_in_an_archive_is_found(path, tmp_path, member):
    values = np.arange(99.0)
    weights = read_only.save_keras(tmp_path / "w", {"layers/dense/vars/0": values})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", '{"name": "original"}')
        archive.write(weights, "model.weights.h5")
    sought = b"original" if member == "config.json" else values[50:].tobytes()
    flip(path, path.read_bytes().index(sought))
    (problem,) = cc.verify(path).problems
    assert problem.kind == "checksum"
    assert member in problem.message
    if member != "config.json":
        with pytest.raises(cc.CorruptCheckpointError, match="checksum"):
            cc.load(path)


def test_a_name_that_is_listed_twice_is_damage(path):
    read_only.save_keras(path, {"vars/w0": np.ones(2), "vars/w1": np.zeros(3)})
    path.write_bytes(path.read_bytes().replace(b"w1\0", b"w0\0"))
    assert cc.verify(path).lost == ["vars/w0"]
    with pytest.raises(cc.CorruptCheckpointError, match="two objects"):
        cc.load(path)


def test_a_weight_that_its_layer_lists_has_to_be_there(path):
    read_only.save_keras(path, {"dense/dense/kernel:0": np.ones(2)})
    with h5py.File(path, "a") as file:
        file["dense"].attrs["weight_names"] = ["dense/kernel:0", "dense/bias:0"]
    assert cc.verify(path).lost == ["dense/dense/bias:0"]


@pytest.fixture
def hanging(path):
    """A zeroed sector in the heap of strings sends the HDF5 library into an endless loop."""
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"], file.attrs["model_config"] = ["dense"], "x" * 2000
        file.create_group("dense").attrs["weight_names"] = ["dense/kernel:0"]
        file["dense/dense/kernel:0"] = np.ones(3)
    content = bytearray(path.read_bytes())
    at = content.index(b"GCOL") + 16
    content[at : at + 512] = bytes(512)
    path.write_bytes(content)
    return path


def test_a_file_that_hangs_the_library_is_damaged_and_its_values_are_read(hanging, monkeypatch):
    monkeypatch.setattr(hdf5, "TIME_LIMIT", 0.3)
    report = cc.verify(hanging)
    assert not report.ok
    assert report.intact == ["dense/dense/kernel:0"]


@needs_posix("SIGINT for another thread")
def test_ctrl_c_ends_a_wait_for_the_library(hanging, monkeypatch):
    monkeypatch.setattr(hdf5, "TIME_LIMIT", 60)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in a job with &
    main = threading.main_thread().ident
    (timer := threading.Timer(1, signal.pthread_kill, (main, signal.SIGINT))).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            cc.open(hanging)
    finally:
        timer.cancel()


@pytest.mark.filterwarnings("ignore:.*will be a checkpoint")
def test_sharded_weights_are_one_checkpoint(tmp_path):
    where = {f"/layers/{name}/vars": [f"m_{n:05}.weights.h5"] for n, name in enumerate("ab")}
    for group, (file,) in where.items():
        read_only.save_keras(tmp_path / file, {f"{group}/0": np.ones(2)})
    (index := tmp_path / "m.weights.json").write_text(json.dumps({"weight_map": where}))
    assert list(cc.load(tmp_path)) == list(cc.load(index)) == ["layers/a/vars/0", "layers/b/vars/0"]
    assert cc.verify(tmp_path).ok
    with pytest.raises(ValueError, match="left broken"):
        cc.save(tmp_path / "m_00000.weights.h5", {"w": 1}, overwrite=True)
    (tmp_path / "m_00001.weights.h5").unlink()
    (problem,) = cc.verify(tmp_path).problems
    assert (problem.kind, problem.file) == ("missing", str(tmp_path / "m_00001.weights.h5"))
