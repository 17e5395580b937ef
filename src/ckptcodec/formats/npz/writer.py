"""Writing an .npz as numpy.savez does, but with no time of day, so that the bytes repeat."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from ckptcodec.containers.record import Value
from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.core.lazy_numpy import np
from ckptcodec.errors import UnsupportedError
from ckptcodec.formats.base import FormatWriter, Obstacle, WriteOptions
from ckptcodec.formats.npz import MEMBER_SUFFIX
from ckptcodec.storage.as_file import SinkFile
from ckptcodec.storage.sink import Sink
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.slices import Piece, SmallTensors

_MAX_NAME = 65_000  # bytes in a zip archive's names
_LEADS_OUT = re.compile(r"^[/\\]|^[A-Za-z]:|(?:^|[/\\])\.\.[/\\]")  # a root, a drive or a parent


class NpzWriter(FormatWriter):
    # NumPy would pickle strings, or drop their trailing NULs, and forget what ml_dtypes' are.
    dtypes = frozenset(t for t in BY_NAME.values() if t.module == "numpy" and t.itemsize)

    def obstacles_in_names(self, names: list[str]) -> dict[str, Obstacle]:
        return {name: found for name in names if (found := self._obstacle_in(name))}

    @staticmethod
    def _obstacle_in(name: str) -> Obstacle | None:
        if _LEADS_OUT.search(name):
            return Obstacle("a name that unzip would follow out of the archive", "rename it")
        is_unfit = "\0" in name or len(name.encode()) > _MAX_NAME
        return Obstacle("this name", "rename it") if is_unfit else None

    def require_distinct(self, names: Collection[str]) -> None:
        """numpy.load first takes a name for a member's, so for "a.npy" it gives "a"."""
        for name in names:
            if (member := name + MEMBER_SUFFIX) in names:
                raise UnsupportedError(
                    f"NumPy would take {member!r} for {name!r} in one .npz; rename one of them"
                )

    def write_shard(
        self, sink: Sink, number: int, pieces: Sequence[Piece], options: WriteOptions
    ) -> list[bytes]:
        import zipfile  # slow to import

        with zipfile.ZipFile(SinkFile(sink), "w") as archive:
            for piece in pieces:
                images = (
                    piece.read().images()
                    if isinstance(piece, SmallTensors)
                    else [piece.values.raw()]
                )
                for name, layout, image in zip(piece.names, piece.layouts, images, strict=True):
                    info = zipfile.ZipInfo(name + MEMBER_SUFFIX)
                    with archive.open(info, "w", force_zip64=True) as member:
                        for chunk in Value.of(image).framed(_header(layout)).chunks():
                            member.write(chunk)
        return []


@lru_cache(maxsize=256)
def _header(layout: Layout) -> bytes:
    header = {"descr": layout.dtype.numpy.str, "fortran_order": False, "shape": layout.shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()
