"""What Wine does otherwise than Windows, and that the tests must get round."""

import asyncio
import os
import sys
import threading

IS_IN_USE = sys.platform == "win32" and "WINEPREFIX" in os.environ


def wake_event_loops_in_turn():
    """A thread wakes asyncio's loop by sending it a byte, and takes "would block" to mean that
    bytes are waiting already. Wine says that also while another thread is still in its own send,
    so the loop would sleep for ever with work to do.
    """
    lock, wake = threading.RLock(), asyncio.ProactorEventLoop._write_to_self

    def wake_in_turn(loop):
        with lock:
            wake(loop)

    asyncio.ProactorEventLoop._write_to_self = wake_in_turn
