"""The mean of several checkpoints of one model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.progress import Progress
from ckptcodec.engine.target import FormatName
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.numerics import numbers
from ckptcodec.numerics.means import Means, Term
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools import output
from ckptcodec.tools.inputs import Tensors, deduplicate_sources, label_of, open_each_once
from ckptcodec.variables.align import align
from ckptcodec.variables.table import Variables


def average(
    sources: Iterable[Tensors],
    target: AnyPath,
    weights: Iterable[float] | None = None,
    *,
    format: FormatName | None = None,
    skip_unsupported: bool = False,
    overwrite: Overwrite = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
    state_file: bool = False,
) -> str:
    """Write the mean of the floating tensors, and the last source's others; return its path.

    ``weights`` has one for each source, and they need not add up to 1. Sums are taken in float64,
    and each tensor keeps its type. The other arguments are those of ``convert``.
    """
    return average_and_count(
        sources,
        target,
        weights,
        format,
        skip_unsupported,
        overwrite,
        progress,
        storage_options,
        state_file,
    )[0]


def average_and_count(
    sources: Iterable[Tensors],
    target: AnyPath,
    weights: Iterable[float] | None,
    format: FormatName | None,
    skip_unsupported: bool,
    overwrite: Overwrite,
    progress: Progress | None,
    storage_options: StorageOptions,
    state_file: bool,
) -> tuple[str, int]:
    """Also returns how many checkpoints count.

    One that is named in several ways, as by a glob of its files, counts once. To repeat the very
    same name is to ask for it to count again.
    """
    with ExitStack() as stack:
        mentions = open_each_once(sources, storage_options, stack)
        weights = None if weights is None else list(weights)
        if weights is None or len(weights) != len(mentions):  # else each has a weight of its own
            mentions = deduplicate_sources(mentions)
        shares, given = _checked(weights, len(mentions)), [each.tensors for each in mentions]
        terms = [
            Term(label_of(tensors, number), _beside(tensors, given[-1]), share)
            for number, (tensors, share) in enumerate(zip(given, shares, strict=True), 1)
        ]
        _require_alike(terms)
        chosen = output.target_for(
            given[-1],
            resolve(target, storage_options),
            format,
            overwrite=overwrite,
            state_file=state_file,
        )
        chosen.require_source_kept(
            (f for each in given for f in each.all_files), ["its own values"]
        )
        weighted = [term for term in terms if term.weight]
        means = Means(weighted, given[-1], output.unsupported(chosen, given[-1], skip_unsupported))
        path = output.write_model(chosen, given[-1], means, progress)
    if state_file:
        output.name_as_latest(chosen)

    if len(weighted) == 1:
        warn(f"only {weighted[0].label} counts, so the mean is a copy of it")
    spoiled = defaultdict(list)
    for finding, name in means.non_finite.totals():
        spoiled[finding].append(repr(name))
    for finding, listed in spoiled.items():
        warn(f"{finding}, which reaches the mean, in {some_of(sorted(listed))}")
    return path, len(terms)


def _beside(tensors: TensorSet, last: TensorSet) -> TensorSet:
    """The tensors under the keys that the same variables have in ``last``."""
    if tensors is last:
        return tensors
    alignment = align(Variables.of(tensors), Variables.of(last))
    alignment.require_clear()
    return tensors.renamed(alignment.renames)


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
                f"{first.label} and {other.label} differ in name, type or shape: {some_of(errors)}",
                advice="`convert` with --strip-optimizer or --exclude makes copies without those",
            )
