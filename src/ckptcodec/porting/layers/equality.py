"""Whether a layer's tensors in PyTorch are those that its ports make of the stored ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ckptcodec.core import dtypes
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.porting.layers.cells import BIASES, effective_bias
from ckptcodec.porting.layers.ports import Port
from ckptcodec.porting.layers.torch_layers import TorchLayer
from ckptcodec.tensors import floats
from ckptcodec.tensors.lazy import LazyTensor

#: Weights often pass through these on their way into a file of another type.
HALVES = (dtypes.BY_NAME["float16"], dtypes.BY_NAME["bfloat16"])

_PROBES = 64  # elements that are compared first


def equal_targets(
    ports: Sequence[Port],
    layer: TorchLayer,
    sources: Mapping[str, LazyTensor],
    targets: Mapping[str, LazyTensor],
) -> dict[str, list[str]]:
    """The targets that have the right values, each with notes on how they were rounded."""
    wanted = {name: each for port in ports for name, each in port.made_of(sources).items()}
    wanted = {k: t for k, t in wanted.items() if k in targets and targets[k].shape == t.shape}
    notes = {name: _rounding(each, targets[name]) for name, each in wanted.items()}
    found = {name: each for name, each in notes.items() if each is not None}
    first, second = (layer.names.get(role, "") for role in BIASES)
    if {first, second} <= wanted.keys() and not {first, second} <= found.keys():
        width, units = layer.shapes_by_role["weight_hh"]
        old, new = (
            effective_bias(side[first].read_all(), side[second].read_all(), width // units)
            for side in (wanted, targets)
        )
        tolerance = 1e-6 if targets[first].dtype.bits > 16 else 1e-2
        if np.allclose(old, new, rtol=tolerance, atol=tolerance):
            found |= {name: ["the two biases have the right sum"] for name in (first, second)}
    return found


def rounded(values: Array, dtype: DType, to: DType | None) -> Array:
    return values if to is None else floats.rounded(values, dtype, to)[0]


def are_equal(old: Array, new: Array) -> bool:
    """NaN equals NaN."""
    if old.dtype != new.dtype:  # ml_dtypes's types do not all compare with each other
        old, new = (a if a.dtype.isbuiltin == 1 else a.astype(np.float32) for a in (old, new))
    with np.errstate(invalid="ignore"):
        is_same = old == new
        return bool(is_same.all() or (is_same | ((old != old) & (new != new))).all())


def _rounding(source: LazyTensor, target: LazyTensor) -> list[str] | None:
    """None if they differ. A weight that only rounds to a constant may never have been loaded."""
    old, new = source.read_all().reshape(-1), target.read_all().reshape(-1)
    if are_equal(old, new):
        return []
    if {source.dtype.kind, target.dtype.kind} != {"float"} or (
        new[1:].size and (new == new[0]).all()
    ):
        return None
    for side, ours, theirs, dtype, other in (
        ("source", old, new, source.dtype, target.dtype),
        ("target", new, old, target.dtype, source.dtype),
    ):
        for to in (each for each in (other, *HALVES) if each.bits <= dtype.bits and each != dtype):
            if all(are_equal(rounded(ours[:n], dtype, to), theirs[:n]) for n in (_PROBES, None)):
                return [f"the {side} rounded to {to.name}"]
    return None
