"""Convolutions, poolings, norms and recurrent layers in NumPy, as TensorFlow computes them.

Each function takes a node whose settings are plain numbers, the arrays of its inputs, and the
arrays of its weights by role.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, TypeAlias

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model import ops
from ckptcodec.model.layers import CELLS
from ckptcodec.model.nodes import Node

Weights: TypeAlias = Mapping[str, "Array"]
Rule: TypeAlias = Callable[[Node, Sequence["Array"], Weights], Any]

_SELU = 1.6732632423543772, 1.0507009873554805  # its alpha and its scale


def activation(x: Array, activation: str, alpha: float = 1) -> Array:
    if activation in ("elu", "selu"):
        alpha, scale = _SELU if activation == "selu" else (alpha, 1)
        return scale * np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))
    if activation in ("linear", "softsign"):
        return x if activation == "linear" else x / (1 + np.abs(x))
    return ops.ACTIVATIONS[activation](x, alpha)


def _with_channels_last(rule: Callable[[Node, Array, Weights], Array]) -> Rule:
    def apply(node: Node, inputs: Sequence[Array], weights: Weights) -> Array:
        axis = 1 if node.attrs["channels_first"] else -1
        y = rule(node, np.moveaxis(inputs[0], axis, -1), weights)
        return np.moveaxis(y + weights.get("bias", 0), -1, axis)

    return apply


def _taps(node: Node, counts: Sequence[int]) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """Each position in a window, with the index of what it sees in ``counts`` windows an axis."""
    attrs = node.attrs
    sizes = attrs.get("pool_size") or node.weights["kernel"].shape[:-2]
    rates = attrs.get("dilation_rate") or [1] * len(sizes)
    for tap in product(*map(range, sizes)):
        axes = zip(tap, rates, counts, attrs["strides"], strict=True)
        index = (slice(i * rate, i * rate + (n - 1) * by + 1, by) for i, rate, n, by in axes)
        yield tap, (slice(None), *index)


def _windows(node: Node, x: Array, filling: float) -> Iterator[tuple[tuple[int, ...], Array]]:
    x = np.pad(x, [(0, 0), *ops.padding_of(node, x.shape[1:-1]), (0, 0)], constant_values=filling)
    axes = zip(x.shape[1:-1], ops.spans_of(node), node.attrs["strides"], strict=True)
    counts = [(size - span) // stride + 1 for size, span, stride in axes]
    if min(counts) < 1:
        raise ValueError("the input is smaller than the window")
    return ((tap, x[index]) for tap, index in _taps(node, counts))


def _times(x: Array, matrix: Array) -> Array:
    """As one matrix product, which is much faster than NumPy's product for each leading index."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _convolution(node: Node, x: Array, weights: Weights) -> Any:
    kernel, windows = weights["kernel"], _windows(node, x, 0)
    if node.op == "DepthwiseConv":
        y: Any = sum(seen[..., None] * kernel[tap] for tap, seen in windows)
        return y.reshape(*y.shape[:-2], -1)
    groups = x.shape[-1] // kernel.shape[-2]

    def of_tap(seen: Array, matrix: Array) -> Array:
        parts = map(_times, np.split(seen, groups, -1), np.split(matrix, groups, -1))
        return np.concatenate(list(parts), -1)

    return sum(of_tap(seen, kernel[tap]) for tap, seen in windows)


def _transposed(node: Node, x: Array, weights: Weights) -> Array:
    """It gives a stretch of the full result, which starts where the forward padding would end."""
    kernel, wanted, given = weights["kernel"], node.attrs["output_size"], x.shape[1:-1]
    starts = [before for before, _ in ops.padding_of(node, wanted)]
    axes = zip(given, node.attrs["strides"], ops.spans_of(node), strict=True)
    y = np.zeros((len(x), *(n * by + span for n, by, span in axes), kernel.shape[-2]), x.dtype)
    for tap, index in _taps(node, given):
        y[index] += _times(x, kernel[tap].T)
    return y[(slice(None), *(slice(at, at + n) for at, n in zip(starts, wanted, strict=True)))]


def _pooling(node: Node, x: Array, weights: Weights) -> Any:
    """The padding counts in neither the maximum nor the mean."""
    if node.op == "MaxPooling":
        y: Any = -np.inf
        for _, seen in _windows(node, x, -np.inf):
            y = np.maximum(y, seen)
        return y
    total, count = (sum(seen for _, seen in _windows(node, a, 0)) for a in (x, np.ones_like(x)))
    return total / count


def _norm(node: Node, inputs: Sequence[Array], weights: Weights) -> Any:
    attrs, axis = node.attrs, node.attrs.get("axis", -1)
    x = np.moveaxis(inputs[0], axis, -1)
    shape, axes = x.shape, tuple(range(x.ndim - 1))
    if node.op == "LayerNormalization":
        x, axes = x.reshape(-1, math.prod(shape[-attrs["rank"] :])), (1,)
        weights = {role: each.reshape(shape[-attrs["rank"] :]) for role, each in weights.items()}
    elif node.op == "GroupNormalization":
        x, axes = x.reshape(len(x), -1, attrs["groups"], shape[-1] // attrs["groups"]), (1, 3)
    if "moving_mean" in weights:
        mean, variance = weights["moving_mean"], weights["moving_variance"]
    else:
        mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    y = ((x - mean) / np.sqrt(variance + attrs["epsilon"])).reshape(shape)
    return np.moveaxis(y * weights.get("gamma", 1) + weights.get("beta", 0), -1, axis)


def _step(node: Node, given: Array, states: list[Array], weights: Weights) -> list[Array]:
    """A cell's next states. ``given`` is one step's input, times the kernel and with the bias."""
    attrs, h, kernel = node.attrs, states[0], weights["recurrent_kernel"]
    cell, name = attrs.get("cell", node.op), attrs["activation"]
    held = h @ kernel + weights.get("recurrent_bias", 0)
    if cell == "SimpleRNN":
        return [activation(given + held, name)]
    gates = np.split(activation(given + held, attrs["recurrent_activation"]), 2 + len(states), 1)
    third = slice(2 * h.shape[1], 3 * h.shape[1])
    if cell == "LSTM":
        c = gates[1] * states[1] + gates[0] * activation((given + held)[:, third], name)
        return [gates[3] * activation(c, name), c]
    kept, reset = gates[:2]
    inner = reset * held[:, third] if attrs.get("reset_after") else (reset * h) @ kernel[:, third]
    return [kept * h + (1 - kept) * activation(given[:, third] + inner, name)]


def _one_way(node: Node, inputs: Sequence[Array], weights: Weights) -> list[Array]:
    """The outputs of all the steps, and the last states. A masked step keeps the states."""
    (x, *states), masked = inputs, node.attrs.get("mask")
    mask = states.pop() if "mask" in node.attrs else np.ones(x.shape[:2], bool)
    output = np.zeros((len(x), len(weights["recurrent_kernel"])), x.dtype)
    states, outputs = states or [output] * (1 + (node.attrs.get("cell", node.op) == "LSTM")), []
    given = _times(x, weights["kernel"]) + weights.get("bias", 0)
    for at in range(x.shape[1]):
        new, counts = _step(node, given[:, at], states, weights), mask[:, at, None]
        output = np.where(counts, new[0], 0 if masked == "zeros" else output)
        states = [np.where(counts, a, b) for a, b in zip(new, states, strict=True)]
        outputs.append(output)
    return [np.stack(outputs, 1), *states]


def _both_ways(node: Node, inputs: Sequence[Array], weights: Weights) -> list[Array]:
    (x,), side = inputs, "backward_"
    theirs = {role.removeprefix(side): w for role, w in weights.items() if role.startswith(side)}
    forward, backward = _one_way(node, [x], weights), _one_way(node, [x[:, ::-1]], theirs)
    backward[0] = backward[0][:, ::-1]
    return [np.concatenate(pair, -1) for pair in zip(forward[:2], backward, strict=False)]


def _resize(node: Node, inputs: Sequence[Array], weights: Weights) -> Array:
    (x,), attrs = inputs, node.attrs
    aligns, is_centered = attrs["align_corners"], attrs["half_pixel_centers"]
    for axis, size in enumerate(attrs["size"], 1):
        old, steps = x.shape[axis], np.arange(size, dtype=np.float32)
        scale = (old - 1) / (size - 1) if aligns and size > 1 else old / size
        at = (steps + 0.5 * is_centered) * scale
        if attrs["method"] == "nearest":
            x = x.take((at + 0.5 * aligns).astype(int), axis, mode="clip")
            continue
        at, is_cubic = at - 0.5 * is_centered, attrs["method"] == "bicubic"
        taps = np.floor(at).astype(int)[:, None] + (range(-1, 3) if is_cubic else range(2))
        shares = _cubic(at, taps, old, is_centered) if is_cubic else 1 - abs(at[:, None] - taps)
        near = np.moveaxis(x, axis, -1).take(taps, -1, mode="clip")
        x = np.moveaxis((near * shares).sum(-1), -1, axis)
    return x


def _cubic(at: Array, taps: Array, size: int, is_centered: bool) -> Any:
    """The share of each tap. TensorFlow takes those from a table of 1024 steps."""
    a, d = -0.5 if is_centered else -0.75, abs(np.round(at * 1024)[:, None] / 1024 - taps)
    shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    if not is_centered:
        return shares
    shares *= (taps >= 0) & (taps < size)
    return shares / shares.sum(1, keepdims=True)


def _local_response(node: Node, inputs: Sequence[Array], weights: Weights) -> Any:
    (x,), attrs, radius = inputs, node.attrs, node.attrs["depth_radius"]
    squares = np.pad(x * x, [(0, 0)] * 3 + [(radius, radius)])
    near = sum(squares[..., at : at + x.shape[-1]] for at in range(2 * radius + 1))
    return x / (attrs["bias"] + attrs["alpha"] * near) ** attrs["beta"]


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Conv", "DepthwiseConv"), _with_channels_last(_convolution)),
    **dict.fromkeys(("AveragePooling", "MaxPooling"), _with_channels_last(_pooling)),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "LayerNormalization"), _norm),
    **dict.fromkeys(CELLS, _one_way),
    "Bidirectional": _both_ways,
    "ConvTranspose": _with_channels_last(_transposed),
    "Dense": lambda node, xs, weights: _times(xs[0], weights["kernel"]) + weights.get("bias", 0),
    "Embedding": lambda node, xs, weights: weights["embeddings"][xs[0].astype(int)],
    "LRN": _local_response,
    "Resize": _resize,
}
