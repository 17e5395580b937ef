"""How many cases the tests that could try any number do try. THOROUGH=1 asks for more."""

import itertools
import os

IS_THOROUGH = os.environ.get("THOROUGH") == "1"


def cases(thorough):
    return thorough if IS_THOROUGH else thorough // 10


def bits(size):
    """The (offset, bit) pairs to flip in ``size`` bytes: all, or else one in every third byte."""
    if IS_THOROUGH:
        return list(itertools.product(range(size), range(8)))
    return [(offset, offset % 8) for offset in some(range(size))]


def some(parameters):
    """Every third of those that differ only in degree."""
    return parameters if IS_THOROUGH else parameters[::3]
