"""Recognising an optimizer's state by its names, in a checkpoint that has no object graph.

A slot is known by the way that its name is made from its variable's, and by its shape:

    VARIABLE/Adam_1, SCOPE/VARIABLE/adam_m     TF1: an optimizer's name below the variable
    VARIABLE_slot_vr                           Mesh TensorFlow
    Adam/VARIABLE/m, Adam/m/VARIABLE           Keras's optimizers, written by a Saver
    training/Adam/Variable_3                   Keras on TF1, which names no variable

Moving averages are no slots: they are the weights that many models are served with.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ckptcodec.core.regions import Shape
from ckptcodec.tensors.stored import HasDtypeAndShape

_FAMILIES = (
    "[nr]?adam(?:ax|w)?|amsgrad|ada(?:grad|delta|factor|belief|bound)|momentumw?|rmsprop|ftrl|"
    "sgdw?|lamb|lars|lion|yogi|novograd|shampoo|sm3|optimizer"
)
# As a word of a longer name too: AdamWeightDecayOptimizer and adam_m, but not Adamant or lambda.
_OPTIMIZER = re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{_FAMILIES})(?![a-z])")
_AVERAGE = re.compile(r"(?i)average|shadow|(?<![a-z])(?:ema|avg|biased|local_step)(?![a-z])")
_CLASS_NAME = re.compile(r"[A-Z][A-Za-z0-9]+")
_NUMBER = re.compile(r"_[0-9]+$")  # by which TensorFlow makes a name unique
# Each part of a variable has its own slots. A scope cuts off the start of "/part_3", or adds to it.
_PARTITION = re.compile(r"/(?:(?:(?:(?:p?a)?r)?t)?_)?[0-9]+$")
_CUDNN = re.compile(r"(?:.*/)?opaque_kernel(?:_[0-9]+)?")  # is stored as the layers' own weights
_MESH = re.compile(r"(?P<variable>.+)_(?:slot_[a-z]{1,2}|momentum_v)")
_KERAS_SLOT = re.compile(
    r"m|v|vhat|u|rms|mg|moment|momentum|velocity|linear|(?:delta_)?accum(?:ulator|_grad|_var)?"
)
_KERAS_UNNAMED = re.compile(
    rf"(?:.*/)?training(?:_[0-9]+)?/[^/]+/(?:Variable|{_KERAS_SLOT.pattern})(?:_[0-9]+)*"
)
_COUNTER = re.compile(r"(?:.*/)?beta_?[12]_power(?:_[0-9]+)?")
_KERAS_COUNTERS = ("iter", "iteration", "iterations")
_NUMBER_OF_A_LAYER = re.compile(r"[0-9]{2,}")
_ANY_SIGN = re.compile(rf"(?i:{_FAMILIES}|_slot)|training|/[A-Z]\w*_1$", re.MULTILINE)


class Findings(NamedTuple):
    #: Slots and counters.
    state: set[str]
    #: What looks like a slot, but might be a weight.
    doubtful: set[str]


def may_have_state(names: Iterable[str]) -> bool:
    """Much quicker than ``find``, which finds no state where this is false."""
    outlines = "\n".join(set(_NUMBER_OF_A_LAYER.sub("", "\n".join(names)).split("\n")))
    return bool(_ANY_SIGN.search(outlines))


def find(tensors: Mapping[str, HasDtypeAndShape]) -> Findings:
    finder = _Finder({name: tensor.shape for name, tensor in tensors.items()})
    slots = set(filter(finder.is_slot, tensors))
    state = slots | finder.counters(slots)
    return Findings(state, set(filter(finder.looks_like_slot, tensors.keys() - state)))


class _Finder:
    def __init__(self, shapes: dict[str, Shape]) -> None:
        self._shapes = shapes
        self._weight_shapes = {s for n, s in shapes.items() if not _KERAS_UNNAMED.fullmatch(n)}
        self._unheard_of = self._optimizers_unheard_of()

    def is_slot(self, name: str) -> bool:
        return (
            "/.OPTIMIZER_SLOT/" in name
            or self._is_tf1_slot(name)
            or self._is_mesh_slot(name)
            or self._is_keras_slot(name)
            or self._is_unnamed_keras_slot(name)
        )

    def counters(self, slots: set[str]) -> set[str]:
        """Powers of beta, and the scalars in the scope of a Keras optimizer."""
        others = self._shapes.keys() - slots
        trained = {slot.rpartition("/")[0] for slot in slots}
        scalars = [name for name in others - trained if not self._shapes[name]]
        found = set(filter(_COUNTER.fullmatch, scalars)) if slots else set()

        keras_slots = (s for s in slots if self._is_keras_slot(s) or _KERAS_UNNAMED.fullmatch(s))
        with_slots = {label for slot in keras_slots for label in slot.split("/")[:-1]}
        with_weights = {part for n in others if self._shapes[n] for part in n.split("/")[:-1]}
        for name in scalars:
            scope = name.rpartition("/")[0]
            label = scope.rpartition("/")[2]
            signs = _is_optimizer_class(label), label in with_slots, self._counts_steps(scope)
            if _CLASS_NAME.match(label) and label not in with_weights and sum(signs) >= 2:
                found.add(name)
        return found

    def looks_like_slot(self, name: str) -> bool:
        parent, _, last = name.rpartition("/")
        shape = self._shapes[name]
        if not shape or _AVERAGE.search(last):
            return False
        if _OPTIMIZER.search(name) or "_slot_" in last or _KERAS_UNNAMED.fullmatch(name):
            return True
        return parent in self._shapes and _fits(shape, self._shapes[parent])

    def _is_tf1_slot(self, name: str) -> bool:
        variable, _, label = name.rpartition("/")
        if not variable or _AVERAGE.search(label):
            return False
        if not _OPTIMIZER.search(label):
            optimizer = _NUMBER.sub("", label)
            return optimizer in self._unheard_of and self._has_its_shape(name, variable)
        if variable in self._shapes:  # a lower-case "momentum" may well be a layer's own setting
            return bool(_CLASS_NAME.match(label)) or self._has_its_shape(name, variable)
        return bool(_CUDNN.fullmatch(variable)) or self._belongs_to(name, variable)

    def _has_its_shape(self, slot: str, variable: str) -> bool:
        return variable in self._shapes and self._shapes.get(slot) == self._shapes[variable]

    def _optimizers_unheard_of(self) -> set[str]:
        """Those that keep two slots, Name and Name_1, for most of the weights."""
        pairs: Counter[str] = Counter()
        weights = 0
        for name, shape in self._shapes.items():
            variable, _, label = name.rpartition("/")
            if variable not in self._shapes:
                weights += bool(shape)
            elif _CLASS_NAME.fullmatch(label) and label != "Variable":
                pairs[label] += all(self._has_its_shape(s, variable) for s in (name, f"{name}_1"))
        return {label for label, count in pairs.items() if count > max(1, weights / 2)}

    def _is_mesh_slot(self, name: str) -> bool:
        match = _MESH.fullmatch(name)
        shape = self._shapes.get(match["variable"]) if match else None
        return shape is not None and _fits(self._shapes[name], shape)

    def _is_keras_slot(self, name: str) -> bool:
        parts = name.split("/")
        for at, label in enumerate(parts[:-2]):
            if _is_optimizer_class(label):
                below = parts[at + 1 :]
                for slot, variable in ((below[-1], below[:-1]), (below[0], below[1:])):
                    if _KERAS_SLOT.fullmatch(slot) and self._belongs_to(name, "/".join(variable)):
                        return True
        return False

    def _is_unnamed_keras_slot(self, name: str) -> bool:
        if not _KERAS_UNNAMED.fullmatch(name):
            return False
        label, shape = name.split("/")[-2], self._shapes[name]
        is_placeholder = shape in ((), (1,))  # for AMSGrad's slots, when that is off
        is_optimizer = _is_optimizer_class(label) or self._counts_steps(label)
        return is_optimizer and (is_placeholder or shape in self._weight_shapes)

    def _belongs_to(self, slot: str, variable: str) -> bool:
        """An optimizer made inside a scope puts that in front, so the shapes must agree too."""
        whole = _PARTITION.sub("", variable)
        if variable in self._shapes or whole in self._shapes:
            return True
        parts = whole.split("/")
        heads = ("/".join(parts[:i]) for i in range(1, len(parts))) if whole != variable else ()
        if any(self._has_its_shape(slot, head) for head in heads):
            return True
        tails = ("/".join(parts[i:]) for i in range(1, len(parts)))
        return any(t in self._shapes and _fits(self._shapes[slot], self._shapes[t]) for t in tails)

    def _counts_steps(self, scope: str) -> bool:
        return any(self._shapes.get(f"{scope}/{name}") == () for name in _KERAS_COUNTERS)


def _is_optimizer_class(label: str) -> bool:
    return bool(_CLASS_NAME.match(label) and _OPTIMIZER.search(label))


def _fits(slot: Shape, variable: Shape) -> bool:
    """A slot has its variable's shape; a factored one lacks an axis, or has only one."""
    without_an_axis = (variable[:i] + variable[i + 1 :] for i in range(len(variable)))
    return slot == variable or slot in without_an_axis or (len(slot) == 1 and slot[0] in variable)
