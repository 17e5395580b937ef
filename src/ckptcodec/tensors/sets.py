"""What tools and writers take: lazy tensors by name, wherever they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Shape
from ckptcodec.core.variables import Variable
from ckptcodec.errors import CheckpointError, add_location
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors import arrays, lazy
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor


class TensorSet(Mapping[str, LazyTensor]):
    """The attributes tell where a set comes from. The defaults are for arrays.

    ``layouts`` and ``read_batch`` take many names at once. A set that can have very many tensors
    answers those without making an object for each.
    """

    #: Whether its tensors have their stored types, and pickle without their values.
    is_stored = False
    path: StorePath | None = None
    #: The files that ``path`` stands for: one, a set of shards, or an index.
    files: tuple[StorePath, ...] = ()
    #: Every file that its values are read from, data files and listed shards included.
    all_files: tuple[StorePath, ...] = ()
    #: The name of the format to write it in, if nothing else says.
    default_target: str | None = None
    threads: int | None = None
    metadata: Mapping[str, str] = MappingProxyType({})
    #: As the format tells them, where there is no object graph.
    variables: Mapping[str, Variable] = MappingProxyType({})

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        """The values are lazy tensors, unless a subclass makes those of them."""
        self._tensors = tensors

    def __getitem__(self, name: str) -> LazyTensor:
        tensor: LazyTensor = self._tensors[name]
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __tensor_set__(self) -> TensorSet:
        """How a set, or what holds one, hands it to ``as_tensor_set``."""
        return self

    def layouts(self, names: list[str]) -> list[Layout]:
        return [self[name].layout() for name in names]

    def read_batch(self, names: list[str]) -> Batch:
        """The checked values of tensors whose layouts are small."""
        return lazy.read_batch(self.tensors(names))

    def tensors(self, names: list[str]) -> list[LazyTensor]:
        return [self[name] for name in names]

    def nbytes(self) -> int:
        return sum(layout.nbytes for layout in self.layouts(list(self)))

    def subset(self, names: list[str]) -> TensorSet:
        """It pickles if its tensors do."""
        return TensorSet(dict(zip(names, self.tensors(names), strict=True)))

    def renamed(self, new_names: Mapping[str, str]) -> TensorSet:
        """The other tensors keep their names."""
        if not new_names:
            return self
        renamed = TensorSet({new_names.get(name, name): self[name] for name in self})
        renamed.is_stored, renamed.threads = self.is_stored, self.threads
        return renamed

    def reading(self, tensor: str | None = None) -> AbstractContextManager[None]:
        """Goes around a job on the tensors, and makes its errors say where they are from."""
        return nullcontext()


class _Arrays(TensorSet):
    """The caller's values. Plain arrays of numbers stay as they are until they are asked for."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._layouts: dict[str, Layout] = {}
        ndarray, numpy, shape, layout = np.ndarray, None, None, None
        for name, value in values.items():
            if type(value) is not ndarray:
                layout = numpy = None
            elif value.dtype is not numpy or value.shape != shape:  # most are like the one before
                numpy, shape = value.dtype, value.shape
                # Types that differ only in their metadata are equal, and would share the cache.
                layout = None if numpy.metadata else _plain_layout(numpy, shape)
            if layout is None:
                values[name] = as_lazy_tensor(name, value)
            self._layouts[name] = layout or values[name].layout()
        super().__init__(values)

    def __getitem__(self, name: str) -> LazyTensor:
        value: Array | LazyTensor = self._tensors[name]
        return (
            value
            if isinstance(value, LazyTensor)
            else ArrayTensor(value, self._layouts[name].dtype)
        )

    def layouts(self, names: list[str]) -> list[Layout]:
        return list(map(self._layouts.__getitem__, names))

    def read_batch(self, names: list[str]) -> Batch:
        with suppress(TypeError):  # one is not a plain array, or is not contiguous
            return Batch(self.layouts(names), b"".join(map(self._tensors.__getitem__, names)))
        return super().read_batch(names)


@lru_cache(maxsize=4096)
def _plain_layout(numpy: np.dtype[Any], shape: Shape) -> Layout | None:
    """None unless the array's bytes are just what is to be stored."""
    with suppress(CheckpointError):
        dtype = arrays.prepare(np.empty(0, numpy))[1]
        if dtype.itemsize and not dtype.is_quantized and dtype.numpy == numpy:
            return layout_of(dtype, shape)
    return None


def as_tensor_set(given: object) -> TensorSet:
    if hand_over := getattr(given, "__tensor_set__", None):
        found: TensorSet = hand_over()
        return found
    if not hasattr(given, "items"):
        raise TypeError(f"tensors must map names to arrays, not be a {type(given).__name__}")
    return _Arrays(given.copy() if type(given) is dict else dict(given.items()))


def as_lazy_tensor(name: str, value: object, dtype: object = None) -> LazyTensor:
    if isinstance(value, LazyTensor):
        return value
    try:
        return ArrayTensor(*arrays.prepare(value, dtype))
    except CheckpointError as error:
        add_location(error, tensor=name)
        raise
