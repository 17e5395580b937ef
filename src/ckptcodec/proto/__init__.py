"""Protobuf messages of the checkpoint formats, compiled from ``proto/`` by ``make proto``.

Each is imported on first use, as the protobuf runtime takes longer to load than most listings do.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "BundleEntryProto",
    "BundleHeaderProto",
    "CheckpointState",
    "DataType",
    "SavedSlice",
    "SavedSliceMeta",
    "SavedTensorSliceMeta",
    "SavedTensorSlices",
    "TensorProto",
    "TensorShapeProto",
    "TensorSliceProto",
    "TrackableObjectGraph",
    "VersionDef",
]

if TYPE_CHECKING:
    from ckptcodec.proto.bundle_pb2 import BundleEntryProto, BundleHeaderProto
    from ckptcodec.proto.checkpoint_state_pb2 import CheckpointState
    from ckptcodec.proto.object_graph_pb2 import TrackableObjectGraph
    from ckptcodec.proto.saved_slices_pb2 import (
        SavedSlice,
        SavedSliceMeta,
        SavedTensorSliceMeta,
        SavedTensorSlices,
    )
    from ckptcodec.proto.tensor_pb2 import (
        DataType,
        TensorProto,
        TensorShapeProto,
        TensorSliceProto,
        VersionDef,
    )
else:
    _MODULES = ("tensor", "saved_slices", "bundle", "object_graph", "checkpoint_state")

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if found := getattr(importlib.import_module(f"{__name__}.{module}_pb2"), name, None):
                globals()[name] = found
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
