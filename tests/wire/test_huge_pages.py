"""Arrays that share huge pages have to behave like any that NumPy makes."""

import mmap
from pathlib import Path

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import ckptcodec as cc
from ckptcodec.wire import huge_pages, native

pytestmark = pytest.mark.skipif(
    not (native.is_in_use and hasattr(native.core, "in_huge_pages")), reason="only Linux has it"
)

BYTE = np.dtype("u1")


def is_mapped(address):
    lines = Path("/proc/self/maps").read_text().splitlines()
    ranges = ([int(end, 16) for end in line.split()[0].split("-")] for line in lines)
    return any(start <= address < stop for start, stop in ranges)


def filled(*sizes):
    arrays = native.core.in_huge_pages(tuple(((size,), BYTE) for size in sizes))
    for value, array in enumerate(arrays):
        array[:] = value + 1
    return arrays


def test_each_array_is_freed_without_the_others():
    first, second, empty, third = filled(5000, mmap.PAGESIZE, 0, 1)
    address = second.ctypes.data
    assert (first.ctypes.data % (2 << 20), is_mapped(address)) == (0, True)
    del second, empty
    assert not is_mapped(address)
    assert (first.tolist(), third.tolist()) == ([1] * 5000, [4])


@pytest.mark.parametrize("size", [0, 10, 100_000])
def test_an_array_can_be_resized_and_given_another_state(size):
    array, other = filled(5000, 5000)
    for each in (size, size + 1):
        array.resize(each, refcheck=False)
    assert array.tolist() == ([1] * min(size, 5000) + [0] * size + [0])[: size + 1]
    other.__setstate__(np.arange(3).__reduce__()[2])
    assert other.tolist() == [0, 1, 2]


def test_later_arrays_have_numpys_allocator_again():
    arrays = *filled(5000), np.empty(10)
    assert list(map(get_handler_name, arrays)) == ["ckptcodec", "default_allocator"]


@pytest.mark.parametrize("shape", [(1 << 60,), (1 << 70,), (1,) * 70 + (4 << 20,)])
def test_what_cannot_be_made_is_left_to_numpy(shape):
    assert huge_pages.empty({"a": ((32 << 20,), BYTE), "b": (shape, BYTE)}) == {}


def test_an_array_that_is_smaller_than_a_huge_page_does_not_hold_one():
    kinds = {"large": ((32 << 20,), BYTE), "small": ((1 << 20,), BYTE)}
    assert list(huge_pages.empty(kinds | {"text": ((1 << 20,), np.dtype(object))})) == ["large"]


@pytest.mark.parametrize("format", ["bundle", "v3"])
def test_a_large_load_gives_ordinary_arrays(tmp_path, monkeypatch, format):
    values = np.arange(2_000_001) % 251
    arrays = {str(t): values.astype(t) for t in map(np.dtype, ("f8", "f4", "f2"))}
    arrays["text"] = np.array([b"x" * 300_000], object)
    cc.save(tmp_path / "m", arrays, format, durable=False)
    for setting, is_together in (("1", True), ("0", False)):
        monkeypatch.setenv("NUMPY_MADVISE_HUGEPAGE", setting)
        loaded = cc.load(tmp_path / "m")
        assert (get_handler_name(loaded["float64"]) == "ckptcodec") == is_together
        for name, array in loaded.items():
            assert (array.flags.owndata, array.flags.writeable) == (True, True)
            assert (array.dtype, array.shape) == (arrays[name].dtype, arrays[name].shape)
            assert np.array_equal(array, arrays[name])
