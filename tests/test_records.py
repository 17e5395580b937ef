import io
import os
import threading

import pytest

import ckptcodec as cc
from tests import samples
from tests.helpers import (
    GOLDEN,
    assert_same,
    contents,
    data_record,
    extents,
    needs_posix,
    snapshot,
    write_unchecked,
)

CONTENTS = contents([1], [extents(None)])
DATA = data_record(extents(None), float_val=[1])


def test_records_in_any_order_make_the_same_table(path):
    first, *rest = cc.iter_records(GOLDEN / "v3-slices")
    assert [tensor.name for tensor in first.meta.tensor] == ["grid", "ids", "words"]
    cc.write_records(path, [first, *reversed(rest)])
    assert path.read_bytes() == (GOLDEN / "v3-slices").read_bytes()


@pytest.mark.parametrize("name", ["m", "m.tfrecord", "m.tfrecord.gz"])
def test_a_shard_set_reads_as_one_file(tmp_path, name):
    cc.write_records(tmp_path / name, cc.iter_records(GOLDEN / "v3-sharded"))
    assert_same(cc.load(tmp_path / name), samples.JOINED)


def test_a_binary_file_can_be_the_target():
    file = io.BytesIO()
    cc.write_records(file, cc.iter_records(GOLDEN / "stream-gzip"), "v3-stream")
    assert file.getvalue() == (GOLDEN / "stream").read_bytes()


@needs_posix("named pipes in folders")
@pytest.mark.parametrize("name", ["stream", "stream-gzip", "stream-zlib", "v3-dtypes"])
@pytest.mark.parametrize("read", [lambda source: list(cc.iter_records(source)), cc.load])
def test_a_named_pipe_is_read(path, name, read):
    os.mkfifo(path)
    feeder = threading.Thread(target=path.write_bytes, args=[(GOLDEN / name).read_bytes()])
    feeder.start()
    assert str(read(path)) == str(read(GOLDEN / name))
    feeder.join()


@pytest.mark.parametrize("buffering", [0, -1])
def test_a_record_is_yielded_before_the_pipe_closes(buffering):
    reading, writing = os.pipe()
    with open(reading, "rb", buffering) as source, open(writing, "wb", 0) as target:
        cc.write_records(target, [CONTENTS, DATA], "v3-stream")
        records = cc.iter_records(source)
        assert [next(records), next(records)] == [CONTENTS, DATA]


def test_a_stream_cut_short_yields_what_is_whole_and_then_fails():
    records = cc.iter_records(io.BytesIO((GOLDEN / "stream").read_bytes()[:-5]))
    assert next(records).HasField("meta")
    with pytest.raises(cc.CorruptCheckpointError, match="stream ends"):
        list(records)


def test_what_has_no_records_is_refused(path):
    with pytest.raises(cc.UnsupportedError, match="bundle"):
        next(cc.iter_records(GOLDEN / "bundle-slices"))
    with pytest.raises(cc.UnsupportedError, match="bundle"):
        cc.write_records(path, [CONTENTS], "bundle")
    with pytest.raises(cc.UnknownFormatError, match="empty"):
        next(cc.iter_records(io.BytesIO()))
    with pytest.raises(ValueError, match="binary mode"):
        next(cc.iter_records(io.StringIO("text")))


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "first record"),
        ([DATA], "first record"),
        ([CONTENTS, CONTENTS], "record 1 has no `data`"),
        ([CONTENTS, DATA, DATA], "comes twice"),
    ],
)
def test_records_out_of_place_write_nothing(path, records, message):
    with pytest.raises(ValueError, match=message):
        cc.write_records(path, records)
    assert not any(path.parent.iterdir())


def test_a_stream_cut_between_records_is_noticed(path):
    write_unchecked(path, [CONTENTS], "v3-stream")
    with pytest.raises(cc.CorruptCheckpointError, match="1 of its listed slices"):
        list(cc.iter_records(path))


def test_a_shard_pattern_is_refused_since_records_make_one_file(path):
    pattern = cc.save(path, {"w": 1}, shards=2)
    before = snapshot(path.parent)
    with pytest.raises(ValueError, match="one file"):
        cc.write_records(pattern, [CONTENTS, DATA])
    assert snapshot(path.parent) == before


@pytest.mark.parametrize("format", ["v3", "v3-stream"])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no record has it"),
        ([data_record(extents((0, 2)), float_val=[1])], "needs 2 values"),
        ([data_record(extents((0, 2)), int_val=[1, 2])], "in `float_val`"),
        ([data_record(extents((0, 1)), float_val=[1])], "not in the table of contents"),
        ([data_record(extents(None), float_val=[1, 2])] * 2, "comes twice"),
    ],
)
def test_records_that_do_not_match_their_contents_are_refused(path, format, data, message):
    cc.save(path, {"old": 1}, format)
    with pytest.raises(ValueError, match=message):
        cc.write_records(path, [contents([2], [extents(None)]), *data])
    assert list(cc.load(path)) == ["old"]
