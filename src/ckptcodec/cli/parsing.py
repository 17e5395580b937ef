"""Choosing the subcommand that the arguments mean, and running it through Click."""

from __future__ import annotations

import contextlib
import glob
import importlib
import io
import os
import sys
from functools import cache
from typing import TYPE_CHECKING

import click

from ckptcodec import __version__
from ckptcodec.cli import inspect_checkpoint, options, output, profiling
from ckptcodec.cli.names import ALL, BY_JOB, COMPLETION
from ckptcodec.wire import native

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_HELP = ["-h", "--help"]


class _Commands(click.Group):
    """Imports only the command that is run, so that ``ls`` does not wait for the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(ALL)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in ALL else None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """What is no command is a path to list."""
        return super().shell_complete(ctx, incomplete) or options.files(
            ctx, self.params[0], incomplete
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, ALL))
        for job, names in BY_JOB.items():
            summaries = (_command(name).get_short_help_str(sys.maxsize) for name in names)
            with formatter.section(job):
                formatter.write_dl(
                    list(zip((n.ljust(width) for n in names), summaries, strict=True))
                )


@cache
def _command(name: str) -> click.Command:
    command = getattr(importlib.import_module(f"{__package__}.{name}"), name)
    return profiling.add_options(options.storage(command))


@click.group(cls=_Commands, context_settings={"help_option_names": _HELP})
@click.version_option(
    __version__,
    prog_name="ckpt-inspect",
    message=f"%(prog)s, version %(version)s ({native.describe()})",
)
def commands() -> None:
    """Look inside TensorFlow checkpoints, without TensorFlow.

    PATH is a checkpoint's prefix, any of its files, a training folder, a SavedModel, an archive
    or a URL. With no command, it is listed. The flags of TensorFlow's inspect_checkpoint work
    too, and give its output.

    \b
    Examples:
      ckpt-inspect runs/bert/
      ckpt-inspect show model.ckpt dense/kernel '[:3, 5]'
      ckpt-inspect --file_name=model.ckpt --all_tensor_names
    """


def run(args: list[str]) -> int:
    """Returns the exit status."""
    try:
        _dispatch(args)
    except click.exceptions.Exit as done:  # after --help, or when a check found something
        return done.exit_code
    except click.ClickException as error:
        sys.stdout.flush()
        with contextlib.redirect_stderr(usage := io.StringIO()):
            error.show()
        for line in usage.getvalue().splitlines():
            output.note(line)
        return output.FAILED
    return 0


def _dispatch(args: list[str]) -> None:
    if instruction := os.environ.get(COMPLETION):
        from click.shell_completion import shell_complete

        status = shell_complete(commands, {}, "ckpt-inspect", COMPLETION, instruction)
        raise click.exceptions.Exit(status)
    at = 0  # the options that every command takes may come before it
    while args[at:] and args[at].partition("=")[0] in ("--json", "--profile", "--trace"):
        at += 2 if args[at] == "--trace" else 1
    if args[at:] and args[at] in ALL:
        args = [args[at], *args[:at], *args[at + 1 :]]
    if not args:
        args = ["--help"]
    elif args[0] not in ALL:
        if inspect_checkpoint.is_meant(args):
            inspect_checkpoint.run(args)
            return
        if args[0] not in (*_HELP, "--version") and not _is_mistyped_command(args):
            args = ["ls", *args]
    with commands.make_context("ckpt-inspect", args) as context:
        commands.invoke(context)


def _is_mistyped_command(args: list[str]) -> bool:
    """A plain word that is no path or prefix, followed by something that is not an option."""
    word, *rest = args
    return (
        word.isalpha()
        and not (os.path.exists(word) or glob.glob(f"{word}[.-]*"))
        and any(arg[:1] != "-" for arg in rest[:1])
    )
