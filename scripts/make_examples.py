"""Have TensorFlow write examples/checkpoints/. Run by `make golden`."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras

from scripts import oracle
from scripts.make_golden import ROOT, trained

EXAMPLES = ROOT / "examples" / "checkpoints"


def classifier() -> None:
    random = np.random.default_rng(0)
    tensors = {
        "global_step": (np.array(1200), "int64"),
        "labels": (np.array([b"cat", b"dog", b"fox"], object), "string"),
    }
    for layer, shape in (("hidden", (16, 8)), ("output", (8, 3))):
        tensors[f"{layer}/weights"] = (random.standard_normal(shape, np.float32), "float32")
        tensors[f"{layer}/bias"] = (random.standard_normal(shape[1], np.float32), "float32")
    oracle.save(EXAMPLES / "classifier.ckpt", tensors, "v3")


def keras_models() -> None:
    model = trained(tf_keras, tf_keras.optimizers.legacy.SGD(momentum=0.9))
    model.save_weights(str(EXAMPLES / "keras" / "weights"))

    layers = tf_keras.layers
    model = tf_keras.Sequential([layers.Embedding(10, 4), layers.LSTM(3), layers.Dense(1)])
    model.compile(tf_keras.optimizers.Adam(0.1), "mse")
    model.fit(np.array([[1, 2, 3], [4, 5, 6]]), np.array([1, -1]), epochs=5, verbose=0)
    model.save_weights(str(EXAMPLES / "lstm" / "weights"))
    print("For docs/models.md, the LSTM's output is", model(np.array([[1, 2, 3]])).numpy().item())


def training_run(folder: Path, saves: int, rates: dict[int, float]) -> None:
    """A small network on a frozen embedding, saved every 100 steps, with rates from given steps."""
    v1, random = tf.compat.v1, np.random.default_rng(0)

    def variable(name: str, values: np.ndarray, **options: bool) -> tf.Variable:
        return v1.get_variable(name, initializer=np.float32(values), **options)

    def dense(name: str, inputs: tf.Tensor, width: int) -> tf.Tensor:
        rows = inputs.shape[1]
        kernel = variable(f"{name}/kernel", random.standard_normal((rows, width)) / rows**0.5)
        return inputs @ kernel + variable(f"{name}/bias", np.zeros(width))

    with tf.Graph().as_default(), v1.Session() as session:
        values = variable("embedding/table", random.standard_normal((32, 8)), trainable=False)
        for number in range(3):
            values = values + tf.tanh(dense(f"layer_{number}", values, 8))
        loss = tf.reduce_mean((dense("output", values, 2) - random.standard_normal((32, 2))) ** 2)
        rate, step = v1.placeholder(tf.float32), v1.train.get_or_create_global_step()
        train = v1.train.GradientDescentOptimizer(rate).minimize(loss, step)
        saver = v1.train.Saver(max_to_keep=saves, save_relative_paths=True)
        session.run(v1.global_variables_initializer())
        for done in range(100 * saves):
            session.run(train, {rate: rates[max(first for first in rates if first <= done)]})
            if done % 100 == 99:
                saver.save(session, str(folder / "model.ckpt"), step, write_meta_graph=False)


def runs() -> None:
    training_run(EXAMPLES / "run", 5, {0: 0.01})
    training_run(EXAMPLES / "diverged", 12, {0: 0.002, 800: 0.03, 1000: 0.1, 1100: 5})
    (EXAMPLES / "cut").mkdir()
    for file in (EXAMPLES / "run").glob("model.ckpt-500.*"):
        shutil.copy(file, EXAMPLES / "cut" / file.name.replace("-500", ""))
    os.truncate(EXAMPLES / "cut" / "model.ckpt.data-00000-of-00001", 1900)


if __name__ == "__main__":
    shutil.rmtree(EXAMPLES, ignore_errors=True)
    EXAMPLES.mkdir()
    for write in (classifier, keras_models, runs):
        write()
