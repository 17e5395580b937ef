"""A BERT that TensorFlow builds, as a TF1 graph or as the Model Garden does, and its export."""

import json

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch

import ckptcodec as cc
from scripts import authors
from tests.helpers import CORPUS
from tests.live.test_export import load

IDS = np.int32([[2, 5, 6, 7, 8, 3]])
ACTIVATIONS = {
    "gelu": lambda x: x * (0.5 * (1 + tf.math.erf(x / 2**0.5))),
    "gelu_new": lambda x: x * (0.5 * (1 + tf.tanh(0.7978845608 * (x + 0.044715 * tf.pow(x, 3))))),
    "relu": tf.nn.relu,
    "elu": tf.nn.elu,
    "gelu in float16": lambda x: tf.cast(ACTIVATIONS["gelu"](tf.cast(x, "float16")), x.dtype),
    "gelu_new in float16": lambda x: tf.cast(
        ACTIVATIONS["gelu_new"](tf.cast(x, "float16")), x.dtype
    ),
}


def save_graph(folder, activation, *, epsilon=1e-12, head="pooled", is_norm_first=False, scope=""):
    """Saves a classifier in training, with settings that say only "gelu". Returns its logits.

    The folder also gets hub/, which like a module of TF Hub has no default signature.
    """
    v1, weights = tf.compat.v1, authors.values(authors.bert(head="classifier"))
    with tf.Graph().as_default(), v1.Session() as session:
        w = {name: v1.get_variable(scope + name, initializer=a / 2) for name, a in weights.items()}

        def dense(x, name):
            return tf.nn.bias_add(x @ w[f"bert/{name}/kernel"], w[f"bert/{name}/bias"])

        def norm(x, name):
            beta, gamma = (w[f"bert/{name}/LayerNorm/{part}"] for part in ("beta", "gamma"))
            return tf.nn.batch_normalization(
                x, *tf.nn.moments(x, 1, keepdims=True), beta, gamma, epsilon
            )

        def attend(x, layer):
            parts = (dense(x, f"{layer}/self/{part}") for part in ("query", "key", "value"))
            q, k, v = (tf.transpose(tf.reshape(p, [-1, 6, 2, 4]), [0, 2, 1, 3]) for p in parts)
            mixed = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 2) @ v
            return dense(
                tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, 8]), f"{layer}/output/dense"
            )

        ids = v1.placeholder("int32", [None, 6])
        x = tf.gather(w["bert/embeddings/word_embeddings"], ids)
        x += (
            w["bert/embeddings/position_embeddings"][:6]
            + w["bert/embeddings/token_type_embeddings"][0]
        )
        x = norm(tf.reshape(x, [-1, 8]), "embeddings")
        for layer in ("encoder/layer_0", "encoder/layer_1"):
            if is_norm_first:
                x += attend(norm(x, f"{layer}/attention/output"), f"{layer}/attention")
            else:
                x = norm(x + attend(x, f"{layer}/attention"), f"{layer}/attention/output")
            inner = ACTIVATIONS[activation](dense(x, f"{layer}/intermediate/dense"))
            x = norm(x + dense(inner, f"{layer}/output/dense"), f"{layer}/output")
        if head == "pooled":
            x = tf.tanh(dense(tf.reshape(x, [-1, 6, 8])[:, 0], "pooler/dense"))
        logits = tf.nn.bias_add(
            tf.matmul(x, w["output_weights"], transpose_b=True), w["output_bias"]
        )
        labels = v1.placeholder("int32", [None])
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        v1.train.AdamOptimizer().minimize(loss + tf.add_n(list(map(tf.nn.l2_loss, w.values()))))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model.ckpt"))
        (folder / "bert_config.json").write_text('{"hidden_act": "gelu"}')
        of = v1.saved_model.predict_signature_def
        signatures = {
            "info": of({"ids": ids}, {"same": ids + 0}),
            "tokens": of({"ids": ids}, {"y": logits}),
        }
        builder = v1.saved_model.Builder(str(folder / "hub"))
        builder.add_meta_graph_and_variables(session, [], signatures)
        builder.save()
        return session.run(logits, {ids: IDS})


def outputs_of(folder):
    with torch.no_grad():
        return load(folder).eval()(torch.from_numpy(IDS).long())


@pytest.mark.parametrize(
    ("activation", "options"), [("gelu", {}), ("gelu_new", {"epsilon": 1e-3, "scope": "module/"})]
)
def test_the_graph_tells_the_gelu_the_epsilon_and_the_heads(tmp_path, activation, options):
    wanted = save_graph(tmp_path, activation, **options)
    report = cc.export(tmp_path, tmp_path / "out")
    assert report.config["hidden_act"] == activation
    assert not report.assumed
    np.testing.assert_allclose(outputs_of(tmp_path / "out").logits, wanted, atol=2e-6)

    other = {"hidden_act": "gelu" if activation == "gelu_new" else "gelu_new"}
    with pytest.warns(cc.CheckpointWarning, match="as given, though the graph has"):
        cc.export(tmp_path, tmp_path / "other", config=other)
    assert abs(outputs_of(tmp_path / "other").logits.numpy() - wanted).max() > 2e-6
    with pytest.raises(cc.CheckpointError, match="is 4 in the settings, but 2 in the graph"):
        cc.export(tmp_path, tmp_path / "heads", config={"num_attention_heads": 4})


@pytest.mark.parametrize(
    ("activation", "options", "message"),
    [
        ("relu", {}, "hidden_act is 'gelu' in the settings, but relu in the graph"),
        ("elu", {}, "the graph's activation is elu"),
        ("gelu", {"is_norm_first": True}, "each norm before its block"),
    ],
)
def test_a_graph_of_another_function_is_refused(tmp_path, activation, options, message):
    save_graph(tmp_path, activation, **options)
    with pytest.raises(cc.CheckpointError, match=message):
        cc.export(tmp_path, tmp_path / "out")


@pytest.mark.parametrize("name", ["gelu", "gelu_new"])
def test_a_gelu_of_half_precision_in_a_module_with_several_signatures(tmp_path, name):
    save_graph(tmp_path, f"{name} in float16")
    report = cc.export(tmp_path / "hub", tmp_path / "out")
    assert report.config["hidden_act"] == name
    assert report.config["num_attention_heads"] == 2


def test_a_classifier_that_skips_the_pooler_is_not_taken_for_one_of_sequences(tmp_path):
    wanted = save_graph(tmp_path, "gelu", head="tokens")
    with pytest.raises(cc.CheckpointError, match="architectures=BertForTokenClassification"):
        cc.export(tmp_path, tmp_path / "out")
    cc.export(tmp_path, tmp_path / "out", config={"architectures": "BertForTokenClassification"})
    np.testing.assert_allclose(outputs_of(tmp_path / "out").logits[0], wanted, atol=1e-5)


class Block(tf_keras.layers.Layer):
    """With the names that the Model Garden gives the layers of a transformer."""

    def __init__(self, name):
        super().__init__(name=name)
        layers, names = tf_keras.layers, ("self_attention_layer_norm", "output_layer_norm")
        self.attention = layers.MultiHeadAttention(2, 4, name="self_attention")
        self.norms = [layers.LayerNormalization(epsilon=1e-12, name=each) for each in names]
        self.inner = layers.Dense(12, name="intermediate")
        self.outer = layers.Dense(8, name="output")

    def call(self, x):
        x = self.norms[0](x + self.attention(x, x))
        return self.norms[1](x + self.outer(tf.nn.gelu(self.inner(x), approximate=True)))


def garden_model(head):
    layers, ids = tf_keras.layers, tf_keras.Input((6,), dtype="int32")
    x = layers.Embedding(9, 8, name="word_embeddings")(ids)
    x += layers.Embedding(10, 8, name="position_embedding")(ids * 0 + tf.range(6))
    x += layers.Embedding(2, 8, name="type_embeddings")(ids * 0)
    x = layers.LayerNormalization(epsilon=1e-12, name="embeddings/layer_norm")(x)
    x = Block("transformer/layer_1")(Block("transformer/layer_0")(x))
    x = layers.Dense(8, "tanh", name="pooler_transform")(x[:, 0])
    model = tf_keras.Model(ids, layers.Dense(3, name=head)(x))
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.5, each.shape) for each in model.weights])
    return model


def test_the_model_gardens_classifier(tmp_path):
    model = garden_model("sentence_prediction/logits")
    tf.train.Checkpoint(model=model).save(tmp_path / "bert_model.ckpt")
    (tmp_path / "bert_config.json").write_text(json.dumps(authors.TINY_BERT))
    assert cc.export(tmp_path, tmp_path / "out").config["hidden_act"] == "gelu_new"
    np.testing.assert_allclose(outputs_of(tmp_path / "out").logits, model(IDS), atol=2e-6)

    (tmp_path / "bert_config.json").unlink()
    (tmp_path / "params.yaml").write_text("encoder:\n  bert:\n    norm_first: true\n")
    with pytest.raises(cc.CheckpointError, match="norm_first is True"):
        cc.export(tmp_path, tmp_path / "other")


def test_the_model_gardens_head_of_many_uses_has_to_be_named(tmp_path):
    model = garden_model("predictions/transform/logits")
    tf.train.Checkpoint(model=model).save(tmp_path / "bert_model.ckpt")
    with pytest.raises(cc.CheckpointError, match="nothing tells what the head"):
        cc.export(tmp_path, tmp_path / "out")
    cc.export(tmp_path, tmp_path / "out", config={"architectures": "BertForSequenceClassification"})
    np.testing.assert_allclose(outputs_of(tmp_path / "out").logits, model(IDS), atol=2e-6)


@pytest.mark.parametrize(
    ("head", "target"), [("sentence_prediction/logits", "transformers"), ("my_head", "torch")]
)
def test_a_saved_model_with_layers_of_its_own_is_for_pytorch(tmp_path, head, target):
    garden_model(head).save(tmp_path / "saved")
    assert cc.export(tmp_path / "saved", tmp_path / "out").to == target


@pytest.mark.skipif(not CORPUS.is_dir(), reason="there is no ../shared/corpus")
def test_a_real_checkpoint_of_the_model_garden(tmp_path):
    report = cc.export(
        CORPUS / "bundle-ranking-bert-snappy" / "bert_lite_tf2.ckpt", tmp_path / "out"
    )
    assert len(report.written) == 23
    assert load(tmp_path / "out").config.num_attention_heads == 1
