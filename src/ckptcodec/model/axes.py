"""What each axis of a layer's weight stands for, in the letters of an einops pattern."""

from __future__ import annotations

from ckptcodec.model.layers import CELLS, CONVOLUTIONS
from ckptcodec.model.nodes import Node, Value
from ckptcodec.model.reading import Model

_SPATIAL = ("d", "h", "w")
_CHANNELS = {"Conv": "i o", "DepthwiseConv": "i m", "ConvTranspose": "o i"}


def axes_of(model: Model) -> dict[str, str]:
    """By key. A weight is left out if it is reshaped before its use, or used in several ways."""
    found: dict[str, str | None] = {}
    for node in model.nodes:
        for role, weight in node.weights.items():
            axes = _axes(node, role, weight)
            if weight.op == "Transpose" and axes:
                order = weight.node.attrs["axes"]
                words = axes.split() if "(" not in axes else []
                axes = " ".join(words[order.index(i)] for i in range(len(words))) or None
                weight = weight.node.inputs[0]
            if weight.op == "Weight" and (key := weight.node.attrs["key"]) is not None:
                found[key] = axes if found.get(key, axes) == axes else None
    return {key: axes for key, axes in found.items() if axes}


def _axes(node: Node, role: str, weight: Value) -> str | None:
    rank = len(weight.shape or ())
    if node.op in (*CELLS, "Bidirectional"):
        last = "o" if node.attrs.get("cell", node.op) == "SimpleRNN" else "(g o)"
        return last if rank == 1 else f"{'s' if 'recurrent' in role else 'i'} {last}"
    if rank == 1:
        return "o"
    if node.op in CONVOLUTIONS and role == "kernel":
        return " ".join([*_SPATIAL[5 - rank :], _CHANNELS[node.op]])
    if node.op == "Dense":
        return f"{_rows_of(node.inputs[0])} o"
    return "v o" if node.op == "Embedding" else None


def _rows_of(x: Value) -> str:
    """After a flatten, a kernel's rows are in the order of the axes before it."""
    while x.op in ("Activation", "Dropout"):
        x = x.node.inputs[0]
    if x.op != "Flatten" or not 3 <= len((x := x.node.inputs[0]).shape) <= 5:
        return "i"
    spatial = _SPATIAL[5 - len(x.shape) :]
    while x.op not in CONVOLUTIONS and "channels_first" not in x.node.attrs:
        if not x.node.inputs or x.op in ("Transpose", "Reshape"):
            return "i"
        x = x.node.inputs[0]
    return f"({' '.join(('c', *spatial) if x.node.attrs['channels_first'] else (*spatial, 'c'))})"
