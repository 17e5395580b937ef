import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ckptcodec as cc
from ckptcodec.numerics import numbers
from tests import samples
from tests.helpers import peak_memory, write_slices, write_typed


def of(values):
    return cc.stats({"w": values})["w"]


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(numbers, "CHUNK_ELEMENTS", 4)


@pytest.mark.parametrize(
    "dtype", [d for d in samples.BUNDLE_DTYPES if d not in ("string", "float64", "complex128")]
)
def test_the_figures_are_numpys_in_float64(path, short_runs, dtype):
    stored = samples.noise(dtype, (5, 7))
    found = cc.stats(write_typed(path, {"w": (stored, dtype)}, "bundle"))["w"]
    with np.errstate(all="ignore"):
        wide = abs(stored.astype(complex)) if "complex" in dtype else stored.astype(float)
    finite = wide[np.isfinite(wide)]
    wanted = finite.min(), finite.max(), finite.mean(), finite.std(), np.linalg.norm(finite)
    assert (found.min, found.max, found.mean, found.std, found.l2_norm) == pytest.approx(wanted)
    assert (found.dtype, found.zero_fraction) == (dtype, (wide == 0).mean())
    assert (found.nan_count, found.inf_count) == (np.isnan(wide).sum(), np.isinf(wide).sum())


@given(npst.arrays("f8", st.integers(1, 30), elements=st.floats(-1e307, 1e307)))
def test_a_histogram_made_in_one_pass_is_exact(short_runs, values):
    counts, edges = of(values).histogram
    assert len(counts) <= 24
    assert list(counts) == [
        ((a <= values) & (values < b)).sum() for a, b in itertools.pairwise(edges)
    ]
    assert sum(counts) == values.size


def test_nan_and_inf_are_counted_and_located(path, short_runs):
    grid = samples.GRID.copy()
    grid[[3, 4], [5, 0]], grid[1, 6] = math.nan, -math.inf
    found = cc.stats(
        write_slices(path, [("w", grid, index) for _, _, index in samples.SLICES[:3]])
    )["w"]
    assert (found.nan_count, found.first_nan, found.inf_count, found.first_inf) == (
        2,
        (3, 5),
        1,
        (1, 6),
    )
    assert (found.min, found.max) == (0, 47)


def test_where_there_is_no_finite_value_there_are_no_figures():
    assert of([b"a"]) == cc.TensorStats("string", (1,))
    assert of(np.ones((0, 2))) == cc.TensorStats("float64", (0, 2))
    assert of(math.nan) == cc.TensorStats("float64", (), zero_fraction=0, nan_count=1, first_nan=())


def test_precision_at_the_extremes(short_runs):
    assert of(1e9 + np.arange(10.0)).std == pytest.approx(np.arange(10).std(), rel=1e-9)
    assert of(np.full(70_000, 60_000, np.float16)[:50]).mean == 60_000
    assert (of([2**63 - 1, 2**62 + 1]).min, of([2**63 - 1]).max) == (2**62 + 1, 2**63 - 1)
    for scale in (1e-200, 1e200):
        found = of([3 * scale, -4 * scale])
        assert (found.l2_norm, found.std) == pytest.approx((5 * scale, 3.5 * scale), abs=0)


def test_memory_stays_flat(path):
    cc.save(path, {"w": np.ones(1 << 24, np.float32)}, durable=False)
    assert peak_memory(lambda: cc.stats(path)) < 16 << 20
