"""Turns any bytes into a checkpoint with sound checksums, and holds the readers to their promise.

The first byte picks a layout. The rest is either a whole file, whose checksums are repaired in
place, or keys and values between separators, which are framed afresh.
"""

from __future__ import annotations

import gzip
import importlib.util
import io
import shutil
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import ckptcodec as cc
from ckptcodec.containers import stream, table
from ckptcodec.containers.record import Value
from ckptcodec.containers.table_writer import Handle, TableWriter
from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.engine.target import is_utf8
from ckptcodec.errors import DamageLog, MissingExtraError
from ckptcodec.formats.bundle import reader as bundle_reader
from ckptcodec.formats.common import messages, strings
from ckptcodec.formats.keras import hdf5
from ckptcodec.formats.v3 import batch as v3_batch
from ckptcodec.formats.v3 import data as v3_data
from ckptcodec.proto.graph_pb2 import NodeDef
from ckptcodec.records import list_records
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import SMALL, MemorySource
from ckptcodec.tensors.floats import rounded
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.variables.table import Variables
from ckptcodec.wire import crc, native, varint
from scripts import fuzz_models

SEPARATOR = b"<|>"
DATA = "m.data-00000-of-00001"

Files = dict[str, bytes]


def _pairs(body: bytes) -> dict[bytes, bytes]:
    parts = body.split(SEPARATOR)
    return dict(zip(parts[::2], parts[1::2], strict=False))


def _table(entries: dict[bytes, bytes], compress: bool = False) -> bytes:
    writer = TableWriter(Sink(file := io.BytesIO()), compress=compress)
    for key in sorted(entries):
        writer.add(key, Value.of(entries[key]))
    writer.finish()
    return file.getvalue()


def _stream(body: bytes) -> bytes:
    sink = Sink(file := io.BytesIO())
    for value in body.split(SEPARATOR):
        stream.write(sink, Value.of(value))
    return file.getvalue()


def _bundle(body: bytes) -> Files:
    data, _, rest = body.partition(SEPARATOR)
    entries = _pairs(rest)
    for key in filter(None, entries):
        with suppress(cc.CheckpointError):
            entry = messages.parse(cc.proto.BundleEntryProto, entries[key])
            values, count = data[entry.offset :][: entry.size], messages.read_shape(entry.shape)
            read = {7: strings.read_strings, 21: strings.read_variants}.get(entry.dtype)
            found = (
                read(values, int(np.prod(count)), "little")[1] if read else crc.extend(values, 0)
            )
            entry.crc32c = crc.mask(found)
            entries[key] = entry.SerializeToString()
    return {"m.index": _table(entries), DATA: data}


def _repaired_table(body: bytes) -> bytes:
    source, data = MemorySource("", body), bytearray(body)
    handles: list[Handle] = [handle for _, handle in table.rebuild_index(source, DamageLog())]
    with suppress(cc.CheckpointError):
        handles += table.read_footer(source)
        handles += table.Table(source, verify=False).handles
    for handle in handles:
        if handle.end <= len(data):
            data[handle.end - 4 : handle.end] = crc.packed(
                crc.extend(data[handle.offset : handle.end - 4], 0)
            )
    return bytes(data)


def _repaired_stream(body: bytes) -> bytes:
    data, at = bytearray(body), 0
    while at + 12 <= len(data):
        data[at + 8 : at + 12] = crc.packed(crc.extend(data[at : at + 8], 0))
        stop = at + 12 + struct.unpack_from("<Q", data, at)[0]
        if stop + 4 <= len(data):
            data[stop : stop + 4] = crc.packed(crc.extend(data[at + 12 : stop], 0))
        at = stop + 4
    return bytes(data)


def _safetensors(body: bytes) -> bytes:
    header, _, values = body.partition(SEPARATOR)
    return len(header).to_bytes(8, "little") + header + values


def _npz(body: bytes, compression: int = zipfile.ZIP_STORED) -> bytes:
    """Each member is an .npy header and its values."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number, (header, values) in enumerate(_pairs(body).items()):
            start = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little")
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), start + header + values, compression)
    return file.getvalue()


def _frozen_graph(body: bytes) -> bytes:
    nodes = [b"\x0a\x01x\x12\x04NoOp", *body.split(SEPARATOR)]
    return b"".join(b"\x0a" + varint.encode(len(node)) + node for node in nodes)


@cache
def _sound_hdf5() -> bytes:
    """Both of Keras's layouts, and a data set of each kind that h5py has to decode."""
    import h5py

    with h5py.File(content := io.BytesIO(), "w") as file:
        file.attrs["layer_names"], file.attrs["model_config"] = ["dense"], '{"config": {}}'
        file.create_group("dense").attrs["weight_names"] = ["dense/kernel:0"]
        file["dense/dense/kernel:0"], file["layers/a/vars/0"] = np.ones((2, 3), "f"), ["a", "bc"]
        file.create_dataset("packed", data=np.arange(40), chunks=(8,), compression="gzip")
    return content.getvalue()


def _patched_hdf5(body: bytes) -> bytes:
    """The smallest HDF5 file is larger than a fuzzer's inputs, so those are changes to one.

    Each change is an offset (u16), a length of up to 8 or else 512, and the byte to fill it with.
    """
    if not importlib.util.find_spec("h5py"):
        return body
    data = bytearray(_sound_hdf5())
    for offset, length, byte in struct.iter_unpack("<HBB", body[: len(body) // 4 * 4][:64]):
        start = offset % len(data)
        stop = min(len(data), start + (512 if length == 255 else length % 8 + 1))
        data[start:stop] = bytes([byte]) * (stop - start)
    return bytes(data)


LAYOUTS: dict[str, Callable[[bytes], Files]] = {
    "as it is": lambda body: {"m": body},
    "table": lambda body: {"m": _repaired_table(body)},
    "stream": lambda body: {"m": _repaired_stream(body)},
    "entries": lambda body: {"m": _table(_pairs(body))},
    "entries in Snappy": lambda body: {"m": _table(_pairs(body), compress=True)},
    "records": lambda body: {"m": _stream(body)},
    "records in gzip": lambda body: {"m": gzip.compress(_stream(body), mtime=0)},
    "bundle": _bundle,
    "safetensors": lambda body: {"m": _safetensors(body)},
    "npy": lambda body: {"m": _npz(body)},
    "npy in Deflate": lambda body: {"m": _npz(body, zipfile.ZIP_DEFLATED)},
    "nodes": lambda body: {"m": _frozen_graph(body)},
    "changes to HDF5": lambda body: {"m": _patched_hdf5(body)},
}
NAMES = [*LAYOUTS, *fuzz_models.WRITERS]


def check(data: bytes, folder: Path) -> None:
    """Raises if a reader raises anything but a CheckpointError, or if two of them disagree."""
    shutil.rmtree(folder)
    folder.mkdir()
    layout = NAMES[data[0] % len(NAMES) if data else 0]
    for name, content in LAYOUTS[layout](data[1:]).items() if layout in LAYOUTS else ():
        (folder / name).write_bytes(content)
    with warnings.catch_warnings(), ExitStack() as stack:
        for module in (bundle_reader, v3_data):  # so that even a few strings are streamed
            stack.enter_context(mock.patch.object(module, "SMALL", 0 if len(data) % 2 else SMALL))
        stack.enter_context(mock.patch.object(v3_batch, "BLOCKS_FOR_EACH_READ_TWICE", 0))
        stack.enter_context(mock.patch.object(hdf5, "TIME_LIMIT", 0.2))
        stack.enter_context(suppress(MissingExtraError))
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", cc.CheckpointWarning)
        if layout in LAYOUTS:
            _read_every_way(folder / "m")
        else:
            fuzz_models.check(layout, data[1:], folder)


def _read_every_way(path: Path) -> None:
    with suppress(cc.CheckpointError):
        list(list_records(str(path), verify=True))
    with suppress(cc.CheckpointError):
        list(cc.iter_records(path))
    report, loaded, too_large = cc.verify(path), None, set()
    with suppress(cc.CheckpointError), cc.open(path) as checkpoint:
        loaded = {}
        for name in checkpoint:
            with suppress(cc.CheckpointError):
                try:
                    loaded[name] = checkpoint[name]
                except cc.LimitExceededError:
                    too_large.add(name)
                    continue
                assert loaded[name].shape == checkpoint.info(name).shape
                _require_same({name: checkpoint.read(name, copy=False)}, loaded)
                checkpoint.read(name, np.s_[1::2] if loaded[name].ndim else ..., copy=False)
        Variables.of(as_tensor_set(checkpoint)).weights()
    assert loaded is not None or not report.ok
    if loaded is not None:
        # What NumPy cannot hold, such as 100 dimensions, may be intact all the same.
        assert set(report.intact) <= {*loaded, *too_large}
        for is_native in {False, native.is_in_use}:
            with suppress(cc.CheckpointError), mock.patch.object(native, "is_in_use", is_native):
                _require_same(cc.load(path), loaded)
    if not too_large and (writable := list(filter(is_utf8, report.intact))):
        rescued = cc.load(cc.salvage(path, path.with_name("out"), "v3-stream").path)
        assert list(rescued) == writable
        _require_same(rescued, loaded or rescued)
        _run_the_kernels(rescued)


def _run_the_kernels(arrays: dict[str, np.ndarray]) -> None:
    """On whatever bits the file had. The C and NumPy have to count alike."""
    numbers = {name: a for name, a in arrays.items() if a.dtype.kind in "fiu" and a.size < 1 << 16}
    backwards = {name: np.flip(array) for name, array in numbers.items()}
    found = []
    for is_native in (False, native.is_in_use):
        with mock.patch.object(native, "is_in_use", is_native):
            stats = [(s.min, s.max, s.histogram) for s in cc.stats(numbers).values()]
            diffs = [(d.changed_elements, d.histogram) for d in cc.diff(numbers, backwards).tensors]
            singles = (a for a in numbers.values() if a.dtype == np.float32)
            casts = [
                rounded(a, BY_NAME["float32"], BY_NAME["float16"])[0].tobytes() for a in singles
            ]
            found.append((stats, diffs, casts))
    assert found[0] == found[1]


def _require_same(found: dict[str, np.ndarray], wanted: dict[str, np.ndarray]) -> None:
    for name, array in found.items():
        assert (array.dtype, array.shape) == (wanted[name].dtype, wanted[name].shape)
        if array.dtype == object:
            assert array.tolist() == wanted[name].tolist()
        elif array.dtype != bool and array.dtype.kind != "V":  # these may have stray bits
            assert array.tobytes() == wanted[name].tobytes()


def seeds(folder: Path) -> Iterator[bytes]:
    """Sound checkpoints in each layout, for a fuzzer to start from."""
    graph = cc.proto.TrackableObjectGraph(nodes=[{"children": [{"node_id": 0}]}])
    for number, tensors in enumerate(
        (
            {"f": np.ones((2, 2), np.float32), "empty": np.ones((0, 2))},
            {"i": np.int64([-1, 2**40, 1, 2] * 20), "h": np.float16([1, 2] * 40), "b": [True] * 90},
            {"s": [b"a" * 40, b""], "_CHECKPOINTABLE_OBJECT_GRAPH": graph.SerializeToString()},
        )
    ):
        for format, compression in (
            ("v3", None),
            ("v3", "snappy"),
            ("v3-stream", None),
            ("bundle", None),
        ):
            with cc.Writer(folder / f"{format}{number}", format, compression) as writer:
                for name, value in tensors.items():
                    writer.add(name, value)
                for row in range(2):
                    writer.add_slice("p", np.int8([[row, -3]]), (2, 2), (row, 0))
            with cc.open(writer.close()) as checkpoint:
                files = [Path(file).read_bytes() for file in checkpoint.files]
            for layout, body in _bodies(format, *files):
                yield bytes([NAMES.index(layout)]) + body
    for layout, body in (
        *_export_bodies(folder),
        *_graph_bodies(),
        ("changes to HDF5", b"\0\4\0\0"),
        *((layout, b"\7\0\3\0\40\0\3\0") for layout in fuzz_models.WRITERS),
    ):
        yield bytes([NAMES.index(layout)]) + body


def _export_bodies(folder: Path) -> Iterator[tuple[str, bytes]]:
    numbers = {"f": np.ones((2, 3), np.float32), "empty": np.ones((0, 2)), "b": np.array(True)}
    content = Path(cc.save(folder / "m.safetensors", numbers)).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    yield "as it is", content
    yield "safetensors", content[8:end] + SEPARATOR + content[end:]

    yield "as it is", Path(cc.save(folder / "m.npz", numbers)).read_bytes()
    for array in (*numbers.values(), numbers["f"].T, np.array(["é", "ab"]), np.array([b"ab"])):
        header = repr(np.lib.format.header_data_from_array_1_0(array)).encode()
        for layout in ("npy", "npy in Deflate"):
            yield layout, header + SEPARATOR + array.tobytes("A")


def _graph_bodies() -> Iterator[tuple[str, bytes]]:
    nodes = []
    for number, values in (
        (1, {"tensor_content": bytes(24)}),
        (3, {"int_val": [1, -2]}),
        (7, {"string_val": [b"ab"]}),
        (8, {"scomplex_val": [1, 2]}),
        (19, {"half_val": [1]}),
    ):
        tensor = {"dtype": number, "tensor_shape": {"dim": [{"size": 2}, {"size": 3}]}, **values}
        value = {"key": "value", "value": {"tensor": tensor}}
        nodes.append(NodeDef(name=f"c{number}", op="Const", attr=[value]).SerializeToString())
    yield "nodes", SEPARATOR.join(nodes)
    yield "as it is", _frozen_graph(SEPARATOR.join(nodes))


def _bodies(format: str, content: bytes, data: bytes = b"") -> Iterator[tuple[str, bytes]]:
    source = MemorySource("", content)
    if format == "v3-stream":
        records = SEPARATOR.join(record.read() for record in stream.walk(source))
        yield from {"stream": content, "records": records, "records in gzip": records}.items()
        yield "as it is", gzip.compress(content, mtime=0)
        return
    entries = SEPARATOR.join(key + SEPARATOR + record.read() for key, record in table.Table(source))
    if format == "bundle":
        yield "bundle", data + SEPARATOR + entries
    else:
        yield from {"as it is": content, "entries": entries, "entries in Snappy": entries}.items()
    yield "table", content
    yield "table", content[:-60]
