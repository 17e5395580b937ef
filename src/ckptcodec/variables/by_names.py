"""Recognising slots and moving averages by their names, where the files say nothing else.

Each is known by the way that its name is made from its variable's, and by its shape:

    VARIABLE/Adam_1, SCOPE/VARIABLE/adam_m     TF1: an optimizer's name below the variable
    VARIABLE/ExponentialMovingAverage          TF1's averages, which no optimizer keeps
    VARIABLE_slot_vr                           Mesh TensorFlow
    Adam/VARIABLE/m, Adam/m/VARIABLE           Keras 2's optimizers
    adam/dense_kernel_momentum                 Keras 3's
    training/Adam/Variable_3                   Keras on TF1, which names no variable
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice

from ckptcodec.core import patterns
from ckptcodec.core.regions import Shape
from ckptcodec.tensors.stored import HasDtypeAndShape
from ckptcodec.variables.variable import Variable, could_be_weights

_FAMILIES = (
    "[nr]?adam(?:ax|w)?|amsgrad|ada(?:grad|delta|factor|belief|bound)|momentumw?|rmsprop|ftrl|"
    "sgdw?|lamb|lars|lion|yogi|novograd|shampoo|sm3|optimizer"
)
# As a word of a longer name too: AdamWeightDecayOptimizer and adam_m, but not Adamant or lambda.
_OPTIMIZER = patterns.lazy(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{_FAMILIES})(?![a-z])")
_AVERAGE = patterns.lazy(r"(?i)average|shadow|(?<![a-z])(?:ema|avg|biased|local_step)(?![a-z])")
_TF1_AVERAGE = patterns.lazy(
    r"(?P<variable>.+)/(?P<slot>(?:ExponentialMovingAverage|EMA|ema)(?:_[0-9]+)?)"
)
_CLASS_NAME = patterns.lazy(r"[A-Z][A-Za-z0-9]+")
_NUMBER = patterns.lazy(r"_[0-9]+$")  # by which TensorFlow makes a name unique
# Each part of a variable has its own slots. A scope cuts off the start of "/part_3", or adds to it.
_PARTITION = patterns.lazy(r"/(?:(?:(?:(?:p?a)?r)?t)?_)?[0-9]+$")
_CUDNN = patterns.lazy(r"(?:.*/)?opaque_kernel(?:_[0-9]+)?")  # is stored as the layers' own weights
_MESH = patterns.lazy(r"(?P<variable>.+)_(?:slot_[a-z]{1,2}|momentum_v)")
_KERAS_SLOT = patterns.lazy(
    r"m|v|vhat|u|rms|mg|moment|momentum|velocity|linear|(?:delta_)?accum(?:ulator|_grad|_var)?"
)
_KERAS_UNNAMED = patterns.lazy(
    rf"(?:.*/)?training(?:_[0-9]+)?/[^/]+/(?:Variable|{_KERAS_SLOT.pattern})(?:_[0-9]+)*"
)
_COUNTER = patterns.lazy(r"(?:.*/)?beta_?[12]_power(?:_[0-9]+)?")
_KERAS_COUNTERS = ("iter", "iteration", "iterations")
_NUMBER_OF_A_LAYER = patterns.lazy(r"[0-9]{2,}")
_ANY_SIGN = patterns.lazy(
    rf"(?i:{_FAMILIES}|_slot)|training|/(?:Exponential|EMA|ema)|/[A-Z]\w*_1$", re.MULTILINE
)


def may_have_state(names: Iterable[str]) -> bool:
    """Much quicker than ``describe``, which finds nothing where this is false."""
    remaining = iter(names)
    while some := list(islice(remaining, 1 << 16)):  # so that a million take little memory
        outlines = set(_NUMBER_OF_A_LAYER.sub("", "\n".join(some)).split("\n"))
        if _ANY_SIGN.search("\n".join(outlines)):
            return True
    return False


def describe(tensors: Mapping[str, HasDtypeAndShape]) -> dict[str, Variable]:
    """The rows of the slots, the optimizer's counters and the moving averages."""
    finder = _Finder({name: tensor.shape for name, tensor in tensors.items()})
    found = {}
    for name in tensors:
        if (owner := finder.owner_of_slot(name)) is not None:
            found[name] = Variable("slot", None, True, (owner,) if owner in tensors else ())
    found |= dict.fromkeys(finder.counters(set(found)), Variable("counter", None, True))
    weights = Weights({key: key for key in tensors if key not in found}, tensors)
    return weights.averages_among({key: key for key in tensors}) | found


def doubtful_slots(tensors: Mapping[str, HasDtypeAndShape], among: Iterable[str]) -> list[str]:
    """Those that look like slots, but that ``describe`` had too little evidence for."""
    finder = _Finder({name: tensor.shape for name, tensor in tensors.items()})
    return list(filter(finder.looks_like_slot, among))


class Weights:
    """Finds the weight that a slot's or an average's own name was made from.

    ``names`` has the own name of each weight, by its key.
    """

    def __init__(self, names: Mapping[str, str], tensors: Mapping[str, HasDtypeAndShape]) -> None:
        self._tensors = tensors
        self._keys = defaultdict(list)
        for key, name in names.items():
            self._keys[name].append(key)
        self._joined = {name.replace("/", "_"): name for name in self._keys}

    def averages_among(self, names: Mapping[str, str]) -> dict[str, Variable]:
        """The rows of TF1's moving averages, given some tensors' own names by their keys.

        One of no stored variable is a weight: old batch normalization kept its statistics so.
        """
        found = {}
        for key, name in names.items():
            if (match := _TF1_AVERAGE.fullmatch(name)) and could_be_weights(self._tensors[key]):
                parts = match["variable"].split("/")  # a scope may stand in front
                tails = (self._fitting(key, "/".join(parts[i:])) for i in range(len(parts)))
                owners = next(filter(None, tails), ())
                if owners or not self._tensors[key].shape:
                    own = None if name is key else name
                    found[key] = Variable("average", own, False, owners, match["slot"])
        return found

    def owners_of_keras_slot(self, key: str, name: str) -> tuple[tuple[str, ...], str]:
        """The weights that the slot may belong to, and its label, such as "m"."""
        parts = name.split("/")
        for at in range(1, len(parts)):
            if owners := self._fitting(key, "/".join(parts[at:])):
                return owners, parts[at - 1]
            if owners := self._fitting(key, "/".join(parts[at:-1])):
                return owners, parts[-1]
        words = parts[-1].split("_")
        for at in range(len(words) - 1, 0, -1):
            if owners := self._fitting(key, self._joined.get("_".join(words[:at]), "")):
                return owners, "_".join(words[at:])
        is_average = "average" in parts[:2] or words[-1] == "average"
        return (), "average" if is_average else ""

    def _fitting(self, key: str, name: str) -> tuple[str, ...]:
        shape = self._tensors[key].shape
        return tuple(k for k in self._keys.get(name, ()) if self._tensors[k].shape == shape)


def is_optimizers_name(name: str) -> bool:
    return bool(_OPTIMIZER.search(name))


class _Finder:
    def __init__(self, shapes: dict[str, Shape]) -> None:
        self._shapes = shapes
        self._weight_shapes = {s for n, s in shapes.items() if not _KERAS_UNNAMED.fullmatch(n)}
        self._unheard_of = self._optimizers_unheard_of()

    def owner_of_slot(self, name: str) -> str | None:
        """The name of its variable, or "" if that is not known. None if it is no slot."""
        if "/.OPTIMIZER_SLOT/" in name:
            return name.partition("/.OPTIMIZER_SLOT/")[0] + "/.ATTRIBUTES/VARIABLE_VALUE"
        for find in (self._of_tf1_slot, self._of_mesh_slot, self._of_keras_slot):
            if (owner := find(name)) is not None:
                return owner
        return "" if self._is_unnamed_keras_slot(name) else None

    def counters(self, slots: set[str]) -> set[str]:
        """Powers of beta, and the scalars in the scope of a Keras optimizer."""
        others = self._shapes.keys() - slots
        trained = {slot.rpartition("/")[0] for slot in slots}
        scalars = [name for name in others - trained if not self._shapes[name]]
        found = set(filter(_COUNTER.fullmatch, scalars)) if slots else set()

        keras_slots = (s for s in slots if self._of_keras_slot(s) or _KERAS_UNNAMED.fullmatch(s))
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

    def _of_tf1_slot(self, name: str) -> str | None:
        variable, _, label = name.rpartition("/")
        if not variable or _AVERAGE.search(label):
            return None
        if not _OPTIMIZER.search(label):
            is_known = _NUMBER.sub("", label) in self._unheard_of
            return variable if is_known and self._has_its_shape(name, variable) else None
        if variable in self._shapes:  # a lower-case "momentum" may well be a layer's own setting
            is_slot = _CLASS_NAME.match(label) or self._has_its_shape(name, variable)
            return variable if is_slot else None
        return "" if _CUDNN.fullmatch(variable) else self._stored_name(name, variable)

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

    def _of_mesh_slot(self, name: str) -> str | None:
        variable = match["variable"] if (match := _MESH.fullmatch(name)) else ""
        is_slot = variable in self._shapes and _fits(self._shapes[name], self._shapes[variable])
        return variable if match and is_slot else None

    def _of_keras_slot(self, name: str) -> str | None:
        parts = name.split("/")
        for at in (at for at, label in enumerate(parts[:-2]) if _is_optimizer_class(label)):
            below = parts[at + 1 :]
            for slot, variable in ((below[-1], below[:-1]), (below[0], below[1:])):
                owner = self._stored_name(name, "/".join(variable))
                if owner and _KERAS_SLOT.fullmatch(slot):
                    return owner
        return None

    def _is_unnamed_keras_slot(self, name: str) -> bool:
        if not _KERAS_UNNAMED.fullmatch(name):
            return False
        label, shape = name.split("/")[-2], self._shapes[name]
        is_placeholder = shape in ((), (1,))  # for AMSGrad's slots, when that is off
        is_optimizer = _is_optimizer_class(label) or self._counts_steps(label)
        return is_optimizer and (is_placeholder or shape in self._weight_shapes)

    def _stored_name(self, slot: str, variable: str) -> str | None:
        """The stored variable that a slot's name calls ``variable``.

        An optimizer made inside a scope puts that in front, so then the shapes must agree too.
        """
        whole = _PARTITION.sub("", variable)
        if variable in self._shapes or whole in self._shapes:
            return variable if variable in self._shapes else whole
        parts = whole.split("/")
        others = ["/".join(parts[i:]) for i in range(1, len(parts))]
        if whole != variable:
            others += ("/".join(parts[:i]) for i in range(1, len(parts)))
        stored = (name for name in others if name in self._shapes)
        return next((n for n in stored if _fits(self._shapes[slot], self._shapes[n])), None)

    def _counts_steps(self, scope: str) -> bool:
        return any(self._shapes.get(f"{scope}/{name}") == () for name in _KERAS_COUNTERS)


def _is_optimizer_class(label: str) -> bool:
    return bool(_CLASS_NAME.match(label) and _OPTIMIZER.search(label))


def _fits(slot: Shape, variable: Shape) -> bool:
    """A slot has its variable's shape; a factored one lacks an axis, or has only one."""
    without_an_axis = (variable[:i] + variable[i + 1 :] for i in range(len(variable)))
    return slot == variable or slot in without_an_axis or (len(slot) == 1 and slot[0] in variable)
