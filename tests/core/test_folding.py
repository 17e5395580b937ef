import pytest

from ckptcodec.core.folding import fold


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        (["a", "b1"], ["a", "b1"]),
        ([f"l{i}/conv2" for i in (10, 8, 9, 0)], ["l{0,8..10}/conv2"]),
        ([f"b{i:03}/l{j}" for i in range(3) for j in range(2)], ["b{000..002}/l{0..1}"]),
        ([f"l{i}" for i in range(0, 100, 2)], ["l{0,2,4,...,98}"]),
    ],
)
def test_names_that_differ_in_their_numbers_fold_into_one(names, folded):
    assert fold(names) == folded
