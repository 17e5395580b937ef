"""An open checkpoint as a set of lazy tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

from ckptcodec.core import columns, parallel
from ckptcodec.core.indexing import Index
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.discovery import names
from ckptcodec.engine import loading
from ckptcodec.engine.opening import Handle, Opened, explainer, open_checkpoint
from ckptcodec.errors import (
    SALVAGE_ADVICE,
    CheckpointError,
    InvalidArgumentError,
    TensorNotFoundError,
    add_location,
    some_of,
    warn,
    with_advice,
    within_memory,
)
from ckptcodec.formats.catalog import Catalog
from ckptcodec.metrics import hooks
from ckptcodec.storage.open_files import MAX_HELD
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors import reader
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.tensors.lazy import LazyTensor, Read
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.stored import ErrorContext, StoredTensor

_MIN_ELEMENTS_TO_PRECHECK = 1 << 26


class CheckpointTensor(LazyTensor):
    """It pickles as its name and the way to open its checkpoint."""

    __slots__ = ("_handle", "_layout", "dtype", "name", "shape")

    def __init__(self, handle: Handle, name: str, layout: Layout) -> None:
        self.dtype, self.shape, self.name = layout.dtype, layout.shape, name
        self._handle, self._layout = handle, layout

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckpointTensor, (self._handle, self.name, self._layout)

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        return reader.TensorReader(self.stored(), threads)

    def open_shared(self) -> AbstractContextManager[Read | None]:
        return reader.shared_reader(self.stored())

    def read_all(self) -> Array:
        catalog = self._handle.get().contents.tensors
        small = None if hooks.is_on() else catalog.read_small(self.name)
        return super().read_all() if small is None else small

    def layout(self) -> Layout:
        return self._layout

    def is_remote(self) -> bool:
        return self._handle.is_remote

    def require_available(self) -> None:
        if self.size > _MIN_ELEMENTS_TO_PRECHECK:
            stored = self.stored()
            for part in stored.slices:
                with ErrorContext(stored, part):
                    part.decoder()

    def stored(self) -> StoredTensor:
        return self._handle.get().contents.tensors[self.name]


class _InCheckpoint(TensorSet):
    """Some or all of a checkpoint's tensors. A subset pickles as their names and layouts."""

    is_stored = True

    def __init__(self, handle: Handle, layouts: Mapping[str, Any]) -> None:
        super().__init__(layouts)
        self._handle = handle

    def __getitem__(self, name: str) -> CheckpointTensor:
        return CheckpointTensor(self._handle, name, self._tensors[name])

    def read_batch(self, names: list[str]) -> Batch:
        """What the format's short cut passes over is read in the usual way."""
        catalog = self._handle.get().contents.tensors
        batch, is_read = loading.read_batch(catalog, columns.to_array(catalog.positions(names)))
        if rest := np.flatnonzero(~is_read).tolist():
            arrays = (reader.read(catalog[names[i]], ..., copy=True, threads=1) for i in rest)
            batch.put(rest, b"".join([array.tobytes() for array in arrays]))
        return batch

    def read_string(self, name: str) -> bytes:
        return reader.read_string(self[name].stored())

    def subset(self, names: list[str]) -> TensorSet:
        return _InCheckpoint(self._handle, dict(zip(names, self.layouts(names), strict=True)))


class _InCatalog(_InCheckpoint):
    """All of a checkpoint's tensors, with no object for each."""

    def __init__(self, handle: Handle, catalog: Catalog) -> None:
        super().__init__(handle, catalog)
        self._catalog = catalog

    def __getitem__(self, name: str) -> CheckpointTensor:
        return CheckpointTensor(self._handle, name, self._catalog.layout(name))

    def layouts(self, names: list[str]) -> list[Layout]:
        return columns.pick(self._catalog.layouts, self._catalog.positions(names))


def set_of(opened: Opened) -> TensorSet:
    """The tensors of files that the caller has opened, and will close."""
    tensors = _InCatalog(Handle.of(opened), opened.contents.tensors)
    tensors.path, tensors.keras = opened.location.path, opened.contents.keras
    return tensors


class StoredSet(_InCatalog):
    path: StorePath
    threads: int

    def __init__(
        self,
        path: StorePath,
        *,
        verify: bool = True,
        threads: int | None = None,
        read_size: int | None = None,
        max_held: int = MAX_HELD,
        whole: bool = False,
    ) -> None:
        """With ``whole``, a file that is missing or cut short is an error, and not a warning."""
        self.threads = parallel.thread_count(threads, is_remote=not path.store.is_local)
        self.opened = open_checkpoint(path, verify=verify, read_size=read_size, max_held=max_held)
        for source in self.opened.files.sources.values():
            source.threads = min(source.threads, self.threads)
        self.path, self.files = self.opened.location
        self.default_target = self.opened.format.default_target
        self.metadata = self.opened.contents.metadata
        self.keras = self.opened.contents.keras
        #: Opens this checkpoint and no other, from any folder.
        self.reopening_path = (self.path if self.files[1:] else self.files[0]).absolute()
        self.all_files = tuple(self.opened.files.sources)
        self._is_closed = False
        super().__init__(Handle.of(self.opened, verify=verify), self.opened.contents.tensors)
        if whole and (errors := self.opened.contents.unreadable_files):
            self.close()
            raise self._explain(errors[0])
        self._warn_of_unreadable_files()

    def read(self, name: str, index: Index = ..., *, copy: bool = True) -> Array:
        is_plain = index is ... and copy and type(name) is str and not self._is_closed
        if is_plain and not hooks.is_on() and (small := self._catalog.read_small(name)) is not None:
            return small
        with self.reading():
            return reader.read(self.stored(name), index, copy=copy, threads=self.threads)

    def stored(self, name: str) -> StoredTensor:
        if name not in self._catalog:
            raise TensorNotFoundError("no such tensor", file=str(self.path), tensor=name)
        return self._catalog[name]

    def detached(self, name: str) -> CheckpointTensor:
        """The tensor with files of its own, which it opens where it is first read."""
        tensor = self.stored(name)
        return CheckpointTensor(
            copy.copy(self._handle), name, layout_of(tensor.dtype, tensor.shape)
        )

    @contextmanager
    def reading(self, tensor: str | None = None) -> Iterator[None]:
        if self._is_closed:
            raise InvalidArgumentError("the checkpoint is closed", file=str(self.path))
        try:
            with within_memory(None):
                yield
        except CheckpointError as error:
            explained = add_location(self._explained(error), file=str(self.path), tensor=tensor)
            if explained is error:
                raise
            raise explained from None

    def close(self) -> None:
        self._is_closed = True
        self.opened.files.close()

    def _explained(self, error: CheckpointError) -> CheckpointError:
        is_ours = (
            error.file in {source.name for source in self.opened.files.sources.values()}
            or error.kind == "missing"
        )
        if not is_ours or error.kind == "unreadable":
            return error
        if not self.opened.files.are_unchanged():
            advice = "the checkpoint has changed since it was opened, so open it again"
            return with_advice(error, advice)
        return self._explain(error)

    @cached_property
    def _explain(self) -> Callable[[CheckpointError], CheckpointError]:
        return explainer(self.files[0].absolute())

    def _warn_of_unreadable_files(self) -> None:
        if errors := self.opened.contents.unreadable_files:
            said = [str(self._explain(error)).removesuffix(SALVAGE_ADVICE) for error in errors]
            hint = names.orphan_hint(self.path.parent)
            # What is said may end in a command to copy, so nothing follows it.
            warn(f"some tensors can be listed but not read{hint}: {some_of(said, 100)}")
