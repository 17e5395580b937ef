"""Whatever a file holds, the result is the right values or a CheckpointError."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.records import list_records
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.variables.table import Variables
from tests import effort
from tests.helpers import GOLDEN, assert_same, flip, write_slices

pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")

SMALL = {
    "f": np.zeros((2, 8), np.float32),
    "i": np.array([-1, 300], np.int16),
    "s": np.array([b"word"], object),
}
SLICES = [
    ("f", SMALL["f"], np.s_[0:1, :]),
    ("f", SMALL["f"], np.s_[1:2, :]),
    ("i", SMALL["i"], np.s_[:,]),
    ("s", SMALL["s"], np.s_[:,]),
]
LAYOUTS = [
    ("v3", None),
    ("v3", "snappy"),
    ("v3-stream", None),
    ("v3-stream", "gzip"),
    ("bundle", None),
]


@pytest.fixture(params=LAYOUTS, ids=str)
def files(request, path):
    format, compression = request.param
    with cc.open(write_slices(path, SLICES, format, compression=compression)) as checkpoint:
        return [Path(file) for file in checkpoint.files]


def assert_nothing_is_misread(path, wanted, *, also_salvage):
    """Return whether loading noticed anything. ``verify`` has to notice at least as much."""
    try:
        assert_same(cc.load(path), wanted)
        is_noticed = False
    except cc.CheckpointError:
        is_noticed = True
    report = cc.verify(path)
    assert set(report.intact) <= set(wanted)
    assert not (is_noticed and report.ok)
    if report.intact and also_salvage:
        rescued = cc.load(cc.salvage(path, path.with_name("rescued")).path)
        assert_same(rescued, {name: wanted[name] for name in report.intact})
    return is_noticed, report


@pytest.fixture(autouse=True)
def without_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def test_no_flipped_bit_changes_a_value_unnoticed(path, files):
    for file in files:
        size, noticed, verified = file.stat().st_size, 0, 0
        flips = effort.bits(size)
        for offset, bit in flips:
            flip(file, offset, bit)
            found, report = assert_nothing_is_misread(path, SMALL, also_salvage=bit == offset % 8)
            flip(file, offset, bit)
            noticed += found
            verified += not report.ok
        per_byte = len(flips) // size
        assert noticed > per_byte * (size - 64)  # all but padding and the unused meta-index
        # No checksum covers gzip's own header, and Deflate has several ways to say one thing.
        assert verified >= per_byte * (size - 10 * file.read_bytes().startswith(b"\x1f\x8b"))


def test_every_truncation_is_noticed(path, files):
    for file in files:
        data = file.read_bytes()
        for size in effort.some(range(len(data))):
            file.write_bytes(data[:size])
            is_noticed, _ = assert_nothing_is_misread(path, SMALL, also_salvage=True)
            assert is_noticed
        file.write_bytes(data)


@pytest.mark.parametrize(
    "name", ["v3-slices", "stream", "bundle-slices", "bundle-variants", "keras3"]
)
@settings(max_examples=effort.cases(200))
@given(st.data())
def test_unverified_garbage_raises_only_our_errors(tmp_path, name, data):
    copies = [Path(shutil.copy(file, tmp_path)) for file in sorted(GOLDEN.glob(f"{name}.*"))]
    victim = data.draw(st.sampled_from(copies or [Path(shutil.copy(GOLDEN / name, tmp_path))]))
    content = bytearray(victim.read_bytes())
    for _ in range(data.draw(st.integers(1, 4))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    victim.write_bytes(content)

    with suppress(cc.CheckpointError):
        assert all(r.size >= 0 for r in list_records(str(tmp_path / name), verify=False))
    with suppress(cc.CheckpointError), cc.open(tmp_path / name, verify=False) as checkpoint:
        for tensor in checkpoint:
            with suppress(cc.CheckpointError):
                assert checkpoint[tensor].shape == checkpoint.info(tensor).shape
        Variables.of(as_tensor_set(checkpoint)).weights()
