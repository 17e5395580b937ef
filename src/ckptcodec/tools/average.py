"""The mean of several checkpoints of one model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.lazy import LazyTensor, Read
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.tally import Tally
from ckptcodec.tools import lookup_tables, numbers, state_files
from ckptcodec.tools.inputs import Tensors
from ckptcodec.tools.output import target_for, writable, write
from ckptcodec.tools.sources import label_of, open_each_once, without_respellings

_OPPOSITE_INFINITIES = "the sum of opposite infinities"


def average(
    sources: Iterable[Tensors],
    target: AnyPath,
    weights: Iterable[float] | None = None,
    *,
    format: str | None = None,
    skip_unsupported: bool = False,
    overwrite: bool = True,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
    state_file: bool = False,
) -> str:
    """Write the mean of the floating tensors, and the last source's others; return its path.

    Sums are taken in float64, and each tensor keeps its type. Weights need not add up to 1.
    """
    with opened_sources(sources, weights, storage_options) as terms:
        return write_mean(
            terms,
            resolve(target, storage_options),
            format=format,
            skip_unsupported=skip_unsupported,
            overwrite=overwrite,
            progress=progress,
            state_file=state_file,
        )


class Term(NamedTuple):
    label: str
    tensors: TensorSet
    weight: float


@contextmanager
def opened_sources(
    sources: Iterable[Tensors], weights: Iterable[float] | None, storage_options: StorageOptions
) -> Iterator[list[Term]]:
    """A checkpoint that is named in several ways, as by a glob of its files, counts once.

    To repeat the very same name is to ask for it to count again.
    """
    with ExitStack() as stack:
        mentions = open_each_once(sources, storage_options, stack)
        weights = None if weights is None else list(weights)
        if weights is None or len(weights) != len(mentions):  # else each has a weight of its own
            mentions = without_respellings(mentions)
        shares = _checked(weights, len(mentions))
        yield [
            Term(label_of(each.tensors, number), each.tensors, share)
            for number, (each, share) in enumerate(zip(mentions, shares, strict=True), 1)
        ]


def write_mean(
    terms: Sequence[Term],
    target: StorePath,
    *,
    format: str | None,
    skip_unsupported: bool,
    overwrite: bool,
    progress: Progress | None,
    state_file: bool,
) -> str:
    _require_alike(terms)
    last = terms[-1].tensors
    chosen = target_for(last, target, format, overwrite=overwrite)
    if state_file:
        state_files.require_can_name(chosen)
    names = writable(chosen, {name: t.dtype for name, t in last.items()}, skip_unsupported)
    weighted = [term for term in terms if term.weight]
    keys_of = lookup_tables.keyed_rows(last)
    nans: Tally[tuple[str, str]] = Tally()

    def in_last_order(term: Term, name: str) -> LazyTensor:
        if name not in keys_of or term.tensors is last:
            return term.tensors[name]
        keys = keys_of[name]
        return lookup_tables.reordered(term.tensors[name], term.tensors[keys], last[keys], keys)

    tensors = {name: last[name] for name in names}
    for name, tensor in tensors.items():
        if tensor.dtype.kind in ("float", "complex"):
            parts = [_Part(term.label, in_last_order(term, name), term.weight) for term in weighted]
            tensors[name] = _Mean(name, parts, nans)
        elif tensor.dtype.kind in ("int", "uint") and name in keys_of and name.endswith("-values"):
            for term in weighted:
                lookup_tables.check_ids(in_last_order(term, name), tensor, name)

    path = write(chosen, tensors, progress)
    if state_file:
        state_files.name_as_latest(chosen)
    if len(weighted) == 1:
        warn(f"only {weighted[0].label} counts, so the mean is a copy of it")
    spoiled = defaultdict(list)
    for label, name in nans.totals():
        spoiled[label].append(repr(name))
    for label, listed in spoiled.items():
        warn(f"{label} has NaN, and so has the mean, in {some_of(sorted(listed))}")
    return path


def _checked(weights: Iterable[float] | None, count: int) -> list[float]:
    if not count:
        raise InvalidArgumentError("there are no checkpoints to average")
    shares = [1.0] * count if weights is None else list(map(float, weights))
    if len(shares) != count:
        raise InvalidArgumentError(f"there are {len(shares)} weights for {count} checkpoints")
    if not all(0 <= share < math.inf for share in shares) or not any(shares):
        raise InvalidArgumentError(
            f"weights must be finite, 0 or more, and add up to over 0: {shares}"
        )
    scale = numbers.scale_of(max(shares))
    return [share / scale for share in shares]


def _require_alike(terms: Sequence[Term]) -> None:
    def described(term: Term, name: str) -> str:
        tensor = term.tensors.get(name)
        return "absent" if tensor is None else f"{tensor.dtype.name} {list(tensor.shape)}"

    first = terms[0]
    for other in terms[1:]:
        names = sorted({*first.tensors, *other.tensors})
        pairs = ((name, described(first, name), described(other, name)) for name in names)
        if errors := [f"{name!r} ({a} against {b})" for name, a, b in pairs if a != b]:
            raise InvalidArgumentError(
                f"{first.label} and {other.label} differ in name, type or shape: {some_of(errors)}"
            )


class _Part(NamedTuple):
    label: str
    tensor: LazyTensor
    weight: float


class _Mean(LazyTensor):
    """NaNs are counted in ``nans``, by their source's label and the tensor's name."""

    def __init__(self, name: str, parts: Sequence[_Part], nans: Tally[tuple[str, str]]) -> None:
        self.dtype, self.shape = parts[0].tensor.dtype, parts[0].tensor.shape
        self._name, self._parts, self._nans = name, parts, nans

    def require_available(self) -> None:
        for part in self._parts:
            part.tensor.require_available()

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        with ExitStack() as stack:
            reads = [stack.enter_context(part.tensor.open(threads)) for part in self._parts]
            yield lambda region: self._read(reads, region)

    def _read(self, reads: list[Read], region: Region) -> Array:
        total, has_nan = None, False
        with np.errstate(all="ignore"):
            for part, read in zip(self._parts, reads, strict=True):
                values = numbers.widened(read(region))
                has_nan |= self._note_nans(part.label, values, region)
                if part.weight != 1:
                    values *= part.weight
                total = values if total is None else np.add(total, values, out=total)
            assert total is not None
            if not has_nan:
                self._note_nans(_OPPOSITE_INFINITIES, total, region)
            total /= math.fsum(part.weight for part in self._parts)
            mean: Array = total.astype(self.dtype.numpy)
        return mean

    def _note_nans(self, label: str, values: Array, region: Region) -> bool:
        count = int(np.count_nonzero(np.isnan(values)))
        self._nans.add((label, self._name), region, count)
        return count > 0
