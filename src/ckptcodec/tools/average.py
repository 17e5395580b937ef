"""The mean of several checkpoints of one model."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from ckptcodec.errors import InvalidArgumentError, some_of
from ckptcodec.formats.planned import PlannedSlice
from ckptcodec.lazy import Array, np
from ckptcodec.slices import Region
from ckptcodec.storage.address import StorageOptions, addressed
from ckptcodec.storage.paths import AnyPath
from ckptcodec.tools import numbers
from ckptcodec.tools.inputs import Input, Tensors, opened
from ckptcodec.tools.output import choose_target, writable, write
from ckptcodec.tools.progress import Progress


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
    with ExitStack() as stack:
        inputs = [
            stack.enter_context(opened(addressed(source, storage_options))) for source in sources
        ]
        shares = _checked(weights, len(inputs))
        _require_alike(inputs)
        last = inputs[-1]
        chosen = choose_target(last, addressed(target, storage_options), format, 1, overwrite)
        names = writable(chosen, {n: t.dtype for n, t in last.tensors.items()}, skip_unsupported)
        weighted = [(each, share) for each, share in zip(inputs, shares, strict=True) if share]
        tensors = [
            _mean([(each.plan(name), share) for each, share in weighted])
            if last.tensors[name].dtype.kind in ("float", "complex")
            else last.plan(name)
            for name in names
        ]
        return write(chosen, tensors, progress)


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


def _require_alike(inputs: Sequence[Input]) -> None:
    def label(number: int) -> str:
        checkpoint = inputs[number].checkpoint
        return f"source {number + 1}" if checkpoint is None else checkpoint._path

    def described(each: Input, name: str) -> str:
        tensor = each.tensors.get(name)
        return "absent" if tensor is None else f"{tensor.dtype.name} {list(tensor.shape)}"

    for number, other in enumerate(inputs[1:], 1):
        names = sorted({*inputs[0].tensors, *other.tensors})
        pairs = ((name, described(inputs[0], name), described(other, name)) for name in names)
        if faults := [f"{name!r} ({a} against {b})" for name, a, b in pairs if a != b]:
            raise InvalidArgumentError(
                f"{label(0)} and {label(number)} differ in name, type or shape: {some_of(faults)}"
            )


def _mean(terms: Sequence[tuple[PlannedSlice, float]]) -> PlannedSlice:
    first, total = terms[0][0], math.fsum(share for _, share in terms)

    def fetch(run: Region) -> Array:
        with np.errstate(all="ignore"):
            scaled = (_scaled(tensor.fetch(run), share) for tensor, share in terms)
            result = next(scaled)
            for values in scaled:
                result += values
            result /= total
            return result.astype(first.dtype.numpy)

    return replace(first, values=fetch)


def _scaled(values: Array, share: float) -> Array:
    wide = numbers.widened(values)
    if share != 1:
        wide *= share
    return wide
