"""The C module's sums are NumPy's: counts and histograms exactly, and the rest to rounding."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptcodec.core import frames
from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.numerics import histogram, summary
from ckptcodec.numerics.distance import Comparison, Distance
from tests.helpers import with_and_without_c

pytestmark = pytest.mark.usefixtures("each_variant_of_the_c")

FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn"]
types = st.sampled_from([*FLOATS, "bool", "int4", "int8", "uint16", "int32", "int64", "uint64"])
# On both sides of the C module's blocks, and of its vectors.
lengths = st.lists(
    st.sampled_from([1, 2, 7, 31, 33, 2047, 2048, 2049, 5000]), min_size=1, max_size=3
)
scales = st.sampled_from([0, 1e-310, 1e-130, 1e-42, 1e-6, 1, 100, 1e17, 1e37, 1e119, 1e200])
oddities = st.sampled_from([0.0, -0.0, -5e-324, 1e9, math.inf, -math.inf, math.nan])
recipes = st.tuples(
    st.integers(0, 9),
    scales,
    st.sampled_from([0, 1, 1e6]),
    st.booleans(),
    st.lists(st.tuples(st.integers(0, 9999), oddities), max_size=2),
)


def made(recipe, dtype, size):
    """Values that may have an offset, and may grow so that the histogram has to widen."""
    seed, scale, offset, grows, changes = recipe
    values = np.random.default_rng(seed).standard_normal(size)
    values = scale * (offset + values * (np.geomspace(1e-9, 1, size) if grows else 1))
    for at, value in changes:
        values[at % size] = value
    with np.errstate(all="ignore"):
        if dtype.kind != "float":
            values = np.nan_to_num(values).clip(-(2.0**62), 2.0**62).astype(np.int64)
        cast = values.astype(dtype.numpy)
    unaligned = np.empty(cast.nbytes + 1, np.uint8)[1:].view(dtype.numpy)
    unaligned[:] = cast
    return unaligned


def readable(records):
    """Packed bins differ if one has -0.0 where the other has 0.0."""
    return [each._replace(bins=each.bins and histogram.unpacked(each.bins)) for each in records]


def summaries(*arguments):
    return frames.tuples(summary.Summary, summary.of_runs(*arguments))


def distances(comparison, *arguments):
    return readable(frames.tuples(Distance, comparison.of_runs(*arguments)))


@given(types, lengths, recipes)
def test_summaries(name, counts, recipe):
    dtype, counts = BY_NAME[name], np.int64(counts)
    values = made(recipe, dtype, counts.sum())
    in_c, in_numpy = with_and_without_c(lambda: readable(summaries(dtype, values, counts)))
    for ours, theirs in zip(in_c, in_numpy, strict=True):
        rounded = dict.fromkeys(["mean", "std", "norm"], 0)
        assert ours._replace(**rounded) == theirs._replace(**rounded)
        slack = 1e-13 * max(abs(theirs.low), abs(theirs.high)) if theirs.bins else 0
        for field in rounded:
            assert getattr(ours, field) == pytest.approx(getattr(theirs, field), 1e-11, slack)


@given(types, types, lengths, recipes, recipes, st.sampled_from([(0, 0), (0.1, 0), (0.1, 0.3)]))
def test_distances(old_name, new_name, counts, old_recipe, new_recipe, tolerance):
    old_type, new_type, counts = BY_NAME[old_name], BY_NAME[new_name], np.int64(counts)
    old, new = made(old_recipe, old_type, counts.sum()), made(new_recipe, new_type, counts.sum())
    comparison = Comparison(old_type, new_type, *tolerance)
    in_c, in_numpy = with_and_without_c(lambda: distances(comparison, old, new, counts))
    for ours, theirs in zip(in_c, in_numpy, strict=True):
        assert (ours.changed, ours.largest, ours.bins) == (
            theirs.changed,
            theirs.largest,
            theirs.bins,
        )
        assert type(ours.largest) is type(theirs.largest)
        for field in ("total", "norm", "old_norm", "new_norm"):
            assert getattr(ours, field) == pytest.approx(getattr(theirs, field), 1e-11, 0)
        assert ours.cosine == pytest.approx(theirs.cosine, abs=1e-11)


def test_the_c_module_takes_ordinary_runs_and_leaves_the_others():
    values, counts = np.array([1, 2, 1, math.nan, 0, 0, 1e300, 1, 1e-300, 0]), np.full(5, 2)
    dtype = BY_NAME["float64"]
    taken = [True, False, True, False, False]
    assert summary._by_c(dtype, values, counts, -1022)["is_done"] == taken
    found = Comparison(dtype, dtype, 0, 0)._by_c(values, np.ones(10), counts)
    assert found["is_done"] == taken


def test_a_difference_just_at_the_tolerance_is_judged_as_numpy_judges_it():
    old, dtype = np.random.default_rng(0).uniform(1e-3, 1e-2, 5000), BY_NAME["float64"]
    new, counts = old + (0.1 + 0.3 * old), np.ones(old.size, np.int64)
    wanted = (abs(new - old) > 0.1 + 0.3 * old).tolist()
    found = Comparison(dtype, dtype, 0.1, 0.3).of_runs(old, new, counts)
    assert found["changed"] == wanted


@given(types, lengths, recipes)
def test_joined_runs_are_summed_up_as_one_run_is(name, counts, recipe):
    dtype, counts = BY_NAME[name], np.int64(counts)
    values = made(recipe, dtype, counts.sum())
    joined = summary.join(summaries(dtype, values, counts))
    (whole,) = summaries(dtype, values, counts.sum(keepdims=True))
    rounded = dict.fromkeys(["mean", "std", "norm"], 0)
    joined, whole = readable([joined, whole])
    assert joined._replace(**rounded) == whole._replace(**rounded)
    assert joined.norm == pytest.approx(whole.norm, 1e-11, 1e-320)
