"""Against files that TensorFlow wrote; see scripts/make_golden.py."""

import hashlib
import json

import pytest

import ckptcodec as cc
from ckptcodec.formats.bundle.writer import BundleWriter
from tests import samples
from tests.helpers import GOLDEN, arrays, assert_same, files_of, snapshot, write_slices, write_typed

DTYPES = {"v3": samples.V3_DTYPES, "bundle": samples.BUNDLE_DTYPES}


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize(
    ("name", "format", "dtypes"),
    [
        ("v3-dtypes", "v3", samples.V3_DTYPES),
        ("bundle-dtypes", "bundle", samples.BUNDLE_DTYPES),
        *((f"stream{s}", "v3-stream", samples.TENSOR_PROTO_DTYPES) for s in ("", "-gzip", "-zlib")),
    ],
)
def test_every_dtype_is_read(name, format, dtypes, copy):
    typed = samples.of_each(dtypes)
    with cc.open(GOLDEN / name) as checkpoint:
        assert checkpoint.format == format
        assert {n: checkpoint.info(n).dtype for n in checkpoint} == {n: typed[n][1] for n in typed}
    assert_same(cc.load(GOLDEN / name, copy=copy), arrays(typed))


@pytest.mark.parametrize("name", ["v3-slices", "v3-sharded", "bundle-slices", "bundle-sharded"])
def test_slices_are_joined(name):
    assert_same(cc.load(GOLDEN / name), samples.JOINED)


@pytest.mark.parametrize("format", DTYPES)
def test_every_dtype_is_written_with_tensorflows_bytes(path, format):
    write_typed(path, samples.of_each(DTYPES[format]), format)
    assert files_of(path) == files_of(GOLDEN / f"{format}-dtypes")


@pytest.mark.parametrize("format", DTYPES)
def test_slices_in_any_order_are_written_with_tensorflows_bytes(path, format, monkeypatch):
    # TensorFlow wrote strings in slices, which it cannot join in a bundle, and which we would join.
    monkeypatch.setattr(BundleWriter, "can_slice", lambda self, dtype: True)
    write_slices(path, reversed(samples.SLICES), format)
    assert files_of(path) == files_of(GOLDEN / f"{format}-slices")


def test_blocks_end_where_tensorflow_ends_them(tmp_path):
    for format in DTYPES:
        cc.save(tmp_path / format, arrays(samples.block_boundaries()), format)
    found = {name: hashlib.sha256(data).hexdigest() for name, data in snapshot(tmp_path).items()}
    assert found == json.loads((GOLDEN / "block-boundaries.json").read_text())


@pytest.mark.parametrize("name", ["v3-dtypes", "bundle-dtypes", "bundle-variants"])
def test_a_copy_of_an_open_checkpoint_has_the_same_bytes(path, name):
    with cc.open(GOLDEN / name) as checkpoint:
        cc.save(path, checkpoint, checkpoint.format)
    assert files_of(path) == files_of(GOLDEN / name)


def test_variants_are_opaque_bytes():
    two = cc.load(GOLDEN / "bundle-variants")["two"]
    assert (two.dtype, two.shape) == (object, (2,))
    assert all(b"tensorflow::TensorList" in element for element in two)
