"""What tools and writers take: lazy tensors by name, wherever they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

from ckptcodec.containers.record import Value
from ckptcodec.core import columns
from ckptcodec.core.columns import pick, put
from ckptcodec.core.lazy_numpy import np
from ckptcodec.core.regions import Shape
from ckptcodec.errors import CheckpointError, InvalidArgumentError, add_location
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors import arrays
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor
from ckptcodec.wire import small_arrays


class KerasFacts(NamedTuple):
    """What a Keras file has beside its tensors."""

    #: By each group's path, which ends in a slash: its attributes that are text, or lists of text.
    attributes: Mapping[str, Mapping[str, Any]]
    #: By key, in the model's order: the group of an .h5 file that lists a weight, and as what.
    listed: Mapping[str, tuple[str, str]]
    #: The config.json of a .keras file.
    config: Any
    #: Why some of the attributes could not be read.
    faults: Sequence[CheckpointError]
    #: Of the Keras that wrote it.
    version: str | None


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
    keras: KerasFacts | None = None
    #: Where ``Variables.of`` keeps the set's table of variables.
    table: object = None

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
        images = (chunk for name in names for chunk in Value.of(self[name].raw()).chunks())
        return Batch(self.layouts(names), b"".join(images))

    def read_string(self, name: str) -> bytes:
        """The value of a scalar of a type of varying size."""
        value: bytes = self[name].read_all().item()
        return value

    def nbytes(self) -> int:
        return sum(layout.nbytes for layout in self.layouts(list(self)))

    def subset(self, names: list[str]) -> TensorSet:
        """It pickles if its tensors do."""
        return TensorSet({name: self[name] for name in names})

    def renamed(self, new_names: Mapping[str, str]) -> TensorSet:
        """The other tensors keep their names."""
        return Gathered([(self, {new_names.get(n, n): n for n in self})]) if new_names else self

    def reading(self, tensor: str | None = None) -> AbstractContextManager[None]:
        """Goes around a job on the tensors, and makes its errors say where they are from."""
        return nullcontext()


class Gathered(TensorSet):
    """Tensors of other sets under new names. Small ones are still read together.

    Each part is a set, and for each new name the name in that set.
    """

    def __init__(self, parts: Sequence[tuple[TensorSet, Mapping[str, str]]]) -> None:
        self._parts = parts = [part for part in parts if part[1]] or parts[:1]
        self._numbers: Mapping[str, int] = {}
        if len(parts) > 1:
            self._numbers = {name: i for i, (_, names) in enumerate(parts) for name in names}
        super().__init__(self._numbers or parts[0][1])
        self.is_stored, self.threads = parts[0][0].is_stored, parts[0][0].threads

    def __getitem__(self, name: str) -> LazyTensor:
        source, names = self._parts[self._numbers.get(name, 0)]
        return source[names[name]]

    def layouts(self, names: list[str]) -> list[Layout]:
        found: list[Any] = [None] * len(names)
        for source, old, positions in self._by_part(names):
            put(found, positions, source.layouts(old))
        return found

    def read_batch(self, names: list[str]) -> Batch:
        parts = self._by_part(names)
        if len(parts) == 1:
            return parts[0][0].read_batch(parts[0][1])
        batch = Batch(self.layouts(names))
        for source, old, positions in parts:
            batch.put(positions, source.read_batch(old).data)
        return batch

    def subset(self, names: list[str]) -> TensorSet:
        parts = [
            (source.subset(old), dict(zip(pick(names, positions), old, strict=True)))
            for source, old, positions in self._by_part(names)
        ]
        return Gathered(parts) if parts else TensorSet({})

    def _by_part(self, names: list[str]) -> list[tuple[TensorSet, list[str], Sequence[int]]]:
        """Each set that has some of ``names``: its own names for them, and their positions."""
        if not self._numbers:
            source, old = self._parts[0]
            return [(source, list(map(old.__getitem__, names)), range(len(names)))]
        groups: dict[int, list[int]] = {}
        for position, name in enumerate(names):
            groups.setdefault(self._numbers[name], []).append(position)
        return [
            (self._parts[i][0], [self._parts[i][1][names[p]] for p in positions], positions)
            for i, positions in groups.items()
        ]


class _Arrays(TensorSet):
    """The caller's values. Plain arrays of numbers stay as they are until they are asked for."""

    def __init__(self, values: dict[str, Any]) -> None:
        layouts = small_arrays.map_kinds(_layout_of_value, values.values())
        if not all(layouts):
            for name in [name for name, layout in zip(values, layouts, strict=True) if not layout]:
                values[name] = as_lazy_tensor(name, values[name])
            layouts = small_arrays.map_kinds(_layout_of_value, values.values())
        super().__init__(values)
        self._layouts = layouts

    def __getitem__(self, name: str) -> LazyTensor:
        return as_lazy_tensor(name, self._tensors[name])

    def layouts(self, names: list[str]) -> list[Layout]:
        return pick(self._columns[2], self._positions(names))

    def read_batch(self, names: list[str]) -> Batch:
        (_, values, layouts), positions = self._columns, self._positions(names)
        batch = Batch(pick(layouts, positions))
        is_done = small_arrays.copy_into(batch.data, pick(values, positions), batch.sizes)
        return batch if is_done else super().read_batch(names)

    @cached_property
    def _columns(self) -> tuple[list[str], list[Any], list[Any]]:
        """The names, values and layouts, sorted by name, so that a batch is a slice of each."""
        names, values = list(self._tensors), list(self._tensors.values())
        order = columns.sort_order(names)
        return pick(names, order), pick(values, order), pick(self._layouts, order)

    def _positions(self, names: list[str]) -> Sequence[int]:
        return columns.find_every(self._columns[0], names)


def _layout_of_value(value: object) -> Layout | None:
    """None unless it is a lazy tensor, or an array whose bytes are just what is to be stored."""
    if type(value) is not np.ndarray:
        return value.layout() if isinstance(value, LazyTensor) else None
    # Types that differ only in their metadata are equal, and would share the cache.
    return None if value.dtype.metadata else _plain_layout(value.dtype, value.shape)


@lru_cache(maxsize=4096)
def _plain_layout(numpy: np.dtype[Any], shape: Shape) -> Layout | None:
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
    return _Arrays(flattened(given))


def flattened(tree: Any) -> dict[str, Any]:
    """A copy of a mapping, in which nested ones, as Flax has, are joined by slashes."""
    values = tree.copy() if type(tree) is dict else dict(tree.items())
    if not any(hasattr(kind, "items") for kind in set(map(type, values.values()))):
        return values
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_nested = isinstance(value, Mapping)
        inner = (
            {f"{name}/{k}": v for k, v in flattened(value).items()} if is_nested else {name: value}
        )
        if twice := flat.keys() & inner.keys():
            raise InvalidArgumentError("two paths in the mapping give this name", tensor=min(twice))
        flat |= inner
    return flat


def as_lazy_tensor(name: str, value: object, dtype: object = None) -> LazyTensor:
    if isinstance(value, LazyTensor):
        return value
    try:
        return ArrayTensor(*arrays.prepare(value, dtype))
    except CheckpointError as error:
        add_location(error, tensor=name)
        raise
