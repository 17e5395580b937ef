"""The ``ckpt-inspect`` command: one module for each subcommand, parsing and printing only."""

from __future__ import annotations

import errno
import io
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import NoReturn

from ckptcodec.cli import names, output
from ckptcodec.cli.output import note
from ckptcodec.errors import CheckpointError, CheckpointWarning, RefusalError
from ckptcodec.storage.address import secrets_in
from ckptcodec.storage.paths import resolve

_PIPE_CLOSED = 141  # as a shell reports SIGPIPE

STATUS = 130  # as a shell reports SIGINT

_DEADLINE = 1.5  # seconds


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
            return _dispatch(args)
        finally:
            sys.stdout.flush()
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
    return output.FAILED


def _dispatch(args: list[str]) -> int:
    """Importing Click takes a fifth of the time of ``ls PATH``, which has nothing to parse."""
    is_of_ls = args[:-1] == ["ls"] or (len(args) == 1 and args[0] not in names.ALL)
    if is_of_ls and not args[-1].startswith("-") and names.COMPLETION not in os.environ:
        from ckptcodec.cli.tensor_list import print_tensors

        print_tensors(resolve(args[-1]))
        return 0
    from ckptcodec.cli import parsing

    return parsing.run(args)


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
