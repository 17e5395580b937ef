"""An open checkpoint as a set of lazy tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

from ckptcodec.core import tuning
from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Shape
from ckptcodec.discovery import names
from ckptcodec.engine.handle import Handle
from ckptcodec.engine.opening import explainer, open_checkpoint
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
from ckptcodec.formats.contents import Catalog
from ckptcodec.storage.open_files import MAX_HELD
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors import reader
from ckptcodec.tensors.lazy import LazyTensor, Read
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.stored import ErrorContext, StoredTensor

_MIN_ELEMENTS_TO_PRECHECK = 1 << 26


class CheckpointTensor(LazyTensor):
    """It pickles as its name and the way to open its checkpoint."""

    __slots__ = ("_handle", "_name", "_stored", "dtype", "shape")

    def __init__(
        self, handle: Handle, name: str, dtype: DType, shape: Shape, stored: StoredTensor | None
    ) -> None:
        self.dtype, self.shape = dtype, shape
        self._handle, self._name, self._stored = handle, name, stored

    @classmethod
    def of(cls, handle: Handle, stored: StoredTensor) -> CheckpointTensor:
        return cls(handle, stored.name, stored.dtype, stored.shape, stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckpointTensor, (self._handle, self._name, self.dtype, self.shape, None)

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        return reader.TensorReader(self.stored(), threads)

    def require_available(self) -> None:
        if self.size > _MIN_ELEMENTS_TO_PRECHECK:
            stored = self.stored()
            for part in stored.slices:
                with ErrorContext(stored, part):
                    part.decoder()

    def string(self) -> bytes:
        return reader.read_string(self.stored())

    def stored(self) -> StoredTensor:
        if self._stored is None:
            self._stored = self._handle.get().contents.tensors[self._name]
        return self._stored


class StoredSet(TensorSet):
    path: StorePath
    threads: int
    is_stored = True

    def __init__(
        self,
        path: StorePath,
        *,
        verify: bool = True,
        threads: int | None = None,
        read_size: int | None = None,
        max_held: int = MAX_HELD,
    ) -> None:
        self.threads = tuning.thread_count(threads, is_remote=not path.store.is_local)
        self.opened = open_checkpoint(path, verify=verify, read_size=read_size, max_held=max_held)
        self.path, self.files = self.opened.location
        self.default_target = self.opened.format.default_target
        self.metadata = self.opened.contents.metadata
        self.variables = self.opened.contents.variables
        #: Opens this checkpoint and no other, from any folder.
        self.first_file = self.files[0].absolute()
        self._handle = handle = Handle.of(self.opened, verify=verify)
        self._is_closed = False
        stored = self.opened.contents.tensors
        super().__init__(Catalog(stored, lambda _, tensor: CheckpointTensor.of(handle, tensor)))
        self._warn_of_unreadable_files()

    def stored(self, name: str) -> StoredTensor:
        """For a name that a user has given."""
        tensor = self.opened.contents.tensors.get(name)
        if tensor is None:
            raise no_such_tensor(name, self, str(self.path))
        return tensor

    def detached(self, name: str) -> CheckpointTensor:
        """The tensor with files of its own, which it opens where it is first read."""
        tensor = self.stored(name)
        return CheckpointTensor(copy.copy(self._handle), name, tensor.dtype, tensor.shape, None)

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
        return explainer(self.first_file)

    def _warn_of_unreadable_files(self) -> None:
        if errors := self.opened.contents.unreadable_files:
            said = [str(self._explain(error)).removesuffix(SALVAGE_ADVICE) for error in errors]
            hint = names.orphan_hint(self.path.parent)
            # What is said may end in a command to copy, so nothing follows it.
            warn(f"some tensors can be listed but not read{hint}: {some_of(said, 100)}")


def no_such_tensor(name: str, names: Iterable[str], file: str) -> TensorNotFoundError:
    near = _near_names(name, names) if isinstance(name, str) else []
    advice = f"did you mean {' or '.join(map(repr, near))}?"
    message = f"no such tensor; {advice if near else '`ckpt-inspect ls` lists the names'}"
    return TensorNotFoundError(message, file=file, tensor=name)


def _near_names(name: str, names: Iterable[str]) -> list[str]:
    import difflib  # only a mistake pays for the import

    stem = name.removesuffix(":0").casefold()
    containing = sorted((other for other in names if stem in other.casefold()), key=len)
    return containing[:3] or difflib.get_close_matches(name, list(names))
