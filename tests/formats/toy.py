"""Two read-only formats, made as docs/architecture.md says. Their tensors are float32 vectors.

    toy:    TOY! | size of the list (u32) | list | values
    pair:   PREFIX.list has PAIR | list, and PREFIX.values the values

The list is JSON: {name: [offset, count, masked CRC]}.
"""

import json
from pathlib import Path

from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.core.regions import Region
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.formats.base import Format, IndexedName
from ckptcodec.formats.contents import Contents
from ckptcodec.storage.cursor import Checksum
from ckptcodec.tensors.stored import RawSlice, StoredTensor
from ckptcodec.wire import crc

FLOAT = BY_NAME["float32"]


def contents(listed, source, base, verify):
    try:
        entries = json.loads(listed)
    except ValueError:
        raise CorruptCheckpointError("its list does not parse") from None
    tensors = {}
    for name, (offset, count, expected) in entries.items():
        start, size = base + offset, 4 * count
        checksum = Checksum(start, start + size, expected) if verify else None
        part = RawSlice(source, FLOAT, Region.whole((count,)), start, size, checksum)
        tensors[name] = StoredTensor(name, FLOAT, (count,), [part])
    return Contents(tensors)


class Toy(Format):
    name = "toy"
    suffixes = (".toy",)
    has_checksums = True

    def detect(self, source):
        return source.size >= 8 and source.read(0, 4) == b"TOY!"

    def open(self, path, files, *, verify, on_error):
        source = files.open(path)
        size = int.from_bytes(source.read(4, 4), "little")
        return contents(source.read(8, size), source, 8 + size, verify)


class Pair(Format):
    name = "pair"
    has_checksums = has_index = True

    def detect(self, source):
        return source.size >= 4 and source.read(0, 4) == b"PAIR"

    def locate(self, name):
        prefixes = dict.fromkeys([name.removesuffix(".list").removesuffix(".values"), name])
        return [IndexedName(prefix, f"{prefix}.list") for prefix in prefixes]

    def open(self, path, files, *, verify, on_error):
        index = files.open(path)
        values = files.open(path.with_name(self.locate(path.name)[0].prefix + ".values"))
        return contents(index.read(4, index.size - 4), values, 0, verify)


class NeedsAnExtra(Toy):
    def open(self, path, files, *, verify, on_error):
        import a_package_that_is_not_installed  # noqa: F401


TOY, PAIR, NEEDS_AN_EXTRA = Toy(), Pair(), NeedsAnExtra()


def save(prefix, tensors, format):
    entries, values = {}, b""
    for name, array in tensors.items():
        entries[name] = [len(values), array.size, crc.mask(crc.extend(array.tobytes(), 0))]
        values += array.tobytes()
    listed = json.dumps(entries).encode()
    if format == "toy":
        Path(prefix).write_bytes(b"TOY!" + len(listed).to_bytes(4, "little") + listed + values)
    else:
        Path(f"{prefix}.list").write_bytes(b"PAIR" + listed)
        Path(f"{prefix}.values").write_bytes(values)
    return str(prefix)
