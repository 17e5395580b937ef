"""The flow of a live ``torch.nn.Module``, from a symbolic trace of its ``forward``.

A ``forward`` that branches on its tensors cannot be traced. Its flow then has the layers and no
steps.
"""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ckptcodec.porting.layers import torch_layers
from ckptcodec.porting.layers.cells import GATES
from ckptcodec.porting.layers.flow import Flow, Step, spelt
from ckptcodec.porting.layers.torch_layers import (
    TorchLayer,
    is_plain,
    resize_op,
    settings_of,
    window_op,
)
from ckptcodec.porting.layers.torch_modules import traced

# A module, a function and a method all go by their name, in lower case and without underscores.
_ACTIVATIONS = {name: name for name in ("relu", "relu6", "sigmoid", "tanh", "selu", "mish")}
_ACTIVATIONS |= {"softsign": "softsign", "silu": "swish", "hardswish": "hard_swish"}
_ACTIVATIONS |= {"hardsigmoid": "hard_sigmoid", "softmax": "Softmax", "logsoftmax": "LogSoftmax"}
_WITH_A_SETTING = ("leakyrelu", "elu", "gelu", "softplus")
_OF_TWO = {"add": "Add", "iadd": "Add", "mul": "Mul", "imul": "Mul", "sub": "Sub"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "div": "/"}
_IDLE = {"identity", "contiguous", "clone", "detach", "float", "int", "long", "to", "alphadropout"}
_IDLE |= {"dropout", "dropout1d", "dropout2d", "dropout3d"}
_SHAPING = {"view", "reshape", "flatten", "unflatten"}
_PERMUTING = {"permute", "transpose", "movedim", "moveaxis", "swapaxes", "swapdims", "mt"}
_MOVING = {"squeeze", "unsqueeze", "flip", "getitem", "expand", "expandas", "values"}
_MOVING |= _SHAPING | _PERMUTING
_OF_THE_SHAPE = {"size", "dim", "zeros", "zeroslike", "newzeros"}
_JOINS = ("cat", "concat", "concatenate")
_POINTWISE = {*_IDLE, *_ACTIVATIONS, *_WITH_A_SETTING, *_OF_TWO, "truediv", "prelu", "clamp"}
_POINTWISE |= {"batchnorm1d", "batchnorm2d", "batchnorm3d", "layernorm"}
#: These take and give an image with its channels first.
_OF_IMAGES = ("conv", "maxpool", "avgpool", "adaptive", "upsampl", "interpolate", "batchnorm2d")
_OF_IMAGES += ("batchnorm3d", "groupnorm", "zeropad", "localresponse")  # type: ignore[assignment]
_PADS = ("zeropad", "constantpad")
_POOLING = ("kernel_size", "stride", "padding")


def flow_of(module: Any, shapes: dict[str, tuple[int, ...]]) -> tuple[Flow, list[TorchLayer]]:
    """``shapes`` has those of the module's tensors that are to be taken."""
    torch = sys.modules["torch"]
    modules = {n: (each, torch_layers.kind_of(each, torch)) for n, each in module.named_modules()}
    layers = torch_layers.layers_of(shapes, modules, is_in_order=True)
    root = torch.nn.Sequential(module) if modules[""][1] else module
    if (graph := traced(root, torch)) is None:
        for layer in layers if _may_permute(module) else ():
            layer.rows_first = layer.columns_first = None
        return Flow(layers), layers
    return _Reader(root, layers, torch).flow(graph), layers


def _starts(index: Any, rank: int) -> list[int] | None:
    """How many elements an index cuts from the start of each spatial axis, if that is fixed."""
    index = list(index) if isinstance(index, tuple) else [index]
    at = index.index(...) if ... in index else len(index)
    index[at : at + 1] = [slice(None)] * (rank + 2 - len(index) + (... in index))
    starts: list[Any] = [each.start or 0 if _is_a_range(each) else -1 for each in index[2:]]
    return (
        starts if len(starts) == rank and all(type(n) is int and n >= 0 for n in starts) else None
    )


def _is_a_range(index: Any) -> bool:
    return isinstance(index, slice) and index.step is None


def _may_permute(module: Any) -> bool:
    """Whether the code of a module that cannot be traced names anything that moves axes."""
    classes = {each for _, part in module.named_modules() for each in type(part).__mro__}
    methods = (
        m for c in classes if not c.__module__.startswith("torch.") for m in vars(c).values()
    )
    names = {n.lower() for m in methods if inspect.isfunction(m) for n in m.__code__.co_names}
    return not names.isdisjoint({*_PERMUTING, "rearrange", "einsum"})


class _Reader:
    def __init__(self, root: Any, layers: Sequence[TorchLayer], torch: Any) -> None:
        self._root, self._torch, self._flow = root, torch, Flow(layers)
        self._layers = defaultdict(list)
        for layer in layers:
            self._layers[id(layer.module)].append(layer)
        self._steps: dict[Any, Step | None] = {}
        self._channels: dict[Any, int | None] = {}
        #: For a recurrent module's result and for its parts: the path of indices that leads to the
        #: part, the module's node, and a step for each of its levels and directions.
        self._recurrent: dict[Any, tuple[tuple[int, ...], Any, list[Step]]] = {}

    def flow(self, graph: Any) -> Flow:
        inputs = 0
        for node in graph.nodes:
            if node.op == "placeholder":
                self._steps[node] = self._flow.add(f"input {inputs}")
                inputs += 1
            elif node.op == "output":
                (result,) = node.args
                keys = list(map(str, result)) if isinstance(result, dict) else []
                self._flow.finish(self._given(result), keys, are_in_order=not keys)
            else:
                self._steps[node] = self._step(node)
                self._channels[node] = self._channels_of(node)
                if self._is_in_place(node):  # its input's later users get its result
                    self._steps[node.args[0]] = self._steps[node]
        return self._flow

    def _given(self, arguments: Any) -> list[Step | None]:
        nodes: list[Any] = []
        self._torch.fx.node.map_arg(arguments, nodes.append)
        return [self._steps[node] for node in nodes]

    def _is_in_place(self, node: Any) -> bool:
        is_flagged = getattr(self._module(node), "inplace", False) or node.kwargs.get("inplace")
        name = "" if node.op == "call_module" else getattr(node.target, "__name__", node.target)
        is_so_named = name.endswith("_") and name not in ("and_", "or_", "not_")
        return bool(
            (is_flagged or is_so_named) and node.all_input_nodes[:1] == [*node.args[:1]] != []
        )

    def _module(self, node: Any) -> Any:
        return self._root.get_submodule(node.target) if node.op == "call_module" else None

    def _name(self, node: Any) -> str:
        module, name = self._module(node), getattr(node.target, "__name__", node.target)
        if node.target is getattr and node.args[1] in ("mT", "values"):
            name = node.args[1]
        if module is not None:
            classes = type(module).__mro__
            name = next(c.__name__ for c in classes if c.__module__.startswith("torch."))
        return str(name).replace("_", "").lower() if node.op.startswith("call") else ""

    def _setting(self, node: Any, key: str, position: int, default: Any) -> Any:
        if (module := self._module(node)) is not None:
            return getattr(module, key, default)
        return node.args[position] if position < len(node.args) else node.kwargs.get(key, default)

    def _step(self, node: Any) -> Step | None:
        name, add, given = self._name(node), self._flow.add, self._given((node.args, node.kwargs))
        is_attribute = name == "getattr" and node.args[1] in ("shape", "device", "dtype", "ndim")
        if not any(given) or name in _OF_THE_SHAPE or is_attribute:
            return None
        if layers := self._layers.get(id(self._module(node))):
            return self._of_layers(node, layers, given[0])
        if name == "getitem" and node.args[0] in self._recurrent:
            return self._part_of_cells(node, given[0])
        if name == "getitem":
            index = node.args[1]
            return self._flow.pick(given[0], index if isinstance(index, tuple) else [index])
        if name in _IDLE or name in _MOVING:
            return given[0]
        if name in _ACTIVATIONS or name in _WITH_A_SETTING:
            op = _ACTIVATIONS.get(name) or self._activation(node, name)
            return add(op or name, given, is_known=bool(op))
        numbers = [each for each in node.args[:2] if isinstance(each, int | float)]
        if name in _ARITHMETIC and numbers and given[0] and not node.kwargs:
            is_first = node.args[0] is numbers[0]
            return self._flow.scale(_ARITHMETIC[name], given[0], numbers[0], is_first=is_first)
        if name in _OF_TWO:
            is_plain_pair = len(given) == 2 and all(given) and "alpha" not in node.kwargs
            return add(_OF_TWO[name], given, is_known=is_plain_pair)
        if name.startswith(("upsampl", "interpolate")):
            mode = str(self._setting(node, "mode", 3, "nearest")).removesuffix("-exact")
            op = resize_op(mode, self._setting(node, "align_corners", 4, False), True)
            return add(op, given, is_known=mode in ("nearest", "bilinear"))
        if name in _JOINS:
            return add("Concatenate", given, is_known=all(given))
        if name in ("mean", "amax") or (name == "max" and len(given) == 1):
            return add("Mean" if name == "mean" else "Max", given)
        if name.startswith("adaptive") and self._setting(node, "output_size", 1, 0) in (1, (1, 1)):
            return add("Mean" if "avg" in name else "Max", given)
        if name[:-2] in ("maxpool", "avgpool") and len(given) == 1:
            return self._pooling(node, name, given)
        if name[:-2] in ("maxpool", "avgpool") and self._has_whole_window(node):
            return add("Mean" if "avg" in name else "Max", given)
        return add(name, given, is_known=False, settings={"zeros": self._zeros(node, name)})

    def _channels_of(self, node: Any) -> int | None:
        """Of the image that a node gives, flattened or not."""
        name, inputs = self._name(node), [x for x in node.all_input_nodes if self._steps.get(x)]
        if name.startswith("conv"):
            return getattr(self._module(node), "out_channels", None)
        counts = [self._channels.get(each) or 0 for each in inputs]
        if name in _JOINS:
            is_of_channels = self._setting(node, "dim", 1, 0) == 1 and all(counts)
            return sum(self._channels[x] or 0 for x in node.args[0]) if is_of_channels else None
        is_kept = name in (*_POINTWISE, *_SHAPING, "pad", "permute") or name.startswith(_OF_IMAGES)
        return (max(counts, default=0) or None) if is_kept else None

    def _has_whole_window(self, node: Any) -> bool:
        """As in ``max_pool1d(x, x.size(2))``."""
        sizes: list[Any] = []
        self._torch.fx.node.map_arg((self._setting(node, "kernel_size", 1, ()),), sizes.append)
        return bool(sizes) and all(self._name(each) in ("size", "getitem") for each in sizes)

    def _part_of_cells(self, node: Any, x: Step | None) -> Step | None:
        """A recurrent module returns (sequence, h), and nn.LSTM returns (sequence, (h, c))."""
        (path, call, cells), add = self._recurrent[node.args[0]], self._flow.add
        module, is_lstm = self._module(call), cells[0].op == "LSTM"
        index = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
        if path == (0,):
            step = index[1] if index[:1] == (slice(None),) and index[1:] else None
            if step == -1 and not module.batch_first:
                return add("the last of the batch, as batch_first is False", [x])
            if step == 0 and module.batch_first and x and x.settings.get("is_backward") is False:
                return add("the first step", [x])
            return self._flow.pick(x, index)
        if type(index[0]) is not int:
            return x
        if not path or (is_lstm and path == (1,)):
            path += (index[0] % 2,)
            self._recurrent[node] = path, call, cells
            if path != (0,) and module.bidirectional:
                return add("state", [x], is_known=False)
        else:
            x = cells[index[0] % len(cells)]
        return add("cell state", [x]) if path == (1, 1) else x

    def _activation(self, node: Any, name: str) -> str | None:
        if name == "gelu":
            return (
                "gelu" if self._setting(node, "approximate", 1, "none") == "none" else "gelu_tanh"
            )
        if name == "softplus":
            return name if self._setting(node, "beta", 1, 1) == 1 else None
        key, default = ("alpha", 1) if name == "elu" else ("negative_slope", 0.01)
        if not isinstance(alpha := self._setting(node, key, 1, default), int | float):
            return None
        return name.replace("yr", "y_r") + ("" if alpha == 1 else f"({spelt(float(alpha))})")

    def _zeros(self, node: Any, name: str) -> list[tuple[int, int]] | None:
        """Of a padding with zeros: how many it puts before and after each axis, the last first."""
        if name == "pad" and self._setting(node, "mode", 2, "constant") == "constant":
            sizes = self._setting(node, "pad", 1, ())
        else:
            sizes = self._setting(node, "padding", 1, ()) if name[:-2] in _PADS else ()
        if self._setting(node, "value", 3, 0) if sizes else True:
            return None
        is_fixed = isinstance(sizes, list | tuple) and all(type(n) is int for n in sizes)
        return list(zip(sizes[::2], sizes[1::2], strict=True)) if is_fixed else None

    def _pooling(self, node: Any, name: str, given: list[Step | None]) -> Step:
        is_max, rank = name.startswith("max"), int(name[-2])
        size, stride, pads = (self._setting(node, key, i, 0) for i, key in enumerate(_POOLING, 1))
        size, stride, pads = (
            tuple(each) if isinstance(each, list | tuple) else (each,) * rank
            for each in (size, stride or size, pads)
        )
        is_dense = not is_max or self._setting(node, "dilation", 4, 1) == 1
        if not is_dense or len({*map(len, (size, stride, pads)), rank}) > 1:
            return self._flow.add(name, given, is_known=False)
        counts_zeros = not is_max and self._setting(node, "count_include_pad", 5, True)
        settings: dict[str, Any] = {"size": size, "strides": stride, "pads": [(n, n) for n in pads]}
        settings |= {"rounds_up": self._setting(node, "ceil_mode", 4 + is_max, False)}
        settings |= {"filling": "zeros that count in the mean" if counts_zeros else None}
        op = window_op("MaxPooling" if is_max else "AveragePooling", size, stride, None)
        return self._flow.add(op, given, settings=settings)

    def _of_layers(self, node: Any, layers: list[TorchLayer], x: Step | None) -> Step | None:
        layer, add = layers[0], self._flow.add
        settings, kind = settings_of(layer), str(layer.kind)
        is_known, rows_first = (
            is_plain(layer.module),
            self._order(node, self._before, is_backwards=True),
        )
        settings["is_only_reshaped"] = rows_first
        if kind in GATES:
            is_known &= hasattr(layer.module, "num_layers")
            settings["has_state"] = len(node.all_input_nodes) > 1
            cells: list[Step] = []
            for level in sorted({each.level for each in layers}):
                own = sorted((e for e in layers if e.level == level), key=lambda e: e.is_backward)
                is_flipped = not level and self._is_flipped(node)
                sides = []
                for each in own:
                    settings["is_backward"] = each.is_backward != is_flipped
                    sides.append(add(kind, [x], each, is_known=is_known, settings=settings))
                x = add("Concatenate", sides) if sides[1:] else sides[0]
                cells += sides
            self._recurrent |= {node: ((), node, cells)} if is_known else {}
            return x
        layer.is_traced, layer.channels = True, self._channels.get(self._before(node))
        layer.rows_first = rows_first
        layer.columns_first = self._order(node, self._after, is_backwards=False)
        if "pads" in settings:
            zeros = x and x.settings.get("zeros")
            if x and zeros and kind == "Conv" and len(zeros) <= len(settings["pads"]):
                more = [(0, 0)] * (len(settings["pads"]) - len(zeros)) + zeros[::-1]
                pairs = zip(settings["pads"], more, strict=True)
                x, settings["pads"] = x.inputs[0], [(a + c, b + d) for (a, b), (c, d) in pairs]
            crops = [user.args[1] for user in node.users if self._name(user) == "getitem"]
            settings["is_cropped"] = bool(crops)
            settings["starts"] = _starts(crops[0], len(settings["pads"])) if crops else None
            kind = window_op(kind, None, settings["strides"], settings["dilation_rate"])
        return add(kind, [x], layer, is_known=is_known, settings=settings)

    def _is_flipped(self, node: Any) -> bool:
        while (node := self._before(node)) and (name := self._name(node)) in _IDLE | _MOVING:
            if name == "flip":
                return True
        return False

    def _before(self, node: Any) -> Any:
        return next((each for each in node.all_input_nodes if self._steps.get(each)), None)

    def _after(self, node: Any) -> Any:
        users = (u for u in node.users if self._name(u) not in (*_OF_THE_SHAPE, "getattr"))
        return next(users, None)

    def _order(self, node: Any, step: Callable[[Any], Any], *, is_backwards: bool) -> bool | None:
        """Whether the channels come first, in the image that a layer's features are of."""
        moves, is_flat = list[Any](), True
        while (node := step(node)) is not None:
            name = self._name(node)
            if name in _SHAPING and is_flat:
                is_flat = False
            elif name.startswith(_OF_IMAGES) and not is_flat:
                rank = int(name[-2]) + 2 if name[-2].isdigit() else 4
                last = (
                    (0, *range(2, rank), 1) if is_backwards else (0, rank - 1, *range(1, rank - 1))
                )
                order = self._moved(rank, moves[::-1] if is_backwards else moves)
                return {tuple(range(rank)): True, last: False}.get(order)
            elif name in _PERMUTING and not is_flat:
                moves.append(node)
            elif name not in _POINTWISE and (is_flat or name not in (*_JOINS, "pad")):
                return None
        return None

    def _moved(self, rank: int, moves: list[Any]) -> tuple[int, ...]:
        """Where the nodes put the axes. They run on an empty tensor whose shape is 0, 1, 2..."""
        probe = self._torch.empty(tuple(range(rank)))
        try:
            for node in moves:
                is_method = node.op == "call_method"
                move = getattr(self._torch.Tensor, node.target) if is_method else node.target
                probe = move(probe, *node.args[1:], **node.kwargs)
        except (IndexError, RuntimeError, TypeError):
            return ()
        return tuple(probe.shape)
