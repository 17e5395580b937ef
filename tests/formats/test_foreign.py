import gzip
import io
import pickle
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from tests.containers.test_stream import frame
from tests.helpers import GOLDEN, write_table

EXAMPLE = bytes.fromhex("0a0e 0a0c 0a0178 1207 0a05 0a03616263")  # a tf.train.Example


LFS = b"version https://git-lfs.example/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 31400\n"
PAGE = b"\n<!DOCTYPE html>" + b" " * 5000


def zip_of(*names):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, bytes(10_000))
    return archive.getvalue()


def tar():
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as file:
        file.add(__file__, "model.ckpt")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty.*truncated"),
        (b"just some text\n" * 10, "neither a v3 file"),
        (LFS, "git lfs pull"),
        (PAGE, "web page"),
        (b"\x89HDF\r\n", "HDF5"),
        (zip_of("model.ckpt"), "zip.*unzip"),
        (zip_of("metadata.json", "config.json", "model.weights.npz"), ".keras.*load_model"),
        (zip_of("archive/data.pkl"), "PyTorch.*torch.load"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch file.*torch.load"),
        (pickle.dumps({"w": 1}), "pickle"),
        (pickle.dumps({"w": 1}, 0), "pickle"),
        (tar(), "tar archive.*tar -.f"),
        (gzip.compress(tar()), "tar archive.*tar -.z?f"),
        (gzip.compress(b"a tar archive" * 10), "gzip, but not"),
        (frame([EXAMPLE]), "TFRecord.*data set.*TFRecordDataset"),
        (gzip.compress(frame([EXAMPLE])), "TFRecord"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("suffix", ["", ".index", "-00000-of-00001"])
def test_what_is_no_checkpoint_is_named_for_what_it_is(tmp_path, content, message, suffix):
    (tmp_path / f"m{suffix}").write_bytes(content)
    with pytest.raises(cc.UnknownFormatError, match=message):
        cc.open(tmp_path / "m")
    (problem,) = cc.verify(tmp_path / "m").problems
    assert re.search(message, problem.message)
    assert (problem.kind, problem.file) == (
        "foreign" if content else "truncated",
        str(tmp_path / f"m{suffix}"),
    )


@pytest.mark.parametrize("size", [2, 10_000], ids=["smaller", "larger"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(LFS, "git lfs pull"), (PAGE, "web page"), (tar(), "tar")],
    ids=["lfs", "page", "tar"],
)
@pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")
def test_so_is_what_stands_in_for_a_data_file(path, content, message, size):
    cc.save(path, {"w": np.ones(size)}, "bundle")
    Path(f"{path}.data-00000-of-00001").write_bytes(content)
    with pytest.raises(cc.UnknownFormatError, match=message):
        cc.load(path)
    assert any(message in p.message and p.tensor == "w" for p in cc.verify(path).problems)


def test_a_pointer_as_one_shard_of_a_set_or_alone_in_a_folder(tmp_path):
    pattern = cc.save(tmp_path / "m", {"a": 1, "b": 2}, shards=2)
    (tmp_path / "m-00001-of-00002").write_bytes(LFS)
    with pytest.raises(cc.UnknownFormatError, match=r"00001-of-00002.*git lfs pull"):
        cc.open(pattern)
    assert cc.verify(pattern).intact == ["a"]
    (tmp_path / "m-00000-of-00002").write_bytes(LFS)
    with pytest.raises(FileNotFoundError, match="git lfs pull"):
        cc.open(tmp_path)


def test_a_table_of_something_else(path):
    write_table(path, {b"key": b"value"})
    with pytest.raises(cc.UnknownFormatError, match="sorted table"):
        cc.open(path)


@pytest.mark.parametrize("name", ["v3-dtypes", "bundle-dtypes.index"])
def test_a_table_cut_short_is_damaged_not_unknown(tmp_path, name):
    (tmp_path / name).write_bytes((GOLDEN / name).read_bytes()[:-100])
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(cc.CorruptCheckpointError, match="cut short"):
            cc.open(path)


@pytest.mark.parametrize("name", ["m.index", "m.tfrecord.gz", "m.meta", "m.npz", "checkpoint"])
def test_content_decides_not_the_name(tmp_path, name):
    shutil.copy(GOLDEN / "v3-slices", tmp_path / name)
    for path in (tmp_path, tmp_path / name):
        with cc.open(path) as checkpoint:
            assert (checkpoint.format, len(checkpoint)) == ("v3", 3)
