import os
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from tests import effort, samples
from tests.helpers import (
    arrays,
    assert_same,
    corpus,
    cut,
    flip,
    peak_memory,
    snapshot,
    write_slices,
    write_typed,
)
from tests.tools.test_verify import large, spoil, values_file

pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")


def rescue(source, tensors, names):
    """Salvage gives exactly ``names``, with the right values, and leaves the source alone."""
    folder = Path(source).parent
    before = snapshot(folder)
    report = cc.salvage(source, folder.with_name(f"{folder.name}-rescued"))
    assert snapshot(folder) == before
    assert report.intact == list(names)
    assert_same(cc.load(report.path), {name: tensors[name] for name in names})
    assert cc.verify(report.path).ok
    return report


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "snappy"])
def test_a_table_that_lost_only_its_footer_and_index_loses_nothing(path, compression):
    typed = dict(list(samples.block_boundaries().items())[: effort.cases(3000)])
    typed |= samples.of_each(samples.V3_DTYPES)
    write_typed(path, typed, compression=compression)
    cut(path, -100)
    assert not rescue(path, arrays(typed), sorted(typed)).lost
    with cc.open(f"{path.parent}-rescued") as rescued:
        assert rescued.info("qint8/matrix").dtype == "qint8"


@pytest.mark.parametrize("folder", corpus("v3-*"))
def test_real_files_without_their_footers(tmp_path, folder):
    (file,) = cc.open(folder).files
    (tmp_path / "cut").write_bytes(Path(file).read_bytes()[:-60])
    rescue(tmp_path / "cut", cc.load(file), cc.load(file))


@pytest.mark.parametrize(
    ("format", "compression"),
    [("v3", None), ("v3", "snappy"), ("v3-stream", None), ("v3-stream", "gzip"), ("bundle", None)],
)
def test_what_lies_before_a_cut_is_kept(path, format, compression):
    file = values_file(cc.save(path, large(), format, compression))
    cut(file, os.path.getsize(file) * 5 // 8)
    assert rescue(path, large(), "ab").lost == ["c", "d"]
    assert cc.open(f"{path.parent}-rescued").format == format


def test_what_lies_around_a_flipped_bit_is_kept(path, format):
    cc.save(path, large(), format)
    spoil(path, large()["b"])
    assert rescue(path, large(), "acd").lost == ["b"]


@pytest.mark.parametrize("format", ["v3", "v3-stream"])
def test_the_walk_picks_up_again_after_a_hole(path, format):
    cc.save(path, large(names="abcde"), format)
    with open(path, "r+b") as file:
        file.seek(2_399_000)
        file.write(b"\xff" * 4096)  # over the end of b and the start of c
    cut(path, -1000)
    rescue(path, large(names="abcde"), "ad")


@pytest.mark.parametrize("bit", [0, 1, 4])
def test_a_damaged_key_does_not_hide_its_neighbours(path, bit):
    cc.save(path, large())
    flip(path, path.read_bytes().index(b"\x00b\x00\x01") + 1, bit)
    cut(path, -48)
    rescue(path, large(), "acd")


def test_damaged_contents_count_only_where_the_records_bear_them_out(path):
    tensors = {"a": np.full(10, 7.0), "ints": np.ones(600_000, np.int8)} | large(names="bz")
    cc.save(path, tensors)
    flip(path, path.read_bytes().index(tensors["a"].tobytes()))  # in the contents' own block
    report = rescue(path, tensors, "bz")
    assert report.lost == ["a", "ints"]
    assert "table of contents" in report.problems[0].message


def test_a_missing_shard_takes_the_tensors_that_had_a_slice_in_it(path, format):
    pattern = write_slices(path, samples.SLICES[:3], format, shards=3)
    cc.save(path.with_name("other"), large(), format, shards=2)
    for file in path.parent.glob("*00001-of-*"):
        file.unlink()
    rescue(path.with_name("other"), large(), "ac")
    with pytest.raises(cc.CheckpointError, match="no tensor is intact"):
        cc.salvage(pattern, path.with_name("nothing"))
    assert not list(path.parent.glob("nothing*"))


def test_a_bundles_index_with_a_damaged_block_or_no_footer(path):
    tensors = {f"{i:05}{'x' * 700}": np.float32([i]) for i in range(700)}
    index = cc.save(path, tensors, "bundle") + ".index"
    cut(index, -50)
    rescue(path, tensors, tensors)
    flip(index, 1000)
    intact = cc.verify(path).intact
    assert 300 < len(intact) < 700
    rescue(path, tensors, list(tensors)[-len(intact) :])


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("end", ["", ".index", "-00000-of-00002", "-?????-of-00002", "/../link/m"])
def test_the_source_is_refused_as_the_target(tmp_path, format, shards, end):
    if "link" in end:
        if os.name != "posix":
            pytest.skip("this system has no symbolic links for every user")
        (tmp_path / "link").symlink_to(tmp_path)
    source = cc.save(tmp_path / "m", large(), format, shards=shards)
    target = tmp_path / "link" / "m" if "link" in end else f"{tmp_path}/m{end}"
    with pytest.raises(ValueError, match="source is never changed"):
        cc.salvage(source, target)


@pytest.mark.slow
def test_memory_does_not_grow_with_a_tensor(path, format):
    cc.save(path, {"w": np.ones(1 << 24, np.float32)}, format, durable=False)
    assert peak_memory(lambda: cc.salvage(path, path.with_name("out"), threads=2)) < 16 << 20
