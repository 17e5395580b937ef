"""Read and write TensorFlow checkpoints without TensorFlow.

The names below, ``ckptcodec.compat`` and ``ckptcodec.proto`` are the public interface. Every
other module is internal and may change.
"""

import importlib
from typing import TYPE_CHECKING

from ckptcodec import proto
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

__version__ = "0.1.0"

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "CheckpointNotFoundError",
    "CheckpointWarning",
    "ConvertReport",
    "CorruptCheckpointError",
    "Description",
    "Diff",
    "DiffSummary",
    "ExportReport",
    "History",
    "LimitExceededError",
    "LoadReport",
    "MatchReport",
    "OperationContext",
    "PipelinePerformanceMetrics",
    "Problem",
    "SalvageReport",
    "Snapshot",
    "SnapshotManager",
    "StateSnapshotStats",
    "TensorDiff",
    "TensorHistory",
    "TensorInfo",
    "TensorNotFoundError",
    "TensorPair",
    "TensorStats",
    "TuneReport",
    "UnknownFormatError",
    "UnsupportedError",
    "VerifyReport",
    "Writer",
    "average",
    "compat",
    "convert",
    "describe",
    "diff",
    "export",
    "history",
    "iter_records",
    "load",
    "load_into",
    "match",
    "merge",
    "open",
    "profile",
    "proto",
    "salvage",
    "save",
    "stats",
    "tune",
    "verify",
    "write_records",
]

if TYPE_CHECKING:
    from ckptcodec import compat
    from ckptcodec.checkpoint import Checkpoint, load, open
    from ckptcodec.engine.profile import profile
    from ckptcodec.metrics.records import OperationContext, PipelinePerformanceMetrics
    from ckptcodec.porting.export import export
    from ckptcodec.porting.export_report import ExportReport
    from ckptcodec.porting.load_into import LoadReport, load_into
    from ckptcodec.porting.match import MatchReport, TensorPair, match
    from ckptcodec.records import iter_records, write_records
    from ckptcodec.runs.history import History, TensorHistory, history
    from ckptcodec.runs.manager import SnapshotManager, StateSnapshotStats
    from ckptcodec.runs.manifest import Snapshot
    from ckptcodec.tensors.info import TensorInfo
    from ckptcodec.tools.average import average
    from ckptcodec.tools.convert import ConvertReport, convert
    from ckptcodec.tools.describe import Description, describe
    from ckptcodec.tools.diff import Diff, DiffSummary, TensorDiff, diff
    from ckptcodec.tools.merge import merge
    from ckptcodec.tools.salvage import SalvageReport, salvage
    from ckptcodec.tools.stats import TensorStats, stats
    from ckptcodec.tools.tune import TuneReport, tune
    from ckptcodec.tools.verify import Problem, VerifyReport, verify
    from ckptcodec.writer import Writer, save
else:
    # These are imported on first use, so that a program waits only for what it uses.
    _LATER = {
        "checkpoint": ["Checkpoint", "load", "open"],
        "tensors.info": ["TensorInfo"],
        "engine.profile": ["profile"],
        "metrics.records": ["OperationContext", "PipelinePerformanceMetrics"],
        "porting.export": ["export"],
        "porting.export_report": ["ExportReport"],
        "porting.load_into": ["LoadReport", "load_into"],
        "porting.match": ["MatchReport", "TensorPair", "match"],
        "records": ["iter_records", "write_records"],
        "runs.manager": ["SnapshotManager", "StateSnapshotStats"],
        "runs.manifest": ["Snapshot"],
        "tools.average": ["average"],
        "tools.convert": ["ConvertReport", "convert"],
        "tools.describe": ["Description", "describe"],
        "tools.diff": ["Diff", "DiffSummary", "TensorDiff", "diff"],
        "tools.merge": ["merge"],
        "tools.salvage": ["SalvageReport", "salvage"],
        "tools.stats": ["TensorStats", "stats"],
        "tools.tune": ["TuneReport", "tune"],
        "tools.verify": ["Problem", "VerifyReport", "verify"],
        "runs.history": ["History", "TensorHistory", "history"],
        "writer": ["Writer", "save"],
    }

    def __getattr__(name: str) -> object:
        if name == "compat":
            return importlib.import_module(f"{__name__}.compat")
        for module, names in _LATER.items():
            if name in names:
                found = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals().setdefault(name, found)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
