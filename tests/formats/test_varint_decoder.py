import threading

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.formats import varint_decoder
from ckptcodec.wire import crc, packed, slice_keys
from tests.helpers import assert_same, contents, data_record, extents, flip, write_table
from tests.samples import noise


def threads_in(monkeypatch, owner, name, job):
    seen, real = set(), getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: seen.add(threading.get_ident()) or real(*a))
    return job(), len(seen)


@pytest.mark.parametrize("dtype", ["float16", "int8", "int64", "bool"])
def test_one_huge_tensor_of_varints_is_decoded_on_several_threads(path, monkeypatch, dtype):
    tensors = {"w": noise(dtype, (6_000_001,))}
    cc.save(path, tensors, durable=False)
    found, threads = threads_in(
        monkeypatch, packed, "decode_into", lambda: cc.load(path, threads=3)
    )
    assert_same(found, tensors)
    assert threads > 1
    flip(path, 5_000_000, 7)
    with pytest.raises(cc.CorruptCheckpointError, match="checksum"):
        cc.load(path, threads=3)


@pytest.mark.parametrize("copy", [True, False])
def test_and_one_of_floats_is_summed_on_several(path, format, monkeypatch, copy):
    tensors = {"w": noise("float32", (6_000_001,))}
    cc.save(path, tensors, format, durable=False)
    found, threads = threads_in(
        monkeypatch, crc, "extend", lambda: cc.load(path, None, copy, threads=3)
    )
    assert_same(found, tensors)
    assert threads > 1


@pytest.mark.parametrize(("stored", "word"), [(990, "fewer"), (1010, "more")])
def test_threads_notice_a_wrong_count(path, monkeypatch, stored, word):
    monkeypatch.setattr(varint_decoder, "_BYTES_A_THREAD", 100)
    record = data_record(extents(None), int64_val=np.full(stored, 300))
    key = slice_keys.encode(b"w", ((0, -1),))
    write_table(path, {b"": contents([1000], [extents(None)], 9), key: record})
    with pytest.raises(cc.CorruptCheckpointError, match=word):
        cc.load(path, threads=2)
