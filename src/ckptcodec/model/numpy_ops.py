"""The ops in NumPy that ``ops.OPS`` does not fold, or folds only for small constants.

Each function takes the arrays of a node's inputs, and the node's settings as keywords.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model import ops
from ckptcodec.model.numpy_layers import activation

_Pairs = Sequence[tuple[int, int]]


def log_softmax(x: Array, axis: int = -1) -> Array:
    x = x - x.max(axis, keepdims=True)
    return np.asarray(x - np.log(np.exp(x).sum(axis, keepdims=True)))


def _position(name: str) -> Callable[..., Any]:
    def find(x: Array, axis: Sequence[int] | None, keepdims: bool = False) -> Any:
        return getattr(np, name)(x, axis[0] if axis else None, keepdims=keepdims)

    return find


def _cumsum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    totals = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    return totals - x if exclusive else totals


def _band(x: Array, lower: int, upper: int) -> Array:
    x = np.triu(x, -lower) if lower >= 0 else x
    return np.tril(x, upper) if upper >= 0 else x


def _top(x: Array, k: int, indices: bool = False) -> Array:
    order = np.argsort(-x, kind="stable")[..., :k]
    return order if indices else np.take_along_axis(x, order, -1)


def _gather(x: Array, ids: Array, axis: int, batch_dims: int = 0) -> Array:
    if not batch_dims:
        return x.take(ids.astype(int), axis)
    rest = axis % x.ndim - 1, batch_dims - 1 if batch_dims > 0 else batch_dims + ids.ndim - 1
    return np.stack([_gather(row, picks, *rest) for row, picks in zip(x, ids, strict=True)])


def _pad(x: Array, *filling: Array, padding: _Pairs, mode: Any) -> Any:
    return np.pad(x, padding, constant_values=filling[0]) if filling else np.pad(x, padding, mode)


def _reverse_sequences(x: Array, lengths: Array, axis: int, batch_axis: int) -> Array:
    x = np.moveaxis(x, (batch_axis, axis), (0, 1)).copy()
    for row, length in zip(x, lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return np.moveaxis(x, (0, 1), (batch_axis, axis))


def _space_to_batch(x: Array, blocks: Sequence[int], margins: _Pairs) -> Array:
    x = np.pad(x, [(0, 0), *margins, *[(0, 0)] * (x.ndim - len(margins) - 1)])
    for axis, n in reversed(list(enumerate(blocks, 1))):
        x = np.concatenate([x.take(range(at, x.shape[axis], n), axis) for at in range(n)])
    return x


def _batch_to_space(x: Array, blocks: Sequence[int], margins: _Pairs) -> Array:
    for axis, (n, (start, end)) in enumerate(zip(blocks, margins, strict=True), 1):
        x = np.stack(np.split(x, n), axis + 1)
        x = x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])
        x = x.take(range(start, x.shape[axis] - end), axis)
    return x


def _product(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Any:
    return (a.swapaxes(-1, -2) if transpose_a else a) @ (b.swapaxes(-1, -2) if transpose_b else b)


def _fourier(x: Array, rank: int, inverse: bool, length: Sequence[int] | None = None) -> Any:
    transform = getattr(np.fft, f"{'i' * inverse}{'r' * bool(length)}fftn")
    return transform(x, length or None, range(-rank, 0))


def _with_item(items: tuple[Any, ...], position: Array, item: Array) -> tuple[Any, ...]:
    at = range(len(items))[int(position)]
    return (*items[:at], item, *items[at + 1 :])


def _stacked(items: tuple[Any, ...]) -> Array:
    """An item that was never set stands for zeros."""
    known = [each for each in items if each is not None]
    return np.stack([np.zeros_like(known[0]) if each is None else each for each in items])


_RENAMED = {"Acos": "arccos", "Asin": "arcsin", "Atan": "arctan", "Atan2": "arctan2"}
_RENAMED |= {"ComplexAbs": "abs", **{n: n.lower() for n in ("Angle", "Conj", "Imag", "Real")}}

RULES: dict[str, Callable[..., Any]] = {
    **{op: row.fold for op, row in ops.OPS.items() if row.fold},
    **{op: ops.of_numpy(name) for op, name in _RENAMED.items()},
    **{op: _position(op.lower()) for op in ("ArgMax", "ArgMin")},
    # An output gets its node's type anyway.
    **dict.fromkeys(("Cast", "Dropout", "StopGradient"), lambda x, **settings: x),
    "Activation": activation,
    "BatchToSpaceND": _batch_to_space,
    "Complex": lambda a, b: a + 1j * b,
    "Cumsum": _cumsum,
    "DivNoNan": lambda a, b: np.where(b == 0, 0, a / b),
    "Einsum": lambda *xs, equation: np.einsum(equation, *xs, optimize=True),
    "FFT": _fourier,
    "Gather": _gather,
    "GatherNd": lambda x, ids: x[tuple(np.moveaxis(ids, -1, 0))],
    "If": lambda yes, no, flag: yes if flag else no,
    "ListGet": lambda items, position: items[int(position)],
    "ListNew": lambda length: (None,) * length,
    "ListSet": _with_item,
    "ListStack": _stacked,
    "LogSoftmax": log_softmax,
    "MatMul": _product,
    "MatrixBandPart": _band,
    "OneHot": lambda x, depth, axis: np.moveaxis(x[..., None] == np.arange(depth), -1, axis),
    "Pad": _pad,
    "Repeat": lambda x, count, axis: x.repeat(count, axis),
    "ReverseSequence": _reverse_sequences,
    "Shape": lambda x: np.array(x.shape),
    "Softmax": lambda x, axis: np.exp(log_softmax(x, axis)),
    "SpaceToBatchND": _space_to_batch,
    "TopK": _top,
    "TruncateDiv": lambda a, b: np.trunc(a / b),
}
