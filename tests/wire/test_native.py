"""The C module does just what NumPy and Python do. `make test-sanitized` runs these under ASan."""

import itertools
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ckptcodec as cc
from ckptcodec.containers import block
from ckptcodec.core.columns import column
from ckptcodec.formats.bundle.index import TAGS
from ckptcodec.storage.source import MemorySource
from ckptcodec.wire import crc, fields, lists, packed, packed_numpy, pieces, small_arrays
from tests import effort
from tests.helpers import exact, with_and_without_c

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


damage = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=2)
places = st.integers(-2, 120) | st.sampled_from([2**63 - 1, -(2**63)])
pytestmark = pytest.mark.usefixtures("each_variant_of_the_c")


def damaged(data, changes):
    data = bytearray(data)
    for at, byte in changes if data else ():
        data[at % len(data)] = byte
    return bytes(data)


def assert_twins_agree(job):
    in_c, in_python = with_and_without_c(job)
    assert in_c == in_python
    return in_c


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


@given(
    st.dictionaries(st.binary(max_size=4).map(lambda key: key * 40), st.binary(max_size=200)),
    st.integers(0, 3),
    st.integers(1, 4),
    st.integers(0, 900),
)
def test_encoding_a_block(entries, first, interval, limit):
    keys = sorted(entries)
    values, first = [entries[key] for key in keys], min(first, len(keys))
    assert_twins_agree(lambda: block.encode(keys, values, first, interval, limit))


@settings(max_examples=effort.cases(500))
@given(st.dictionaries(st.binary(max_size=4), st.binary(max_size=4)), damage, st.integers(0, 60))
def test_parsing_entries(entries, changes, budget):
    keys = sorted(entries)
    encoded, _ = block.encode(keys, [entries[key] for key in keys], 0, 1000, 1 << 20)
    data = damaged(encoded[:-8], changes)
    try:
        wanted = block._parse_entries(MemorySource("", data, 7), 7, 7 + len(data), budget)
    except cc.CheckpointError:
        wanted = None
    found = core.parse_entries(exact(data), 7, budget)
    assert (found and (found[0], column(found[1]), column(found[2]))) == wanted


entries = st.builds(
    cc.proto.BundleEntryProto,
    dtype=st.integers(0, 2**31 - 1),
    shape=st.builds(dict, dim=st.lists(st.builds(dict, size=st.integers(0, 999)), max_size=2)),
    shard_id=st.integers(0, 2**31 - 1),
    offset=st.integers(-1, 2**63 - 1),
    size=st.integers(-1, 2**63 - 1),
    crc32c=st.integers(0, 2**32 - 1),
)


@settings(max_examples=effort.cases(500))
@given(st.lists(entries, max_size=4), damage, st.lists(st.tuples(places, places), max_size=2))
def test_splitting_fields(messages, changes, strays):
    encoded = [message.SerializeToString() for message in messages]
    data, sizes = damaged(b"".join(encoded), changes), list(map(len, encoded))
    spans = [*zip(itertools.accumulate(sizes, initial=0), sizes, strict=False), *strays]
    offsets, sizes = column([at for at, _ in spans]), column([size for _, size in spans])
    found, irregular = assert_twins_agree(
        lambda: fields.split(exact(data).data, offsets, sizes, TAGS)
    )
    if not changes:
        negative = [
            i for i, message in enumerate(messages) if min(message.offset, message.size) < 0
        ]
        assert [i for i in irregular if i < len(messages)] == negative
    for i in set(range(len(messages))).difference(irregular) if not changes else ():
        e, (start, size) = messages[i], (each[i] for each in found[1])
        numbers = [field.values[i] for field in (found[0], *found[2:])]
        assert numbers == [e.dtype, e.shard_id, e.offset, e.size, e.crc32c]
        assert data[start : start + size] == e.shape.SerializeToString()


@given(st.lists(st.binary(max_size=200)), damage, st.integers(0, 500))
def test_splitting_a_repeated_field(values, changes, cut):
    whole = cc.proto.TensorProto(string_val=values).SerializeToString()
    found, end = assert_twins_agree(lambda: fields.split_repeated(exact(whole).data, 0x42))
    assert (pieces.cut(whole, *found), end) == (values, len(whole))
    assert_twins_agree(
        lambda: fields.split_repeated(exact(damaged(whole, changes)[:cut]).data, 0x42)
    )


@given(st.lists(entries.filter(lambda entry: min(entry.offset, entry.size) >= 0), max_size=4))
def test_joining_fields(messages):
    heads = [type(e)(dtype=e.dtype, shape=e.shape).SerializeToString() for e in messages]
    names = ("shard_id", "offset", "size", "crc32c")
    table = [np.int64([getattr(e, name) for e in messages]) for name in names]
    found = assert_twins_agree(lambda: fields.join(heads, TAGS[2:], table))
    assert found == [message.SerializeToString() for message in messages]


@given(st.binary(max_size=300), st.lists(st.tuples(places, places, places, st.booleans())))
def test_gathering_pieces(data, rows):
    offsets, sizes, starts, is_spoilt = np.int64(rows).reshape(-1, 4).T.copy()
    sums = [crc.mask(crc.extend(data[at : at + size], 0)) for at, size, _, _ in rows]

    def gather(expected):
        out = np.zeros(200, np.uint8)
        is_done = pieces.gather(exact(data).data, offsets, sizes, out.data, starts, expected)
        return is_done.tolist(), out.tobytes()

    fits = [min(a, n, b) >= 0 and a + n <= len(data) and b + n <= 200 for a, n, b, _ in rows]
    assert assert_twins_agree(lambda: gather(None))[0] == fits
    is_done, _ = assert_twins_agree(lambda: gather(np.int64(sums) ^ is_spoilt))
    assert is_done == [fit and not row[3] for fit, row in zip(fits, rows, strict=True)]


@given(st.lists(st.tuples(st.binary(max_size=2), st.binary(max_size=9))), st.booleans())
def test_surveying_entries(entries, is_sorted):
    entries = sorted(dict(entries).items()) if is_sorted else entries
    keys, values = [key for key, _ in entries], [value for _, value in entries]
    size, _, ascending = assert_twins_agree(lambda: block.survey(keys, values))
    assert size == len(b"".join(values))
    assert (ascending == len(keys)) == (keys == sorted(set(keys)))


@given(st.lists(st.tuples(st.integers(-1, 2), places, places)))
def test_the_ends_of_files(rows):
    table = [column([row[i] for row in rows]) for i in range(3)]
    assert_twins_agree(lambda: pieces.ends(*table))
    total = assert_twins_agree(lambda: round(pieces.total(table[2]), -6))
    assert total == pytest.approx(sum(max(0, row[2]) for row in rows), abs=1e6)


@given(st.lists(st.tuples(st.text(max_size=5), st.binary(max_size=40), st.booleans())), damage)
def test_framing_and_unframing(rows, changes):
    names, values = [row[0] for row in rows], [row[1] for row in rows]
    data, sizes = exact(b"".join(values)).data, np.int64(list(map(len, values)))
    frames = [(b"<", b">")] * len(rows)
    records = assert_twins_agree(lambda: lists.framed(frames, names, (data, sizes)))
    assert records == [b"<%b>%b" % (name.encode(), value) for name, value, _ in rows]
    heads = assert_twins_agree(lambda: lists.framed(frames, names))
    assert [len(head) - 2 for head in heads] == list(lists.encoded_sizes(names))

    def unframe(stored):
        out, lengths = exact(bytes(len(data))).data, np.int64(list(map(len, records)))
        places = column(pieces.starts_of(lengths).tolist()), column(lengths.tolist())
        known = [(b"<", b">") if is_known else None for *_, is_known in rows]
        tails = out, pieces.starts_of(sizes), sizes
        return lists.unframe(known, names, (exact(stored).data, *places), tails).tolist(), bytes(
            out
        )

    is_done, out = assert_twins_agree(lambda: unframe(b"".join(records)))
    assert is_done == [is_known for *_, is_known in rows]
    assert out == b"".join(v if is_known else bytes(len(v)) for _, v, is_known in rows)
    assert_twins_agree(lambda: unframe(damaged(b"".join(records), changes)[:-1]))


@given(st.lists(st.tuples(st.text(max_size=5), st.binary(max_size=9))), damage)
def test_splitting_names(rows, changes):
    messages = [b"\n%c%b%b" % (len(name.encode()), name.encode(), rest) for name, rest in rows]
    sizes = np.int64(list(map(len, messages)))
    places = fields.Field(column(pieces.starts_of(sizes).tolist()), column(sizes.tolist()))

    def split(data):
        return assert_twins_agree(lambda: fields.split_names(exact(data).data, places, 10))

    wanted = [r if r[0].isascii() else (None, m) for r, m in zip(rows, messages, strict=True)]
    assert list(zip(*split(b"".join(messages)), strict=True)) == wanted
    split(damaged(b"".join(messages), changes))


@pytest.mark.skipif(not hasattr(core, "read_arrays"), reason="Windows has no pread")
@given(
    st.lists(st.tuples(places, st.integers(0, 40), st.booleans())),
    st.sampled_from([1, 30, 1 << 20]),
    st.booleans(),
)
def test_reading_arrays_from_a_file(rows, read_size, has_helper):
    data = bytes(range(100))
    wanted = [data[at : at + n] if 0 <= at <= len(data) - n else None for at, n, _ in rows]
    sums = np.int64([crc.mask(crc.extend(each or b"", 0)) for each in wanted])
    kinds, offsets = [((n,), np.dtype("u1")) for _, n, _ in rows], np.int64([r[0] for r in rows])
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        arguments = file.fileno(), offsets, sums ^ np.int64([r[2] for r in rows]), read_size
        arrays, is_read = small_arrays.read(kinds, *arguments, 1 + has_helper)
    assert is_read.tolist() == [each is not None for each in arrays]
    for array, image, (_, size, is_spoilt) in zip(arrays, wanted, rows, strict=True):
        if size:
            is_readable = size <= read_size and not is_spoilt
            assert (None if array is None else array.tobytes()) == (image if is_readable else None)


@pytest.mark.skipif(not hasattr(core, "read_records"), reason="Windows has no pread")
@given(
    st.dictionaries(st.text("ab\N{SNOWMAN}", max_size=3), st.binary(min_size=1, max_size=9)),
    st.sets(st.text("ab\N{SNOWMAN}", max_size=3)),
    damage,
    st.booleans(),
    st.tuples(*[st.sampled_from([None, None, b"", b"\0a\0", b"\0b\0", b"\1"])] * 2),
    st.sampled_from([256, 256, 0]),
)
def test_reading_records_from_a_block(stored, wanted, changes, verify, bounds, key_growth):
    keys, names = sorted(b"\0%b\0" % name.encode() for name in stored), sorted(wanted)
    values = [b"<%b>%b" % (key[1:-1], stored[key[1:-1].decode()]) for key in keys]
    sound = block.encode(keys, values, 0, 2, 1 << 20)[0] + b"\0"
    sound += crc.packed(crc.extend(sound, 0))
    data = damaged(sound, changes)
    kinds = [((len(stored.get(name, b"?")),), np.dtype("u1")) for name in names]
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        frames = [(b"\0", b"\0", b"<", b">")] * len(names)
        blocks = [small_arrays.Place(len(names), 0, len(data) - 5, -1, bounds)]
        given = kinds, file.fileno(), frames, names, blocks, key_growth
        arrays, _ = small_arrays.read_records(*given, verify, 2)
    found = [None if each is None else each.tobytes() for each in arrays]
    low, high = bounds
    is_within = all((low is None or low < key) and (high is None or key <= high) for key in keys)
    if data == sound:
        assert found == [stored.get(name) if is_within and key_growth else None for name in names]
    else:
        assert all(each is None or (not verify and each in data) for each in found)


@pytest.mark.parametrize("every", [50, 5000])
def test_a_v3_table_is_read_about_once(tmp_path, every):
    arrays = {f"t{i:04}": np.full(256, i, "f4" if i % every else "i8") for i in range(5000)}
    cc.save(path := tmp_path / "m", arrays, "v3", durable=False)
    with cc.profile(max_operations=10_000) as profile:
        cc.load(path)
    read = sum(sum(each.context.input_sizes) for each in profile.operations)
    assert 0.9 < read / path.stat().st_size < 1.25
    assert profile.metrics.cache_hit_ratio > 0.9


@pytest.mark.parametrize("format", ["bundle", "v3"])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_load_of_many_parts_is_the_same_without_the_c(tmp_path, threads, format):
    arrays = {f"t{i:04}": np.full(i % 900, i, "f8" if i % 1000 else "i4") for i in range(1500)}
    cc.save(tmp_path / "b", arrays, format, durable=False)

    def load():
        loaded = cc.load(tmp_path / "b", threads=threads)
        assert all(each.flags.owndata and each.flags.writeable for each in loaded.values())
        return {name: each.tobytes() for name, each in loaded.items()}

    assert assert_twins_agree(load) == {name: each.tobytes() for name, each in arrays.items()}


@given(st.lists(st.binary(max_size=100)))
def test_cutting_and_summing_pieces(values):
    data, sizes = exact(b"".join(values)).data, np.int64(list(map(len, values)))
    starts = pieces.starts_of(sizes)
    assert assert_twins_agree(lambda: pieces.cut(data, starts, sizes)) == values
    sums = assert_twins_agree(lambda: pieces.checksums(data, starts, sizes).tolist())
    assert sums == [crc.mask(crc.extend(value, 0)) for value in values]


@given(st.lists(st.tuples(st.sampled_from([None, "a", (), 7]), st.integers(0, 2000)), max_size=99))
def test_mapping_over_items_that_repeat(rows):
    by_column = [[row[i] for row in rows] for i in range(2)]
    assert assert_twins_agree(lambda: lists.map_alike(lambda *row: row, *by_column)) == rows


def test_a_mapped_function_may_fail_or_empty_its_list():
    items = list(range(1000, 1100))
    assert core.map_alike(lambda item: items.clear() or item, items) == list(range(1000, 1100))
    with pytest.raises(ZeroDivisionError):
        core.map_alike(lambda item: 1 / item, [1, 1, 0])


@given(st.lists(st.binary() | st.text().map(str.encode)))
def test_decoding_keys(keys):
    names = assert_twins_agree(lambda: lists.decode_all(keys))
    assert [name.encode(errors="surrogateescape") for name in names] == keys


small = npst.arrays(
    st.sampled_from(["?", "u1", "f2", "i8", "c8"]), npst.array_shapes(min_dims=0, max_side=2)
)


@given(st.lists(small, max_size=20))
def test_copying_and_making_arrays(values):
    sizes, data = np.int64([v.nbytes for v in values]), b"".join(v.tobytes() for v in values)

    def there_and_back():
        out, kinds = exact(bytes(len(data))).data, small_arrays.map_kinds(kind_of, values)
        assert small_arrays.copy_into(out, values, sizes)
        made = small_arrays.make(kinds, out)
        assert all(each.flags.owndata and each.flags.writeable for each in made)
        return bytes(out), [(*kind_of(each), each.tobytes()) for each in made]

    assert assert_twins_agree(there_and_back) == (
        data,
        [(*kind_of(v), v.tobytes()) for v in values],
    )


def kind_of(array):
    return array.shape, array.dtype


@pytest.mark.parametrize(
    ("value", "room"),
    [
        (np.zeros(8, "u1"), 7),
        (np.zeros(9, "u1"), 99),
        (np.zeros(16, "u1")[::2], 99),
        (np.array([None]), 99),
        (np.ma.zeros(1), 99),
        (bytes(8), 99),
    ],
)
def test_only_plain_arrays_of_the_right_size_are_copied(value, room):
    out = exact(bytes(room)).data
    assert not assert_twins_agree(lambda: small_arrays.copy_into(out, [value], np.int64([8])))


ONE, TWO, FLOATS = np.int64([4]), np.int64([4, 4]), np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("cut", (bytes(7), ONE, ONE)),
        ("cut", (bytes(99), ONE, TWO)),
        ("framed", ([(b"", b"")], [""], bytes(3), ONE)),
        ("framed", ([(b"", b"")], [""], bytes(99), -ONE)),
        ("framed", ([(b"", b"")], [""], bytes(99), TWO)),
        ("framed", ([(b"", b"")], [""], bytes(99))),
        ("framed", ([(b"",)], [""])),
        ("framed", ([], [""])),
        ("unframe", ([], [], bytes(9), ONE, ONE, bytearray(9), ONE, ONE)),
        ("unframe", ([None], [""], bytes(9), ONE, ONE, bytearray(9), ONE, TWO)),
        ("split_names", (bytes(7), ONE, ONE, 10)),
        ("map_alike", (max, [1, 2], [1])),
        ("make_arrays", ([((2,), FLOATS.dtype)] * 2, bytes(15))),
        ("make_arrays", ([((-1,), FLOATS.dtype)], bytes(99))),
        ("make_arrays", ([((2**62, 4), FLOATS.dtype)], bytes(99))),
        ("make_arrays", ([((1,) * 33, FLOATS.dtype)], bytes(99))),
        ("make_arrays", ([((1,), np.dtype(object))], bytes(99))),
        ("make_arrays", ([((1,), np.dtype("S"))], bytes(99))),
        ("make_arrays", ([((1,), "f4")], bytes(99))),
        ("checksums", (bytes(7), ONE, ONE)),
        ("checksums", (bytes(99), -ONE, ONE)),
        ("gather", (bytes(99), ONE, ONE, bytearray(99), TWO)),
        ("gather", (bytes(99), ONE, ONE, bytearray(99), ONE, TWO)),
        ("split_fields", (bytes(99), ONE, TWO, ONE)),
        ("split_fields", (bytes(99), ONE, ONE, np.ones(9, np.int64))),
        ("join_fields", ([b""], TWO, ONE)),
        ("encode_block", ([b"a"], [b""], 0, 0, 9)),
        ("encode_block", ([b"a"], [], 0, 1, 9)),
        ("cast", (FLOATS, 2, bytearray(6), 0)),
        ("cast", (FLOATS, 3, bytearray(4), 0)),
        ("summaries", (FLOATS, 2, TWO, 0)),
        ("summaries", (FLOATS, 2, -ONE, 0)),
        ("summaries", (FLOATS, 4, ONE, 0)),
        ("summaries", (FLOATS, 2, ONE, 2000)),
        ("distances", (FLOATS, 2, FLOATS[:3], 2, ONE, 0, 0, 0)),
        ("distances", (FLOATS, 2, np.zeros(4), 3, ONE, 0, 0, 0)),
    ],
)
def test_arguments_that_do_not_fit_together_are_refused(function, arguments):
    with pytest.raises((ValueError, IndexError)):
        getattr(core, function)(*arguments)
