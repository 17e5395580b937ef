import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ckptcodec as cc
from ckptcodec.wire import packed, varint

integers = npst.arrays(
    st.sampled_from(["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]), st.integers(1, 60)
)


def as_protobuf_packs(values):
    field = "int64_val" if values.dtype.kind == "i" else "uint64_val"
    message = cc.proto.TensorProto(**{field: values.tolist()}).SerializeToString()
    _, after_tag = varint.decode(message, 0)
    return message[varint.decode(message, after_tag)[1] :]


@given(integers)
def test_encoding_gives_protobufs_bytes(values):
    wanted = as_protobuf_packs(values)
    assert packed.encode(values).tobytes() == wanted
    assert packed.encoded_size(values) == len(wanted)


@given(integers, st.integers(0, 9))
def test_decoding_reads_protobufs_bytes_and_leaves_an_unfinished_number(values, extra):
    data = as_protobuf_packs(values)
    out = np.zeros(values.size + 1, f"u{values.itemsize}")
    assert packed.decode_into(data + b"\x80" * extra, out) == (values.size, len(data))
    assert out.view(values.dtype).tolist() == [*values.tolist(), 0]


@pytest.mark.parametrize("data", [b"\x80" * 10 + b"\x01", b"\x01" + b"\x80" * 10])
def test_a_varint_of_eleven_bytes_is_refused(data):
    with pytest.raises(cc.CorruptCheckpointError):
        packed.decode_into(data, np.empty(2, "u8"))
