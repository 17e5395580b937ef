"""Frozen graphs, whose weights are the values of their Const nodes. There are no checksums.

    GraphDef = (0x0A | size (varint) | NodeDef)*, and other fields that are passed over

One node at a time is parsed, so a graph of 2 GiB is never held whole.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ckptcodec.core import dtypes, limits
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    add_location,
    warn,
)
from ckptcodec.formats.base import Format
from ckptcodec.formats.common import messages, strings
from ckptcodec.formats.contents import Contents
from ckptcodec.proto import TensorProto
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.decoders import Decoder, MemoryDecoder
from ckptcodec.tensors.stored import DecodedSlice, RawSlice, StoredSlice, StoredTensor
from ckptcodec.wire import varint

if TYPE_CHECKING:
    from ckptcodec.proto.graph_pb2 import NodeDef

_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_START = re.compile(rb"(?s)\x0a%b\x0a%b[!-~]+\x12.[A-Z_]\w" % (_VARINT, _VARINT))  # a name, an op
_HEAD = 1024
_NODE = 0x0A
_HAS_VARINT, _HAS_SIZE = 0, 2  # the only wire types that a GraphDef's fields have
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_READ_AHEAD = 256 << 10


class FrozenGraph(Format):
    name = "frozen-graph"
    is_last_resort = True

    def detect(self, source: Source) -> bool:
        return bool(_START.match(source.read(0, min(_HEAD, source.size))))

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        source = files.open(path)
        tensors: dict[str, StoredTensor] = {}
        implied, variables = limits.ImpliedBytes(source.size), 0
        for offset, data in _nodes(source, on_error):
            name = None
            try:
                node = _parse(data)
                name, variables = node.name, variables + (node.op in _VARIABLES)
                if node.op == "Const":
                    if name in tensors:
                        raise CorruptCheckpointError("two constants have this name")
                    tensors[name] = _list(source, offset, data, node, implied)
            except CheckpointError as error:
                on_error(add_location(error, file=source.name, offset=offset, tensor=name))
        if variables:
            warn(f"{source.name} is not frozen: the values of its variables are in a checkpoint")
        return Contents(tensors)


FORMAT = FrozenGraph()


def _nodes(source: Source, on_error: ErrorHandler) -> Iterator[tuple[int, bytes]]:
    """Each one's offset and bytes, as far as the file makes sense."""
    base, window, at = 0, b"", 0

    def read(start: int, size: int) -> bytes:
        nonlocal base, window
        size = min(size, source.size - start)
        if not base <= start <= base + len(window) - size:  # most nodes are tiny
            base, window = (
                start,
                source.read(start, min(max(size, _READ_AHEAD), source.size - start)),
            )
        return window[start - base : start - base + size]

    while at < source.size:
        head = read(at, 2 * varint.MAX_SIZE)
        try:
            tag, used = varint.decode(head, 0)
            number, used = varint.decode(head, used)
        except CorruptCheckpointError:
            tag, number, used = _NODE, source.size, 0
        size = number if tag & 7 == _HAS_SIZE else 0
        if tag & 7 not in (_HAS_VARINT, _HAS_SIZE) or tag < 8:
            on_error(
                CorruptCheckpointError("this is no field of a graph", file=source.name, offset=at)
            )
            return
        if at + used + size > source.size or not used:
            message = "the file is truncated, and ends within this node"
            on_error(CorruptCheckpointError(message, file=source.name, offset=at, kind="truncated"))
            return
        if tag == _NODE:
            yield at + used, read(at + used, size)
        at += used + size


def _parse(data: bytes) -> NodeDef:
    from ckptcodec.proto.graph_pb2 import NodeDef  # no other format has to wait for it

    return messages.parse(NodeDef, data)


def _tensor_of(node: NodeDef) -> TensorProto:
    for attribute in reversed(node.attr):  # in a map, the last entry for a key counts
        if attribute.key == "value" and attribute.value.HasField("tensor"):
            return attribute.value.tensor
    raise CorruptCheckpointError("this constant has no value")


def _list(
    source: Source, offset: int, data: bytes, node: NodeDef, implied: limits.ImpliedBytes
) -> StoredTensor:
    tensor = _tensor_of(node)
    dtype = dtypes.from_number(tensor.dtype)
    region, content = Region.whole(messages.read_shape(tensor.tensor_shape)), tensor.tensor_content
    part: StoredSlice
    if content and dtype.itemsize:
        if len(content) != region.size * dtype.itemsize:
            raise CorruptCheckpointError(f"its size is not that of {region.size} values")
        part = RawSlice(source, dtype, region, offset + data.index(content), len(content))
    else:
        values = getattr(tensor, dtype.field) if dtype.field else ()
        each = dtype.itemsize or 8 + len(values[-1] if values else b"")
        refusal = implied.excess((region.size - len(values)) * each)
        start = partial(_decoder, source, offset, len(data), dtype, region.size)
        part = DecodedSlice(source.name, region, len(data), start, offset, refusal)
    return StoredTensor(node.name, dtype, region.shape, [part])


def _decoder(source: Source, offset: int, size: int, dtype: DType, count: int) -> Decoder:
    """A short list repeats its last value, and an empty one stands for zeros."""
    dtype.require_known()
    tensor = _tensor_of(_parse(source.read(offset, size)))
    if dtype is dtypes.STRING and tensor.tensor_content:
        return MemoryDecoder(strings.from_tensor_content(tensor.tensor_content, count), count)
    if dtype.kind == "bytes":
        listed = list(getattr(tensor, dtype.field))
        return MemoryDecoder(listed + (listed[-1:] or [b""]) * (count - len(listed)), count)
    values = _numbers(tensor, dtype)
    if values.size <= min(1, count):  # which takes no memory, however often it is repeated
        one = values if values.size else np.zeros(1, dtype.numpy)
        return MemoryDecoder(np.broadcast_to(one, count), count)
    return MemoryDecoder(np.pad(values, (0, max(0, count - values.size)), "edge"), count)


def _numbers(tensor: TensorProto, dtype: DType) -> Array:
    listed = getattr(tensor, dtype.field)
    if dtype.field == "float8_val":
        return np.frombuffer(listed, dtype.numpy)
    if dtype.field == "half_val":  # bit patterns
        return np.array(listed, np.int32).astype(np.uint16).view(dtype.numpy)
    if dtype.field == "int_val":
        return np.array(listed, np.int32).astype(dtype.numpy)
    if dtype.kind == "complex":
        parts = np.array(listed, f"float{dtype.bits // 2}")
        return parts[: parts.size // 2 * 2].view(dtype.numpy)
    return np.array(listed, dtype.numpy)
