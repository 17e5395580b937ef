import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptcodec.wire import slice_keys

numbers = st.integers(-(2**63), 2**63 - 1)
names = st.lists(st.sampled_from(b"\x00\x01a\xfe\xff"), max_size=4).map(bytes)


def test_the_key_of_a_range_of_rows():
    wanted = bytes.fromhex("00 70617274 0001 0102 c064 e02328 80 7f")
    assert slice_keys.encode(b"part", ((100, 9000), (0, -1))) == wanted


@pytest.mark.parametrize(
    ("number", "spelling"),
    [(0, "80"), (63, "bf"), (64, "c040"), (-65, "3fbf"), (8192, "e02000"), (2**40, "fd0000000000")],
)
def test_a_signed_number_takes_the_fewest_bytes(number, spelling):
    assert slice_keys.encode(b"", ((number, -1),)).hex() == f"0000010101{spelling}7f"


@given(names, st.lists(st.tuples(numbers, numbers), max_size=3).map(tuple))
def test_a_key_decodes_to_what_it_was_made_from(name, extents):
    assert slice_keys.decode(slice_keys.encode(name, extents)) == (name, extents)


@given(st.lists(st.tuples(names, st.tuples(st.tuples(numbers, numbers)))))
def test_keys_sort_by_name_and_then_position(slices):
    assert sorted(slices, key=lambda pair: slice_keys.encode(*pair)) == sorted(slices)


@pytest.mark.parametrize("key", [b"", b"name", b"\x00a\x00\x01", b"\x00a\x00\x01\x01\x02\x80\xff"])
def test_other_keys_do_not_decode(key):
    assert slice_keys.decode(key) is None
