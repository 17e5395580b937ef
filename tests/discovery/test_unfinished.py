"""The `_temp` folder that a failed save of TensorFlow's leaves."""

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import assert_same, cut, kinds

pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")

TENSORS = {name: np.float32([i, 1]) for i, name in enumerate("abc")}


@pytest.fixture(params=["m_temp", "m_temp_9f8e7d6c5b4a39281706f5e4d3c2b1a0"])
def temp(tmp_path, request):
    """Of four parts, the third is cut short and the fourth was never begun."""
    folder = tmp_path / "run" / request.param
    folder.mkdir(parents=True)
    for number, name in enumerate(TENSORS):
        cc.save(folder / f"part-0000{number}-of-00004", {name: TENSORS[name]}, "bundle")
    cut(folder / "part-00002-of-00004.data-00000-of-00001", 3)
    return folder


@pytest.mark.parametrize("given", ["m", "m.index", "", "TEMP"])
def test_it_is_called_an_unfinished_save_and_its_parts_are_told_apart(temp, given):
    path = temp if given == "TEMP" else temp.parent / given
    good, bad = "part-00000-of-00004, part-00001-of-00004", "part-00002-of-00004, part-00003"
    with pytest.raises(FileNotFoundError, match=f"unfinished save.*open: {good};.*damaged: {bad}"):
        cc.open(path)
    report = cc.verify(path)
    assert (kinds(report), report.intact) == ({"unfinished", "truncated"}, ["a", "b"])


def test_salvage_joins_the_parts(temp, tmp_path):
    report = cc.salvage(temp.parent / "m", tmp_path / "joined")
    assert_same(cc.load(report.path), {name: TENSORS[name] for name in "ab"})


def test_a_part_opens_by_its_own_name(temp):
    assert list(cc.open(temp / "part-00001-of-00004")) == ["b"]


def test_it_does_not_stand_in_the_way_of_a_finished_checkpoint(temp):
    cc.save(temp.parent / "m", {"w": 1}, "bundle")
    assert cc.verify(temp.parent).intact == ["w"]
