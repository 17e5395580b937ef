"""The vocabularies of a stored Keras model's lookup layers, which are not among its tensors.

configuration   has one that was given as a list
.keras          has one that was adapted, as assets/SCOPE/vocabulary.txt
SavedModel      has either, as the constants from which its graph fills a table
"""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from ckptcodec.model import graph as graphs
from ckptcodec.model.graph import Graph
from ckptcodec.model.keras_config import Layer
from ckptcodec.model.keras_weights import Scopes, normal
from ckptcodec.porting.live.keras_flow import LOOKUPS
from ckptcodec.storage import members
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.tensors.sets import TensorSet


def vocabularies_of(network: Layer, source: TensorSet) -> dict[Layer, list[Any]]:
    """By layer, as ``set_vocabulary`` takes them. One that the file lacks is left out."""
    lookups = [layer for layer in network.walk() if layer.kind in LOOKUPS]
    given = {layer: layer.config.get("vocabulary") for layer in lookups}
    found = {layer: tokens for layer, tokens in given.items() if isinstance(tokens, list)}
    if len(found) == len(lookups):
        return found
    if source.keras and source.keras.config:
        return dict(_in_assets(network, source)) | found
    tables = list(_in_graph(graph, 0, set())) if (graph := graphs.graph_beside(source)) else []
    if len(tables) == len(lookups):
        return {a: b for a, b in zip(lookups, tables, strict=True) if b is not None} | found
    return found


def _in_assets(network: Layer, source: TensorSet) -> Iterator[tuple[Layer, list[Any]]]:
    if source.path is None or not source.path.is_file():
        return
    with source.path.open() as whole, members.zip_faults():
        if not zipfile.is_zipfile(SourceFile(whole)):
            return
        archive = zipfile.ZipFile(SourceFile(whole))
        listed = {normal(info.filename): info for info in archive.infolist()}
        for scope, layer in Scopes(source).of_layers(network):
            if layer.kind in LOOKUPS and (info := listed.get(f"assets/{scope}vocabulary.txt")):
                member = members.open_zip_member(whole, archive, nullcontext, info, whole.name)
                member.check_later_reads()
                text = bytes(member.read(0, member.size)).decode(errors="replace")
                lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
                if layer.kind != "IntegerLookup":
                    yield layer, lines
                elif all(line.removeprefix("-").isdecimal() for line in lines):
                    yield layer, list(map(int, lines))


def _in_graph(graph: Graph, node: int, seen: set[int]) -> Iterator[list[Any] | None]:
    """For each lookup layer under an object, in the order of the configuration."""
    seen.add(node)
    children = _children(graph, node)
    inner = _children(graph, children.get("_lookup_layer", node))
    if "lookup_table" in inner:
        yield _tokens(graph, _children(graph, inner["lookup_table"]).get("_initialize", 0))
    for name, child in children.items():
        if name.startswith("layer-") and child not in seen:
            yield from _in_graph(graph, child, seen)


def _children(graph: Graph, node: int) -> dict[str, int]:
    nodes = graph.message.object_graph_def.nodes
    return {c.local_name: c.node_id for c in nodes[node].children if 0 <= c.node_id < len(nodes)}


def _tokens(graph: Graph, initializer: int) -> list[Any] | None:
    """The graph calls a table's initializer with the table, its keys and its values."""
    functions = graph.message.object_graph_def.nodes[initializer].function.concrete_functions
    for call in (each for each in graph.nodes.values() if each.op in graphs.CALLS):
        called = graphs.attributes(call).get("f")
        inputs = [graph.nodes.get(graphs.split(each)[0]) for each in call.input[1:]]
        constants = [each for each in inputs if each and each.op == "Const"]
        if getattr(called, "name", called) in list(functions) and len(constants) == 2:
            keys, values = (graphs.array_of(graphs.attributes(each)["value"]) for each in constants)
            tokens = values if _is_counting(keys) and not _is_counting(values) else keys
            listed = tokens.reshape(-1).tolist()
            return [t.decode(errors="replace") if isinstance(t, bytes) else t for t in listed]
    return None


def _is_counting(array: Any) -> bool:
    """The tokens' numbers are consecutive. They are the keys if the layer is inverted."""
    numbers = array.reshape(-1).tolist()
    is_whole = all(type(each) is int for each in numbers)
    return is_whole and numbers == [numbers[0] + i for i in range(len(numbers))]
