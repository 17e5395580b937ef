"""Which files make a bundle, and how its index is known."""

from __future__ import annotations

from functools import cached_property

from ckptcodec.containers.table import Table, has_footer
from ckptcodec.errors import CorruptCheckpointError, ErrorHandler, LimitExceededError
from ckptcodec.formats.base import DebugEntry, FormatWriter, IndexedName
from ckptcodec.formats.bundle import data_files
from ckptcodec.formats.common.table_file import TableFormat
from ckptcodec.formats.contents import Contents
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.stored import StoredTensor

_HEADER_TAGS = (b"\x08", b"\x10", b"\x1a")  # num_shards, endianness, version


class Bundle(TableFormat):
    name = default_target = "bundle"
    has_index = True
    first_value = rb"\x08[\x80-\xff]{0,2}[\x01-\x7f][\x10\x1a]"  # num_shards, and another field

    def guess(self, source: Source) -> bool:
        try:
            first = Table(source, verify=False).find(b"") if has_footer(source) else None
        except (CorruptCheckpointError, LimitExceededError, MemoryError):
            return False
        return first is not None and first.cursor().peek(1) in _HEADER_TAGS

    def locate(self, name: str) -> list[IndexedName]:
        prefixes = [name]
        if name.endswith(data_files.INDEX):
            prefixes.insert(0, name.removesuffix(data_files.INDEX))
        elif (prefix := data_files.prefix_of_data(name)) is not None:
            prefixes.insert(0, prefix)
        return [IndexedName(prefix, prefix + data_files.INDEX) for prefix in prefixes]

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        from ckptcodec.formats.bundle import reader  # other formats need not wait for it

        index = self.open_table(files.open(path), verify=verify, on_error=on_error)
        prefix = path.with_name(data_files.prefix_of_index(path.name))
        return reader.read(index, prefix, files, verify=verify, on_error=on_error)

    @cached_property
    def writer(self) -> FormatWriter:
        from ckptcodec.formats.bundle.writer import BundleWriter

        return BundleWriter()

    def debug_entries(self, tensor: StoredTensor) -> list[DebugEntry]:
        """In place of a partitioned tensor, TensorFlow lists the raw keys of its slices."""
        from ckptcodec.formats.bundle import reader

        return [
            DebugEntry(reader.key_of_slice(tensor, part), part.region.shape)
            for part in tensor.slices
        ]


FORMAT = Bundle()
