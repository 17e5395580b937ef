"""A bundle as a big-endian machine would write it. A live test has TensorFlow read it."""

import struct
from pathlib import Path

import ckptcodec as cc
from ckptcodec.core import dtypes
from ckptcodec.wire import crc, varint
from tests.helpers import write_table


def write(prefix, typed):
    data, entries = b"", {b"": cc.proto.BundleHeaderProto(num_shards=1, endianness="BIG")}
    for name, (array, dtype) in typed.items():
        if dtype == "string":
            lengths = [len(value) for value in array.flat]
            fixed = struct.pack(f">{len(lengths)}I", *lengths)
            rest = struct.pack(">I", crc.mask(crc.extend(fixed, 0))) + b"".join(array.flat)
            stored, summed = b"".join(map(varint.encode, lengths)) + rest, fixed + rest
        else:
            word = array.itemsize // (2 if array.dtype.kind == "c" else 1)
            stored = summed = array.reshape(-1).view(f"<u{word}").astype(f">u{word}").tobytes()
        entries[name.encode()] = cc.proto.BundleEntryProto(
            dtype=dtypes.BY_NAME[dtype].number,
            shape={"dim": [{"size": n} for n in array.shape]},
            offset=len(data),
            size=len(stored),
            crc32c=crc.mask(crc.extend(summed, 0)),
        )
        data += stored
    write_table(f"{prefix}.index", entries)
    Path(f"{prefix}.data-00000-of-00001").write_bytes(data)
