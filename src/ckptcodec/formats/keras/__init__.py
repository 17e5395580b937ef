"""Keras's weights: .h5 and .weights.h5, which are HDF5, and .keras, a zip archive with one."""

WEIGHTS = "model.weights.h5"
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
