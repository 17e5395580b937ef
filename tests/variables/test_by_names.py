"""Which tensors --strip-optimizer drops, and what it says of the others."""

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import CORPUS, object_based

T5 = CORPUS.with_name("samples") / "t5-index-only"
MODEL = {"dense/kernel": (4, 8), "dense/bias": (8,), "global_step": ()}


def strip(path, shapes):
    tensors = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    return set(cc.convert(tensors, path, strip_optimizer=True, dry_run=True).dropped)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "state",
    [
        {"dense/kernel/AdamWeightDecayOptimizer": (4, 8), "dense/kernel/LAMBOptimizer_1": (4, 8)},
        {"dense/kernel/MyOwnOptimizer": (4, 8)},
        {
            f"dense/{w}/Unheard{n}": MODEL[f"dense/{w}"]
            for w in ("kernel", "bias")
            for n in ("", "_1")
        },
        {"dense/kernel_slot_vr": (4,), "dense/kernel_slot_vc": (8,), "dense/bias_slot_v": (8,)},
        {"train/dense/kernel/Adafactor": (4,), "train/dense/kernel/Adafactor_1": (8,)},
        {"cudnn_lstm/opaque_kernel/Adam": (99,), "beta1_power": ()},
        {"training/Adam/Variable": (4, 8), "training/Adam/Variable_2": (1,), "Adam/lr": ()},
        {"training_1/SGD/moment_0_1": (8,), "SGD_1/iterations": (), "SGD_1/momentum": ()},
        {"training/Unheard/Variable": (8,), "Unheard/iterations": (), "Unheard/lr": ()},
        {"Adam/m/dense/kernel": (4, 8), "training/RMSprop/dense/bias/rms": (8,)},
    ],
    ids=lambda state: next(iter(state)),
)
def test_slots_go_by_their_kind(path, state):
    assert strip(path, MODEL | state) == set(state)


@pytest.mark.parametrize(
    "doubtful",
    [
        {"dense/kernel/mask": (4, 8)},
        {"dense/kernel/Unheard": (4, 8)},
        {"dense/kernel/Mask": (4, 8), "dense/kernel/Mask_1": (4, 8)},
        {"dense/kernel_slot_keys": (4, 8)},
        {"orphan/Adam": (4, 8)},
        {"orphan_slot_v": (4, 8)},
        {"dense/kernel_slot_v": (5, 5)},
        {"train/dense/kernel/Adam": (5, 5)},
        {"training/Adam/Variable": (5, 5)},
        {"training/head/Variable": (4, 8)},
        {"momentum/dense/kernel": (4, 8)},
    ],
    ids=str,
)
def test_what_only_looks_like_a_slot_is_kept_and_named(path, doubtful):
    with pytest.warns(cc.CheckpointWarning, match=f"kept: {next(iter(doubtful))!r}"):
        assert strip(path, MODEL | doubtful) == set()


@pytest.mark.filterwarnings("error")
def test_averages_and_weights_with_similar_names_stay_without_a_word(path):
    names = ["dense/bias/ExponentialMovingAverage", "dense/bias/ExponentialMovingAverage_1"]
    names += ["dense/bias/adam_ema", "lambda/kernel", "adapter/kernel", "million/kernel"]
    weights = dict.fromkeys(names, (8,)) | {"norm/momentum": (), "Attention/scale": ()}
    weights |= {"dense/bias/momentum": (), "MomentumEncoder/temperature": ()}
    assert strip(path, MODEL | weights | {"dense/bias/Adam": (8,)}) == {"dense/bias/Adam"}


@pytest.mark.skipif(not T5.exists(), reason="there is no ../shared/samples beside this checkout")
@pytest.mark.filterwarnings("ignore:some tensors can be listed")
def test_a_real_t5_loses_its_adafactor_slots(path):
    report = cc.convert(T5, path, strip_optimizer=True, dry_run=True)
    assert len(report.dropped) == 52
    assert all("_slot_" in name for name in report.dropped)


def test_it_is_said_that_the_moving_averages_go(path):
    source = object_based(
        {"w": ("w", [1.0]), "optimizer/_model_variables_moving_average/0": ("average", [2.0])}
    )
    with pytest.warns(cc.CheckpointWarning, match="use_ema"):
        assert len(cc.convert(source, path, strip_optimizer=True).dropped) == 1


@pytest.mark.parametrize("scope", ["Generator", "MomentumEncoder"])
def test_the_scalars_of_a_model_that_counts_its_steps_stay(path, scope):
    model = {f"{scope}/w": (4,), f"{scope}/gamma": (), f"{scope}/iteration": ()}
    slots = {f"{scope}/w/Adam": (4,), f"{scope}/gamma/Adam": ()}
    assert strip(path, model | slots) == set(slots)


def test_a_slot_follows_its_weight_through_a_rename(path):
    tensors = dict.fromkeys(["w", "w/Adam", "w/Adam_1"], np.ones(2))
    cc.convert(tensors, path, rename={"w": "kernel"})
    assert list(cc.load(path)) == ["kernel", "kernel/Adam", "kernel/Adam_1"]
    assert "kernel/Adam" in cc.convert(tensors, path, rename=("^w", "kernel")).written.values()


def test_an_excluded_weight_takes_its_slots_along_whatever_is_included(path):
    tensors = dict.fromkeys(["v", "w", "w/Adam", "w/Adam_1"], np.ones(2))
    assert list(cc.convert(tensors, path, include="*", exclude="w").written) == ["v"]
    assert list(cc.convert(tensors, path, include="*/Adam").written) == ["w/Adam"]
