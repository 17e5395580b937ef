"""The ``ckpt-inspect`` command: one module for each subcommand, parsing and printing only."""

from __future__ import annotations

import contextlib
import errno
import glob
import importlib
import io
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NoReturn

import click

from ckptcodec import __version__
from ckptcodec.cli import inspect_checkpoint, options, output, profiling
from ckptcodec.cli.output import note
from ckptcodec.errors import CheckpointError, CheckpointWarning, RefusalError
from ckptcodec.storage.address import secrets_in
from ckptcodec.wire import native

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_FAILED = 2
_PIPE_CLOSED = 141  # as a shell reports SIGPIPE
_COMPLETION = "_CKPT_INSPECT_COMPLETE"  # the variable by which a shell asks, as Click names it
_HELP = ["-h", "--help"]
_BY_JOB = {
    "Look inside": ("ls", "describe", "show", "stats"),
    "Learn why it won't load": ("verify", "salvage", "records"),
    "Compare": ("diff", "match"),
    "Move the weights": ("export", "convert", "merge"),
    "Follow a training run": ("history", "snapshots", "average"),
    "Read faster": ("tune",),
}
_COMMANDS = [name for names in _BY_JOB.values() for name in names]
STATUS = 130  # as a shell reports SIGINT

_DEADLINE = 1.5  # seconds


class _Commands(click.Group):
    """Imports only the command that is run, so that ``ls`` does not wait for the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in _COMMANDS else None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """What is no command is a path to list."""
        return super().shell_complete(ctx, incomplete) or options.files(
            ctx, self.params[0], incomplete
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for job, names in _BY_JOB.items():
            summaries = (_command(name).get_short_help_str(sys.maxsize) for name in names)
            with formatter.section(job):
                formatter.write_dl(
                    list(zip((n.ljust(width) for n in names), summaries, strict=True))
                )


@cache
def _command(name: str) -> click.Command:
    command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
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


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Run the command, and exit with its status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name may be beyond the terminal's encoding
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", CheckpointWarning)
        warnings.showwarning = lambda message, *args, **kwargs: note(f"warning: {message}")
        sys.exit(_run(list(sys.argv[1:] if argv is None else argv)))


def _run(args: list[str]) -> int:
    output.SECRETS[:] = sorted(_secrets_among(args), key=len, reverse=True)
    try:
        try:
            _dispatch(args)
        except click.exceptions.Exit as done:  # after --help, or when a check found something
            return done.exit_code
        finally:
            sys.stdout.flush()
    except click.ClickException as error:
        with contextlib.redirect_stderr(usage := io.StringIO()):
            error.show()
        for line in usage.getvalue().splitlines():
            note(line)
    except KeyboardInterrupt:
        return STATUS
    except RefusalError as error:
        for line in f"error: {error}".split("\n"):
            note(line)
    except CheckpointError as error:
        note(f"error: {error}")
    except OSError as error:
        if _is_closed_pipe(error):
            # Python flushes once more as it exits, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _PIPE_CLOSED
        place = f"{error.filename}: " if error.filename else ""
        note(f"error: {place}{error.strerror or error}")
    except MemoryError:
        note("error: out of memory")
    else:
        return 0
    return _FAILED


def _secrets_among(args: list[str]) -> Iterator[str]:
    """In URLs, and in what is meant as a storage option, though its flag be mistyped."""
    for before, arg in zip(["", *args], args, strict=False):
        yield from secrets_in(arg)
        if before.startswith("--stor") or arg.startswith("--stor"):
            value = arg.split("=", 1 + arg.startswith("--"))[1 + arg.startswith("--") :]
            yield from (f"={each}" for each in value if each)


def _is_closed_pipe(error: OSError) -> bool:
    if sys.platform == "win32" and error.errno == errno.EINVAL:  # as its C library calls that
        return error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError)


def _dispatch(args: list[str]) -> None:
    if instruction := os.environ.get(_COMPLETION):
        from click.shell_completion import shell_complete

        status = shell_complete(commands, {}, "ckpt-inspect", _COMPLETION, instruction)
        raise click.exceptions.Exit(status)
    at = 0  # the options that every command takes may come before it
    while args[at:] and args[at].partition("=")[0] in ("--json", "--profile", "--trace"):
        at += 2 if args[at] == "--trace" else 1
    if args[at:] and args[at] in _COMMANDS:
        args = [args[at], *args[:at], *args[at + 1 :]]
    if not args:
        args = ["--help"]
    elif args[0] not in _COMMANDS:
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


def set_deadline() -> None:
    """End this process soon after Ctrl-C, whatever it is doing. Saves are safe against a kill.

    KeyboardInterrupt lets a command tidy up, but that can stall: on a server that does not answer,
    or behind one long call into C.
    """
    if os.name != "posix":
        return
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)  # is written to at once, though the main thread be busy

    def watch() -> None:
        while os.read(signals, 1)[0] != signal.SIGINT:
            pass
        time.sleep(_DEADLINE)
        os._exit(STATUS)

    threading.Thread(target=watch, daemon=True).start()
