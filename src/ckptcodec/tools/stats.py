"""Statistics of each tensor's values, in one pass and in float64."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from operator import attrgetter, truediv

from ckptcodec.core import frames
from ckptcodec.core.dtypes import DType
from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Shape
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Progress
from ckptcodec.numerics import summary
from ckptcodec.numerics.computing import SameName, for_each_name
from ckptcodec.numerics.numbers import Histogram
from ckptcodec.numerics.results import ResultsByName
from ckptcodec.numerics.summary import Sightings, Summary
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.variables.table import Filter, Globs
from ckptcodec.wire.lists import map_alike

#: Each of these fields, and the field of a summary that it is.
_OF_FINITE_VALUES = {"min": "low", "max": "high", "mean": "mean", "std": "std", "l2_norm": "norm"}


@dataclass(frozen=True)
class TensorStats:
    """All but the counts are of the finite values, and None if there is none.

    Complex numbers count by their magnitudes, and booleans as 0 and 1.
    """

    dtype: str
    shape: tuple[int, ...]
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    l2_norm: float | None = None
    #: The share of all the elements that are zero.
    zero_fraction: float | None = None
    nan_count: int = 0
    inf_count: int = 0
    #: The index of the first of each, in C order.
    first_nan: tuple[int, ...] | None = None
    first_inf: tuple[int, ...] | None = None
    histogram: Histogram | None = None


def stats(
    source: Tensors,
    *,
    include: Globs = None,
    exclude: Globs = None,
    threads: int | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
) -> Mapping[str, TensorStats]:
    """Describe the values of each tensor of a checkpoint or a mapping, sorted by name.

    ``include`` and ``exclude`` are globs that pick tensors. ``threads`` caps the threads, and an
    ``executor`` does the work in their place. ``progress`` gets the bytes done and in all.
    """
    options = RunOptions(threads=threads, progress=progress, executor=executor)
    with opened(source, storage_options) as given:
        names = Filter(include, exclude).select(given)
        return ResultsByName(TensorStats, stats_of(given, names, options))


def stats_of(tensors: TensorSet, names: list[str], options: RunOptions) -> Iterator[Frame]:
    """``stats`` as frames, with a ``name`` too, and with the histograms packed."""
    return for_each_name(_Describing(), [tensors], names, options)


class _Describing:
    def of_runs(self, dtypes: Sequence[DType], values: Sequence[Array], counts: Array) -> Frame:
        return summary.of_runs(dtypes[0], values[0], counts)

    def join(self, runs: Frame) -> Frame:
        return frames.of([summary.join(frames.tuples(Summary, runs))._asdict()])

    def results(self, layouts: Sequence[list[Layout]], joined: Frame) -> Frame:
        shapes, bins = map_alike(attrgetter("shape"), layouts[0]), joined["bins"]
        found: Frame = {"dtype": [layouts[0][0].dtype.name] * len(shapes), "shape": shapes}
        for field, source in _OF_FINITE_VALUES.items():
            pairs = zip(joined[source], bins, strict=True)
            found[field] = joined[source] if all(bins) else [x if b else None for x, b in pairs]
        found["zero_fraction"] = list(map(truediv, joined["zeros"], joined["size"]))
        for kind in ("nan", "inf"):
            found[f"{kind}_count"] = map_alike(attrgetter("total"), joined[f"{kind}s"])
        for kind in ("nan", "inf"):
            found[f"first_{kind}"] = map_alike(_first, joined[f"{kind}s"], shapes)
        return found | {"histogram": bins}

    def otherwise(self, tensors: SameName, threads: int) -> Frame:
        (tensor,) = filter(None, tensors)
        for _ in tensor.string_lists():  # there is nothing to say of them, but damage must show
            pass
        return frames.of([vars(TensorStats(tensor.dtype.name, tensor.shape))])


def _first(seen: Sightings, shape: Shape) -> tuple[int, ...] | None:
    return None if seen.first is None else tuple(map(int, np.unravel_index(seen.first, shape)))
