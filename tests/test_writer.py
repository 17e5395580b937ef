import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.tensors import lazy
from tests import samples, strategies
from tests.helpers import (
    arrays,
    assert_same,
    contents,
    data_record,
    extents,
    files_of,
    peak_memory,
    snapshot,
    write_slices,
    write_typed,
    write_unchecked,
)
from tests.samples import GRID

COMPRESSION = {"v3": "snappy", "v3-stream": "gzip", "bundle": "snappy"}


@given(st.data(), st.booleans(), st.integers(1, 3))
def test_what_is_written_is_read(path, format, monkeypatch, data, compress, shards):
    monkeypatch.setattr(lazy, "CHUNK", 48)
    monkeypatch.setattr(lazy, "_STRINGS_AT_A_TIME", 3)
    dtypes = samples.V3_DTYPES if format == "v3" else samples.BUNDLE_DTYPES
    typed = data.draw(strategies.checkpoints(dtypes))
    compression = COMPRESSION[format] if compress else None
    with cc.open(write_typed(path, typed, format, compression=compression, shards=shards)) as found:
        assert_same(found, arrays(typed))
        assert {name: found.info(name).dtype for name in found} == {n: typed[n][1] for n in typed}


@given(strategies.checkpoints(samples.V3_DTYPES).map(arrays))
def test_save_and_writer_give_the_same_bytes_in_any_order(path, format, tensors):
    wanted = files_of(cc.save(path, tensors, format, durable=False))
    with cc.Writer(path, format, durable=False) as writer:
        for name in reversed(tensors):
            writer.add(name, tensors[name])
    assert files_of(path) == wanted


def test_a_checkpoint_may_be_empty(path, format):
    assert cc.load(cc.save(path, {}, format)) == {}


def test_compression_shrinks_the_file(path):
    for format in ("v3", "v3-stream"):
        tensors = {"w": np.tile(GRID, 30_000)}
        assert_same(cc.load(cc.save(path, tensors, format, COMPRESSION[format])), tensors)
        assert path.stat().st_size < tensors["w"].nbytes / 10


@pytest.mark.parametrize(
    ("name", "format", "start"),
    [
        ("m.tfrecord", "v3-stream", b""),
        ("m.tfrecords.gz", "v3-stream", b"\x1f\x8b"),
        ("m.gz", "v3", b""),
    ],
)
def test_the_suffix_chooses_the_format(tmp_path, name, format, start):
    with cc.open(cc.save(tmp_path / name, {"w": GRID})) as checkpoint:
        assert checkpoint.format == format
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m", {"format": "v2"}, "cannot write format 'v2'"),
        ("m.safetensors", {"shards": 2}, "has no shards"),
        ("m", {"compression": "gzip"}, "v3-stream"),
        ("m", {"format": "v3-stream", "compression": "snappy"}, "no compression 'snappy'"),
        ("m", {"shards": 0}, "shards must be"),
    ],
)
def test_bad_options_are_refused(tmp_path, name, options, message):
    with pytest.raises(cc.CheckpointError, match=message):
        cc.Writer(tmp_path / name, **options)


@pytest.mark.parametrize("dtype", sorted(set(samples.BUNDLE_DTYPES) - set(samples.V3_DTYPES)))
def test_v3_refuses_a_dtype_that_tensorflow_would_not_restore(path, dtype):
    with pytest.raises(cc.UnsupportedError, match=f'cannot hold {dtype}; use format="bundle"'):
        write_typed(path, {"a": (GRID, "float32"), "z": (samples.noise(dtype, (2,)), dtype)})
    assert not any(path.parent.iterdir())


def test_names(path):
    assert list(cc.load(cc.save(path, {"": 1}))) == [""]
    with pytest.raises(cc.UnsupportedError, match="empty name"):
        cc.save(path, {"": 1}, "bundle")
    with pytest.raises(ValueError, match="UTF-8"):
        cc.save(path, {"\udc80": 1})
    with pytest.raises(TypeError, match="must be a str"):
        cc.save(path, {1: 1})


@pytest.mark.parametrize("shards", [1, 2])
def test_saving_over_the_checkpoint_being_read(path, format, shards):
    written = cc.save(path, samples.JOINED, format, shards=shards)
    with cc.open(written) as checkpoint:
        assert cc.save(written, checkpoint, format, shards=shards) == written
        assert_same(cc.load(written), samples.JOINED)
        cc.save(path, {"grid": -checkpoint.read("grid", copy=False)}, format)
        assert_same(checkpoint, samples.JOINED)
    assert_same(cc.load(path), {"grid": -GRID})


def test_the_writer_copies_what_it_is_given(path):
    buffer = np.zeros(3)
    with cc.Writer(path) as writer:
        for row in (1, 0):
            buffer[:] = row
            writer.add_slice("w", buffer[None], shape=(2, 3), start=(row, 0))
        assert not path.exists()
        if os.name == "posix":  # where the spool has no name
            assert not any(path.parent.iterdir())
    assert cc.load(path)["w"].tolist() == [[0, 0, 0], [1, 1, 1]]


def test_empty_slices_are_left_out(path, format):
    with cc.Writer(path, format) as writer:
        writer.add_slice("w", GRID[:0], GRID.shape, (0, 0))
        writer.add_slice("w", GRID, GRID.shape, (0, 0))
        writer.add_slice("none", np.ones((1, 0)), (2, 0), (1, 0))
    assert_same(cc.load(path), {"w": GRID, "none": np.ones((2, 0))})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda w: w.add("w", GRID), "added already"),
        (lambda w: w.add_slice("w", GRID[1:3], (6, 8), (1, 0)), r"overlap at \[1:2, 0:8\]"),
        (lambda w: w.add_slice("w", GRID[:2], (6, 8), (5, 0)), "does not fit"),
        (lambda w: w.add_slice("w", GRID[:2], (6, 8), (-2, 0)), "does not fit"),
        (lambda w: w.add_slice("w", GRID[0], (6, 8), (2,)), "does not fit"),
        (lambda w: w.add_slice("w", GRID[2:], (7, 8), (2, 0)), r"now float32 \[7, 8\]"),
        (lambda w: w.add_slice("w", GRID[2:], (6, 8), (2, 0), "int8"), "now int8"),
    ],
)
def test_a_refused_addition_costs_nothing(path, mistake, message):
    with cc.Writer(path) as writer:
        writer.add_slice("w", GRID[:2], (6, 8), (0, 0))
        with pytest.raises(ValueError, match=message):
            mistake(writer)
        writer.add_slice("w", GRID[2:], (6, 8), (2, 0))
    assert_same(cc.load(path)["w"], GRID)


def test_a_gap_an_exception_or_abort_keeps_the_old_checkpoint(path, format):
    cc.save(path, {"old": 1}, format)
    before = snapshot(path.parent)
    with pytest.raises(ValueError, match=r"gap at \[2:6, 0:8\]"), cc.Writer(path, format) as writer:
        writer.add_slice("w", GRID[:2], (6, 8), (0, 0))
    with pytest.raises(ZeroDivisionError), cc.Writer(path, format) as writer:
        writer.add("w", GRID) or 1 / 0
    with cc.Writer(path, format) as writer:
        writer.abort()
    with pytest.raises(ValueError, match="closed"):
        writer.add("w", GRID)
    assert snapshot(path.parent) == before


def test_a_writer_keeps_to_its_folder_when_the_process_moves(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with cc.Writer(path.name) as writer:
        writer.add("w", GRID)
        os.mkdir("elsewhere")
        monkeypatch.chdir("elsewhere")
    assert_same(cc.load(writer.close())["w"], GRID)
    assert path.exists()


@pytest.mark.parametrize("dtype", [">f4", "int32"])
@pytest.mark.slow
def test_writing_copies_no_tensor_whole(path, format, dtype):
    array = np.ones((3000, 4000), dtype).T
    compression = "snappy" if format == "v3" else None
    assert peak_memory(lambda: cc.save(path, {"w": array}, format, compression)) < 16 << 20
    assert peak_memory(lambda: write_typed(path, {"w": (array, None)}, format)) < 16 << 20


def test_threads_can_share_a_writer(path):
    tensors = {f"t{i}": samples.noise("float32", (70_000,), i) for i in range(80)}
    with cc.Writer(path, durable=False) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.add, tensors, tensors.values()))
    assert_same(cc.load(path), tensors)


@pytest.mark.parametrize("shape", [[2**35], [2**30, 2**30]])
def test_copying_does_not_trust_a_claimed_shape(path, format, shape):
    whole = extents(*[None] * len(shape))
    write_unchecked(path, [contents(shape, [whole]), data_record(whole, float_val=[1])])
    with cc.open(path) as source, pytest.raises(cc.CorruptCheckpointError, match="4 are stored"):
        cc.save(f"{path}-copy", source, format)


@pytest.mark.parametrize("name", ["variant", "qint8", "quint8", "qint16", "quint16", "qint32"])
@pytest.mark.parametrize("count", [1, 20])  # many are read and written as a batch
def test_a_type_that_numpy_lacks_survives_load_and_save(path, name, count):
    values = np.array([b"\x0a\x01x"], object) if name == "variant" else np.uint8([1, 2])
    with cc.Writer(path, "bundle") as writer:
        for number in range(count):
            writer.add(f"typed{number}", values, name)
            writer.add(f"plain{number}", values, "string" if name == "variant" else name[1:])
    before = files_of(path)
    cc.save(path, cc.load(path))
    assert files_of(path) == before


@pytest.mark.parametrize("format", ["safetensors", "npz"])
def test_quantized_values_are_plain_integers_in_other_formats(path, tmp_path, format):
    with cc.Writer(path) as writer:
        writer.add("q", np.int8([1, -2]), "qint8")
    with cc.open(cc.save(tmp_path / "out", cc.load(path), format)) as checkpoint:
        assert checkpoint.info("q").dtype == "int8"
        assert checkpoint["q"].tolist() == [1, -2]


@pytest.mark.parametrize(("dtype", "count"), [("float16", 1), ("uint32", 1), ("float32", 2)])
def test_slices_that_tensorflow_cannot_join_in_a_bundle_are_joined(path, dtype, count):
    whole = np.arange(8).reshape(2, 4).astype(dtype)
    columns = [("w", whole, np.s_[:, first : first + 2]) for first in (0, 2)]
    with cc.open(write_slices(path, columns, "bundle")) as checkpoint:
        assert len(checkpoint.info("w").slices) == count
        assert_same(checkpoint["w"], whole)


@pytest.mark.parametrize("name", ["../up", "/abs", "a/../../b", "..\\up", "C:/x", "\\\\host\\x"])
def test_an_npz_member_cannot_lead_out_of_the_archive(tmp_path, name):
    with pytest.raises(cc.UnsupportedError, match="out of the archive"):
        cc.save(tmp_path / "m.npz", {name: 1})
    assert list(cc.load(cc.save(tmp_path / "m.npz", {"a..b/..c": 1}))) == ["a..b/..c"]
