"""The rules for dense layers, embeddings, normalization and dropout."""

from __future__ import annotations

from ckptcodec.model import ops
from ckptcodec.model.nodes import Node, Value
from ckptcodec.porting.pytorch import names
from ckptcodec.porting.pytorch.members import filled
from ckptcodec.porting.pytorch.program import Code, Program, Rule, call, channels_first, view
from ckptcodec.porting.pytorch.windows import with_type

_UNKNOWN_RATE = 0.5


def _dense(p: Program, node: Node) -> Code:
    (value,), kernel, bias = node.inputs, node.weights["kernel"], node.weights.get("bias")
    x = p.tensor(value)
    order = x.order if x.order and x.order[-1] == len(x.order) - 1 else None
    text = p.arranged(value, order)
    if not p.members.is_static(*node.weights.values()) or "float" not in kernel.dtype:
        weights = [p.arranged(kernel, (1, 0)), *([p.plain(bias)] if bias else [])]
        return Code(call("F.linear", text, *weights), order, is_layer=True)
    inputs, units = kernel.shape
    if x.flattened:
        shape, flat_order = x.flattened
        rows = view(kernel, "Reshape", shape=(*shape, units))
        rows = view(rows, "Transpose", axes=(len(shape), *(axis - 1 for axis in flat_order[1:])))
        weight = view(rows, "Reshape", shape=(units, inputs))
    else:
        weight = view(kernel, "Transpose", axes=(1, 0))
    made = with_type(call("nn.Linear", inputs, units, bias=(bool(bias), True)), kernel)
    module = p.module(node, made, "fc", {"weight": weight} | ({"bias": bias} if bias else {}))
    return Code(f"{module}({text})", order, is_layer=True)


def _table(p: Program, node: Node, table: Value) -> str:
    made = with_type(call("nn.Embedding", *table.shape), table)
    return p.module(node, made, "embedding", {"weight": table})


def _embedding(p: Program, node: Node) -> Code:
    (ids,), table = node.inputs, node.weights["embeddings"]
    x = p.plain(ids) + ".long()" * (ids.dtype not in ("int32", "int64"))
    if "float" in table.dtype and (p.members.is_static(table) or table.op == "Weight"):
        return Code(f"{_table(p, node, table)}({x})", is_layer=True)
    return Code(f"{p.plain(table)}[{x}]")


def _shared_weight(p: Program, node: Node) -> Code:
    """An embedding table that is also an output layer's kernel stays an nn.Embedding."""
    (value,) = node.outputs
    user = next((each for each in p.users[value] if each and each.op == "Embedding"), None)
    return Code(f"{_table(p, user, value)}.weight" if user else p.members.tensor(value))


def _affine(node: Node) -> dict[str, Value]:
    """PyTorch's layers have both a scale and a shift, or neither."""
    gamma, beta = node.weights.get("gamma"), node.weights.get("beta")
    like = gamma or beta
    return {"weight": gamma or filled(1, like), "bias": beta or filled(0, like)} if like else {}


def _given(p: Program, node: Node, *roles: str) -> list[str]:
    return [p.plain(node.weights[role]) if role in node.weights else "None" for role in roles]


def _batch_norm(p: Program, node: Node) -> Code:
    (value,), attrs, weights = node.inputs, node.attrs, node.weights
    rank = len(value.shape)
    order, has_means = channels_first(rank, attrs["axis"]), "moving_mean" in weights
    x, epsilon = p.arranged(value, order), p.number(float(attrs["epsilon"]))
    if not p.members.is_static(*weights.values()) or rank > 5:
        given = _given(p, node, "moving_mean", "moving_variance", "gamma", "beta")
        return Code(
            call("F.batch_norm", x, *given, training=(not has_means, False), eps=(epsilon, "")),
            order,
        )
    tensors, like = _affine(node), next(iter(weights.values()), None)
    options = {
        "eps": (epsilon, "1e-05"),
        "momentum": (round(1 - attrs.get("momentum", 0.9), 7), 0.1),
    }
    options |= {"affine": (bool(tensors), True), "track_running_stats": (has_means, True)}
    if has_means:
        tensors |= {
            "running_mean": weights["moving_mean"],
            "running_var": weights["moving_variance"],
        }
        tensors["num_batches_tracked"] = ops.constant(0, "int64")
    channels = like.shape[0] if like else int(value.shape[attrs["axis"]])
    name = (
        "FixedBatchNorm" if attrs.get("fixed") and has_means else f"nn.BatchNorm{max(1, rank - 2)}d"
    )
    made = with_type(call(name, channels, **options), like or value)
    remark = "" if has_means else "The original always uses the statistics of the batch itself."
    return Code(f"{p.module(node, made, 'bn', tensors, remark)}({x})", order)


def _layer_norm(p: Program, node: Node) -> Code:
    (value,), epsilon = node.inputs, p.number(float(node.attrs["epsilon"]))
    x, shape = p.plain(value), value.shape[-node.attrs["rank"] :]
    if not p.members.is_static(*node.weights.values()) or not node.weights:
        given = _given(p, node, "gamma", "beta") if node.weights else []
        return Code(call("F.layer_norm", x, p.sizes(shape), *given, eps=(epsilon, "1e-05")))
    made = call("nn.LayerNorm", p.sizes(shape if shape[1:] else shape[0]), eps=(epsilon, "1e-05"))
    return Code(f"{p.module(node, with_type(made, value), 'norm', _affine(node))}({x})")


def _group_norm(p: Program, node: Node) -> Code:
    (value,), attrs = node.inputs, node.attrs
    order, tensors = channels_first(len(value.shape), attrs["axis"]), _affine(node)
    options = {"eps": (p.number(float(attrs["epsilon"])), "1e-05"), "affine": (bool(tensors), True)}
    made = call("nn.GroupNorm", int(attrs["groups"]), int(value.shape[attrs["axis"]]), **options)
    return Code(
        f"{p.module(node, with_type(made, value), 'norm', tensors)}({p.arranged(value, order)})",
        order,
    )


def is_always_on(dropout: Node, *, is_served: bool) -> bool:
    """In a training graph, a dropout that has no switch is only one that was built for training."""
    return is_served and bool(dropout.attrs.get("always"))


def _dropout(p: Program, node: Node) -> Code:
    (value,), rate, remark = node.inputs, node.attrs["rate"], ""
    x, name = p.tensor(value), "nn.Dropout"
    if "axis" in node.attrs and 3 <= (rank := len(value.shape or ())) <= 5:
        order = channels_first(rank, node.attrs["axis"])
        x, name = Code(p.arranged(value, order), order), f"nn.Dropout{rank - 2}d"
    if rate is None:
        feed = f" to {names.harmless(fed[0])}" if (fed := node.attrs.get("feed")) else ""
        rate, remark = _UNKNOWN_RATE, f"The dropout rate was fed{feed}. Set yours before you train."
    elif not 0 <= rate <= 1:
        raise ValueError
    if is_always_on(node, is_served=p.is_served):
        return x._replace(
            text=f"F.{name[3:].lower()}({x.text}, {p.number(float(rate))}, training=True)"
        )
    module = p.module(node, f"{name}({p.number(float(rate))})", "dropout", {}, remark)
    return x._replace(text=f"{module}({x.text})")


RULES: dict[str, Rule] = {
    "BatchNormalization": _batch_norm,
    "Dense": _dense,
    "Dropout": _dropout,
    "Embedding": _embedding,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "Weight": _shared_weight,
}
