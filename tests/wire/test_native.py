"""The C module does just what NumPy and Python do. `make test-sanitized` runs these under ASan."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ckptcodec as cc
from ckptcodec.containers import block
from ckptcodec.formats.bundle.index import _WIRE_TYPES
from ckptcodec.storage.source import MemorySource
from ckptcodec.wire import native, packed, packed_numpy
from tests import effort

core = pytest.importorskip("ckptcodec.wire._native", reason="the C module is not built")

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
# Long enough for the loops that work a window at a time, with varints of every length and none.
varints = st.lists(
    st.tuples(st.integers(0, 9), st.binary(min_size=10, max_size=10), st.integers(1, 30)).map(
        lambda t: (bytes(b | 0x80 for b in t[1][: t[0]]) + bytes([t[1][9] & 0x7F])) * t[2]
    )
    | st.binary(max_size=12)
    | st.just(b"\x80" * 10),
    max_size=12,
).map(b"".join)


@pytest.fixture(autouse=True, params=["vectors", "portable"])
def each_variant(request, monkeypatch):
    monkeypatch.setattr(native, "is_in_use", True)
    core.use_vectors(request.param == "vectors")
    yield
    core.use_vectors(True)


def exact(data):
    """With nothing allocated beyond it, so that ASan sees a read of one byte too many."""
    return np.frombuffer(data, np.uint8).copy()


@given(npst.arrays(st.sampled_from(INTEGERS), st.integers(0, 700)), st.integers(0, 63))
def test_packing(values, shift):
    values = values >> shift % (8 * values.itemsize)
    wanted = packed_numpy.encode(values).tobytes()
    assert (packed.encode(values).tobytes(), packed.encoded_size(values)) == (wanted, len(wanted))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2"])
def test_packing_every_short_number(dtype):
    values = np.arange(1 << 17).astype(dtype)
    wanted = packed_numpy.encode(values)
    assert (packed.encode(values) == wanted).all()
    assert packed.encoded_size(np.sort(values)) == wanted.size


@settings(max_examples=effort.cases(500))
@given(varints, st.sampled_from(["u1", "u2", "u4", "u8", "?"]), st.integers(0, 400))
def test_unpacking(data, dtype, room):
    ours, theirs = np.zeros(room, dtype), np.zeros(room, dtype)
    done = core.unpack(exact(data), ours, ours.itemsize, dtype == "?")
    assert done == packed_numpy.decode_into(data, theirs)
    assert done is None or ours.tobytes() == theirs.tobytes()


def test_an_output_without_room_is_refused():
    with pytest.raises(ValueError, match="room"):
        core.pack(np.zeros(4, "i8"), 8, True, bytearray(55))
    with pytest.raises(ValueError, match="width"):
        core.unpack(b"", bytearray(3), 2, False)


@given(st.binary(max_size=300), st.binary(max_size=300), st.binary(max_size=300))
def test_encoding_an_entry(start, end, value):
    for last in (b"", start, start + b"\xff"):
        key = start + end
        assert core.encode_entry(last, key, value) == block._encode_entry(last, key, value)


@settings(max_examples=effort.cases(500))
@given(
    st.dictionaries(st.binary(max_size=4), st.binary(max_size=4)),
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), max_size=2),
    st.integers(0, 60),
)
def test_parsing_entries(entries, changes, budget):
    keys = sorted(entries)
    data = bytearray().join(map(block._encode_entry, [b"", *keys], keys, map(entries.get, keys)))
    for at, byte in changes if data else ():
        data[at % len(data)] = byte
    try:
        wanted = block._parse_entries(MemorySource("", data, 7), 7, 7 + len(data), budget)
    except cc.CheckpointError:
        wanted = None
    assert core.parse_entries(exact(data), 7, budget) == wanted


@settings(max_examples=effort.cases(500))
@given(
    st.tuples(*[st.integers(0, 2**31 - 1)] * 2, *[st.integers(-1, 2**63 - 1)] * 2),
    st.integers(0, 2**32 - 1),
    st.integers(0, 40),
    st.binary(max_size=2),
)
def test_splitting_fields(numbers, checksum, size, junk):
    names = ("dtype", "shard_id", "offset", "size")
    entry = cc.proto.BundleEntryProto(**dict(zip(names, numbers, strict=True)), crc32c=checksum)
    entry.shape.dim.add(size=size)
    whole = entry.SerializeToString()
    assert (core.split_fields(whole, _WIRE_TYPES) is None) == (min(numbers) < 0)
    for data in (whole, whole[:size], whole + junk):
        if found := core.split_fields(exact(data), _WIRE_TYPES):
            e = entry.FromString(data)
            shape = e.shape.SerializeToString()
            assert found == (e.dtype, shape, e.shard_id, e.offset, e.size, e.crc32c)
