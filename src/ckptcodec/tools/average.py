"""The mean of several checkpoints of one model."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.storage.address import StorageOptions, addressed, parse
from ckptcodec.storage.paths import AnyPath
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tools import numbers, tables
from ckptcodec.tools.inputs import Input, Tensors, opened
from ckptcodec.tools.output import choose_target, writable, write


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
) -> str:
    """Write the mean of the floating tensors, and the last source's others; return its path.

    Sums are taken in float64, and each tensor keeps its type. Weights need not add up to 1.
    """
    if isinstance(sources, str | bytes | os.PathLike | Mapping):
        raise TypeError("sources must be a list of checkpoints, not one")
    with opened_sources(sources, weights, storage_options) as terms:
        return write_mean(
            terms,
            addressed(target, storage_options),
            format=format,
            skip_unsupported=skip_unsupported,
            overwrite=overwrite,
            progress=progress,
        )


class Term(NamedTuple):
    label: str
    given: Input
    weight: float


@contextmanager
def opened_sources(
    sources: Iterable[Tensors], weights: Iterable[float] | None, storage_options: StorageOptions
) -> Iterator[list[Term]]:
    """A checkpoint that is named in several ways, as by a glob of its files, counts once.

    To repeat the very same name is to ask for it to count again.
    """
    listed = [addressed(source, storage_options) for source in sources]
    with ExitStack() as stack:
        inputs: dict[object, Input] = {}
        spellings: dict[object, list[object]] = {}
        identities = []
        for number, source in enumerate(listed):
            with ExitStack() as attempt:
                given = attempt.enter_context(opened(source))
                identity = _identity(source, given) or number
                identities.append(identity)
                spellings[identity] = [
                    *spellings.pop(identity, []),
                    source,
                ]  # the last place counts
                if identity not in inputs:
                    inputs[identity] = given
                    stack.push(attempt.pop_all())

        merged = {key for key, named in spellings.items() if any(n != named[0] for n in named[1:])}
        last_place = {identity: place for place, identity in enumerate(identities)}
        counted = [k for i, k in enumerate(identities) if k not in merged or i == last_place[k]]
        weights = None if weights is None else list(weights)
        if weights is not None and len(weights) == len(identities):
            counted = identities  # each was given a weight of its own
        elif merged:
            names = [_label(inputs[key], 0) for key in spellings if key in merged]
            warn(
                f"several of the paths lead to one checkpoint, which counts once: {some_of(names)}"
            )
        shares = _checked(weights, len(counted))
        yield [
            Term(_label(inputs[key], number), inputs[key], share)
            for number, (key, share) in enumerate(zip(counted, shares, strict=True), 1)
        ]


def write_mean(
    terms: Sequence[Term],
    target: AnyPath,
    *,
    format: str | None,
    skip_unsupported: bool,
    overwrite: bool,
    progress: Progress | None,
) -> str:
    _require_alike(terms)
    last = terms[-1].given
    chosen = choose_target(last, target, format, 1, overwrite)
    names = writable(chosen, {n: t.dtype for n, t in last.tensors.items()}, skip_unsupported)
    weighted = [term for term in terms if term.weight]
    keys_of = tables.keyed_rows(last.tensors)
    with_nan: defaultdict[str, set[str]] = defaultdict(set)

    def in_last_order(term: Term, name: str) -> PlannedSlice:
        if name not in keys_of or term.given is last:
            return term.given.plan(name)
        keys = keys_of[name]
        return tables.reordered(term.given.plan(name), term.given.plan(keys), last.plan(keys))

    tensors = []
    for name in names:
        kind = last.tensors[name].dtype.kind
        if kind in ("float", "complex"):
            tensors.append(_mean([(in_last_order(t, name), t) for t in weighted], with_nan))
            continue
        if name in keys_of and kind in ("int", "uint") and name.endswith("-values"):
            for term in weighted:
                tables.require_same_ids(in_last_order(term, name), last.plan(name))
        tensors.append(last.plan(name))

    path = write(chosen, tensors, progress)
    if len(weighted) == 1:
        warn(f"only {weighted[0].label} counts, so the mean is a copy of it")
    for label, spoiled in with_nan.items():
        warn(f"{label} has NaN, and so has the mean, in {some_of(sorted(map(repr, spoiled)))}")
    return path


def _identity(source: Tensors, given: Input) -> str | None:
    """What all the paths to one checkpoint have in common. None if ``source`` is no path."""
    if given.checkpoint is None or given.checkpoint is source:
        return None
    first = given.checkpoint.files[0]
    return first if parse(source) else os.path.realpath(first)


def _label(given: Input, number: int) -> str:
    return f"source {number}" if given.checkpoint is None else given.checkpoint._path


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
        tensor = term.given.tensors.get(name)
        return "absent" if tensor is None else f"{tensor.dtype.name} {list(tensor.shape)}"

    first = terms[0]
    for other in terms[1:]:
        names = sorted({*first.given.tensors, *other.given.tensors})
        pairs = ((name, described(first, name), described(other, name)) for name in names)
        if errors := [f"{name!r} ({a} against {b})" for name, a, b in pairs if a != b]:
            raise InvalidArgumentError(
                f"{first.label} and {other.label} differ in name, type or shape: {some_of(errors)}"
            )


def _mean(
    parts: Sequence[tuple[PlannedSlice, Term]], with_nan: defaultdict[str, set[str]]
) -> PlannedSlice:
    """``with_nan`` collects the names of the tensors that have a NaN, by source."""
    first, total = parts[0][0], math.fsum(term.weight for _, term in parts)

    def weighted(tensor: PlannedSlice, term: Term, chunk: Region) -> Array:
        values = _scaled(tensor.fetch(chunk), term.weight)
        if np.isnan(values).any():
            with_nan[term.label].add(tensor.name)
        return values

    def fetch(chunk: Region) -> Array:
        with np.errstate(all="ignore"):
            result = weighted(*parts[0], chunk)
            for part in parts[1:]:
                result += weighted(*part, chunk)
            result /= total
            return result.astype(first.dtype.numpy)

    return replace(first, values=fetch)


def _scaled(values: Array, share: float) -> Array:
    wide = numbers.widened(values)
    if share != 1:
        wide *= share
    return wide
