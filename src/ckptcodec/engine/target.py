"""Where a checkpoint is to be written and how. Whatever can be refused is refused here."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

from ckptcodec.core.dtypes import DType
from ckptcodec.discovery import state_file
from ckptcodec.discovery.find import shard_sets
from ckptcodec.engine import guard
from ckptcodec.engine.guard import Overwrite
from ckptcodec.errors import InvalidArgumentError, UnsupportedError, warn
from ckptcodec.formats import registry, shard_names
from ckptcodec.formats.base import Format, FormatWriter, Obstacle, WriteOptions
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.sets import TensorSet

FormatName: TypeAlias = Literal["v3", "v3-stream", "bundle", "safetensors", "npz"]
#: A tool takes a target with one of these for a request to convert to that, and refuses it.
MODEL_SUFFIXES = (".h5", ".hdf5", ".keras", ".pt", ".pth", ".onnx", ".npy", ".gguf", ".tflite")

_KINDS = {
    "a PyTorch file": (
        "pytorch_model*.bin",
        "*_pytorch_model*.bin",
        "adapter_model.bin",
        "*.pt",
        "*.pth",
    ),
    "a SavedModel or a frozen graph": ("*.pb", "*.pbtxt"),
    "a Keras or HDF5 file": ("*.h5", "*.hdf5", "*.keras"),
    "an ONNX model": ("*.onnx",),
    "a TensorFlow Lite model": ("*.tflite",),
    "a GGUF or GGML model": ("*.gguf", "*.ggml", "ggml-*.bin"),
    "a Flax file": ("*.msgpack",),
    "a pickle": ("*.pkl", "*.pickle", "*.joblib"),
    "a Core ML model": ("*.mlmodel", "*.mlpackage"),
    "a PaddlePaddle file": ("*.pdparams",),
    "a MATLAB file": ("*.mat",),
    "a NumPy array": ("*.npy",),
    "an archive": ("*.zip", "*.tar", "*.tar.gz", "*.tgz"),
    "JSON": ("*.json",),
}


@dataclass(frozen=True)
class Target:
    path: StorePath  # of the file, or the prefix of several
    format: Format
    compression: str | None = None
    shards: int = 1
    durable: bool = True
    overwrite: Overwrite = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    #: For a model's file: the file of that model whose other contents it gets.
    template: StorePath | None = None
    #: For a SavedModel that is not there yet: the one whose graph it gets, and its own folder.
    new_saved_model: tuple[StorePath, StorePath] | None = None

    @property
    def writer(self) -> FormatWriter:
        if self.template:
            return self.format.rewriter(self.template)
        assert self.format.writer is not None
        return self.format.writer

    @property
    def options(self) -> WriteOptions:
        return WriteOptions(self.compression, self.metadata)

    @property
    def shard_files(self) -> list[StorePath]:
        return list(map(self.path.with_name, self.writer.shard_files(self.path.name, self.shards)))

    @property
    def index_file(self) -> StorePath | None:
        name = self.path.name
        indexes = (each.index for each in self.format.locate(name) if each.prefix == name)
        return next(map(self.path.with_name, indexes), None)

    @property
    def files(self) -> list[StorePath]:
        return [*self.shard_files, self.index_file] if self.index_file else self.shard_files

    @property
    def scratch_folder(self) -> str | None:
        return self.path.store.scratch_folder(self.path.key)

    def superseded(self) -> list[StorePath]:
        """The files that the save deletes, beside those that it replaces."""
        if self.format.has_index:
            return guard.superseded_data(self.path, self.format, set(self.files))
        return [] if self.template else guard.superseded_shards(self.path, set(self.files))

    def require_replaceable(self) -> None:
        guard.require_replaceable(self.files, self.superseded, self.overwrite)

    def require_source_kept(self, sources: Iterable[StorePath], losses: Sequence[str]) -> None:
        """``sources`` are the files being read, and ``losses`` what the result lacks of them."""
        if sources := list(sources):
            replaced = [*filter(StorePath.is_taken, self.files), *self.superseded()]
            is_kept = self.template is not None
            guard.require_source_kept(
                replaced, sources, losses, self.overwrite, is_model_kept=is_kept
            )

    def with_old_metadata(self) -> Target:
        """For arrays, which cannot carry the metadata of the file that they were loaded from."""
        has_some = self.writer.has_metadata and self.path.is_file()
        return replace(self, metadata=guard.metadata_at(self.path)) if has_some else self

    def with_metadata(self, metadata: Mapping[str, str]) -> Target:
        if metadata and not self.writer.has_metadata:
            holders = (format.name for format, writer in registry.writers() if writer.has_metadata)
            warn(
                f"only {' or '.join(holders)} holds metadata, so this is left out: "
                f"{dict(metadata)!r:.200}"
            )
        return replace(self, metadata=dict(metadata))


def choose_target(
    path: StorePath,
    format: str | None,
    *,
    compression: str | None = None,
    shards: int = 1,
    durable: bool = True,
    overwrite: Overwrite = None,
    default_format: str | None = None,
) -> Target:
    """With no ``format``: the suffix's, or that of the checkpoint there, or ``default_format``."""
    path.store.require_writable()
    shards = operator.index(shards)
    if pattern := shard_names.split_pattern(path.name):  # as an earlier save returned it
        path = path.with_name(pattern[0])
        if shards == 1:
            shards = pattern[1] or 1
    if not 1 <= shards <= shard_names.MAX_SHARDS:
        raise InvalidArgumentError(f"shards must be 1 to {shard_names.MAX_SHARDS}, not {shards}")

    if format is None and not registry.by_suffix(path.name):
        format = old.name if (old := guard.format_at(path)) else default_format
        if old and not compression:
            compression = guard.compression_at(path, old)
        if old and shards == 1:
            shards = _shards_in_state_file(path)
    chosen, writer = choose_format(path.name, format)
    _require_compression(chosen, writer, compression)
    compression = compression or writer.default_compression(path.name)
    prefix = guard.prefix_to_replace(path, chosen)
    target = Target(prefix, chosen, compression, shards, durable, overwrite)
    if not target.path.name:
        raise InvalidArgumentError(f"give the checkpoint a name, not just a folder: {str(path)!r}")
    if shards > 1 and not writer.has_slices:
        raise InvalidArgumentError(f'format "{chosen.name}" is one file, and has no shards')
    target.require_replaceable()
    _warn_of_the_name(target)
    return target


def _shards_in_state_file(prefix: StorePath) -> int:
    """A state file names a set of v3 shards with their number, and would not find another."""
    for set_ in shard_sets(prefix):
        named = state_file.read(prefix.with_name(state_file.NAME)).latest or ""
        if state_file.base_name(named) == set_.path.name:
            return len(set_.files)
    return 1


def choose_format(name: str, format: str | None) -> tuple[Format, FormatWriter]:
    """The one asked for, or else the one that the suffix says, or else the default."""
    if format is None:
        format = (registry.by_suffix(name) or registry.default()).name
    chosen = next((known for known in registry.formats() if known.name == format), None)
    if chosen is None or chosen.writer is None:
        known = ", ".join(f'"{name}"' for name in registry.writable())
        raise InvalidArgumentError(f"cannot write format {format!r}; choose from {known}")
    return chosen, chosen.writer


def expand_shard(path: StorePath, tensors: TensorSet) -> StorePath:
    """The pattern of a set of v3 shards, if ``path`` is one shard and ``tensors`` are the set's.

    Any one shard opens the whole set, so to save what was read there is to replace the set.
    """
    if not (shard := shard_names.split_shard(path.name)):
        return path
    theirs = guard.slices_in(guard.other_shards(path)[0])[1]
    is_source = path.canonical() in (file.canonical() for file in tensors.files[: shard[1]])
    if (is_source and tensors.files[1:]) or (theirs and theirs.keys() <= tensors.keys()):
        return path.with_name(shard_names.pattern(*shard))
    return path


def require_can_hold(format: Format, name: str, dtype: DType) -> None:
    if isinstance(name, str) and not is_utf8(name):
        raise InvalidArgumentError("its name is not valid UTF-8", tensor=name)
    if obstacle := obstacle_to(format, name, dtype):
        message = f'format "{format.name}" cannot hold {obstacle.what}; {obstacle.remedy}'
        raise UnsupportedError(message, tensor=name)


def obstacle_to(format: Format, name: str, dtype: DType) -> Obstacle | None:
    """Why the format can't hold a tensor, if it can't. A model's file holds its own."""
    _require_text(name)
    if format.writer is None:
        return None
    if not is_utf8(name):
        return Obstacle("this name", "rename it")
    if dtype in format.writer.dtypes:
        return format.writer.obstacles_in_names([name]).get(name)
    holders = [f'"{other.name}"' for other, writer in registry.writers() if dtype in writer.dtypes]
    return Obstacle(dtype.name, f"use format={' or '.join(holders)}" if holders else "leave it out")


def obstacles_among(
    format: Format, names: list[str], layouts: list[Layout]
) -> dict[str, tuple[DType, Obstacle]]:
    """By name, the type of each tensor that the format can't hold, and why not."""
    if format.writer is None:
        return {}
    are_plain = (  # asked of all at once, since there may be very many
        "".join(names).isascii()
        and not format.writer.obstacles_in_names(names)
        and {layout.dtype for layout in set(layouts)} <= format.writer.dtypes
    )
    if are_plain:
        return {}
    return {
        name: (layout.dtype, obstacle)
        for name, layout in zip(names, layouts, strict=True)
        if (obstacle := obstacle_to(format, name, layout.dtype))
    }


def require_can_hold_all(format: Format, tensors: TensorSet) -> tuple[list[str], list[Layout]]:
    """Returns the sorted names, and their layouts."""
    names = list(tensors)
    if not {str}.issuperset(map(type, names)):
        for name in names:
            _require_text(name)
    names.sort()
    layouts = tensors.layouts(names)
    for name, (dtype, _) in obstacles_among(format, names, layouts).items():
        require_can_hold(format, name, dtype)
    if format.writer:
        format.writer.require_distinct(tensors)
    return names, layouts


def _require_text(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name must be a str, not {name!r}")


def is_utf8(name: str) -> bool:
    """Bytes that were not UTF-8 live on in a name as lone surrogates."""
    return name.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in name)


def _require_compression(format: Format, writer: FormatWriter, compression: str | None) -> None:
    if compression not in (None, writer.compression):
        known = f'only "{writer.compression}"' if writer.compression else "none"
        message = f'format "{format.name}" has no compression {compression!r}; it has {known}'
        if others := [f.name for f, w in registry.writers() if w.compression == compression]:
            message += f'. For {compression}, choose format "{others[0]}"'
        raise InvalidArgumentError(message)


def _warn_of_the_name(target: Target) -> None:
    path, format = target.path, target.format
    shard = shard_names.split_shard(path.name)
    if shard and shard[1] > 1 and not format.has_index and path.exists():
        prefix = path.with_name(shard[0])
        warn(f"{path} is one shard, and the others stay; to replace all, save to {prefix}")
    by_suffix = registry.by_suffix(path.name)
    if expected := expected_of(path.name):
        warn(
            f'{path} will be a checkpoint in format "{format.name}", and not {expected}, '
            "whatever its name says; most other programs read .safetensors"
        )
    elif by_suffix and by_suffix is not format and not by_suffix.is_tf_format:
        warn(f'{path} will be in format "{format.name}", and not "{by_suffix.name}"')


def expected_of(name: str) -> str | None:
    """What a file of this name would be taken for."""
    name = name.lower()
    matching = (kind for kind, globs in _KINDS.items() if any(fnmatchcase(name, g) for g in globs))
    return next(matching, None)
