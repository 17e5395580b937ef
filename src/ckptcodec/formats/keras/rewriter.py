"""New values in a Keras file.

Keras stores each weight as it lies in memory, so the new bytes simply take the old ones' place.
Only a file that is stored otherwise, or that loses its optimizer, is first copied by h5py.
"""

from __future__ import annotations

import os
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from typing import Any

from ckptcodec.containers.record import Value
from ckptcodec.errors import UnsupportedError, raise_error
from ckptcodec.formats.common.rewriting import Edit, Rewriter, edited
from ckptcodec.formats.keras import HDF5_SIGNATURE, WEIGHTS, hdf5, reader
from ckptcodec.storage import members
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import Source
from ckptcodec.tensors import reader as tensor_reader
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.stored import RawSlice


class KerasRewriter(Rewriter):
    def rewrite(self, sink: Sink, source: Source, tensors: Mapping[str, LazyTensor]) -> None:
        with ExitStack() as stack:
            if source.read(0, len(HDF5_SIGNATURE)) != HDF5_SIGNATURE:
                _rewrite_archive(sink, source, tensors, stack)
                return
            for chunk in _with_values(source, tensors, stack).chunks():
                sink.write(chunk)


class _Stream:
    """What zipfile needs of a file that cannot seek."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def write(self, data: Any) -> int:
        self._sink.write(data)
        return len(data)

    def flush(self) -> None:
        """The sink is flushed when it is committed."""


def _rewrite_archive(
    sink: Sink, source: Source, tensors: Mapping[str, LazyTensor], stack: ExitStack
) -> None:
    lock = threading.Lock()

    @contextmanager
    def unpacking() -> Iterator[None]:
        with lock, members.zip_faults():
            yield

    with unpacking():
        old = zipfile.ZipFile(SourceFile(source))
    stream: Any = _Stream(sink)
    with zipfile.ZipFile(stream, "w") as new:
        for info in old.infolist():
            with unpacking():
                member = members.open_zip_member(source, old, unpacking, info, source.name)
            member.check_later_reads()  # or damage would get a checksum of its own
            is_weights = info.filename == WEIGHTS
            content = _with_values(member, tensors, stack) if is_weights else edited(member, ())
            entry = copy(info)
            entry.file_size, entry.extra = content.size, b""
            with new.open(entry, "w") as file:
                for chunk in content.chunks():
                    file.write(chunk)


def _with_values(source: Source, tensors: Mapping[str, LazyTensor], stack: ExitStack) -> Value:
    stored = reader.tensors_in(source, raise_error)
    of_numbers = (each for each in stored.values() if each.dtype.itemsize)
    if stored.keys() - tensors.keys() or not all(
        isinstance(t.slices[0], RawSlice) for t in of_numbers
    ):
        source = _repacked(source, sorted(stored.keys() - tensors.keys()), stack)
        stored = reader.tensors_in(source, raise_error)
    edits = []
    for name, tensor in tensors.items():
        if isinstance(part := stored[name].slices[0], RawSlice):
            edits += (
                [Edit(part.offset, part.offset + part.size, Value.of(tensor.raw()))]
                if part.size
                else []
            )
        elif (
            tensor.read_all().tolist()
            != tensor_reader.read(stored[name], ..., copy=True, threads=1).tolist()
        ):
            raise UnsupportedError(
                "only numbers can be changed in a Keras file", file=source.name, tensor=name
            )
    return edited(source, edits)


def _repacked(source: Source, without: list[str], stack: ExitStack) -> Source:
    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "repacked.h5")
    with closing(hdf5.ask(source, "repack", to=path, without=without)) as replies:
        for reply, _ in replies:
            if "fault" in reply:
                raise UnsupportedError(
                    f"h5py could not copy it: {reply['fault']}", file=source.name
                )
    return stack.enter_context(local_path(path).open())
