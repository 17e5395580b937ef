import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ckptcodec as cc
from ckptcodec.numerics import numbers
from tests import samples
from tests.helpers import arrays, peak_memory, write_slices, write_typed
from tests.tools.test_verify import large, spoil

NAN, INF = math.nan, math.inf


def one(old, new, **options):
    return cc.diff({"w": old}, {"w": new}, **options).tensors[0]


def test_each_status_and_the_summary():
    old = {"same": [1], "removed": [1], "shape": [1], "value": [1.0, 2, 3, 4], "type": np.int8(1)}
    new = {"same": [1], "added": [1], "shape": [[1]], "value": [1.0, 2, 6, 8], "type": np.int16(1)}
    found = cc.diff(old, new)
    assert [(t.name, t.status) for t in found.tensors] == [
        *(("added", "added"), ("removed", "removed"), ("same", "unchanged")),
        *(("shape", "shape_changed"), ("type", "value_changed"), ("value", "value_changed")),
    ]
    assert found.summary == cc.DiffSummary(1, 1, 1, 2, 1, 2)
    retyped, value = found.tensors[-2:]
    assert (retyped.old_dtype, retyped.new_dtype, retyped.changed_elements) == ("int8", "int16", 0)
    assert (value.max_abs_diff, value.mean_abs_diff, value.changed_elements) == (4, 1.75, 2)
    assert found.summary.has_changes()
    assert not cc.DiffSummary().has_changes()
    assert not cc.DiffSummary(unchanged=3).has_changes()


@given(
    st.sampled_from(
        [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, "f8", "c8", "i1", "u8", "i8", "?"]
    ),
    npst.arrays("i1", (2, 30), elements=st.integers(0, 100)),
    st.sampled_from([(0, 0), (3, 0), (0.5, 0.25)]),
)
def test_the_figures_are_numpys_however_the_runs_fall(monkeypatch, dtype, pair, tolerances):
    monkeypatch.setattr(numbers, "CHUNK_ELEMENTS", 7)
    old, new = (pair * (1 + 2j) if dtype == "c8" else pair).astype(dtype)
    found = one(old, new, atol=tolerances[0], rtol=tolerances[1])
    a, b = old.astype(complex), new.astype(complex)
    apart = abs(b - a)
    assert found.changed_elements == (apart > tolerances[0] + tolerances[1] * abs(a)).sum()
    assert (found.status == "unchanged") == (not found.changed_elements)
    if found.changed_elements and a.any() and b.any():
        size, norm = np.linalg.norm(a), np.linalg.norm
        wanted = apart.max(), apart.mean(), norm(apart) / size, np.vdot(a, b).real / size / norm(b)
        figures = (
            found.max_abs_diff,
            found.mean_abs_diff,
            found.relative_l2,
            found.cosine_similarity,
        )
        assert figures == pytest.approx(wanted)
        assert sum(found.histogram.counts) == 30


@pytest.mark.parametrize(
    ("old", "new", "changed", "largest"),
    [
        ([NAN, INF, -0.0], [-NAN, INF, 0.0], 0, None),
        ([NAN, INF, 1.0], [NAN, INF, 3.0], 1, 2),
        ([NAN, 1.0, INF, INF], [1.0, NAN, -INF, 1.0], 4, INF),
        ([2**62], [2**62 + 1], 1, 1),
        ([-(2**63)], [2**63 - 1], 1, 2**64 - 1),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 2]), 1, 1),
        (np.uint64([2**64 - 1, 5]), np.int64([-1, 5]), 1, 2**64),
        ([b"a", b"b\0"], [b"a", b"b"], 1, None),
        ([b"1"], [1], 1, None),
        ([1j], [1.0], 1, math.sqrt(2)),
    ],
    ids=str,
)
def test_awkward_values(old, new, changed, largest):
    found = one(old, new, rtol=1e-30)
    assert (found.changed_elements, found.max_abs_diff) == (changed, largest)


def test_tolerance_is_exact_for_64_bit_integers_and_relative_to_the_old():
    assert one([0], [2**60 + 1], atol=2.0**60).changed_elements == 1
    assert one([0], [2**60], atol=2.0**60).changed_elements == 0
    assert (
        one([2.0], [1.0], rtol=0.5).changed_elements,
        one([1.0], [2.0], rtol=0.5).changed_elements,
    ) == (0, 1)
    with pytest.raises(ValueError, match="0 or more"):
        one([1], [1], atol=NAN)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_norms_neither_overflow_nor_vanish(scale):
    found = one(np.array([3.0, 4.0]) * scale, np.array([4.0, 3.0]) * scale)
    assert (found.relative_l2, found.cosine_similarity) == pytest.approx((2**0.5 / 5, 24 / 25))


def test_partitioning_and_format_make_no_difference(tmp_path, format):
    sliced = write_slices(tmp_path / "a", samples.SLICES, format, shards=2)
    assert cc.diff(sliced, cc.save(tmp_path / "b", samples.JOINED)).summary == cc.DiffSummary(
        unchanged=3
    )
    typed = samples.of_each(samples.BUNDLE_DTYPES)
    with cc.open(write_typed(tmp_path / "c", typed, "bundle")) as checkpoint:
        for other in (checkpoint, arrays(typed), write_typed(tmp_path / "d", typed, "v3-stream")):
            assert not cc.diff(checkpoint, other).summary.has_changes()


def test_filters():
    old, new = {"a/w": 1, "a/w/Adam": 1, "b": 1}, {"a/w": 1, "a/w/Adam": 2}
    assert [t.name for t in cc.diff(old, new, include="a/*", exclude=["*/Adam"]).tensors] == ["a/w"]
    with pytest.raises(KeyError, match="no tensor matches"):
        cc.diff(old, new, include="typo*")


def test_damage_is_an_error_not_a_difference(tmp_path, format):
    paths = [cc.save(tmp_path / name, large(), format) for name in "ab"]
    spoil(paths[1], large()["c"])
    with pytest.raises(cc.CorruptCheckpointError, match="'c'"):
        cc.diff(*paths)


@pytest.mark.slow
def test_a_change_in_the_last_element_is_found_in_flat_memory(tmp_path):
    values = np.ones(1 << 24, np.float32)
    old = cc.save(tmp_path / "a", {"w": values}, durable=False)
    values[-1] = 2
    new, found, calls = cc.save(tmp_path / "b.npz", {"w": values}, durable=False), [], []
    job = lambda: found.append(cc.diff(old, new, progress=lambda *c: calls.append(c)))  # noqa: E731
    assert peak_memory(job) < 16 << 20
    assert found[0].summary.total_changed_elements == 1
    assert calls == sorted(calls)
    assert (len(calls) > 10, calls[-1]) == (True, (1 << 27, 1 << 27))
