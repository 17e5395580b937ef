import os
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.containers import table_writer
from ckptcodec.containers.record import Record, Value
from ckptcodec.core import dtypes
from ckptcodec.core.regions import Region, whole_extents
from ckptcodec.formats.v3 import data, writer
from ckptcodec.storage.source import FileSource, MemorySource
from ckptcodec.tensors import decoders
from ckptcodec.tensors.lazy import ArrayTensor
from ckptcodec.tensors.slices import TensorSlice
from ckptcodec.wire import slice_keys, varint
from tests import samples, strategies
from tests.helpers import (
    GOLDEN,
    assert_same,
    contents,
    data_record,
    extents,
    peak_memory,
    write_table,
    write_unchecked,
)

NUMBERS = [dtype for dtype in samples.BUNDLE_DTYPES if dtype != "string"]
WHOLE = extents(None)


@pytest.fixture(params=["v3", "v3-stream"])
def write(request, path):
    def write(*records):
        write_unchecked(path, records, request.param)
        return path

    return write


def decode(start, record, dtype, count):
    decoder = start(Record(MemorySource("record", record), 0, len(record), None), dtype, count)
    out = np.empty(count, dtype.numpy)
    decoder.read_into(out)
    decoder.finish()
    return out


def sized(number, payload):
    return varint.encode(number << 3 | 2) + varint.encode(len(payload)) + payload


@given(strategies.typed_arrays(NUMBERS, st.tuples(st.integers(1, 30))), st.integers(1, 20))
def test_the_direct_path_agrees_with_the_bindings(monkeypatch, typed, chunk):
    monkeypatch.setattr(decoders, "_BYTES_AT_A_TIME", chunk)
    array, dtype = typed[0], dtypes.BY_NAME[typed[1]]
    part = TensorSlice("w", array.shape, Region.whole(array.shape), ArrayTensor(array, dtype))
    record = b"".join(Value.of(data.encode(part, whole_extents(array.ndim))).chunks())

    message = cc.proto.SavedTensorSlices.FromString(record)
    assert message.SerializeToString() == record
    if dtype.kind in ("int", "uint", "bool"):
        assert list(getattr(message.data.data, dtype.field)) == array.astype(object).tolist()
    assert_same(decode(data.direct_decoder, record, dtype, array.size), array)
    assert_same(decode(data.parsed_decoder, record, dtype, array.size), array)


ONE, TWO = struct.pack("<f", 1), struct.pack("<f", 2)
NAME_AND_SLICE = sized(1, b"w") + sized(2, b"\x0a\x00")
BOTH = sized(5, ONE + TWO)


@pytest.mark.parametrize(
    "record",
    [
        sized(2, NAME_AND_SLICE + sized(3, b"\x2d" + ONE + b"\x2d" + TWO)),
        sized(2, NAME_AND_SLICE + sized(3, sized(5, ONE) + sized(5, TWO))),
        sized(2, NAME_AND_SLICE + sized(3, sized(5, ONE)) + sized(3, sized(5, TWO))),
        sized(2, NAME_AND_SLICE + sized(3, sized(5, ONE))) + sized(2, sized(3, sized(5, TWO))),
        sized(2, sized(3, BOTH) + NAME_AND_SLICE),
        sized(2, NAME_AND_SLICE + sized(3, BOTH + sized(99, b"?"))) + sized(98, b"?"),
        sized(2, NAME_AND_SLICE + sized(3, b"\x08\x01" + sized(4, ONE + TWO))),
    ],
    ids=["unpacked", "split", "split tensor", "split record", "reordered", "unknown", "content"],
)
def test_any_legal_layout_of_a_record_is_read(path, record):
    write_table(path, {b"": contents([2], [WHOLE]), slice_keys.encode(b"w", ((0, -1),)): record})
    assert cc.load(path)["w"].tolist() == [1, 2]


def test_a_name_too_long_for_the_direct_path(path, format):
    tensors = {"n" * 5000: samples.GRID}
    assert_same(cc.load(cc.save(path, tensors, format)), tensors)


def test_strings_in_tensor_content(write):
    path = write(contents([2], [WHOLE], type=7), data_record(WHOLE, tensor_content=b"\x01\x02abc"))
    assert cc.load(path)["w"].tolist() == [b"a", b"bc"]


@pytest.mark.parametrize("listed", [WHOLE, extents((0, 2))])
@pytest.mark.parametrize("stored", [WHOLE, extents((0, 2))])
def test_either_spelling_of_a_whole_tensor(write, listed, stored):
    path = write(contents([2], [listed]), data_record(stored, float_val=[1, 2]))
    assert cc.load(path)["w"].tolist() == [1, 2]


def test_a_reference_type_is_its_base_type(write):
    path = write(contents([1], [WHOLE], type=103), data_record(WHOLE, int_val=[-5]))
    assert_same(cc.load(path)["w"], np.array([-5], np.int32))


def test_a_type_from_the_future_is_listed_but_not_read(write):
    with cc.open(write(contents([1], [WHOLE], type=77), data_record(WHOLE))) as checkpoint:
        assert checkpoint.info("w").dtype == "unknown(77)"
        with pytest.raises(cc.UnsupportedError, match="tensor 'w'"):
            checkpoint["w"]


@pytest.mark.parametrize("versions", [{"min_consumer": 2}, {"bad_consumers": [3, 1]}])
def test_a_file_that_rules_us_out_is_refused(write, versions):
    path = write(contents([1], [WHOLE], versions=versions), data_record(WHOLE, float_val=[1]))
    with pytest.raises(cc.UnsupportedError, match="rules out"):
        cc.open(path)


@pytest.mark.parametrize(
    ("second", "message"),
    [((3, 2), r"gap at \[2:3\]"), ((1, 4), r"\[0:2\] and \[1:5\] overlap at \[1:2\]")],
)
def test_a_gap_or_overlap_is_shown_and_the_sound_part_can_be_read(write, second, message):
    slices = [extents((0, 2)), extents(second)]
    records = [data_record(s, float_val=[7] * s["extent"][0]["length"]) for s in slices]
    with cc.open(write(contents([5], slices), *records)) as checkpoint:
        with pytest.raises(cc.CorruptCheckpointError, match=message):
            checkpoint["w"]
        assert checkpoint.read("w", 0) == 7


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([contents([2], [WHOLE])], "record is missing"),
        ([contents([2], [extents((1, 2))])], r"slice \[1:3\] does not fit"),
        ([contents([-1], [WHOLE])], "not fully known"),
        ([contents([2**62] * 254, [])], "larger than any"),
        ([contents([2], [WHOLE]), data_record(WHOLE, float_val=[1])], "4 are stored"),
        ([contents([2], [WHOLE], 3), data_record(WHOLE, int_val=[999])], "fewer values"),
        ([contents([2], [WHOLE], 3), data_record(WHOLE, int_val=[1, 2, 3])], "more values"),
        ([contents([2], [WHOLE], 7), data_record(WHOLE, string_val=[b""])], "1 values"),
        ([contents([1], [WHOLE]), data_record(WHOLE, dtype=3, int_val=[1])], "stored as int32"),
    ],
)
def test_records_at_odds_with_the_contents(write, records, message):
    with pytest.raises(cc.CorruptCheckpointError, match=f"model.ckpt.*tensor 'w'.*{message}"):
        cc.load(write(*records))


@pytest.mark.parametrize("type", [1, 7, 9])
@pytest.mark.parametrize("slices", [[WHOLE], [extents((0, 1)), extents((1, 2**28 - 1))]])
def test_a_claimed_shape_is_not_allocated(write, type, slices):
    records = [data_record(s, float_val=[1], int64_val=[1], string_val=[b"a"]) for s in slices]
    path = write(contents([2**28], slices, type), *records)

    def attempt():
        with pytest.raises(cc.CorruptCheckpointError):
            cc.load(path)

    assert peak_memory(attempt) < 8 << 20


@pytest.mark.parametrize("shape", [[1] * 100, [0, 2**62, 2**62]])
def test_a_shape_beyond_numpy_is_a_limit(write, shape):
    whole = extents(*[None] * len(shape))
    with pytest.raises(cc.LimitExceededError):
        cc.load(write(contents(shape, [whole]), data_record(whole, float_val=[1])))


def test_opening_does_not_read_the_tensors(path, monkeypatch):
    cc.save(path, {"a": np.ones(1 << 20), "b": np.ones(1 << 20, np.int8)})
    sizes, read, read_into = [], FileSource.read, FileSource.read_into

    def counted(self, offset, size):
        sizes.append(size)
        return read(self, offset, size)

    def counted_into(self, offset, buffer):
        sizes.append(len(buffer))
        read_into(self, offset, buffer)

    monkeypatch.setattr(FileSource, "read", counted)
    monkeypatch.setattr(FileSource, "read_into", counted_into)
    with cc.open(path) as checkpoint:
        assert [checkpoint.info(name).nbytes for name in checkpoint] == [8 << 20, 1 << 20]
    assert 0 < sum(sizes) < 400_000  # on Windows one calls the other, so each counts twice


@pytest.mark.parametrize("copy", [True, False])
def test_large_tensors_that_share_a_block(path, monkeypatch, copy):
    monkeypatch.setattr(table_writer, "_BLOCK_SIZE", 1 << 30)
    monkeypatch.setattr(table_writer, "_OWN_BLOCK", 1 << 30)
    tensors = {name: samples.noise("float32", (400_000,), name) for name in "abc"}
    assert_same(cc.load(cc.save(path, tensors), copy=copy), tensors)


@pytest.mark.parametrize("dtype", ["float32", "int8", "string"])
@pytest.mark.parametrize("shape", [(900,), (1, 900), (2, 3, 150)])
def test_a_tensor_too_large_for_a_record_is_split(path, monkeypatch, dtype, shape):
    monkeypatch.setattr(writer, "MAX_RECORD", 500)
    array = samples.noise(dtype, shape)
    cc.save(path, {"w": array})
    sizes = [record.ByteSize() for record in cc.iter_records(path)][1:]
    assert len(sizes) > 1
    assert max(sizes) <= 500
    assert_same(cc.load(path)["w"], array)


def test_one_string_too_large_for_a_record_is_refused(path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_RECORD", 500)
    with pytest.raises(cc.LimitExceededError, match="bundle"):
        cc.save(path, {"w": [b"a", b"b" * 501]})
    assert not any(path.parent.iterdir())


@pytest.mark.parametrize(
    "suffix", ["", "-?????-of-00002", "-?????-of-?????", "-00001-of-00002", "*"]
)
def test_a_shard_set_opens_by_any_of_its_names(suffix):
    with cc.open(f"{GOLDEN}/v3-sharded{suffix}") as checkpoint:
        assert [file[-14:] for file in checkpoint.files] == ["00000-of-00002", "00001-of-00002"]


@pytest.mark.parametrize("suffix", ["", "-?????-of-00003", "-00000-of-00003", "-00001-of-00003"])
def test_a_missing_shard_is_named(path, suffix):
    cc.save(path, samples.JOINED, shards=3)
    path.with_name("model.ckpt-00001-of-00003").unlink()
    with pytest.raises(cc.CheckpointNotFoundError, match=r"missing 1 of 3.*ckpt-00001-of-00003"):
        cc.open(f"{path}{suffix}")


def test_shards_that_disagree_on_a_tensor(path):
    for number, value in enumerate(([1.0], np.int64([1]))):
        os.rename(cc.save(path, {"w": value}), f"{path}-{number:05}-of-00002")
    with pytest.raises(cc.CorruptCheckpointError, match=r"float64 \[1\], and here as int64 \[1\]"):
        cc.open(path)


@pytest.mark.parametrize("slot", ["w/art_0/Adagrad", "w/t_0/Adam_1", "w/dnn/w/part_0/Ftrl"])
def test_the_slot_of_one_part_of_a_variable_is_sound(path, tmp_path, slot):
    halves = [extents((0, 2)), extents((2, 2))]
    listed = contents([4], halves)
    records = [data_record(half, float_val=[1, 2]) for half in halves]
    for name in (slot, "w/other"):
        listed.meta.tensor.add().CopyFrom(contents([4], halves[1:]).meta.tensor[0])
        records.append(data_record(halves[1], float_val=[3, 4]))
        listed.meta.tensor[-1].name = records[-1].data.name = name
    cc.write_records(path, [listed, *records])
    assert cc.verify(path).lost == ["w/other"]
    with cc.open(path) as checkpoint:
        assert checkpoint[slot].tolist() == [0, 0, 3, 4]
        assert checkpoint.read(slot, np.s_[1:3], copy=False).tolist() == [0, 3]
    copied = cc.convert(path, tmp_path / "copy", exclude="w/other")
    assert cc.load(copied.path)[slot].tolist() == [0, 0, 3, 4]
    stripped = cc.convert(copied.path, tmp_path / "stripped", strip_optimizer=True)
    assert list(stripped.written) == ["w"]
