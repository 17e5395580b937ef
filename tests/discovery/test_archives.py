"""An archive's own name opens the checkpoint in it."""

import bz2
import re
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import assert_same, cut, flip, kinds

TENSORS = {"w": np.arange(1000.0)}


@pytest.fixture
def pack(tmp_path):
    def pack(kind, *paths, format=None):
        for path in (tmp_path / "in" / each for each in paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            cc.save(path, TENSORS, format, durable=False)
        return shutil.make_archive(tmp_path / "model", kind, tmp_path / "in")

    return pack


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize(
    ("path", "format"),
    [("m", "v3"), ("a/b/m", "bundle"), ("variables/m", "bundle"), ("a/m.safetensors", None)],
)
def test_it_opens(pack, command, kind, path, format):
    archive = pack(kind, path, format=format)
    assert_same(cc.load(archive), TENSORS)
    assert cc.verify(archive).ok
    assert "float64" in command(archive).out


@pytest.mark.parametrize("has_graph", [False, True])
def test_a_saved_model_counts_once(pack, tmp_path, has_graph):
    (tmp_path / "in" / "1").mkdir(parents=True)
    if has_graph:
        (tmp_path / "in" / "1" / "saved_model.pb").write_bytes(b"")
    assert_same(cc.load(pack("zip", "1/variables/variables", format="bundle")), TENSORS)


@pytest.mark.parametrize("paths", [("small/m", "large/m"), ("m-1", "m-2")])
def test_several_are_listed_by_paths_that_open(pack, paths):
    with pytest.raises(cc.CheckpointNotFoundError, match="holds 2 checkpoints") as error:
        cc.open(pack("gztar", *paths, format="bundle"))
    for path in str(error.value).partition("name one of them: ")[2].split(", "):
        assert_same(cc.load(path), TENSORS)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_one_that_is_cut_short_is_damage(pack, command, kind):
    cut(archive := pack(kind, "m"), -200)
    status, out, _ = command("verify", archive)
    assert status == 1
    assert re.search("archive.*cut short", out)


def test_bzip2_of_something_else_is_called_that(path):
    path.write_bytes(bz2.compress(b"text"))
    with pytest.raises(cc.UnknownFormatError, match="bunzip2"):
        cc.open(path)


@pytest.mark.filterwarnings("ignore:.*and not an archive")
def test_salvage_does_not_replace_it(pack):
    archive = pack("zip", "m")
    with pytest.raises(ValueError, match="never changed"):
        cc.salvage(archive, archive, overwrite=True)


def test_a_state_file_at_the_top_decides_as_in_a_folder(pack, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "checkpoint").write_text('model_checkpoint_path: "m-2"')
    with cc.open(pack("zip", "m-1", "m-2", "export/m")) as checkpoint:
        assert checkpoint.files[0].endswith("!/m-2")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_members_checksum_vouches_for_a_format_that_has_none(tmp_path, command, compression):
    values = np.random.default_rng(0).integers(0, 256, 300_000, np.uint8)
    inner = cc.save(tmp_path / "m.safetensors", {"a": values, "b": values[::-1]})
    with zipfile.ZipFile(archive := tmp_path / "m.zip", "w", compression) as file:
        file.write(inner, "m.safetensors")
    assert "no checksums" not in command("verify", archive).out
    flip(archive, archive.read_bytes().index(values[100_000:100_016].tobytes()))
    assert kinds(cc.verify(archive)) == {"checksum"}
    with cc.open(archive) as checkpoint, pytest.raises(cc.CorruptCheckpointError, match="checksum"):
        checkpoint.read("a", np.s_[:1])
    assert list(cc.load(archive, verify=False)) == ["a", "b"]


@pytest.mark.parametrize("kept", [0, 128, 512, 600])
def test_a_tar_archive_without_its_end_is_truncated(tmp_path, kept):
    inner = cc.save(tmp_path / "m.safetensors", {"w": np.ones(100)})
    with tarfile.open(archive := tmp_path / "m.tar", "w", format=tarfile.USTAR_FORMAT) as file:
        file.add(inner, "m.safetensors")
        file.add(__file__, "notes.txt")
    with tarfile.open(archive) as file:
        cut(archive, file.getmember("notes.txt").offset + kept)
    assert kinds(cc.verify(archive)) == {"truncated"}
