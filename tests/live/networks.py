"""Seeded small networks, each built in Keras 2 or TF1 and again in PyTorch or Keras 3.

A network is a list of nodes. The second build may make its layers in another order, add its
branches the other way round, or have a slip that changes what it computes.

    python -m tests.live.networks 500
"""

import random
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
import tf_keras
import torch
from torch import nn
from torch.nn import functional

import ckptcodec as cc
from tests.live.ported import Dice, randomize

ACTIVATIONS = ("relu", "tanh", "sigmoid", "elu")
CELLS = {"LSTM": nn.LSTM, "GRU": nn.GRU, "SimpleRNN": nn.RNN}


@dataclass
class Node:
    op: str
    inputs: list
    #: Of its output, without the batch and with the channels last.
    shape: tuple
    settings: dict = field(default_factory=dict)


class Outcome(NamedTuple):
    route: str
    has_model: bool
    has_slip: bool
    #: "right", "refused" or "wrong".
    verdict: str
    detail: str = ""


class Plan:
    def __init__(self, dice, *, is_tf1):
        self.dice, self.is_tf1, self.nodes = dice, is_tf1, []
        self.width = dice.size(3, 5)  # most layers have it, so that their shapes tell little
        x = dice(self.of_vectors, self.of_images, self.of_images, self.of_sequences)()
        for _ in range(dice.size(0, 2)):
            x = self.block(x, self.dense)
        self.add("dense", [x], (dice(2, self.width),), bias=True)

    def add(self, op, inputs, shape=None, **settings):
        self.nodes.append(Node(op, inputs, shape or self.nodes[inputs[0]].shape, settings))
        return len(self.nodes) - 1

    def of_vectors(self):
        return self.block(self.add("input", [], (self.dice(self.width, 6),)), self.dense)

    def of_images(self):
        dice = self.dice
        if dice(0, 0, 0, 1):
            x = self.add("input", [], (self.width,))
            x = self.add("dense", [x], (5 * 7 * 2,), bias=True)
            x = self.add("unflatten", [x], (5, 7, 2))
        else:
            x = self.add("input", [], (dice(7, 9), dice(7, 9), 3))
        if dice.flag():
            rows, columns, _ = self.nodes[x].shape
            stride = dice(1, 2)
            shape = ((rows - 3) // stride + 1, (columns - 3) // stride + 1, self.width)
            x = self.add("conv", [x], shape, size=3, stride=stride, padding="valid", bias=True)
        for _ in range(dice.size(1, 2)):
            x = self.block(x, self.conv)
        rows, columns, depth = self.nodes[x].shape
        if dice.flag():
            x = self.add(dice("max", "average"), [x], (rows // 2, columns // 2, depth))
        if dice(0, 0, 1):
            return self.add("mean", [x], (depth,))
        x = self.add("flatten", [x], (int(np.prod(self.nodes[x].shape)),))
        return self.add("batch_norm", [x], epsilon=1e-3, scale=True) if dice(0, 0, 0, 1) else x

    def of_sequences(self):
        dice = self.dice
        if dice.flag():
            x = self.add("embedding", [self.add("ids", [], (5,))], (5, self.width))
        else:
            x = self.add("input", [], (5, self.width))
        cell = dice("LSTM", "SimpleRNN") if self.is_tf1 else dice(*CELLS)
        settings = {"cell": cell, "ways": dice(1, 2), "levels": dice(1, 2), "units": self.width}
        x = self.add("recurrent", [x], (5, self.width * settings["ways"]), **settings)
        return self.add("last", [x], self.nodes[x].shape[1:])

    def dense(self, x):
        return self.add("dense", [x], (self.width,), bias=self.dice(True, True, False))

    def conv(self, x):
        shape, dice = self.nodes[x].shape, self.dice
        settings = {"size": dice(1, 3, 3), "stride": 1, "padding": "same", "bias": dice.flag()}
        op = dice("conv", "conv", "depthwise", "transposed") if shape[-1] == self.width else "conv"
        return self.add(op, [x], (*shape[:2], self.width), **settings)

    def unit(self, x, layer, activation):
        x, norm = layer(x), self.dice(None, None, "batch_norm", "layer_norm")
        if norm == "batch_norm" or (norm and len(self.nodes[x].shape) == 1):
            x = self.add(
                norm, [x], epsilon=self.dice(1e-3, 1e-5), scale=self.dice(True, True, False)
            )
        return self.add("activation", [x], name=activation)

    def block(self, x, layer):
        dice = self.dice
        y, kind = self.unit(x, layer, dice(*ACTIVATIONS)), dice("one", "two", "skip", "add", "join")
        if kind in ("two", "skip"):
            z = self.unit(y, layer, dice(*ACTIVATIONS))
            return z if kind == "two" else self.add("add", [y, z])
        if kind == "one":
            return y
        z, (*sizes, depth) = self.unit(x, layer, dice(*ACTIVATIONS)), self.nodes[y].shape
        return self.add(kind, [y, z], (*sizes, depth * (1 + (kind == "join"))))


def rewritten(nodes, dice):
    """The same function, and another order in which to make its nodes."""
    nodes = [
        replace(n, inputs=n.inputs[::-1]) if n.op == "add" and dice.flag() else n for n in nodes
    ]
    order = []
    while len(order) < len(nodes):
        ready = [i for i, n in enumerate(nodes) if i not in order and set(n.inputs) <= set(order)]
        order.append(dice(*ready))
    return nodes, order


def with_slip(nodes, dice):
    slips = []
    for i, node in enumerate(nodes):
        changes = []
        if node.op == "activation":
            other = dice(*(name for name in ACTIVATIONS if name != node.settings["name"]))
            changes.append({"settings": {"name": other}})
        elif node.op.endswith("norm"):
            changes.append({"settings": node.settings | {"epsilon": 0.1}})
        elif node.op in ("max", "average"):
            changes.append({"op": "max" if node.op == "average" else "average"})
        elif node.op == "join":
            changes.append({"inputs": node.inputs[::-1]})
        elif node.settings.get("bias"):
            changes.append({"settings": node.settings | {"bias": False}})
        if node.op == "conv" and nodes[-1].op == "dense" and any(n.op == "mean" for n in nodes):
            is_alone = not any(n.op in ("add", "join", "max", "average") for n in nodes)
            other = {"stride": 3} if node.settings["padding"] == "valid" else {"stride": 2}
            changes += [{"settings": node.settings | other}] * is_alone
        slips += [(i, each) for each in changes]
    at, change = dice(*slips)
    return [replace(node, **change) if i == at else node for i, node in enumerate(nodes)]


def in_keras(library, nodes, order, dice):
    layers, made = library.layers, {}
    for i in order:
        node, settings = nodes[i], nodes[i].settings
        given = [made[each] for each in node.inputs]
        window = {"padding": settings.get("padding"), "use_bias": settings.get("bias")}
        window |= {"kernel_size": settings.get("size"), "strides": settings.get("stride")}
        if node.op in ("input", "ids"):
            made[i] = library.Input(node.shape, dtype="int32" if node.op == "ids" else "float32")
        elif node.op in ("add", "join"):
            made[i] = (layers.Add() if node.op == "add" else layers.Concatenate())(given)
        elif node.op == "last":
            made[i] = given[0][:, -1]
        elif node.op == "recurrent":
            made[i] = given[0]
            for _ in range(settings["levels"]):
                layer = getattr(layers, settings["cell"])(settings["units"], return_sequences=True)
                made[i] = (layers.Bidirectional(layer) if settings["ways"] > 1 else layer)(made[i])
        else:
            made[i] = _keras_layer(layers, node, window, dice)(given[0])
    return library.Model(made[0], made[len(nodes) - 1])


def _keras_layer(layers, node, window, dice):
    settings, depth = node.settings, node.shape[-1]
    if node.op == "activation" and settings["name"] == "relu" and dice.flag():
        return layers.ReLU()
    return {
        "activation": lambda: layers.Activation(settings["name"]),
        "average": lambda: layers.AveragePooling2D(2),
        "batch_norm": lambda: layers.BatchNormalization(**settings),
        "conv": lambda: layers.Conv2D(depth, **window),
        "dense": lambda: layers.Dense(depth, use_bias=settings["bias"]),
        "depthwise": lambda: layers.DepthwiseConv2D(**window),
        "embedding": lambda: layers.Embedding(9, depth),
        "flatten": layers.Flatten,
        "layer_norm": lambda: layers.LayerNormalization(**settings),
        "max": layers.MaxPooling2D,
        "mean": layers.GlobalAveragePooling2D,
        "transposed": lambda: layers.Conv2DTranspose(depth, **window),
        "unflatten": lambda: layers.Reshape(node.shape),
    }[node.op]()


def in_tf1(nodes, dice, x, folder, *, has_model):
    """Its variables are called Variable, Variable_1 and so on. Returns the path and the outputs."""
    v1, made = tf.compat.v1, []
    with tf.Graph().as_default(), v1.Session() as session:
        for i, node in enumerate(nodes):
            with v1.variable_scope(f"part{i}") if node.op == "recurrent" else tf.name_scope(""):
                made.append(_tf1_node(node, [made[each] for each in node.inputs], dice))
        y = tf.identity(made[-1], "logits")
        session.run(v1.global_variables_initializer())
        for each in (v for v in v1.global_variables() if "cell" in v.name):
            each.load(dice.normal(*each.shape) * 0.4, session)
        path = v1.train.Saver().save(session, str(folder / "m"), write_meta_graph=has_model)
        return path, session.run(y, {made[0]: x})


def _tf1_node(node, given, dice):
    v1, settings, op, depth = tf.compat.v1, node.settings, node.op, node.shape[-1]
    if op in ("input", "ids"):
        return v1.placeholder("int32" if op == "ids" else "float32", (None, *node.shape))
    x = given[0]

    def weight(*shape, is_positive=False, **more):
        values = dice.normal(*shape) / np.float32(max(2, np.prod(shape[:-1])) ** 0.5)
        return v1.Variable(np.abs(values) + 0.5 if is_positive else values, **more)

    if op.endswith("norm"):
        gamma = weight(depth, is_positive=True) if settings["scale"] else None
        mean = tf.reduce_mean(x, [1], keepdims=True)  # as TF1's tf.nn.moments has it
        squares = tf.math.squared_difference(x, tf.stop_gradient(mean))
        moments = mean, tf.reduce_mean(squares, [1], keepdims=True)
        if op == "batch_norm":
            moments = [weight(depth, is_positive=each, trainable=False) for each in (False, True)]
        return tf.nn.batch_normalization(x, *moments, weight(depth), gamma, settings["epsilon"])
    if op == "recurrent":
        return _tf1_recurrent(x, settings, dice)
    window = settings.get("size"), settings.get("size"), x.shape[-1]
    steps = (
        [1, settings.get("stride"), settings.get("stride"), 1],
        settings.get("padding", "").upper(),
    )
    y = {
        "activation": lambda: getattr(tf.nn, settings["name"])(x),
        "add": lambda: x + given[1],
        "average": lambda: tf.nn.avg_pool2d(x, 2, 2, "VALID"),
        "conv": lambda: tf.nn.conv2d(x, weight(*window, depth), *steps),
        "dense": lambda: x @ weight(x.shape[-1], depth),
        "depthwise": lambda: tf.nn.depthwise_conv2d(x, weight(*window, 1), *steps),
        "embedding": lambda: tf.nn.embedding_lookup(weight(9, depth), x),
        "flatten": lambda: tf.reshape(x, [-1, depth]),
        "join": lambda: tf.concat(given, -1),
        "last": lambda: x[:, -1],
        "max": lambda: tf.nn.max_pool2d(x, 2, 2, "VALID"),
        "mean": lambda: tf.reduce_mean(x, [1, 2]),
        "transposed": lambda: tf.nn.conv2d_transpose(
            x, weight(*window, depth), [tf.shape(x)[0], *node.shape], *steps
        ),
        "unflatten": lambda: tf.reshape(x, [-1, *node.shape]),
    }[op]()
    return y + weight(depth) if settings.get("bias") else y


def _tf1_recurrent(x, settings, dice):
    from tf_keras.src.layers.rnn import legacy_cells

    v1, forget_bias = tf.compat.v1, dice(1.0, 0.0, 0.5)

    def cell():
        if settings["cell"] == "LSTM":
            return legacy_cells.BasicLSTMCell(settings["units"], forget_bias)
        return legacy_cells.BasicRNNCell(settings["units"])

    if settings["ways"] == 1:
        cells = [cell() for _ in range(settings["levels"])]
        whole = legacy_cells.MultiRNNCell(cells) if cells[1:] else cells[0]
        return v1.nn.dynamic_rnn(whole, x, dtype="float32")[0]
    for level in range(settings["levels"]):
        both, _ = v1.nn.bidirectional_dynamic_rnn(
            cell(), cell(), x, dtype="float32", scope=f"l{level}"
        )
        x = tf.concat(both, -1)
    return x


class InTorch(nn.Module):
    """With ``names``, its layers are made in any order and are called anything."""

    def __init__(self, nodes, order, names, *, flattens_channels_last, is_traceable):
        super().__init__()
        self.nodes, self.order, self.names = nodes, order, {}
        self.flattens_channels_last, self.is_traceable = flattens_channels_last, is_traceable
        for i in sorted(order, key=names.__getitem__) if names else order:
            if nodes[i].inputs and (made := _module(nodes[i], nodes[nodes[i].inputs[0]].shape)):
                self.names[i] = names[i] if names else f"layer{len(self.names)}"
                self.add_module(self.names[i], made)

    def forward(self, x):
        assert self.is_traceable or x.isfinite().all()
        made = {0: x.permute(0, 3, 1, 2) if len(self.nodes[0].shape) == 3 else x}
        for i in self.order[1:]:
            node = self.nodes[i]
            given = [made[each] for each in node.inputs]
            if i in self.names:
                made[i] = getattr(self, self.names[i])(given[0])
                made[i] = made[i][0] if node.op == "recurrent" else made[i]
            else:
                made[i] = self._function(node, *given)
        return made[len(self.nodes) - 1]

    def _function(self, node, x, other=None):
        if node.op == "flatten":
            x = x.permute(0, 2, 3, 1) if self.flattens_channels_last else x
            return x.reshape(x.size(0), -1)
        return {
            "activation": lambda: getattr(functional, node.settings["name"])(x),
            "add": lambda: x + other,
            "average": lambda: functional.avg_pool2d(x, 2),
            "join": lambda: torch.cat([x, other], 1),
            "last": lambda: x[:, -1],
            "mean": lambda: x.mean((2, 3)),
            "unflatten": lambda: x.view(-1, node.shape[-1], *node.shape[:2]),
        }[node.op]()


def _module(node, given):
    settings, depth = node.settings, node.shape[-1]
    window = {"kernel_size": settings.get("size"), "stride": settings.get("stride")}
    window["padding"] = settings["size"] // 2 if settings.get("padding") == "same" else 0
    window["bias"] = settings.get("bias")
    norm = nn.BatchNorm2d if len(given) == 3 else nn.BatchNorm1d
    return {
        "batch_norm": lambda: norm(depth, settings["epsilon"]),
        "conv": lambda: nn.Conv2d(given[-1], depth, **window),
        "dense": lambda: nn.Linear(given[-1], depth, settings["bias"]),
        "depthwise": lambda: nn.Conv2d(depth, depth, groups=depth, **window),
        "embedding": lambda: nn.Embedding(9, depth),
        "layer_norm": lambda: nn.LayerNorm(depth, settings["epsilon"]),
        "max": lambda: nn.MaxPool2d(2),
        "recurrent": lambda: CELLS[settings["cell"]](
            given[-1],
            settings["units"],
            settings["levels"],
            batch_first=True,
            bidirectional=settings["ways"] > 1,
        ),
        "transposed": lambda: nn.ConvTranspose2d(given[-1], depth, **window),
    }.get(node.op, lambda: None)()


def saved_by_keras(kind, nodes, dice, x, folder):
    """The path and the outputs."""
    library = keras if kind.startswith("keras 3") else tf_keras
    library.backend.clear_session()
    for _ in range(dice.size(0, 2)):  # so that the default names start elsewhere
        library.layers.Dense(1), library.layers.Conv2D(1, 1)
    model = in_keras(library, nodes, range(len(nodes)), dice)
    randomize(model, dice)
    path = str(
        folder / ("m" + kind.rpartition(" ")[2].replace("SavedModel", "").replace("ckpt", ""))
    )
    model.save_weights(path) if "weights" in kind else model.save(path)
    return path, np.asarray(model(x))


SOURCES = ["keras 2 .h5"] * 3 + ["keras 2 SavedModel", "keras 2 .keras", "keras 3 .keras"]
SOURCES += ["keras 2 weights .h5", "keras 2 weights ckpt", "keras 3 weights .weights.h5"]
SOURCES += ["tf1"] * 3 + ["tf1 weights"]


def outcome_of(seed, folder):
    """Without a stored model nothing can show a slip, so those cases have none."""
    dice = Dice("networks", seed)
    kind = dice(*SOURCES)
    is_tf1, has_model = kind.startswith("tf1"), "weights" not in kind
    nodes = Plan(dice, is_tf1=is_tf1).nodes
    x = dice.ids(9, 2, 5) if nodes[0].op == "ids" else dice.normal(2, *nodes[0].shape)
    if is_tf1:
        path, wanted = in_tf1(nodes, dice, x, folder, has_model=has_model)
    else:
        path, wanted = saved_by_keras(kind, nodes, dice, x, folder)

    target = dice("module", "module", "state_dict", *["keras 3"] * 3 * (not is_tf1))
    has_slip, order = has_model and dice(False, False, False, True), list(range(len(nodes)))
    if has_model:
        nodes, order = rewritten(with_slip(nodes, dice) if has_slip else nodes, dice)
    if target == "keras 3":
        keras.backend.clear_session()
        model = in_keras(keras, nodes, order, dice)
    else:
        letters = random.Random(seed).sample("abcdefghijklmnopqrstuvwxyz", 26)
        names = (
            [f"{a}_{b}" for a in letters for b in letters[:4]]
            if has_model and target == "module"
            else None
        )
        is_last = has_model and target == "module" and dice(False, False, True)
        is_traceable = not has_slip or dice.flag()
        model = InTorch(
            nodes, order, names, flattens_channels_last=is_last, is_traceable=is_traceable
        ).eval()
    route = f"{kind} -> {target}"
    try:
        given = model.state_dict() if target == "state_dict" else model
        report = cc.load_into(
            model, path, None if target == "keras 3" else cc.match(path, given).rules
        )
    except cc.CheckpointError as error:
        return Outcome(route, has_model, has_slip, "refused", str(error))
    found = model(x) if target == "keras 3" else model(torch.tensor(x)).detach()
    is_right = np.allclose(found, wanted, rtol=0, atol=1e-4 * max(1, np.abs(wanted).max()))
    return Outcome(
        route, has_model, has_slip, "right" if is_right else "wrong", report.not_compared or ""
    )


def main(seeds):
    warnings.simplefilter("ignore")
    counts = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            route, has_model, has_slip, verdict, detail = outcome_of(seed, Path(folder))
        group = "with a slip" if has_slip else "with a model" if has_model else "weights only"
        counts[group, route.partition(" -> ")[2], verdict] += 1
        if verdict == "wrong" or (detail and group == "with a model"):
            print(
                f"seed {seed}, {route}, {group}: {verdict}", *detail.splitlines()[-4:], flush=True
            )
    for (group, target, verdict), count in sorted(counts.items()):
        print(f"{group:14}{target:12}{verdict:9}{count:4}")
    return any(verdict == "wrong" for _, _, verdict in counts)


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:]))))
