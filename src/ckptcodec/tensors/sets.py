"""What tools and writers take: lazy tensors by name, wherever they are."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType

from ckptcodec.core.lazy_numpy import np
from ckptcodec.core.variables import Variable
from ckptcodec.errors import CheckpointError, add_location
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors import arrays
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor


class TensorSet(Mapping[str, LazyTensor]):
    """The attributes tell where a set comes from. The defaults are for arrays."""

    #: Whether its tensors have their stored types, and pickle without their values.
    is_stored = False
    path: StorePath | None = None
    #: The files that ``path`` stands for: one, a set of shards, or an index.
    files: tuple[StorePath, ...] = ()
    #: The name of the format to write it in, if nothing else says.
    default_target: str | None = None
    threads: int | None = None
    metadata: Mapping[str, str] = MappingProxyType({})
    #: As the format tells them, where there is no object graph.
    variables: Mapping[str, Variable] = MappingProxyType({})

    def __init__(self, tensors: Mapping[str, LazyTensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> LazyTensor:
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def items(self) -> ItemsView[str, LazyTensor]:
        return self._tensors.items()

    def __tensor_set__(self) -> TensorSet:
        """How a set, or what holds one, hands it to ``as_tensor_set``."""
        return self

    def reading(self, tensor: str | None = None) -> AbstractContextManager[None]:
        """Goes around a job on the tensors, and makes its errors say where they are from."""
        return nullcontext()


def as_tensor_set(given: object) -> TensorSet:
    if hand_over := getattr(given, "__tensor_set__", None):
        found: TensorSet = hand_over()
        return found
    if not hasattr(given, "items"):
        raise TypeError(f"tensors must map names to arrays, not be a {type(given).__name__}")
    tensors: dict[str, LazyTensor] = {}
    ndarray, previous = np.ndarray, None
    for name, value in given.items():
        # There may be very many arrays, and most are of the same type as the one before.
        if previous and type(value) is ndarray and value.dtype is previous.numpy:
            tensors[name] = ArrayTensor(value, previous)
            continue
        tensor = tensors[name] = as_lazy_tensor(name, value)
        if tensor.dtype.itemsize and not tensor.dtype.is_quantized:
            previous = tensor.dtype
    return TensorSet(tensors)


def as_lazy_tensor(name: str, value: object, dtype: object = None) -> LazyTensor:
    if isinstance(value, LazyTensor):
        return value
    try:
        return ArrayTensor(*arrays.prepare(value, dtype))
    except CheckpointError as error:
        add_location(error, tensor=name)
        raise
