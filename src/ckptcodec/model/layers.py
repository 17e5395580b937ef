"""Recognising layers where a graph spells them out in small ops.

``make`` is called for each op in the order of computing. If the op completes a pattern, the result
is one node for the whole layer, and the small ops before it are simply no longer needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model import ops
from ckptcodec.model.graph import shortest
from ckptcodec.model.nodes import Node, Value, product

CONVOLUTIONS = ("Conv", "DepthwiseConv", "ConvTranspose")
POOLINGS = ("MaxPooling", "AveragePooling")
CELLS = ("LSTM", "GRU", "SimpleRNN")
NORMS = ("BatchNormalization", "LayerNormalization")

_CURVES = {"Activation", "Erf", "Erfc", "Maximum", "Minimum"}
_POINTWISE = {*_CURVES, "Add", "Sub", "Mul", "RealDiv", "Pow", "Neg", "Square", "Exp", "Log"}
_MAX_POINTWISE = 12  # ops in the spelling of one activation
_MAX_PROBED_RANK = 6
_PROBES = (0, *(sign * 1.5**power for sign in (1, -1) for power in range(-12, 40)))


def make(
    name: str,
    op: str,
    inputs: Sequence[Value] = (),
    attrs: Mapping[str, Any] | None = None,
    weights: Mapping[str, Value] | None = None,
) -> Value:
    value = ops.node(name, op, inputs, attrs, weights)
    for pattern in _PATTERNS.get(op, ()) if value.const is None and not value.is_weight else ():
        try:
            if found := pattern(value.node):
                return found
        except ops.MISFIT:  # a shape that the pattern needs is not known
            continue
    return value


def channel_axis(node: Node) -> int:
    """Counted from the end."""
    if "axis" in node.attrs and node.op == "BatchNormalization":
        return int(node.attrs["axis"])
    return -1 - len(node.attrs["strides"]) if node.attrs.get("channels_first") else -1


def _changed(name: str, layer: Node, inputs: Sequence[Value] | None = None, **new: Any) -> Value:
    """The layer with other inputs, or with more weights or other settings."""
    weights = {role: each for role, each in new.items() if isinstance(each, Value)}
    attrs = {**layer.attrs, **{key: each for key, each in new.items() if key not in weights}}
    return ops.node(name, layer.op, inputs or layer.inputs, attrs, {**layer.weights, **weights})


def either_way(value: Value | Node, *names: str) -> Iterator[tuple[Value, Value]]:
    """The two inputs in both orders, if it is from one of these ops."""
    node = value.node if isinstance(value, Value) else value
    if node.op in names:
        a, b = node.inputs
        yield from ((a, b), (b, a))


def _input_of(value: Value, *names: str) -> Value | None:
    return value.node.inputs[0] if value.op in names else None


def _along(weight: Value, layer: Node) -> Value | None:
    """The weight in the shape that the layer has for it, if it has one value for each channel."""
    shape, axis = (
        layer.outputs[0].shape or (layer.weights["kernel"].shape[-1],),
        channel_axis(layer),
    )
    wanted = shape[-layer.attrs["rank"] :] if "rank" in layer.attrs else (shape[axis],)
    spelt = (*wanted, *[1] * (-1 - axis))
    fits = weight.shape[-len(spelt) :] == spelt and product(weight.shape) == product(wanted)
    if not (weight.is_weight and fits and len(weight.shape) <= len(shape)):
        return None
    is_flat = weight.shape == wanted
    return weight if is_flat else ops.node(weight.node.name, "Reshape", [weight], {"shape": wanted})


def _with_bias(node: Node) -> Value | None:
    for x, other in either_way(node, "Add"):
        role = "beta" if x.op in NORMS else "bias"
        lacks_it = x.op in ("Dense", *CONVOLUTIONS, *NORMS) and role not in x.node.weights
        if lacks_it and (bias := _along(other, x.node)):
            return _changed(node.name, x.node, None, **{role: bias})
    return None


def _with_scale(node: Node) -> Value | None:
    for x, other in either_way(node, "Mul"):
        is_bare = x.op in NORMS and not x.node.weights.keys() & {"gamma", "beta"}
        if is_bare and (gamma := _along(other, x.node)):
            return _changed(node.name, x.node, gamma=gamma)
    return None


def _norm_by_one_product(node: Node) -> Value | None:
    """x * scale + (beta - mean * scale), as tf.nn.batch_normalization has it."""
    for scaled, shift in either_way(node, "Add"):
        for x, scale in either_way(scaled, "Mul") if shift.op in ("Sub", "Mul") else ():
            beta, moved = shift.node.inputs if shift.op == "Sub" else (None, shift)
            for mean in (a for a, b in either_way(moved, "Mul") if b is scale):
                center = mean if beta else _input_of(mean, "Neg")
                for root, gamma in [(scale, None), *either_way(scale, "Mul")]:
                    spread = _input_of(root, "Rsqrt")
                    if center and spread and (found := _norm(node.name, x, center, spread)):
                        found = make(node.name, "Mul", [found, gamma]) if gamma else found
                        return make(node.name, "Add", [found, beta]) if beta else found
    return None


def _norm_by_division(node: Node) -> Value | None:
    """(x - mean) / sqrt(variance + epsilon), or times the reciprocal of that root."""
    pairs = either_way(node, "Mul") if node.op == "Mul" else [(node.inputs[0], node.inputs[1])]
    for centered, root in pairs:
        spread = _input_of(root, "Rsqrt" if node.op == "Mul" else "Sqrt")
        if spread and centered.op == "Sub":
            return _norm(node.name, centered.node.inputs[0], centered.node.inputs[1], spread)
    return None


def _norm(name: str, x: Value, mean: Value, spread: Value) -> Value | None:
    variance, epsilon = next(
        ((a, b.number) for a, b in either_way(spread, "Add") if b.number is not None), (None, 0)
    )
    if variance is None:
        return None
    attrs: dict[str, Any] = {"epsilon": shortest(epsilon)}
    if mean.is_weight and variance.is_weight and mean.shape == variance.shape:
        sizes = mean.shape
        attrs["axis"] = next((i for i, n in enumerate(sizes) if n > 1), len(sizes) - 1) - len(sizes)
        bare = ops.node(name, "BatchNormalization", [x], attrs).node
        first, second = _along(mean, bare), _along(variance, bare)
        if first and second and not (first.is_trained or second.is_trained):
            return _changed(name, bare, moving_mean=first, moving_variance=second)
    elif mean.op == "Mean" and mean.node.inputs[0] is x:
        rank = len(x.shape)
        axes = sorted(axis % rank for axis in mean.node.attrs["axis"])
        is_of_the_last = axes == list(range(rank))[-len(axes) :] and len(mean.shape) == rank
        if is_of_the_last and rank <= _MAX_PROBED_RANK and _is_variance(variance, x, tuple(axes)):
            return ops.node(name, "LayerNormalization", [x], attrs | {"rank": len(axes)})
    return None


def _is_variance(value: Value, x: Value, axes: tuple[int, ...]) -> bool:
    """Each version of TensorFlow and Keras spells it in another way, so it is tried on numbers."""

    def computed(each: Value, probe: Array, depth: int) -> Any:
        if each is x or each.number is not None:
            return probe if each is x else float(each.number)
        arrays = [computed(v, probe, depth - 1) for v in each.node.inputs] if depth else []
        if each.op == "StopGradient":
            return arrays[0]
        fold = (
            ops.OPS[each.op].fold if each.op in (*_POINTWISE, "Mean", "SquaredDifference") else None
        )
        if fold is None or not arrays:
            raise ValueError
        return fold(*arrays, **each.node.attrs)

    wave = np.sin(np.arange(3 ** len(x.shape)) ** 2.0).reshape([3] * len(x.shape)) + 0.5
    for probe in (wave * 1e-4, wave, wave * 1e4):
        found, wanted = computed(value, probe, _MAX_POINTWISE), probe.var(axes, keepdims=True)
        if np.shape(found) != wanted.shape or not np.allclose(found, wanted, rtol=1e-6, atol=0):
            return False
    return True


def _fused_layer_norm(node: Node) -> Value | None:
    """Keras 2 makes each row a channel, and normalizes by the batch's own statistics."""
    norm = node.inputs[0].node
    if norm.op != "BatchNormalization" or "moving_mean" in norm.weights:
        return None
    x, rows = _input_of(norm.inputs[0], "Reshape"), norm.inputs[0].shape
    fills = [_input_of(each, "Fill") or each for each in norm.weights.values()]
    is_plain = [each.const is not None and set(each.const.flat) for each in fills] == [{1}, {0}]
    if not (x and is_plain and x.shape == node.outputs[0].shape and norm.attrs["axis"] == -3):
        return None
    attrs = {"epsilon": norm.attrs["epsilon"], "rank": 1}
    is_of_rows = (rows[0], rows[2:]) == (1, (x.shape[-1], 1))
    return ops.node(node.name, "LayerNormalization", [x], attrs) if is_of_rows else None


def _dense(node: Node) -> Value | None:
    x, kernel = node.inputs
    if not kernel.is_weight or len(kernel.shape) != 2 or node.attrs["transpose_a"]:
        return None
    if node.attrs["transpose_b"]:
        kernel = make(kernel.node.name, "Transpose", [kernel], {"axes": (1, 0)})
    return ops.node(node.name, "Dense", [x], weights={"kernel": kernel})


def _dense_on_more_axes(node: Node) -> Value | None:
    """tf.tensordot makes a matrix of its input, and shapes the product back."""
    layer = node.inputs[0].node
    x = _input_of(layer.inputs[0], "Reshape") if layer.op == "Dense" else None
    if x and x.shape[-1] == layer.weights["kernel"].shape[0]:
        found = _changed(node.name, layer, [x])
        return found if found.shape == node.outputs[0].shape else None
    return None


def _reshape(node: Node) -> Value | None:
    x, shape = node.inputs[0], node.outputs[0].shape
    if x.op in ("Reshape", "Flatten"):
        return make(node.name, "Reshape", x.node.inputs, {"shape": node.attrs["shape"]})
    if x.shape == shape and shape is not None:
        return x
    is_flatten = len(shape) == 2 < len(x.shape) and shape[0] == x.shape[0]
    return ops.node(node.name, "Flatten", [x]) if is_flatten else None


def _transpose(node: Node) -> Value | None:
    (x,), axes = node.inputs, node.attrs["axes"]
    if axes == tuple(range(len(axes))):
        return x
    if x.op == "Transpose":
        both = tuple(x.node.attrs["axes"][axis] for axis in axes)
        return make(node.name, "Transpose", x.node.inputs, {"axes": both})
    if x.op == "Reverse":  # so that it meets the Transpose that a recurrent layer starts with
        moved = tuple(axes.index(axis % len(axes)) for axis in x.node.attrs["axis"])
        inner = make(node.name, "Transpose", x.node.inputs, node.attrs)
        return make(x.node.name, "Reverse", [inner], {"axis": moved})
    return None


def _one_dimensional(node: Node) -> Value | None:
    """TensorFlow has no 1-D ops, and runs the 2-D one on an extra axis."""
    layer = node.inputs[0].node
    if layer.op not in (*CONVOLUTIONS, *POOLINGS) or len(layer.attrs["strides"]) != 2:
        return None
    x, (axis,) = _input_of(layer.inputs[0], "ExpandDims"), node.attrs["axis"]
    at = ops.spatial_axes(layer).index(axis % 4)
    is_idle = ops.spans_of(layer)[at] == 1 and ops.padding_of(layer, [1, 1])[at] == (0, 0)
    if not x or not is_idle or layer.inputs[0].node.attrs["axis"] % 4 != axis % 4:
        return None
    new: dict[str, Any] = {k: (v[1 - at],) for k, v in layer.attrs.items() if type(v) is tuple}
    if kernel := layer.weights.get("kernel"):
        new["kernel"] = ops.node(kernel.node.name, "Squeeze", [kernel], {"axis": (at,)})
    return _changed(node.name, layer, [x], **new)


def _padded(node: Node) -> Value | None:
    """Zeros around the input of a convolution are its padding."""
    pad, axes = node.inputs[0].node, ops.spatial_axes(node)
    if pad.op != "Pad" or node.attrs["padding"] != "valid" or len(pad.inputs) > 1:
        return None
    pairs = pad.attrs["padding"]
    is_spatial = all(pair == (0, 0) for i, pair in enumerate(pairs) if i not in axes)
    if pad.attrs["mode"] == "constant" and is_spatial and not any(pad.dims()):
        return _changed(node.name, node, pad.inputs, padding=tuple(pairs[i] for i in axes))
    return None


def _dilated(node: Node) -> Value | None:
    layer = node.inputs[0].node
    spread = layer.inputs[0].node if layer.op in ("Conv", "DepthwiseConv") else layer
    if spread.op != "SpaceToBatchND" or spread.attrs["blocks"] != node.attrs["blocks"]:
        return None
    attrs, ones = layer.attrs, (1,) * len(node.attrs["blocks"])
    if (attrs["padding"], attrs["strides"], attrs["dilation_rate"]) != ("valid", ones, ones):
        return None
    pairs = zip(spread.attrs["margins"], node.attrs["margins"], strict=True)
    padding = tuple((pad[0] - crop[0], pad[1] - crop[1]) for pad, crop in pairs)
    if attrs["channels_first"] or min(map(min, padding)) < 0:
        return None
    found = _changed(node.name, layer, spread.inputs, dilation_rate=node.attrs["blocks"])
    same = _changed(node.name, found.node, padding="same")
    is_same = tuple(ops.padding_of(same.node, ones)) == padding
    return same if is_same else _changed(node.name, found.node, padding=padding)


def _embedding(node: Node) -> Value | None:
    table, ids = node.inputs
    if table.is_weight and len(table.shape) == 2 and node.attrs == {"axis": 0}:
        attrs = {"dtype": table.dtype}
        return ops.node(node.name, "Embedding", [ids], attrs, {"embeddings": table})
    return None


def _dropout(node: Node) -> Value | None:
    """x / keep * floor(keep + noise); or in later versions, x * scale where noise >= rate."""
    pairs = either_way(node, "Mul") if node.op == "Mul" else [(node.inputs[0], node.inputs[2])]
    for scaled, mask in pairs if node.op == "Mul" or node.inputs[1].number == 0 else ():
        test = _input_of(mask, "Cast", "Floor") or mask
        for noise, level in either_way(test, "Add" if mask.op == "Floor" else "GreaterEqual"):
            while noise.op in ("Add", "Mul") and noise.node.inputs[1].number == (noise.op == "Mul"):
                noise = noise.node.inputs[0]
            is_scaled = scaled.op in ("Mul", "RealDiv")
            if noise.op == "RandomUniform" and (is_scaled or level.number == (mask.op == "Floor")):
                rate = level.number
                rate = rate if rate is None else round(1 - rate if mask.op == "Floor" else rate, 6)
                # An activation that is scaled by 1 has been taken for that activation.
                x, factor = scaled.node.inputs if is_scaled else (scaled, ops.constant(1, "int32"))
                if rate is None or _undoes(rate, factor.number, is_divisor=scaled.op == "RealDiv"):
                    feed = _idle_feed(level, idle=float(mask.op == "Floor"))
                    return ops.node(
                        node.name,
                        "Dropout",
                        [x],
                        {"rate": rate or None, "feed": feed, "always": bool(rate)},
                    )
    return None


def _idle_feed(level: Value, idle: float) -> tuple[str, float] | None:
    """The placeholder that sets a dropout, and the value of it at which nothing is dropped."""
    while level.op == "Cast" or (level.op == "Sub" and level.node.inputs[0].number == 1):
        level, idle = level.node.inputs[-1], idle if level.op == "Cast" else 1 - idle
    return (level.node.name, idle) if level.op == "Input" else None


def _undoes(rate: float, factor: float, *, is_divisor: bool) -> bool:
    return abs((factor if is_divisor else 1 / factor) - (1 - rate)) < 1e-5


def _activation(node: Node) -> Value | None:
    """Ops that make a known function of one tensor, however they spell it, as GELU is spelt."""
    parts, leaves = [node], []
    for part in parts:
        for each in (each for each in part.inputs if each.number is None):
            leaves.append(each)
            if each.op in _POINTWISE and each.node not in parts and len(parts) < _MAX_POINTWISE:
                parts.append(each.node)
    if not any(part.op in _CURVES for part in parts) or node.outputs[0].dtype != "float32":
        return None
    x = np.array(_PROBES)

    def at_the_probes(value: Value, source: Value) -> Array:
        if value is source or value.number is not None:
            return x if value is source else np.array(float(value.number))
        fold = ops.OPS[parts[parts.index(value.node)].op].fold  # raises for any other tensor
        arrays = (at_the_probes(each, source) for each in value.node.inputs)
        return np.asarray(fold and fold(*arrays, **value.node.attrs))

    for source in dict.fromkeys(leaves):
        try:
            with np.errstate(all="ignore"):
                found = at_the_probes(node.outputs[0], source)
        except ops.MISFIT:
            continue
        alpha = round(-float(found[_PROBES.index(-1)]), 6)
        for name, function in ops.ACTIVATIONS.items():
            # At zero it has to be exact: max(x, 1e-9), as before a logarithm, is no ReLU.
            wanted = function(x, alpha)
            if (abs(found - wanted) <= 2e-6 * (abs(wanted) + np.minimum(abs(x), 1))).all():
                more = {"alpha": alpha} if name == "leaky_relu" else {}
                return ops.node(node.name, "Activation", [source], {"activation": name, **more})
    return None


def _bidirectional(node: Node) -> Value | None:
    """The outputs of a recurrent layer, and those of a like one that reads the input backwards."""
    forward, backward = node.inputs
    if node.attrs["axis"] not in (-1, len(forward.shape) - 1) or forward.op not in CELLS:
        return None
    if (port := forward.node.outputs.index(forward)) == 0:
        backward = _unreversed(backward) or forward
    a, b = forward.node, backward.node
    shapes = [{role: each.shape for role, each in layer.weights.items()} for layer in (a, b)]
    is_alike = (a.op, a.attrs, shapes[0]) == (b.op, b.attrs, shapes[1]) and len(a.inputs) == 1
    is_mirror = len(b.inputs) == 1 and _unreversed(b.inputs[0]) is a.inputs[0]
    if not (is_alike and is_mirror and port < 2 and b.outputs[port] is backward):
        return None
    weights = {**a.weights, **{f"backward_{role}": each for role, each in b.weights.items()}}
    made = ops.node(node.name, "Bidirectional", a.inputs, {"cell": a.op, **a.attrs}, weights)
    return made.node.outputs[port]


def _unreversed(value: Value) -> Value | None:
    return _input_of(value, "Reverse") if value.node.attrs.get("axis") == (1,) else None


_PATTERNS: dict[str, list[Callable[[Node], Value | None]]] = {
    "Add": [_norm_by_one_product, _with_bias],
    "BatchToSpaceND": [_dilated],
    "Concatenate": [_bidirectional],
    "Conv": [_padded],
    "DepthwiseConv": [_padded],
    "Gather": [_embedding],
    "MatMul": [_dense],
    "Maximum": [_activation],
    "Minimum": [_activation],
    "Mul": [_dropout, _with_scale, _norm_by_division, _activation],
    "RealDiv": [_norm_by_division, _activation],
    "Reshape": [_fused_layer_norm, _dense_on_more_axes, _reshape],
    "Select": [_dropout],
    "Squeeze": [_one_dimensional],
    "Transpose": [_transpose],
}
