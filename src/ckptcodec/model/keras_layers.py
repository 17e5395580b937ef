"""Keras's layers as nodes of a forward pass: a row for each class that we know.

A row has to read every setting that changes what the layer computes. ``keras_network`` refuses a
layer with a setting that its row did not read.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ckptcodec.core.lazy_numpy import np
from ckptcodec.model import keras_sequences, ops
from ckptcodec.model.keras_call import LayerCall, Masked, NotSupportedError
from ckptcodec.model.keras_config import Layer
from ckptcodec.model.nodes import Value, product
from ckptcodec.model.tensorflow_ops import along


def _rank(call: LayerCall) -> int:
    """The 2 of Conv2D."""
    return int(re.findall("([123])D", call.layer.kind)[0])


def _spatial(call: LayerCall) -> range:
    return range(first := 1 + call.is_channels_first, first + _rank(call))


def _dense(call: LayerCall) -> Value:
    units = call.setting("units")
    weights = {"kernel": call.weight("kernel", (call.size(-1), units))}
    y = call.layer_of("Dense", call.x, weights | call.optional("use_bias", "bias", units))
    y.shape = call.x.shape and y.shape
    return call.activated(y)


def _einsum_dense(call: LayerCall) -> Value:
    equation, kernel = call.setting("equation"), call.stored("kernel")
    call.setting("output_shape")
    y = call.make("Einsum", call.x, call.weight("kernel", kernel.shape), equation=equation)
    if call.setting("bias_axes", None):
        bias = call.weight("bias", call.stored("bias").shape)
        y = call.make("Add", y, bias)
    return call.activated(y)


def _embedding(call: LayerCall) -> Masked:
    table = call.weight("embeddings", (call.setting("input_dim"), call.setting("output_dim")))
    ids = call.x if call.x.dtype in ("int32", "int64") else call.cast(call.x, "int32")
    y = call.make("Gather", table, ids, axis=0)
    return Masked(y, call.make("NotEqual", call.x, 0) if call.setting("mask_zero", False) else None)


def _kernel(call: LayerCall, role: str, *shape: Any) -> Value:
    kernel, rank = call.stored(role), _rank(call)
    if call.version < (2,) and len(kernel.shape) == 4 > rank + 2:  # Keras 1's Conv1D
        if kernel.shape[:2] != (shape[0], 1):
            raise NotSupportedError("its kernel is in the layout of Keras 1.0")
        kernel = call.make("Squeeze", kernel, axis=(1,))
    elif call.version < (2,) and call.is_channels_first:
        kernel = call.make("Transpose", kernel, axes=(*range(2, rank + 2), 1, 0))
    if call.weights.model.is_theanos:
        kernel = call.make("Reverse", kernel, axis=tuple(range(rank)))
    return call.weight(role, shape, kernel)


def _window(call: LayerCall, sizes: tuple[int, ...], strides: Any = 1) -> dict[str, Any]:
    padding, strides = call.setting("padding"), call.sizes("strides", len(sizes), strides)
    if padding not in ("same", "valid", "causal"):
        raise call.unsupported("padding")
    is_even = max(strides) == 1 and all(size % 2 for size in sizes)
    if call.weights.model.is_theanos and padding == "same" and not is_even:
        raise NotSupportedError("Theano pads in its own way, which is not supported")
    return {"strides": strides, "padding": padding, "channels_first": call.is_channels_first}


def _convolution(call: LayerCall) -> Value:
    rank, kind = _rank(call), call.layer.kind
    sizes, rates = call.sizes("kernel_size", rank), call.sizes("dilation_rate", rank, 1)
    attrs, x = _window(call, sizes) | {"dilation_rate": rates}, call.x
    if attrs["padding"] == "causal":
        attrs["padding"] = (((sizes[0] - 1) * rates[0], 0),)
    depth, groups = call.size(1 if call.is_channels_first else -1), call.setting("groups", 1)
    if kind.startswith("Conv"):
        op, filters = "Conv", call.setting("filters")
        kernel = _kernel(call, "kernel", *sizes, depth and depth // groups, filters)
    else:
        op, multiplier = "DepthwiseConv", call.setting("depth_multiplier")
        kernel = _kernel(call, "depthwise_kernel", *sizes, depth, multiplier)
        filters = product(kernel.shape[-2:])
    if kind.startswith("Separable"):
        x, op, ones = call.layer_of(op, x, {"kernel": kernel}, **attrs), "Conv", (1,) * rank
        x.node.name += "/depthwise"
        kernel = _kernel(call, "pointwise_kernel", *ones, filters, call.setting("filters"))
        attrs |= {"strides": ones, "padding": "valid", "dilation_rate": ones}
        filters = kernel.shape[-1]
    weights = {"kernel": kernel} | call.optional("use_bias", "bias", filters)
    return call.activated(call.layer_of(op, x, weights, **attrs))


def _transposed(call: LayerCall) -> Value:
    rank, filters = _rank(call), call.setting("filters")
    sizes, rates = call.sizes("kernel_size", rank), call.sizes("dilation_rate", rank, 1)
    attrs, extra = _window(call, sizes), call.setting("output_padding", None)
    if call.weights.model.is_theanos or call.setting("groups", 1) != 1:
        raise NotSupportedError("it has groups, or is Theano's")
    if extra is not None and call.version >= (3,):  # its back ends do not agree on what it means
        raise call.unsupported("output_padding")
    lengths, extras = [], extra if isinstance(extra, list) else [extra] * rank
    for axis, size, rate, stride, more in zip(
        _spatial(call), sizes, rates, attrs["strides"], extras, strict=True
    ):
        span, n, is_same = (
            (size - 1) * rate + 1,
            ops.size_of(call.x, axis),
            attrs["padding"] == "same",
        )
        if more is None:
            lengths.append(n * stride + (0 if is_same else max(span - stride, 0)))
        else:
            lengths.append(n * stride + (span - stride - 2 * (span // 2) * is_same + more))
    depth = call.size(1 if call.is_channels_first else -1)
    weights = {"kernel": call.weight("kernel", (*sizes, filters, depth))}
    weights |= call.optional("use_bias", "bias", filters)
    attrs |= {"dilation_rate": rates, "output_size": tuple(lengths)}
    return call.activated(call.layer_of("ConvTranspose", call.x, weights, **attrs))


def _pooling(call: LayerCall) -> Value:
    sizes = call.sizes("pool_size", _rank(call))
    attrs = _window(call, sizes, sizes) | {"pool_size": sizes}
    return call.make(call.layer.kind[:-2], call.x, **attrs)


def _global_pooling(call: LayerCall) -> Value:
    op = "Max" if "Max" in call.layer.kind else "Mean"
    attrs = {"axis": tuple(_spatial(call)), "keepdims": call.setting("keepdims", False)}
    if call.layer.kind != "GlobalAveragePooling1D" or not call.mask:
        return call.make(op, call.x, **attrs)
    mask = call.cast(call.mask, call.x.dtype)
    mask = call.make("ExpandDims", mask, axis=1 if call.is_channels_first else 2)
    total = call.make("Sum", call.make("Mul", call.x, mask), **attrs)
    return call.make("RealDiv", total, call.make("Sum", mask, **attrs))


def _axes(call: LayerCall, key: str = "axis") -> list[int]:
    """Counted from the end, and in order."""
    axes = call.setting(key)
    axes = axes if isinstance(axes, list) else [axes]
    return sorted(axis if axis < 0 else axis - len(call.x.shape) for axis in axes)


def _affine_weights(call: LayerCall, *shape: Any) -> dict[str, Value]:
    return call.optional("scale", "gamma", *shape) | call.optional("center", "beta", *shape)


def _batch_norm(call: LayerCall) -> Value:
    if call.setting("mode", 0) or len(axes := _axes(call)) > 1:
        raise call.unsupported("mode" if call.setting("mode", 0) else "axis")
    weights = _affine_weights(call, depth := call.size(axes[0]))
    weights |= {role: call.weight(role, [depth]) for role in ("moving_mean", "moving_variance")}
    if call.argument("training") and call.version < (3,):  # it was fixed to the batch's statistics
        del weights["moving_mean"], weights["moving_variance"]
    attrs = {"axis": axes[0], "epsilon": call.setting("epsilon")}
    call.used.add("momentum")
    attrs |= training_of_batch_norm(call.layer)
    return call.layer_of("BatchNormalization", call.x, weights, **attrs)


def training_of_batch_norm(layer: Layer) -> dict[str, Any]:
    """A "frozen" one uses its moving statistics while it is frozen, and a "fixed" one always."""
    momentum = float(layer.config.get("momentum", 0.99))
    return {
        "momentum": momentum,
        "frozen": not layer.is_trainable,
        "fixed": layer.is_never_training,
    }


def dropout_of(layer: Layer, name: str, x: Value, *, is_always_on: bool = False) -> Value:
    if layer.is_never_training:
        return x
    attrs = {"rate": float(layer.config["rate"]), "always": is_always_on}
    if layer.kind.startswith("Spatial"):
        attrs["axis"] = 1 if layer.config.get("data_format") == "channels_first" else -1
    return ops.node(name, "Dropout", [x], attrs)


def _standardized(call: LayerCall, x: Value, axes: tuple[int, ...]) -> Value:
    centered = call.make("Sub", x, call.make("Mean", x, axis=axes, keepdims=True))
    variance = call.make("Mean", call.make("Square", centered), axis=axes, keepdims=True)
    spread = call.make("Add", variance, call.setting("epsilon"))
    return call.make("Mul", centered, call.make("Rsqrt", spread))


def _scaled_and_shifted(call: LayerCall, y: Value, axes: list[int]) -> Value:
    weights = _affine_weights(call, *map(call.size, axes))
    shape = tuple(call.size(axis) if axis in axes else 1 for axis in range(axes[0], 0))
    for role, weight in weights.items():
        y = call.make(
            "Mul" if role == "gamma" else "Add", y, call.make("Reshape", weight, shape=shape)
        )
    return y


def _layer_norm(call: LayerCall) -> Value:
    axes = _axes(call)
    return _scaled_and_shifted(call, _standardized(call, call.x, tuple(axes)), axes)


def _group_norm(call: LayerCall) -> Value:
    if (axes := _axes(call)) != [-1] or call.mask:
        raise NotSupportedError("only the last axis, without a mask, is supported")
    groups = call.setting("groups")
    weights = _affine_weights(call, depth := call.size(-1))
    attrs = {"axis": axes[0], "groups": depth if groups == -1 else groups}
    return call.layer_of(
        "GroupNormalization", call.x, weights, epsilon=call.setting("epsilon"), **attrs
    )


def _normalization(call: LayerCall) -> Value:
    axes = _axes(call) if call.setting("axis", None) not in (None, []) else []
    shape = tuple(call.size(axis) if axis in axes else 1 for axis in range(min([0, *axes]), 0))
    x = call.cast(call.x, "float32")
    if call.setting("mean", None) is None:
        found = [call.weight(role, [*map(call.size, axes)]) for role in ("mean", "variance")]
    else:
        sizes = [*map(call.size, axes)]
        found = [
            ops.literal(np.broadcast_to(call.setting(key), sizes), "float32", f"{call.name}/{key}")
            for key in ("mean", "variance")
        ]
    mean, variance = (call.make("Reshape", each, shape=shape) for each in found)
    spread = call.make("Maximum", call.make("Sqrt", variance), 1e-7)
    if call.setting("invert", False):
        return call.make("Add", call.make("Mul", x, spread), mean)
    return call.make("RealDiv", call.make("Sub", x, mean), spread)


def _rescaling(call: LayerCall) -> Value:
    x = call.x if "float" in call.x.dtype else call.cast(call.x, "float32")
    for op, key, idle in (("Mul", "scale", 1), ("Add", "offset", 0)):
        if (value := call.setting(key)) != idle:
            x = call.make(op, x, ops.literal(value, x.dtype, f"{call.name}/{key}"))
    return x


def l2_normalized(call: LayerCall, x: Value, axes: Any, epsilon: float = 1e-12) -> Value:
    total = call.make("Sum", call.make("Square", x), axis=tuple(axes), keepdims=True)
    return call.make("Mul", x, call.make("Rsqrt", call.make("Maximum", total, epsilon)))


def _relu(call: LayerCall) -> Value:
    x, top = call.x, call.setting("max_value", None)
    slope, threshold = call.setting("negative_slope", 0), call.setting("threshold", 0)
    if not threshold and top == 6 and not slope:
        return call.make("Activation", x, activation="relu6")
    if threshold:
        below = call.make("Mul", call.make("Sub", x, threshold), slope) if slope else 0
        y = call.make("Select", x, below, call.make("Greater", x, threshold))
    else:
        y = _leaky(call, slope) if slope else call.make("Activation", x, activation="relu")
    return y if top is None else call.make("Minimum", y, top)


def _leaky(call: LayerCall, slope: float) -> Value:
    return call.make("Activation", call.x, activation="leaky_relu", alpha=round(float(slope), 7))


def _prelu(call: LayerCall) -> Value:
    shared = call.setting("shared_axes", ())
    shape = [1 if axis in shared else call.size(axis) for axis in range(1, len(call.x.shape))]
    below = call.make("Mul", call.make("Minimum", call.x, 0), call.weight("alpha", shape))
    return call.make("Add", call.make("Activation", call.x, activation="relu"), below)


def _softmax(call: LayerCall) -> Value:
    if call.mask or len(axes := _axes(call)) > 1:
        raise NotSupportedError("a mask or several axes are not supported")
    return call.make("Softmax", call.x, axis=axes[0])


def _dropout(call: LayerCall) -> Value:
    call.used.update(("rate", "noise_shape", "data_format"))
    is_always_on = bool(call.argument("training")) and call.version < (3,)
    if is_always_on and call.setting("noise_shape", None):
        raise call.unsupported("noise_shape")
    return dropout_of(call.layer, call.name, call.x, is_always_on=is_always_on)


def _center_crop(call: LayerCall) -> Value:
    """Keras would resize an image that is smaller than the crop."""
    index = [slice(None)] * 4
    for axis, key in enumerate(("height", "width"), 1 + call.is_channels_first):
        if (spare := call.size(axis) - call.setting(key)) < 0:
            raise call.unsupported(key)
        index[axis] = slice(spare // 2, spare // 2 + call.setting(key))
    return call.make("Slice", call.cast(call.x, "float32"), index=tuple(index))


def _idle(call: LayerCall) -> Value:
    """A layer that does something only in training."""
    if call.argument("training") and call.version < (3,):
        raise NotSupportedError("it was called with training=True, so its output is random")
    call.used.update(call.layer.config)
    is_image = call.layer.kind.startswith("Random") and "float" not in call.x.dtype
    return call.cast(call.x, "float32") if is_image else call.x


def _flatten(call: LayerCall) -> Value:
    x = call.x
    if call.is_channels_first and len(x.shape) > 2:
        x = call.make("Transpose", x, axes=(0, *range(2, len(x.shape)), 1))
    if x.shape is None:
        return call.make("Reshape", x, shape=(ops.size_of(x, 0), -1))
    return call.make("Reshape", x, shape=(x.shape[0], product(x.shape[1:])))


def _repeat(call: LayerCall) -> Value:
    return call.make(
        "Tile", call.make("ExpandDims", call.x, axis=1), reps=(1, call.setting("n"), 1)
    )


def margins_of(call: LayerCall, key: str) -> dict[int, tuple[int, int]]:
    """By axis, the sizes before and after."""
    given, rank = call.setting(key), _rank(call)
    if isinstance(given, int) or (rank == 1 and len(given) == 2):
        given = [given] * rank
    elif len(given) == 2 * rank:  # Keras 1: top, bottom, left and right
        given = list(zip(given[::2], given[1::2], strict=True))
    pairs = [(n, n) if isinstance(n, int) else (int(n[0]), int(n[1])) for n in given]
    return dict(zip(_spatial(call), pairs, strict=True))


def _zero_padding(call: LayerCall) -> Value:
    margins = margins_of(call, "padding")
    padding = tuple(margins.get(axis, (0, 0)) for axis in range(_rank(call) + 2))
    return call.make("Pad", call.x, padding=padding, mode="constant")


def _cropping(call: LayerCall) -> Value:
    margins = margins_of(call, "cropping")
    pairs = (margins.get(axis, (0, 0)) for axis in range(_rank(call) + 2))
    return call.make("Slice", call.x, index=tuple(slice(a or None, -b or None) for a, b in pairs))


def _resized(call: LayerCall, size: tuple[Any, ...]) -> Value:
    method, x = call.setting("interpolation", "nearest"), call.x
    if method not in ("nearest", "bilinear") and (method != "bicubic" or call.version >= (3,)):
        raise call.unsupported("interpolation")
    # Keras on TF1 resized from the corner. Its last versions could run on either TensorFlow.
    is_old = call.version < (2, 4) and not (call.weights.model.stated_version or "").endswith("-tf")
    if method != "nearest" and call.version < (2, 4) and not is_old and call.version < (2, 3):
        raise NotSupportedError(
            "the file does not tell whether TF1 or TF2 resized, and they differ"
        )
    x = call.make("Transpose", x, axes=(0, 2, 3, 1)) if call.is_channels_first else x
    attrs = {"method": method, "align_corners": False, "half_pixel_centers": not is_old}
    x = call.make("Resize", x, size=size, **attrs)
    return call.make("Transpose", x, axes=(0, 3, 1, 2)) if call.is_channels_first else x


def _upsampling(call: LayerCall) -> Value:
    factors = dict(zip(_spatial(call), call.sizes("size", _rank(call)), strict=True))
    if len(factors) == 2:
        return _resized(call, tuple(ops.size_of(call.x, axis) * n for axis, n in factors.items()))
    repeat = partial(call.make, "Repeat")
    return reduce(lambda x, axis: repeat(x, axis=axis, count=factors[axis]), factors, call.x)


def _resizing(call: LayerCall) -> Value:
    if call.version >= (3,) and "float" not in call.x.dtype:
        raise NotSupportedError("its input is of integers, which Keras 3 may round the result to")
    call.used.update(("fill_mode", "fill_value"))  # they are for pad_to_aspect_ratio
    call.inputs[0] = Masked(call.cast(call.x, "float32"))
    return _resized(call, (call.setting("height"), call.setting("width")))


def _merge(op: str) -> Callable[[LayerCall], Masked]:
    def merge(call: LayerCall) -> Masked:
        values = [each.value for each in call.inputs]
        ranks = [len(each.shape) for each in values if each.shape is not None]
        for i, value in enumerate(values):  # Keras adds the missing axes after the batch
            missing = 0 if value.shape is None else max(ranks) - len(value.shape)
            index = (slice(None), *[None] * missing)
            values[i] = call.make("Slice", value, index=index) if missing else value
        y = reduce(partial(call.make, op), values)
        y = call.make("RealDiv", y, len(values)) if call.layer.kind == "Average" else y
        return Masked(y, _merged_mask(call))

    return merge


def _merged_mask(call: LayerCall) -> Value | None:
    """The versions of Keras disagree on how different masks combine."""
    masks = {each.mask for each in call.inputs}
    if len(masks) == 1:
        return masks.pop()
    if len(masks) == 2 and None in masks and call.version < (3,):
        return next(filter(None, masks))
    why = "a later layer needs its mask, and joining different masks is not supported"
    return ops.refused(call.name, call.layer.kind, [call.x], why, dtype="bool")


def _concatenate(call: LayerCall) -> Masked:
    axis = call.setting("axis")
    y = call.make("Concatenate", *(each.value for each in call.inputs), axis=axis)
    masks = [each.mask for each in call.inputs]
    if any(masks) and y.shape and axis % len(y.shape) != len(y.shape) - 1:
        why = "a later layer needs its mask, and joining masks along the steps is not supported"
        return Masked(y, ops.refused(call.name, call.layer.kind, [y], why, dtype="bool"))
    return Masked(y, _merged_mask(call))


def _dot(call: LayerCall) -> Value:
    axes, values = call.setting("axes"), [each.value for each in call.inputs]
    axes = [axes] * 2 if isinstance(axes, int) else axes
    axes = [axis % len(value.shape) for axis, value in zip(axes, values, strict=True)]
    if call.setting("normalize", False):
        values = [l2_normalized(call, v, [axis]) for v, axis in zip(values, axes, strict=True)]
    a, b = (
        "n" + "".join("k" if i == axis else letters[i] for i in range(1, len(value.shape)))
        for value, axis, letters in zip(values, axes, ("_abcd", "_efgh"), strict=True)
    )
    result = (a + b[1:]).replace("k", "")
    y = call.make("Einsum", *values, equation=f"{a},{b}->{result}")
    return call.make("ExpandDims", y, axis=1) if result == "n" else y


def _masking(call: LayerCall) -> Masked:
    differs = call.make("NotEqual", call.x, call.setting("mask_value"))
    kept = call.make("Any", differs, axis=(-1,), keepdims=True)
    y = call.make("Mul", call.x, call.cast(kept, call.x.dtype))
    return Masked(y, call.make("Slice", kept, index=along(-1, 0)))


def _each_rank(*kinds: str, ranks: str = "123") -> list[str]:
    return [kind.replace("#", rank) for kind in kinds for rank in ranks]


_Row = Callable[[LayerCall], Any]
_OF_IMAGES = "Brightness Contrast Flip Height Rotation Translation Width Zoom"

#: These pass their input's mask on.
KEEP_THE_MASK: dict[str, _Row] = {
    **dict.fromkeys(("Dropout", *_each_rank("SpatialDropout#D")), _dropout),
    **dict.fromkeys(("ActivityRegularization", "AlphaDropout", "GaussianDropout"), _idle),
    **dict.fromkeys(("GaussianNoise", "Identity"), _idle),
    "Activation": lambda call: call.activated(call.x),
    "BatchNormalization": _batch_norm,
    "Dense": _dense,
    "ELU": lambda c: c.make("Activation", c.x, activation="elu", alpha=c.setting("alpha")),
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LeakyReLU": lambda call: _leaky(call, call.setting("negative_slope")),
    "PReLU": _prelu,
    "ReLU": _relu,
    "Softmax": _softmax,
    "ThresholdedReLU": lambda c: c.make(
        "Select", c.x, 0, c.make("Greater", c.x, c.setting("theta"))
    ),
    "UnitNormalization": lambda call: l2_normalized(call, call.x, _axes(call)),
}
ROWS: dict[str, _Row] = {
    **KEEP_THE_MASK,
    **keras_sequences.ROWS,
    **dict.fromkeys(_each_rank("Conv#D"), _convolution),
    **dict.fromkeys(_each_rank("DepthwiseConv#D", "SeparableConv#D", ranks="12"), _convolution),
    **dict.fromkeys(_each_rank("Conv#DTranspose"), _transposed),
    **dict.fromkeys(_each_rank("MaxPooling#D", "AveragePooling#D"), _pooling),
    **dict.fromkeys(_each_rank("GlobalMaxPooling#D", "GlobalAveragePooling#D"), _global_pooling),
    **dict.fromkeys(_each_rank("Cropping#D"), _cropping),
    **dict.fromkeys(_each_rank("UpSampling#D"), _upsampling),
    **dict.fromkeys(_each_rank("ZeroPadding#D"), _zero_padding),
    **{f"Random{what}": _idle for what in _OF_IMAGES.split()},
    **{kind: _merge(kind) for kind in ("Add", "Maximum", "Minimum")},
    "Average": _merge("Add"),
    "CenterCrop": _center_crop,
    "Concatenate": _concatenate,
    "Dot": _dot,
    "EinsumDense": _einsum_dense,
    "Embedding": _embedding,
    "Flatten": _flatten,
    "Masking": _masking,
    "Multiply": _merge("Mul"),
    "Normalization": _normalization,
    "Permute": lambda call: call.make("Transpose", call.x, axes=(0, *call.setting("dims"))),
    "RepeatVector": _repeat,
    "Rescaling": _rescaling,
    "Reshape": lambda c: c.make(
        "Reshape", c.x, shape=(ops.size_of(c.x, 0), *c.setting("target_shape"))
    ),
    "Resizing": _resizing,
    "Subtract": _merge("Sub"),
}
