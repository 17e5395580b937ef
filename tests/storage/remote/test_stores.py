"""What is particular to Google Cloud Storage, FTP, the Hugging Face Hub and other stores."""

import ftplib
import itertools
import multiprocessing
import os
import re
import shlex
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.storage.remote import failures
from tests import samples
from tests.helpers import assert_same, needs_fork, snapshot, write_slices
from tests.tools.test_verify import large

fsspec = pytest.importorskip("fsspec", reason="the extra `remote` is not installed")


def flags(store):
    options = store.via.get("storage_options", {})
    return [f"--storage-option={key}={value}" for key, value in options.items()]


@pytest.fixture(params=["gcs", "ftp"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(("format", "shards"), [("v3", 1), ("v3", 2), ("bundle", 1)])
def test_a_save_over_a_checkpoint_writes_the_bytes_of_a_local_one(store, tmp_path, format, shards):
    cc.save(f"{store.url}/m", {"old": 1}, format, shards=shards, **store.via)
    write_slices(f"{store.url}/m", samples.SLICES, format, shards=shards, **store.via)
    (tmp_path / "local").mkdir()
    write_slices(tmp_path / "local/m", samples.SLICES, format, shards=shards)
    assert snapshot(store.folder) == snapshot(tmp_path / "local")
    for path in (f"{store.url}/m", store.url):
        assert_same(cc.load(path, **store.via), samples.JOINED)


def test_large_tensors_and_the_tools(store):
    a, b = f"{store.url}/a", f"{store.url}/b.safetensors"
    cc.save(a, large(), "bundle", **store.via)
    assert cc.verify(a, **store.via).ok
    cc.convert(a, b, **store.via)
    assert not cc.diff(large(), b, **store.via).summary.has_changes()


def test_a_file_replaced_while_it_is_open(store):
    url = f"{store.url}/m.safetensors"
    cc.save(url, large(1), **store.via)
    os.utime(store.folder / "m.safetensors", (0, 0))  # FTP tells the time in whole seconds
    with cc.open(url, **store.via) as checkpoint:
        cc.save(url, large(2), **store.via)
        with pytest.raises(cc.CheckpointError, match="replaced"):
            checkpoint["b"]


@pytest.mark.slow
@needs_fork
@pytest.mark.parametrize("kind", ["web", "bucket", "gcs", "ftp"])
def test_a_checkpoint_opened_before_a_fork_works_in_the_children(request, kind):
    place = request.getfixturevalue(kind)
    cc.save(place.folder / "m", large())
    checkpoint = cc.open(f"{place.url}/m", **getattr(place, "via", {}))
    assert_same(checkpoint["a"], large()["a"])

    def read(name):
        sys.exit(not np.array_equal(checkpoint[name], large()[name]))

    children = [multiprocessing.get_context("fork").Process(target=read, args=n) for n in "bc"]
    for child in children:
        child.start()
    for child in children:
        child.join(30)
        child.kill()
        assert child.exitcode == 0
    assert_same(checkpoint["d"], large()["d"])


# ---- Replacing a checkpoint ----


def recover(command, message, target, store):
    """Does as a message says."""
    if renames := re.findall(r"(m\.tempstate[\w.-]+) to ([\w.-]+)", message):
        for old, new in renames:
            if (store.folder / old).exists():
                (store.folder / old).replace(store.folder / new)
        return cc.load(store.folder / "m")["w"]
    *words, _ = shlex.split(re.search("run: ckpt-inspect (.*)", message)[1])
    login = re.sub(r"//[^/]*@", "//", store.url), store.url
    assert command(*(w.replace(*login) for w in words), target, *flags(store)).status == 0
    return cc.load(target)["w"]


@pytest.mark.parametrize("lasts", [False, True], ids=["once", "from then on"])
@pytest.mark.parametrize("doomed", range(4))
def test_a_rename_that_fails_loses_neither_checkpoint(ftp, tmp_path, command, doomed, lasts):
    cc.save(f"{ftp.url}/m", {"w": 1}, "bundle")
    source, renames = cc.save(tmp_path / "new", {"w": 2}, "bundle"), itertools.count()
    old = set(snapshot(ftp.folder).values())
    ftp.refuses = lambda *names: (n := next(renames)) == doomed or (lasts and n > doomed)
    result = command("convert", source, f"{ftp.url}/m", "--force")
    assert result.status == 2
    assert "hunter2" not in result.err
    assert old <= set(snapshot(ftp.folder).values())
    if "the old checkpoint is as it was" in result.err:
        assert cc.load(ftp.folder / "m")["w"] == 1
    else:
        assert lasts
    assert recover(command, result.err, tmp_path / "recovered", ftp) == 2


@pytest.mark.parametrize("failure", [EOFError, KeyboardInterrupt])
@pytest.mark.parametrize("doomed", range(4))
def test_nor_does_one_whose_reply_is_lost(ftp, tmp_path, command, monkeypatch, doomed, failure):
    cc.save(f"{ftp.url}/m", {"w": 1}, "bundle")
    source, old = cc.save(tmp_path / "new", {"w": 2}, "bundle"), set(snapshot(ftp.folder).values())
    renames, rename = itertools.count(), ftplib.FTP.rename

    def rename_and_fail(*given):
        rename(*given)
        if next(renames) == doomed:
            raise failure

    monkeypatch.setattr(ftplib.FTP, "rename", rename_and_fail)
    message = command("convert", source, f"{ftp.url}/m", "--force").err
    assert "may not be whole" in message
    assert old <= set(snapshot(ftp.folder).values())
    assert recover(command, message, tmp_path / "recovered", ftp) == 2


def test_nor_one_on_a_server_that_refuses_to_list(ftp):
    ftp.user["perm"] = ftp.user["perm"].replace("l", "")
    for value in (0, 1):
        cc.save(f"{ftp.url}/m", {"w": value}, "bundle")
    assert len(snapshot(ftp.folder)) == 2
    ftp.refuses = lambda old, new: old.endswith(".new.index")
    with pytest.raises(PermissionError, match="as it was"):
        cc.save(f"{ftp.url}/m", {"w": 2}, "bundle")
    assert cc.load(ftp.folder / "m")["w"] == 1


@pytest.mark.parametrize("action", ["copy", "delete"])
def test_nothing_old_is_deleted_from_a_bucket_that_refuses_the_last_step(gcs, action):
    cc.save(f"{gcs.url}/m", {"w": 1}, "bundle", **gcs.via)
    gcs.server.refuses = lambda asked: 403 if asked == action else None
    with pytest.raises(PermissionError, match="the old one was kept"):
        cc.save(f"{gcs.url}/m", {"w": 2}, "bundle", **gcs.via)
    assert cc.load(gcs.folder / "m")["w"] == 1


@pytest.mark.parametrize("doomed", [1, 2])
def test_a_copy_that_still_fails_says_how_to_recover(gcs, tmp_path, command, doomed):
    cc.save(f"{gcs.url}/m", {"w": 1}, "bundle", **gcs.via)
    source, copies = cc.save(tmp_path / "new", {"w": 2}, "bundle"), itertools.count()
    gcs.server.refuses = lambda asked: 403 if asked == "copy" and next(copies) == doomed else None
    result = command("convert", source, f"{gcs.url}/m", "--force", *flags(gcs))
    assert result.status == 2
    assert recover(command, result.err, tmp_path / "recovered", gcs) == 2


# ---- Google Cloud Storage ----


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_no_outage(gcs, command, status):
    cc.save(gcs.folder / "m", {"w": 1})
    gcs.server.refuses = lambda action: status
    with pytest.raises(PermissionError, match=f"denied \\(HTTP {status}"):
        cc.load(f"{gcs.url}/m", **gcs.via)
    result = command("verify", f"{gcs.url}/m", *flags(gcs))
    assert result.status == 2
    assert len(result.err.splitlines()) == 1


@pytest.mark.parametrize(
    ("format", "shards", "end"),
    [("bundle", 1, "run/m"), ("bundle", 2, "run"), ("v3", 1, "run/m"), ("v3", 3, "run/m")],
)
def test_a_bucket_that_allows_get_but_not_list(gcs, format, shards, end):
    (gcs.folder / "run").mkdir()
    write_slices(gcs.folder / "run/m", samples.SLICES, format, shards=shards)
    (gcs.folder / "run/checkpoint").write_text('model_checkpoint_path: "m"')
    gcs.server.refuses = lambda action: 403 if action == "list" else None
    assert_same(cc.load(f"{gcs.url}/{end}", **gcs.via), samples.JOINED)
    assert cc.verify(f"{gcs.url}/{end}", **gcs.via).ok


def test_a_range_takes_one_request(gcs):
    cc.save(gcs.folder / "m", large(), "bundle")
    with cc.open(f"{gcs.url}/m", **gcs.via) as checkpoint:
        # gcsfs races a listing against each stat, so one from the opening may still be on its way.
        while gcs.server.log:
            gcs.server.log.clear()
            time.sleep(0.5)
        assert_same(checkpoint["c"], large()["c"])
    assert gcs.server.log == ["read"]


def test_the_options_of_either_name_reach_it_and_anon_means_no_credentials(gcs, monkeypatch):
    from gcsfs.credentials import GoogleCredentials

    def connect(credentials, method=None):
        assert method == "anon", "it would look for the cloud's own credentials"
        real(credentials, method)

    real = GoogleCredentials.connect
    monkeypatch.setattr(GoogleCredentials, "connect", connect)
    cc.save(gcs.folder / "m", {"w": 1})
    ours = {"endpoint_url": gcs.server.url, "anon": True}
    for scheme, name in itertools.product(["gs", "gcs"], repeat=2):
        options = {name: ours, "s3": {"key": "for another store"}}
        assert cc.load(f"{scheme}://bucket/m", storage_options=options)["w"] == 1


# ---- The Hugging Face Hub ----


def commit(hub, folder, tensors):
    file = Path(cc.save(folder / "model.safetensors", tensors))
    hub.commits.append({file.name: file.read_bytes()})


@pytest.mark.slow
def test_an_open_file_on_the_hub_stays_at_its_commit(hub, tmp_path):
    commit(hub, tmp_path, large(1))
    with cc.open("hf://team/model/model.safetensors", **hub.via) as checkpoint:
        commit(hub, tmp_path, large(2))
        hub.log.clear()
        assert_same(checkpoint, large(1))
    assert all("/resolve/" in path for path in hub.log)


def test_a_later_opening_sees_a_later_commit(hub, tmp_path):
    for names in ("a", "abc", "ab"):
        commit(hub, tmp_path, large(names=names))
        assert_same(cc.load("hf://team/model", **hub.via), large(names=names))


# ---- Any file system of fsspec's ----


@pytest.fixture
def accounts(monkeypatch):
    """A file system in memory that notes its arguments and its callers, under two protocols."""
    from fsspec.implementations.memory import MemoryFileSystem
    from fsspec.registry import _registry
    from fsspec.utils import infer_storage_options

    class Noting(MemoryFileSystem):
        protocol = ("abfs", "other")
        store, pseudo_dirs, made_with, threads = {}, [""], [], set()

        def __init__(self, **arguments):
            super().__init__(**arguments)
            self.made_with.append({key: arguments.get(key) for key in ("host", "port")})

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {key: infer_storage_options(url).get(key) for key in ("host", "port")}

        @classmethod
        def _strip_protocol(cls, url):
            parts = infer_storage_options(url)
            return (f"/{parts['username']}" if "username" in parts else "") + parts["path"].rstrip(
                "/"
            )

        def cat_file(self, *arguments):
            self.threads.add(threading.get_ident())
            return super().cat_file(*arguments)

    for name in Noting.protocol:
        monkeypatch.setitem(_registry, name, Noting)
    return Noting


def test_the_container_and_the_host_reach_the_file_system(accounts):
    for number, container in enumerate(["one", "two"]):
        url = cc.save(f"abfs://{container}@account/m", {"w": number})
        assert url == f"abfs://{container}@account/m"
    assert sorted(accounts.store) == ["/one/m", "/two/m"]
    assert cc.load("abfs://one@account/m")["w"] == 0
    cc.save("other://name-node:8020/m", {})
    assert accounts.made_with[-1] == {"host": "name-node", "port": 8020}


def test_a_file_system_that_may_not_be_thread_safe_is_used_from_one_thread(accounts):
    cc.save("other://host/m", large(), "bundle")
    assert_same(cc.load("other://host/m", threads=4), large())
    assert len(accounts.threads) == 1


def test_a_wrong_password_is_named_but_not_shown(ftp, command):
    result = command("ls", ftp.url.replace("hunter2", "hunter3") + "/m")
    assert result.status == 2
    assert "FTP 530" in result.err
    assert "hunter" not in result.err


def test_the_hub_is_not_written_to(hub):
    with pytest.raises(cc.UnsupportedError, match="hf upload"):
        cc.save("hf://team/model/new.safetensors", {"w": 1}, **hub.via)


def test_smb_is_given_paths_and_not_urls(monkeypatch):
    pytest.importorskip("fsspec", reason="the extra `remote` is not installed")
    client, errors = mock.Mock(), mock.Mock()
    client.stat.side_effect = client.listdir.side_effect = FileNotFoundError
    modules = {"smbclient": client, "smbprotocol": errors, "smbprotocol.exceptions": errors}
    monkeypatch.setattr(failures, "_LOGIN_FAILURES", ())  # the mock has no classes
    with mock.patch.dict(sys.modules, modules), pytest.raises(cc.CheckpointNotFoundError):
        cc.load("smb://me:hunter2@127.0.0.1/share/m")
    assert client.stat.call_args_list[0].args == (r"\\127.0.0.1\share\m",)
