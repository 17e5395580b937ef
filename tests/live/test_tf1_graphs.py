"""TF1's training graphs: finding the forward pass, describing it, and running it in PyTorch."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import tf_keras
import torch
from tf_keras.src.layers.rnn import legacy_cells as cells
from tf_keras.src.legacy_tf_layers import convolutional, core, normalization

import ckptcodec as cc
from tests.live.ported import Dice, assert_same, in_numpy, listed, outputs_of, to_torch


@pytest.fixture(params=["Switch and Merge", "If and While"])
def train(request, tmp_path):
    """Builds a graph, trains it a little and saves it. Returns the prefix, and a way to run it."""
    is_old = request.param == "Switch and Merge"
    (tf.disable_control_flow_v2 if is_old else tf.enable_control_flow_v2)()

    def train(network, feeds, in_training=None, version=2):
        with (
            tf.Graph().as_default(),
            tf.variable_scope("", use_resource=not is_old),
            tf.Session() as session,
        ):
            tf.set_random_seed(0)
            outputs = listed(network())
            labels = tf.placeholder(tf.float32, name="labels")
            loss = tf.reduce_mean((outputs[0] - labels) ** 2)
            tf.summary.scalar("loss", loss)
            with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
                step = tf.train.AdamOptimizer(0.05).minimize(
                    loss, tf.train.get_or_create_global_step()
                )
            session.run(tf.global_variables_initializer())
            for _ in range(3):
                session.run(step, {**feeds, **(in_training or {}), labels: 1.0})
            prefix = tf.train.Saver(write_version=version).save(session, str(tmp_path / "m"))
            count = sum(each.shape.num_elements() for each in tf.trainable_variables())
            return prefix, [each.name for each in outputs], session.run(outputs, feeds), count

    yield train
    tf.enable_control_flow_v2()


def kinds_in(prefix, **choice):
    return [layer["kind"] for layer in cc.describe(prefix, **choice).layers]


@pytest.mark.parametrize("version", [1, 2], ids=["v3", "bundle"])
@pytest.mark.parametrize("is_fused", [False, True])
def test_a_classifier_with_a_flag_and_a_fed_rate(train, is_fused, version):
    def network():
        x = tf.placeholder(tf.float32, [None, 9, 9, 2], "x")
        flag, keep = tf.placeholder(tf.bool, name="mode"), tf.placeholder(tf.float32, name="keep")
        x = convolutional.conv2d(x, 4, 3, 2, "same", name="conv")
        x = normalization.batch_normalization(
            x, scale=False, training=flag, fused=is_fused, momentum=0.5
        )
        x = core.dropout(core.flatten(tf.nn.relu(x)), 0.25, training=flag)
        return core.dense(tf.nn.dropout(core.dense(x, 6, tf.tanh), keep), 3, name="logits")

    x = Dice("", 0).normal(5, 9, 9, 2)
    feeds = {"x:0": x, "mode:0": False, "keep:0": 1.0}
    prefix, _, wanted, count = train(network, feeds, {"mode:0": True, "keep:0": 0.5}, version)

    found = cc.describe(prefix)
    (output,) = found.outputs
    assert (output["name"], output["shape"]) == ("logits/BiasAdd", [None, 3])
    assert (output["inputs"], output["feeds"]) == (["x"], {"mode": False, "keep": 1.0})
    assert found.parameters == {"trainable": count, "non_trainable": 8}
    assert kinds_in(prefix) == [
        "Conv2D",
        "BatchNormalization",
        "Activation",
        "Flatten",
        "Dropout",
        "Dense",
        "Activation",
        "Dropout",
        "Dense",
    ]

    module = to_torch(prefix)
    assert_same(outputs_of(module, [x]), wanted)
    assert sum(p.numel() for p in module.parameters() if p.requires_grad) == count
    assert [each.p for each in module.modules() if isinstance(each, torch.nn.Dropout)] == [
        0.25,
        0.5,
    ]
    assert not np.allclose(outputs_of(module.train(), [x])[0], wanted[0], atol=1e-3)


CELLS = {
    "BasicLSTMCell": (lambda: cells.BasicLSTMCell(4, forget_bias=0.7), "nn.LSTM("),
    "LSTMCell": (lambda: cells.LSTMCell(4), "nn.LSTM("),
    "GRUCell": (lambda: cells.GRUCell(4), "CustomGRUCell("),
    "BasicRNNCell": (lambda: cells.BasicRNNCell(4), "nn.RNN("),
    "peepholes": (
        lambda: cells.LSTMCell(4, use_peepholes=True, num_proj=3, cell_clip=1.0),
        "while ",
    ),
    "stacked": (lambda: cells.MultiRNNCell([cells.BasicLSTMCell(4), cells.GRUCell(3)]), "while "),
}


@pytest.mark.parametrize("how", ["dynamic", "lengths", "both ways", "static"])
@pytest.mark.parametrize("name", CELLS)
def test_recurrent_networks(train, name, how):
    make, expected = CELLS[name]

    def network():
        ids = tf.placeholder(tf.int32, [None, 5 if how == "static" else None], "ids")
        lengths = (
            tf.placeholder(tf.int32, [None], "lengths") if how in ("lengths", "both ways") else None
        )
        x = tf.nn.embedding_lookup(tf.get_variable("table", [9, 3]), ids)
        if how == "both ways":
            y, state = tf.nn.bidirectional_dynamic_rnn(make(), make(), x, lengths, dtype=tf.float32)
            y = tf.concat(y, 2)
        elif how == "static":
            y, state = tf.nn.static_rnn(make(), tf.unstack(x, axis=1), dtype=tf.float32)
            y = tf.stack(y, 1)
        else:
            y, state = tf.nn.dynamic_rnn(make(), x, lengths, dtype=tf.float32)
        return [core.dense(y, 2), *map(tf.identity, tf.nest.flatten(state))]

    feeds = {"ids:0": Dice("", 0).ids(9, 3, 5)}
    feeds |= {"lengths:0": np.array([4, 1, 3], np.int32)} if how in ("lengths", "both ways") else {}
    prefix, names, wanted, count = train(network, feeds)
    assert names[0].removesuffix(":0") in [each["name"] for each in cc.describe(prefix).outputs]
    module = to_torch(prefix, inputs=list(feeds), outputs=names)
    assert_same(outputs_of(module, feeds.values()), wanted)
    assert_same(in_numpy(prefix, feeds.values(), list(feeds), names), wanted)
    assert sum(p.numel() for p in module.parameters() if p.requires_grad) == count
    assert how != "dynamic" or expected in module.code


def test_tied_and_partitioned_weights_stay_one_parameter(train):
    def network():
        table = tf.get_variable("embedding", [9, 4])
        kernel = tf.get_variable("hidden/kernel", [4, 4], partitioner=tf.fixed_size_partitioner(2))
        x = tf.gather(table, tf.placeholder(tf.int32, [None], "ids"))
        return tf.matmul(
            tf.tanh(tf.matmul(tf.tanh(tf.matmul(x, kernel)), kernel)), table, transpose_b=True
        )

    ids = Dice("", 0).ids(9, 6)
    prefix, _, wanted, count = train(network, {"ids:0": ids})
    module = to_torch(prefix)
    assert_same(outputs_of(module, [ids]), wanted)
    assert sorted(module.state_dict()) == ["embedding.weight", "hidden.weight"]
    assert sum(p.numel() for p in module.parameters() if p.requires_grad) == count


def test_a_generator_is_listed_though_only_the_discriminator_uses_it(train):
    def network():
        with tf.variable_scope("generator"):
            x = core.dense(tf.placeholder(tf.float32, [None, 4], "z"), 18)
            x = convolutional.conv2d_transpose(tf.reshape(x, [-1, 3, 3, 2]), 1, 5, 2, "same")
            image = tf.tanh(x, "image")
        with tf.variable_scope("discriminator"):
            return [core.dense(core.flatten(convolutional.conv2d(image, 2, 3)), 1), image]

    z = Dice("", 0).normal(2, 4)
    prefix, _, wanted, _ = train(network, {"generator/z:0": z})
    assert "generator/image" in [each["name"] for each in cc.describe(prefix).outputs]
    with pytest.raises(
        cc.CheckpointError, match=r"(?s)choose one.*export .* --output generator/image"
    ):
        to_torch(prefix)
    assert_same(outputs_of(to_torch(prefix, outputs="generator/image"), [z]), wanted[1:])


def test_the_input_may_be_after_a_queue_and_the_weights_their_averages(tmp_path):
    x = Dice("", 0).normal(4, 3)
    with tf.Graph().as_default(), tf.Session() as session:
        queue = tf.FIFOQueue(8, [tf.float32, tf.int32], [[3], []])
        examples, labels = queue.dequeue_many(4, name="batch")
        logits = core.dense(tf.identity(examples * 2, "scaled"), 2, name="logits")
        loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
        step = tf.train.GradientDescentOptimizer(1.0).minimize(loss)
        averages = tf.train.ExponentialMovingAverage(0.5)
        update = averages.apply(tf.trainable_variables())
        session.run(tf.global_variables_initializer())
        for each in (step, update, step):
            session.run(each, {examples: x, labels: [0, 1, 0, 1]})
        prefix = tf.train.Saver().save(session, str(tmp_path / "m"))
        latest = session.run(logits, {examples: x})
        tf.train.Saver(averages.variables_to_restore()).restore(session, prefix)
        averaged = session.run(logits, {examples: x})
    assert [each["name"] for each in cc.describe(prefix).inputs] == ["batch:0"]
    assert_same(outputs_of(to_torch(prefix), [x]), [latest])
    assert_same(outputs_of(to_torch(prefix, inputs=["scaled"]), [x[:3] * 2]), [latest[:3]])
    assert_same(outputs_of(to_torch(prefix, ema=True), [x]), [averaged])
    assert np.abs(latest - averaged).max() > 0.01


def test_noise_stays_noise_and_is_warned_of(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [None, 2], "x")
        noise = tf.random.normal(tf.shape(x), 3, 2), tf.random.uniform(tf.shape(x), 1, 2)
        tf.stack([x + noise[0], tf.Print(x, []) + noise[1]], name="y")
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.warns(cc.CheckpointWarning, match="draws random numbers"):
        cc.export(tmp_path / "g.pb", tmp_path / "out")
    normal, uniform = outputs_of(to_torch(tmp_path / "g.pb"), [np.zeros((20_000, 2), np.float32)])[
        0
    ]
    assert np.allclose(
        [normal.mean(), normal.std(), uniform.min(), uniform.max()], [3, 2, 1, 2], atol=0.1
    )


def _dense(x, name, units=4):
    with tf.variable_scope(name, reuse=tf.AUTO_REUSE):
        return tf.add(
            x @ tf.get_variable("w", [x.shape[1], units]), tf.get_variable("b", [units]), "out"
        )


def with_summaries(x, y):
    hidden = tf.nn.relu(_dense(x, "h"))
    tf.summary.scalar("sparsity", tf.nn.zero_fraction(hidden))
    return tf.losses.softmax_cross_entropy(y, _dense(hidden, "o")) + tf.reduce_sum(
        tf.abs(hidden)
    ), ["o/out"]


def with_a_clipped_logarithm(x, y):
    return -tf.reduce_sum(y * tf.log(tf.clip_by_value(tf.nn.softmax(_dense(x, "o")), 1e-9, 1))), [
        "Softmax"
    ]


def with_a_loss_for_each_example(x, y):
    return tf.square(_dense(x, "o") - y), ["o/out"]


def with_named_predictions(x, y):
    logits = _dense(x, "o")
    tf.reduce_mean(
        tf.cast(tf.equal(tf.argmax(logits, 1, name="predictions"), tf.argmax(y, 1)), tf.float32)
    )
    return tf.losses.softmax_cross_entropy(y, logits), ["predictions", "o/out"]


def variational_autoencoder(x, y):
    mean, spread = _dense(x, "mean"), _dense(x, "spread")
    copy = tf.sigmoid(_dense(mean + tf.exp(spread) * tf.random.normal(tf.shape(mean)), "o"), "copy")
    fit = tf.reduce_sum(x * tf.log(1e-9 + copy) + (1 - x) * tf.log(1e-9 + 1 - copy), 1)
    return tf.reduce_mean(-fit - tf.reduce_sum(1 + spread - mean**2 - tf.exp(spread), 1)), ["copy"]


def gan_without_scopes(x, y):
    real, fake = (_dense(tf.nn.relu(_dense(each, "d1")), "d2") for each in (x, _dense(y, "g")))
    return tf.reduce_mean(fake) - tf.reduce_mean(real), ["g/out", "d2_1/out", "d2/out"]


@pytest.mark.parametrize(
    "network",
    [
        with_summaries,
        with_a_clipped_logarithm,
        with_a_loss_for_each_example,
        with_named_predictions,
        variational_autoencoder,
        gan_without_scopes,
    ],
)
def test_the_likely_outputs(network, tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        loss, wanted = network(*(tf.placeholder(tf.float32, [None, 4], name) for name in "xy"))
        tf.train.AdamOptimizer().minimize(loss)
        session.run(tf.global_variables_initializer())
        prefix = tf.train.Saver().save(session, str(tmp_path / "m"))
    assert [each["name"] for each in cc.describe(prefix).outputs] == wanted


def test_an_inverted_flag_a_layer_norm_and_a_table_that_is_used_in_part(train):
    def network():
        x, flag = (
            tf.placeholder(tf.float32, [None, 3, 4], "x"),
            tf.placeholder(tf.bool, [], "is_test"),
        )
        x = normalization.batch_normalization(
            x + tf.get_variable("positions", [50, 4])[:3], training=~flag
        )
        mean, variance = tf.nn.moments(x, [2], keepdims=True)
        shift, scale = (tf.get_variable(f"norm/{name}", [4]) for name in ("beta", "gamma"))
        return core.dense(tf.nn.batch_normalization(x, mean, variance, shift, scale, 1e-12), 2)

    x = Dice("", 0).normal(5, 3, 4)
    prefix, _, wanted, count = train(network, {"x:0": x, "is_test:0": True}, {"is_test:0": False})
    module = to_torch(prefix)
    assert_same(outputs_of(module, [x]), wanted)
    assert sum(p.numel() for p in module.parameters() if p.requires_grad) == count
    assert [type(each).__name__ for each in module.children()] == [
        "BatchNorm1d",
        "LayerNorm",
        "Linear",
    ]


def test_a_signature_that_takes_examples_is_cut_where_the_refusal_says(tmp_path):
    x = Dice("", 0).normal(2, 3)
    with tf.Graph().as_default(), tf.Session() as session:
        records = tf.placeholder(tf.string, [None])
        features = tf.io.parse_example(
            records, {k: tf.io.FixedLenFeature([3], tf.float32) for k in "ab"}
        )
        y = _dense(features["a"] - features["b"], "o")
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, str(tmp_path / "m"), {"examples": records}, {"y": y})
        wanted = session.run([y], {features["a"]: x, features["b"]: x * 3})
    with pytest.raises(cc.CheckpointError, match="can start there") as refusal:
        to_torch(tmp_path / "m")
    inputs = str(refusal.value).split("--input ")[1:]
    assert_same(
        outputs_of(to_torch(tmp_path / "m", inputs=map(str.strip, inputs)), [x, x * 3]), wanted
    )


def test_the_unused_nodes_of_a_keras_lstm_are_no_outputs(tmp_path):
    layers, x = tf_keras.layers, Dice("", 0).normal(2, 4, 3)
    with tf.Graph().as_default(), tf.Session() as session:
        phase = tf.placeholder_with_default(False, (), "keras_learning_phase")
        lstm = layers.LSTM(3, recurrent_dropout=0.2, recurrent_activation="hard_sigmoid")
        y = layers.Dense(2, "softmax")(
            lstm(tf.placeholder(tf.float32, [None, 4, 3], "x"), training=phase)
        )
        tf.train.AdamOptimizer().minimize(tf.losses.log_loss(tf.placeholder(tf.float32), y))
        session.run(tf.global_variables_initializer())
        prefix, wanted = (
            tf.train.Saver().save(session, str(tmp_path / "m")),
            session.run([y], {"x:0": x}),
        )
    assert_same(outputs_of(to_torch(prefix), [x]), wanted)
