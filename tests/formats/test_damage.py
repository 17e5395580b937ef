"""Whatever a file holds, the result is the right values or a CheckpointError."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.tools import roles
from ckptcodec.tools.listing import list_records
from tests import samples
from tests.helpers import GOLDEN, assert_same, flip, write_slices

pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")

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
    with cc.open(write_slices(path, samples.SLICES, format, compression=compression)) as checkpoint:
        return [Path(file) for file in checkpoint.files]


def test_no_flipped_bit_changes_a_value_unnoticed(path, files):
    for file in files:
        noticed = 0
        for offset in range(file.stat().st_size):
            flip(file, offset)
            try:
                assert_same(cc.load(path), samples.JOINED)
            except cc.CheckpointError:
                noticed += 1
            flip(file, offset)
        assert noticed > file.stat().st_size - 64  # all but padding and the unused meta-index


def test_every_truncation_is_noticed(path, files):
    for file in files:
        data = file.read_bytes()
        for size in range(len(data)):
            file.write_bytes(data[:size])
            with pytest.raises(cc.CheckpointError):
                cc.load(path)
        file.write_bytes(data)


@pytest.mark.parametrize(
    "name", ["v3-slices", "stream", "bundle-slices", "bundle-variants", "keras3"]
)
@settings(max_examples=200)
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
        roles.describe(checkpoint)
