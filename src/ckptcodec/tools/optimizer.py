"""Which tensors are an optimizer's slots and counters, and so of no use for inference."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ckptcodec.formats.stored import Typed
from ckptcodec.tools import roles
from ckptcodec.tools.inputs import Input

# TF1 names a slot after its variable and its optimizer. Moving averages are no slots: they are
# the weights that many models are served with.
_OPTIMIZERS = (
    "Adam|AdamW|AdaMax|Adamax|LazyAdam|Nadam|RAdam|AMSGrad|LAMB|LARS|Momentum|MomentumW|RMSProp|"
    "Adagrad|AdagradDA|ProximalAdagrad|Adadelta|Ftrl|Adafactor"
)
_TF1_SLOT = re.compile(
    rf"(?P<base>.+)/(?:(?:{_OPTIMIZERS})(?:Optimizer)?|(?:adam|lamb)_[mv])(?:_[0-9]+)?"
)
_PARTITION = re.compile(r"/(?:part|t)_[0-9]+$")  # each part of a variable has its own slots
_TF1_COUNTER = re.compile(r"(?:.*/)?beta[12]_power(?:_[0-9]+)?")
# Keras's optimizers, when a Saver writes them, have a scope of their own.
_KERAS = r"(?P<scope>(?:.*?/)?(?:Adam|Adamax|Nadam|SGD|RMSprop|Adagrad|Adadelta|Ftrl)(?:_[0-9]+)?)"
_KERAS_SLOT = re.compile(
    rf"{_KERAS}/(?P<base>.+)/(?:m|v|vhat|momentum|rms|mg|accumulator|accum_grad|accum_var|linear)"
)


def state_of(given: Input) -> set[str]:
    if given.graph is not None:
        described = roles.in_graph(given.graph, given.tensors)
        return {key for key, variable in described.items() if variable.role == "optimizer"}
    tensors, found, scopes = given.tensors, set(), set()
    for name in tensors:
        slot = _TF1_SLOT.fullmatch(name) or _KERAS_SLOT.fullmatch(name)
        if "/.OPTIMIZER_SLOT/" in name or (slot and _has_base(name, slot["base"], tensors)):
            found.add(name)
            scopes.add(slot and slot.groupdict().get("scope"))
    counters = (
        name
        for name, tensor in (tensors.items() if found else ())
        if not tensor.shape and (_TF1_COUNTER.fullmatch(name) or name.rpartition("/")[0] in scopes)
    )
    return found.union(counters)


def weights_keyed_as_state(given: Input) -> set[str]:
    """Keras 3 may reach a model's weights through its optimizer, and key them by that path."""
    described = roles.in_graph(given.graph, given.tensors) if given.graph else {}
    return {k for k, v in described.items() if v.role == "model" and "/_trainable_variables/" in k}


def _has_base(slot: str, base: str, tensors: Mapping[str, Typed]) -> bool:
    """An optimizer made inside a scope puts that in front, and then the shapes must agree too."""
    base = base if base in tensors else _PARTITION.sub("", base)
    parts, shape = base.split("/"), tensors[slot].shape
    tails = ("/".join(parts[i:]) for i in range(1, len(parts)))
    return base in tensors or any(t in tensors and tensors[t].shape == shape for t in tails)
