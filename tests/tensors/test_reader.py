import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.core.regions import Region
from ckptcodec.tensors.reader import RunReader
from tests.helpers import assert_same, write_slices

cuts = st.sets(st.integers(1, 4)).map(
    lambda inner: list(itertools.pairwise([0, *sorted(inner), 5]))
)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@given(st.tuples(cuts, cuts, cuts), st.integers(1, 130), st.randoms())
def test_runs_in_any_order_give_the_values_however_it_is_cut(path, dtype, sides, most, chance):
    whole = np.arange(-60, 65, dtype=dtype).reshape(5, 5, 5)
    boxes = [Region.between(box).slices for box in itertools.product(*sides)]
    write_slices(path, [("w", whole, box) for box in chance.sample(boxes, len(boxes))])
    chunks = list(Region.whole(whole.shape).chunks(most))
    with cc.open(path) as checkpoint:
        read = RunReader(checkpoint._stored("w"))
        for chunk in chunks + chance.sample(chunks, min(4, len(chunks))):
            assert_same(read(chunk), whole[chunk.slices])
