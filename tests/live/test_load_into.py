import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch

import ckptcodec as cc
from tests.helpers import flip
from tests.live import models
from tests.live.test_rules import shift, stack, write


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For each model, a folder with what Keras 2 has saved of it, in several ways."""
    root = tmp_path_factory.mktemp("keras2")
    for name, inputs in models.MODELS.items():
        model, folder = getattr(models, name)(tf_keras), root / name
        if name == "convolutions":
            model.layers[0].adapt(inputs)
        model.compile(tf_keras.optimizers.legacy.Adam(0.05), "mse", metrics=["mae"])
        model.fit(inputs, np.ones(model(inputs).shape), batch_size=4, epochs=2, verbose=0)
        model.reset_states()
        model.save_weights(str(folder / "weights"))
        model.save(folder / "saved_model")
        write(folder / "wrapped", net=model, optimizer=model.optimizer, best=tf.Variable(0.5))
        np.save(folder / "outputs.npy", model(inputs))
    return root


@pytest.mark.parametrize("source", ["weights", "saved_model", "wrapped"])
@pytest.mark.parametrize("name", models.MODELS)
def test_keras_3_computes_what_keras_2_did(trained, name, source):
    models.check(keras, name, trained / name / source, np.load(trained / name / "outputs.npy"))


def test_also_on_pytorch_with_no_tensorflow(trained, without_tensorflow):
    without_tensorflow(models.__file__, trained, KERAS_BACKEND="torch")


def test_layers_with_names_of_their_own_go_by_those(tmp_path):
    def build(library, order):
        inputs = library.Input((3,))
        heads = {name: library.layers.Dense(3, name=name)(inputs) for name in order}
        return library.Model(inputs, list(heads.values()))

    old, new = build(tf_keras, ["mean", "scale"]), build(keras, ["scale", "mean"])
    cc.load_into(new, write(tmp_path / "a", model=old))
    np.testing.assert_equal(
        new.get_layer("mean").get_weights(), old.get_layer("mean").get_weights()
    )


def test_all_that_does_not_fit_is_reported_and_nothing_is_touched(tmp_path):
    old = stack(tf_keras, 4, 2)
    old.extra = tf.Variable([1.0])
    source, new = write(tmp_path / "a", model=old), stack(keras, 4, 5, 6)
    before = new.get_weights()
    with pytest.raises(
        ValueError, match=r"(?s)missing: .*unexpected: .*extra.*mismatched: .*\[4, 5\]"
    ):
        cc.load_into(new, source)
    np.testing.assert_equal(new.get_weights(), before)

    report = cc.load_into(new, source, strict=False)
    assert [len(each) for each in (report.loaded, report.mismatched, report.missing)] == [2, 2, 2]
    np.testing.assert_equal(new.get_weights(), old.get_weights()[:2] + before[2:])


def test_rules_move_its_layers_and_a_left_out_layer_keeps_its_position(tmp_path):
    old, new = stack(tf_keras, 3, 3), stack(keras, 3, 3, 3)
    old.save_weights(source := str(tmp_path / "a"))
    assert len(cc.load_into(new, source, [shift(1, 2)], strict=False).missing) == 2
    np.testing.assert_equal(new.get_weights()[4:], old.get_weights()[2:])

    for rules in ([shift(1, 2)], [{"from": "layer_with_weights-0/{x}", "drop": True}, shift(1, 2)]):
        cc.load_into(
            new := stack(keras, 3, 3, 3),
            cc.convert(source, f"{source}2", rules=rules).path,
            strict=False,
        )
        np.testing.assert_equal(new.get_weights()[4:], old.get_weights()[2:])


def test_between_two_models_that_fit_the_user_chooses(tmp_path):
    plain, averaged, new = stack(tf_keras, 2), stack(tf_keras, 2), stack(keras, 2)
    source = write(tmp_path / "a", plain=plain, averaged=averaged)
    with pytest.raises(ValueError, match="'averaged', 'plain' alike"):
        cc.load_into(new, source, strict=False)
    cc.load_into(new, source, {"unmatched": "drop", "rule": [{"from": "plain/{x}", "to": "{x}"}]})
    np.testing.assert_equal(new.get_weights(), plain.get_weights())


@pytest.mark.parametrize("kind", ["h5", "arrays", "keras 3"])
def test_other_sources(tmp_path, kind):
    def build(library):
        layers = [library.layers.Dense(3, name=name) for name in "ab"]
        return library.Sequential([library.Input((3,)), *layers])

    old, new = build(keras if kind == "keras 3" else tf_keras), build(keras)
    if kind == "h5":
        old.save(source := tmp_path / "m.h5")
    elif kind == "arrays":
        source = {variable.name: variable.numpy() for variable in old.weights}
    else:
        source = write(tmp_path / "a", model=old)
    cc.load_into(new, source)
    np.testing.assert_equal(new.get_weights(), old.get_weights())


@pytest.mark.parametrize(
    "model", [keras.layers.Dense(2), stack(tf_keras, 2), torch.nn.LazyLinear(2)]
)
def test_a_model_that_is_not_built_or_not_of_ours(model):
    with pytest.raises((ValueError, TypeError), match=r"once|must be of Keras 3"):
        cc.load_into(model, {"w": 1.0})


RULES = [
    {"from": "{x}/kernel", "to": "{x}.weight", "rearrange": "i o -> o i"},
    {"from": "{x}/{y}", "to": "{x}.{y}"},
]


@pytest.mark.parametrize("stored", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorch_by_name_after_rules(path, stored, dtype):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2, affine=False)).to(
        dtype
    )
    kernel = np.arange(6).reshape(3, 2).astype(stored)
    tensors = dict.fromkeys(["0/bias", "1/running_mean", "1/running_var"], kernel[1])
    source = cc.save(
        path, tensors | {"0/kernel": kernel, "0/kernel/Adam": kernel, "global_step": 1}, "bundle"
    )
    assert cc.load_into(model, source, RULES).ok
    assert model[0].weight.tolist() == [[0, 2, 4], [1, 3, 5]]
    assert (model[0].weight.dtype, model[1].running_var.tolist()) == (dtype, [2, 3])


def test_a_tied_weight_is_needed_once():
    model = torch.nn.Sequential(torch.nn.Embedding(2, 2), torch.nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    assert cc.load_into(model, {"0.weight": np.eye(2)}).ok
    with pytest.raises(ValueError, match="two differ"):
        cc.load_into(model, {"0.weight": np.ones((2, 2)), "1.weight": np.zeros((2, 2))})
    assert model[1].weight.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("fault", ["damage", "overflow", "kind", "transposed"])
def test_no_error_leaves_a_module_half_filled(path, fault):
    model = torch.nn.Linear(3, 2).half()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    weight = {
        "overflow": np.full((2, 3), 1e9),
        "kind": np.ones((2, 3), int),
        "transposed": np.ones((3, 2)),
    }
    cc.save(path, {"bias": np.ones(2), "weight": weight.get(fault, np.ones((2, 3)))}, "bundle")
    if fault == "damage":
        flip(f"{path}.data-00000-of-00001", -1)
    with pytest.raises(cc.CheckpointError, match="weight"):
        cc.load_into(model, path)
    torch.testing.assert_close(model.state_dict(), before)


def test_match_finds_the_rules_for_a_fresh_module():
    def stacked(*widths):
        return torch.nn.Sequential(
            torch.nn.Conv2d(*widths[:2], 3), torch.nn.Flatten(), torch.nn.Linear(*widths[1:])
        )

    conv, dense = models.RANDOM.random((3, 3, 2, 4)), models.RANDOM.random((4, 4))
    source = {
        "conv/kernel": conv,
        "conv/bias": np.ones(4),
        "fc/kernel": dense,
        "fc/bias": np.arange(4.0),
    }
    model = stacked(2, 4, 4)
    cc.load_into(model, source, cc.match(source, model.state_dict()).rules)
    image = models.RANDOM.random((1, 3, 3, 2))
    wanted = (tf.nn.conv2d(image, conv, 1, "VALID")[0, 0] + 1) @ dense + np.arange(4)
    found = model(torch.from_numpy(image).permute(0, 3, 1, 2).float())
    np.testing.assert_allclose(found.detach(), wanted, rtol=1e-5)


def test_branches_keep_their_weights_when_their_operations_are_rewritten(tmp_path):
    def build(library, spread):
        inputs = library.Input((3,))
        mean, scale = library.layers.Dense(4)(inputs), library.layers.Dense(4)(inputs)
        return library.Model(inputs, library.layers.ReLU()(mean) + spread(scale))

    old = build(tf_keras, lambda x: tf.exp(0.5 * x))
    new = build(keras, keras.layers.Lambda(lambda x: keras.ops.exp(0.5 * x)))
    with pytest.raises(ValueError, match="made in one order and are listed in another"):
        cc.load_into(new, write(tmp_path / "a", model=old))
    old.save(tmp_path / "saved")  # which has the connections
    cc.load_into(new, tmp_path / "saved")
    np.testing.assert_allclose(new(models.STEPS[0]), old(models.STEPS[0]), rtol=1e-5)


def test_a_layer_with_only_a_counter_and_a_metric_of_the_model(tmp_path):
    def build(library):
        class Counter(library.layers.Layer):
            def build(self, shape):
                self.calls = self.add_weight(
                    name="calls", shape=(), dtype="int32", initializer="zeros", trainable=False
                )

            def call(self, x):
                return x

        layers = [Counter(), library.layers.Dense(3), library.layers.Dense(3)]
        layers[1].auc = library.metrics.AUC()
        return library.Sequential([library.Input((3,)), *layers])

    old, new = build(tf_keras), build(keras)
    cc.load_into(new, write(tmp_path / "a", model=old))
    np.testing.assert_equal(new.layers[2].get_weights(), old.layers[2].get_weights())
