from itertools import pairwise

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tests import samples

names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8)
shapes = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@st.composite
def typed_arrays(draw, dtypes, shapes=shapes):
    dtype, shape = draw(st.sampled_from(dtypes)), draw(shapes)
    if dtype in samples.ML_DTYPES or dtype == "string" or draw(st.booleans()):
        return samples.noise(dtype, shape, draw(st.integers(0, 99))), dtype
    return draw(npst.arrays(samples.numpy_type(dtype), shape)), dtype


def checkpoints(dtypes):
    return st.dictionaries(names, typed_arrays(dtypes), min_size=1, max_size=5)


@st.composite
def partitions(draw, shape):
    """Indexes that cover ``shape`` exactly, cut along any dimensions and in any order."""
    parts = [tuple(slice(0, n) for n in shape)]
    for _ in range(draw(st.integers(0, 6))):
        part = parts.pop(draw(st.integers(0, len(parts) - 1)))
        axis = draw(st.integers(0, len(shape) - 1))
        low, high = part[axis].start, part[axis].stop
        cuts = [low, draw(st.integers(low, high)), high]
        sides = [slice(a, b) for a, b in pairwise(cuts) if a < b]
        parts += [(*part[:axis], side, *part[axis + 1 :]) for side in sides]
    return draw(st.permutations(parts))


@st.composite
def partitioned(draw):
    """An array, and slices for ``write_slices`` that make it up under the name "w"."""
    shape = draw(npst.array_shapes(max_dims=3, max_side=6))
    dtype = draw(st.sampled_from(["float32", "int16", "string"]))
    whole = np.array(samples.noise(dtype, shape))
    return whole, [("w", whole, index) for index in draw(partitions(shape))]
