import pickle

import ckptcodec as cc


def test_messages_claim_none_of_tensorflows_names():
    for name in cc.proto.__all__:
        descriptor = getattr(cc.proto, name).DESCRIPTOR
        assert descriptor.full_name == f"ckptcodec.{name}"
        assert descriptor.file.name.startswith("ckptcodec/proto/")


def test_a_known_record_parses_and_pickles():
    data = bytes.fromhex("12 0f 0a06 7363616c6172 1200 1a03 520107")
    record = pickle.loads(pickle.dumps(cc.proto.SavedTensorSlices.FromString(data)))
    assert (record.data.name, list(record.data.data.int64_val)) == ("scalar", [7])
    assert record.SerializeToString() == data
