import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ckptcodec as cc
from ckptcodec.core.regions import Region, coverage_fault
from tests.strategies import partitions

shapes = npst.array_shapes(max_dims=3, max_side=5)


@given(shapes, st.integers(1, 40))
def test_chunks_visit_every_element_once_and_in_order(shape, most):
    region = Region((1,) * len(shape), shape)
    numbered = np.pad(np.arange(region.size).reshape(shape), 1)
    runs = list(region.chunks(most))
    assert [n for run in runs for n in numbered[run.slices].flat] == list(range(region.size))
    assert all(run.size <= most for run in runs)
    assert all(run.position_in(region) == numbered[run.start] for run in runs)


@given(shapes, st.data())
def test_faults_are_found_exactly_when_counting_finds_them(shape, data):
    parts = data.draw(partitions(shape))[data.draw(st.integers(0, 1)) :]
    parts += data.draw(partitions(shape))[: data.draw(st.integers(0, 1))]
    counts = np.zeros(shape, int)
    for index in parts:
        counts[index] += 1
    regions = [Region.between((s.start, s.stop) for s in index) for index in parts]

    fault = coverage_fault(Region.whole(shape), regions)

    wrong = counts[counts != 1]
    assert (fault is None) == (wrong.size == 0)
    if fault:
        assert 0 in wrong if "gap" in fault else wrong.max() > 1


def test_a_gap_is_shown_at_its_full_size():
    regions = [Region((0, 0), (2, 8)), Region((2, 0), (3, 3)), Region((5, 0), (1, 8))]
    assert "gap at [2:5, 3:8]" in coverage_fault(Region.whole((6, 8)), regions)


def test_a_slice_with_too_many_corners_is_a_limit():
    with pytest.raises(cc.LimitExceededError):
        coverage_fault(Region.whole((2,) * 40), [Region.whole((1,) * 40)])
