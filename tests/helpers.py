import json
import os
import tracemalloc
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.containers import stream
from ckptcodec.containers.record import Value
from ckptcodec.containers.table_writer import TableWriter
from ckptcodec.formats.common.messages import read_extents
from ckptcodec.formats.v3.contents import Keys
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import FileSource
from ckptcodec.wire import native

ROOT = Path(__file__).parents[1]
GOLDEN = ROOT / "tests" / "golden"
CORPUS = ROOT.parent / "shared" / "corpus"
SAMPLES = ROOT.parent / "shared" / "samples"


def needs(what, is_here):
    return pytest.mark.skipif(not is_here, reason=f"this system has no {what}")


def needs_posix(what):
    return needs(what, os.name == "posix")


def open_files():
    """How many this process has; on Windows, only of those that we read."""
    return len(os.listdir("/dev/fd") if os.name == "posix" else FileSource.held)


def needs_fork(test):
    quiet = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
    return needs("fork", hasattr(os, "fork"))(quiet(test))


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


def corpus(pattern="*"):
    """Parameters for the real checkpoints, which are not ours to commit."""
    folders = sorted(file.parent for file in CORPUS.glob(f"{pattern}/expected.json"))
    skip = pytest.mark.skip(reason="there is no ../shared/corpus beside this checkout")
    return [pytest.param(f, id=f.name) for f in folders] or [pytest.param(None, marks=skip)]


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_same(found, wanted):
    """Equal to the bit, NaNs included; arrays, or mappings of them."""
    if hasattr(wanted, "keys"):
        assert sorted(found) == sorted(wanted)
        for name in wanted:
            assert_same(found[name], wanted[name])
        return
    assert isinstance(found, np.ndarray)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype == object:
        assert found.tolist() == wanted.tolist()
    else:
        assert found.tobytes() == wanted.tobytes()


def arrays(typed):
    return {name: array for name, (array, _) in typed.items()}


def write_typed(path, typed, format=None, **options):
    with cc.Writer(path, format, durable=False, **options) as writer:
        for name, (array, dtype) in typed.items():
            writer.add(name, array, dtype)
    return writer.close()


def write_slices(path, slices, format=None, **options):
    with cc.Writer(path, format, durable=False, **options) as writer:
        for name, whole, index in slices:
            start = [side.start or 0 for side in index]
            writer.add_slice(name, whole[index], whole.shape, start)
    return writer.close()


def files_of(path):
    """{suffix: bytes} for the files of the checkpoint at ``path``."""
    with cc.open(path) as checkpoint:
        files = [Path(file) for file in checkpoint.files]
    return {file.name.removeprefix(Path(path).name): file.read_bytes() for file in files}


def snapshot(folder):
    """Everything under ``folder``: the bytes of files, and None for folders."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1 << bit]))


def cut(path, size):
    os.truncate(path, size if size >= 0 else os.path.getsize(path) + size)


def kinds(report):
    return {problem.kind for problem in report.problems}


def write_table(path, entries, compress=False):
    """A table with sound checksums around any entries, however wrong."""
    with open(path, "wb") as file:
        table = TableWriter(Sink(file), compress=compress)
        for key, value in sorted(entries.items()):
            data = value if isinstance(value, bytes) else value.SerializeToString()
            table.add(key, Value.of(data))
        table.finish()


def write_unchecked(path, records, format="v3"):
    """A v3 file or stream of any records, even those that ``write_records`` refuses."""
    keys = Keys(records[0].meta)
    data = [record.data for record in records[1:]]
    names = [b"", *(keys.of(each.name, read_extents(each.slice)) for each in data)]
    if format == "v3":
        write_table(path, dict(zip(names, records, strict=True)))
        return
    with open(path, "wb") as file:
        for record in records:
            stream.write(Sink(file), record.SerializeToString())


def extents(*sides):
    """A slice message, from (start, length) or None for each dimension."""
    return {"extent": [{} if s is None else {"start": s[0], "length": s[1]} for s in sides]}


def contents(shape, slices, type=1, **more):
    """A table of contents for one tensor, "w"."""
    tensor = {"name": "w", "type": type, "shape": {"dim": [{"size": n} for n in shape]}}
    return cc.proto.SavedTensorSlices(meta={"tensor": [tensor | {"slice": slices}], **more})


def data_record(slice, **fields):
    return cc.proto.SavedTensorSlices(data={"name": "w", "slice": slice, "data": fields})


@mock.patch.dict(os.environ, CKPTCODEC_TUNING="threads=2")  # each thread has buffers
def peak_memory(job):
    """The most bytes that ``job`` had allocated at once, arrays included."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def object_based(variables, nodes=()):
    """The tensors of an object-based checkpoint, from {path: (variable's name, value)}.

    ``nodes`` are added to its graph as they are.
    """
    graph, numbers, tensors = cc.proto.TrackableObjectGraph(nodes=[{}]), {(): 0}, {}
    for path, (name, value) in variables.items():
        parts = tuple(path.split("/"))
        for place in (parts[:depth] for depth in range(1, len(parts) + 1)):
            if place not in numbers:
                numbers[place] = len(graph.nodes)
                graph.nodes.add()
                parent = graph.nodes[numbers[place[:-1]]]
                parent.children.add(node_id=numbers[place], local_name=place[-1])
        key = f"{path}/.ATTRIBUTES/VARIABLE_VALUE"
        graph.nodes[numbers[parts]].attributes.add(
            name="VARIABLE_VALUE", full_name=name, checkpoint_key=key
        )
        tensors[key] = value
    for node in nodes:
        graph.nodes.add(**node)
    return tensors | {"_CHECKPOINTABLE_OBJECT_GRAPH": graph.SerializeToString()}


def exact(data):
    """With nothing allocated beyond it, so that ASan sees a read of one byte too many."""
    return np.frombuffer(data, np.uint8).copy()


def with_and_without_c(job):
    with mock.patch.object(native, "is_in_use", False):
        in_python = job()
    return job(), in_python
