"""Exporting a model, running the result, and holding it against the original's outputs."""

import os
import runpy
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

import ckptcodec as cc
from ckptcodec.model.evaluation import evaluate
from ckptcodec.model.reading import Choice, read_model
from ckptcodec.tools.inputs import opened

#: How many seeds each generated case is tried with. `make test-ports` sets it to many.
SEEDS = range(int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("SEEDS", 1)))


class Dice:
    def __init__(self, name, seed):
        self.random = np.random.default_rng([seed, *name.encode()])

    def __call__(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, low=1, high=4):
        return int(self.random.integers(low, high + 1))

    def sizes(self, count, low=1, high=4):
        return tuple(self.size(low, high) for _ in range(count))

    def flag(self):
        return self(True, False)

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def ids(self, below, *shape):
        return self.random.integers(below, size=shape).astype(np.int32)

    def image(self, rank=2, channels=None):
        return self.normal(2, *self.sizes(rank, 6, 11), channels or self.size(2, 4))


def to_torch(source, **options):
    """The module, with its source as ``code``."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", cc.CheckpointWarning)
        folder = Path(scratch, "ported")
        cc.export(source, folder, to="torch", **options)
        code = (folder / "model.py").read_text()
        print(code)  # pytest shows it if the test fails
        module = runpy.run_path(str(folder / "model.py"))["load"]()
    module.code = code
    return module


def in_numpy(source, arrays, inputs=(), outputs=()):
    """The outputs as load_into computes them, to hold a port against."""
    with opened(source, None) as tensors:
        model = read_model(tensors, Choice.of(None, inputs, outputs, None))
        given = dict(zip(model.inputs.values(), map(np.asarray, arrays), strict=True))
        found = dict(evaluate(set(model.outputs.values()), given))
    return [found[each].astype(each.dtype) for each in model.outputs.values()]


def listed(outputs):
    if isinstance(outputs, dict):
        return [outputs[key] for key in sorted(outputs)]
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def outputs_of(module, arrays):
    with torch.no_grad():
        return [each.numpy() for each in listed(module(*map(torch.tensor, arrays)))]


def assert_same(found, wanted, tolerance=1e-4):
    """Within the tolerance of the largest output, and of the same type and shape."""
    found, wanted = ([np.asarray(each) for each in listed(side)] for side in (found, wanted))
    assert [(a.shape, a.dtype) for a in found] == [(b.shape, b.dtype) for b in wanted]
    for ours, theirs in zip(found, wanted, strict=True):
        if theirs.dtype.kind in "fc":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest + 1e-7)
        else:
            np.testing.assert_array_equal(ours, theirs)


def randomize(model, dice):
    """Keras starts biases and statistics at 0 or 1, which would hide a mix-up of them."""
    for weight in model.weights:
        if "float" in str(weight.dtype):
            spread = 1 / np.sqrt(np.prod(weight.shape[:-1])) if len(weight.shape) > 1 else 0.4
            values = dice.normal(*weight.shape) * np.float32(spread)
            is_positive = "variance" in weight.name or "gamma" in weight.name
            weight.assign(np.abs(values) + 0.5 if is_positive else values)
