"""How much a file may claim. docs/limits.md lists these for users.

Beyond a fixed allowance, the time and memory that a file costs follow its size, not its claims.
"""

from __future__ import annotations

from ckptcodec.errors import LimitExceededError

# TensorFlow's and protobuf's own.
MAX_DIMENSIONS = 254
MAX_ELEMENTS = 2**63 - 1
MAX_RECORD_BYTES = 2**31 - 1

MAX_SLICES = 10_000_000  # in one file; a tensor that is not partitioned is one
SPARE_SLICES = 100_000  # listed beyond those that a file has room for
SPARE_RECORDS = 10_000  # in a stream, beyond those that it lists
MAX_GZIPPED_CONTENTS = 256 << 20
SPARE_BYTES = 64 << 20  # unpacked or read, beyond what a file's contents or size account for
MAX_IMPLIED_BYTES = 256 << 20  # of values that a file repeats or leaves out, beyond its own size
BEST_DEFLATE_RATIO = 1032
MAX_CALL_DEPTH = 64  # of a graph's functions and loops, one within another
SPARE_NODES = 100_000  # that inlining may make, beyond MAX_INLINING for each node of the file
MAX_INLINING = 10
MAX_SHARING = 16  # times that a bundle's tensors may use the bytes of its data


def require_slices(count: int, capacity: int = MAX_SLICES) -> None:
    """Refuse a list of ``count`` tensors or slices, in a file that could hold ``capacity``."""
    if count > MAX_SLICES:
        raise LimitExceededError(f"{count} tensors and slices pass the limit of {MAX_SLICES}")
    if count > capacity + SPARE_SLICES:
        raise LimitExceededError(f"{count} tensors and slices are far more than the file can hold")


class ImpliedBytes:
    """Counts the values that one file only implies, as a constant of a million zeros does."""

    def __init__(self, file_size: int) -> None:
        self._left = MAX_IMPLIED_BYTES + file_size

    def excess(self, nbytes: int) -> LimitExceededError | None:
        """What to raise if the tensor is read. It can be listed all the same."""
        if nbytes > self._left:
            return LimitExceededError(
                f"it claims {nbytes} bytes that are not stored, which is too many"
            )
        self._left -= max(0, nbytes)
        return None
