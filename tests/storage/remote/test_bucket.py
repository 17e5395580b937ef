import itertools
import os
import re

import numpy as np
import pytest

import ckptcodec as cc
from tests import samples
from tests.helpers import ROOT, assert_same, snapshot, write_slices
from tests.tools.test_verify import large


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_the_bytes_are_those_of_a_local_save(bucket, tmp_path, format, shards):
    cc.save(f"{bucket.url}/m", {"old": 1}, format, shards=3, **bucket.via)
    url = write_slices(f"{bucket.url}/m", samples.SLICES, format, shards=shards, **bucket.via)
    write_slices(tmp_path / "m", samples.SLICES, format, shards=shards)
    assert snapshot(bucket.folder) == snapshot(tmp_path)
    for path in (url, bucket.url, f"{bucket.url}/m*"):
        assert_same(cc.load(path, **bucket.via), samples.JOINED)


def test_an_upload_in_several_parts(bucket, monkeypatch):
    monkeypatch.setattr("ckptcodec.storage.remote.upload._PART", 5 << 20)
    cc.save(f"{bucket.url}/m", large(names="abcdefghij"), **bucket.via)
    assert_same(cc.load(bucket.folder / "m"), large(names="abcdefghij"))


@pytest.mark.slow
def test_every_tool(bucket, tmp_path, command):
    a, b, c, d = (f"{bucket.url}/run/{name}" for name in ("a", "b.npz", "c", "d"))
    cc.save(a, large(names="ab"), **bucket.via)
    assert cc.verify(a, **bucket.via).ok
    assert cc.convert(a, b, **bucket.via).path == b
    assert cc.salvage(cc.average([a, b], c, **bucket.via), d, "bundle", **bucket.via).ok
    assert not cc.diff(a, d, **bucket.via).summary.has_changes()
    assert cc.stats(d, **bucket.via)["b"].max == 2
    cc.write_records(c, cc.iter_records(a, **bucket.via), **bucket.via)
    assert (bucket.folder / "run/a").read_bytes() == (bucket.folder / "run/c").read_bytes()
    options = [f"--storage-option={k}={v}" for k, v in bucket.via["storage_options"].items()]
    assert command("convert", d, tmp_path / "local", *options).status == 0
    assert "--force" in command("convert", tmp_path / "local", d, *options).err
    assert command("records", a, *options).status == 0


@pytest.mark.parametrize("format", ["v3", "bundle"])
@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.slow
def test_a_failure_at_any_request_leaves_no_partial_checkpoint(bucket, monkeypatch, format, is_new):
    from aiobotocore.client import AioBaseClient

    real, url, writes = AioBaseClient._make_api_call, f"{bucket.url}/m", []
    for doomed in itertools.count():
        if not is_new:
            cc.save(url, {"w": 1}, format, **bucket.via)
        before, writes[:] = snapshot(bucket.folder), []

        async def failing(client, operation, arguments, doomed=doomed):
            if re.match("Put|Copy|Create|Upload|Complete", operation):
                writes.append(arguments["Key"])
                if len(writes) > doomed:
                    raise RuntimeError
            return await real(client, operation, arguments)

        with monkeypatch.context() as patch:
            patch.setattr(AioBaseClient, "_make_api_call", failing)
            try:
                cc.save(url, {"w": 2}, format, **bucket.via)
                break
            except cc.CheckpointError:
                pass
        if snapshot(bucket.folder) != before:  # it failed among the copies, with the old ones gone
            assert not is_new
            with pytest.raises(FileNotFoundError, match="unfinished"):
                cc.open(url, **bucket.via)
            assert cc.load(cc.salvage(url, bucket.folder / "x", "npz", **bucket.via).path)["w"] == 2
            for file in bucket.folder.iterdir():
                file.unlink()
    assert (doomed, writes[-1]) == (len(writes), "m.index" if format == "bundle" else "m")


def test_an_upload_that_fails_between_parts_leaves_nothing(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("ckptcodec.storage.remote.upload._PART", 5 << 20)
    source = cc.save(tmp_path / "m", large(names="abcdefghij"), "bundle")
    with open(f"{source}.data-00000-of-00001", "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"x")
    with pytest.raises(cc.CorruptCheckpointError):
        cc.convert(source, f"{bucket.url}/m", "v3", **bucket.via)
    assert snapshot(bucket.folder) == {}


def test_an_object_replaced_during_a_read(bucket):
    with cc.open(cc.save(f"{bucket.url}/m", large(1), **bucket.via), **bucket.via) as checkpoint:
        cc.save(f"{bucket.url}/m", large(2), **bucket.via)
        with pytest.raises(cc.CheckpointError, match="replaced"):
            checkpoint["b"]


@pytest.mark.slow
def test_a_wrong_key_name_or_bucket(bucket):
    url = cc.save(f"{bucket.url}/m", {"w": np.ones(1)}, **bucket.via)
    wrong = bucket.via["storage_options"] | {"secret": "x" * 40}
    for job in (cc.load, cc.verify, lambda *args, **kwargs: cc.save(*args, {}, **kwargs)):
        with pytest.raises(PermissionError, match="denied") as caught:
            job(url, storage_options=wrong)
        assert "xxx" not in str(caught.value)
    with pytest.raises(FileNotFoundError, match="that folder has"):
        cc.open(f"{bucket.url}/typo", **bucket.via)
    with pytest.raises(FileNotFoundError):
        cc.open("s3://no-such-bucket/m", **bucket.via)


def test_any_other_file_system_of_fsspecs(tmp_path):
    pytest.importorskip("fsspec", reason="the extra `remote` is not installed")
    url = cc.save(f"memory://{tmp_path.name}/m", large(), "bundle", shards=2)
    for path in (url, url.removesuffix("m")):
        assert_same(cc.load(path), large())


def test_the_guards_hold_for_urls_too(tmp_path, command):
    fsspec = pytest.importorskip("fsspec", reason="the extra `remote` is not installed")
    root = f"memory://{tmp_path.name}"
    sources = [cc.save(f"{root}/m{i}", {"w": 1.0}, "bundle") for i in range(3)]
    assert "the last argument is the TARGET" in command("average", *sources).err
    served = ROOT / "examples" / "models" / "served"
    fsspec.filesystem("memory").put(str(served), f"{root}/served", recursive=True)
    with pytest.raises(ValueError, match="have to be the model's own"):
        cc.convert(sources[0], f"{root}/served/variables/variables")
