import ml_dtypes
import numpy as np
import pytest

import ckptcodec as cc
from tests import samples
from tests.helpers import assert_same, peak_memory, write_slices


def model(value, step):
    floats = {d: np.full(2, value, d) for d in ("float16", "float32", "complex64")}
    others = {"global_step": np.array(step), "note": np.array(b"%d" % step, object)}
    return floats | others | {"bf": np.array(value, ml_dtypes.bfloat16)}


@pytest.mark.parametrize(("weights", "mean"), [(None, 4), ([2, 1, 1], 3.25), ([1, 3, 0], 2.5)])
def test_floats_are_averaged_and_the_rest_comes_from_the_last(tmp_path, weights, mean):
    sources = [cc.save(tmp_path / f"m{i}", model(v, i), "bundle") for i, v in enumerate((1, 3, 8))]
    with cc.open(cc.average(sources, tmp_path / "mean", weights)) as found:
        assert found.format == "bundle"
        assert_same(found, model(mean, 2))


def test_sums_are_in_float64(path):
    sources = [{"h": np.float16([60_000]), "f": np.float32([v])} for v in (2**24, 1, 1, -(2**24))]
    assert_same(
        cc.load(cc.average(sources, path)), {"h": np.float16([60_000]), "f": np.float32([0.5])}
    )


def test_any_mix_of_formats_and_partitions(tmp_path):
    sliced = write_slices(tmp_path / "a", samples.SLICES[:3])
    other = cc.save(tmp_path / "b.safetensors", {"grid": samples.GRID * 3})
    assert_same(
        cc.load(cc.average([sliced, other], tmp_path / "c.npz")), {"grid": samples.GRID * 2}
    )


@pytest.mark.parametrize(
    ("other", "weights", "message"),
    [
        ({"w": [1.0], "x": [1.0]}, None, r"'x' \(absent against"),
        ({"w": [1.0, 2.0]}, None, r"\[1\] against float64 \[2\]"),
        ({"w": np.float32([1])}, None, "against float32"),
        ({"w": [1.0]}, [1], "1 weights for 2"),
        ({"w": [1.0]}, [1, -1], "add up"),
        ({"w": [1.0]}, [1, np.nan], "finite"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_writing(path, other, weights, message):
    with pytest.raises(ValueError, match=message):
        cc.average([{"w": [1.0]}, other], path, weights)
    assert not list(path.parent.iterdir())


def test_memory_stays_flat(path):
    cc.save(path, {"w": np.ones(1 << 24, np.float32)}, durable=False)
    assert peak_memory(lambda: cc.average([path] * 3, path.with_name("mean"))) < 32 << 20
