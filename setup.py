"""Builds the optional C module. Everything else is in pyproject.toml."""

import os
import sysconfig
from glob import glob

import numpy
from setuptools import Extension, setup

native = Extension(
    "ckptcodec.wire._native",
    sorted(glob("src/ckptcodec/wire/c/*.c")),
    depends=sorted(glob("src/ckptcodec/wire/c/*.h")),
    include_dirs=[numpy.get_include()],
    # The other two let sums and comparisons of floats be vectorised. Neither needs a library.
    extra_compile_args=["-O3", "-fopenmp-simd", "-fno-trapping-math"],
    libraries=["m"],
    py_limited_api=True,
    optional=True,  # without a compiler, the install goes on
)

# Free-threaded builds have no stable ABI. The variable makes a wheel for any machine.
if sysconfig.get_config_var("Py_GIL_DISABLED") or os.environ.get("CKPTCODEC_NATIVE") == "0":
    setup()
else:
    setup(ext_modules=[native], options={"bdist_wheel": {"py_limited_api": "cp311"}})
