"""A lazy tensor gives the right values for any region, or raises."""

import itertools
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.containers import table, table_writer
from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.core.regions import Region
from ckptcodec.engine import saving
from ckptcodec.engine.progress import Meter
from ckptcodec.engine.target import choose_target
from ckptcodec.formats.v3 import writer as v3_writer
from ckptcodec.storage.paths import resolve
from ckptcodec.tensors import reader
from ckptcodec.tensors.cast import _Cast as Cast
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.tensors.slices import Window
from ckptcodec.tensors.tally import Tally
from ckptcodec.wire import packed
from tests import effort
from tests.helpers import assert_same, flip, snapshot, write_slices

SHAPE = (4, 5, 3)
NUMBERS = np.arange(1, 61).reshape(SHAPE)
WHOLES = {
    "raw": NUMBERS.astype(np.float32),
    "varints": (NUMBERS * 300 - 9000).astype(np.int16),
    "strings": np.char.encode(NUMBERS.astype(str)).astype(object),
}
LAYOUTS = [*itertools.product(["v3", "v3-stream", "bundle"], WHOLES), ("npz", "raw")]


def sides(size):
    inner = st.sets(st.integers(1, size - 1), max_size=2)
    return inner.map(lambda cuts: list(itertools.pairwise([0, *sorted(cuts), size])))


def regions(shape):
    pairs = (st.tuples(st.integers(0, size), st.integers(0, size)).map(sorted) for size in shape)
    return st.tuples(*pairs).map(Region.between)


def reads(shape):
    """Any regions at all, or the first few chunks."""
    in_order = st.tuples(st.integers(1, 70), st.integers(1, 70)).map(
        lambda n: list(Region.whole(shape).chunks(n[0]))[: n[1]]
    )
    return st.lists(regions(shape), max_size=5) | in_order


partitions = st.tuples(*map(sides, SHAPE)).map(lambda axes: list(itertools.product(*axes)))


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """Each record has a block to itself, and is checked only as it is read."""
    monkeypatch.setattr(table_writer, "_OWN_BLOCK", 0)
    monkeypatch.setattr(table, "_SMALL_BLOCK", 0)
    monkeypatch.setattr(reader, "CHUNK", 32)


def save(path, format, whole, boxes):
    return write_slices(path, [("w", whole, Region.between(box).slices) for box in boxes], format)


@pytest.mark.parametrize(("format", "kind"), LAYOUTS)
@settings(max_examples=effort.cases(25))
@given(partitions, reads(SHAPE))
def test_any_regions_in_any_order(path, format, kind, boxes, wanted):
    whole = WHOLES[kind]
    save(path, format, whole, boxes)
    with cc.open(path) as checkpoint, as_tensor_set(checkpoint)["w"].open() as read:
        for region in wanted:
            assert_same(read(region), whole[region.slices])


@pytest.mark.parametrize(("format", "kind"), LAYOUTS)
@settings(max_examples=effort.cases(40))
@given(partitions, reads(SHAPE), st.floats(0, 0.999), st.booleans())
def test_after_a_clean_exit_all_that_was_read_is_right(
    path, format, kind, boxes, wanted, where, goes_on
):
    whole, found = WHOLES[kind], []
    path.unlink(missing_ok=True)  # the example before may have damaged it beyond recognition
    with cc.open(save(path, format, whole, boxes)) as checkpoint:
        file = Path(checkpoint.files[-1])
    flip(file, int(where * file.stat().st_size))
    try:
        with cc.open(path) as checkpoint, as_tensor_set(checkpoint)["w"].open() as read:
            for region in wanted:
                with suppress(*[cc.CheckpointError] * goes_on):
                    found.append((region, read(region)))
    except cc.CheckpointError:
        return
    for region, values in found:
        assert_same(values, whole[region.slices])


@pytest.mark.parametrize("then", [[], [Region((0,), (1,))]], ids=["exit", "go back"])
def test_half_of_a_damaged_tensor_does_not_escape_its_checksum(path, then):
    cc.save(path, {"w": np.ones(100, np.float32)}, "bundle")
    flip(f"{path}.data-00000-of-00001", 10)

    def read_half(tensor):
        with tensor.open() as read:
            return [read(region) for region in (Region((0,), (50,)), *then)]

    with cc.open(path) as checkpoint, pytest.raises(cc.CorruptCheckpointError, match="checksum"):
        read_half(as_tensor_set(checkpoint)["w"])


@pytest.mark.parametrize("format", ["v3", "bundle", "safetensors"])
def test_nothing_is_committed_of_the_good_half_of_a_damaged_tensor(path, format):
    cc.save(path, {"w": np.ones(100_000, np.float32)}, "bundle")
    flip(f"{path}.data-00000-of-00001", -1)
    before = snapshot(path.parent)
    with cc.open(path) as checkpoint:
        half = Window(as_tensor_set(checkpoint)["w"], Region((0,), (50_000,)))
        with pytest.raises(cc.CorruptCheckpointError, match="checksum"):
            saving.save(choose_target(resolve(path.with_name("out")), format), {"half": half})
    assert snapshot(path.parent) == before


DERIVED = {
    "as it is": lambda tensor: (tensor, WHOLES["raw"]),
    "cast": lambda tensor: (Cast(tensor, BY_NAME["float16"], Tally(), "w"), NUMBERS.astype("f2")),
    "window": lambda tensor: (
        Window(Window(tensor, Region((1, 1, 0), (3, 4, 3))), Region((1, 0, 1), (2, 3, 2))),
        WHOLES["raw"][2:4, 1:4, 1:3],
    ),
}


@pytest.mark.parametrize("derive", DERIVED)
@pytest.mark.parametrize("is_stored", [False, True])
@settings(max_examples=effort.cases(25))
@given(st.data())
def test_derived_tensors_keep_the_promise_and_pickle(path, derive, is_stored, data):
    source = {"w": WHOLES["raw"]}
    source = cc.open(cc.save(path, source, durable=False)) if is_stored else source
    tensor, whole = DERIVED[derive](as_tensor_set(source)["w"])
    tensor = Meter(lambda done, total: None, 1).watch(pickle.loads(pickle.dumps(tensor)))
    with tensor.open() as read:
        for region in data.draw(reads(whole.shape)):
            assert_same(read(region), whole[region.slices])
        with pytest.raises(IndexError):
            read(Region((0, 1, 0), whole.shape))


@pytest.mark.parametrize("change", [lambda path: cc.save(path, {"w": [2.0]}), os.unlink])
def test_a_pickled_tensor_gives_no_values_of_a_later_save(path, change):
    os.utime(cc.save(path, {"w": [1.0]}), (0, 0))
    with cc.open(path) as checkpoint:
        tensor = pickle.loads(pickle.dumps(as_tensor_set(checkpoint)["w"]))
    change(path)
    with pytest.raises(cc.CheckpointNotFoundError, match="replaced or removed"):
        tensor.read_all()


def test_workers_verify_the_checkpoint_that_the_folder_first_led_to(tmp_path):
    class Overtaken(ThreadPoolExecutor):
        def submit(self, *call):
            manager.capture({"w": np.ones(4)})
            return super().submit(*pickle.loads(pickle.dumps(call)))

    manager = cc.SnapshotManager(tmp_path)
    flip(min(manager.get(manager.capture({"w": np.ones(4)})).files), 0)
    with Overtaken() as executor:
        assert cc.verify(tmp_path, executor=executor).lost == ["w"]


@pytest.mark.parametrize(("dtype", "passes"), [(np.float32, 1), (np.int32, 4)])
def test_cutting_a_tensor_into_more_records_takes_no_more_passes(path, monkeypatch, dtype, passes):
    """Varints have to be measured: whole, in parts, and again as each record is written."""
    monkeypatch.setattr(v3_writer, "MAX_RECORD", 500_000)
    monkeypatch.setattr(packed, "best_count", lambda: 10_000)
    cc.save(path, {"w": np.full(1_000_000, 1 << 27, dtype)}, "bundle")
    with cc.profile() as measured:
        cc.convert(path, path.with_name("out"), "v3")
    assert len(cc.open(path.with_name("out")).info("w").slices) > 8
    assert measured.summary["read"].bytes == passes * 4_000_000


def test_an_overflow_counts_once_however_often_and_wherever_it_is_read():
    here, there = Tally(), Tally()
    huge = as_tensor_set({"w": np.full((4, 4), 1e9)})["w"]
    columns = [Region((0, i), (4, 1)) for i in range(4)]
    for tally, wanted in ((here, columns), (here, columns[:2]), (there, [Region.whole((4, 4))])):
        with Cast(huge, BY_NAME["float16"], tally, "w").open() as read:
            list(map(read, wanted))
    here.update(there)
    assert here.totals() == {"w": 16}
