"""Frozen graphs, whose weights are the values of their Const nodes. There are no checksums.

    GraphDef = (0x0A | size (varint) | NodeDef)*, and other fields that are passed over

One node at a time is parsed, and a large one without its values. So opening a graph of 2 GiB
takes little memory.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ckptcodec.core import dtypes, limits
from ckptcodec.core.regions import Region
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    add_location,
    warn,
)
from ckptcodec.formats.base import Format
from ckptcodec.formats.common import messages
from ckptcodec.formats.common.constants import values_of
from ckptcodec.formats.common.messages import HAS_SIZE, HAS_VARINT, Field, MessageFile, framed
from ckptcodec.formats.contents import Contents
from ckptcodec.proto import TensorProto
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import SMALL, Source
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.decoders import Decoder, MemoryDecoder
from ckptcodec.tensors.stored import DecodedSlice, RawSlice, StoredTensor

if TYPE_CHECKING:
    from ckptcodec.proto.graph_pb2 import NodeDef

_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_START = re.compile(rb"(?s)\x0a%b\x0a%b[!-~]+\x12.[A-Z_]\w" % (_VARINT, _VARINT))  # a name, an op
_HEAD = 1024
_NODE = 1  # in a GraphDef
_TO_THE_TENSOR = (5, 2, 8)  # the fields NodeDef.attr, its value, and that one's tensor
_TENSOR_CONTENT, _FIRST_VALUES = 4, 4  # in a TensorProto, whose later fields all hold values
_RAW_FIELDS = {"float_val": 5, "double_val": 6, "scomplex_val": 9, "dcomplex_val": 12}
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


class FrozenGraph(Format):
    name = "frozen-graph"
    noun = "a frozen graph"
    is_last_resort = True

    def detect(self, source: Source) -> bool:
        return bool(_START.match(source.read(0, min(_HEAD, source.size))))

    def graph_in(self, source: Source) -> bytes:
        file, parts = MessageFile(source), []
        for field in file.fields(0, source.size):
            if (field.number, field.wire_type) == (_NODE, HAS_SIZE) and field.size > SMALL:
                parts.append(framed(_NODE, _without_values(file, field, _TO_THE_TENSOR, [])))
            else:
                parts.append(file.read(field.start, field.stop))
        return b"".join(parts)

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        source = files.open(path)
        tensors: dict[str, StoredTensor] = {}
        implied, variables = limits.ImpliedBytes(source.size), 0
        file = MessageFile(source)
        for field in _nodes(file, on_error):
            name = None
            try:
                left_out: list[Field] = []
                data = _without_values(file, field, _TO_THE_TENSOR, left_out)
                node = _parse(data)
                name, variables = node.name, variables + (node.op in _VARIABLES)
                if node.op == "Const":
                    if name in tensors:
                        raise CorruptCheckpointError("two constants have this name")
                    tensors[name] = _list(source, field, data, node, left_out, implied)
            except CheckpointError as error:
                offset = field.value_start
                on_error(add_location(error, file=source.name, offset=offset, tensor=name))
        if variables:
            warn(f"{source.name} is not frozen: the values of its variables are in a checkpoint")
        return Contents(tensors)


FORMAT = FrozenGraph()


def _nodes(file: MessageFile, on_error: ErrorHandler) -> Iterator[Field]:
    """As far as the file makes sense."""
    try:
        for field in file.fields(0, file.source.size):
            if field.wire_type not in (HAS_VARINT, HAS_SIZE):  # which a GraphDef does not have
                message = "this is no field of a graph"
                raise CorruptCheckpointError(message, file=file.source.name, offset=field.start)
            if (field.number, field.wire_type) == (_NODE, HAS_SIZE):
                yield field
    except CorruptCheckpointError as error:
        on_error(error)


def _without_values(
    file: MessageFile, message: Field, route: tuple[int, ...], left_out: list[Field]
) -> bytes:
    """A message's bytes. If it is large, the values of the tensor at ``route`` are ``left_out``.

    Of a list of strings, only the last is noted there.
    """
    if message.size <= SMALL:
        return file.read(message.value_start, message.stop)
    kept = bytearray()
    for field in file.fields(message.value_start, message.stop):
        if route and (field.number, field.wire_type) == (route[0], HAS_SIZE):
            kept += framed(field.number, _without_values(file, field, route[1:], left_out))
        elif route or field.number < _FIRST_VALUES:
            kept += file.read(field.start, field.stop)
        else:
            left_out[1:] = [field]
    return bytes(kept)


def _parse(data: bytes) -> NodeDef:
    from ckptcodec.proto.graph_pb2 import NodeDef  # no other format has to wait for it

    return messages.parse(NodeDef, data)


def _tensor_of(node: NodeDef) -> TensorProto:
    for attribute in reversed(node.attr):  # in a map, the last entry for a key counts
        if attribute.key == "value" and attribute.value.HasField("tensor"):
            return attribute.value.tensor
    raise CorruptCheckpointError("this constant has no value")


def _list(
    source: Source,
    field: Field,
    data: bytes,
    node: NodeDef,
    left_out: list[Field],
    implied: limits.ImpliedBytes,
) -> StoredTensor:
    """``data`` is the node in ``field``, less the values that were ``left_out``."""
    tensor, offset = _tensor_of(node), field.value_start
    dtype = dtypes.from_number(tensor.dtype)
    region, content = Region.whole(messages.read_shape(tensor.tensor_shape)), tensor.tensor_content
    nbytes, part = region.size * dtype.itemsize, None
    if len(left_out) == 1 and not content and dtype.itemsize:
        number, wire_type, _, start, stop = left_out[0]
        if number == _TENSOR_CONTENT:
            part = RawSlice(source, dtype, region, start, stop - start)
        elif (number, wire_type, stop - start) == (_RAW_FIELDS.get(dtype.field), HAS_SIZE, nbytes):
            part = RawSlice(source, dtype, region, start, nbytes)
    elif content and dtype.itemsize and len(data) == field.size:
        part = RawSlice(source, dtype, region, offset + data.index(content), len(content))
    if part:
        if part.size != nbytes:
            raise CorruptCheckpointError(f"its size is not that of {region.size} values")
        return StoredTensor(node.name, dtype, region.shape, [part])

    values: Sequence[bytes] = getattr(tensor, dtype.field) if dtype.field else []
    last_size = len(values[-1]) if len(values) and not dtype.itemsize else 0
    last_size = left_out[-1].size if left_out else last_size
    stored = field.size if left_out else len(values)  # at most: a value takes a byte or more
    refusal = implied.excess((region.size - stored) * (dtype.itemsize or 8 + last_size))
    decoder = partial(_decoder, source, offset, field.size, region.size)
    decoded = DecodedSlice(source.name, region, field.size, decoder, offset, refusal)
    return StoredTensor(node.name, dtype, region.shape, [decoded])


def _decoder(source: Source, offset: int, size: int, count: int) -> Decoder:
    return MemoryDecoder(values_of(_tensor_of(_parse(source.read(offset, size))), count), count)
