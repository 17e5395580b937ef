"""The layers of a checkpoint's model that PyTorch has a class for, and the flow between them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ckptcodec.core import folding
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, UnsupportedError, warn
from ckptcodec.model import ops
from ckptcodec.model.keras_network import Network
from ckptcodec.model.layers import CELLS, CONVOLUTIONS, POOLINGS
from ckptcodec.model.nodes import Node, Value, upstream, weights_in
from ckptcodec.model.reading import Choice, Model, has_model, keras_model_of, read_model
from ckptcodec.porting.layers import cells, kernels
from ckptcodec.porting.layers.cells import Cell
from ckptcodec.porting.layers.flow import Flow, Layer, Step, spelt
from ckptcodec.porting.layers.kernels import Axes, Pixels
from ckptcodec.porting.layers.partners import is_default_name
from ckptcodec.porting.layers.ports import Port, created
from ckptcodec.porting.layers.torch_layers import TorchLayer, resize_op, signature, window_op
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.variables.keys import path_of
from ckptcodec.variables.table import Variables

#: PyTorch's names for the weights.
ROLES = dict.fromkeys(("kernel", "embeddings", "gamma"), "weight")
ROLES |= {"bias": "bias", "beta": "bias"}
ROLES |= {"moving_mean": "running_mean", "moving_variance": "running_var"}
#: The values with which a weight does nothing.
_NEUTRAL = {"weight": 1, "bias": 0, "bias_ih": 0, "bias_hh": 0}
_NORMS = ("BatchNormalization", "LayerNormalization", "GroupNormalization")
#: They only pick or move elements. The frameworks spell those too differently to compare them.
_PASSED_OVER = {"Cast", "Dropout", "ExpandDims", "Flatten", "Reshape", "Reverse"}
_PASSED_OVER |= {"Squeeze", "StopGradient", "Transpose", "ReverseSequence"}
_AS_THEY_ARE = {"Add", "Concatenate", "LogSoftmax", "Max", "Mean", "Mul", "Softmax", "Sub"}
_ARITHMETIC = {"Add": "+", "Sub": "-", "Mul": "*", "RealDiv": "/"}
_BACKWARD = re.compile(r"(?:^|/)(?:bw/|backward_)", re.IGNORECASE)


@dataclass(eq=False)
class StoredLayer(Layer):
    kind: str = ""
    #: Its main weight's is the first.
    keys: tuple[str, ...] = ()
    node: Node | None = None
    cell: Cell | None = None
    is_backward: bool = False
    #: By PyTorch's names.
    weights: dict[str, Axes] = field(default_factory=dict)
    #: If its input features or its output features are the pixels of an image.
    rows: Pixels | None = None
    columns: Pixels | None = None

    def ports(self, partner: TorchLayer) -> list[Port]:
        """For as many of the partner's tensors as it has a value for."""
        found = (
            list(self.cell.ports) if self.cell else [self._port(r, partner) for r in self.weights]
        )
        given = {role for port in found for role in port.targets}
        for role, shape in partner.shapes_by_role.items() if found else ():
            if role not in given and role in _NEUTRAL:
                found.append(created(role, shape, _NEUTRAL[role]))
        return [
            port._replace(targets=tuple(partner.names[role] for role in port.targets))
            for port in found
            if all(role in partner.names for role in port.targets)
        ]

    def _port(self, role: str, partner: TorchLayer) -> Port:
        axes, swaps, doubt = self.weights[role], {}, None
        rank = len(axes.groups)
        sides = [(rank - 1, self.columns, partner.columns_first)]
        if self.kind in _NORMS or (self.kind, rank) == ("Dense", 2):
            sides.append((0, self.rows, partner.rows_first))
        for axis, pixels, is_first in sides:
            lengths = [axes.shape[i] for i in axes.groups[axis] if axes.shape[i] != 1]
            if not pixels or math.prod(lengths) <= pixels.channels:
                continue
            if None in (pixels.is_first, is_first) or lengths[1:] or lengths[0] % pixels.channels:
                doubt = "its features are an image's pixels, in an order that may differ in PyTorch"
            elif pixels.is_first != is_first:
                swaps[axis] = pixels
        steps = kernels.steps_for(axes, kernels.torch_order(self.kind, rank), swaps)
        return Port((axes.key,), (role,), steps, doubt)


def labels_of(tensors: TensorSet, weights: Iterable[str]) -> dict[str, str]:
    """By key, the name to know each weight by: its label, if that names its layer too."""
    labels = Variables.of(tensors).labels_among(weights).items()
    return {k: (name if "/" in name else path_of(k)).removesuffix(":0") for k, name in labels}


def model_of(tensors: TensorSet, arguments: Sequence[str] = ()) -> Model | None:
    """If a port has ``arguments`` of the same names as the inputs, those get the port's order."""
    model = _stored_model(tensors)
    keys = model.network.input_keys if model and model.network else []
    # A dict's inputs go by its keys, unless a port names the input layers, as an export does.
    if model and keys and (set(keys) <= set(arguments) or model.inputs.keys() - set(arguments)):
        model.inputs = dict(zip(keys, model.inputs.values(), strict=True))
    if model and model.inputs.keys() <= set(arguments):
        model.inputs = {name: model.inputs[name] for name in arguments if name in model.inputs}
    return model


def _stored_model(tensors: TensorSet) -> Model | None:
    """Keras's layers tell the most. A SavedModel's graph also has those that are custom."""
    try:
        if not has_model(tensors):
            return None
        if keras := keras_model_of(tensors):
            network = Network(keras, tensors)
            model = Model(keras.file, network.inputs, network.outputs, keras=keras, network=network)
            if tensors.keras or not any(node.fault for node in model.nodes):
                return model
        with suppress(UnsupportedError):
            return read_model(tensors, Choice())
    except CheckpointError as error:
        warn(f"the model is not used, only its weights: {error}")
    return None


class StoredFlow(Flow):
    """Its layers are described as far as those of ``other`` are, so that the two can be paired.

    ``labels`` has the names of the weights to take. Without a model, it has only recurrent layers.
    """

    def __init__(
        self,
        tensors: TensorSet,
        model: Model | None,
        labels: Mapping[str, str],
        other: Sequence[TorchLayer],
    ) -> None:
        super().__init__()
        self._tensors, self._labels = tensors, labels
        self._has_classes = any(layer.kind for layer in other)
        self._has_directions = any(layer.is_backward for layer in other)
        nodes = model.nodes if model else []
        self._known: dict[object, StoredLayer] = {}
        try:
            self._rows, self._images = kernels.flattened(nodes)
            self._columns = kernels.unflattened(nodes)
            self._of_nodes = {node: self._cells_of(node) for node in nodes}
        except ops.MISFIT:
            message = "the model is damaged: the shapes of its layers do not fit each other"
            advice = "give the weights without it, as ckptcodec.load returns them"
            raise CorruptCheckpointError(message, file=str(tensors.path), advice=advice) from None
        taken = {key for layer in self._known.values() for key in layer.keys}
        self._named: dict[str, StoredLayer] = {}
        named = cells.by_names(tensors, {k: v for k, v in labels.items() if k not in taken}, nodes)
        for cell in self._doubting_flattens(named):
            layer = self._of_cell(cell, None, bool(_BACKWARD.search(labels[cell.keys[0]])))
            self._named |= dict.fromkeys(cell.keys, layer)
        if model:
            self._connect(model)
        self.stored = list(self._known.values())
        self.layers = list(self.stored)

    def _doubting_flattens(self, named: list[Cell]) -> list[Cell]:
        """A cell may follow a flatten if no other layer gives as many features as it takes."""
        own = {key for cell in named for key in cell.keys}
        shapes = [self._tensors[key].shape for key in self._labels.keys() - own] if named else []
        widths = {shape[-1] for shape in shapes if len(shape) > 1}
        widths |= {cell.units * ways for cell in named for ways in (1, 2)}
        channels = {shape[-1] for shape in shapes if len(shape) > 2 and shape[-1] > 1}
        return [
            _of_pixels(cell, "may be")
            if cell.inputs not in widths and any(not cell.inputs % n for n in channels)
            else cell
            for cell in named
        ]

    def _connect(self, model: Model) -> None:
        steps: dict[Value, Step | None] = {}
        inputs = list(model.inputs_of(list(model.outputs.values())).values())
        for node in model.nodes:
            given = [steps[each] for each in node.inputs]
            if node.op == "Input":
                is_placed = node.outputs[0] in inputs and (not model.graph or len(inputs) == 1)
                op = f"input {inputs.index(node.outputs[0])}" if is_placed else "input"
                step: Step | None = self.add(op, is_known=is_placed)
            else:
                try:
                    step = self._step(node, given) if any(given) else None
                except ops.MISFIT:  # its settings do not fit its input
                    step = self.add(node.kind, given, is_known=False)
            steps |= dict.fromkeys(node.outputs, step)
            if step and step.op == node.op == "LSTM":
                steps[node.outputs[2]] = self.add("cell state", [step])
        outputs = map(steps.get, model.outputs.values())
        self.finish(outputs, model.output_names, are_in_order=model.has_output_order)
        # A head that has no name of its own goes by the key of its output.
        for key, last in self.named_outputs.items() if not model.has_output_order else ():
            while len(last.inputs) == 1 and not last.layer:
                last = last.inputs[0]
            if last.layer and model.network and not is_default_name(key):
                last.layer.own_name = last.layer.own_name or key

    def _step(self, node: Node, given: list[Step | None]) -> Step | None:
        attrs = node.attrs
        if both := self._of_nodes[node]:
            settings = {"mask": "mask" in attrs, "activation": attrs["activation"]}
            settings["takes_channels"] = node.inputs[0] in self._images
            settings["has_state"] = any(each and each.layer for each in given[1:])
            sides = [
                self.add(x.kind, given[:1], x, settings=settings | {"is_backward": x.is_backward})
                for x in both
            ]
            return self.add("Concatenate", sides) if sides[1:] else sides[0]
        keys = [each.attrs["key"] for each in weights_in(node.needs())]
        if named := dict.fromkeys(self._named[key] for key in keys if key in self._named):
            for layer in sorted(named, key=lambda each: (each.place and each.place[1]) or ()):
                settings = {"activation": layer.cell and layer.cell.activation}
                given = [self.add(layer.kind, given, layer, is_known=False, settings=settings)]
            return given[0]
        if layer_of_node := self._layer_of(node):
            takes_channels = node.op == "Dense" and node.inputs[0] in self._images
            settings = _settings(node) | {"takes_channels": takes_channels}
            return self.add(_op(node), given[:1], layer_of_node, settings=settings)
        if node.op in _ARITHMETIC and None in given:
            x, other = next(filter(None, given)), node.inputs[given.index(None)]
            if _is_constant(other):
                numbers = ops.array_of(other).reshape(-1)
                number = float(numbers[0]) if len(set(numbers.tolist())) == 1 else math.nan
                return self.scale(_ARITHMETIC[node.op], x, number, is_first=not given[0])
        if node.op == "Resize" and attrs["method"] in ("nearest", "bilinear"):
            flags = attrs["align_corners"], attrs["half_pixel_centers"]
            return self.add(resize_op(attrs["method"], *flags), given)
        if node.op == "Slice" and given[0] and given[0].op in CELLS and 0 in attrs["index"]:
            return self.add("one step", given, is_known=False)
        if node.op == "Slice":
            return self.pick(given[0], attrs["index"])
        if node.op in ("Max", "Mean") and attrs["axis"] and (shape := node.inputs[0].known_shape):
            return self.add(node.op, given, settings={"size": [shape[i] for i in attrs["axis"]]})
        if node.op in _PASSED_OVER:
            return given[0]
        if node.op == "Activation":
            alpha = attrs.get("alpha", 1)
            name = attrs["activation"] + ("" if alpha == 1 else f"({spelt(float(alpha))})")
            return self.add(name, given)
        if node.op in POOLINGS:
            sizes = (node.outputs[0].known_shape or ())[1:]
            is_global = sum(length != 1 for length in sizes) == 1  # it has other spellings
            return self.add(_op(node), given, is_known=not is_global, settings=_settings(node))
        return self.add(node.kind, given, is_known=node.op in _AS_THEY_ARE and all(given))

    def _cells_of(self, node: Node) -> list[StoredLayer]:
        if node.op not in (*CELLS, "Bidirectional"):
            return []
        x = node.inputs[0]
        while x.op in ("Cast", "Dropout", "Transpose"):
            x = x.node.inputs[0]
        sides = {"": x.op in ("Reverse", "ReverseSequence")}
        sides |= {"backward_": True} if node.op == "Bidirectional" else {}
        found = []
        for side, is_backward in sides.items():
            cell = cells.of_node(node, side, self._tensors)
            if not cell or not all(key in self._labels for key in cell.keys):
                return []
            if (pixels := self._rows.get(x)) and cell.inputs > pixels.channels:
                cell = _of_pixels(cell, "are")
            found.append(self._of_cell(cell, node, is_backward))
        return found

    def _of_cell(self, cell: Cell, node: Node | None, is_backward: bool) -> StoredLayer:
        shape = (cells.GATES[cell.kind] * cell.units, cell.inputs)
        shapes = cell.kind, shape, is_backward and self._has_directions
        layer = self._new(cell.kind, shapes, cell.keys, node)
        layer.is_backward = is_backward
        layer.cell, layer.detail = cell, any("bias_ih" in port.targets for port in cell.ports)
        return layer

    def _layer_of(self, node: Node) -> StoredLayer | None:
        if node.op not in ("Dense", "Embedding", *CONVOLUTIONS, *_NORMS) or not node.weights:
            return None
        weights = {}
        for role in (role for role in ROLES if role in node.weights):
            axes = kernels.axes_of(node.weights[role])
            if (
                not axes
                or axes.key not in self._labels
                or self._tensors[axes.key].shape != axes.shape
            ):
                return None
            weights[ROLES[role]] = axes
        if node.op == "BatchNormalization" and "running_var" not in weights:
            return None
        main = next(node.weights[role].shape for role in ROLES if role in node.weights)
        order = kernels.torch_order(node.op, len(main))
        shape = tuple(math.prod(main[axis] for axis in group) for group in order)
        shapes = signature(node.op, shape, has_classes=self._has_classes)
        layer = self._new(node.op, shapes, tuple(axes.key for axes in weights.values()), node)
        layer.weights, layer.detail = weights, "bias" in weights
        layer.rows, layer.columns = (
            self._rows.get(node.inputs[0]),
            self._columns.get(node.outputs[0]),
        )
        return layer

    def _new(self, kind: str, shapes: Any, keys: tuple[str, ...], node: Node | None) -> StoredLayer:
        """The same object for each call of a layer that is shared."""
        label = self._labels[keys[0]]
        name = label.rpartition("/")[0] or label
        is_own = not all(map(is_default_name, name.split("/")))
        place = (
            folding.outline(re.sub(r"_[0-9]+", "", name)),
            tuple(map(int, folding.numbers(name))),
        )
        own_name = name.replace("/", ".") if is_own else None
        layer = StoredLayer(name, shapes, None, own_name, place, kind, keys, node)
        return self._known.setdefault((kind, keys), layer)

    def needed_for(self, layers: Sequence[StoredLayer]) -> set[str]:
        """The keys of the weights that the outputs of these layers depend on."""
        nodes = upstream(layer.node.outputs[0] for layer in layers if layer.node)
        keys = {node.attrs["key"] for node in nodes if node.op == "Weight"}
        return keys.union(*(layer.keys for layer in layers)) & self._labels.keys()


def _of_pixels(cell: Cell, verb: str) -> Cell:
    doubt = f"its inputs {verb} an image's pixels, in an order that may differ in PyTorch"
    return cell._replace(
        ports=[*(p._replace(doubt=doubt) for p in cell.ports[:1]), *cell.ports[1:]]
    )


def _is_constant(value: Value) -> bool:
    """Whether it has no stored weight in it, and no size that only a run tells."""
    if value.const is not None:
        return bool(value.const.dtype.kind in "fiu")
    return value.is_weight and not any(each.attrs["key"] for each in weights_in([value]))


def _op(node: Node) -> str:
    attrs = node.attrs
    if "strides" not in attrs:
        return node.op
    kind = "Conv" if node.op == "DepthwiseConv" else node.op
    return window_op(kind, attrs.get("pool_size"), attrs["strides"], attrs.get("dilation_rate"))


def _settings(node: Node) -> dict[str, Any]:
    attrs = node.attrs
    if "strides" not in attrs:
        return {key: attrs[key] for key in ("epsilon", "groups") if key in attrs}
    shapes = [value.known_shape for value in (node.inputs[0], node.outputs[0])]
    sizes, results = ([s and s[axis] for axis in ops.spatial_axes(node)] for s in shapes)
    settings = {key: attrs.get(key) for key in ("strides", "dilation_rate", "padding")}
    return settings | {"sizes": sizes, "results": results, "spans": ops.spans_of(node)}
