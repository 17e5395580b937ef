"""Sums of float64 values near the largest do not overflow where the true result is finite."""

import numpy as np
import pytest

import ckptcodec as cc

LARGEST = np.finfo(np.float64).max
each_size = pytest.mark.parametrize("size", [300, 1_100_000])  # in a batch, and in several chunks


@each_size
@pytest.mark.parametrize("value", [LARGEST, -1e308, 5e-324, complex(LARGEST, -1e308)])
def test_the_mean_of_a_number_and_itself(path, size, value):
    tensors = {"w": np.full(size, value)}
    assert (cc.load(cc.average([tensors, dict(tensors), dict(tensors)], path))["w"] == value).all()


def test_a_weighted_mean(path):
    sources = [{"w": np.float64([1e308, 2])}, {"w": np.float64([-1e308, 6])}]
    assert cc.load(cc.average(sources, path, [30, 10]))["w"].tolist() == pytest.approx([5e307, 3])


@each_size
def test_distances(size):
    (found,) = cc.diff({"w": np.full(size, 1e308)}, {"w": np.full(size, 5e307)}).tensors
    assert found.max_abs_diff == 5e307
    assert found.mean_abs_diff == pytest.approx(5e307)
    assert found.relative_l2 == pytest.approx(0.5)
    assert found.cosine_similarity == pytest.approx(1)


def test_a_difference_that_is_itself_too_large():
    (found,) = cc.diff({"w": [1e308, 0, 0, 0]}, {"w": [-1e308, 0, 0, 0]}).tensors
    assert found.max_abs_diff == np.inf
    assert found.mean_abs_diff == pytest.approx(5e307)
    assert found.relative_l2 == pytest.approx(2)
    assert found.cosine_similarity == pytest.approx(-1)


def test_the_mean_and_spread_of_chunks_with_opposite_signs():
    found = cc.stats({"w": np.repeat([1e308, -1e308], 1 << 20)})["w"]
    assert found.mean == pytest.approx(0, abs=1e295)
    assert found.std == pytest.approx(1e308)


def test_rows_filled_with_the_mean(path):
    cc.save(path, {"w": np.full(3, 1e308)})
    rules = [{"from": "w", "resize": {"axis": 0, "size": 4, "fill": "mean"}}]
    assert cc.load(path, rules=rules)["w"][-1] == pytest.approx(1e308)
