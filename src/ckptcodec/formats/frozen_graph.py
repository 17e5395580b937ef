"""Frozen graphs, whose weights are the values of their Const nodes. There are no checksums.

    GraphDef = (0x0A | size (varint) | NodeDef)*, and other fields that are passed over

A saved_model.pb counts too if it has no variables. Its GraphDef lies two fields deep.

One node at a time is parsed, and a large one without its values. So opening a graph of 2 GiB
takes little memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from ckptcodec import proto
from ckptcodec.containers.record import Value
from ckptcodec.core import dtypes, limits, patterns
from ckptcodec.core.regions import Region
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnsupportedError,
    add_location,
    raise_error,
    warn,
)
from ckptcodec.formats.base import Format, FormatWriter
from ckptcodec.formats.common import messages
from ckptcodec.formats.common.constants import values_of
from ckptcodec.formats.common.messages import (
    HAS_SIZE,
    HAS_VARINT,
    Field,
    MessageFile,
    framed,
    header,
)
from ckptcodec.formats.common.rewriting import Edit, Rewriter, edited
from ckptcodec.formats.contents import Contents
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import SMALL, Source
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors import reader
from ckptcodec.tensors.decoders import Decoder, MemoryDecoder
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.stored import DecodedSlice, RawSlice, StoredTensor

if TYPE_CHECKING:
    from ckptcodec.proto.graph_pb2 import NodeDef

_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# A node's name and its op.
_START = patterns.lazy(rb"(?s)\x0a%b\x0a%b[!-~]+\x12.[A-Z_]\w" % (_VARINT, _VARINT))
_HEAD = 1024
_READ_WHOLE = 16 << 20  # up to this size, leaving out the values would only take time
_OF_A_SAVED_MODEL = b"\x08\x01\x12"  # its schema's version, and its first MetaGraphDef
_TO_THE_GRAPH = (2, 2)  # the fields SavedModel.meta_graphs and MetaGraphDef.graph_def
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
        head = source.read(0, min(_HEAD, source.size))
        return bool(_START.match(head)) or (
            head.startswith(_OF_A_SAVED_MODEL) and _is_frozen(source)
        )

    def suffixes_of(self, source: Source) -> tuple[str, ...]:
        return (".pb",)

    def rewriter(self, template: StorePath) -> FormatWriter:
        return _Rewriter(template)

    def graph_in(self, source: Source) -> bytes:
        file, parts = MessageFile(source), []
        if source.size <= _READ_WHOLE:
            return file.read(*_span(file))
        for field in file.fields(*_span(file)):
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


class _Rewriter(Rewriter):
    def rewrite(self, sink: Sink, source: Source, tensors: Mapping[str, LazyTensor]) -> None:
        file = MessageFile(source)
        if (
            _frames(file)
            and sum(f.number == _TO_THE_GRAPH[0] for f in file.fields(0, source.size)) > 1
        ):
            message = "each of this SavedModel's tag sets has its own copy of the weights"
            raise UnsupportedError(f"{message}, and only the first is read", file=source.name)
        edits = [
            edit for field in _nodes(file, raise_error) if (edit := _edit(file, field, tensors))
        ]
        for field in reversed(_frames(file)):  # each has another size now
            inner = edited(source, edits, field.value_start, field.stop)
            edits = [Edit(field.start, field.stop, inner.framed(header(field.number, inner.size)))]
        for chunk in edited(source, edits).chunks():
            sink.write(chunk)


def _edit(file: MessageFile, field: Field, tensors: Mapping[str, LazyTensor]) -> Edit | None:
    """Large values go where the old ones lie. Any other node is encoded anew, if it changes."""
    left_out: list[Field] = []
    node = _parse(data := _without_values(file, field, _TO_THE_TENSOR, left_out))
    if node.op != "Const":
        return None
    new, implied = tensors[node.name], limits.ImpliedBytes(file.source.size)
    old = _list(file.source, field, data, node, left_out, implied)
    if left_out and isinstance(part := old.slices[0], RawSlice):
        return Edit(part.offset, part.offset + part.size, Value.of(new.raw()))
    before, after = reader.read(old, ..., copy=True, threads=1), new.read_all()
    if (
        before.tobytes() == after.tobytes()
        if new.dtype.itemsize
        else before.tolist() == after.tolist()
    ):
        return None
    tensor = _tensor_of(node := _parse(file.read(field.value_start, field.stop)))
    for each, _ in tensor.ListFields():
        if each.number >= _FIRST_VALUES:
            tensor.ClearField(each.name)
    if new.dtype.itemsize:
        tensor.tensor_content = b"".join(Value.of(new.raw()).chunks())
    else:
        tensor.string_val.extend(after.reshape(-1))
    return Edit(field.start, field.stop, Value.of(framed(_NODE, node.SerializeToString())))


def _frames(file: MessageFile) -> list[Field]:
    """The fields of a SavedModel that its graph is in, the outer first. A lone graph has none."""
    found: list[Field] = []
    start, stop = 0, file.source.size
    for number in _TO_THE_GRAPH if file.read(0, min(3, stop)) == _OF_A_SAVED_MODEL else ():
        fields = file.fields(start, stop)
        found += islice((f for f in fields if (f.number, f.wire_type) == (number, HAS_SIZE)), 1)
        start, stop = (found[-1].value_start, found[-1].stop) if found else (0, 0)
    return found


def _span(file: MessageFile) -> tuple[int, int]:
    frames = _frames(file)
    return (frames[-1].value_start, frames[-1].stop) if frames else (0, file.source.size)


def _is_frozen(saved_model: Source) -> bool:
    file, has_constants = MessageFile(saved_model), False
    with suppress(CheckpointError):
        for field in _nodes(file, raise_error) if len(_frames(file)) == len(_TO_THE_GRAPH) else ():
            op = _parse(_without_values(file, field, _TO_THE_TENSOR, [])).op
            if op in _VARIABLES or "PartitionedCall" in op:  # TF2 always writes a checkpoint too
                return False
            has_constants |= op == "Const"
        return has_constants
    return False


def _nodes(file: MessageFile, on_error: ErrorHandler) -> Iterator[Field]:
    """As far as the file makes sense."""
    try:
        for field in file.fields(*_span(file)):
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


def _tensor_of(node: NodeDef) -> proto.TensorProto:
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
