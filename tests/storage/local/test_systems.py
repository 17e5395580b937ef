"""What differs between Linux, macOS and Windows."""

import errno
import os
import sys
import threading

import pytest

import ckptcodec as cc
from ckptcodec.storage.local import atomic, lock
from tests.helpers import assert_same, needs
from tests.tools.test_verify import large


@pytest.mark.parametrize("format", ["v3", "bundle", "safetensors"])
def test_a_checkpoint_is_converted_in_place_and_leaves_nothing_behind(path, format):
    cc.save(path, large(), format)
    files = sorted(map(str, path.parent.iterdir()))
    cc.convert(path, path, format, exclude="a", overwrite=True)
    assert list(cc.load(path)) == list("bcd")
    assert sorted(map(str, path.parent.iterdir())) == files


def test_an_open_checkpoint_outlasts_a_save_over_it(path, format):
    with cc.open(cc.save(path, large(1), format)) as checkpoint:
        cc.save(path, large(2), format)
        assert_same(checkpoint, large(1))
        assert_same(cc.load(path), large(2))


def test_both_files_stay_if_windows_lets_neither_take_the_name(path, monkeypatch):
    def rename(old, new):
        if ".tempstate" in os.fspath(old):
            raise PermissionError
        real(old, new)

    cc.save(path, {"w": 1})
    real = os.rename
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "sys", type("Windows", (), {"platform": "win32"}))
        for name in ("rename", "replace"):
            patch.setattr(os, name, rename)
        with pytest.raises(PermissionError):
            cc.save(path, {"w": 2})
    assert cc.load(cc.salvage(path, path.with_name("out")).path)["w"] == 2


def test_a_lock_keeps_a_second_holder_out_and_then_vanishes(tmp_path):
    name, order = str(tmp_path / "lock"), []

    def second():
        with lock.exclusive(name):
            order.append("second")

    with lock.exclusive(name) as is_held:
        assert is_held
        (other := threading.Thread(target=second)).start()
        other.join(0.2)
        assert not lock.is_free(name)
        order.append("first")
    other.join()
    assert order == ["first", "second"]
    assert os.listdir(tmp_path) == []


def test_a_file_url_is_a_local_path(tmp_path):
    cc.save(tmp_path / "m", {"w": 1})
    assert cc.load((tmp_path / "m").as_uri())["w"] == 1


@needs("drive letters", sys.platform == "win32")
@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file:///C:/my%20runs/m", r"C:\my runs\m"),
        ("file://C:/runs/m", r"C:\runs\m"),
        ("file://localhost/C:/runs/m", r"C:\runs\m"),
        ("file://server/share/m", r"\\server\share\m"),
    ],
)
def test_a_file_url_may_have_a_drive_or_a_share(url, path):
    assert cc.storage.paths.resolve(url).key == path


@pytest.mark.parametrize("has_it", [True, False])
def test_a_durable_save_on_macos_empties_the_drives_cache_where_it_can(path, monkeypatch, has_it):
    fcntl, calls = pytest.importorskip("fcntl", reason="this system has no fcntl"), []

    def control(descriptor, command):
        calls.append(command)
        if not has_it:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(atomic, "sys", type("macOS", (), {"platform": "darwin"}))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("plain"))
    cc.save(path, {"w": 1})
    assert calls == (["full"] if has_it else ["full", "plain"]) * 2  # the file, and its folder
