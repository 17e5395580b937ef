"""``ckpt-inspect ls``: the tensors in a checkpoint."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from ckptcodec.checkpoint import Checkpoint, TensorInfo
from ckptcodec.cli import options, output
from ckptcodec.core.regions import Region, coverage_fault
from ckptcodec.core.variables import ROLES, Role
from ckptcodec.discovery.resolve import locate
from ckptcodec.errors import CheckpointError, warn
from ckptcodec.object_graph import roles
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.tools.inputs import matches

_NUMBERS = (3, 4)  # the columns of size and slices
_DEEPEST = 100  # levels of the tree; the rest of a name stays on one line


class _Entry(NamedTuple):
    info: TensorInfo
    variable: str | None
    role: Role | None


@click.command()
@options.path("path")
@click.argument("patterns", metavar="[GLOB]...", nargs=-1)
@click.option("--tree", is_flag=True, help="Group names by their slashes, with subtotals.")
@click.option(
    "--sort",
    type=click.Choice(["name", "size"]),
    default="name",
    help="By name (default), or the largest first.",
)
@options.verify
@options.as_json
def ls(
    path: StorePath, patterns: tuple[str, ...], tree: bool, sort: str, verify: bool, as_json: bool
) -> None:
    """List the tensors, or those that match a GLOB.

    \b
    Examples:
      ckpt-inspect ls model.ckpt
      ckpt-inspect ls runs/bert/ '*/attention/*' --sort size
    """
    with Checkpoint(path, verify) as checkpoint:
        entries = _entries(checkpoint, patterns)
        if patterns and not entries and all(map(os.path.exists, patterns)):  # a shell's glob
            if any(locate(local_path(other)) != locate(path) for other in patterns):
                raise click.UsageError("these paths are of several checkpoints; give one")
            entries = _entries(checkpoint, ())
    if patterns and not entries:
        warn(f"none of the {len(checkpoint)} tensors matches {' or '.join(map(repr, patterns))}")
    _warn_of_gaps(entries)
    if sort == "size":
        entries.sort(key=lambda entry: -entry.info.nbytes)
    if as_json:
        output.print_json(_document(checkpoint, entries))
        return

    if entries:
        header = ["NAME", "DTYPE", "SHAPE", "SIZE", "SLICES"]
        header.append("VARIABLE" if any(entry.variable for entry in entries) else "")
        if tree:
            rows = list(_tree([(e.info.name.split("/", _DEEPEST), e) for e in entries], sort))
        else:
            rows = [_row(entry.info.name, entry) for entry in entries]
        output.print_table([header, *rows], right=_NUMBERS)
        print()
    _print_totals(checkpoint, entries)


def _entries(checkpoint: Checkpoint, patterns: Sequence[str]) -> list[_Entry]:
    try:
        variables = roles.describe(checkpoint)
    except CheckpointError as error:
        warn(f"the variables' own names are not shown: {error}")
        variables = {}

    def is_wanted(entry: _Entry) -> bool:
        return any(matches(glob, entry.info.name, entry.variable) for glob in patterns)

    entries = [_Entry(checkpoint.info(n), *variables.get(n, (None, None))) for n in checkpoint]
    return list(filter(is_wanted, entries)) if patterns else entries


def _warn_of_gaps(entries: Sequence[_Entry]) -> None:
    for info, _, _ in entries:
        whole = Region.whole(info.shape)
        try:
            fault = info.slices != (whole.slices,) and coverage_fault(whole, _regions(info))
        except CheckpointError as error:
            fault = str(error)
        if fault:
            warn(f"tensor {info.name!r} cannot be read whole: {fault}")


def _regions(info: TensorInfo) -> list[Region]:
    return [Region.between((side.start, side.stop) for side in index) for index in info.slices]


def _row(label: str, entry: _Entry) -> list[str]:
    info = entry.info
    cells = [label, info.dtype, str(list(info.shape)), output.size(info.nbytes)]
    return [*cells, str(len(info.slices)), entry.variable or ""]


def _tree(
    paths: list[tuple[list[str], _Entry]], sort: str, indent: str = ""
) -> Iterator[list[str]]:
    """Rows for entries with what is left of their names, split at the slashes."""
    groups: dict[tuple[str, bool], list[tuple[list[str], _Entry]]] = {}
    for parts, entry in paths:
        groups.setdefault((parts[0], len(parts) > 1), []).append((parts[1:], entry))
    sizes = {key: sum(entry.info.nbytes for _, entry in group) for key, group in groups.items()}
    for key in sorted(groups, key=lambda key: (-sizes[key] if sort == "size" else 0, key)):
        group = groups[key]
        if len(group) == 1:  # a lone tensor needs no branch of its own
            rest, entry = group[0]
            yield _row(indent + "/".join([key[0], *rest]), entry)
        else:
            tensors = output.count(len(group), "tensor")
            yield [f"{indent}{key[0]}/", "", tensors, output.size(sizes[key]), "", ""]
            yield from _tree(group, sort, indent + "  ")


def _totals(entries: Sequence[_Entry]) -> dict[str, int]:
    return {
        "tensors": len(entries),
        "elements": sum(math.prod(entry.info.shape) for entry in entries),
        "nbytes": sum(entry.info.nbytes for entry in entries),
    }


def _totals_by_role(entries: Sequence[_Entry]) -> dict[Role, dict[str, int]] | None:
    if not any(entry.role for entry in entries):
        return None
    return {role: _totals([e for e in entries if e.role == role]) for role in ROLES}


def _print_totals(checkpoint: Checkpoint, entries: Sequence[_Entry]) -> None:
    def cells(totals: dict[str, int]) -> list[str]:
        tensors, elements, nbytes = totals.values()
        return [
            output.count(tensors, "tensor"),
            output.count(elements, "element"),
            output.size(nbytes),
        ]

    files = output.count(len(checkpoint.files), "file")
    print(output.printable(f"{as_tensor_set(checkpoint).path}: {checkpoint.format}, {files}"))
    print(", ".join(cells(_totals(entries))))
    if by_role := _totals_by_role(entries):
        labels = {"model": "model parameters", "optimizer": "optimizer state"}
        rows = [[f"  {labels.get(role, role)}", *cells(t)] for role, t in by_role.items()]
        output.print_table(rows, right=(1, 2, 3), header=False)


def _document(checkpoint: Checkpoint, entries: Sequence[_Entry]) -> dict[str, object]:
    tensors = [
        {
            "name": info.name,
            "dtype": info.dtype,
            "shape": info.shape,
            "nbytes": info.nbytes,
            "slices": [region._asdict() for region in _regions(info)],
            "variable": variable,
            "role": role,
        }
        for info, variable, role in entries
    ]
    return {
        "format": checkpoint.format,
        "files": checkpoint.files,
        "tensors": tensors,
        "totals": _totals(entries),
        "roles": _totals_by_role(entries),
    }
