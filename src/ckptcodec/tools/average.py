"""The mean of several checkpoints of one model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.numerics import numbers
from ckptcodec.numerics.means import Means, Term
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.layout import Layout
from ckptcodec.tools import state_files
from ckptcodec.tools.inputs import Tensors
from ckptcodec.tools.output import target_for, unsupported, write
from ckptcodec.tools.sources import label_of, open_each_once, without_respellings


def average(
    sources: Iterable[Tensors],
    target: AnyPath,
    weights: Iterable[float] | None = None,
    *,
    format: str | None = None,
    skip_unsupported: bool = False,
    overwrite: Overwrite = None,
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
    overwrite: Overwrite,
    progress: Progress | None,
    state_file: bool,
) -> str:
    _require_alike(terms)
    last = terms[-1].tensors
    chosen = target_for(last, target, format, overwrite=overwrite)
    if state_file:
        state_files.require_can_name(chosen)
    left_out = unsupported(chosen, last, skip_unsupported)
    weighted = [term for term in terms if term.weight]
    sources = (file for term in terms for file in term.tensors.all_files)
    chosen.require_source_kept(sources, ["its own values"])
    means = Means(weighted, last, left_out)
    path = write(chosen, means, progress)
    if state_file:
        state_files.name_as_latest(chosen)
    if len(weighted) == 1:
        warn(f"only {weighted[0].label} counts, so the mean is a copy of it")
    spoiled = defaultdict(list)
    for finding, name in means.non_finite.totals():
        spoiled[finding].append(repr(name))
    for finding, listed in spoiled.items():
        warn(f"{finding}, which reaches the mean, in {some_of(sorted(listed))}")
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

    def listed(term: Term) -> tuple[list[str], list[Layout]]:
        names = sorted(term.tensors)
        return names, term.tensors.layouts(names)

    first = terms[0]
    for other in terms[1:]:
        if listed(first) == listed(other):
            continue
        names = sorted({*first.tensors, *other.tensors})
        pairs = ((name, described(first, name), described(other, name)) for name in names)
        if errors := [f"{name!r} ({a} against {b})" for name, a, b in pairs if a != b]:
            raise InvalidArgumentError(
                f"{first.label} and {other.label} differ in name, type or shape: {some_of(errors)}"
            )
