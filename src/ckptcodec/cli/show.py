"""``ckpt-inspect show``: the values of one tensor."""

from __future__ import annotations

import base64
import re
import shutil
import sys
from types import EllipsisType
from typing import Any

import click

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.cli import figures, options, output
from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.variables.table import Variables

_MAX_STRING = 80  # bytes of each that are shown without --full
_NAME_WITH_INDEX = re.compile(r"(.*)(\[[^\[\]]*\])", re.DOTALL)


# An index such as -1 is not an option.
@click.command(context_settings={"ignore_unknown_options": True})
@options.path("path")
@click.argument("name")
@click.argument("index", required=False)
@click.option("--full", is_flag=True, help="Print every value, with all of its digits.")
@options.verify
@options.as_json
def show(
    path: StorePath, name: str, index: str | None, full: bool, verify: bool, as_json: bool
) -> None:
    """Print a tensor, or the part that a NumPy INDEX picks.

    NAME is a key, or a variable's own name as ls shows it.

    \b
    Examples:
      ckpt-inspect show model.ckpt dense/bias --full
      ckpt-inspect show model.ckpt dense/kernel '[:3, 5]'
    """
    with Checkpoint(path, verify) as checkpoint:
        if index is None and name not in checkpoint and (both := _NAME_WITH_INDEX.fullmatch(name)):
            name, index = both.groups()
        if name.startswith("--") and name not in checkpoint:
            raise click.NoSuchOption(name)
        name = Variables.of(as_tensor_set(checkpoint)).key_of(name)
        info = checkpoint.info(name)
        try:
            array = checkpoint.read(name, ... if index is None else _parse(index), copy=False)
        except IndexError as error:
            raise click.BadParameter(str(error), param_hint="INDEX") from None

    dtype = dtypes.BY_NAME[info.dtype]
    if dtype.module != "numpy" and array.size:  # so that it prints like any other number
        array = array.astype(np.float32 if dtype.kind == "float" else np.int8)
    if as_json:
        described = {"name": name, "dtype": info.dtype, "shape": info.shape, "index": index}
        output.print_json(described | {"values": _json_values(array)})
        return
    title = f"{name}  {info.dtype}  {list(info.shape)}"
    print(output.printable(title if index is None else f"{title}  at {index}"))
    print(_text(array, full))


def _parse(text: str) -> tuple[int | slice | EllipsisType | None, ...]:
    inner = text.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")
    items: list[int | slice | EllipsisType | None] = []
    try:
        for item in map(str.strip, inner.split(",")) if inner else ():
            if item in ("...", "None"):
                items.append(... if item == "..." else None)
            elif ":" in item:
                part = slice(*(int(n) if n.strip() else None for n in item.split(":", 2)))
                part.indices(0)  # refuses a step of zero
                items.append(part)
            else:
                items.append(int(item))
    except ValueError:
        raise IndexError(f"{text!r} is not an index such as '[:3, 5]'") from None
    return tuple(items)


def _text(array: Array, full: bool) -> str:
    def string(value: Any) -> str:
        if full or len(value) <= _MAX_STRING:
            return repr(value)
        return f"{value[:_MAX_STRING]!r}... ({len(value):,} bytes)"

    return np.array2string(
        array,
        max_line_width=shutil.get_terminal_size().columns,
        threshold=sys.maxsize if full else None,
        floatmode="unique" if full else None,
        formatter={"object": string},
    )


def _json_values(array: Array) -> object:
    """Nested lists. What JSON has no spelling for is described in docs/inspecting.md."""
    if not array.size:
        return []
    if array.dtype.kind in "Oc" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        return _for_json(array.tolist())
    return array.tolist()


def _for_json(value: object) -> object:
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, complex):
        return _for_json([value.real, value.imag])
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return figures.for_json(value)
