"""The comparison of a stored model with a port, which is a NumPy function here."""

import numpy as np
import pytest

from ckptcodec.porting.layers.stored import model_of
from ckptcodec.porting.live import trial
from ckptcodec.tools.inputs import opened
from tests.model import graphs
from tests.porting.test_match import noise

KERNEL, DENSE = noise(1, 1, 2, 3), noise(12, 4)
CONV = {"name": "conv", "filters": 3, "kernel_size": [1, 1], "activation": "relu"}
CONV |= {"strides": [1, 1], "padding": "valid", "dilation_rate": [1, 1], "use_bias": False}
CONV |= {"data_format": "channels_last", "batch_input_shape": [None, 2, 2, 2]}
HEAD = {"name": "head", "units": 4, "activation": "softmax", "use_bias": False}


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def port(slip):
    """It takes its channels first."""

    def run(inputs, watch):
        watch("conv", ["conv"], x := np.einsum("nchw,co->nhwo", *inputs, KERNEL[0, 0]), -1)
        x = np.clip(x, 0, 20 if slip == "limit" else None)
        x = x.transpose((0, 3, 1, 2) if slip == "order" else (0, 1, 2, 3))
        watch("head", ["head"], x := x.reshape(-1, 12) @ DENSE, -1)
        return [x if slip == "logits" else softmax(x, 0 if slip == "axis" else 1)]

    return run


def verdict_of(folder, run, *between):
    layers = [("Conv2D", CONV, {"conv/kernel:0": KERNEL}), *between]
    layers += [("Flatten", {"name": "flat"}, {}), ("Dense", HEAD, {"head/kernel:0": DENSE})]
    with opened(graphs.keras_file(folder / "m.h5", "2.4.0", layers), None) as tensors:
        origins = {n: [key for key in tensors if f"{n}/kernel" in key] for n in ("conv", "head")}
        return trial.compare(model_of(tensors), origins, run)


@pytest.mark.parametrize("variant", [None, "logits"])
def test_a_right_port_agrees_in_its_own_layout(tmp_path, variant):
    assert verdict_of(tmp_path, port(variant)) == ({}, None)


@pytest.mark.parametrize(
    ("slip", "where"), [("order", "head"), ("limit", "head"), ("axis", "the outputs")]
)
def test_a_difference_is_reported_where_it_first_shows(tmp_path, slip, where):
    assert list(verdict_of(tmp_path, port(slip)).differences) == [where]


def test_a_port_that_takes_other_arguments_is_not_compared(tmp_path):
    differences, gap = verdict_of(tmp_path, lambda inputs, watch: inputs[1])
    assert not differences
    assert "raises IndexError for inputs of shape [2, 2, 2, 2]" in gap


def test_what_follows_a_lambda_is_still_compared(tmp_path):
    unknown = "Lambda", {"name": "own", "function": "f", "function_type": "function"}, {}
    assert list(verdict_of(tmp_path, port("axis"), unknown).differences) == ["the outputs"]
    assert "Lambda at 'own'" in verdict_of(tmp_path, port(None), unknown).gap
