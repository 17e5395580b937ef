"""Saves that die, and saves that race. `make crash` does the same with SIGKILL, at length."""

import concurrent.futures
import contextlib
import errno
import itertools
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ckptcodec as cc
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.sink import Sink
from scripts.crash import generation, number_of, outcome
from tests import effort
from tests.helpers import ROOT, needs_fork

STEPS = [(Sink, "write"), *((os, name) for name in ("fsync", "replace", "link", "unlink"))]


def refuse(*args):
    raise OSError(errno.ENOTSUP, "not on this file system")


def stills(folder, job, monkeypatch):
    """Copies of ``folder`` from just before each step of ``job``: all that a kill could leave."""
    copies, is_copying = [], False

    def copy(source, target):
        """Windows lets nobody read a lock that is held."""
        shutil.copy2(source, target) if os.path.getsize(source) else Path(target).touch()

    def filmed(real):
        def step(*args, **kwargs):
            nonlocal is_copying
            if not is_copying:
                is_copying = True
                still = folder.with_name(f"still{len(copies)}")
                copies.append(shutil.copytree(folder, still, copy_function=copy))
                is_copying = False
            return real(*args, **kwargs)

        return step

    with monkeypatch.context() as patch:
        for owner, name in STEPS:
            patch.setattr(owner, name, filmed(getattr(owner, name)))
        job()
    return copies


@pytest.mark.parametrize(
    ("before", "after", "links"),
    effort.some(
        [
            *(
                (*shards, True)
                for shards in [(0, 1), (0, 2), (1, 1), (2, 2), (3, 2), (1, 2), (2, 1)]
            ),
            *((*shards, False) for shards in [(1, 1), (2, 2), (3, 2), (1, 2), (2, 1)]),
        ]
    ),
)
def test_a_crash_at_any_step_leaves_one_generation(
    tmp_path, monkeypatch, format, before, after, links
):
    (folder := tmp_path / "run").mkdir()
    if before:
        cc.save(folder / "m", generation(1, 4), format, shards=before)
    if not links:
        monkeypatch.setattr(os, "link", refuse)
    left = stills(
        folder, lambda: cc.save(folder / "m", generation(2, 4), format, shards=after), monkeypatch
    )
    outcomes = {outcome(still / "m", was_there=bool(before)) for still in left}
    if before and after == 1 and format != "bundle":
        assert outcomes == {"whole"}
    else:
        assert "salvaged" in outcomes
    for still in left:
        assert number_of(cc.save(still / "m", generation(3, 4), format, shards=after)) == 3
        assert not any(still.glob("*.old*"))


def test_the_error_after_a_crash_between_renames_points_to_the_whole_one(tmp_path, monkeypatch):
    (folder := tmp_path / "run").mkdir()
    cc.save(folder / "m", generation(1, 4), shards=2)
    left = stills(folder, lambda: cc.save(folder / "m", generation(2, 4), shards=2), monkeypatch)
    torn = [still for still in left if len(list(still.glob("m-*"))) < 2]
    assert len(torn) >= 3
    for path in (*torn, *(still / "m-?????-of-00002" for still in torn)):
        with pytest.raises(FileNotFoundError, match=r"unfinished save.*new-.*salvage"):
            cc.open(path)


def test_the_old_files_are_kept_if_they_cannot_be_put_back(path, monkeypatch):
    cc.save(path, generation(1, 4), shards=2)
    replace, calls = os.replace, itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", lambda *args: (replace if next(calls) < 3 else refuse)(*args))
        patch.setattr(os, "rename", refuse)
        with pytest.raises(OSError, match="not on this"):
            cc.save(path, generation(2, 4), shards=2)
    assert outcome(path, was_there=True) == "salvaged"


@pytest.mark.parametrize("shards", [(3, 3), (1, 2)], ids=str)
def test_two_writers_and_a_reader_never_meet_a_mixture(path, format, shards):
    cc.save(path, generation(0, 4), format, shards=shards[0])
    done = threading.Event()

    def write(number):
        for _ in range(40):
            cc.save(path, generation(number, 4), format, shards=shards[number - 1], durable=False)

    def read():
        seen = set()
        while not done.is_set():
            with contextlib.suppress(cc.CheckpointNotFoundError):
                seen.add(number_of(path, verify=False))
        return seen

    with ThreadPoolExecutor(3) as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(write, (1, 2)))
        finally:
            done.set()
        assert reader.result() <= {0, 1, 2}
    assert number_of(path) in (1, 2)
    assert {*map(str, path.parent.iterdir())} == {*cc.open(path).files}


def test_a_save_between_the_opening_of_two_files_is_noticed(path, format, monkeypatch):
    cc.save(path, generation(1, 4), format, shards=2)
    real, calls = OpenFiles.open, itertools.count()

    def overtaken(files, name):
        if name not in files.sources and next(calls) == 1:
            cc.save(path, generation(2, 4), format, shards=2)
        return real(files, name)

    monkeypatch.setattr(OpenFiles, "open", overtaken)
    assert number_of(path, verify=False) == 2


def test_a_reader_waits_for_the_renames_to_end(path, format, monkeypatch):
    cc.save(path, generation(1, 4), format, shards=2)
    replace, readers = os.replace, []

    def with_a_reader(*args):
        replace(*args)
        readers.append(pool.submit(number_of, path))
        concurrent.futures.wait(readers, timeout=0.02)

    monkeypatch.setattr(os, "replace", with_a_reader)
    with ThreadPoolExecutor(8) as pool:
        cc.save(path, generation(2, 4), format, shards=2)
    assert {reader.result() for reader in readers} == {2}


def test_saving_works_without_locks(path, monkeypatch):
    fcntl = pytest.importorskip("fcntl", reason="this system has no flock to lack")
    monkeypatch.setattr(fcntl, "flock", refuse)
    assert number_of(cc.save(path, generation(1, 4), shards=2)) == 1


@needs_fork
def test_a_few_real_kills():
    words = [sys.executable, "-m", "scripts.crash", "--trials", "10"]
    out = subprocess.run(words, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert sum(int(line.split()[-2]) for line in out.splitlines()) == 10


@pytest.fixture
def torn(tmp_path, monkeypatch):
    """A folder whose latest checkpoint was being replaced, and is now half renamed."""
    (folder := tmp_path / "run").mkdir()
    for name in ("m-1", "m-2"):
        cc.save(folder / name, generation(1, 4), "bundle")
    (folder / "checkpoint").write_text('model_checkpoint_path: "m-2"')
    left = stills(folder, lambda: cc.save(folder / "m-2", generation(2, 4), "bundle"), monkeypatch)
    return [still for still in left if not (still / "m-2.index").exists()][-1]


def test_a_check_of_the_folder_does_not_fall_back_on_an_older_checkpoint(torn):
    assert cc.verify(torn).problems[0].kind == "unfinished"
    assert number_of(cc.salvage(torn, torn / "rescued").path) == 2


def test_the_whole_generation_opens_by_its_own_name_and_is_not_salvaged_away(torn):
    (index,) = torn.glob("*.new.index")
    assert number_of(index) == 2
    with pytest.raises(ValueError, match="never changed"):
        cc.salvage(index, torn / "m-2")


def test_an_old_leftover_does_not_explain_a_missing_shard(path):
    cc.save(f"{path}.tempstate1", generation(1, 4), shards=2)
    cc.save(path, generation(2, 4), shards=2)
    os.unlink(f"{path}-00001-of-00002")
    assert [problem.kind for problem in cc.verify(path).problems] == ["missing"]
