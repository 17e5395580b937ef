"""Small files that claim to be huge are refused before they cost much.

They are read in a process with 1 GiB of address space.
"""

import gzip
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.containers.block import encode as encode_block
from ckptcodec.containers.table_writer import Handle, footer
from ckptcodec.core import limits
from ckptcodec.wire import crc, slice_keys, varint
from tests.containers.test_stream import frame
from tests.helpers import contents, data_record, extents, needs_posix, write_table

READER = """
import resource, sys, time, warnings
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
import numpy, ckptcodec as cc
warnings.simplefilter("ignore")
for path in sys.argv[1:]:
    start = time.perf_counter()
    try:
        cc.load(path)
        cc.open(path).object_graph()
    except cc.CheckpointError as error:
        seconds = time.perf_counter() - start
        print(path, type(error).__name__, cc.verify(path).ok, f"{seconds:.2f}")
"""
HEADER = b"\x08\x01\x1a\x02\x08\x01"


def field(number, data):
    return varint.encode(number << 3 | 2) + varint.encode(len(data)) + data


def one_tensor(shape, type=1, **values):
    side = extents(*[None] * len(shape))
    key = slice_keys.encode(b"w", ((0, -1),) * len(shape))
    return {b"": contents(shape, [side], type), key: data_record(side, **values)}


def with_slices(count):
    tensor = contents([count], []).meta.tensor[0].SerializeToString()
    return field(1, field(1, tensor + field(4, field(1, b"\x10\x01")) * count))


def gzipped_zeros(before, mebibytes):
    return gzip.compress(before) + gzip.compress(bytes(1 << 20)) * mebibytes


def header_of(size):
    return struct.pack("<Q", size) + crc.packed(crc.extend(struct.pack("<Q", size), 0))


def table_of(block, kind, handles):
    """One block, and an index with any handles at all."""

    def sealed(data, kind):
        return data + bytes([kind]) + crc.packed(crc.extend(data + bytes([kind]), 0))

    keys = [number.to_bytes(4) for number in range(len(handles))]
    listing, _ = encode_block(keys, [Handle(*handle).encode() for handle in handles], 0, 1, 1 << 30)
    body = sealed(block, kind)
    return body + sealed(listing, 0) + footer(Handle(0, 0), Handle(len(body), len(listing)))


def write_nonsense(folder):
    small = frame([contents([4], [extents(None)]).SerializeToString()])
    bomb = varint.encode(1 << 30) + b"\x00\x00" + b"\xfe\x01\x00" * (1 << 24)
    files = {
        "snappy-claim": table_of(varint.encode(1 << 31) + b"\x00\x00", 1, [(0, 7)]),
        "snappy-bomb": table_of(bomb, 1, [(0, len(bomb))]),
        "handles-repeat": table_of(bytes(100), 0, [(0, 100)] * 10_000),
        "handles-loop": table_of(bytes(100), 0, [(105, 20)]),
        "handles-huge": table_of(bytes(100), 0, [(0, 1 << 62)]),
        "gzip-after": gzipped_zeros(small, 4000),
        "gzip-record": gzipped_zeros(small + header_of(2000 << 20), 2001),
        "gzip-contents": gzipped_zeros(header_of(2000 << 20), 2001),
        "gzip-empty-records": gzip.compress(small) + gzip.compress(frame([b""]) * 60_000) * 999,
        "gzip-slices": zlib.compress(frame([with_slices(3_000_000)])),
        "stream-slices": frame([with_slices(3_000_000)]),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)

    entry = cc.proto.BundleEntryProto(dtype=4, shape={"dim": [{"size": 1 << 20}]}, size=1 << 20)
    entry.crc32c = crc.mask(crc.extend(bytes(1 << 20), 0))
    tables = {
        "dimension-huge": one_tensor([1 << 40], float_val=[1]),
        "dimension-huge-varints": one_tensor([1 << 40], 9, int64_val=[1]),
        "dimension-huge-strings": one_tensor([1 << 40], 7, string_val=[b"a"]),
        "dimension-negative": one_tensor([-2], float_val=[1]),
        "dimensions-overflow": one_tensor([1 << 40] * 3, float_val=[1]),
        "dimensions-millions": {b"": field(1, field(1, field(2, b"\x12\x00" * 3_000_000)))},
        "values-too-many": one_tensor([2], float_val=[1, 2, 3]),
        "tensors-millions": {b"": field(1, field(1, b"\x18\x01") * 3_000_000)},
        "slices-millions": {b"": with_slices(3_000_000)},
        "bundle-slices.index": {b"": HEADER, b"w": b"\x08\x01" + b"\x3a\x00" * 3_000_000},
        "bundle-shared.index": {b"": HEADER} | {b"%d" % i: entry for i in range(5000)},
    }
    for name, entries in tables.items():
        write_table(folder / name, entries)
    write_table(folder / "slices-in-snappy", tables["slices-millions"], compress=True)
    (folder / "bundle-shared.data-00000-of-00001").write_bytes(bytes(1 << 20))
    cc.save(folder / "graph-millions", {"_CHECKPOINTABLE_OBJECT_GRAPH": b"\x0a\x00" * 3_000_000})
    return [*files, *tables, "slices-in-snappy", "graph-millions"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps to an address space limit")
@pytest.mark.slow
def test_nonsense_is_refused_within_a_gibibyte(tmp_path):
    names = write_nonsense(tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", READER, *names],
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,  # only for a hang to show, however busy the machine
    )
    print(done.stdout)  # with the seconds that each refusal took, for `pytest -s`
    assert (done.returncode, done.stderr) == (0, "")
    refusals = [line.split() for line in done.stdout.splitlines()]
    assert [(name, is_ok) for name, _, is_ok, _ in refusals] == [(name, "False") for name in names]


def test_a_cyclic_object_graph_is_no_trouble(path, command):
    loop = {"children": [{"node_id": i, "local_name": "optimizer"} for i in (0, 1, 99, -1)]}
    graph = cc.proto.TrackableObjectGraph(nodes=[loop, loop]).SerializeToString()
    cc.save(path, {"_CHECKPOINTABLE_OBJECT_GRAPH": graph}, "bundle")
    assert command("ls", path).status == command("verify", path).status == 0


def test_real_slices_and_real_zeros_are_not_held_to_the_allowance(path, format, monkeypatch):
    monkeypatch.setattr(limits, "SPARE_SLICES", 0)
    monkeypatch.setattr(limits, "SPARE_BYTES", 0)
    with cc.Writer(path, format, "gzip" if format == "v3-stream" else "snappy") as writer:
        writer.add("zeros", np.full(1 << 20, -1, np.int8))
        for row in range(500):
            writer.add_slice("w", [False], (500,), (row,))
    assert cc.verify(path).intact == ["w", "zeros"]


@needs_posix("sparse files")
def test_a_terabyte_opens(path):
    """Its data file is sparse, so only the index and the last tensor are real."""
    entries = {b"": HEADER}
    for i in range(1024):
        size = 1 << 30 if i < 1023 else 4
        shape = {"dim": [{"size": size}]}
        entry = cc.proto.BundleEntryProto(dtype=4, shape=shape, offset=i << 30, size=size)
        entry.crc32c = crc.mask(crc.extend(bytes(4), 0))
        entries[b"%04d" % i] = entry
    write_table(f"{path}.index", entries)
    with open(f"{path}.data-00000-of-00001", "wb") as file:
        file.truncate((1023 << 30) + 4)
    try:
        assert cc.open(path)["1023"].tolist() == [0] * 4
    finally:
        os.unlink(file.name)
