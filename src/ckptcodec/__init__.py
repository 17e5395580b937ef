"""Read and write TensorFlow checkpoints without TensorFlow.

The names below, ``ckptcodec.compat`` and ``ckptcodec.proto`` are the public interface. Every
other module is internal and may change.
"""

from ckptcodec import compat, proto
from ckptcodec.checkpoint import Checkpoint, TensorInfo, load, open
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    CheckpointWarning,
    CorruptCheckpointError,
    LimitExceededError,
    TensorNotFoundError,
    UnknownFormatError,
    UnsupportedError,
)
from ckptcodec.records import iter_records, write_records
from ckptcodec.tools.salvage import SalvageReport, salvage
from ckptcodec.tools.verify import Problem, VerifyReport, verify
from ckptcodec.writer import Writer, save

__version__ = "0.1.0"

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "CheckpointNotFoundError",
    "CheckpointWarning",
    "CorruptCheckpointError",
    "LimitExceededError",
    "Problem",
    "SalvageReport",
    "TensorInfo",
    "TensorNotFoundError",
    "UnknownFormatError",
    "UnsupportedError",
    "VerifyReport",
    "Writer",
    "compat",
    "iter_records",
    "load",
    "open",
    "proto",
    "salvage",
    "save",
    "verify",
    "write_records",
]
