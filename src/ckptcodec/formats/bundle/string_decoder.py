"""Decoding a bundle's strings without holding them. ``common/strings.py`` draws the layout."""

from __future__ import annotations

from ckptcodec.core import dtypes, parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.formats.common import strings
from ckptcodec.storage.cursor import Checksum, Cursor
from ckptcodec.storage.source import Source, written_to
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.varint_decoder import VarintDecoder
from ckptcodec.wire import crc, pieces, varint

_AT_A_TIME = 1 << 16


class StringDecoder(Decoder):
    """The lengths are read twice: first to find where the bytes start, and then beside those."""

    def __init__(
        self,
        source: Source,
        place: range,
        count: int,
        order: strings.ByteOrder,
        expected: int | None,
    ) -> None:
        scan = _Lengths(source, place, count, order)
        total = scan.skip(count)
        if scan.position + strings.CHECKSUM_SIZE + total != place.stop:
            raise strings.do_not_add_up()
        self._lengths, self._lengths_crc = _Lengths(source, place, count, order), scan.crc

        checksum = None
        if expected is not None:
            checksum = Checksum(scan.position, place.stop, expected, initial=scan.crc)
        self._cursor = Cursor(source, place.stop - total, total, checksum)

    def read_into(self, out: Array, threads: int = 1) -> None:
        for first in range(0, out.size, _AT_A_TIME):
            part = out[first : first + _AT_A_TIME]
            lengths = self._lengths.read(part.size)
            if lengths.sum() > self._cursor.remaining:
                raise written_to(self._cursor.source.name)
            data = self._cursor.read(int(lengths.sum()))
            part[:] = pieces.cut(data, pieces.starts_of(lengths), lengths)

    def skip(self, count: int) -> None:
        self._cursor.skip(self._lengths.skip(count))

    def check(self, count: int, threads: int) -> None:
        self._cursor.check(self._lengths.skip(count), threads)

    def finish(self) -> None:
        self._lengths.skip(self._lengths.left)
        if self._lengths.crc != self._lengths_crc:
            raise written_to(self._cursor.source.name)
        self._cursor.finish()


class _Lengths:
    def __init__(self, source: Source, place: range, count: int, order: strings.ByteOrder) -> None:
        if count > len(place):
            raise strings.do_not_add_up()
        cursor = Cursor(source, place.start, min(len(place), count * varint.MAX_SIZE), None)
        self._decoder = VarintDecoder(cursor, dtypes.BY_NAME["uint64"], count)
        self._longest, self._order = len(place), order
        self.left, self.crc = count, 0

    @property
    def position(self) -> int:
        return self._decoder.position

    def read(self, count: int) -> Array:
        parallel.stop_if_interrupted()
        lengths = np.empty(count, np.uint64)
        try:
            self._decoder.read_into(lengths)
        except CorruptCheckpointError:
            raise strings.do_not_add_up() from None
        if lengths.max() > self._longest:
            raise strings.do_not_add_up()
        self.left -= count
        self.crc = crc.extend(strings.as_summed(lengths, self._order), self.crc)
        return lengths.view(np.int64)

    def skip(self, count: int) -> int:
        """Returns their sum."""
        steps = (min(_AT_A_TIME, count - done) for done in range(0, count, _AT_A_TIME))
        return sum(int(self.read(step).sum()) for step in steps)
