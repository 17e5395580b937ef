"""Work on awkward checkpoints stays in proportion. Tests count it; the benchmark times it."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.core.regions import Region
from ckptcodec.numerics import numbers, summary
from ckptcodec.storage.source import FileSource
from ckptcodec.tensors import reader
from tests import samples
from tests.helpers import assert_same, flip, peak_memory, write_slices

MATRIX = samples.noise("int32", (512, 1024)).astype(np.float32)
WORDS = np.array([b"w%d" % i * (i % 5) for i in range(70_000)] + [b"x" * 600_000], object)


def bytes_read(job):
    with cc.profile() as profile:
        result = job()
    return result, sum(sum(op.context.input_sizes) for op in profile.operations)


def values_file(path):
    with cc.open(path) as checkpoint:
        return Path(checkpoint.files[-1])


@pytest.mark.parametrize("copy", [True, False])
def test_a_slice_is_checked_once_for_all_of_its_rows(path, format, copy, monkeypatch):
    with cc.open(cc.save(path, {"w": MATRIX}, format)) as checkpoint:
        assert_same(checkpoint.read("w", 3, copy=copy), MATRIX[3])
        summed, extend = [], cc.wire.crc.extend
        monkeypatch.setattr(
            cc.wire.crc, "extend", lambda data, crc: summed.append(len(data)) or extend(data, crc)
        )
        for row in (0, 200, 511):
            found, size = bytes_read(lambda row=row: checkpoint.read("w", row, copy=copy))
            assert_same(found, MATRIX[row])
            assert size < 20_000
        assert sum(summed) < 20_000


def test_a_slice_is_checked_again_once_its_file_has_changed(path, format):
    file = values_file(cc.save(path, {"w": MATRIX}, format))
    os.utime(file, (0, 0))
    with cc.open(path) as checkpoint:
        checkpoint.read("w", 3)
        flip(file, 1_000_000)
        with pytest.raises(cc.CheckpointError, match="open it again"):
            checkpoint.read("w", 3)


def test_a_change_during_a_read_that_spares_the_checksum_is_an_error(path, monkeypatch):
    file = values_file(cc.save(path, {"w": MATRIX}, "bundle"))
    os.utime(file, (0, 0))
    with cc.open(path) as checkpoint:
        checkpoint.read("w", 3)
        read_into = FileSource.read_into
        monkeypatch.setattr(
            FileSource, "read_into", lambda *given: (flip(file, 4096 * 300), read_into(*given))
        )
        with pytest.raises(cc.CheckpointError, match="written to"):
            checkpoint.read("w", 300)


@pytest.mark.parametrize("format", ["v3", "bundle"])
def test_a_save_over_the_checkpoint_during_such_a_read_is_no_change(path, format, monkeypatch):
    with cc.open(cc.save(path, {"w": MATRIX}, format)) as checkpoint:
        checkpoint.read("w", 3)
        read_into = FileSource.read_into

        def save_and_read(*given):
            monkeypatch.undo()
            cc.save(path, {"w": 0}, format)
            read_into(*given)

        monkeypatch.setattr(FileSource, "read_into", save_and_read)
        assert_same(checkpoint.read("w", 300), MATRIX[300])


def test_a_failed_checksum_fails_every_time(path, format):
    flip(values_file(cc.save(path, {"w": MATRIX}, format)), 1_000_000)
    with cc.open(path) as checkpoint:
        for _ in range(2):
            with pytest.raises(cc.CorruptCheckpointError, match="checksum"):
                checkpoint.read("w", 3)


def test_a_row_is_found_without_a_scan_of_the_slices(path, format, monkeypatch):
    write_slices(path, [("w", MATRIX, np.s_[i : i + 2, :]) for i in range(0, 512, 2)], format)
    with cc.open(path) as checkpoint:
        checkpoint.read("w", 0)
        tried, intersect = [], Region.intersect
        monkeypatch.setattr(Region, "intersect", lambda *two: tried.append(1) or intersect(*two))
        assert_same(checkpoint.read("w", np.s_[301:305:3]), MATRIX[301:305:3])
    assert len(tried) < 20


@pytest.mark.parametrize(("band_rows", "rounds"), [(512, 2), (100, 7)])
def test_column_slices_are_visited_once_a_band(path, format, monkeypatch, band_rows, rounds):
    write_slices(path, [("w", MATRIX, np.s_[:, i : i + 16]) for i in range(0, 1024, 16)], format)
    monkeypatch.setattr(numbers, "CHUNK_ELEMENTS", 4096)
    monkeypatch.setattr(numbers, "_KERNEL_FACTOR", 1)
    monkeypatch.setattr(reader, "_MAX_BAND_BYTES", band_rows * 4096)
    visits, copy = [], reader._SliceReader.copy
    monkeypatch.setattr(reader._SliceReader, "copy", lambda *given: visits.append(copy(*given)))
    assert not cc.diff(path, {"w": MATRIX}).summary.has_changes()
    assert len(visits) == rounds * 64


def test_one_tensor_is_shared_among_the_threads(path, monkeypatch):
    cc.save(path, {"w": np.tile(MATRIX, (6, 1))}, "bundle")
    alone = cc.stats(path, threads=1)
    together, summarise = threading.Barrier(3, timeout=120), summary.of_runs
    monkeypatch.setattr(summary, "of_runs", lambda *given: (together.wait(), summarise(*given))[1])
    assert cc.stats(path, threads=3) == alone


@pytest.mark.parametrize("offset", [5, 5_000_000, 12_000_000])
def test_damage_shows_whichever_thread_reads_it(path, format, offset):
    tensors, out = {"w": np.tile(MATRIX, (6, 1))}, path.with_name("out")
    flip(values_file(cc.save(path, tensors, format, durable=False)), 1000 + offset)
    for job in (
        lambda: cc.stats(path, threads=3),
        lambda: cc.diff(tensors, path, threads=3),
        lambda: cc.convert(path, out, "bundle", cast="bfloat16"),
    ):
        with pytest.raises(cc.CorruptCheckpointError, match="'w'"):
            job()


def test_many_strings_are_read_whole_or_in_part(path, format):
    with cc.open(cc.save(path, {"s": WORDS}, format)) as checkpoint:
        for index in (..., np.s_[66_000:], np.s_[5:69_999:7], np.s_[:3]):
            assert_same(checkpoint.read("s", index), WORDS[index])
    assert cc.verify(path).ok


@pytest.mark.parametrize("offset", [300, 69_000, 200_000, 1_200_000])
def test_damage_to_many_strings_shows_even_in_a_read_of_one(path, format, offset):
    flip(values_file(cc.save(path, {"s": WORDS}, format)), offset)
    with pytest.raises(cc.CorruptCheckpointError):
        cc.open(path).read("s", 3)
    assert cc.verify(path).lost == ["s"]


@pytest.mark.slow
def test_the_tools_do_not_hold_all_the_strings(path, format):
    cc.save(path, {"s": [b"%0200d" % i for i in range(60_000)]}, format, durable=False)
    out = path.with_name("out")
    assert peak_memory(lambda: cc.diff(path, cc.convert(path, out, format).path)) < 8 << 20


def test_results_come_in_order_however_the_names_are_divided(path, monkeypatch, command):
    tensors = {f"t{i:02}": np.full(3, i, ["f4", "i2", "f8"][i % 3]) for i in range(50)} | {
        "t20s": b""
    }
    cc.save(path, tensors, "bundle")
    other = cc.save(path.with_name("other"), {k: v * 2 for k, v in tensors.items()}, "bundle")
    lines = [
        ["diff", path, other, "--sort", "max"],
        ["diff", path, other, "--sort", "max", "--json"],
        ["stats", path],
        ["stats", path, "--json"],
        ["diff", path, path, "--all"],
        ["ls", path],
    ]
    wanted = [command(*words) for words in lines]
    monkeypatch.setattr(cc.numerics.computing, "_NAMES_AT_A_TIME", 7)
    monkeypatch.setattr(cc.cli.listings, "_PAGE", 4)
    assert [command(*words) for words in lines] == wanted
    assert [s.max for s in cc.stats(path).values()] == [*range(21), None, *range(21, 50)]
