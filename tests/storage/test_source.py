import os

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import assert_same, open_files
from tests.samples import noise


@pytest.mark.parametrize("copy", [True, False])
def test_a_file_that_shrinks_while_open_is_an_error_not_a_crash(path, copy):
    cc.save(path, {"w": np.ones(1_000_000)}, "bundle")
    with cc.open(path) as checkpoint:
        os.truncate(checkpoint.files[1], 100)
        with pytest.raises(cc.CorruptCheckpointError, match="shrunk"):
            checkpoint.read("w", copy=copy)


def test_systems_without_preadv_read_on_threads_too(path, monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    monkeypatch.delattr(os, "pread", raising=False)
    tensors = {str(i): noise("float32", (300_000,), i) for i in range(6)}
    assert_same(cc.load(cc.save(path, tensors), threads=3), tensors)


def test_many_shards_do_not_use_up_descriptors(path, format):
    tensors = {str(i): np.array([i]) for i in range(200)}
    written = cc.save(path, tensors, format, shards=200, durable=False)
    before = open_files()
    with cc.open(written) as checkpoint:
        assert open_files() - before < 100
        assert_same(checkpoint, tensors)
    assert open_files() <= before


def test_a_shard_that_is_not_held_open_notices_being_replaced(path):
    tensors = {f"{i:02}": np.array([i]) for i in range(70)}
    with cc.open(cc.save(path, tensors, "bundle", shards=70, durable=False)) as checkpoint:
        cc.save(path, tensors, "bundle", shards=70, durable=False)
        with pytest.raises(cc.CheckpointNotFoundError, match="replaced"):
            checkpoint["69"]
