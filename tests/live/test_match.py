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
from torch.nn import functional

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


class Net(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def saved_graph(folder, shape, function):
    """The path, an input and its outputs, of a functional model."""
    model = tf_keras.Model(given := tf_keras.Input(shape), function(given))
    randomize(model, DICE)
    model.save(folder / "m.h5")
    return folder / "m.h5", (x := DICE.normal(2, *shape)), model(x).numpy()


def assert_right_or_refused(module, path, x, wanted, complaint):
    if complaint:
        with pytest.raises(cc.CheckpointError, match=complaint):
            fill(module, path)
    else:
        assert_close(fill(module, path)(torch.tensor(x)), wanted)


@pytest.mark.parametrize(
    ("scale", "complaint"),
    [
        (lambda x: x / 4 - 1, None),
        (lambda x: 0.25 * (x - 4), None),
        (lambda x: x, r"x \* 0\.25 -> x \+ -1 in the checkpoint but input 0 in the model"),
        (lambda x: x / 255 - 1, "x / 255"),
    ],
)
def test_a_rescaling_is_compared(tmp_path, scale, complaint):
    case = saved(tmp_path, (3,), LAYERS.Rescaling(0.25, -1), LAYERS.Dense(2))
    module = Net(lambda net, x: net.fc(scale(x)), fc=nn.Linear(3, 2))
    assert_right_or_refused(module, *case, complaint)


def test_an_activation_that_is_spelt_with_constants_loads(tmp_path):
    case = saved(tmp_path, (3,), LAYERS.Dense(2, "tanh"))
    module = Net(lambda net, x: 2 * (2 * net.fc(x)).sigmoid() - 1, fc=nn.Linear(3, 2))
    assert_right_or_refused(module, *case, None)


@pytest.mark.parametrize(
    ("between", "complaint"),
    [
        (lambda a, b: torch.cat([a.relu().sin(), b], 1), None),
        (lambda a, b: torch.cat([a.tanh().sin(), b], 1), "tanh -> sin"),
        (lambda a, b: torch.cat([b, a.relu().sin()], 1), "'head': it is given"),
    ],
)
def test_what_is_known_around_an_unknown_step_is_compared(tmp_path, between, complaint):
    def build(x):
        sides = [LAYERS.Lambda(lambda t: tf.sin(t))(LAYERS.Dense(4, "relu")(x)), LAYERS.Dense(5)(x)]
        return LAYERS.Dense(2)(LAYERS.Concatenate()(sides))

    parts = {"a": nn.Linear(3, 4), "b": nn.Linear(3, 5), "head": nn.Linear(9, 2)}
    module = Net(lambda net, x: net.head(between(net.a(x), net.b(x))), **parts)
    assert_right_or_refused(module, *saved_graph(tmp_path, (3,), build), complaint)


@pytest.mark.parametrize(
    ("mode", "pool", "complaint"),
    [
        ("nearest", lambda x: x.flatten(2).max(2).values, None),
        ("nearest", lambda x: functional.max_pool2d(x, x.shape[2:]).flatten(1), None),
        ("nearest", lambda x: functional.avg_pool2d(x, x.shape[2:]).flatten(1), "Mean in the"),
        ("bilinear", lambda x: x.amax((2, 3)), r"Resize\(nearest\) in the checkpoint"),
    ],
)
def test_resizes_and_global_poolings_are_compared(tmp_path, mode, pool, complaint):
    layers = LAYERS.UpSampling2D(), LAYERS.Conv2D(4, 3), LAYERS.GlobalMaxPooling2D()
    body = nn.Sequential(nn.Upsample(scale_factor=2, mode=mode), nn.Conv2d(2, 4, 3))
    module = Net(lambda net, x: pool(net.body(x.permute(0, 3, 1, 2))), body=body)
    assert_right_or_refused(module, *saved(tmp_path, (3, 3, 2), *layers), complaint)


@pytest.mark.parametrize("inplace", [False, True])
def test_an_activation_in_place_changes_the_shortcut_too(tmp_path, inplace):
    def build(x):
        y = LAYERS.Dense(4)(x)
        return LAYERS.Add()([y, LAYERS.Dense(4)(LAYERS.ReLU()(y))])

    block = nn.Sequential(nn.ReLU(inplace), nn.Linear(4, 4))
    module = Net(lambda net, x: (y := net.a(x)) + net.block(y), a=nn.Linear(3, 4), block=block)
    complaint = "'output 0': it is given" * inplace
    assert_right_or_refused(module, *saved_graph(tmp_path, (3,), build), complaint)


@pytest.mark.parametrize(
    ("batch_first", "pick", "complaint"),
    [
        (True, lambda rnn, x: rnn(x)[1][0][-1], None),
        (False, lambda rnn, x: rnn(x.transpose(0, 1))[0][-1], None),
        (True, lambda rnn, x: rnn(x)[1][0][0], "'rnn.l0' in the model"),
        (True, lambda rnn, x: rnn(x)[1][1][-1], "cell state in the model"),
        (True, lambda rnn, x: rnn(x)[0][:, 0], "the first step"),
        (False, lambda rnn, x: rnn(x)[0][:, -1], "batch_first is False"),
    ],
)
def test_which_result_of_stacked_cells_is_taken(tmp_path, batch_first, pick, complaint):
    case = saved(tmp_path, (5, 3), LAYERS.LSTM(4, return_sequences=True), LAYERS.LSTM(4))
    module = Net(lambda net, x: pick(net.rnn, x), rnn=nn.LSTM(3, 4, 2, batch_first=batch_first))
    assert_right_or_refused(module, *case, complaint)


def test_the_states_of_two_directions_in_the_other_order_are_mismatched(tmp_path):
    case = saved(tmp_path, (5, 3), LAYERS.Bidirectional(LAYERS.LSTM(4)), LAYERS.Dense(2))
    module = Tagger(lambda rnn, x: torch.cat([(h := rnn(x)[1][0])[1], h[0]], 1), bidirectional=True)
    assert_right_or_refused(module, *case, "'head': it is given")


@pytest.mark.parametrize("has_state", [True, False])
def test_a_decoder_starts_from_its_encoders_state(tmp_path, has_state):
    def build(x):
        return LAYERS.GRU(4, name="dec")(x, initial_state=LAYERS.GRU(4, name="enc")(x))

    def forward(net, x):
        return net.dec(x, net.enc(x)[1] if has_state else None)[1][0]

    cells = {name: nn.GRU(3, 4, batch_first=True) for name in ("enc", "dec")}
    complaint = None if has_state else "starts from another layer's state"
    assert_right_or_refused(Net(forward, **cells), *saved_graph(tmp_path, (5, 3), build), complaint)


@pytest.mark.parametrize(("cut", "complaint"), [(slice(-1), None), (slice(1, None), "padding")])
def test_which_end_of_a_transposed_convolution_is_cropped(tmp_path, cut, complaint):
    case = saved(tmp_path, (4, 2), LAYERS.Conv1DTranspose(3, 5, 2, "same"))
    module = Net(lambda net, x: net.up(x.mT)[..., cut].mT, up=nn.ConvTranspose1d(2, 3, 5, 2, 1))
    assert_right_or_refused(module, *case, complaint)


@pytest.mark.parametrize(
    "move",
    [lambda x: x.mT, lambda x: x.movedim(1, -1), lambda x: x.swapaxes(1, 2).permute(0, 2, 1)],
)
def test_any_spelling_of_a_permutation_before_a_flatten(tmp_path, move):
    case = saved(tmp_path, (6, 2), LAYERS.Conv1D(3, 2), LAYERS.Flatten(), LAYERS.Dense(2))
    parts = {"conv": nn.Conv1d(2, 3, 2), "fc": nn.Linear(15, 2)}
    module = Net(lambda net, x: net.fc(move(net.conv(x.mT)).flatten(1)), **parts)
    assert_right_or_refused(module, *case, None)


def test_a_flatten_is_unsettled_in_a_module_that_permutes_and_cannot_be_traced(tmp_path):
    class Branching(Net):
        def forward(self, x):
            x = self.conv(x if x.dim() == 3 else x[None])
            return self.fc(x.transpose(1, 2).flatten(1))

    path, _, _ = saved(tmp_path, (6, 2), LAYERS.Conv1D(3, 2), LAYERS.Flatten(), LAYERS.Dense(2))
    module = Branching(None, conv=nn.Conv1d(2, 3, 2), fc=nn.Linear(15, 2))
    why = cc.match(path, module).unsettled["fc.weight"]
    assert '"(pixels channels) b -> b (channels pixels)"' in why
    assert '"a b -> b a"' in why


def test_the_order_of_a_products_operands_does_not_pair_layers(tmp_path):
    def build(x):
        return LAYERS.Dot((2, 2))([LAYERS.Dense(4)(x), LAYERS.Dense(4)(x)])

    path, _, _ = saved_graph(tmp_path, (5, 3), build)
    module = Net(lambda net, x: (net.k(x) @ net.q(x).mT).mT, q=nn.Linear(3, 4), k=nn.Linear(3, 4))
    assert {"q.weight", "k.weight"} <= cc.match(path, module).unsettled.keys()


def test_the_rules_for_a_depthwise_convolution_run_in_reverse(tmp_path):
    path, _, _ = saved(tmp_path, (4, 4, 3), LAYERS.DepthwiseConv2D(3, depth_multiplier=2))
    rules = cc.match(path, nn.Conv2d(3, 6, 3, groups=3)).rules
    there = cc.convert(path, tmp_path / "there.npz", rules=rules).path
    back = cc.convert(there, tmp_path / "back.npz", rules=rules, reverse=True).path
    np.testing.assert_equal(dict(cc.load(back)), dict(cc.load(path)))


def test_the_calls_of_a_shared_layer_are_told_apart(tmp_path):
    def siamese(library, step):
        inputs, tower = [library.Input((3,)), library.Input((3,))], library.layers.Dense(2)
        return library.Model(inputs, library.layers.Subtract()(list(map(tower, inputs))[::step]))

    siamese(tf_keras, 1).save(tmp_path / "m.h5")
    assert cc.load_into(siamese(keras, 1), tmp_path / "m.h5").ok
    with pytest.raises(cc.CheckpointError, match="for other inputs of the model"):
        cc.load_into(siamese(keras, -1), tmp_path / "m.h5")


def subclassed(library, activation, names=(None, None)):
    class Model(library.Model):
        def __init__(self):
            super().__init__()
            self.head = library.layers.Dense(3, name=names[1])
            self.hidden = library.layers.Dense(3, activation, name=names[0])

        def call(self, x):
            return self.head(self.hidden(x))

    (model := Model())(np.zeros((1, 3), np.float32))
    return model


def test_the_layers_of_a_subclassed_saved_model_are_checked(tmp_path):
    subclassed(tf_keras, "relu").save(tmp_path / "m")
    assert cc.load_into(subclassed(keras, "relu"), tmp_path / "m").ok
    with pytest.raises(cc.CheckpointError, match="activation relu in the checkpoint but tanh"):
        cc.load_into(subclassed(keras, "tanh"), tmp_path / "m")


@pytest.mark.parametrize("name", ["m.h5", "m.keras", "m", "weights.h5", "weights"])
def test_a_subclassed_model_need_not_make_its_layers_in_the_order_of_use(tmp_path, name):
    old = dense_layers(tf_keras, "relu", None)
    (old.save_weights if "weights" in name else old.save)(path := str(tmp_path / name))
    report = cc.load_into(subclassed(keras, "relu"), path, strict=False)
    assert report.loaded == {}
    assert report.unsettled.keys() == set(report.missing)


def test_a_subclassed_model_may_fuse_an_activation_that_was_a_layer(tmp_path):
    layers = LAYERS.Dense(3, name="first"), LAYERS.ReLU(), LAYERS.Dense(3, name="second")
    path, x, wanted = saved(tmp_path, (3,), *layers)
    cc.load_into(new := subclassed(keras, "relu", ("first", "second")), path)
    assert_close(new(x), wanted)


@pytest.mark.parametrize("name", ["weights.h5", "weights", "m.weights.h5"])
def test_a_chain_in_another_order_is_unsettled_without_a_configuration(tmp_path, name):
    old, new = (
        library.Sequential([library.Input((3,)), *map(library.layers.Dense, widths)])
        for library, widths in ((tf_keras, (3, 5, 3, 3)), (keras, (5, 3, 3, 3)))
    )
    old.save_weights(path := str(tmp_path / name))
    with pytest.raises(cc.CheckpointError, match="its layers in another order"):
        cc.load_into(new, path)


@pytest.mark.parametrize(
    ("move", "complaint"), [(lambda x: x.mT, None), (lambda x: x.view(-1, 5, 3), "to permute")]
)
def test_a_view_in_place_of_a_permutation_is_mismatched(tmp_path, move, complaint):
    case = saved(tmp_path, (6, 2), LAYERS.Conv1D(3, 2), LAYERS.GRU(4))
    parts = {"conv": nn.Conv1d(2, 3, 2), "rnn": nn.GRU(3, 4, batch_first=True)}
    module = Net(lambda net, x: net.rnn(move(net.conv(x.mT)))[1][0], **parts)
    assert_right_or_refused(module, *case, complaint)


def test_hard_swish_may_be_spelt_as_a_product(tmp_path):
    old = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "hard_swish")])
    old.save(path := tmp_path / "m.keras")
    module = Net(lambda net, x: (y := net.fc(x)) * functional.hardsigmoid(y), fc=nn.Linear(3, 4))
    assert_right_or_refused(module, path, x := DICE.normal(2, 3), old(x), None)
