"""``ckpt-inspect describe``: a model's inputs, outputs and layers."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import click

from ckptcodec.cli import model_options, options, output, terminal
from ckptcodec.cli.column import Column
from ckptcodec.cli.listings import JsonList, Table
from ckptcodec.cli.options import ReportFile
from ckptcodec.core import folding
from ckptcodec.model.signatures import spelt_shape
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import describe as tool

_LAYERS = (
    Column("Layer"),
    Column("Kind"),
    Column("Output", "shape"),
    Column("Parameters", "number", worth=3),
    Column("From", worth=2, is_optional=True),
    Column("Settings", "remark"),
)
#: The table leaves out a setting that has one of these values. The JSON has them all.
_USUAL: dict[str, Any] = {"use_bias": True, "data_format": "channels_last", "activation": "linear"}
_USUAL |= {"center": True, "scale": True, "unit_forget_bias": True, "groups": 1, "padding": "valid"}
_USUAL |= {"depth_multiplier": 1, "implementation": 2}
_MAX_SETTING = 48  # characters


@click.command()
@options.path("path")
@model_options.choice
@options.html
@options.force
@options.as_json
def describe(
    path: StorePath, html: ReportFile | None, force: bool, as_json: bool, **choice: Any
) -> None:
    """Show a model's inputs, outputs and layers.

    The model is read from the .meta file beside a checkpoint, a SavedModel, a frozen graph or a
    Keras file. For a training graph, the likely outputs are listed, best first.

    \b
    Examples:
      ckpt-inspect describe model.h5 --html model.html
      ckpt-inspect describe model.ckpt --output logits --feed keep_prob=1.0
    """
    found = tool.describe(path, **choice)
    if html:
        _write_page(html, found)
    if as_json:
        output.print_json(vars(found) | {"layers": JsonList(found.layers)})
        return
    terminal.say(
        f"{found.file}{f', written by {found.producer}' if found.producer else ''}", "bold"
    )
    _print_signatures(found)
    if (
        found.signature not in found.signatures
        or choice["inputs"]
        or choice["outputs"]
        or choice["feeds"]
    ):
        _print_ends(found)
    if found.layers:
        print()
        Table(_LAYERS, _rows(found)).print()
    print()
    trainable, others = found.parameters.values()
    layers = output.count(len(found.layers), "layer")
    terminal.say(f"{layers}; parameters: {trainable:,} trainable, {others:,} not")
    if faulty := [each["name"] for each in found.layers if each["fault"]]:
        terminal.say(f"export does not support {folding.listed(faulty)}", "yellow")


def _print_signatures(found: tool.Description) -> None:
    for graph in found.tag_sets or [{"tags": [], "signatures": found.signatures}]:
        tags = f" (tags: {', '.join(graph['tags'])})" if graph["tags"] else ""
        if tags and not graph["signatures"]:
            terminal.say(f"No signatures{tags}")
        for name, signature in graph["signatures"].items():
            print()
            method = f", method {signature['method']}" if signature["method"] else ""
            terminal.say(f"Signature {name}{tags}{method}", "bold")
            _print_whole(
                [side, *_cells(each), each["tensor"]]
                for side in ("input", "output")
                for each in signature[f"{side}s"]
            )
    if found.functions:
        print()
        terminal.say("Functions", "bold")
    for name, traces in found.functions.items():
        for arguments in traces:
            terminal.say(f"  {name}({arguments})")
    if found.tag_sets:
        print()
        terminal.say(f"Ops: {', '.join(found.ops)}", "dim")


def _print_ends(found: tool.Description) -> None:
    outputs = "Likely outputs, best first" if found.outputs_are_likely else "Outputs"
    is_plain = len(found.inputs) == 1 and not found.outputs_are_likely
    for title, tensors in (("Inputs", found.inputs), (outputs, found.outputs)):
        print()
        terminal.say(title if tensors else f"{title}: none found; --output names one", "bold")
        _print_whole([*_cells(each), _needs(each, is_plain=is_plain)] for each in tensors)


def _print_whole(rows: Iterable[list[str]]) -> None:
    """These names are there to be copied, so none is cut to fit the terminal."""
    printable = [list(map(output.printable, row)) for row in rows]
    widths = [max(map(terminal.width_of, column)) for column in zip(*printable, strict=True)]
    for row in printable:
        cells = (c + " " * (n - terminal.width_of(c)) for c, n in zip(row, widths, strict=True))
        print(f"  {'  '.join(cells)}".rstrip())


def _cells(tensor: Mapping[str, Any]) -> list[str]:
    return [tensor["name"], tensor["dtype"], spelt_shape(tensor["shape"])]


def _needs(tensor: Mapping[str, Any], *, is_plain: bool) -> str:
    feeds = [f"{name}={json.dumps(value)}" for name, value in tensor.get("feeds", {}).items()]
    inputs = [] if is_plain else tensor.get("inputs", [])
    parts = {"from": inputs, "feed": feeds}
    return "; ".join(f"{word} {', '.join(names)}" for word, names in parts.items() if names)


def _rows(found: tool.Description) -> Iterator[list[str]]:
    """A layer that is fed by the one above it, as most are, does not say so."""
    above = found.inputs[0]["name"] if len(found.inputs) == 1 else None
    for layer in found.layers:
        yield [
            layer["name"],
            layer["kind"],
            spelt_shape(layer["output_shape"]),
            f"{layer['parameters']:,}" if layer["parameters"] else "",
            "" if layer["inputs"] == [above] else ", ".join(layer["inputs"]),
            " ".join(_settings(layer["settings"])),
        ]
        above = layer["name"]


def _settings(settings: Mapping[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        is_all_ones = key in ("strides", "dilation_rate") and value in ([1], [1, 1], [1, 1, 1])
        is_off = not value and key not in ("axis", "use_bias", "center", "scale")
        if not (is_all_ones or is_off or _USUAL.get(key, ()) == value):
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            text = text.replace("null", "?").replace('"', "")
            yield f"{key}={text if len(text) <= _MAX_SETTING else text[:_MAX_SETTING] + '...'}"


def _write_page(file: ReportFile, found: tool.Description) -> None:
    from ckptcodec.cli.html import diagram, page

    trainable, others = found.parameters.values()
    totals = {"Layers": f"{len(found.layers):,}", "Trainable": f"{trainable:,}"}
    totals |= {"Other parameters": f"{others:,}", "Written by": found.producer or "not recorded"}
    boxes = [
        diagram.Box(each["name"], f"input {each['dtype']}", spelt_shape(each["shape"]), [], "input")
        for each in found.inputs
    ]
    rows = []
    for layer, cells in zip(found.layers, _rows(found), strict=True):
        look = "weighted" if layer["weights"] else "plain"
        boxes.append(diagram.Box(cells[0], cells[1], cells[2], layer["inputs"], look))
        cells[4] = ", ".join(layer["inputs"])
        rows.append(page.Row(cells, [None] * 3 + [layer["parameters"], None, None], None, []))
    ends = [f"{' '.join(_cells(each))} {_needs(each, is_plain=False)}" for each in found.outputs]
    title = "Likely outputs, best first" if found.outputs_are_likely else "Outputs"
    sections = [page.findings(ends, title), diagram.draw(boxes)]
    page.write(file, found.file, totals, sections, [c.title for c in _LAYERS], rows, "Layers")
