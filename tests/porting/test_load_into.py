"""load_into without a framework. tests/live holds it against the real ones."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import einops
import numpy as np
import pytest

import ckptcodec as cc
from tests.model import graphs
from tests.porting.test_match import noise


class Tensor(np.ndarray):
    """As much of a torch.Tensor as filling one takes."""

    is_meta = False

    def copy_(self, other):
        self[...] = other


class Module:
    """A container whose ``forward`` is unknown."""

    def __init__(self, **children):
        self.children, self.own = children, {}

    def named_modules(self, remove_duplicate=True):
        return [("", self), *self.children.items()]

    def buffers(self):
        return []

    def state_dict(self, keep_vars=False):
        own = ((scope, each.own) for scope, each in self.children.items())
        return {f"{scope}.{name}": t for scope, tensors in own for name, t in tensors.items()}


class Linear(Module):
    def __init__(self, inputs, outputs, bias=True):
        shapes = {"weight": (outputs, inputs)} | ({"bias": (outputs,)} if bias else {})
        self.own = {name: np.full(shape, 9, "f").view(Tensor) for name, shape in shapes.items()}

    def forward(self):
        raise NotImplementedError

    forward.__module__ = "torch.nn"


class BatchNorm1d(Linear):
    def __init__(self, size, eps):
        names = ("weight", "bias", "running_mean", "running_var")
        self.own, self.eps = {name: np.full(size, 9, "f").view(Tensor) for name in names}, eps


class Classes(SimpleNamespace):
    def __getattr__(self, name):
        return ()


@pytest.fixture(autouse=True)
def torch(monkeypatch):
    einops.rearrange(np.zeros(1), "a -> a")  # or its first call would look into the stand-in
    parameter = SimpleNamespace(is_lazy=lambda tensor: False)
    made = SimpleNamespace(
        nn=Classes(Module=Module, Linear=Linear, BatchNorm1d=BatchNorm1d, parameter=parameter),
        Tensor=(),
        float16="float16",
        bfloat16="bfloat16",
        is_tensor=lambda thing: isinstance(thing, Tensor),
        from_numpy=lambda array: array,
        no_grad=nullcontext,
    )
    monkeypatch.setitem(sys.modules, "torch", made)


def dense(name, inputs, outputs, **more):
    weights = {f"{name}/kernel:0": noise(inputs, outputs), f"{name}/bias:0": noise(outputs)}
    return "Dense", {"name": name, "units": outputs, "activation": "linear", **more}, weights


def keras_file(folder, *layers):
    layers[0][1]["batch_input_shape"] = [None, 4]
    return graphs.keras_file(folder / "m.h5", "2.4.0", layers)


def fill(module, source, **options):
    return cc.load_into(module, source, cc.match(source, module).rules, **options)


def test_layers_in_a_chain_are_loaded_in_its_order_whatever_their_names(tmp_path):
    layers = dense("z", 4, 4), dense("a", 4, 4)
    module = Module(fc1=Linear(4, 4), fc2=Linear(4, 4))
    assert fill(module, keras_file(tmp_path, *layers)).ok
    np.testing.assert_equal(module.state_dict()["fc1.weight"], layers[0][2]["z/kernel:0"].T)
    np.testing.assert_equal(module.state_dict()["fc2.bias"], layers[1][2]["a/bias:0"])


def test_a_weight_that_match_leaves_out_is_missing_for_that_reason(tmp_path):
    source = keras_file(tmp_path, dense("dense", 4, 4), dense("dense_1", 4, 4))
    module = Module(left=Linear(4, 4), right=Linear(4, 4))
    with pytest.raises(cc.CheckpointError, match=r"unsettled: .*'left\.weight'.*does not settle"):
        fill(module, source)
    assert all((each == 9).all() for each in module.state_dict().values())
    assert fill(module, source, strict=False).unsettled.keys() == module.state_dict().keys()


@pytest.mark.parametrize("has_model", [True, False])
def test_a_bias_that_the_module_lacks_is_not_dropped_in_silence(tmp_path, has_model):
    layer = dense("d", 4, 3)
    source = keras_file(tmp_path, layer) if has_model else layer[2]
    (key,) = fill(Module(fc=Linear(4, 3, bias=False)), source, strict=False).unexpected
    assert key.endswith("d/bias:0")


def test_a_layer_in_the_middle_is_not_dropped_in_silence(tmp_path):
    source = keras_file(tmp_path, dense("a", 4, 5), dense("b", 5, 5), dense("c", 5, 2))
    with pytest.raises(cc.CheckpointError, match=r"unexpected: .*b/kernel"):
        fill(Module(first=Linear(4, 5), last=Linear(5, 2)), source)


@pytest.mark.parametrize(
    ("extra", "is_needed"),
    [
        ({"dense_1/kernel": (5, 5), "dense_1/bias": (5,)}, True),
        ({"norm/gamma": (5,), "norm/beta": (5,)}, True),
        ({"norm/gamma": (5,), "head/kernel": (2, 7)}, True),
        ({"dense_3/kernel": (2, 7), "norm/gamma": (7,)}, False),
    ],
)
def test_without_a_model_only_a_head_is_dropped_in_silence(extra, is_needed):
    shapes = {"dense/kernel": (4, 5), "dense_2/kernel": (5, 2), **extra}
    source = {name: noise(*shape) for name, shape in shapes.items()}
    module = Module(fc1=Linear(4, 5, bias=False), fc2=Linear(5, 2, bias=False))
    assert (next(iter(extra)) in fill(module, source, strict=False).unexpected) == is_needed
    on_purpose = [{"from": name, "drop": True} for name in extra]
    assert cc.load_into(module, source, on_purpose + cc.match(source, module).rules).ok


@pytest.mark.parametrize("epsilon", [1e-3, 1e-5])
def test_a_norm_without_a_scale_gets_ones_and_has_its_epsilon_checked(tmp_path, epsilon):
    weights = {f"n/{name}:0": noise(4) for name in ("beta", "moving_mean", "moving_variance")}
    settings = {"name": "n", "axis": -1, "epsilon": 1e-3, "scale": False}
    module = Module(norm=BatchNorm1d(4, epsilon))
    report = fill(
        module, keras_file(tmp_path, ("BatchNormalization", settings, weights)), strict=False
    )
    difference = {"norm": "epsilon 0.001 in the checkpoint but 1e-05 in the model"}
    assert report.mismatched == ({} if epsilon == 1e-3 else difference)
    assert module.state_dict()["norm.weight"].tolist() == [1] * 4


def test_a_rule_that_does_not_transpose_a_square_kernel_is_mismatched(tmp_path):
    rules = [{"from": "d/kernel", "to": "fc.weight"}, {"from": "d/bias", "to": "fc.bias"}]
    with pytest.raises(cc.CheckpointError, match=r"'fc\.weight' are out of order"):
        cc.load_into(Module(fc=Linear(4, 4)), keras_file(tmp_path, dense("d", 4, 4)), rules)


def test_ema_loads_the_averages():
    source = {"w": noise(4, 3), "w/ExponentialMovingAverage": noise(4, 3)}
    module = Module(fc=Linear(4, 3, bias=False))
    assert fill(module, source, ema=True).ok
    np.testing.assert_equal(
        module.state_dict()["fc.weight"], source["w/ExponentialMovingAverage"].T
    )
    with pytest.raises(cc.CheckpointError, match="no moving averages"):
        fill(module, {"w": source["w"]}, ema=True)
