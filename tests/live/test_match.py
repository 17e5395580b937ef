"""match and load_into, held against the outputs of Keras and TensorFlow."""

import os
from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
import transformers
from tf_keras.src.layers.rnn import cudnn_gru, cudnn_lstm, legacy_cells
from torch import nn

import ckptcodec as cc
from scripts import authors
from tests.live import networks
from tests.live.ported import Dice, randomize

DICE = Dice("match", 0)
LAYERS, V1 = tf_keras.layers, tf.compat.v1


def saved(folder, shape, *layers, name="m.h5"):
    """The path, an input and its outputs."""
    model = tf_keras.Sequential([tf_keras.Input(shape), *layers])
    randomize(model, DICE)
    model.save_weights(str(folder / name)) if "weights" in name else model.save(folder / name)
    return folder / name, (x := DICE.normal(2, *shape)), model(x).numpy()


def fill(module, path):
    assert cc.load_into(module, path, cc.match(path, module).rules).ok
    return module.eval()


def assert_close(found, wanted):
    np.testing.assert_allclose(
        found.detach() if torch.is_tensor(found) else found, wanted, atol=1e-4
    )


def test_no_generated_network_loads_and_computes_something_else(tmp_path_factory):
    seeds = range(int(os.environ.get("NETWORKS", 24)))
    outcomes = {n: networks.outcome_of(n, tmp_path_factory.mktemp("network")) for n in seeds}
    assert {seed: each for seed, each in outcomes.items() if each.verdict == "wrong"} == {}
    # A state_dict cannot tell parallel branches apart, and many of these networks have some.
    live = [each for each in outcomes.values() if not each.route.endswith("state_dict")]
    loadable = [each.verdict for each in live if each.has_model and not each.has_slip]
    assert loadable.count("right") >= 0.9 * len(loadable)


@pytest.mark.parametrize("name", ["m.h5", "m.weights.h5", "weights"])
@pytest.mark.parametrize("cell", networks.CELLS)
def test_stacked_bidirectional_cells(tmp_path, cell, name):
    layers = [getattr(LAYERS, cell)(4, return_sequences=True) for _ in range(2)]
    path, x, wanted = saved(tmp_path, (5, 8), *map(LAYERS.Bidirectional, layers), name=name)
    module = networks.CELLS[cell](8, 4, 2, batch_first=True, bidirectional=True)
    if name == "m.weights.h5":  # Keras 2 stores no names there, so nothing tells what is what
        assert not cc.load_into(module, path, cc.match(path, module).rules, strict=False).loaded
        return
    assert_close(fill(module, path)(torch.tensor(x))[0], wanted)
    assert cc.match(path, module.state_dict()).ok


@pytest.mark.parametrize(
    "layer",
    [lambda: LAYERS.GRU(3, reset_after=False), lambda: LAYERS.LSTM(3, "tanh", "hard_sigmoid")],
)
def test_a_cell_that_pytorch_lacks_is_refused(tmp_path, layer):
    path, _, _ = saved(tmp_path, (5, 4), made := layer())
    module = networks.CELLS[type(made).__name__](4, 3)
    with pytest.raises(cc.CheckpointError, match="export --to torch"):
        fill(module, path)


@pytest.mark.parametrize("loop", ["dynamic", "static", "with lengths", "no graph"])
def test_tf1_lstm_has_its_forget_bias_added(tmp_path, loop):
    x = DICE.normal(2, 5, 3)
    with tf.Graph().as_default(), V1.Session() as session:
        given, cell = (
            V1.placeholder("float32", (None, 5, 3)),
            legacy_cells.LSTMCell(4, forget_bias=0.7),
        )
        if loop == "static":
            y = tf.stack(V1.nn.static_rnn(cell, tf.unstack(given, axis=1), dtype="float32")[0], 1)
        else:
            lengths = [5, 5] if loop == "with lengths" else None
            y = V1.nn.dynamic_rnn(cell, given, lengths, dtype="float32")[0]
        y = tf.nn.softmax(y, name="output")
        session.run(V1.global_variables_initializer())
        wanted = session.run(y, {given: x})
        path = V1.train.Saver().save(session, f"{tmp_path}/m", write_meta_graph=loop != "no graph")
    module = nn.LSTM(3, 4, batch_first=True)
    if loop == "no graph":
        with pytest.raises(cc.CheckpointError, match="forget_bias"):
            fill(module, path)
    else:
        assert_close(fill(module, path)(torch.tensor(x))[0].softmax(-1), wanted)


@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_cudnn_layout_into_both_frameworks(tmp_path, cell, has_model):
    stored = cudnn_lstm.CuDNNLSTM if cell == "LSTM" else cudnn_gru.CuDNNGRU
    old = tf_keras.Sequential([tf_keras.Input((5, 4), batch_size=2)])
    old.add(stored(3, return_sequences=True))
    randomize(old, DICE)
    (old.save if has_model else old.save_weights)(path := str(tmp_path / "m.h5"))
    plain, new = (
        k.Sequential([k.Input((5, 4)), getattr(k.layers, cell)(3, return_sequences=True)])
        for k in (tf_keras, keras)
    )
    plain.load_weights(path)
    cc.load_into(new, path)
    assert_close(new(x := DICE.normal(2, 5, 4)), plain(x))
    module = fill(networks.CELLS[cell](4, 3, batch_first=True), path)
    assert_close(module(torch.tensor(x))[0], plain(x))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 4, 3, 2), nn.ReLU()], None),
        (lambda: [nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU()], "padding same in the checkpoint"),
        (lambda: [nn.Conv2d(3, 4, 3, 1), nn.ReLU()], r"strides \[2, 2\] in the checkpoint"),
        (lambda: [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 4, 3, 2), nn.Tanh()], "relu in the"),
        (lambda: [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 4, 3, 2)], "relu in the"),
    ],
)
def test_a_module_with_other_settings_is_mismatched(tmp_path, make, complaint):
    layers = LAYERS.Conv2D(4, 3, 2, "same", activation="relu"), LAYERS.MaxPooling2D(2, 2, "same")
    path, x, wanted = saved(
        tmp_path, (6, 6, 3), *layers, LAYERS.Flatten(), LAYERS.Dense(2, "softmax")
    )
    module = nn.Sequential(*make(), nn.MaxPool2d(2, ceil_mode=True), nn.Flatten(), nn.Linear(16, 2))
    if complaint:
        with pytest.raises(cc.CheckpointError, match=complaint):
            fill(module, path)
    else:
        assert_close(fill(module, path)(torch.tensor(x).permute(0, 3, 1, 2)).softmax(-1), wanted)


def test_rules_by_hand_that_do_not_reorder_after_a_flatten_are_mismatched(tmp_path):
    layers = LAYERS.Conv2D(4, 3, name="c"), LAYERS.Flatten(), LAYERS.Dense(2, name="d")
    path, _, _ = saved(tmp_path, (5, 5, 3), *layers)
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(36, 2))
    rules = [{"from": "d/kernel", "to": "2.weight", "rearrange": "i o -> o i"}]
    rules += [each for each in cc.match(path, module).rules if each.get("to") != "2.weight"]
    with pytest.raises(cc.CheckpointError, match=r"'2\.weight' are out of order"):
        cc.load_into(module, path, rules)


def test_a_forward_that_cannot_be_traced_still_has_its_layers_checked(tmp_path):
    class Branching(nn.Module):
        def __init__(self, epsilon):
            super().__init__()
            self.norm, self.calls = nn.BatchNorm1d(3, epsilon), []

        def forward(self, x):
            self.calls.append(x)
            return self.norm(x) if x.sum() != 0 else x

    path, x, wanted = saved(tmp_path, (3,), LAYERS.BatchNormalization())
    module = fill(Branching(1e-3), path)
    assert module.calls == []
    assert_close(module(torch.tensor(x)), wanted)
    with pytest.raises(cc.CheckpointError, match=r"epsilon 0\.001 in the checkpoint but 1e-05"):
        fill(Branching(1e-5), path)


def custom(library):
    class Gate(library.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.shut, self.open = library.layers.Dense(3), library.layers.Dense(3)

        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=(3,))

        def call(self, x):
            return self.shut(x) * self.gain - self.open(x)

    layers, x = library.layers, library.Input((5, 3))
    inner = library.Sequential(
        [library.Input((5, 3)), layers.Dense(3), layers.BatchNormalization(), layers.Dense(3)]
    )
    y = layers.Lambda(lambda t: t * 2)(inner(Gate()(x)))
    y = layers.MultiHeadAttention(2, 3)(y, layers.TimeDistributed(layers.Dense(3))(y))
    y = layers.Bidirectional(layers.GRU(2))(layers.PReLU()(layers.SeparableConv1D(3, 2)(y)))
    return library.Model(x, layers.Dense(2)(y))


@pytest.mark.parametrize(
    ("library", "name"),
    [
        *((tf_keras, name) for name in ("m.h5", "m.keras", "m", "weights.h5", "m.weights.h5")),
        *((keras, name) for name in ("m.h5", "m.keras", "m.weights.h5")),
    ],
)
def test_every_kind_of_keras_file(tmp_path, library, name):
    old, new, x = custom(library), custom(keras), DICE.normal(2, 5, 3)
    old(x), new(x)
    randomize(old, DICE)
    (old.save_weights if "weights" in name else old.save)(path := str(tmp_path / name))
    cc.load_into(new, path)
    assert_close(new(x), old(x))


@pytest.mark.parametrize(
    ("library", "name"), [(tf_keras, "m"), (tf_keras, "m.keras"), (keras, "m.keras")]
)
@pytest.mark.parametrize("kind", ["IntegerLookup", "TextVectorization"])
def test_a_vocabulary_is_loaded(tmp_path, library, name, kind):
    def build(library, words):
        lookup = getattr(library.layers, kind)(max_tokens=5)
        lookup.adapt(words)
        layers = [library.Input((1,), dtype=words.dtype.name), lookup]
        return library.Sequential([*layers, library.layers.Embedding(5, 3)])

    words = tf.constant([7, 7, 7, 8, 8, 9, 9, 9, 9], "int64")[:, None]
    words = tf.strings.as_string(words) if kind.startswith("Text") else words
    old, new = build(library, words), build(keras, words[:6])
    old.save(tmp_path / name)
    cc.load_into(new, tmp_path / name)
    assert_close(new(words), old(words))


def dense_layers(library, *activations):
    layers = [library.layers.Dense(3, each) for each in activations]
    return library.Sequential([library.Input((3,)), *layers])


@pytest.mark.parametrize("name", ["m.h5", "weights.h5", "weights", "m.weights.h5"])
def test_an_inserted_layer_takes_no_other_layers_weights(tmp_path, name):
    old, new = dense_layers(tf_keras, "relu", "relu"), dense_layers(keras, "relu", "relu", "relu")
    (old.save_weights if "weights" in name else old.save)(path := str(tmp_path / name))
    report = cc.load_into(new, path, strict=False)
    assert report.loaded == {}
    assert report.unsettled.keys() == set(report.missing)


def test_other_activations_tell_which_layer_was_inserted(tmp_path):
    old, new = dense_layers(tf_keras, "relu", None), dense_layers(keras, "relu", "tanh", None)
    old.save(tmp_path / "m.h5")
    assert len(cc.load_into(new, tmp_path / "m.h5", strict=False).missing) == 2
    np.testing.assert_equal(new.layers[2].get_weights(), old.layers[1].get_weights())


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda k: k.layers.ConvLSTM1D(2, 1), "recurrent_activation hard_sigmoid_keras2 in the"),
        (lambda k: k.layers.Dense(2, "hard_sigmoid"), "hard_sigmoid_keras2 in the checkpoint"),
        (
            lambda k: k.layers.Conv2D(2, 3, padding="same" if k is keras else "valid"),
            "padding valid",
        ),
        (lambda k: k.layers.Conv2D(2, 1, 1 + (k is keras)), r"strides \[1, 1\] in the checkpoint"),
        (lambda k: k.layers.LayerNormalization(epsilon=1 + (k is keras)), "epsilon 1 in the"),
    ],
)
def test_a_keras_layer_with_other_settings_is_mismatched(tmp_path, make, complaint):
    path, _, _ = saved(tmp_path, (4, 4, 3), make(tf_keras))
    new = keras.Sequential([keras.Input((4, 4, 3)), make(keras)])
    with pytest.raises(cc.CheckpointError, match=complaint):
        cc.load_into(new, path)
    report = cc.load_into(new, path, strict=False)
    assert len(report.loaded) == len(new.weights)
    assert not report.ok


def test_moving_averages_into_keras(tmp_path):
    old, new = dense_layers(keras, "relu", None), dense_layers(keras, "relu", None)
    old.compile(optimizer := keras.optimizers.SGD(0.5, use_ema=True, ema_momentum=0.5), "mse")
    for _ in range(3):
        old.train_on_batch(DICE.normal(4, 3), DICE.normal(4, 3))
    old.save(tmp_path / "m.keras")
    cc.load_into(new, tmp_path / "m.keras", ema=True)
    assert not np.array_equal(new.get_weights()[-1], old.get_weights()[-1])
    optimizer.finalize_variable_values(old.trainable_weights)
    np.testing.assert_equal(new.get_weights(), old.get_weights())


class Tagger(nn.Module):
    def __init__(self, pick, **options):
        super().__init__()
        self.pick, self.rnn = pick, nn.LSTM(3, 4, batch_first=True, **options)
        self.head = nn.Linear(4 * (1 + self.rnn.bidirectional), 2)

    def forward(self, x):
        return self.head(self.pick(self.rnn, x))


@pytest.mark.parametrize(
    ("ways", "pick", "complaint"),
    [
        (2, lambda rnn, x: torch.cat([(h := rnn(x)[1][0])[0], h[1]], 1), None),
        (2, lambda rnn, x: torch.cat([(y := rnn(x)[0])[:, -1, :4], y[:, 0, 4:]], 1), None),
        (2, lambda rnn, x: rnn(x)[0][:, -1], "one step of both directions"),
        (1, lambda rnn, x: rnn(x.flip(1))[0][:, -1], None),
        (1, lambda rnn, x: rnn(x)[0][:, -1], "it reads backwards in the checkpoint"),
    ],
)
def test_the_direction_and_the_last_state_of_a_cell(tmp_path, ways, pick, complaint):
    layer = LAYERS.Bidirectional(LAYERS.LSTM(4)) if ways > 1 else LAYERS.LSTM(4, go_backwards=True)
    path, x, wanted = saved(tmp_path, (5, 3), layer, LAYERS.Dense(2))
    module = Tagger(pick, bidirectional=ways > 1)
    if complaint:
        with pytest.raises(cc.CheckpointError, match=complaint):
            fill(module, path)
    else:
        assert_close(fill(module, path)(torch.tensor(x)), wanted)


def test_other_spellings_of_the_same_function_load(tmp_path):
    class Swish(nn.Module):
        def forward(self, x):
            return x * torch.sigmoid(x)

    layers = [LAYERS.Conv2D(3, 1, activation="relu", name="conv1"), LAYERS.MaxPooling2D()]
    layers += [
        LAYERS.Conv2D(3, 1, activation="swish", name="conv2"),
        LAYERS.GlobalAveragePooling2D(),
    ]
    path, x, wanted = saved(tmp_path, (6, 6, 3), *layers)
    parts = {"conv0": nn.Conv2d(3, 3, 1), "pool": nn.MaxPool2d(2), "relu": nn.ReLU()}
    parts |= {"conv1": nn.Conv2d(3, 3, 1), "swish": Swish(), "mean": nn.AvgPool2d(3)}
    module = fill(nn.Sequential(OrderedDict(parts)), path)
    assert_close(module(torch.tensor(x).permute(0, 3, 1, 2)).flatten(1), wanted)


def test_without_a_model_numbered_branches_are_not_paired_by_their_numbers():
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc1, self.fc2 = nn.Linear(3, 2), nn.Linear(3, 2)

        def forward(self, x):
            return self.fc1(x).relu() + self.fc2(x).tanh()

    shapes = {"kernel": (3, 2), "bias": (2,)}
    source = {f"{a}/{b}": DICE.normal(*n) for a in ("dense", "dense_1") for b, n in shapes.items()}
    with pytest.raises(cc.CheckpointError, match="only numbers tell these layers apart"):
        fill(Branches(), source)
    fill(
        Branches(),
        {name.replace("dense_1", "fc2").replace("dense", "fc1"): v for name, v in source.items()},
    )


def test_bert_as_a_live_module(tmp_path):
    tensors, settings = authors.tiny("bert-pretraining")[0], authors.TINY_BERT
    module = transformers.BertForPreTraining(transformers.BertConfig(**settings))
    state = fill(module, tensors).state_dict()
    wanted = cc.convert(tensors, tmp_path / "m.safetensors", rules="bert").path
    for name, values in cc.load(wanted).items():
        np.testing.assert_equal(state[name].numpy(), values)
