"""Names that lead people and programs to expect another kind of file than we write."""

from __future__ import annotations

from fnmatch import fnmatchcase

#: A tool takes a target with one of these for a request to convert to that, and refuses it.
MODEL_SUFFIXES = (".h5", ".hdf5", ".keras", ".pt", ".pth", ".onnx", ".npy", ".gguf", ".tflite")

_KINDS = {
    "a PyTorch file": (
        "pytorch_model*.bin",
        "*_pytorch_model*.bin",
        "adapter_model.bin",
        "*.pt",
        "*.pth",
    ),
    "a SavedModel or a frozen graph": ("*.pb", "*.pbtxt"),
    "a Keras or HDF5 file": ("*.h5", "*.hdf5", "*.keras"),
    "an ONNX model": ("*.onnx",),
    "a TensorFlow Lite model": ("*.tflite",),
    "a GGUF or GGML model": ("*.gguf", "*.ggml", "ggml-*.bin"),
    "a Flax file": ("*.msgpack",),
    "a pickle": ("*.pkl", "*.pickle", "*.joblib"),
    "a Core ML model": ("*.mlmodel", "*.mlpackage"),
    "a PaddlePaddle file": ("*.pdparams",),
    "a MATLAB file": ("*.mat",),
    "a NumPy array": ("*.npy",),
    "an archive": ("*.zip", "*.tar", "*.tar.gz", "*.tgz"),
    "JSON": ("*.json",),
}


def expected_of(name: str) -> str | None:
    """What a file of this name would be taken for."""
    name = name.lower()
    matching = (kind for kind, globs in _KINDS.items() if any(fnmatchcase(name, g) for g in globs))
    return next(matching, None)
