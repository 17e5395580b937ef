"""safetensors and .npz, against the libraries that define them."""

import json
import os
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import ckptcodec as cc
from tests import samples
from tests.helpers import arrays, assert_same, cut, flip, kinds, write_slices

PLAIN = [
    d for d in samples.BUNDLE_DTYPES if d not in (*samples.ML_DTYPES, "string") and d[0] != "q"
]
THEIRS = {
    "safetensors": (safetensors.numpy.save_file, safetensors.numpy.load_file),
    "npz": (lambda tensors, path: np.savez(path, **tensors), lambda path: dict(np.load(path))),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore::ckptcodec.CheckpointWarning", "ignore::ResourceWarning"
)


@pytest.fixture(params=THEIRS)
def path(request, tmp_path):
    return tmp_path / f"model.{request.param}"


@pytest.fixture
def tensors(path):
    dtypes = [d for d in PLAIN if path.suffix == ".npz" or d != "complex128"]
    found = arrays(samples.of_each(dtypes)) | {"large": samples.noise("float32", (700, 1000))}
    del found["nul\0inside"]
    return found


def test_they_load_what_we_write(path, tensors):
    assert_same(THEIRS[path.suffix[1:]][1](cc.save(path, tensors)), tensors)
    first = path.read_bytes()
    cc.save(path, dict(reversed(tensors.items())))
    assert path.read_bytes() == first


def test_we_read_what_they_write_whatever_it_is_called(path, tensors):
    THEIRS[path.suffix[1:]][0](tensors, path)
    renamed = path.rename(path.with_name("weights"))
    assert_same(cc.load(renamed), tensors)
    with cc.open(renamed.parent) as checkpoint:
        assert checkpoint.format == path.suffix[1:]
        assert_same(checkpoint.read("large", np.s_[600::7, 3]), tensors["large"][600::7, 3])
    assert cc.verify(renamed).intact == sorted(tensors)


def test_slices_are_joined_and_no_tensors_at_all_will_do(path):
    assert_same(cc.load(write_slices(path, samples.SLICES[:3])), {"grid": samples.GRID})
    assert cc.load(cc.save(path, {})) == THEIRS[path.suffix[1:]][1](path) == {}


def test_an_export_beside_a_checkpoint_does_not_make_the_folder_ambiguous(path):
    cc.save(path, {"exported": 1})
    cc.save(path.with_name("model.ckpt"), {"w": 1})
    assert list(cc.open(path.parent)) == ["w"]


def test_damage_raises_only_our_errors(path):
    tensors = {"a": np.float32([1, 2]), "b": np.int8([[3]])}
    size = os.path.getsize(cc.save(path, tensors))
    for offset in range(size):
        for bit in (0, 5, 7):
            flip(path, offset, bit)
            with suppress(cc.CheckpointError):
                for name, array in cc.load(path).items():
                    assert path.suffix != ".npz" or array.tobytes() == tensors[name].tobytes()
            cc.verify(path)
            flip(path, offset, bit)
    for left in reversed(range(size)):
        cut(path, left)
        with pytest.raises(cc.CheckpointError):
            cc.load(path)
        assert left < 40 or kinds(cc.verify(path)) == {"truncated"}


def test_safetensors_has_the_narrow_floats_and_keeps_its_metadata(tmp_path):
    codes = {"bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"}
    tensors = {dtype: samples.noise(dtype, (3,)) for dtype in codes}
    safetensors.numpy.save_file(tensors, tmp_path / "a", metadata={"format": "pt"})
    assert_same(cc.load(tmp_path / "a"), tensors)
    copy = cc.convert(tmp_path / "a", tmp_path / "b.safetensors").path
    with safetensors.safe_open(copy, "numpy") as file:
        assert file.metadata() == {"format": "pt"}
        assert {name: file.get_slice(name).get_dtype() for name in codes} == codes
    with pytest.warns(cc.CheckpointWarning, match="metadata"):
        cc.convert(copy, tmp_path / "c", "bundle")


@pytest.mark.parametrize(
    "entry",
    [
        {"dtype": "F32", "shape": [1 << 40], "data_offsets": [0, 4]},
        {"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]},
        {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]},
        {"dtype": "F32", "shape": [1.0], "data_offsets": [0, 4]},
        {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        [],
    ],
    ids=str,
)
def test_a_safetensors_header_of_nonsense(tmp_path, entry):
    header = json.dumps({"w": entry}).encode()
    (tmp_path / "m").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    with pytest.raises(cc.CheckpointError):
        cc.load(tmp_path / "m")


def test_npz_in_all_of_numpys_layouts(tmp_path):
    grid = samples.GRID
    np.savez_compressed(tmp_path / "m", f=grid.T, big=grid.astype(">f4"), s=[b"ab", b""], u="é")
    strings = {"s": np.array([b"ab", b""], object), "u": np.array("é".encode(), object)}
    assert_same(cc.load(tmp_path / "m.npz"), {"f": grid.T.copy(), "big": grid} | strings)


def test_nothing_is_unpickled(tmp_path, monkeypatch):
    np.savez(tmp_path / "m", objects=np.array([{}]), w=[1.0])
    monkeypatch.delattr(pickle, "load")
    with cc.open(tmp_path / "m.npz") as checkpoint:
        assert checkpoint["w"] == 1
        with pytest.raises(cc.UnsupportedError, match="pickled"):
            checkpoint["objects"]


def test_an_npz_member_cannot_claim_more_than_it_has(tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w") as archive, archive.open("w.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(cc.CorruptCheckpointError, match="size"):
        cc.load(tmp_path / "m")
