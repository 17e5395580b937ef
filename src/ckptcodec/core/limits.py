"""How much a file may claim. docs/damage.md lists these for users.

Beyond a fixed allowance, the time and memory that a file costs follow its size, not its claims.
"""

from __future__ import annotations

from ckptcodec.errors import LimitExceededError

# TensorFlow's and protobuf's own.
MOST_DIMENSIONS = 254
MOST_ELEMENTS = 2**63 - 1
MOST_RECORD_BYTES = 2**31 - 1

MOST_SLICES = 10_000_000  # in one file; a tensor that is not partitioned is one
SPARE_SLICES = 100_000  # listed beyond those that a file has room for
SPARE_RECORDS = 10_000  # in a stream, beyond those that it lists
MOST_GZIPPED_CONTENTS = 256 << 20
SPARE_BYTES = 64 << 20  # unpacked or read, beyond what a file's contents or size account for
MOST_SHARING = 16  # times that a bundle's tensors may use the bytes of its data


def require_slices(count: int, room: int = MOST_SLICES) -> None:
    """Refuse a list of ``count`` tensors or slices, in a file that could hold ``room``."""
    if count > MOST_SLICES:
        raise LimitExceededError(f"{count} tensors and slices pass the limit of {MOST_SLICES}")
    if count > room + SPARE_SLICES:
        raise LimitExceededError(f"{count} tensors and slices are far more than the file can hold")
