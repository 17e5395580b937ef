import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.containers import snappy, table, table_writer
from ckptcodec.containers.record import Value
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import MemorySource
from tests.samples import noise

keys = st.lists(st.sampled_from(b"\x00ab\xff"), max_size=5).map(bytes)


def build(entries, compress=False):
    file = io.BytesIO()
    writer = table_writer.TableWriter(Sink(file), compress=compress)
    for key in sorted(entries):
        writer.add(key, Value.of(entries[key]))
    writer.finish()
    return file.getvalue()


def read(data, **options):
    return table.Table(MemorySource("table", data), **options)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("small_block", [0, 1 << 20], ids=["left in the file", "read whole"])
@given(st.dictionaries(keys, st.binary(max_size=40).map(lambda value: value * 4)), keys)
def test_a_table_behaves_like_a_sorted_map(monkeypatch, compress, small_block, entries, probe):
    monkeypatch.setattr(table_writer, "_BLOCK_SIZE", 64)
    monkeypatch.setattr(table_writer, "_OWN_BLOCK", 128)
    monkeypatch.setattr(table, "_SMALL_BLOCK", small_block)
    found = read(build(entries, compress))
    assert [(key, bytes(record.read())) for key, record in found] == sorted(entries.items())
    for key in [*entries, probe]:
        record = found.find(key)
        assert (record and bytes(record.read())) == entries.get(key)


def test_keys_and_values_longer_than_the_read_window():
    entries = {b"k" * 9000: b"v" * 9000, b"k" * 9000 + b"l" * 5000: b"w"}
    assert {key: record.read() for key, record in read(build(entries))} == entries


def test_snappy_is_kept_only_where_it_saves_an_eighth():
    random = {b"a": noise("uint8", (600_000,)).tobytes()}
    assert build(random, compress=True) == build(random)
    assert len(build({b"a": bytes(600_000)}, compress=True)) < 60_000


def test_a_snappy_block_cannot_claim_more_than_it_could_hold():
    with pytest.raises(cc.CorruptCheckpointError, match="claims to hold 4294967295"):
        snappy.decompress(b"\xff\xff\xff\xff\x0f\x00a")


def test_damage_to_one_block_spares_the_others():
    entries = {key: key * 2_000_000 for key in (b"a", b"b", b"c")}
    data = bytearray(build(entries))
    data[3_000_000] ^= 1
    found = read(data)
    assert (found.find(b"a").read(), found.find(b"c").read()) == (entries[b"a"], entries[b"c"])
    with pytest.raises(cc.CorruptCheckpointError, match="checksum"):
        found.find(b"b").read()
    assert read(data, verify=False).find(b"b").read() != entries[b"b"]


def test_a_footer_cannot_point_beyond_the_file():
    data = build({b"a": b"b"})
    footer = b"\x00\x00\x00" + b"\xff" * 8 + b"\x01"
    with pytest.raises(cc.CorruptCheckpointError, match="the file ends at"):
        read(data[:-48] + struct.pack("40s", footer) + data[-8:])


def test_keys_out_of_order_are_refused():
    writer = table_writer.TableWriter(Sink(io.BytesIO()))
    writer.add(b"b", Value.of(b""))
    with pytest.raises(ValueError, match="ascend"):
        writer.add(b"a", Value.of(b""))
