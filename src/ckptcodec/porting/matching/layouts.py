"""The order of a kernel's axes, where neither a model nor equal values tell it.

TensorFlow's layout is the default, whatever a kernel is called. A kernel whose shape fits in
several ways follows the others.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ckptcodec.core.regions import Shape
from ckptcodec.porting.layers import kernels
from ckptcodec.porting.layers.kernels import Axes, Pixels
from ckptcodec.porting.layers.ports import Port
from ckptcodec.porting.layers.stored import ROLES
from ckptcodec.porting.layers.torch_layers import TorchLayer
from ckptcodec.porting.matching import values
from ckptcodec.porting.matching.links import Links
from ckptcodec.porting.matching.values import Order

_TABLE = re.compile(r"(?i)(?:emb|wte|wpe|lookup|table|attention_bias)[^/.]*(?:[/.]weights?)?$")
_OF_TORCH = re.compile(r"(?:^|\.)weight$")
_TRANSPOSED = re.compile(r"(?i)transpose|deconv")
_OF_NORMS = ("gamma", "beta", "moving_mean", "moving_variance")
_MAX_CANDIDATES = 6
_FLATTEN = "its features may be an image's pixels, and the source has no model to tell"


class Layouts:
    """``pairs`` are all that have been found. ``modelled`` are the keys that a model describes."""

    def __init__(
        self,
        links: Links,
        pairs: Sequence[tuple[str, str]],
        layers: Sequence[TorchLayer],
        modelled: set[str],
    ) -> None:
        self._links, self._modelled = links, modelled
        self._layers = {name: layer for layer in layers for name in layer.names.values()}
        #: For matrices and for larger kernels: the ways in which those without a doubt are moved.
        self._votes: defaultdict[bool, set[str]] = defaultdict(set)
        for source, target in pairs:
            ways, shape = self._ways(source, target), links.sources[source].shape
            is_clear = len(set(ways.values())) == 1 < len(values.squeezed(shape))
            if is_clear and not self._is_table(source, target):
                self._votes[len(shape) > 2].add(next(iter(ways)))
        self._shapes = {key: tensor.shape for key, tensor in links.sources.items()}
        self._channels = self._last_widths(dict(pairs))
        self._matrices = [shape for shape in self._shapes.values() if len(shape) == 2]
        self._lengths = [Counter(shape[axis] for shape in self._matrices) for axis in (0, 1)]

    def _last_widths(self, partners: Mapping[str, str]) -> set[int]:
        """The numbers of channels that the last convolutions may give."""
        made, used = Counter[int](), Counter[int]()
        large = {key: shape for key, shape in self._shapes.items() if len(shape) > 2}
        for key, (*_, inputs, outputs) in large.items():
            layer, label = self._layers.get(partners.get(key, "")), self._links.labels[0][key]
            if (layer and layer.kind == "ConvTranspose") or _TRANSPOSED.search(label):
                inputs, outputs = outputs, inputs
            elif outputs == 1 or "depthwise_kernel" in label:
                outputs *= inputs
            made[outputs] += 1
            used[inputs] += 1
        has_images = any(max(shape[:-2]) > 1 for shape in large.values())
        return {n for n in (made - used or made) if n > 1 and has_images}

    def port(self, source: str, target: str, order: Order) -> Port:
        shapes = self._links.sources[source].shape, self._links.targets[target].shape
        pattern = values.pattern(*shapes, order)
        return Port((source,), (target,), {"rearrange": pattern} if pattern else {})

    def candidates(self, source: str, target: str) -> tuple[list[Port], str]:
        """The ports that may be meant, and if there are several, why."""
        orders = self.orders(source, target)
        ports = [self.port(source, target, order) for order in orders]
        if len(ports) == 1 and (others := self.after_a_flatten(source, target, orders[0])):
            return others, _FLATTEN
        return ports, "nothing tells the order of its axes of equal length"

    def orders(self, source: str, target: str) -> list[Order]:
        old, new = self._links.sources[source].shape, self._links.targets[target].shape
        every = list(values.orders(old, new))
        ways = self._ways(source, target)
        if len(every) == 1 or len(set(ways.values())) == 1 < len(old) - 1:
            return list(ways.values())[:1] or every
        votes = self._votes[len(old) > 2] or self._votes[len(old) <= 2]
        layer = self._layers.get(target)
        names = self._links.labels[0][source], self._links.labels[1][target]
        is_torchs = [bool(_OF_TORCH.search(name)) for name in names]
        if len(old) == 2 and self._is_table(source, target):
            way = "as it is"
        elif layer and layer.kind and not is_torchs[0] and votes <= {"to torch", "as it is"}:
            way = "to torch" if votes != {"as it is"} else ""
        elif len(votes) == 1:
            (way,) = votes
        elif is_torchs[0] == is_torchs[1]:
            way = "" if votes else "as it is"
        else:  # a table that is not called so is what leaves some matrices as they are
            is_dense = not votes or (layer and "bias" in layer.names)
            way = ("to torch" if is_torchs[1] else "from torch") if is_dense else ""
        return [ways[way]] if way in ways else every[:_MAX_CANDIDATES]

    def fault(self, source: str, target: str, order: Order) -> str | None:
        """Why a weight that has the source's values is still not as PyTorch's layer needs it."""
        label, layer = self._links.labels[0][source], self._layers.get(target)
        if not layer or _OF_TORCH.search(label):
            return None
        ours, theirs = label.rpartition("/")[2], target.rpartition(".")[2]
        if ours in _OF_NORMS and theirs != ROLES[ours]:
            return f"it has the values of {label!r}, which belong in {ROLES[ours]!r}"
        old, new = self._shapes[source], self._links.targets[target].shape
        usual = values.conventional(old, new) if len(old) > 3 else None
        return "its axes are not in PyTorch's order" if usual not in (None, order) else None

    def after_a_flatten(self, source: str, target: str, order: Order) -> list[Port]:
        """The ports that may be meant, if its features may be the pixels of an image."""
        shape, layer = self._shapes[source], self._layers.get(target)
        if not layer or source in self._modelled or _OF_TORCH.search(self._links.labels[0][source]):
            return []
        is_matrix = len(shape) == 2 and order in ((1, 0), (0,))
        is_of_a_norm = len(shape) == 1 and str(layer.kind).endswith("Normalization")
        if not (is_matrix or is_of_a_norm) or self._is_table(source, target):
            return []
        plain = self.port(source, target, order)
        axes = Axes(source, shape, [[axis] for axis in range(len(shape))])

        def reordered(axis: int, channels: Iterable[int]) -> list[Port]:
            return [plain._replace(steps=_reordering(axes, axis, n)) for n in channels]

        if is_matrix and layer.columns_first is not False:
            widths = {n for each in self._shapes.values() if len(each) > 2 for n in each[-2:]}
            is_shown = layer.is_traced and layer.columns_first and shape[1] not in widths
            divisors = sorted(n for n in widths if is_shown and n > 1 and not shape[1] % n)
            if found := divisors or self._channels_in(shape, 1):
                return [*reordered(1, found), plain]
        if layer.is_traced and layer.rows_first and (channels := layer.channels):
            return reordered(0, [channels] * (1 < channels < shape[0]))
        found = self._channels_in(shape, 0) if is_matrix and layer.rows_first is not False else []
        return [*reordered(0, found), plain] if found else []

    def _channels_in(self, shape: Shape, axis: int) -> list[int]:
        """Those that its rows, or its columns, may be a multiple of for want of another cause."""

        def is_explained(each: Shape) -> bool:
            others = self._lengths[1 - axis]
            return each[axis] in self._channels or others[each[axis]] > (each[0] == each[1])

        fitting = sorted(n for n in self._channels if shape[axis] > n and not shape[axis] % n)
        if not fitting or axis == 1:
            is_widening = fitting and shape[1] > shape[0] and not is_explained(shape)
            return [n for n in fitting if shape[1] >= 4 * n] if is_widening else []
        if not is_explained(shape):
            return fitting
        # Some matrix has to follow the convolutions, even if each could follow another matrix.
        firsts = (s for s in self._matrices if s[0] in self._channels or not is_explained(s))
        return [] if any(firsts) else fitting

    def _is_table(self, source: str, target: str) -> bool:
        if (layer := self._layers.get(target)) and (layer.kind or "bias" in layer.names):
            return layer.kind == "Embedding"
        labels = self._links.labels
        return bool(_TABLE.search(labels[0][source]) or _TABLE.search(labels[1][target]))

    def _ways(self, source: str, target: str) -> Mapping[str, Order]:
        """The usual orders that fit. For a matrix, the way from PyTorch is also the way to it."""
        old, new = self._links.sources[source].shape, self._links.targets[target].shape
        back, plain = values.conventional(new, old), values.squeezed(old)
        found = {"to torch": values.conventional(old, new)}
        found["from torch"] = back and values.inverse(back)
        if len(plain) == 2 and len(old) != len(new) and 2 in (len(old), len(new)):
            turned = (1, 0) if plain[::-1] == values.squeezed(new) else None
            found = {"to torch": turned, "from torch": turned}
        if plain == values.squeezed(new) and (old == new or len(old) != len(new)):
            found["as it is"] = tuple(range(len(plain)))
        return {way: order for way, order in found.items() if order is not None}


def _reordering(axes: Axes, axis: int, channels: int) -> dict[str, Any]:
    order = kernels.torch_order("Dense", len(axes.shape))
    return kernels.steps_for(axes, order, {axis: Pixels(channels, is_first=False)})
