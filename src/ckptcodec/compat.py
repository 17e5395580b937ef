"""Stand-ins for the checkpoint readers in ``tf.train``.

``from ckptcodec import compat as tf`` is enough for a script that calls
``tf.train.list_variables`` and the like. They take every path that ``ckptcodec.open`` takes,
and raise ckptcodec's errors.
"""

from __future__ import annotations

import os
from types import SimpleNamespace
from typing import Any, ClassVar

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import np
from ckptcodec.core.regions import Shape
from ckptcodec.discovery import state_file
from ckptcodec.discovery.resolve import follow_state_file, locate
from ckptcodec.errors import CheckpointNotFoundError, warn
from ckptcodec.formats.bundle.index import name_of
from ckptcodec.proto import DataType
from ckptcodec.storage.address import parse
from ckptcodec.storage.files import is_file, visiting
from ckptcodec.storage.paths import AnyPath, absolute, display_name, portable
from ckptcodec.storage.source import identity
from ckptcodec.tensors.stored import StoredTensor
from ckptcodec.wire import slice_keys

__all__ = [
    "NewCheckpointReader",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "train",
]


class DType:
    """What scripts use of ``tf.DType``. It equals its name, NumPy's type and TensorFlow's."""

    def __init__(self, dtype: dtypes.DType) -> None:
        self._dtype = dtype
        self.name = dtype.name
        self.as_datatype_enum = dtype.number
        self.size = dtype.itemsize
        self.is_bool = dtype.kind == "bool"
        self.is_complex = dtype.kind == "complex"
        self.is_floating = dtype.kind == "float"
        self.is_quantized = dtype.is_quantized
        self.is_integer = dtype.kind in ("int", "uint") and not dtype.is_quantized
        self.is_unsigned = dtype.kind == "uint" and not dtype.is_quantized

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def as_numpy_dtype(self) -> Any:
        if self.is_quantized:
            return np.dtype([(self.name, self._dtype.numpy)])
        return object if self._dtype.kind == "bytes" else self._dtype.numpy.type

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | str):
            return other in (self.as_datatype_enum, self.name)
        if isinstance(other, type | np.dtype):
            return bool(np.dtype(other) == np.dtype(self.as_numpy_dtype))
        return getattr(other, "as_datatype_enum", None) == self.as_datatype_enum

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


class CheckpointReader:
    """What ``load_checkpoint`` returns. Its files close when it is no longer referenced."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._tensors = {name: checkpoint._stored(name) for name in checkpoint}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return _text(tensor_str) in self._tensors

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """As in TensorFlow, a scalar comes as a NumPy scalar or ``bytes``, not as an array."""
        array = self._checkpoint[_text(tensor_str)]
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(tensor.shape) for name, tensor in self._tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: DType(tensor.dtype) for name, tensor in self._tensors.items()}

    def debug_string(self) -> bytes:
        """A line for each tensor, sorted."""
        describe = _bundle_lines if self._checkpoint.format == "bundle" else _v3_lines
        lines = sorted(line for tensor in self._tensors.values() for line in describe(tensor))
        return b"".join(key + rest.encode() + b"\n" for key, rest in lines)


class _Recent(Checkpoint):
    """Scripts call ``load_variable`` for each tensor, so its last table of contents is kept."""

    _max_held = 0  # or a deleted checkpoint would go on taking up the disk
    _last: ClassVar[tuple[CheckpointReader, object] | None] = None

    @classmethod
    def reader(cls, given: AnyPath) -> CheckpointReader:
        if parse(given):
            return CheckpointReader(cls(given))
        path = absolute(given)
        if last := cls._last:
            files = last[0]._checkpoint.files
            if files[0] == path and last[1] == _state(files):
                return last[0]
        before = _state((path,))
        reader = CheckpointReader(cls(path))
        state = _state(reader._checkpoint.files)
        cls._last = (reader, state) if _state((path,)) == before else None  # no save came between
        return reader


def load_checkpoint(ckpt_dir_or_file: AnyPath) -> CheckpointReader:
    """A reader for a checkpoint, or for the latest one in a folder."""
    return CheckpointReader(Checkpoint(_first_file(ckpt_dir_or_file)))


def NewCheckpointReader(filepattern: AnyPath) -> CheckpointReader:  # noqa: N802
    """TensorFlow 1's name for ``load_checkpoint``."""
    return load_checkpoint(filepattern)


def list_variables(ckpt_dir_or_file: AnyPath) -> list[tuple[str, list[int]]]:
    """Each tensor's name and shape, sorted by name."""
    return list(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: AnyPath, name: str) -> Any:
    """One tensor, whose name may end in ":0"."""
    return _Recent.reader(_first_file(ckpt_dir_or_file)).get_tensor(name.removesuffix(":0"))


def latest_checkpoint(checkpoint_dir: AnyPath, latest_filename: str | None = None) -> str | None:
    """The checkpoint that the folder's state file names; None if there is no state file.

    Where TensorFlow gives up on a stale state file, this looks in the folder, and warns.
    """
    path = os.path.join(display_name(checkpoint_dir), latest_filename or state_file.NAME)
    try:
        with visiting(checkpoint_dir):
            return follow_state_file(path).path if is_file(path) else None
    except CheckpointNotFoundError as error:
        warn(str(error))
        return None


#: So that this module can stand where a script has ``tf``.
train = SimpleNamespace(
    NewCheckpointReader=NewCheckpointReader,
    latest_checkpoint=latest_checkpoint,
    list_variables=list_variables,
    load_checkpoint=load_checkpoint,
    load_variable=load_variable,
)


def _first_file(path: AnyPath | None) -> AnyPath:
    """A name for the checkpoint that TensorFlow would take ``path`` for, and for no other."""
    if path is None:
        raise TypeError(
            "the path is None, as latest_checkpoint gives for a folder with no state file"
        )
    with visiting(path):
        file = locate(path, as_tensorflow=True).files[0]
    return portable(path, file) if parse(path) else file


def _state(files: tuple[str, ...]) -> object:
    """Changes with the files, and with their folder, where a missing one may turn up."""
    paths = (os.path.dirname(files[0]), *files)
    return [identity(os.stat(path)) for path in paths if os.path.exists(path)]


def _text(name: str | bytes) -> str:
    return name_of(name) if isinstance(name, bytes) else name


def _v3_lines(tensor: StoredTensor) -> list[tuple[bytes, str]]:
    count = f", {len(tensor.slices)} slices" if len(tensor.slices) > 1 else ""
    return [
        (
            tensor.name.encode(errors="backslashreplace"),
            _describe(tensor.dtype, tensor.shape) + count,
        )
    ]


def _bundle_lines(tensor: StoredTensor) -> list[tuple[bytes, str]]:
    """In place of a partitioned tensor, TensorFlow lists the raw keys of its slices."""
    name = tensor.name.encode(errors="surrogateescape")
    return [
        (
            name if part.region.shape == tensor.shape else slice_keys.encode(name, part.extents),
            _describe(tensor.dtype, part.region.shape),
        )
        for part in tensor.slices
    ]


def _describe(dtype: dtypes.DType, shape: Shape) -> str:
    name = "" if dtype.kind == "unknown" else DataType.Name(dtype.number)
    return f" ({name}) [{','.join(map(str, shape))}]"
