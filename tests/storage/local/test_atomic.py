import errno
import os
import stat

import pytest

import ckptcodec as cc
from ckptcodec.storage.sink import Sink
from tests.helpers import needs_posix, snapshot

OLD = {"a": [1.0], "b": [2.0]}
NEW = {"a": [3.0, 4.0], "b": [5.0]}


@pytest.fixture
def calls(monkeypatch):
    """The syncs and renames that happen, in order."""
    log, fsync, replace = [], os.fsync, os.replace

    def logged_fsync(descriptor):
        log.append("sync folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "sync file")
        fsync(descriptor)

    def logged_replace(source, target):
        log.append(os.path.basename(target))
        replace(source, target)

    monkeypatch.setattr(os, "fsync", logged_fsync)
    monkeypatch.setattr(os, "replace", logged_replace)
    return log


def test_all_files_are_synced_before_the_first_rename_and_the_index_goes_last(tmp_path, calls):
    cc.save(tmp_path / "m", NEW, "bundle", shards=2)
    renames = ["m.data-00000-of-00002", "m.data-00001-of-00002", "m.index"]
    folder = ["sync folder"] if os.name == "posix" else []  # Windows has no such thing
    assert calls == [*["sync file"] * 3, *renames, *folder]


def test_nothing_is_synced_unless_durable(tmp_path, calls):
    cc.save(tmp_path / "m", NEW, durable=False)
    assert calls == ["m"]


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", [(Sink, "write"), (os, "fsync"), (os, "replace")], ids=str)
@pytest.mark.parametrize("shards", [1, 2])
def test_a_failure_at_any_step_leaves_the_folder_as_it_was(path, format, shards, step, failure):
    cc.save(path, OLD, format, shards=2)
    before, real = snapshot(path.parent), getattr(*step)

    def save_failing_after(successes):
        allowed = iter(range(successes))

        def flaky(*args):
            if next(allowed, None) is None:
                raise failure
            return real(*args)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*step, flaky)
            try:
                return cc.save(path, NEW, format, shards=shards)
            except type(failure):
                return None

    failures = 0
    while not save_failing_after(failures):
        assert snapshot(path.parent) == before
        failures += 1
    assert failures > 0
    assert cc.load(path)["a"].tolist() == NEW["a"]


def test_saving_works_without_hard_links(path, monkeypatch):
    def refuse(*args):
        raise PermissionError

    cc.save(path, OLD)
    monkeypatch.setattr(os, "link", refuse)
    assert cc.load(cc.save(path, NEW))["a"].tolist() == NEW["a"]


@needs_posix("permission bits")
def test_a_replaced_file_keeps_its_permissions(path):
    cc.save(path, OLD)
    path.chmod(0o600)
    cc.save(path, NEW)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_the_longest_file_name_can_be_written(tmp_path):
    assert list(cc.load(cc.save(tmp_path / ("m" * 255), NEW))) == ["a", "b"]


@needs_posix("named pipes in folders")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        cc.save(tmp_path / "pipe", NEW)


def test_only_a_file_in_a_folder_is_written(tmp_path):
    with pytest.raises(ValueError, match="a folder"):
        cc.save(tmp_path, NEW)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        cc.save(tmp_path / "absent" / "m", NEW)
