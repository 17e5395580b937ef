"""safetensors and .npz, against the libraries that define them."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import ckptcodec as cc
from tests import effort, samples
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
    del found["nul\0inside"], found["/leading"]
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


def test_no_flipped_bit_raises_a_foreign_error_or_loses_a_tensor(path):
    tensors = {"a": np.float32([1, 2]), "b": np.int8([[3]])}
    size = os.path.getsize(cc.save(path, tensors))
    for offset, bit in effort.bits(size):
        flip(path, offset, bit)
        try:
            found = cc.load(path)
        except cc.CheckpointError:
            assert not cc.verify(path).ok
        else:
            assert len(found) == len(tensors)
            if path.suffix == ".npz":  # safetensors has no checksums
                assert_same(found, tensors)
        flip(path, offset, bit)


def test_every_truncation_is_noticed(path):
    size = os.path.getsize(cc.save(path, {"a": np.float32([1, 2]), "b": np.int8([[3]])}))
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
        {"dtype": "F32", "shape": [1 << 70, 0], "data_offsets": [0, 0]},
        {"dtype": "F32", "shape": [1 << 62, 1 << 62, 0], "data_offsets": [0, 0]},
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


@pytest.mark.parametrize(
    ("descr", "shape", "values"),
    [
        ("()", "(1,)", bytes(4)),
        ("('<f4',)", "(1,)", bytes(4)),
        ("'<f4'", f"({1 << 70}, 0)", b""),
        ("'<U1'", "(1,)", b"\xff" * 4),
        ("'>U1'", "(1,)", b"\0\0\xd8\0"),
        ("'<f4'", "(" * 500, b""),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_npy_header_of_nonsense(tmp_path, descr, shape, values):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}".encode()
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr(
            "w.npy", b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + values
        )
    with pytest.raises(cc.CorruptCheckpointError):
        cc.load(tmp_path / "m")


def test_members_hidden_by_a_damaged_directory_are_missed(tmp_path):
    np.savez(file := tmp_path / "m.npz", a=[1], b=[2], c=[3])
    flip(file, file.read_bytes().index(b"PK\1\2") + 33)  # the length of the first one's comment
    report = cc.verify(file)
    assert report.intact == ["a"]
    assert "shows 1 of 3" in report.problems[0].message
    with pytest.raises(cc.CorruptCheckpointError, match="shows 1 of 3"):
        cc.open(f"zip://a.npy::{file}")


def test_the_members_of_a_zip64_archive_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    data = bytearray(Path(cc.save(tmp_path / "m.npz", {"a": 1, "b": 2})).read_bytes())
    data[-14:-10] = b"\xff" * 4  # as the plain end record has it, beyond 65,535 members
    (tmp_path / "m.npz").write_bytes(data)
    assert list(cc.load(tmp_path / "m.npz")) == ["a", "b"]


def test_names_that_numpy_would_confuse_cannot_share_an_npz(tmp_path):
    tensors = {"a": 1, "a.npy": 2}
    with pytest.raises(cc.UnsupportedError, match="rename one"):
        cc.save(tmp_path / "m.npz", tensors)
    with pytest.raises(cc.UnsupportedError, match="rename one"):
        cc.convert(tensors, tmp_path / "m.npz", dry_run=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("other", ["v3-stream", "safetensors", "npz"])
def test_shards_of_different_formats_are_not_one_set(tmp_path, other):
    cc.save(tmp_path / "m-00000-of-00002", {"a": 1}, "v3")
    Path(cc.save(tmp_path / "other", {"b": 2}, other)).rename(tmp_path / "m-00001-of-00002")
    with pytest.raises(cc.CorruptCheckpointError, match="not shards of one checkpoint"):
        cc.load(tmp_path / "m")
    assert kinds(cc.verify(tmp_path / "m")) == {"mismatched"}


def test_a_line_end_appended_to_safetensors_does_no_harm(tmp_path):
    with open(path := cc.save(tmp_path / "m.safetensors", {"w": 1.0}), "ab") as file:
        file.write(b"\r\n")
    assert cc.load(path)["w"] == 1
    assert kinds(cc.verify(path)) == {"size"}
