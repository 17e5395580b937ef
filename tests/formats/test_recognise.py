import gzip
import shutil

import pytest

import ckptcodec as cc
from tests.containers.test_stream import frame
from tests.helpers import GOLDEN, write_table

EXAMPLE = bytes.fromhex("0a0e 0a0c 0a0178 1207 0a05 0a03616263")  # a tf.train.Example


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"just some text\n" * 10, "neither a v3 file"),
        (b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"PK\x03\x04", "zip"),
        (gzip.compress(b"a tar archive" * 10), "gzip, but not"),
        (frame([EXAMPLE]), "data set"),
    ],
)
@pytest.mark.parametrize("suffix", ["", ".index"])
def test_what_is_no_checkpoint_is_named_for_what_it_is(tmp_path, content, message, suffix):
    (tmp_path / f"m{suffix}").write_bytes(content)
    with pytest.raises(cc.UnknownFormatError, match=message):
        cc.open(tmp_path / "m")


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
