"""``ckpt-inspect --file_name=...``: the flags and the output of TensorFlow's inspect_checkpoint.

Its flags take optional and repeated values in argparse's way, so argparse reads them.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ckptcodec.cli import output
from ckptcodec.core.lazy_numpy import np

if TYPE_CHECKING:
    import argparse

_FLAG = re.compile(r"--(file|tensor_|all_|count_|printoptions)")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def is_meant(args: Sequence[str]) -> bool:
    return any(_FLAG.match(arg) for arg in args)


def run(args: Sequence[str]) -> None:
    from ckptcodec.compat import inspect_checkpoint, readers  # no other command waits for them

    flags = _parser().parse_args(args)
    report = inspect_checkpoint.report(
        readers.load_checkpoint(flags.file_name),
        flags.tensor_name,
        all_tensors=flags.all_tensors,
        all_tensor_names=flags.all_tensor_names,
        exclude=flags.count_exclude_pattern,
    )
    with _print_options(dict(flags.printoptions)):
        for text in report:
            # Scripts get TensorFlow's very bytes, but a terminal must not obey a tensor's name.
            if sys.stdout.isatty():
                text = "\n".join(map(output.printable, text.split("\n")))
            print(text)


def _parser() -> argparse.ArgumentParser:
    import argparse  # the other commands need not wait for it

    def regex(text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except re.error as error:
            raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise click.UsageError(message)  # so that it is printed as our other errors are

    parser = Parser(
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
