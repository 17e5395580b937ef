"""Recurrent cells, and how their stored weights become those of nn.RNN, nn.LSTM and nn.GRU.

              kernels                                   LSTM's gates   GRU's gates   biases
    PyTorch   weight_ih, weight_hh: [gates, inputs]     i f c o        r z h         two
    Keras     kernel, recurrent_kernel                  i f c o        z r h         one; GRU: two
    cuDNN     the same, each gate's block transposed    i f c o        z r h         two
    TF1       one, for the input and then the state     i c f o                      one

TF1 adds a constant, forget_bias, to one gate as it runs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any, NamedTuple

from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model import ops
from ckptcodec.model.keras_config import version_of
from ckptcodec.model.nodes import Node, Value, upstream, weights_in
from ckptcodec.porting.layers.ports import Port, created
from ckptcodec.tensors.lazy import ArrayTensor
from ckptcodec.tensors.sets import TensorSet

GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}
BIASES = ("bias_ih", "bias_hh")

_KERNELS = {"weight_ih": "kernel", "weight_hh": "recurrent_kernel"}
_OF_KERAS = {1: [0], 3: [1, 0, 2], 4: [0, 1, 2, 3]}
_OF_TF1 = {1: [0], 3: [0, 1, 2], 4: [0, 2, 1, 3]}
_TF1_NAMES = {"lstm_cell": "LSTM", "basic_lstm_cell": "LSTM", "basic_rnn_cell": "SimpleRNN"}
_TF1_NAMES |= {"cudnn_compatible_lstm_cell": "LSTM", "gru_cell": "GRU"}
_TF1_NAMES |= {"BasicLSTMCell": "LSTM", "BasicRNNCell": "SimpleRNN", "GRUCell": "GRU"}
_RESETS_BEFORE = "its GRU resets the state before the product, and nn.GRU after it"


class Cell(NamedTuple):
    kind: str
    inputs: int
    units: int
    #: The kernel's is the first.
    keys: tuple[str, ...]
    #: Their targets are PyTorch's names less the layer's number, such as weight_ih.
    ports: Sequence[Port] = ()
    #: Why PyTorch has no such cell.
    lack: str | None = None
    activation: str | None = None


def of_node(node: Node, side: str, tensors: TensorSet) -> Cell | None:
    """``side`` is how the roles start: "backward_" for one half of a bidirectional layer.

    Each known layout is tried on random numbers, against what the model makes of those.
    """
    kind, attrs = node.attrs.get("cell", node.op), node.attrs
    roles = ("kernel", "recurrent_kernel", "bias", "recurrent_bias")
    weights = {role: node.weights[side + role] for role in roles if side + role in node.weights}
    if not (keys := _keys(*weights.values())) or not all(key in tensors for key in keys):
        return None
    inputs, units = (weights[role].shape[0] for role in _KERNELS.values())
    cell = Cell(kind, inputs, units, keys, activation=attrs["activation"])
    for key, usual in (("activation", "tanh"), ("recurrent_activation", "sigmoid")):
        if (found := attrs.get(key, usual)) != usual and (kind, found) != ("SimpleRNN", "relu"):
            return cell._replace(lack=f"its {key} is {found.removesuffix('_keras2')}")
    if not attrs.get("reset_after", True):
        return cell._replace(lack=_RESETS_BEFORE)
    with suppress(*ops.MISFIT):
        return cell._replace(ports=_verified(cell, weights, tensors))
    return cell._replace(lack="its weights are stored in a layout that no rule converts")


def by_names(tensors: TensorSet, labels: Mapping[str, str], nodes: Sequence[Node]) -> list[Cell]:
    """The cells that no node is for, as the cells of a MultiRNNCell or of a file of weights."""
    scopes: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key, label in labels.items():
        parts = label.split("/")
        end = next((i for i, part in enumerate(parts) if part in _TF1_NAMES), len(parts) - 2) + 1
        end = len(parts) - 1 if parts[-1] == "recurrent_kernel" else end
        scopes["/".join(parts[:end])]["/".join(parts[end:])] = key
    found = []
    for scope, own in scopes.items():
        with suppress(*ops.MISFIT):
            if "recurrent_kernel" in own:
                found.append(_of_keras(own, tensors))
            elif kind := _TF1_NAMES.get(scope.rpartition("/")[2]):
                found.append(_of_tf1(kind, own, tensors, nodes))
    return found


def effective_bias(first: Array, second: Array, gates: int) -> Array:
    """PyTorch adds its two biases together, but for a GRU's last gate."""
    total = first.astype(np.float64) + second.astype(np.float64)
    return np.append(total, second[-len(second) // 3 :].astype(np.float64)) if gates == 3 else total


def _of_keras(own: Mapping[str, str], tensors: TensorSet) -> Cell:
    (inputs, width), (units, _) = (tensors[own[role]].shape for role in _KERNELS.values())
    kind = {count * units: kind for kind, count in GATES.items()}[width]
    keys = tuple(dict.fromkeys([own["kernel"], *own.values()]))
    cell, bias = Cell(kind, inputs, units, keys), own.get("bias")
    shape = tensors[bias].shape if bias else None
    is_cudnn, blocks, doubt = shape == (2 * width,), _OF_KERAS[GATES[kind]], None
    if shape not in (None, (width,), (2, width), (2 * width,)):
        raise ValueError
    if kind == "GRU" and shape == (width,):
        return cell._replace(lack=_RESETS_BEFORE)
    is_old = tensors.keras and tensors.keras.listed and version_of(tensors.keras.version) < (2, 3)
    if kind == "GRU" and not bias:
        doubt = "without a bias, nothing tells whether this GRU resets after the product"
    elif is_old and kind != "SimpleRNN" and not is_cudnn:
        doubt = "before Keras 2.3 the gates' default was hard_sigmoid, which PyTorch's layers lack"
    layout = _from_cudnn if is_cudnn else _plain
    ports = [layout(cell, (own[role],), name, blocks) for name, role in _KERNELS.items()]
    ports += _biases(cell, (bias,), shape, blocks) if bias and shape else []
    return cell._replace(ports=[port._replace(doubt=doubt) for port in ports])


def _of_tf1(kind: str, own: Mapping[str, str], tensors: TensorSet, nodes: Sequence[Node]) -> Cell:
    kernels = [key for key in own.values() if len(tensors[key].shape) == 2]
    kernel = max(kernels, key=lambda key: tensors[key].shape[1])
    rows, width = tensors[kernel].shape
    units = width // (2 if kind == "GRU" else GATES[kind])
    cell = Cell(kind, rows - units, units, tuple(dict.fromkeys([kernel, *own.values()])))
    biases = [key for key in own.values() if tensors[key].shape == (width,)]
    if kind == "GRU":
        return cell._replace(lack=_RESETS_BEFORE)
    if len(own) != 2 or not biases:
        return cell._replace(lack="it has peepholes, a projection or other weights")
    gates, blocks = _gates_in(nodes, kernel), _OF_TF1[GATES[kind]]
    activations = [name for name, _ in gates]
    usual = [["sigmoid", "tanh", "sigmoid", "sigmoid"]] if kind == "LSTM" else [["tanh"], ["relu"]]
    if gates and activations not in usual:
        return cell._replace(lack=f"its gates are {', '.join(activations)}")
    amounts = [gates[i][1] for i in blocks] if gates else [0, 1, 0, 0] * (kind == "LSTM")
    ports = [
        _fused(cell, (kernel,), blocks),
        *_biases(cell, (biases[0],), (width,), blocks, amounts),
    ]
    if kind == "LSTM" and not gates:
        doubt = "only the graph has the cell's forget_bias; this adds TensorFlow's default, 1"
        ports[1] = ports[1]._replace(doubt=doubt)
    return cell._replace(ports=ports, activation=activations[0] if len(gates) == 1 else None)


def _gates_in(nodes: Sequence[Node], kernel: str) -> list[tuple[str, float]]:
    """What follows the product with a TF1 cell's kernel: each gate's activation and constant."""
    nodes = [*nodes, *(each for node in nodes for each in node.attrs.get("body", ()))]
    users = defaultdict(list)
    for node in nodes:
        for value in node.inputs:
            users[value.node].append(node)
    products = (n for n in nodes if n.op == "Dense" and _keys(n.weights["kernel"]) == (kernel,))
    # In an unrolled loop, the first and the last round may lack a gate.
    if not (product := max(products, key=lambda node: len(users[node]), default=None)):
        return []
    slices = [node for node in users[product] if node.op == "Slice"]
    gates = []
    for node in sorted(slices, key=lambda each: each.attrs["index"][-1].start or 0) or [product]:
        user, amount = users[node][0], 0.0
        if user.op == "Add":
            user, amount = users[user][0], float(sum(each.number or 0 for each in user.inputs))
        later = [user]
        for _ in range(3):  # a product, the sum that is the new state, and what is done to that
            later = [each for earlier in later for each in users[earlier]]
        is_clipped = slices and any(each.op in ("Minimum", "Maximum") for each in later)
        gates.append(("clipped" if is_clipped else user.attrs.get("activation", user.op), amount))
    return gates


def _keys(*values: Value) -> tuple[str, ...]:
    keys = (node.attrs["key"] for node in weights_in(values))
    return tuple(dict.fromkeys(filter(None, keys)))


def _reorder(blocks: list[int]) -> dict[str, Any]:
    return {} if blocks == sorted(blocks) else {"reorder": {"axis": 0, "blocks": blocks}}


def _plain(cell: Cell, keys: tuple[str, ...], name: str, blocks: list[int]) -> Port:
    joined = {"concat": 1} if keys[1:] else {}
    return Port(keys, (name,), {**joined, "rearrange": "i o -> o i", **_reorder(blocks)})


def _from_cudnn(cell: Cell, keys: tuple[str, ...], name: str, blocks: list[int]) -> Port:
    patterns = ["i (g u) -> g (i u)", "g (u i) -> (g u) i"]
    steps = {"rearrange": patterns, "sizes": {"g": len(blocks), "u": cell.units}}
    return Port(keys, (name,), steps | _reorder(blocks))


def _fused(cell: Cell, keys: tuple[str, ...], blocks: list[int]) -> Port:
    steps = {**_plain(cell, keys, "", blocks).steps, "split": 1, "parts": [cell.inputs, cell.units]}
    return Port(keys, tuple(_KERNELS), steps)


def _biases(
    cell: Cell,
    keys: tuple[str, ...],
    shape: tuple[int, ...],
    blocks: list[int],
    amounts: Sequence[float] = (),
) -> list[Port]:
    width = cell.units * len(blocks)
    if keys[1:] or shape == (width,):
        steps = ({"concat": 0} if keys[1:] else {}) | _reorder(blocks)
        steps |= {"add": list(amounts)} if any(amounts) else {}
        return [Port(keys, BIASES[:1], steps), created(BIASES[1], (width,), 0)]
    flat = {"rearrange": "a b -> (a b)", "sizes": {"a": 2}} if shape[1:] else {}
    both = [*blocks, *(len(blocks) + block for block in blocks)]
    return [Port(keys, BIASES, {**flat, **_reorder(both), "split": 0})]


def _verified(cell: Cell, weights: Mapping[str, Value], tensors: TensorSet) -> list[Port]:
    """Raises if no layout fits."""
    gates, random = GATES[cell.kind], np.random.default_rng(0)
    probes = {key: random.random(tensors[key].shape, np.float32) for key in cell.keys}
    stand_ins = {key: ArrayTensor(each, dtypes.BY_NAME["float32"]) for key, each in probes.items()}

    def wanted(role: str, arrays: Mapping[str, Array] = probes) -> Array:
        if role not in weights:
            return np.zeros(gates * cell.units)
        blocks = np.split(_computed(weights[role], arrays).T, gates)
        return np.concatenate([blocks[i] for i in _OF_KERAS[gates]])

    def made(ports: list[Port]) -> dict[str, Array]:
        with suppress(*ops.MISFIT):
            return {k: t.read_all() for port in ports for k, t in port.made_of(stand_ins).items()}
        return {}

    def arrangements(keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[int]]]:
        for order in permutations(keys) if len(keys) <= gates else ():
            yield from ((order, table[gates]) for table in (_OF_KERAS, _OF_TF1))

    ports: list[Port] = []
    for name, role in _KERNELS.items():
        if any(name in port.targets for port in ports):
            continue
        expected = {each: wanted(own) for each, own in _KERNELS.items()}
        candidates = (
            port
            for keys, blocks in arrangements(_keys(weights[role]))
            for port in (
                _plain(cell, keys, name, blocks),
                _fused(cell, keys, blocks),
                _from_cudnn(cell, keys, name, blocks),
            )
            if (found := made([port])) and all(np.array_equal(found[k], expected[k]) for k in found)
        )
        if not (fitting := next(candidates, None)):
            raise LookupError(name)
        ports.append(fitting)
    if "bias" not in weights:
        return ports
    total = effective_bias(wanted("bias"), wanted("recurrent_bias"), gates)
    constant = wanted("bias", {key: np.zeros_like(each) for key, each in probes.items()})
    for keys, blocks in arrangements(_keys(weights["bias"])):
        biases = _biases(
            cell, keys, probes[keys[0]].shape, blocks, constant[:: cell.units].tolist()
        )
        found = made(biases)
        if found and np.allclose(effective_bias(found["bias_ih"], found["bias_hh"], gates), total):
            return ports + biases
    raise LookupError("bias")


def _computed(value: Value, stored: Mapping[str, Array]) -> Array:
    """What a weight would be if the checkpoint held these arrays."""
    arrays: dict[Node, Any] = {}
    for node in upstream([value]):
        if node.op == "Weight" and node.attrs["key"]:
            arrays[node] = stored[node.attrs["key"]].reshape(node.outputs[0].shape)
        elif (fold := node.op in ops.OPS and ops.OPS[node.op].fold) and node.inputs:
            arrays[node] = fold(*(arrays[each.node] for each in node.inputs), **node.attrs)
        else:
            arrays[node] = ops.array_of(node.outputs[0])
    return np.asarray(arrays[value.node])
