"""What holds for every store."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ckptcodec as cc
from ckptcodec.storage.paths import resolve
from tests.samples import noise

FILES = {"run/m": noise("uint8", (200_000,)).tobytes(), "run/m0": b"", "run/in/a b": b"deep"}
WRITABLE = ["disk", "memory", "bucket", "gcs", "ftp", "sftp"]
SERVED = ("web", "bucket", "gcs", "ftp", "sftp")  # each by the fixture of its name


def connect(request, tmp_path):
    """The folder "run" in a store that has FILES."""
    kind, folder = request.param, tmp_path / "files"
    if kind in SERVED:
        server = request.getfixturevalue(kind)
        folder = server.folder
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    if kind == "disk":
        return resolve(folder / "run")
    if kind in SERVED:
        return resolve(f"{server.url}/run", getattr(server, "via", {}).get("storage_options"))
    if kind == "memory":
        fsspec = pytest.importorskip("fsspec", reason="the extra `remote` is not installed")
        root = f"memory://{os.urandom(8).hex()}"
        fsspec.filesystem("memory").pipe({f"{root}/{name}": data for name, data in FILES.items()})
        return resolve(f"{root}/run")
    archive = shutil.make_archive(tmp_path / "archive", kind, folder)
    return resolve(f"{kind.removeprefix('gz')}://run::{archive}")


@pytest.fixture(params=[*WRITABLE, "web", "zip", "tar", "gztar"])
def folder(request, tmp_path):
    return connect(request, tmp_path)


@pytest.fixture(params=WRITABLE)
def writable(request, tmp_path):
    return connect(request, tmp_path)


def content(path):
    with path.open() as source:
        return source.read(0, source.size)


def everything(folder):
    afresh = resolve(folder.address())
    return {child.name: content(child) for child in afresh.children() if child.is_file()}


def test_stat_tells_files_from_nothing(folder):
    assert (folder / "m").stat()[:2] == ("file", 200_000)
    assert (folder / "m0").stat()[:2] == ("file", 0)
    assert (folder / "absent").stat() is None
    assert not (folder / "m/").is_file()
    assert (folder / "m").is_taken()
    assert not (folder / "absent").is_taken()


def test_a_folder_lists_what_is_directly_in_it_if_the_store_can(folder):
    assert (folder / "absent").names() == []
    if not folder.store.can_list:
        assert folder.names() == []
        return
    assert folder.names() == ["in", "m", "m0"]
    assert (folder / "in").is_folder()
    assert folder.store.glob((folder / "m?").key) == [(folder / "m0").key]


@pytest.mark.parametrize("hold", [True, False])
def test_any_range_can_be_read_from_any_thread(folder, hold):
    ranges = [(199_999, 1), (0, 200_000), (5, 0), (32_000, 70_000), (0, 1)] * 2
    with (folder / "m").open(hold=hold) as source, ThreadPoolExecutor(4) as pool:
        assert source.name == str(folder / "m")
        found = list(pool.map(lambda each: source.read(*each), ranges))
        assert found == [FILES["run/m"][at : at + size] for at, size in ranges]
        with pytest.raises(cc.CorruptCheckpointError, match="ends at 200000"):
            source.read(199_999, 2)


def test_opening_nothing_names_it(folder):
    with pytest.raises(cc.CheckpointNotFoundError, match="absent is missing"):
        (folder / "absent").open()


def test_paths_are_made_from_each_other(folder):
    deep = folder / "in" / "a b"
    assert deep.name == "a b"
    assert deep.parent.parent == folder
    assert deep.with_name("a") + " b" == deep
    assert (folder / "in/../m").canonical() == (folder / "m").canonical() != deep.canonical()


def test_a_path_finds_its_file_again_from_elsewhere(folder, monkeypatch, tmp_path):
    deep = folder / "in" / "a b"
    pickled, address = pickle.dumps(deep), deep.address()
    monkeypatch.chdir(tmp_path)
    assert content(pickle.loads(pickled)) == content(resolve(address)) == b"deep"
    assert resolve(address).canonical() == deep.canonical()


def test_only_the_disk_can_reach_a_local_file(folder):
    assert (folder / str(Path(__file__))).is_file() == folder.store.is_local


@pytest.mark.parametrize("folder", ["web", "zip", "tar"], indirect=True)
def test_the_others_refuse_to_be_written_to(folder):
    for attempt in (folder.store.require_writable, lambda: (folder / "m").write(b"")):
        with pytest.raises(cc.UnsupportedError, match="only be read"):
            attempt()


def transaction(folder, names, superseded=()):
    return folder.store.transaction(
        (folder / "m").key,
        is_single=len(names) == 1,
        durable=False,
        superseded=lambda: [(folder / name).key for name in superseded],
    )


@pytest.mark.parametrize("names", [["m"], ["m", "m.2"]])
def test_a_transaction_puts_its_files_in_place_and_leaves_nothing_else(writable, names):
    with transaction(writable, names, superseded=["m0"]) as saving:
        for name in names:
            with saving.create((writable / name).key) as sink:
                sink.write(b"new")
    assert everything(writable) == dict.fromkeys(names, b"new")
    assert content(writable / "m") == b"new"


@pytest.mark.parametrize("names", [["m"], ["m", "m.2"]])
def test_one_that_fails_changes_nothing(writable, names):
    def fail_in_the_last_file():
        with transaction(writable, names, superseded=["m0"]) as saving:
            for name in names:
                with saving.create((writable / name).key) as sink:
                    sink.write(b"new")
                    if name == names[-1]:
                        raise KeyError

    before = everything(writable)
    with pytest.raises(KeyError):
        fail_in_the_last_file()
    assert everything(writable) == before


def test_it_adopts_one_of_two_attempts_and_removes_the_other(writable):
    with transaction(writable, ["m"]) as saving:
        for attempt in ("1", "2"):
            with writable.store.create(f"{saving.temporary}.part{attempt}", durable=False) as sink:
                sink.write(attempt.encode())
        saving.adopt((writable / "m").key, f"{saving.temporary}.part2")
    assert everything(writable) == {"m0": b"", "m": b"2"}
