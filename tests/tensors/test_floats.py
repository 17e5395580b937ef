"""The C module's casts give the bits that NumPy's and ml_dtypes' do."""

import itertools

import numpy as np
import pytest

from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.tensors import floats
from ckptcodec.wire import native
from tests.helpers import with_and_without_c

pytestmark = pytest.mark.usefixtures("each_variant_of_the_c")
PAIRS = list(itertools.permutations(["float16", "bfloat16", "float32"], 2))


def awkward(name):
    """Every 16-bit value; in float32, each with the low bits that decide how it is rounded."""
    high = np.arange(1 << 16, dtype=np.uint32)
    if name != "float32":
        return high.astype(np.uint16).view(BY_NAME[name].numpy)
    ties = np.arange(0, 1 << 16, 1 << 12, dtype=np.uint32)
    low = np.concatenate([ties, ties + 1, ties + 0xFFF])
    return (high[:, None] << 16 | low).reshape(-1).view(np.float32)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_every_finite_result_is_numpys(source, target):
    values, natural, wanted = awkward(source), BY_NAME[source], BY_NAME[target]
    expected, _ = floats._rounded_by_numpy(values, natural, wanted)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(expected.astype(np.float32))
    out, types = np.empty(is_finite.sum(), wanted.numpy), floats.NATIVE_TYPES
    assert native.core.cast(values[is_finite], types[natural], out, types[wanted])
    assert out.tobytes() == expected[is_finite].tobytes()


@pytest.mark.parametrize(("source", "target"), PAIRS)
@pytest.mark.parametrize("value", [65519.996, 65520, 3.3961e38, 3.3962e38, np.inf, np.nan])
def test_overflows_and_nans_are_left_to_numpy(source, target, value):
    with np.errstate(all="ignore"):
        values = np.float32([*range(5000), -value]).astype(BY_NAME[source].numpy)
    in_c, in_numpy = with_and_without_c(
        lambda: floats.rounded(values, BY_NAME[source], BY_NAME[target])
    )
    assert in_c[0].tobytes() == in_numpy[0].tobytes()
    assert in_c[1] == in_numpy[1]
