"""What the graph beside a BERT, an ALBERT or an ELECTRA tells that the shapes do not.

That is the activation, the epsilon of the norms, the number of heads, and how the parts connect.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ckptcodec.errors import CheckpointError, warn
from ckptcodec.model.graph import Graph, graph_beside
from ckptcodec.model.nodes import Node, upstream, weights_in
from ckptcodec.model.reading import Choice, read_model
from ckptcodec.model.signatures import signatures_of
from ckptcodec.porting.families.settings import Config
from ckptcodec.tensors.sets import TensorSet

# Weights, by transformers' names.
_BEFORE_AN_ACTIVATION = r"(intermediate\.dense|\.ffn|predictions(\.transform)?\.dense)\.bias$"
_OF_THE_FIRST_LAYER = r"(layer|groups\.0\.albert_layers)\.0\.attention\."
#: transformers' names, where they are not the forward pass's.
_ACTIVATIONS = {"gelu_tanh": "gelu_new", "swish": "silu", "hard_swish": "hardswish"}
_CUBIC_FACTOR = 0.044715  # in the tanh form of GELU


@dataclass
class GraphFacts:
    settings: Config = field(default_factory=dict)
    #: Which GELU the graph's ops can make, for when its forward pass cannot be followed.
    gelu: str | None = None
    #: Whether it has a classifier that does not take the pooler's output.
    skips_the_pooler: bool = False
    #: Why transformers has no such model.
    faults: list[str] = field(default_factory=list)


def read_facts(source: TensorSet, names: Mapping[str, str]) -> GraphFacts:
    """``names`` has transformers' name for each key. With no graph, there are no facts."""
    graph, nodes = None, []
    try:
        if graph := graph_beside(source):
            nodes = _largest_forward_pass(source, graph)
    except CheckpointError as error:
        warn(f"the settings are not checked against the graph: {error}")
    facts = _ForwardPass(nodes, names).facts()
    if graph is None:
        return facts
    kinds = set(graph.ops())
    in_feed_forward = {node.op for name, node in graph.nodes.items() if "/intermediate/" in name}
    if kinds & {"Erf", "Erfc"}:
        facts.gelu = "gelu"
    elif "Tanh" in in_feed_forward or kinds >= {"Tanh", "Pow", "Softmax"}:
        facts.gelu = "gelu_new"
    return facts


def _largest_forward_pass(source: TensorSet, graph: Graph) -> list[Node]:
    """A module of TF Hub has several signatures, of which some only describe the tokenizer."""
    if not {"MatMul", "Einsum"} & set(graph.ops()):
        return []  # as a script saves that only renames variables
    choices = [Choice(name) for name in signatures_of(graph.message)] or [Choice()]
    return max((read_model(source, choice, graph).nodes for choice in choices), key=len)


class _ForwardPass:
    def __init__(self, nodes: list[Node], names: Mapping[str, str]) -> None:
        self._nodes = [node for node in nodes if not all(v.is_weight for v in node.outputs)]
        self._users: defaultdict[Node, list[Node]] = defaultdict(list)
        #: The model's weights that each node takes, by transformers' names.
        self._takes: dict[Node, list[str]] = {}
        for node in self._nodes:
            for each in dict.fromkeys(value.node for value in node.inputs):
                self._users[each].append(node)
            keys = (each.attrs["key"] for each in weights_in(node.needs()))
            self._takes[node] = [names[key] for key in keys if key in names]

    def facts(self) -> GraphFacts:
        found = GraphFacts()
        activations = {self._activation_after(node) for node in self._taking(_BEFORE_AN_ACTIVATION)}
        seen: dict[str, set[Any]] = {
            "hidden_act": activations - {None},
            "layer_norm_eps": set(self._epsilons()),
            "num_attention_heads": set(self._heads()),
        }
        for key, values in seen.items():
            if len(values) > 1:
                listed = " and ".join(sorted(map(str, values)))
                found.faults.append(f"transformers has one {key}, but the graph has {listed}")
            elif values:
                found.settings[key] = values.pop()
        queries = self._taking(rf"{_OF_THE_FIRST_LAYER}(self\.)?query\.weight")
        if queries and self._depends_on(queries[0], f"{_OF_THE_FIRST_LAYER}.*LayerNorm"):
            found.faults.append("the graph has each norm before its block, and not after it")
        if classifiers := self._taking(r"^classifier\.weight"):
            found.skips_the_pooler = not self._depends_on(classifiers[0], r"\.pooler\.")
        return found

    def _taking(self, pattern: str) -> list[Node]:
        """A layer has at most two weights. A node that takes more is a penalty on them all."""
        search = re.compile(pattern).search
        layers = (node for node in self._nodes if len(self._takes[node]) <= 2)
        return [node for node in layers if any(map(search, self._takes[node]))]

    def _depends_on(self, node: Node, pattern: str) -> bool:
        return not set(upstream(node.outputs)).isdisjoint(self._taking(pattern))

    def _between(self, layer: Node) -> list[Node]:
        """The nodes after a layer and before the next one that has weights."""
        found = [layer]
        for node in found:
            found += [n for n in self._users[node] if not self._takes[n] and n not in found]
        return found[1:]

    def _activation_after(self, layer: Node) -> str | None:
        """None if the graph ends there. A function that has no name is described by its ops."""
        if not self._users[layer]:
            return None
        nodes = self._between(layer)
        if any(
            "LayerNorm" in name for n in nodes for u in self._users[n] for name in self._takes[u]
        ):
            # A norm that is spelt out in small ops starts with a mean.
            start = min((n.serial for n in nodes if n.op == "Mean"), default=math.inf)
            nodes = [node for node in nodes if node.serial < start]
        nodes = [node for node in nodes if node.op not in ("Reshape", "Cast", "Dropout")]
        names = [str(node.attrs.get("activation", node.kind)) for node in nodes]
        if len(nodes) == 1 and nodes[0].op == "Activation":
            slope = nodes[0].attrs.get("alpha", 0.01)  # transformers' leaky_relu has no other
            return _ACTIVATIONS.get(names[0], names[0]) if slope == 0.01 else f"{names[0]}({slope})"
        # The forward pass has a GELU as one node only if that is in float32.
        numbers = [value.number or 0 for node in nodes for value in node.inputs]
        if "Erf" in names or "Erfc" in names:
            return "gelu"
        if "tanh" in names and any(math.isclose(n, _CUBIC_FACTOR, rel_tol=0.01) for n in numbers):
            return "gelu_new"
        return f"a function of {', '.join(dict.fromkeys(names))}" if names else "linear"

    def _epsilons(self) -> Iterator[float]:
        for norm in self._taking(r"(LayerNorm|layer_norm)\.weight"):
            if norm.op == "LayerNormalization":
                yield float(f"{norm.attrs['epsilon']:.6g}")
                continue
            roots = (value.node for value in norm.inputs if value.op == "Rsqrt")
            for total in (each.node for root in roots for each in root.inputs if each.op == "Add"):
                yield from (float(f"{v.number:.6g}") for v in total.inputs if v.number is not None)

    def _heads(self) -> Iterator[int]:
        """The queries are split into [batch, length, heads, size]."""
        for layer in self._taking(r"\.query\.bias"):
            for node in (layer, *(n for n in self._users[layer] if n.op == "Reshape")):
                shape = node.outputs[0].known_shape or ()
                if len(shape) == 4 and shape[2]:
                    yield shape[2]
