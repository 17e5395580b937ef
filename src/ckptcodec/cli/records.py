"""``ckpt-inspect records``: the raw records of a v3 file, a stream or a bundle's index."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence

import click

from ckptcodec.cli import options, output
from ckptcodec.cli.column import Column
from ckptcodec.cli.listings import Table
from ckptcodec.formats.records.listing import ListedRecord
from ckptcodec.records import list_records

_COLUMNS = [Column("Offset", "number"), Column("Size", "number"), Column("Kind"), Column("Key")]


@click.command()
@click.argument("path")
@options.verify
@options.as_json
def records(path: str, verify: bool, as_json: bool) -> None:
    """List the raw records: offset, size, kind and key.

    A PATH of - is standard input. Keys are shown decoded; --json has their bytes.

    \b
    Examples:
      ckpt-inspect records model.ckpt
      cat weights.tfrecord.gz | ckpt-inspect records -
    """
    found = list_records(sys.stdin.buffer if path == "-" else options.resolved(path), verify=verify)
    if as_json:
        output.print_json({"records": [_document(record) for record in found]})
        return
    listed: list[ListedRecord] = []
    try:
        for record in found:
            listed.append(record)  # one by one, so that a damaged file shows how far it is sound
    finally:
        _print(listed)


def _document(record: ListedRecord) -> dict[str, object]:
    return record._asdict() | {"key": None if record.key is None else record.key.hex()}


def _print(listed: Sequence[ListedRecord]) -> None:
    for file, group in itertools.groupby(listed, key=lambda record: record.file):
        if listed[0].file != listed[-1].file:
            print(output.printable(f"{file}:"))
        rows = [[str(r.offset), str(r.size), r.kind, _key(r)] for r in group]
        Table(_COLUMNS, rows).print()


def _key(record: ListedRecord) -> str:
    if record.name is None:
        return record.key.hex() if record.key else '""'
    return f"{record.name} {record.slice or ''}"
