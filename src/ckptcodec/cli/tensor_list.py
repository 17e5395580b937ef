"""What ``ckpt-inspect ls`` prints: a table, a tree or JSON."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import compress, count
from operator import attrgetter

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.cli import output, terminal
from ckptcodec.cli.column import Column
from ckptcodec.cli.listings import JsonList, Table
from ckptcodec.core import frames
from ckptcodec.core.frames import Frame
from ckptcodec.core.regions import Region
from ckptcodec.discovery.resolve import locate
from ckptcodec.errors import CheckpointError, warn
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.variables.table import Filter, Variables
from ckptcodec.variables.variable import ROLES, Role
from ckptcodec.wire.lists import map_alike

_COLUMNS = [
    Column("Name"),
    Column("Dtype", worth=2),
    Column("Shape", "shape"),
    Column("Size", "number", worth=1),
    Column("Slices", "number", worth=3, usual="1"),
    Column("Variable", is_optional=True),  # the keys stay too, as they are what a program needs
]
_DEEPEST = 100  # levels of the tree; the rest of a name stays on one line


def print_tensors(
    path: StorePath,
    patterns: Sequence[str] = (),
    *,
    tree: bool = False,
    sort: str = "name",
    verify: bool = True,
    as_json: bool = False,
) -> None:
    with Checkpoint(path, verify) as checkpoint:
        entries = _entries(checkpoint, patterns)
        is_a_shells_glob = patterns and not entries["name"] and all(map(os.path.exists, patterns))
        if is_a_shells_glob:
            if any(locate(local_path(other)) != locate(path) for other in patterns):
                import click

                raise click.UsageError("these paths are of several checkpoints; give one")
            entries = _entries(checkpoint, ())
    if patterns and not entries["name"]:
        warn(f"none of the {len(checkpoint)} tensors matches {' or '.join(map(repr, patterns))}")
    _warn_of_gaps(checkpoint, entries)
    if sort == "size":
        sizes = entries["nbytes"]
        entries = frames.picked(entries, sorted(range(len(sizes)), key=lambda row: -sizes[row]))
    if as_json:
        output.print_json(_document(checkpoint, entries))
        return

    if entries["name"]:
        if tree:
            table = Table(_COLUMNS, _tree(entries, sort))
        else:
            (table := Table(_COLUMNS)).extend(_cells(entries))
        table.print(is_by_name=sort == "name" and not tree, keeping=[sort.title()])
        print()
    _print_totals(checkpoint, entries)


def _entries(checkpoint: Checkpoint, patterns: Sequence[str]) -> Frame:
    """Each tensor's name, layout, size, slices' regions, variable and role."""
    table, wanted = Variables.of(as_tensor_set(checkpoint)), Filter(patterns)
    names, has_roles = table.names, False
    with suppress(CheckpointError):  # which has been warned of
        has_roles = table.is_told or any(row.is_optimizers for row in table.rows.values())

    @cache
    def whole(layout: Layout) -> list[Region]:
        return [Region.whole(layout.shape)]

    catalog = checkpoint.__tensor_set__().opened.contents.tensors
    keys, layouts, nothing = catalog.names, catalog.layouts, [None] * len(catalog)
    sizes, regions = map_alike(attrgetter("nbytes"), layouts), map_alike(whole, layouts)
    for row in compress(count(), map_alike(lambda layout: not layout.dtype.itemsize, layouts)):
        sizes[row] = checkpoint.info(keys[row]).nbytes
    for row in range(0 if catalog.are_whole else len(keys)):
        if (stored := [part.region for part in catalog.at(row).slices]) != regions[row]:
            regions[row] = stored
    entries: Frame = {"name": keys, "layout": layouts, "nbytes": sizes, "regions": regions}
    entries["variable"] = list(map(names.get, keys)) if names else nothing
    entries["role"] = [table[key].role for key in keys] if has_roles else nothing
    if not wanted:
        return entries
    return frames.picked(entries, [i for i, k in enumerate(keys) if wanted.takes(table.aliases(k))])


def _warn_of_gaps(checkpoint: Checkpoint, entries: Frame) -> None:
    def is_in_parts(layout: Layout, regions: Sequence[Region]) -> bool:
        return len(regions) != 1 or regions[0].shape != layout.shape

    tensors = checkpoint.__tensor_set__()
    for name in compress(
        entries["name"], map_alike(is_in_parts, entries["layout"], entries["regions"])
    ):
        try:
            (stored := tensors.stored(name)).require_coverage(Region.whole(stored.shape))
        except CheckpointError as error:
            warn(f"tensor {name!r} cannot be read whole: {error.args[0]}")


def _cells(entries: Frame) -> list[list[str]]:
    return [
        entries["name"],
        map_alike(attrgetter("dtype.name"), entries["layout"]),
        map_alike(lambda layout: str(list(layout.shape)), entries["layout"]),
        map_alike(output.size, entries["nbytes"]),
        map_alike(lambda regions: str(len(regions)), entries["regions"]),
        map_alike(lambda name: name or "", entries["variable"]),
    ]


def _tree(entries: Frame, sort: str) -> Iterator[list[str]]:
    (names, *others), sizes = _cells(entries), entries["nbytes"]

    def branch(rows: Iterable[int], start: int, depth: int) -> Iterator[list[str]]:
        """For names that are alike up to ``start``, grouped by their next slashes."""
        groups: dict[str, list[int]] = {}
        for row in rows:
            rest = names[row][start:]
            end = rest.find("/") + 1 if depth < _DEEPEST else 0
            groups.setdefault(rest[:end] if end else rest, []).append(row)

        def nbytes(key: str) -> int:
            return sum(sizes[row] for row in groups[key])

        keys, indent = sorted(groups, key=lambda key: key.endswith("/")), "  " * depth
        keys.sort(key=lambda key: terminal.name_order(key.removesuffix("/")))
        if sort == "size":
            keys.sort(key=nbytes, reverse=True)
        for key in keys:
            if len(group := groups[key]) == 1:  # a lone tensor needs no branch of its own
                yield [indent + names[group[0]][start:], *(cells[group[0]] for cells in others)]
            else:
                tensors = output.count(len(group), "tensor")
                yield [indent + key, "", tensors, output.size(nbytes(key)), "", ""]
                yield from branch(group, start + len(key), depth + 1)

    return branch(range(len(names)), 0, 0)


def _totals(entries: Frame) -> dict[str, int]:
    return {
        "tensors": frames.length(entries),
        "elements": sum(map_alike(attrgetter("size"), entries["layout"])),
        "nbytes": sum(entries["nbytes"]),
    }


def _totals_by_role(entries: Frame) -> dict[Role, dict[str, int]] | None:
    if not any(roles := entries["role"]):
        return None
    rows = {role: [row for row, each in enumerate(roles) if each == role] for role in ROLES}
    return {role: _totals(frames.picked(entries, rows[role])) for role in ROLES}


def _print_totals(checkpoint: Checkpoint, entries: Frame) -> None:
    def cells(totals: dict[str, int]) -> list[str]:
        tensors, elements, nbytes = totals.values()
        return [
            output.count(tensors, "tensor"),
            output.count(elements, "element"),
            output.size(nbytes),
        ]

    files = output.count(len(checkpoint.files), "file")
    terminal.say(f"{as_tensor_set(checkpoint).path}: {checkpoint.format}, {files}")
    print(", ".join(cells(_totals(entries))))
    if by_role := _totals_by_role(entries):
        labels = {"model": "model parameters", "optimizer": "optimizer state"}
        rows = [[f"  {labels.get(role, role)}", *cells(t)] for role, t in by_role.items()]
        Table([Column(""), *[Column("", "number")] * 3], rows).print()


def _document(checkpoint: Checkpoint, entries: Frame) -> dict[str, object]:
    tensors = JsonList(
        {
            "name": name,
            "dtype": layout.dtype.name,
            "shape": layout.shape,
            "nbytes": nbytes,
            "slices": [region._asdict() for region in regions],
            "variable": variable,
            "role": role,
        }
        for name, layout, nbytes, regions, variable, role in zip(*entries.values(), strict=True)
    )
    return {
        "format": checkpoint.format,
        "files": checkpoint.files,
        "tensors": tensors,
        "totals": _totals(entries),
        "roles": _totals_by_role(entries),
    }
