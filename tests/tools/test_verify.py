import errno
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.containers.record import Value
from ckptcodec.containers.table_writer import TableWriter
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import FileSource
from ckptcodec.wire import slice_keys
from tests.helpers import (
    GOLDEN,
    contents,
    corpus,
    cut,
    data_record,
    extents,
    flip,
    kinds,
    peak_memory,
    write_table,
)

pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")


def large(step=0, names="abcd"):
    """Each has a block of a v3 file to itself, and is too large to be read in one piece."""
    return {n: np.full(300_000, i + 10 * step + 1, np.float32) for i, n in enumerate(names)}


def values_file(path):
    with cc.open(path) as checkpoint:
        return checkpoint.files[-1]


def spoil(path, array):
    file = values_file(path)
    flip(file, Path(file).read_bytes().index(array.tobytes()) + 1000)


@pytest.mark.parametrize("folder", corpus())
def test_real_checkpoints_are_sound(folder):
    report = cc.verify(folder)
    assert (report.ok, report.problems, report.intact) == (True, [], list(cc.open(folder)))


@pytest.mark.parametrize("file", sorted(GOLDEN.glob("*")), ids=lambda file: file.name)
def test_tensorflows_files_are_sound(file):
    if file.suffix != ".json":
        assert cc.verify(file).problems == []


def test_each_fault_is_reported_by_file_offset_and_tensor(path, format):
    tensors = large()
    cc.save(path, tensors, format)
    for name in "ac":
        spoil(path, tensors[name])
    report = cc.verify(path)
    assert (report.ok, report.intact, report.lost) == (False, ["b", "d"], ["a", "c"])
    data = Path(values_file(path)).read_bytes()
    for problem, name in zip(report.problems, "ac", strict=True):
        assert (problem.kind, problem.file, problem.tensor) == ("checksum", values_file(path), name)
        assert 0 <= data.index(tensors[name][:100].tobytes()) - problem.offset < 100
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_cut_names_the_lost_tensors_and_the_size_that_it_should_have(path, format):
    cc.save(path, large(), format)
    cut(values_file(path), 3_000_000)
    message = r"truncated.*(4800000.*lost: 'c', 'd')"
    with (
        pytest.warns(match=message)
        if format == "bundle"
        else pytest.raises(cc.CheckpointError, match=message)
    ):
        cc.open(path)
    with pytest.raises(cc.CorruptCheckpointError, match=r"truncated.*4800000"):
        cc.load(path)
    report = cc.verify(path)
    assert (kinds(report), report.intact, report.lost) == ({"truncated"}, ["a", "b"], ["c", "d"])


def test_a_cut_within_the_first_block_still_names_them(path):
    cc.save(path, {"a": np.ones(100), "b": np.ones(100)})
    cut(path, 1200)
    with pytest.raises(cc.CorruptCheckpointError, match="2 tensors are lost: 'a', 'b'"):
        cc.open(path)
    assert cc.verify(path).lost == ["a", "b"]


def test_every_missing_file_is_named(path, format):
    pattern = cc.save(path, large(), format, shards=4)
    gone = [str(file) for file in sorted(path.parent.glob("*-of-*"))[1:3]]
    for file in gone:
        os.unlink(file)
    with (
        pytest.warns(match=".*".join(map(re.escape, gone)))
        if format == "bundle"
        else pytest.raises(cc.CheckpointError, match=".*".join(map(re.escape, gone)))
    ):
        cc.open(pattern)
    report = cc.verify(pattern)
    assert (kinds(report), report.intact) == ({"missing"}, ["a", "d"])
    assert {problem.file for problem in report.problems} == set(gone)


@pytest.mark.parametrize("given", ["", "m", "m.index", "m.data-00000-of-00001"])
def test_a_missing_index_is_named(tmp_path, given):
    os.unlink(cc.save(tmp_path / "m", {"w": 1}, "bundle") + ".index")
    with pytest.raises(FileNotFoundError, match=r"m\.index"):
        cc.open(tmp_path / given)
    (problem,) = cc.verify(tmp_path / given).problems
    assert problem.kind == "missing"
    assert "m.index" in problem.message


def test_a_path_to_no_checkpoint_or_to_several_is_an_error_not_a_problem(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such file"):
        cc.verify(tmp_path / "a")
    for name in "ab":
        cc.save(tmp_path / name, {})
    with pytest.raises(FileNotFoundError, match="2 checkpoints"):
        cc.verify(tmp_path)


def test_an_index_with_the_data_of_another_step(tmp_path):
    constants = {f"rate{i}": 0.5 for i in range(9)}
    for step in (1, 2):
        cc.save(tmp_path / f"m{step}", large(step) | constants, "bundle")
    shutil.copy(tmp_path / "m2.index", tmp_path / "m1.index")
    with pytest.raises(cc.CorruptCheckpointError, match="probably do not belong together"):
        cc.load(tmp_path / "m1")
    report = cc.verify(tmp_path / "m1")
    assert (kinds(report), report.lost) == ({"mismatched"}, list("abcd"))


def test_bytes_beyond_the_last_tensor_are_a_fault_unless_they_align_it(path):
    data = Path(values_file(cc.save(path, {"a": np.ones(8), "b": np.ones(3)}, "bundle")))
    sound = data.read_bytes()
    for extra, found in ((bytes(40), set()), (b"x" * 40, {"size"}), (bytes(41), {"size"})):
        data.write_bytes(sound + extra)
        assert (kinds(cc.verify(path)), cc.verify(path).intact) == (found, ["a", "b"])


def write_w(path, shape, listed, stored):
    """A v3 file of one tensor, whose contents and records need not agree."""
    entries = {b"": contents(shape, [extents(side) for side in listed])}
    for side, record in stored.items():
        entries[slice_keys.encode(b"w", (side,))] = record
    write_table(path, entries)


def ones(side, count=None):
    return data_record(extents(side), float_val=[1] * (count or side[1]))


@pytest.mark.parametrize(
    ("listed", "stored", "kind", "message", "intact"),
    [
        ([(0, 2), (3, 1)], {(0, 2): ones((0, 2)), (3, 1): ones((3, 1))}, "coverage", "[2:3]", []),
        ([(0, 3), (2, 2)], {(0, 3): ones((0, 3)), (2, 2): ones((2, 2))}, "coverage", "overlap", []),
        ([(0, 4)], {}, "malformed", "record is missing", []),
        ([(0, 4)], {(0, 4): ones((0, 4), 5)}, "malformed", "20 are stored", []),
        ([(0, 4)], {(0, 4): ones((1, 4))}, "malformed", "says that it holds 'w' [1:5]", []),
        ([(0, 4)], {(0, 4): ones((0, 4)), (1, 1): ones((1, 1))}, "malformed", "not list", ["w"]),
    ],
)
def test_contents_are_held_against_records(path, listed, stored, kind, message, intact):
    write_w(path, [4], listed, stored)
    report = cc.verify(path)
    assert (kinds(report), report.intact) == ({kind}, intact)
    assert message in report.problems[0].message


def test_blocks_whose_keys_are_out_of_order(path):
    with open(path, "wb") as file:
        table = TableWriter(Sink(file))
        for key in (b"", b"b", b"a"):
            entry = cc.proto.BundleEntryProto(dtype=1, shape={"dim": [{"size": 0}]})
            table.add(key, Value.of(entry.SerializeToString() if key else b"\x08\x00"))
            table._write_waiting(is_last=True)
            table._previous = None
        table.finish()
    with pytest.raises(cc.CorruptCheckpointError, match="out of order"):
        cc.open(path)
    assert "order" in kinds(cc.verify(path))


def test_a_failing_disk_loses_only_what_lies_there(path, monkeypatch):
    cc.save(path, large(), "bundle")
    read_into = FileSource.read_into

    def failing(source, offset, buffer):
        if offset <= 1_500_000 < offset + len(buffer):
            raise OSError(errno.EIO, "Input/output error")
        read_into(source, offset, buffer)

    monkeypatch.setattr(FileSource, "read_into", failing)
    report = cc.verify(path)
    assert (kinds(report), report.lost) == ({"unreadable"}, ["b"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_memory_stays_flat_and_progress_reaches_the_end(path, format, dtype):
    cc.save(path, {"w": np.ones(1 << 25, dtype)}, format, durable=False)
    calls = []
    peak = peak_memory(lambda: cc.verify(path, threads=2, progress=lambda *c: calls.append(c)))
    assert peak < 16 << 20
    size = np.dtype(dtype).itemsize << 25
    assert calls == [(0, size), (size // 2, size), (size, size)]


def test_a_shard_that_cannot_be_opened_spares_the_others(path, monkeypatch):
    cc.save(path, large(), shards=2)
    read = FileSource.read

    def failing(source, offset, size):
        if source.name.endswith("1-of-00002") and offset + size == source.size:
            raise OSError(errno.EIO, "Input/output error")
        return read(source, offset, size)

    monkeypatch.setattr(FileSource, "read", failing)
    report = cc.verify(path)
    assert (kinds(report), report.intact) == ({"unreadable"}, ["a", "c"])
