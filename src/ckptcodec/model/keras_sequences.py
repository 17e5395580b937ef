"""The rows of Keras's recurrent layers and of its attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ckptcodec.model import ops
from ckptcodec.model.keras_call import LayerCall, Masked, NotSupportedError
from ckptcodec.model.keras_config import leaves
from ckptcodec.model.nodes import Value, product
from ckptcodec.model.tensorflow_ops import along

GATES = {"LSTM": "ifco", "GRU": "zrh", "SimpleRNN": "h"}
# They change how it is computed, or how it is trained, but not what it computes.
_IDLE = ("implementation", "consume_less", "unroll", "unit_forget_bias", "recurrent_dropout")
_IDLE += ("dropout_W", "dropout_U", "use_cudnn", "forget_bias_init", "inner_init")  # type: ignore[assignment]


def _weights_of_cell(call: LayerCall, cell: str, units: int) -> dict[str, Value]:
    """As Keras 3 has them: a GRU that resets after has a bias of two rows."""
    gates, depth = GATES[cell], call.size(-1)
    shapes: dict[str, tuple[Any, ...]] = {
        "kernel": (depth, units * len(gates)),
        "recurrent_kernel": (units, units * len(gates)),
    }
    if call.setting("use_bias", True):
        shapes["bias"] = (*[2] * _resets_after(call), units * len(gates))

    def found(role: str) -> Value:
        if call.layer.config.get("consume_less", "gpu") != "gpu" and cell != "SimpleRNN":
            letter = {"kernel": "W", "recurrent_kernel": "U", "bias": "b"}[role]
            return call.make("Concatenate", *(call.stored(f"{letter}_{g}") for g in gates), axis=-1)
        stored = call.stored(role)
        is_cudnn = call.layer.kind.startswith("CuDNN")
        return _from_cudnn(call, stored, role, len(gates)) if is_cudnn else stored

    return {role: call.weight(role, shape, found(role)) for role, shape in shapes.items()}


def _from_cudnn(call: LayerCall, stored: Value, role: str, gates: int) -> Value:
    """Each gate's block is transposed in memory, and there are two biases."""
    if role == "bias":
        both = call.make("Reshape", stored, shape=(2, -1))
        halves = [call.make("Slice", both, index=(i,)) for i in (0, 1)]
        return both if gates == 3 else ops.summed(*halves)
    rows, units = stored.shape[0], stored.shape[1] // gates
    blocks = call.make(
        "Transpose", call.make("Reshape", stored, shape=(rows, gates, units)), axes=(1, 0, 2)
    )
    blocks = call.make(
        "Transpose", call.make("Reshape", blocks, shape=(gates, units, rows)), axes=(2, 0, 1)
    )
    return call.make("Reshape", blocks, shape=(rows, gates * units))


def _resets_after(call: LayerCall) -> bool:
    return call.layer.kind == "CuDNNGRU" or bool(call.setting("reset_after", False))


def _recurrent(call: LayerCall) -> list[Masked]:
    cell, is_cudnn = call.layer.kind.removeprefix("CuDNN"), call.layer.kind.startswith("CuDNN")
    call.used.update(_IDLE)
    weights = _weights_of_cell(call, cell, call.setting("units"))
    attrs: dict[str, Any] = {"activation": "tanh" if is_cudnn else call.activation()}
    if cell != "SimpleRNN":
        inner = "sigmoid" if is_cudnn else call.activation("recurrent_activation")
        attrs["recurrent_activation"] = inner
    if cell == "GRU":
        attrs["reset_after"] = _resets_after(call)
    if len((bias := weights.get("bias", weights["kernel"])).shape) == 2 and "bias" in weights:
        rows = [call.make("Slice", bias, index=(i,)) for i in (0, 1)]
        weights |= {"bias": rows[0], "recurrent_bias": rows[1]}

    given = leaves([call.inputs[1:], call.argument("initial_state")])
    x, mask = call.cast(call.x, weights["kernel"].dtype), call.mask
    x = call.make("Dropout", x, rate=rate) if (rate := call.setting("dropout", 0)) else x
    if is_time_major := call.setting("time_major", False):
        x, mask = (
            call.make("Transpose", x, axes=(1, 0, 2)),
            mask and call.make("Transpose", mask, axes=(1, 0)),
        )
    if call.setting("go_backwards", False):
        x, mask = call.make("Reverse", x, axis=(1,)), mask and call.make("Reverse", mask, axis=(1,))
    gives_zeros = bool(call.setting("zero_output_for_mask", False))
    attrs |= {"mask": "zeros" if gives_zeros else "last"} if mask else {}
    inputs = [x, *(each.value for each in given if each), *filter(None, [mask])]
    sequence, *states = ops.node(call.name, cell, inputs, attrs, weights).node.outputs

    if call.setting("return_sequences"):
        y = call.make("Transpose", sequence, axes=(1, 0, 2)) if is_time_major else sequence
        first = Masked(y, call.mask_after_steps)
    else:
        first = Masked(call.make("Slice", sequence, index=along(1, -1)) if mask else states[0])
    return [first, *map(Masked, states if call.setting("return_state", False) else ())]


def _projected(call: LayerCall, part: str, x: Value, *shape: Any, inputs: int = 1) -> Value:
    """``inputs`` is how many of the kernel's axes are its input's."""
    kernel = call.weight(f"{part}_dense/kernel", shape)
    outputs = kernel.shape[inputs:]
    weights = {"kernel": call.make("Reshape", kernel, shape=(-1, product(outputs)))}
    for bias in call.optional("use_bias", f"{part}_dense/bias", *outputs).values():
        weights["bias"] = call.make("Reshape", bias, shape=(-1,))
    y = call.layer_of("Dense", x, weights)
    y.node.name += f"/{part}"
    return call.make("Reshape", y, shape=(*x.shape[:2], *outputs))


def _attended(call: LayerCall, scores: Value, masks: list[Value], is_causal: bool) -> Value:
    """The weights of attention. Each mask broadcasts to the scores, and is false to block one."""
    if is_causal:
        ones = call.make("Fill", ops.constant(True, "bool"), shape=scores.shape[-2:])
        masks = [*masks, call.make("MatrixBandPart", ones, lower=-1, upper=0)]
    if masks:
        kept = masks[0]
        for mask in masks[1:]:
            kept = call.make("LogicalAnd", kept, mask)
        lowered = call.make("Sub", scores, 1e9)
        scores = call.make("Select", scores, lowered, kept)
    return call.make("Softmax", scores, axis=-1)


def _dropped(call: LayerCall, x: Value) -> Value:
    return call.make("Dropout", x, rate=rate) if (rate := call.setting("dropout", 0)) else x


def _multi_head(call: LayerCall) -> list[Masked]:
    query, value = call.argument("query", 0), call.argument("value", 1)
    key = call.argument("key", 2) or value
    call.used.update(("query_shape", "key_shape", "value_shape", "flash_attention"))
    if call.setting("attention_axes", [1]) != [1] or len(query.value.shape) != 3:
        raise call.unsupported("attention_axes")
    heads, size = call.setting("num_heads"), call.setting("key_dim")
    value_size, everything = call.setting("value_dim", size), slice(None)

    def heads_of(part: str, x: Value, size: int, axes: tuple[int, ...]) -> Value:
        y = _projected(call, part, x, call.size(-1, x), heads, size)
        return call.make("Transpose", y, axes=axes)

    def product_of(a: Value, b: Value) -> Value:
        return call.make("MatMul", a, b, transpose_a=False, transpose_b=False)

    scores = product_of(
        heads_of("query", query.value, size, (0, 2, 1, 3)),
        heads_of("key", key.value, size, (0, 2, 3, 1)),
    )
    masks = [(query.mask, (everything, None, everything, None))]
    masks += [(mask, (everything, None, None)) for mask in dict.fromkeys([value.mask, key.mask])]  # type: ignore[misc]
    given = call.argument("attention_mask")
    if (any(mask for mask, _ in masks) and not (2, 10) <= call.version < (3,)) or (
        given and call.version >= (3,)
    ):
        raise NotSupportedError(
            "masks differ between versions and back ends, and this one's are not supported"
        )
    found = [call.make("Slice", mask, index=index) for mask, index in masks if mask]
    if given:
        mask = call.cast(given.value, "bool")
        found.append(call.make("ExpandDims", mask, axis=-3) if len(mask.shape) < 4 else mask)
    scores = call.make("Mul", scores, 1 / math.sqrt(size))
    weights = _attended(call, scores, found, bool(call.argument("use_causal_mask")))
    y = product_of(
        _dropped(call, weights), heads_of("value", value.value, value_size, (0, 2, 1, 3))
    )
    y = call.make("Transpose", y, axes=(0, 2, 1, 3))
    y = call.make("Reshape", y, shape=(*query.value.shape[:2], heads * value_size))
    shape = leaves([call.setting("output_shape", None) or call.size(-1, query.value)])
    y = _projected(call, "output", y, heads, value_size, *shape, inputs=2)
    return [
        Masked(y, query.mask),
        *[Masked(weights)] * bool(call.argument("return_attention_scores")),
    ]


def _attention(call: LayerCall) -> list[Masked]:
    if any(each.mask for each in call.inputs) or call.setting("score_mode", "dot") != "dot":
        raise NotSupportedError('masks and score_mode="concat" are not supported')
    query, value, key = (each.value for each in [*call.inputs, call.inputs[-1]][:3])
    is_additive = call.layer.kind == "AdditiveAttention"
    shape = [call.size(-1, value)] * is_additive
    scale = call.weight("scale", shape) if call.setting("use_scale") else None
    if is_additive:
        pairs = [call.make("ExpandDims", x, axis=axis) for x, axis in ((query, -2), (key, -3))]
        scores = call.make("Activation", call.make("Add", *pairs), activation="tanh")
    else:
        scores = call.make("MatMul", query, key, transpose_a=False, transpose_b=True)
    scores = call.make("Mul", scores, scale) if scale else scores
    scores = call.make("Sum", scores, axis=(-1,), keepdims=False) if is_additive else scores
    is_causal = call.setting("causal", False) or call.argument("use_causal_mask")
    weights = _dropped(call, _attended(call, scores, [], bool(is_causal)))
    y = call.make("MatMul", weights, value, transpose_a=False, transpose_b=False)
    return [Masked(y), *[Masked(weights)] * bool(call.argument("return_attention_scores"))]


ROWS: dict[str, Callable[[LayerCall], Any]] = {
    **dict.fromkeys((*GATES, "CuDNNGRU", "CuDNNLSTM"), _recurrent),
    **dict.fromkeys(("AdditiveAttention", "Attention"), _attention),
    "MultiHeadAttention": _multi_head,
}
