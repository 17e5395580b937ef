"""The weighted means of several sets' tensors, worked out as they are read.

A hash table is saved in the order of its buckets, which differs from one save to the next. Its
rows have no fixed place, and another tensor holds the key of each.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from ckptcodec.core.columns import pick
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.errors import InvalidArgumentError, warn
from ckptcodec.numerics import numbers
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor, Read
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.tally import Tally
from ckptcodec.wire.crc import Bytes

_VARIABLE = "/.ATTRIBUTES/VARIABLE_VALUE"
# TensorFlow's tables are NAME-keys and NAME-values, and other libraries add more such columns.
_TABLE_COLUMN = re.compile(r"(?P<owner>.*)-(?P<column>[a-z_]+)", re.DOTALL)
# What an object that is no variable saves: its own tensors, under names that it chooses.
_ATTRIBUTE = re.compile(r"(?P<owner>.*)/\.ATTRIBUTES/(?P<column>.*)", re.DOTALL)
# The same made of variables, such as a sparse tensor's indices and values.
_VARIABLE_COLUMN = re.compile(r"(?P<owner>.*[_/.]|)(?P<column>keys|ids|indices|values)", re.DOTALL)
_KEY_COLUMN = re.compile(r"(?:.*[-_/])?(?:keys?|ids?|indices)")


class Term(NamedTuple):
    label: str
    tensors: TensorSet
    weight: float


class Means(TensorSet):
    """The mean of each floating tensor of ``terms``, and the other tensors of ``last``."""

    def __init__(self, terms: Sequence[Term], last: TensorSet, left_out: Collection[str]) -> None:
        super().__init__(dict.fromkeys(n for n in last if n not in left_out) if left_out else last)
        self._terms, self._last = terms, last
        #: The NaNs and Infs that have been read, by a finding ("A has NaN") and the tensor's name.
        self.non_finite: Tally[tuple[str, str]] = Tally()

        # The rows of lookup tables are put in the order of the last source's.
        self._keys_of = keyed_rows(last)
        self._tables: dict[str, list[LazyTensor]] = {}
        for name in sorted(filter(self.__contains__, self._keys_of)):
            if _is_averaged(last[name].dtype):
                self._tables[name] = [self._in_last_order(term, name) for term in terms]
            elif last[name].dtype.kind in ("int", "uint") and name.endswith("-values"):
                for term in terms:
                    check_ids(self._in_last_order(term, name), last[name], name)

    def __getitem__(self, name: str) -> LazyTensor:
        if not _is_averaged((tensor := self._last[name]).dtype):
            return tensor
        tensors = self._tables.get(name) or [term.tensors[name] for term in self._terms]
        return _Mean(name, tensors, self._terms, self.non_finite)

    def layouts(self, names: list[str]) -> list[Layout]:
        return self._last.layouts(names)

    def read_batch(self, names: list[str]) -> Batch:
        batch = Batch(self.layouts(names))
        for dtype, positions in batch.positions_by_type().items():
            batch.put(positions, self._read_together(pick(names, positions), dtype))
        return batch

    def _read_together(self, names: list[str], dtype: DType) -> Bytes:
        if not _is_averaged(dtype):
            return self._last.read_batch(names).data
        if self._tables.keys().isdisjoint(names):
            values = (term.tensors.read_batch(names).values() for term in self._terms)
            mean, findings = _mean(values, self._terms, dtype)
            if not findings:  # else each tensor has to count its own
                return mean.view(np.uint8).data
        return super().read_batch(names).data

    def _in_last_order(self, term: Term, name: str) -> LazyTensor:
        tensors, keys = term.tensors, self._keys_of[name]
        if tensors is self._last:
            return tensors[name]
        return reordered(tensors[name], tensors[keys], self._last[keys], keys)


class _Mean(LazyTensor):
    def __init__(
        self,
        name: str,
        tensors: Sequence[LazyTensor],
        terms: Sequence[Term],
        tally: Tally[tuple[str, str]],
    ) -> None:
        self.dtype, self.shape = tensors[0].dtype, tensors[0].shape
        self._name, self._tensors, self._terms, self._tally = name, tensors, terms, tally

    def inputs(self) -> Sequence[LazyTensor]:
        return self._tensors

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        with ExitStack() as stack:
            reads = [stack.enter_context(tensor.open(threads)) for tensor in self._tensors]
            yield lambda region: self._read(reads, region)

    @contextmanager
    def open_shared(self) -> Iterator[Read | None]:
        with ExitStack() as stack:
            reads = [stack.enter_context(tensor.open_shared()) for tensor in self._tensors]
            yield partial(self._read, list(filter(None, reads))) if all(reads) else None

    def _read(self, reads: list[Read], region: Region) -> Array:
        mean, findings = _mean((read(region) for read in reads), self._terms, self.dtype)
        for finding, count in findings.items():
            self._tally.add((finding, self._name), region, count)
        return mean


def _is_averaged(dtype: DType) -> bool:
    return dtype.kind in ("float", "complex")


def _mean(
    arrays: Iterable[Array], terms: Sequence[Term], dtype: DType
) -> tuple[Array, dict[str, int]]:
    """Of one array for each term, summed in float64; and how many NaNs and Infs come from where."""
    total, nans, infs = None, {}, {}
    may_overflow = dtype.name in ("float64", "complex128")
    arrays = list(arrays) if may_overflow else arrays
    with np.errstate(all="ignore"):
        for term, values in zip(terms, map(_wide, arrays), strict=True):
            if not np.isfinite(values).all():
                nans[term.label] = int(np.isnan(values).sum())
                infs[term.label] = int(np.isinf(values).sum())
            if term.weight != 1:
                _parts(values)[...] *= term.weight
            total = values if total is None else np.add(total, values, out=total)
        assert total is not None
        weights = [term.weight for term in terms]
        _parts(total)[...] /= math.fsum(weights)
        if may_overflow and not np.isfinite(total).all():
            _mend_overflows(total, arrays, weights)
        if any(infs.values()) and not any(nans.values()):
            nans["the sum of opposite infinities"] = int(np.isnan(total).sum())
        findings = {f"{label} has NaN": count for label, count in nans.items()}
        findings |= {f"{label} has Inf": count for label, count in infs.items()}
        return total.astype(dtype.numpy), findings


def _mend_overflows(mean: Array, arrays: Iterable[Array], weights: list[float]) -> None:
    """Where the sum passed float64's limit, divide each term before adding it."""
    found = _parts(mean)
    is_spoiled = ~np.isfinite(found)
    terms = np.stack([_parts(_wide(values))[is_spoiled] for values in arrays])
    shares = np.array(weights)[:, None] / math.fsum(weights)
    halves = (terms * (shares / 2)).sum(0)
    found[is_spoiled] = np.clip(2 * halves, terms.min(0), terms.max(0))


def _wide(values: Array) -> Array:
    return np.asarray(numbers.widened(values), order="C")


def _parts(values: Array) -> Array:
    """A flat view of real numbers. Complex arithmetic would turn an Inf in one part into NaN."""
    return values.reshape(-1).view(np.float64)


def keyed_rows(tensors: TensorSet) -> dict[str, str]:
    """For each such tensor, the name of its keys."""
    names = list(tensors)
    layouts = tensors.layouts(names)
    keys_by_owner = defaultdict(list)
    for name, layout in zip(names, layouts, strict=True):
        if layout.shape and layout.dtype.kind in ("int", "uint", "bytes"):
            match = _as_column(name)
            if match and _KEY_COLUMN.fullmatch(match["column"]):
                keys_by_owner[match["owner"]].append((name, layout.shape[0]))
    if not keys_by_owner:
        return {}

    found: dict[str, str] = {}
    for name, layout in zip(names, layouts, strict=True):
        if layout.shape and (match := _as_column(name)):
            for keys, rows in keys_by_owner.get(match["owner"], ()):
                if keys != name and rows == layout.shape[0]:
                    found[name] = keys
    return found


def reordered(values: LazyTensor, keys: LazyTensor, wanted: LazyTensor, name: str) -> LazyTensor:
    """``values``, whose rows go with ``keys``, in the order of the keys ``wanted``."""
    order = _order(_rows(keys), _rows(wanted), name)
    return values if order is None else ArrayTensor(values.read_all()[order], values.dtype)


def check_ids(values: LazyTensor, wanted: LazyTensor, name: str) -> None:
    """A table of distinct integers may be a vocabulary, which gives the rows of other tensors."""
    ours, theirs = values.read_all().reshape(-1), wanted.read_all().reshape(-1)
    if np.array_equal(ours, theirs):
        return
    has_moved = ours != theirs
    ours, theirs = ours[has_moved], theirs[has_moved]
    if np.unique(ours).size == ours.size and np.isin(ours, theirs).any():
        raise InvalidArgumentError(
            "the sources' lookup tables give the same words different ids, so the rows of their "
            "weights do not correspond",
            tensor=name,
        )
    warn(
        f"the sources differ in the lookup table {name!r}, and the last one's is kept; if it gives "
        "the rows of a weight, the mean of that is wrong"
    )


def _as_column(name: str) -> re.Match[str] | None:
    plain, patterns = name.removesuffix(_VARIABLE), (_TABLE_COLUMN, _ATTRIBUTE, _VARIABLE_COLUMN)
    return next(filter(None, (pattern.fullmatch(plain) for pattern in patterns)), None)


def _order(keys: list[object], wanted: list[object], name: str) -> list[int] | None:
    """Where each wanted key is among ``keys``; None if all are in their places."""
    if keys == wanted:
        return None
    places = defaultdict(list)  # the empty buckets of a dense table all have one key
    for place, key in reversed(list(enumerate(keys))):
        places[key].append(place)
    try:
        return [places[key].pop() for key in wanted]
    except IndexError:
        raise InvalidArgumentError(
            "the sources' tables hold different keys, so their rows can't be averaged; leave the "
            "table out with `ckpt-inspect convert --exclude` first",
            tensor=name,
        ) from None


def _rows(keys: LazyTensor) -> list[object]:
    array = keys.read_all()
    return list(map(tuple, array.reshape(len(array), -1).tolist())) if array.size else []
