"""Protobuf messages of the checkpoint formats, compiled from ``proto/`` by ``make proto``."""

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
