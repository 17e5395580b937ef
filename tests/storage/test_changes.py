"""Files that change, processes that fork and machines that fail, while a checkpoint is open."""

import errno
import multiprocessing
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.storage.source import FileSource
from ckptcodec.storage.spool import SharedSpool
from tests.helpers import assert_same, flip, needs_fork, snapshot

TENSORS = {f"w{i:02}": np.full(100_000, i, np.float32) for i in range(16)}


@pytest.mark.parametrize("format", ["v3", "v3-stream", "bundle", "safetensors", "npz"])
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("verify", [True, False])
def test_a_file_overwritten_in_place_gives_an_error_and_no_new_values(
    tmp_path, format, copy, verify
):
    def files(name, value):
        tensors = {key: np.full(200_000, value) for key in "ab"}
        with cc.open(cc.save(tmp_path / name, tensors, format, durable=False)) as checkpoint:
            return checkpoint.files

    old, new = files("old", 1.0), files("new", 2.0)
    for file in old:
        os.utime(file, (0, 0))
    with cc.open(tmp_path / "old", verify=verify) as checkpoint:
        assert checkpoint["a"][0] == 1
        for source, target in zip(new, old, strict=True):
            shutil.copyfile(source, target)
        with pytest.raises(cc.CheckpointError, match="open it again"):
            checkpoint.read("b", copy=copy)


def test_a_file_that_changes_during_verify_is_not_called_damaged(path):
    os.utime(cc.save(path, TENSORS), (0, 0))
    with pytest.raises(cc.CheckpointError, match="written to"):
        cc.verify(path, progress=lambda done, total: done or flip(path, 3_000_000))


@pytest.fixture(params=["zip", "tar"])
def compressed(request, tmp_path):
    """The URL of a compressed member, which has no checksums of its own."""
    member, archive = cc.save(tmp_path / "m.safetensors", TENSORS), tmp_path / "archive"
    if request.param == "zip":
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
            opened.write(member, "m")
    else:
        with tarfile.open(archive, "w:gz", compresslevel=1) as opened:
            opened.add(member, "m")
    return f"{request.param}://m::{archive}"


@needs_fork
def test_forked_readers_of_a_compressed_member_get_the_right_values(compressed):
    checkpoint = cc.open(compressed)

    def read(names):
        sys.exit(not all(np.array_equal(checkpoint[name], TENSORS[name]) for name in names))

    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=read, args=(list(TENSORS)[i::4],)) for i in range(4)]
    for child in children:
        child.start()
    assert_same(checkpoint, TENSORS)
    for child in children:
        child.join()
        assert child.exitcode == 0


def fill_temporary_folder(monkeypatch, room):
    write_at = SharedSpool._write_at

    def limited(spool, offset, data):
        if offset >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_at(spool, offset, data[: room - offset])

    monkeypatch.setattr(SharedSpool, "_write_at", limited)


@pytest.mark.parametrize("room", [0, 1_000_000])
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_full_temporary_folder_is_not_damage(
    tmp_path, command, monkeypatch, compressed, room, is_stream
):
    source = cc.save(tmp_path / "m.tfrecord.gz", TENSORS) if is_stream else compressed
    before = snapshot(tmp_path)
    fill_temporary_folder(monkeypatch, room)
    for words in (["verify", source], ["salvage", source, tmp_path / "out"]):
        result = command(*words)
        assert result.status == 2
        assert "No space left on device, in the temporary folder" in result.err
    assert snapshot(tmp_path) == before


def test_reading_goes_on_rightly_once_there_is_room_again(monkeypatch, compressed):
    checkpoint = cc.open(compressed)
    with monkeypatch.context() as patch:
        fill_temporary_folder(patch, 1_000_000)
        with pytest.raises(OSError, match="No space"):
            checkpoint["w09"]
    assert_same(checkpoint, TENSORS)


@pytest.mark.parametrize("failure", [MemoryError(), OSError(errno.EMFILE, "Too many open files")])
def test_a_lack_of_memory_or_descriptors_is_not_damage(path, command, monkeypatch, failure):
    def fail(source, *arguments):
        if source.name.endswith(".index"):
            return read_some(source, *arguments)
        raise failure

    read_some = FileSource._read_some
    cc.save(path, TENSORS, "bundle")
    monkeypatch.setattr(FileSource, "_read_some", fail)
    assert command("verify", path).status == 2


@pytest.mark.slow
def test_many_sharded_checkpoints_open_together_under_a_low_limit(tmp_path):
    resource = pytest.importorskip("resource", reason="this system has no resource limits")
    sources = [
        cc.save(tmp_path / f"m{i}", {f"w{n}": float(i) for n in range(64)}, None, None, 64, False)
        for i in range(5)
    ]
    subprocess.run(
        [sys.executable, "-m", "ckptcodec", "average", *sources, tmp_path / "mean"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
        check=True,
    )
    assert cc.load(tmp_path / "mean")["w63"] == 2
