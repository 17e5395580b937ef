"""A data record: the values of one slice, in the TensorProto field that suits their type."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

from ckptcodec import proto
from ckptcodec.containers.record import Record, Value
from ckptcodec.core import dtypes
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Extents, whole_extents
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.formats.common import messages, strings
from ckptcodec.formats.v3 import envelope
from ckptcodec.storage.cursor import Cursor
from ckptcodec.storage.sink import coalesce
from ckptcodec.storage.source import CHUNK, SMALL, MemorySource, written_to
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.decoders import Decoder, MemoryDecoder, RawDecoder, VarintDecoder
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.wire import fields, lists, packed, pieces, varint
from ckptcodec.wire.crc import Bytes
from ckptcodec.wire.fields import Field

if TYPE_CHECKING:
    from ckptcodec.tensors.slices import TensorSlice

_CONTENT = "tensor_content"
_VARINT_FIELDS = {"int_val", "int64_val", "bool_val", "half_val", "uint32_val", "uint64_val"}
_BYTES_AT_A_TIME = 256 << 10


def encode(part: TensorSlice, extents: Extents) -> Value | bytes:
    """The record as TensorFlow writes it: nothing in its TensorProto but the values."""
    name, tensor = part.name.encode(), part.values
    field = tensor.dtype.field
    if tensor.dtype.kind == "bytes":
        strings = _repeated_bytes(tensor, field)
        return strings.framed(name.join(envelope.encode(len(name), extents, None, strings.size)))
    values = _varints(tensor) if field in _VARINT_FIELDS else tensor.raw()
    if isinstance(values, bytes):
        return name.join(envelope.encode(len(name), extents, field, len(values))) + values
    return values.framed(name.join(envelope.encode(len(name), extents, field, values.size)))


def encode_batch(names: list[str], batch: Batch) -> list[bytes]:
    """The same for each tensor of a batch."""
    layouts, stored, sizes = batch.layouts, batch.data, batch.sizes
    if not all(is_raw(layout.dtype) for layout in set(layouts)):
        each = list(map(_as_stored, batch.images(), layouts))
        stored, sizes = memoryview(b"".join(each)), np.array(list(map(len, each)), np.int64)
        envelopes = list(
            map(_envelope_of_whole, lists.encoded_sizes(names), layouts, sizes.tolist())
        )
    else:
        envelopes = lists.map_alike(_envelope_of_whole, lists.encoded_sizes(names), layouts)
    return lists.framed(envelopes, names, (stored, sizes))


def _as_stored(image: bytes, layout: Layout) -> bytes:
    if is_raw(dtype := layout.dtype):
        return image
    return packed.encode(_integers(np.frombuffer(image, dtype.numpy), dtype)).tobytes()


@lru_cache(maxsize=4096)
def _envelope_of_whole(name_size: int, layout: Layout, size: int = 0) -> tuple[bytes, bytes]:
    """``size`` is that of the stored values, unless they are raw."""
    size = size or layout.nbytes
    return envelope.encode(name_size, whole_extents(len(layout.shape)), layout.dtype.field, size)


def is_raw(dtype: DType) -> bool:
    """Whether its values are stored as they lie in memory."""
    return bool(dtype.itemsize) and dtype.field not in _VARINT_FIELDS


def _repeated_bytes(tensor: LazyTensor, field: str) -> Value:
    tag = envelope.tag_of(field)

    def size_of(values: list[bytes]) -> int:
        lengths = np.fromiter(map(len, values), np.uint64)
        return len(tag) * len(values) + packed.encoded_size(lengths) + int(lengths.sum())

    def encoded(values: list[bytes]) -> Iterable[Bytes]:
        if sum(map(len, values)) <= CHUNK:
            return [proto.TensorProto(**{field: values}).SerializeToString()]  # type: ignore[arg-type]
        return coalesce(part for each in values for part in (tag, varint.encode(len(each)), each))

    size = sum(map(size_of, tensor.string_lists()))
    return Value(size, lambda: chain.from_iterable(map(encoded, tensor.string_lists())))


def _integers(array: Array, dtype: DType) -> Array:
    """What is stored as varints."""
    if dtype.kind == "float":
        return array.view(np.uint16)
    return array.astype(np.int8) if dtype.kind == "bool" or dtype.bits < 8 else array


def _varints(tensor: LazyTensor) -> Value | bytes:
    def integers() -> Iterator[Array]:
        return (_integers(array, tensor.dtype) for array in tensor.chunks(packed.best_count()))

    if tensor.size <= packed.best_count():
        return b"".join([packed.encode(array).data for array in integers()])
    size = sum(map(packed.encoded_size, integers()))
    return Value(size, lambda: (packed.encode(array).data for array in integers()))


def decoder(record: Record, dtype: DType, count: int) -> Decoder:
    """Start reading the ``count`` values in a record."""
    return direct_decoder(record, dtype, count) or parsed_decoder(record, dtype, count)


def direct_decoder(record: Record, dtype: DType, count: int) -> Decoder | None:
    """Read values where they lie, if the record is laid out as usual."""
    if dtype.kind == "bytes":
        return _string_decoder(record, dtype, count) if count > 1 and record.size > SMALL else None
    cursor = record.cursor()
    head = cursor.peek(envelope.PEEK)
    if found := envelope.decode(head, record.size):
        for field in (dtype.field, _CONTENT):
            start = envelope.field_to_end(
                head, found.tensor_at, envelope.tag_of(field), record.size
            )
            if start is not None:
                cursor.skip(start)
                return _numbers(cursor, field, dtype, count)
    return None


def _string_decoder(record: Record, dtype: DType, count: int) -> Decoder | None:
    scan, cursor = record._replace(checksum=None).cursor(), record.cursor()
    found, tag = (
        envelope.decode(scan.peek(envelope.PEEK), record.size),
        envelope.tag_numbers()[dtype.field],
    )
    if found is None:
        return None
    scan.skip(found.tensor_at)
    cursor.skip(found.tensor_at)
    return StringDecoder(cursor, tag) if count_fields(scan, tag) == count else None


def parsed_decoder(record: Record, dtype: DType, count: int) -> Decoder:
    """Read any legal record, through the bindings."""
    tensor = _parse(record).data
    stored = dtypes.from_number(tensor.dtype)
    if tensor.dtype and stored is not dtype:
        raise CorruptCheckpointError(f"listed as {dtype.name}, but stored as {stored.name}")
    content = tensor.tensor_content
    if dtype is dtypes.STRING and content:
        return MemoryDecoder(strings.from_tensor_content(content, count), count)
    if dtype.kind == "bytes":
        return MemoryDecoder(list(getattr(tensor, dtype.field)), count)

    field, start = _CONTENT, 0
    if not content:
        field, content = dtype.field, _only_field(tensor, dtype.field)
        start = varint.decode(content, len(envelope.tag_of(field)))[1] if content else 0
    cursor = Cursor(MemorySource(record.source.name, content), start, len(content) - start, None)
    return _numbers(cursor, field, dtype, count)


def identify(record: Record) -> tuple[str, Extents]:
    """Which slice of which tensor a record holds. Reads only its start, where that will do."""
    found = envelope.decode(record.cursor().peek(envelope.PEEK), record.size)
    if found is not None:
        try:
            extents = messages.read_extents(messages.parse(proto.TensorSliceProto, found.slice))
            return found.name.decode(), extents
        except (CorruptCheckpointError, UnicodeDecodeError):
            pass  # the checksum or the bindings will say what is wrong
    parsed = _parse(record)
    return parsed.name, messages.read_extents(parsed.slice)


def starts_with_field(record: Record, field: str) -> bool:
    head = record.cursor().peek(envelope.PEEK)
    found = envelope.decode(head, record.size)
    return found is not None and head.startswith(envelope.tag_of(field), found.tensor_at)


def min_size(dtype: DType, count: int) -> int:
    """The fewest bytes that so many values can take."""
    return count if dtype.field in _VARINT_FIELDS else count * (dtype.itemsize or 1)


def _parse(record: Record) -> proto.SavedSlice:
    message = messages.parse(proto.SavedTensorSlices, record.read())
    if not message.HasField("data"):
        raise CorruptCheckpointError("a record after the table of contents holds no slice")
    return message.data


def _only_field(tensor: proto.TensorProto, field: str) -> bytes:
    """Have the bindings pack one field, however it came, so that no Python loop visits it."""
    tensor.DiscardUnknownFields()
    for other in envelope.tag_numbers().keys() - {field}:
        tensor.ClearField(other)
    return tensor.SerializeToString()


def _numbers(cursor: Cursor, field: str, dtype: DType, count: int) -> Decoder:
    if field in _VARINT_FIELDS:
        return VarintDecoder(cursor, dtype, count)
    return RawDecoder(cursor, dtype, count)


def count_fields(cursor: Cursor, tag: int) -> int | None:
    """How many fields of one tag the bytes are; None if they are anything else."""
    count, left = 0, cursor.remaining
    for _, found, size in _windows(cursor, tag):
        count, left = count + len(found.sizes), left - size
    return None if left else count


class StringDecoder(Decoder):
    """For bytes in which ``count_fields`` has found as many as are wanted."""

    def __init__(self, cursor: Cursor, tag: int) -> None:
        self._cursor, self._windows = cursor, _windows(cursor, tag)
        self._values: list[bytes] = []
        self._at = 0

    def read_into(self, out: Array, threads: int = 1) -> None:
        done = 0
        for values in self._take(out.size):
            out[done : done + len(values)] = values
            done += len(values)

    def skip(self, count: int) -> None:
        for _ in self._take(count):
            pass

    def finish(self) -> None:
        self._cursor.finish()

    def _take(self, count: int) -> Iterator[list[bytes]]:
        while count:
            if self._at == len(self._values):
                if (window := next(self._windows, None)) is None:
                    raise written_to(self._cursor.source.name)
                self._values, self._at = pieces.cut(window[0], *window[1]), 0
            values = self._values[self._at : self._at + count]
            self._at, count = self._at + len(values), count - len(values)
            yield values


def _windows(cursor: Cursor, tag: int) -> Iterator[tuple[bytearray, Field, int]]:
    """Bytes, the whole fields with which they start, and the size of those."""
    data, encoded = bytearray(), varint.encode(tag)
    while cursor.remaining and data[: len(encoded)] == encoded[: len(data)]:
        data += cursor.read(min(cursor.remaining, max(_BYTES_AT_A_TIME, len(data))))
        found, end = fields.split_repeated(data, tag)
        yield data, found, end
        data = data[end:]
