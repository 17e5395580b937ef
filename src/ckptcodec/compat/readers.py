"""Stand-ins for the checkpoint readers in ``tf.train``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ckptcodec.compat.dtypes import DType
from ckptcodec.compat.errors import translating
from ckptcodec.core import dtypes
from ckptcodec.discovery import state_file
from ckptcodec.discovery.resolve import follow_state_file, locate
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import CheckpointNotFoundError, TensorNotFoundError, warn
from ckptcodec.formats.base import DebugEntry
from ckptcodec.proto import CheckpointState, DataType
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.layout import Layout
from ckptcodec.variables.table import Variables


class CheckpointReader:
    """What ``load_checkpoint`` returns. Its files close when it is no longer referenced."""

    def __init__(self, stored: StoredSet | AnyPath) -> None:
        if not isinstance(stored, StoredSet):
            file = _first_file(stored)
            with translating():
                stored = StoredSet(file)
        self._set = stored

    def __reduce__(self) -> tuple[Any, ...]:
        return load_checkpoint, (self._set.reopening_path.address(),)

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return _text(tensor_str) in self._set

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """As in TensorFlow, a scalar comes as a NumPy scalar or ``bytes``, not as an array."""
        try:
            array = self._set.read(_text(tensor_str))
        except Exception as error:
            with translating():  # which would take as long as a small read, were it around that
                if isinstance(error, TensorNotFoundError):
                    raise Variables.of(self._set).not_found(_text(tensor_str)) from None
                raise
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(layout.shape) for name, layout in self._layouts()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: DType(layout.dtype) for name, layout in self._layouts()}

    def debug_string(self) -> bytes:
        """A line for each tensor, sorted."""
        entries = self._set.opened.format.debug_entries
        tensors = map(self._set.stored, self._set)
        lines = [(e.key, _describe(t.dtype, e)) for t in tensors for e in entries(t)]
        return b"".join(key + rest.encode() + b"\n" for key, rest in sorted(lines))

    def _layouts(self) -> Iterator[tuple[str, Layout]]:
        names = list(self._set)
        return zip(names, self._set.layouts(names), strict=True)


def load_checkpoint(ckpt_dir_or_file: AnyPath) -> CheckpointReader:
    """A reader for a checkpoint, or for the latest one in a folder."""
    return CheckpointReader(ckpt_dir_or_file)


def NewCheckpointReader(filepattern: AnyPath) -> CheckpointReader:  # noqa: N802
    """TensorFlow 1's name for ``load_checkpoint``."""
    return load_checkpoint(filepattern)


def list_variables(ckpt_dir_or_file: AnyPath) -> list[tuple[str, list[int]]]:
    """Each tensor's name and shape, sorted by name."""
    return list(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: AnyPath, name: str) -> Any:
    """One tensor, whose name may end in ":0"."""
    file = _first_file(ckpt_dir_or_file)
    with translating():
        recent = _recent_reader(file)
    return recent.get_tensor(name if recent.has_tensor(name) else name.removesuffix(":0"))


def latest_checkpoint(checkpoint_dir: AnyPath, latest_filename: str | None = None) -> str | None:
    """The checkpoint that the folder's state file names; None if there is no state file.

    Where TensorFlow gives up on a stale state file, this looks in the folder, and warns.
    """
    path = resolve(checkpoint_dir) / (latest_filename or state_file.NAME)
    try:
        return str(follow_state_file(path, as_tensorflow=True).path) if path.is_file() else None
    except CheckpointNotFoundError as error:
        warn(str(error))
        return None


def get_checkpoint_state(
    checkpoint_dir: AnyPath, latest_filename: str | None = None
) -> CheckpointState | None:
    """The folder's state file, with its paths made to start at the folder; None if there is none.

    ``model_checkpoint_path`` is what ``latest_checkpoint`` gives, if that finds a checkpoint.
    """
    folder = resolve(checkpoint_dir)
    state = state_file.read(folder / (latest_filename or state_file.NAME))
    if state.latest is None:
        return None
    times = list(state.managed.values())
    return CheckpointState(
        model_checkpoint_path=latest_checkpoint(folder, latest_filename)
        or str(folder / state.latest),
        all_model_checkpoint_paths=[str(folder / name) for name in state.managed],
        all_model_checkpoint_timestamps=times if any(times) else None,
        last_preserved_timestamp=state.last_preserved,
    )


def _first_file(path: AnyPath | None) -> StorePath:
    """A name for the checkpoint that TensorFlow would take ``path`` for, and for no other."""
    if path is None:
        raise TypeError(
            "the path is None, as latest_checkpoint gives for a folder with no state file"
        )
    with translating():
        given = resolve(path)
        with translating(is_of_a_folder=given.is_folder()):
            return locate(given, as_tensorflow=True).files[0]


class _Recent(NamedTuple):
    tensors: StoredSet
    reader: CheckpointReader
    folder_version: object  # which changes if a missing file turns up


_recent: _Recent | None = None


def _recent_reader(file: StorePath) -> CheckpointReader:
    """Scripts call ``load_variable`` for each tensor, so the last table of contents is kept."""
    global _recent
    if not file.store.is_local:
        return CheckpointReader(StoredSet(file))
    file, recent = file.absolute(), _recent
    folder_version = file.parent.stat()
    is_same = recent and (recent.tensors.reopening_path, recent.folder_version) == (
        file,
        folder_version,
    )
    if not (recent and is_same and recent.tensors.opened.files.are_unchanged()):
        # No file is held, or a deleted checkpoint would go on taking up the disk.
        tensors = StoredSet(file, max_held=0)
        _recent = recent = _Recent(tensors, CheckpointReader(tensors), folder_version)
    return recent.reader


def _text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def _describe(dtype: dtypes.DType, entry: DebugEntry) -> str:
    name = "" if dtype.kind == "unknown" else DataType.Name(dtype.number)
    slices = f", {entry.slices} slices" if entry.slices > 1 else ""
    return f" ({name}) [{','.join(map(str, entry.shape))}]{slices}"
