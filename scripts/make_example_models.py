"""Have TensorFlow and Keras 2 train and write examples/models/. Run by `make golden`."""

from __future__ import annotations

import shutil

import numpy as np
import tensorflow as tf
import tf_keras

from scripts.make_golden import ROOT

MODELS = ROOT / "examples" / "models"
v1, random = tf.compat.v1, np.random.default_rng(0)


def stripes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy 8 by 8 images with one bright row (class 0) or one bright column (class 1)."""
    images, labels = random.normal(0, 0.1, (count, 8, 8, 1)), random.integers(2, size=count)
    for image, label in zip(images, labels, strict=True):
        (image.swapaxes(0, 1) if label else image)[random.integers(8)] += 1
    return images.astype(np.float32), labels


def training_graph() -> None:
    def weights(name: str, *shape: int) -> tuple[tf.Variable, tf.Variable]:
        kernel = np.float32(random.normal(0, 0.2, shape))
        bias = np.zeros(shape[-1], np.float32)
        return v1.get_variable(f"{name}/kernel", initializer=kernel), v1.get_variable(
            f"{name}/bias", initializer=bias
        )

    with (
        tf.Graph().as_default(),
        v1.variable_scope("", use_resource=False),
        v1.Session() as session,
    ):
        v1.set_random_seed(0)
        image = v1.placeholder(tf.float32, [None, 8, 8, 1], "image")
        label, keep = (
            v1.placeholder(tf.int32, [None], "label"),
            v1.placeholder(tf.float32, [], "keep_prob"),
        )
        kernel, bias = weights("conv", 3, 3, 1, 4)
        x = tf.nn.relu(
            tf.nn.bias_add(tf.nn.conv2d(image, kernel, 1, "SAME"), bias, name="conv/add"), "relu"
        )
        x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "SAME", name="pool"), [-1, 64], "flat")
        kernel, bias = weights("fc", 64, 2)
        logits = tf.add(v1.nn.dropout(x, rate=1 - keep) @ kernel, bias, "logits")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits))
        step = v1.train.MomentumOptimizer(0.05, 0.9).minimize(loss)
        session.run(v1.global_variables_initializer())
        for _ in range(200):
            session.run(step, {**dict(zip((image, label), stripes(32), strict=True)), keep: 0.75})
        v1.train.Saver().save(session, str(MODELS / "stripes" / "model.ckpt"), write_state=False)
        row = np.zeros((1, 8, 8, 1), np.float32)
        row[0, 3] = 1
        print("For the README, the logits are", session.run(logits, {image: row, keep: 1}))


def keras_models() -> None:
    layers = tf_keras.layers
    tf_keras.utils.set_random_seed(0)
    model = tf_keras.Sequential(
        [
            tf_keras.Input((None,), dtype="int32", name="words"),
            layers.Embedding(20, 4),
            layers.LSTM(3, recurrent_activation="hard_sigmoid"),
            layers.Dense(1, "sigmoid", name="liked"),
        ]
    )
    words = random.integers(20, size=(256, 5))
    model.compile(tf_keras.optimizers.legacy.Adam(0.05), "binary_crossentropy")
    model.fit(words, (words == 7).any(1), epochs=20, verbose=0)
    model.save(MODELS / "reviews.h5")
    print("For docs/exporting-models.md, the output is", model(np.array([[1, 7, 3]])).numpy())

    features = tf_keras.Input((4,), name="features")
    hidden = layers.Dropout(0.1)(layers.Dense(4, "relu", name="hidden")(features))
    price = layers.Dense(1, name="price")(layers.Add()([features, hidden]))
    tf_keras.Model(features, price).save(MODELS / "served")
    (MODELS / "served" / "assets").rmdir()


if __name__ == "__main__":
    shutil.rmtree(MODELS, ignore_errors=True)
    MODELS.mkdir()
    training_graph()
    keras_models()
