"""``ckpt-inspect --file_name=...``: the flags and the output of TensorFlow's inspect_checkpoint.

Its flags take optional and repeated values in argparse's way, so argparse reads them.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from ckptcodec.cli import output
from ckptcodec.core.lazy_numpy import np

if TYPE_CHECKING:
    import argparse

    from ckptcodec import compat

_FLAG = re.compile(r"--(file|tensor_|all_|count_|printoptions)")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def is_meant(args: Sequence[str]) -> bool:
    return any(_FLAG.match(arg) for arg in args)


def run(args: Sequence[str]) -> None:
    from ckptcodec import compat  # the other commands need not wait for it

    flags = _parser().parse_args(args)
    reader = compat.load_checkpoint(flags.file_name)
    with _print_options(dict(flags.printoptions)):
        for text in _report(reader, flags):
            # Scripts get TensorFlow's very bytes, but a terminal must not obey a tensor's name.
            if sys.stdout.isatty():
                text = "\n".join(map(output.printable, text.split("\n")))
            print(text)


def _report(reader: compat.CheckpointReader, flags: argparse.Namespace) -> Iterator[str]:
    shapes, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()

    def title(name: str) -> str:
        return f"tensor: {name} ({types[name].name}) {shapes[name]}"

    def values(name: str) -> str:
        if types[name].name in ("variant", "resource"):
            return "<not convertible to a numpy dtype>"
        return str(reader.get_tensor(name))

    if flags.all_tensors or flags.all_tensor_names:
        for name in shapes:
            yield title(name)
            if flags.all_tensors:
                yield values(name)
    elif flags.tensor_name:
        if not reader.has_tensor(flags.tensor_name):
            yield f"Tensor {flags.tensor_name} not found in checkpoint"
            reader.get_tensor(flags.tensor_name)  # raises, with the names that come near
        yield title(flags.tensor_name)
        yield values(flags.tensor_name)
    else:
        yield reader.debug_string().decode(errors="ignore")

    counts = {name: math.prod(shape) for name, shape in shapes.items()}
    exclude = flags.count_exclude_pattern
    if exclude and exclude.pattern:
        excluded = [counts.pop(name) for name in shapes if exclude.search(name)]
        yield (
            f"# Excluding {len(excluded)} tensors ({sum(excluded)} params) "
            f"that match {exclude.pattern} when counting."
        )
    yield f"# Total number of params: {sum(counts.values())}"


def _parser() -> argparse.ArgumentParser:
    import argparse  # the other commands need not wait for it

    def regex(text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except re.error as error:
            raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None

    parser = argparse.ArgumentParser(
        prog="ckpt-inspect",
        description="Print what TensorFlow's inspect_checkpoint prints.",
        epilog="Example: ckpt-inspect --file_name=model.ckpt --tensor_name=dense/bias",
    )
    switch: dict[str, Any] = {"nargs": "?", "const": True, "type": lambda v: v.lower() == "true"}
    parser.add_argument("--file_name", required=True, help="any path to the checkpoint")
    parser.add_argument("--tensor_name", help="print this tensor")
    parser.add_argument("--all_tensors", **switch, help="print every tensor")
    parser.add_argument("--all_tensor_names", **switch, help="print every name, type and shape")
    parser.add_argument("--count_exclude_pattern", type=regex, help="leave these out of the count")
    parser.add_argument(
        "--printoptions",
        nargs="*",
        action="extend",
        default=[],
        type=_print_option,
        metavar="KEY=VALUE",
        help="for numpy.set_printoptions",
    )
    return parser


def _print_option(text: str) -> tuple[str, object]:
    key, _, value = text.partition("=")
    current: Any = dict(np.get_printoptions()).get(key)
    try:
        if current is None:
            raise KeyError(key)
        parsed = _BOOLEANS[value.lower()] if isinstance(current, bool) else type(current)(value)
        with _print_options({key: parsed}):
            return key, parsed
    except (KeyError, TypeError, ValueError):
        raise click.UsageError(
            f"--printoptions: {text!r} is not a NumPy print option such as threshold=100"
        ) from None


def _print_options(options: dict[str, Any]) -> AbstractContextManager[object]:
    return np.printoptions(**options) if options else nullcontext()
