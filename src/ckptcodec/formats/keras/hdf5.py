"""Reading an HDF5 file's structure through h5py, in a process of its own.

On a damaged file the HDF5 library may crash, or loop for ever with the GIL held. So it runs in
``hdf5_helper``, which has a time limit and can be killed. An idle helper is kept for the next file.
"""

from __future__ import annotations

import atexit
import importlib.util
import math
import os
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from ckptcodec.core import parallel
from ckptcodec.errors import CorruptCheckpointError, UnavailableError
from ckptcodec.formats.keras import hdf5_helper
from ckptcodec.storage.source import Source

#: Seconds of processor time that HDF5 may spend on one object, or on one read of values.
TIME_LIMIT = 5.0
_ELAPSED_FACTOR = 4  # where only elapsed time can be limited, which other work lengthens

# By process, since a forked child must not use its parent's.
_idle: defaultdict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)


def ask(
    source: Source, job: str, **details: Any
) -> Generator[tuple[dict[str, Any], bytes], None, None]:
    """The helper's results for a job on ``source``. Its docstring lists them."""
    helper = _take_helper()
    assert helper.stdin
    assert helper.stdout
    seconds = TIME_LIMIT * (1 + details.get("nbytes", 0) // (32 << 20))
    has_answered, watchdog = False, _Watchdog(helper)
    try:
        request = {"job": job, "size": source.size, "seconds": seconds, **details}
        hdf5_helper.send(helper.stdin, request)
        while "end" not in (reply := hdf5_helper.receive(helper.stdout))[0]:
            watchdog.allow(math.inf)  # neither a slow server nor the caller's work counts
            parallel.stop_if_interrupted()
            has_answered = True
            if span := reply[0].get("read"):
                hdf5_helper.send(helper.stdin, {}, source.read(*span))
            else:
                yield reply
            watchdog.allow(_ELAPSED_FACTOR * seconds)
    except BaseException as failure:
        _stop(helper)
        if not isinstance(failure, EOFError | BrokenPipeError):
            raise
        if not has_answered:
            raise UnavailableError(
                "the process that runs h5py did not start",
                advice=f"see whether `{sys.executable} -c 'import h5py'` works",
            ) from None
        raise CorruptCheckpointError(
            "the file is damaged: the HDF5 library crashed or hung on it", file=source.name
        ) from None
    finally:
        watchdog.stop()
    _idle[os.getpid()].append(helper)


class _Watchdog:
    """Kills a helper that is silent for too long, on Windows. Elsewhere a helper ends itself.

    There a process cannot be trusted to do so: its exit may wait for a lock that HDF5 holds.
    """

    def __init__(self, helper: subprocess.Popen[bytes]) -> None:
        self._helper, self._deadline, self._is_stopped = helper, math.inf, threading.Event()
        if sys.platform == "win32":
            threading.Thread(target=self._watch, daemon=True).start()

    def allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def stop(self) -> None:
        self._is_stopped.set()

    def _watch(self) -> None:
        while not self._is_stopped.wait(0.1):
            if time.monotonic() > self._deadline:
                self._helper.kill()


def fault(text: str) -> CorruptCheckpointError:
    """Our error for what h5py has said."""
    if "truncated file" in text:
        advice = "copy or download it again"  # HDF5 opens no part of such a file
        return CorruptCheckpointError("the file is truncated", kind="truncated", advice=advice)
    return CorruptCheckpointError(f"the file is damaged ({text})")


def _take_helper() -> subprocess.Popen[bytes]:
    if not importlib.util.find_spec("h5py"):
        raise ImportError("h5py")
    with suppress(IndexError):
        while (helper := _idle[os.getpid()].pop()).poll() is not None:
            _stop(helper)
        return helper
    search_path = os.pathsep.join(filter(None, map(str, sys.path)))
    return subprocess.Popen(
        [sys.executable, "-P", hdf5_helper.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
    )


def _stop(helper: subprocess.Popen[bytes]) -> None:
    helper.kill()
    with suppress(OSError), helper:  # which closes the pipes, and waits
        pass


@atexit.register
def _stop_idle_helpers() -> None:
    for helper in _idle.pop(os.getpid(), ()):
        _stop(helper)
