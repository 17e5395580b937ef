"""load_into's run of both models, with the real frameworks."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from torch import nn
from torch.nn import functional

import ckptcodec as cc
from tests.live.ported import Dice, assert_same, outputs_of, randomize


def module_of(forward, **parts):
    made = type("Port", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        made.add_module(name, part)
    return made


def saved(path, shape, *layers):
    model = tf_keras.Sequential([tf_keras.Input(shape), *layers])
    randomize(model, Dice("trial", 0))
    model.save(path)
    return model


def fill(module, path, **options):
    return cc.load_into(module, path, cc.match(path, module).rules, **options)


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    layers, path = tf_keras.layers, tmp_path_factory.mktemp("cnn") / "m.h5"
    parts = layers.Conv2D(4, 3), layers.BatchNormalization(epsilon=1e-5), layers.ReLU()
    head = layers.AveragePooling2D(), layers.Flatten(), layers.Dense(3, "softmax")
    return path, saved(path, (8, 8, 2), *parts, *head)


def cnn_port(slip=None):
    def forward(self, x):
        if "untraceable" in str(slip):
            assert x.isfinite().all()
        x = self.norm(self.conv(x))
        x = (
            x.tanh()
            if slip == "untraceable tanh"
            else functional.dropout(x.relu(), 0.5, slip == "noise")
        )
        x = (functional.adaptive_max_pool2d if slip == "pool" else functional.adaptive_avg_pool2d)(
            x, 3
        )
        x = self.fc((x.mT if slip == "order" else x).flatten(1))
        ends = {"dim": x.softmax(0), "logits": x, "untraceable log": x.log_softmax(1)}
        return ends.get(slip, x.softmax(1))

    return module_of(forward, conv=nn.Conv2d(2, 4, 3), norm=nn.BatchNorm2d(4), fc=nn.Linear(36, 3))


@pytest.mark.filterwarnings("error::UserWarning:torch")
@pytest.mark.parametrize("variant", [None, "logits", "untraceable", "untraceable log"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_right_port_is_compared_and_loads(cnn, variant, dtype):
    (path, original), module, x = cnn, cnn_port(variant).to(dtype), Dice("x", 0).normal(2, 8, 8, 2)
    report = cc.load_into(module, path, cc.match(path, module.state_dict()).rules)
    assert report.not_compared is None
    assert module.training
    (found,) = outputs_of(module.eval().float(), [x.transpose(0, 3, 1, 2)])
    assert list(found.argmax(1)) == list(np.argmax(original(x), 1))


@pytest.mark.parametrize(
    ("slip", "where"),
    [("dim", "the outputs"), *((n, "fc") for n in ("pool", "order", "noise", "untraceable tanh"))],
)
def test_a_slip_that_only_a_run_shows_is_refused_and_the_module_is_untouched(cnn, slip, where):
    module = cnn_port(slip)
    before, seed = {k: v.clone() for k, v in module.state_dict().items()}, torch.get_rng_state()
    with pytest.raises(cc.CheckpointError, match=f"mismatched: '{where}': for a random input"):
        cc.load_into(module, cnn[0], cc.match(cnn[0], module.state_dict()).rules)
    assert all(torch.equal(before[name], each) for name, each in module.state_dict().items())
    assert torch.equal(seed, torch.get_rng_state())
    assert not any(each._forward_hooks for each in module.modules())


def test_a_module_that_cannot_be_called_loads_and_the_report_says_so(cnn):
    report = fill(nn.ModuleDict(dict(cnn_port().named_children())), cnn[0])
    assert "raises NotImplementedError for inputs of shape [2, 8, 8, 2]" in report.not_compared


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Hardshrink])
def test_a_port_without_the_head_is_compared_as_far_as_it_goes(tmp_path, activation):
    layers = tf_keras.layers
    saved(path := tmp_path / "m.h5", (4,), layers.Dense(5, "relu"), *map(layers.Dense, (6, 2)))
    report = fill(nn.Sequential(nn.Linear(4, 5), activation(), nn.Linear(5, 6)), path, strict=False)
    assert list(report.mismatched) == ([] if activation is nn.ReLU else ["2"])
    assert report.mismatched or "lacks the checkpoint's last layers" in report.not_compared


@pytest.mark.parametrize("slip", [None, "no activation", "no lambda", "dim", "first"])
def test_all_but_a_lambda_is_compared(tmp_path, slip):
    def forward(self, x):
        x = self.a(x.flip(1) if slip == "first" else x)
        x = x if slip == "no activation" else x.relu()
        return self.b(x if slip == "no lambda" else x * 2).softmax(0 if slip == "dim" else 1)

    layers, path = tf_keras.layers, tmp_path / "m.h5"
    saved(
        path,
        (4,),
        layers.Dense(5, "relu"),
        layers.Lambda(lambda x: x * 2),
        layers.Dense(3, "softmax"),
    )
    report = fill(module_of(forward, a=nn.Linear(4, 5), b=nn.Linear(5, 3)), path, strict=False)
    where = {None: [], "dim": ["the outputs"], "first": ["a"]}.get(slip, ["b"])
    assert list(report.mismatched) == where
    assert slip or "from the checkpoint's Lambda" in report.not_compared


@pytest.mark.parametrize("suffix", [".h5", ""])
@pytest.mark.parametrize("slip", [None, "shape", "no activation"])
def test_keras_3_is_run_too_and_keeps_its_weights(tmp_path, suffix, slip):
    def layers_of(layers, slip=None):
        return [
            layers.Normalization(),
            layers.Dense(5, None if slip == "no activation" else "relu"),
            layers.Lambda(lambda x: x * 2),
            layers.Dense(24),
            layers.Reshape((3, 4, 2) if slip == "shape" else (4, 3, 2)),
            layers.Conv2D(2, 3, padding="same"),
            layers.Flatten(),
        ]

    original = saved(path := str(tmp_path / f"m{suffix}"), (4,), *layers_of(tf_keras.layers))
    original.layers[0].finalize_state()
    original.save(path)
    model, x = (
        keras.Sequential([keras.Input((4,)), *layers_of(keras.layers, slip)]),
        np.ones((1, 4), "f"),
    )
    before = model(x)
    if slip:
        with pytest.raises(cc.CheckpointError, match=r"mismatched: '(conv2d|dense)"):
            cc.load_into(model, path)
    else:
        assert (cc.load_into(model, path).not_compared is None) == (not suffix)
    assert_same(model(x), before if slip else original(x))


@pytest.mark.parametrize("has_slip", [False, True])
def test_the_call_of_a_subclassed_model_is_compared_with_the_saved_graph(tmp_path, has_slip):
    def model_of(k, sign):
        class Model(k.Model):
            def __init__(self):
                super().__init__()
                self.left, self.right = k.layers.Dense(3), k.layers.Dense(3)

            def call(self, x):
                return self.left(x) + sign * self.right(x)

        (made := Model())(tf.ones((1, 4)))
        return made

    model_of(tf_keras, 1.0).save(str(tmp_path / "m"))
    report = cc.load_into(model_of(keras, -1.0 if has_slip else 1.0), tmp_path / "m", strict=False)
    assert list(report.mismatched) == ["the outputs"] * has_slip
    assert report.not_compared is None


@pytest.mark.parametrize("end", ["logits", "softmax", "log", "dim"])
def test_a_training_graph_that_takes_rows_against_a_module_that_takes_images(tmp_path, end):
    v1, dice = tf.compat.v1, Dice("graph", 0)
    with tf.Graph().as_default(), v1.Session() as session:
        x, labels = v1.placeholder("float32", (None, 36)), v1.placeholder("int32", (None,))
        y = tf.nn.conv2d(
            tf.reshape(x, (-1, 6, 6, 1)), v1.Variable(dice.normal(3, 3, 1, 2)), 1, "VALID"
        )
        y = v1.nn.dropout(
            tf.reshape(tf.nn.relu(y), (-1, 32)), v1.placeholder("float32", name="keep")
        )
        logits = y @ v1.Variable(dice.normal(32, 3))
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        v1.train.AdamOptimizer().minimize(tf.reduce_mean(loss))
        session.run(v1.global_variables_initializer())
        path = v1.train.Saver().save(session, str(tmp_path / "m"))
    ends = {"softmax": [nn.Softmax(1)], "log": [nn.LogSoftmax(1)], "dim": [nn.Softmax(0)]}
    layers = nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(32, 3)
    report = fill(nn.Sequential(*layers, *ends.get(end, ())), path, strict=False)
    assert list(report.mismatched) == ["the outputs"] * (end == "dim")
    assert report.not_compared is None


def test_rules_from_a_state_dict_are_held_against_the_order_of_the_module(tmp_path):
    names = [f"{layer}/{role}" for layer in ("dense", "dense_1") for role in ("kernel", "bias")]
    dice = Dice("order", 0)
    source = {name: dice.normal(*[4] * (1 + ("kernel" in name))) for name in names}
    layers = {"fc1": nn.Linear(4, 4), "fc2": nn.Linear(4, 4)}
    module = module_of(lambda self, x: self.fc1(self.fc2(x).relu()), **layers)
    rules = cc.match(source, module.state_dict()).rules
    with pytest.raises(cc.CheckpointError, match="give match the module itself"):
        cc.load_into(module, source, rules)
    assert cc.load_into(module, source, rules[:-1]).ok


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_a_scripted_module_is_run_as_a_copy(tmp_path, activation):
    saved(path := tmp_path / "m.h5", (4,), tf_keras.layers.Dense(5, "relu"))
    module = torch.jit.script(nn.Sequential(nn.Linear(4, 5), activation(), nn.Dropout()))
    before = next(module.parameters())
    rules = cc.match(path, module.state_dict()).rules
    assert cc.load_into(module, path, rules, strict=False).ok == (activation is nn.ReLU)
    assert next(module.parameters()) is before
    assert module.training


def test_augmentation_is_off_during_the_run(tmp_path):
    def layers_of(layers):
        return layers.RandomFlip(), layers.RandomRotation(0.2), layers.Conv2D(2, 3)

    saved(path := tmp_path / "m.h5", (6, 6, 1), *layers_of(tf_keras.layers))
    model = keras.Sequential([keras.Input((6, 6, 1)), *layers_of(keras.layers)])
    assert cc.load_into(model, path).not_compared is None


@pytest.mark.parametrize("heeds_padding", [True, False])
def test_a_port_that_ignores_the_padding_is_refused(tmp_path, heeds_padding):
    def forward(self, ids):
        counts = (ids != 0 if heeds_padding else ids >= 0)[..., None]
        return (self.table(ids) * counts).sum(1) / counts.sum(1)

    layers, path = tf_keras.layers, tmp_path / "m.h5"
    parts = layers.Embedding(9, 4, mask_zero=True), layers.GlobalAveragePooling1D()
    saved(path, (6,), *parts)
    module = module_of(forward, table=nn.Embedding(9, 4))
    assert fill(module, path, strict=False).ok == heeds_padding


def test_a_bidirectional_lstm_is_run(tmp_path):
    layers, path = tf_keras.layers, tmp_path / "m.h5"
    saved(path, (5, 3), layers.Bidirectional(layers.LSTM(4, return_sequences=True)))
    report = fill(nn.LSTM(3, 4, batch_first=True, bidirectional=True), path)
    assert report.not_compared is None


def test_arguments_pair_with_the_inputs_of_their_names(tmp_path):
    user, item = (tf_keras.Input((3,), name=name) for name in ("user", "item"))
    tf_keras.Model([user, item], tf_keras.layers.Dense(2)(user - item)).save(tmp_path / "m.h5")
    module = module_of(lambda self, item, user: self.fc(user - item), fc=nn.Linear(3, 2))
    assert fill(module, tmp_path / "m.h5").not_compared is None


def test_a_forward_that_changes_its_weights_does_not_change_what_is_loaded(tmp_path):
    original = saved(path := tmp_path / "m.h5", (6,), tf_keras.layers.Embedding(9, 4))
    report = fill(module := nn.Embedding(9, 4, max_norm=0.01), path, strict=False)
    assert "max_norm" in str(report.mismatched)
    assert_same(module.weight.detach(), original.get_weights())


@pytest.mark.parametrize("slip", [None, "limit", "sign"])
def test_a_slip_that_only_large_or_negative_numbers_show_is_refused(tmp_path, slip):
    def forward(self, x):
        x = self.a(x.abs() if slip == "sign" else x)
        return self.b(x.clamp(0, 20 if slip == "limit" else None))

    saved(
        path := tmp_path / "m.h5", (4,), tf_keras.layers.Dense(5, "relu"), tf_keras.layers.Dense(3)
    )
    report = fill(module_of(forward, a=nn.Linear(4, 5), b=nn.Linear(5, 3)), path, strict=False)
    assert list(report.mismatched) == {None: [], "limit": ["b"], "sign": ["a"]}[slip]


def saved_by_tf1(folder, names, function):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = tf.concat([v1.placeholder("float32", (None, 4), name=name) for name in names], 1)
        function(x @ v1.Variable(Dice("graph", 0).normal(4 * len(names), 3)))
        session.run(v1.global_variables_initializer())
        return v1.train.Saver().save(session, str(folder / "m"))


@pytest.mark.parametrize(
    ("stored", "right"),
    [
        (tf.identity, nn.Identity),
        (tf.sigmoid, nn.Sigmoid),
        (lambda x: tf.argmax(x, 1), nn.Identity),
        (lambda x: tf.sigmoid(x) > 0.5, nn.Sigmoid),
        (lambda x: tf.round(tf.sigmoid(x)), nn.Sigmoid),
    ],
)
def test_a_port_of_a_graph_has_to_end_as_the_graph_does(tmp_path, stored, right):
    path = saved_by_tf1(tmp_path, ["x"], stored)
    for end in (nn.Identity, nn.Sigmoid, nn.Softmax):
        assert fill(nn.Sequential(nn.Linear(4, 3), end()), path, strict=False).ok == (end is right)


def test_a_saturated_sigmoid_and_an_overflow_are_no_difference(tmp_path):
    for activation, end, weight in (
        ("sigmoid", torch.sigmoid, 0),
        ("softmax", lambda x: x.exp() / x.exp().sum(1, keepdim=True), 9),
    ):
        model = saved(path := tmp_path / "m.h5", (4,), tf_keras.layers.Dense(2, activation))
        model.set_weights([np.full((4, 2), weight), np.array([-50, -51])])
        model.save(path)
        module = module_of(lambda self, x, end=end: end(self.fc(x)), fc=nn.Linear(4, 2))
        assert fill(module, path).not_compared is None


def test_an_actor_is_ported_without_its_critic(tmp_path):
    def with_a_critic(hidden):
        actor, first, second = (
            tf.compat.v1.Variable(Dice("ddpg", 0).normal(*shape), name=name)
            for name, shape in (("actor", (3, 1)), ("q1", (1, 5)), ("q2", (5, 1)))
        )
        return tf.nn.relu(tf.tanh(hidden @ actor) @ first) @ second

    layers = nn.Linear(4, 3, bias=False), nn.Linear(3, 1, bias=False), nn.Tanh()
    assert fill(nn.Sequential(*layers), saved_by_tf1(tmp_path, ["x"], with_a_critic)).ok


def test_the_inputs_in_a_dict_pair_by_their_keys(tmp_path):
    def model_of(k, nested):
        user, item = k.Input((3,)), k.Input((3,))
        return k.Model(nested(user, item), k.layers.Dense(2)(user) - k.layers.Dense(2)(item))

    def by_keys(user, item):
        return {"user": user, "item": item}

    randomize(original := model_of(tf_keras, by_keys), Dice("dict", 0))
    original.save(path := tmp_path / "m.h5")
    towers, x = {"a": nn.Linear(3, 2), "b": nn.Linear(3, 2)}, Dice("x", 0).normal(2, 1, 3)
    fill(module := module_of(lambda self, user, item: self.a(user) - self.b(item), **towers), path)
    assert_same(outputs_of(module, list(x)), [original(by_keys(*x))])
    with pytest.raises(cc.CheckpointError, match="'item', 'user' have one shape and no order"):
        fill(module_of(lambda self, u, i: self.a(u) - self.b(i), **towers), path)
    assert cc.load_into(model_of(keras, by_keys), path).not_compared is None
    assert not cc.load_into(model_of(keras, lambda *both: list(both)), path, strict=False).ok


@pytest.mark.parametrize(
    ("forward", "is_right"),
    [
        (lambda self, a, b: self.fc(torch.cat([a, b], 1)), True),
        (lambda self, a, b: self.fc(torch.cat([b, a], 1)), False),
        (lambda self, action, state: self.fc(torch.cat([state, action], 1)), True),
        (lambda self, state, action: self.fc(torch.cat([action, state], 1)), False),
    ],
)
def test_a_graphs_inputs_of_one_shape_may_not_change_places(tmp_path, forward, is_right):
    path = saved_by_tf1(tmp_path, ["state", "action"], tf.tanh)
    module = module_of(forward, fc=nn.Sequential(nn.Linear(8, 3), nn.Tanh()))
    assert fill(module, path, strict=False).ok == is_right


def with_two_heads(k, *, as_dict=True):
    """Keras sorts the keys of a dict, which puts the second head first."""
    hidden = k.layers.Dense(5, "relu")(x := k.Input((4,)))
    heads = {key: k.layers.Dense(2)(hidden) for key in ("mu", "logvar")}
    return k.Model(x, heads if as_dict else list(heads.values()))


@pytest.fixture(scope="module")
def two_heads(tmp_path_factory):
    randomize(model := with_two_heads(tf_keras), Dice("heads", 0))
    model.save(path := tmp_path_factory.mktemp("heads") / "m.h5")
    return path, model


def port_of_two_heads(names, end):
    def forward(self, x):
        return end(*(getattr(self, name)(self.hidden(x).relu()) for name in names))

    return module_of(forward, hidden=nn.Linear(4, 5), **{name: nn.Linear(5, 2) for name in names})


@pytest.mark.parametrize(
    ("names", "end"),
    [(("mu", "logvar"), lambda *both: both), ("ab", lambda a, b: {"mu": a, "logvar": b})],
)
def test_the_outputs_in_a_dict_pair_by_their_keys(two_heads, names, end):
    (path, original), x = two_heads, np.ones((1, 4), "f")
    fill(module := port_of_two_heads(names, end), path)
    mu = getattr(module, names[0])(module.hidden(torch.tensor(x)).relu())
    assert_same(mu.detach(), original(x)["mu"])


def test_an_export_tells_which_output_has_which_key(two_heads, tmp_path):
    cc.export(two_heads[0], tmp_path / "port", to="torch")
    lines = (tmp_path / "port" / "model.py").read_text().splitlines()
    first, second = (line for line in lines if "# returns" in line)
    assert "the key logvar" in first
    assert "the key mu" in second


def test_a_dict_gives_its_outputs_no_order(two_heads):
    with pytest.raises(cc.CheckpointError, match="unsettled"):
        fill(port_of_two_heads("ab", lambda *both: both), two_heads[0])
    with pytest.raises(cc.CheckpointError, match="unsettled"):
        cc.load_into(with_two_heads(keras, as_dict=False), two_heads[0])
    assert cc.load_into(with_two_heads(keras), two_heads[0]).not_compared is None


@pytest.mark.parametrize("is_traceable", [True, False])
def test_outputs_under_each_others_keys_are_refused(two_heads, is_traceable):
    def end(mu, logvar):
        assert is_traceable or mu.isfinite().all()
        return {"mu": logvar, "logvar": mu}

    with pytest.raises(cc.CheckpointError, match="mismatched"):
        fill(port_of_two_heads(("mu", "logvar"), end), two_heads[0])


ENDS = {
    "branch": lambda layers, x, y: layers.Dense(1)(x) + tf.reduce_sum(y, 1, keepdims=True),
    "norm": lambda layers, x, y: layers.BatchNormalization()(layers.Reshape((3, 2))(y)),
    "same shape": lambda layers, x, y: layers.Dense(6, name="last")(y),
    "head": lambda layers, x, y: layers.Dense(2)(layers.BatchNormalization()(y)),
}


@pytest.mark.parametrize("end", ENDS)
def test_only_a_head_may_be_left_out_unasked(tmp_path, end):
    y = tf_keras.layers.Dense(6, name="first")(x := tf_keras.Input((4,)))
    tf_keras.Model(x, ENDS[end](tf_keras.layers, x, y)).save(path := tmp_path / "m.h5")
    module = module_of(lambda self, x: self.first(x), first=nn.Linear(4, 6))
    assert bool(fill(module, path, strict=False).unexpected) == (end != "head")


def test_a_port_that_needs_time_first_is_refused(tmp_path):
    saved(path := tmp_path / "m.h5", (5, 3), tf_keras.layers.LSTM(4, return_sequences=True))
    with pytest.raises(cc.CheckpointError, match="batch_first=True"):
        fill(nn.LSTM(3, 4), path)


def test_a_port_that_needs_its_padding_at_the_end_is_refused(tmp_path):
    def forward(self, ids):
        packed = nn.utils.rnn.pack_padded_sequence(self.table(ids), (ids != 0).sum(1), True, False)
        return self.lstm(packed)[1][0][-1]

    parts = tf_keras.layers.Embedding(9, 4, mask_zero=True), tf_keras.layers.LSTM(3)
    saved(path := tmp_path / "m.h5", (6,), *parts)
    module = module_of(forward, table=nn.Embedding(9, 4), lstm=nn.LSTM(4, 3, batch_first=True))
    with pytest.raises(cc.CheckpointError, match="padded at the end"):
        fill(module, path)
    report = fill(module, path, strict=False)
    assert (list(report.mismatched), len(report.loaded)) == (["the inputs"], 5)


@pytest.mark.parametrize("make", [lambda: nn.LazyLinear(2), lambda: nn.Linear(2, 2, device="meta")])
def test_match_names_a_weight_that_has_no_values(cnn, make):
    with pytest.raises(cc.CheckpointError, match=r"'weight': it (has no shape|is on the meta)"):
        cc.match(cnn[0], make())
