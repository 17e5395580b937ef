"""The axes of a stored weight in PyTorch's order, as the steps of a rule.

TensorFlow keeps an image's channels last and PyTorch keeps them first. So where an image is
flattened into features, or features are shaped into an image, the features' order differs too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

from ckptcodec.model.layers import CELLS, CONVOLUTIONS, POOLINGS, channel_axis
from ckptcodec.model.nodes import UNSUPPORTED, Node, Value

_WINDOWS = (*CONVOLUTIONS, *POOLINGS)
_MAKE_FEATURES = ("Dense", "Embedding", "Bidirectional", *CELLS)
_SHAPING = ("Flatten", "Reshape")
_MOVING = (*_SHAPING, "Concatenate", "Gather", "Reverse", "Slice", "Transpose", UNSUPPORTED)


class Pixels(NamedTuple):
    """Features that are the pixels of an image."""

    channels: int
    #: Whether the channels are the outer axis. None if the order is some other, or is not known.
    is_first: bool | None


class _Image(NamedTuple):
    channels: int
    #: Its axes, as numbers of those of an image with its channels first.
    order: tuple[int, ...]


class Axes(NamedTuple):
    """A weight as a view of a stored tensor."""

    key: str
    shape: tuple[int, ...]
    #: For each of the weight's axes, the stored axes that it is made of.
    groups: list[list[int]]
    flipped: tuple[int, ...] = ()


def axes_of(value: Value) -> Axes | None:
    """None unless the weight is one stored tensor, whose axes are only moved, merged or flipped."""
    node = value.node
    if not value.is_weight or value.shape is None:
        return None
    if node.op == "Weight":
        key, groups = node.attrs["key"], [[axis] for axis in range(len(value.shape))]
        return None if key is None or node.fault else Axes(key, value.shape, groups)
    if len(node.inputs) != 1 or (axes := axes_of(node.inputs[0])) is None:
        return None
    if node.op == "Transpose":
        return axes._replace(groups=[axes.groups[axis] for axis in node.attrs["axes"]])
    if node.op == "Reverse":
        turned = {each for axis in node.attrs["axis"] for each in axes.groups[axis]}
        return axes._replace(flipped=tuple(sorted(turned ^ set(axes.flipped))))
    if node.op not in ("Cast", "ExpandDims", "Squeeze", *_SHAPING):
        return None
    left, groups = [axis for group in axes.groups for axis in group if axes.shape[axis] != 1], []
    for length in value.shape:
        groups.append([])
        while left and math.prod(axes.shape[axis] for axis in groups[-1]) < length:
            groups[-1].append(left.pop(0))
        if math.prod(axes.shape[axis] for axis in groups[-1]) != length:
            return None
    return axes._replace(groups=groups)


def torch_order(op: str, rank: int) -> list[list[int]]:
    """For each axis of PyTorch's weight, the axes of TensorFlow's that it is made of."""
    spatial = [[axis] for axis in range(rank - 2)]
    if op == "DepthwiseConv" and rank > 1:
        return [[rank - 2, rank - 1], [], *spatial]
    if op in ("Dense", *CONVOLUTIONS) and rank > 1:
        return [[rank - 1], [rank - 2], *spatial]
    return [[axis] for axis in range(rank)]


def steps_for(axes: Axes, order: list[list[int]], swaps: dict[int, Pixels]) -> dict[str, Any]:
    """``swaps`` has the weight's axes whose pixels and channels are to change places."""
    before = [ascii_lowercase[i] if n != 1 else "1" for i, n in enumerate(axes.shape)]
    after, sizes = [[before[i] for i in group if before[i] != "1"] for group in axes.groups], {}
    for axis, pixels in swaps.items():
        (stored,) = (i for i in axes.groups[axis] if axes.shape[i] != 1)
        names = [f"pixels_{before[stored]}", f"channels_{before[stored]}"]
        names = names if len(swaps) > 1 else ["pixels", "channels"]
        sizes[names[1]] = pixels.channels
        names = names[::-1] if pixels.is_first else names
        before[stored], after[axis] = f"({' '.join(names)})", names[::-1]
    merged = [[name for axis in group for name in after[axis]] for group in order]
    lengths = dict(zip(ascii_lowercase, axes.shape, strict=False))
    # Running the rule in reverse has to separate the joined axes again.
    sizes |= {name: lengths[name] for names in merged for name in names[1:] if name in lengths}
    result = [f"({' '.join(names)})" if names[1:] else "".join(names) or "1" for names in merged]
    steps: dict[str, Any] = {"flip": list(axes.flipped)} if axes.flipped else {}
    steps |= {"rearrange": f"{' '.join(before)} -> {' '.join(result)}"} if before != result else {}
    return steps | ({"sizes": sizes} if sizes else {})


def flattened(nodes: Sequence[Node]) -> tuple[dict[Value, Pixels], set[Value]]:
    """The values whose last axis has an earlier image's pixels, and those where it has channels."""
    images: dict[Value, _Image] = {}
    found: dict[Value, Pixels] = {}
    for node in nodes:
        y = node.outputs[0]
        image = next((images[x] for x in node.inputs if x in images), None)
        pixels = [found[x] for x in node.inputs if x in found]
        if node.op in _WINDOWS:
            images[y] = _image_at(node, y)
        elif node.op in _MAKE_FEATURES or node.op == "Shape":
            continue
        elif pixels:
            is_kept = node.op not in _MOVING and len(set(pixels)) == 1
            found[y] = pixels[0] if is_kept else Pixels(1, None)
        elif image and node.op == "Transpose":
            images[y] = image._replace(order=tuple(image.order[i] for i in node.attrs["axes"]))
        elif image and node.op in _SHAPING and len(y.shape or ()) == 2:
            if _has_pixels(x := node.inputs[0], image):
                found[y] = _pixels(x, image)
        elif image and node.op in (*_SHAPING, UNSUPPORTED):
            found[y] = Pixels(_pixels(node.inputs[0], image).channels, None)
        elif image and (y.shape is None or len(y.shape) == len(image.order)):
            images[y] = image
    whole = ((x, image) for x, image in images.items() if x.shape and image.order[-1] == 1)
    return found, {x for x, image in whole if _has_pixels(x, image)}


def unflattened(nodes: Sequence[Node]) -> dict[Value, Pixels]:
    """The values whose last axis has the pixels of a later image."""
    images: dict[Value, _Image] = {}
    found: defaultdict[Value, set[Pixels]] = defaultdict(set)
    for node in reversed(nodes):
        y, inputs = node.outputs[0], [x for x in node.inputs if not x.is_weight]
        image = images.get(y)
        if node.op in _WINDOWS:
            images |= {x: _image_at(node, x) for x in inputs}
        elif node.op in _MAKE_FEATURES:
            continue
        elif image and node.op == "Transpose":
            back = map(node.attrs["axes"].index, range(len(image.order)))
            images[inputs[0]] = image._replace(order=tuple(image.order[i] for i in back))
        elif image and node.op in _SHAPING and inputs:
            if _has_pixels(y, image):
                pixels = _pixels(y, image)
                is_flat = len(inputs[0].shape or ()) == 2
                found[inputs[0]].add(pixels if is_flat else pixels._replace(is_first=None))
        elif image:
            images |= {x: image for x in inputs if len(x.shape or ()) == len(image.order)}
        elif y in found:
            for x in inputs:
                found[x] |= {Pixels(1, None)} if node.op in _MOVING else found[y]
    return {x: min(each) if len(each) == 1 else Pixels(1, None) for x, each in found.items()}


def _image_at(window: Node, value: Value) -> _Image:
    rank, channels = len(window.attrs["strides"]) + 2, None
    if value.shape:
        channels = value.shape[channel_axis(window)]
    order = range(rank) if window.attrs["channels_first"] else (0, *range(2, rank), 1)
    return _Image(channels if type(channels) is int else 0, tuple(order))


def _pixels(x: Value, image: _Image) -> Pixels:
    rank = len(image.order)
    channels = x.shape[image.order.index(1)] if len(x.shape or ()) == rank else image.channels
    if type(channels) is not int or not channels:
        return Pixels(1, None)
    orders = {tuple(range(rank)): True, (0, *range(2, rank), 1): False}
    return Pixels(channels, orders.get(image.order))


def _has_pixels(x: Value, image: _Image) -> bool:
    """With one pixel or one channel, the order makes no difference."""
    if x.shape is None or _pixels(x, image).is_first is None:
        return True
    channels, *pixels = (x.shape[image.order.index(i)] for i in range(1, len(image.order)))
    return bool(channels != 1) and any(length != 1 for length in pixels)
