"""The interface of a format. docs/architecture.md says how to add one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Shape
from ckptcodec.errors import ErrorHandler
from ckptcodec.formats import shard_names
from ckptcodec.formats.contents import Contents
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.stored import StoredTensor

if TYPE_CHECKING:
    from ckptcodec.tensors.slices import Piece


class IndexedName(NamedTuple):
    """The names of a checkpoint that has an index and data files."""

    prefix: str
    index: str  # type: ignore[assignment]  # in place of a tuple's method


class DebugEntry(NamedTuple):
    """A line of TensorFlow's ``debug_string``."""

    key: bytes
    shape: Shape
    slices: int = 1


class Format(ABC):
    """Only ``name``, ``detect`` and ``open`` are needed to read a format of one file."""

    name: str
    #: For a format that we do not write: what to call a file of it, after "this is".
    noun = "a file in a format that we do not write"
    #: A target whose name ends in one of these is of this format. Reading never goes by them.
    suffixes: tuple[str, ...] = ()
    has_checksums = False
    #: Whether a checkpoint is an index with data files, and not one file. See ``locate``.
    has_index = False
    #: A folder stands for a checkpoint of another format only if it has none of TensorFlow's.
    is_tf_format = False
    #: Its files often lie beside a checkpoint, so a folder or a glob means one only if none does.
    is_last_resort = False
    tf_can_restore = False
    #: What a checkpoint of this format is converted to, if nothing else says.
    default_target = "v3"

    @abstractmethod
    def detect(self, source: Source) -> bool:
        """Whether the file starts like one of ours, though it be damaged further on.

        This is asked of many files, so it reads little and imports nothing slow. It may raise an
        UnknownFormatError that says what the file is instead.
        """

    def guess(self, source: Source) -> bool:
        """Whether a file that no format has detected is ours, with a damaged or unusual start."""
        return False

    def locate(self, name: str) -> list[IndexedName]:
        """With an index: the checkpoints that ``name`` would be a file or the prefix of.

        This goes by the name alone. The likeliest comes first, and none need exist.
        """
        return []

    def members(self, source: Source) -> dict[str, set[str]]:
        """If a detected file is a list of shards: by each shard's name, the names listed in it."""
        return {}

    def compression_of(self, source: Source) -> str | None:
        """The compression of a detected file, if other programs have to be told of it to read."""
        return None

    def holds_other_files(self, source: Source) -> bool:
        """Whether a detected file is an archive with members that are no tensors."""
        return False

    def graph_in(self, source: Source) -> bytes | None:
        """If a detected file is a graph: its GraphDef, perhaps without the large values."""
        return None

    def saved_at(self, source: Source) -> float | None:
        """When a detected file says that it was saved, in seconds since 1970."""
        return None

    @abstractmethod
    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        """List the tensors of a detected file. It, and any data files, are opened by ``files``.

        Damage that the rest of the file survives goes to ``on_error``, and any other is raised.
        """

    @property
    def writer(self) -> FormatWriter | None:
        return None

    def suffixes_of(self, source: Source) -> tuple[str, ...]:
        """If a detected file is a model whose values we can replace: how such files' names end."""
        return ()

    def rewriter(self, template: StorePath) -> FormatWriter:
        """What writes a copy of such a file with other values."""
        raise NotImplementedError

    def debug_entries(self, tensor: StoredTensor) -> list[DebugEntry]:
        key = tensor.name.encode(errors="backslashreplace")
        return [DebugEntry(key, tensor.shape, len(tensor.slices))]


class WriteOptions(NamedTuple):
    compression: str | None
    metadata: Mapping[str, str]


class Obstacle(NamedTuple):
    """What a format cannot hold, and what to do about that."""

    what: str
    remedy: str


class FormatWriter(ABC):
    dtypes: frozenset[DType]
    #: The one kind that it knows.
    compression: str | None = None
    #: Whether it can store a tensor as slices, and a checkpoint as shards.
    has_slices = False
    has_metadata = False

    def default_compression(self, name: str) -> str | None:
        return None

    def can_slice(self, dtype: DType) -> bool:
        """Whether a tensor of this type may be stored as several slices."""
        return self.has_slices

    def obstacles_in_names(self, names: list[str]) -> dict[str, Obstacle]:
        """Why it cannot hold some of them. It is asked of all at once, as there may be many."""
        return {}

    def require_distinct(self, names: Collection[str]) -> None:
        """Refuse names that differ, but that the format's own reader can't tell apart."""
        return

    def shard_files(self, prefix: str, shards: int) -> tuple[str, ...]:
        return shard_names.shards(prefix, shards) if shards > 1 else (prefix,)

    def split(self, pieces: list[Piece]) -> list[Piece]:
        """The same values, in slices that are small enough for the format."""
        return pieces

    def arrange(self, pieces: list[Piece]) -> list[Piece]:
        """A shard's pieces, given by name, in the order of writing. With an index, that stays."""
        return pieces

    @abstractmethod
    def write_shard(
        self, sink: Sink, number: int, pieces: Sequence[Piece], options: WriteOptions
    ) -> list[bytes]:
        """Returns what the index needs of each tensor or slice."""

    def write_index(
        self,
        sink: Sink,
        shards: Sequence[Sequence[Piece]],
        entries: list[bytes],
        options: WriteOptions,
    ) -> None:
        """Called only if the format has an index."""
        raise NotImplementedError
