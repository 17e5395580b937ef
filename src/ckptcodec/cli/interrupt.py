"""A deadline for Ctrl-C.

KeyboardInterrupt lets a command tidy up, but that can stall: on a server that does not answer, or
behind one long call into C.
"""

from __future__ import annotations

import os
import signal
import threading
import time

STATUS = 130  # as a shell reports SIGINT

_DEADLINE = 1.5  # seconds


def set_deadline() -> None:
    """End this process soon after Ctrl-C, whatever it is doing. Saves are safe against a kill."""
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
