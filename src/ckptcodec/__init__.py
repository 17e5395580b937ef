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
from ckptcodec.tools.average import average
from ckptcodec.tools.convert import ConvertReport, convert
from ckptcodec.tools.diff import Diff, DiffSummary, TensorDiff, diff
from ckptcodec.tools.salvage import SalvageReport, salvage
from ckptcodec.tools.stats import TensorStats, stats
from ckptcodec.tools.verify import Problem, VerifyReport, verify
from ckptcodec.writer import Writer, save

__version__ = "0.1.0"

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "CheckpointNotFoundError",
    "CheckpointWarning",
    "ConvertReport",
    "CorruptCheckpointError",
    "Diff",
    "DiffSummary",
    "LimitExceededError",
    "Problem",
    "SalvageReport",
    "TensorDiff",
    "TensorInfo",
    "TensorNotFoundError",
    "TensorStats",
    "UnknownFormatError",
    "UnsupportedError",
    "VerifyReport",
    "Writer",
    "average",
    "compat",
    "convert",
    "diff",
    "iter_records",
    "load",
    "open",
    "proto",
    "salvage",
    "save",
    "stats",
    "verify",
    "write_records",
]
