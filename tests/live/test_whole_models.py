"""Whole models from each kind of file: seeded random ones, and Keras's applications."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch

import ckptcodec as cc
from tests.live.ported import SEEDS, Dice, assert_same, outputs_of, randomize, to_torch
from tests.live.test_keras_models import assert_described, call, count, freeze

APPLICATIONS = ["MobileNetV2", "ResNet50", "EfficientNetB0", "InceptionV3", "DenseNet121"]


def _image_block(layers, d, x):
    size, stride = d.size(1, 3), d(1, 1, 2)
    window = {"kernel_size": size, "strides": stride, "padding": "same"}
    pooling = d(layers.MaxPooling2D, layers.AveragePooling2D)(size + 1, stride, "same")
    match d("conv", "conv", "pool", "norm", "up", "residual", "branches", "gate"):
        case "conv":
            kind = d(layers.Conv2D, layers.SeparableConv2D)
            return kind(d.size(2, 5), **window, activation=d("tanh", "swish", "elu", None))(x)
        case "pool":
            return pooling(
                layers.DepthwiseConv2D(size, padding="same", depth_multiplier=d(1, 2))(x)
            )
        case "norm":
            return layers.Dropout(0.1)(
                d(layers.BatchNormalization, layers.LayerNormalization)(epsilon=0.1)(x)
            )
        case "up" if x.shape[1] < 12:
            return d(
                layers.Conv2DTranspose(3, **window),
                layers.UpSampling2D(2, interpolation=d("nearest", "bilinear")),
            )(x)
        case "branches":
            return layers.Concatenate()([layers.Conv2D(2, **window)(x), pooling(x)])
        case "gate":
            gate = layers.Dense(x.shape[-1], "sigmoid")(layers.GlobalAveragePooling2D()(x))
            return layers.Multiply()([x, layers.Reshape((1, 1, x.shape[-1]))(gate)])
    return layers.Add()(
        [x, layers.Conv2D(x.shape[-1], 3, padding="same", dilation_rate=d(1, 2))(x)]
    )


def _sequence_block(layers, d, x):
    cell = d(layers.LSTM, layers.GRU, layers.SimpleRNN)(3, return_sequences=True)
    match d("cell", "both", "conv", "attention"):
        case "cell":
            return cell(x)
        case "both":
            return layers.Bidirectional(cell)(x)
        case "conv":
            return layers.Conv1D(4, d.size(1, 3), padding=d("same", "causal"), activation="gelu")(x)
    return layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 2)(x, x)]))


def random_model(k, seed):
    """Convolutional blocks, then perhaps some over a sequence, and a dense head."""
    k.backend.clear_session()
    d, layers = Dice("model", seed), k.layers
    array = d.image()
    x = start = k.Input(array.shape[1:], name="in0")
    for _ in range(d.size(1, 5)):
        x = _image_block(layers, d, x)
    if d.flag():
        x = layers.Reshape((x.shape[1], -1))(x)
        for _ in range(d.size(1, 2)):
            x = _sequence_block(layers, d, x)
    model = k.Model(start, layers.Dense(3, name="head")(layers.Flatten()(x)))
    randomize(model, d)
    return model, array


def _as_training_graph(config, values, array, prefix):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        twin = tf_keras.Model.from_config(config)
        tf.identity(
            twin(
                tf.compat.v1.placeholder(tf.float32, [None, *array.shape[1:]], "x"), training=False
            ),
            "y",
        )
        for variable, value in zip(twin.weights, values, strict=True):
            session.run(variable.assign(value))
        tf.compat.v1.train.Saver(twin.weights).save(session, str(prefix))
    return {"outputs": ["y"]}


def saved_in_every_way(k, model, array, folder):
    """Each file, with the options that it needs."""
    for suffix in (".h5", ".keras"):
        model.save(folder / f"m{suffix}")
        yield folder / f"m{suffix}", {}
    if k is keras:
        model.export(folder / "served", verbose=False)
    else:
        model.save(folder / "served")
        model.save(folder / "untraced", save_traces=False)
        yield folder / "untraced", {}
    yield folder / "served", {}
    yield folder / "frozen.pb", freeze(model, [array], folder / "frozen.pb")
    if k is tf_keras:
        yield (
            folder / "ckpt",
            _as_training_graph(model.get_config(), model.get_weights(), array, folder / "ckpt"),
        )


def squares(gradients):
    """Their sum, which is the same in any layout."""
    return sum(float(np.square(np.asarray(each, np.float64)).sum()) for each in gradients)


@pytest.mark.parametrize("seed", range(4 * SEEDS.start, 4 * SEEDS.stop))
@pytest.mark.parametrize("k", [tf_keras, keras], ids=["Keras 2", "Keras 3"])
def test_a_random_model_has_the_same_outputs_and_gradients(k, seed, tmp_path):
    model, array = random_model(k, seed)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(array))
        loss = tf.reduce_sum(tf.sin(wanted := model(x, training=False)))
    of_input, *of_weights = tape.gradient(loss, [x, *model.trainable_weights])

    for path, options in saved_in_every_way(k, model, array, tmp_path):
        module, ours = to_torch(path, **options), torch.tensor(array, requires_grad=True)
        torch.sin(found := module(ours)).sum().backward()
        assert_same(found.detach(), wanted)
        assert_same(ours.grad, of_input, tolerance=1e-3)
        assert_same(outputs_of(module, [array[:1]]), wanted[:1], tolerance=1e-3)
        if path.suffix != ".pb":  # which no longer says what was trained
            trained = [each for each in module.parameters() if each.requires_grad]
            assert squares(each.grad for each in trained) == pytest.approx(
                squares(of_weights), rel=1e-3
            )
            assert cc.describe(path).parameters["trainable"] == count(model.trainable_weights)


@pytest.mark.parametrize("name", APPLICATIONS if len(SEEDS) > 1 else APPLICATIONS[:1])
def test_an_application(name, tmp_path):
    tf_keras.backend.clear_session()
    size = 80 if name == "InceptionV3" else 64
    model = getattr(tf_keras.applications, name)(
        weights=None, input_shape=(size, size, 3), classifier_activation=None
    )
    randomize(model, dice := Dice(name, 0))
    array = dice.normal(2, size, size, 3) * (100 if name == "EfficientNetB0" else 1)
    wanted = call(model, [array])
    assert np.abs(wanted[0][0] - wanted[0][1]).max() > 0  # the input still counts at the end
    model.save(tmp_path / "m.h5")
    model.save(tmp_path / "served")
    for path in (tmp_path / "m.h5", tmp_path / "served"):
        assert_described(path, model, wanted)
        layers = {
            each["name"]: (each["kind"], each["output_shape"]) for each in cc.describe(path).layers
        }
        assert layers == {
            e.name: (type(e).__name__, list(e.output_shape)) for e in model.layers[1:]
        }
        assert_same(outputs_of(to_torch(path), [array]), wanted)
        cc.export(path, tmp_path / "new.keras", overwrite=True)
        assert_same(call(keras.saving.load_model(tmp_path / "new.keras"), [array]), wanted)


def test_an_object_without_a_signature_is_exported_by_its_call(tmp_path):
    d, saved = Dice("", 0), tf.Module()
    saved.kernel, shift = tf.Variable(d.normal(3, 2)), tf.constant(d.normal(2))
    saved.__call__ = tf.function(
        lambda x, training: tf.nn.dropout(x, 0.5 * training) @ saved.kernel + shift
    )
    for training in (True, False):
        saved.__call__.get_concrete_function(tf.TensorSpec([None, 3]), training)
    tf.saved_model.save(saved, tmp_path / "m", signatures={})
    x = d.normal(4, 3)
    assert cc.describe(tmp_path / "m").parameters["trainable"] == 6
    assert_same(outputs_of(to_torch(tmp_path / "m"), [x]), saved.__call__(x, False))
