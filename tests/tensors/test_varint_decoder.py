import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.core import parallel
from ckptcodec.tensors import decoders
from ckptcodec.wire import slice_keys
from tests.helpers import assert_same, contents, data_record, extents, flip, write_table
from tests.samples import noise


@pytest.fixture
def shared(monkeypatch):
    """The names of the jobs that were dealt out to several threads."""
    names, parallel_map = set(), parallel.parallel_map

    def spy(job, items, sizes, threads):
        if min(threads, sum(size >= parallel.WORTH_A_THREAD for size in sizes)) > 1:
            names.add(job.__qualname__.partition(".<")[0])
        return parallel_map(job, items, sizes, threads)

    monkeypatch.setattr(parallel, "parallel_map", spy)
    return names


@pytest.mark.parametrize("dtype", ["float16", "int8", "int64", "bool"])
@pytest.mark.slow
def test_one_huge_tensor_of_varints_is_decoded_on_several_threads(path, shared, dtype):
    tensors = {"w": noise(dtype, (6_000_001,))}
    cc.save(path, tensors, durable=False)
    assert_same(cc.load(path, threads=3), tensors)
    assert shared == {"Cursor._in_parts", "VarintDecoder._decode_on_threads"}
    flip(path, 5_000_000, 7)
    with pytest.raises(cc.CorruptCheckpointError, match="checksum"):
        cc.load(path, threads=3)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.slow
def test_and_one_of_floats_is_summed_on_several(path, format, shared, copy):
    tensors = {"w": noise("float32", (6_000_001,))}
    cc.save(path, tensors, format, durable=False)
    assert_same(cc.load(path, None, copy, threads=3), tensors)
    assert shared == {"Cursor._in_parts"}


@pytest.mark.parametrize(("stored", "word"), [(990, "fewer"), (1010, "more")])
def test_threads_notice_a_wrong_count(path, monkeypatch, stored, word):
    monkeypatch.setattr(decoders, "_BYTES_A_THREAD", 100)
    record = data_record(extents(None), int64_val=np.full(stored, 300))
    key = slice_keys.encode(b"w", ((0, -1),))
    write_table(path, {b"": contents([1000], [extents(None)], 9), key: record})
    with pytest.raises(cc.CorruptCheckpointError, match=word):
        cc.load(path, threads=2)
