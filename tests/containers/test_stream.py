import gzip
import io
import struct

import pytest

import ckptcodec as cc
from ckptcodec.containers import stream
from ckptcodec.containers.record import Value
from ckptcodec.storage.pipe import Pipe
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import MemorySource
from ckptcodec.wire import crc
from tests.helpers import GOLDEN, peak_memory


def receive(data):
    pipe = stream.unwrap(Pipe.from_file(io.BytesIO(data)))
    return [bytes(record.read()) for record in stream.receive(pipe)]


def walk(data):
    return [bytes(record.read()) for record in stream.walk(MemorySource("stream", data))]


def frame(payloads):
    file = io.BytesIO()
    for payload in payloads:
        stream.write(Sink(file), Value.of(payload))
    return file.getvalue()


@pytest.mark.parametrize("read", [receive, walk])
def test_framing_is_tensorflows(read):
    data = (GOLDEN / "stream").read_bytes()
    assert frame(read(data)) == data


def test_gzip_members_in_a_row_are_one_stream():
    payloads = [b"one", bytes(5_000_000), b"three"]
    data = frame(payloads)
    assert receive(gzip.compress(data[:20]) + gzip.compress(data[20:]) + bytes(9)) == payloads


def test_gzip_without_its_trailer_is_an_error():
    with pytest.raises(cc.CorruptCheckpointError, match="cut short"):
        receive(gzip.compress(frame([b"one"]))[:-4])


@pytest.mark.parametrize("read", [receive, walk])
@pytest.mark.parametrize("claim", [1 << 30, 1 << 60])
def test_a_claimed_size_is_not_allocated(read, claim):
    size = struct.pack("<Q", claim)

    def attempt():
        with pytest.raises(cc.CorruptCheckpointError, match="bytes should be here"):
            read(size + crc.packed(crc.extend(size, 0)) + b"short")

    assert peak_memory(attempt) < 1 << 20
