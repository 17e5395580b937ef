"""Architectures that Keras 2 and Keras 3 can both build, and their inputs.

As a script, it fills each from the checkpoint of its name in a folder, and compares the outputs.
"""

import sys
from pathlib import Path

import numpy as np

import ckptcodec as cc

RANDOM = np.random.default_rng(0)
IMAGES, STEPS = RANDOM.random((4, 6, 6, 3), np.float32), RANDOM.random((4, 5, 3), np.float32)


def convolutions(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((6, 6, 3)),
            layers.Normalization(),
            layers.Conv2D(3, 3, padding="same"),
            layers.BatchNormalization(momentum=0.5),
            layers.DepthwiseConv2D(3, padding="same"),
            layers.Dropout(0.1),
            layers.SeparableConv2D(3, 3, padding="same"),
            layers.Conv2DTranspose(2, 3, use_bias=False),
            layers.PReLU(),
            layers.Flatten(),
            layers.Dense(2),
        ]
    )


def recurrent(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((5, 3), batch_size=4),
            layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
            layers.GRU(4, return_sequences=True, stateful=True),
            layers.TimeDistributed(layers.Dense(4)),
            layers.RNN([layers.SimpleRNNCell(4), layers.LSTMCell(4)]),
        ]
    )


def branches(keras):
    layers, inputs = keras.layers, keras.Input((5, 3))
    shared = layers.Dense(3)
    inner = keras.Sequential([keras.Input((5, 3)), layers.Dense(3), layers.LayerNormalization()])
    left, right = inner(shared(inputs)), layers.Dense(3)(layers.Dense(3)(inputs) * 2)
    attended = layers.MultiHeadAttention(2, 3)(left, shared(right))
    return keras.Model(inputs, layers.Dense(3)(attended + layers.Dense(3)(right) + left))


def subclassed(keras):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.words = keras.layers.Embedding(9, 3)
            self.blocks = [keras.layers.Dense(3) for _ in range(2)]
            self.heads = {"a": branches(keras)}
            self.gain = self.add_weight(name="scale", shape=(3,), initializer="random_normal")

        def call(self, x):
            x = x * self.gain + self.words(np.arange(5))
            return self.heads["a"](self.blocks[1](self.blocks[0](x)))

    (model := Model())(STEPS)
    return model


MODELS = {"convolutions": IMAGES, "recurrent": STEPS, "branches": STEPS, "subclassed": STEPS}


def check(keras, name, source, wanted):
    model = globals()[name](keras)
    assert cc.load_into(model, source).ok
    found = keras.ops.convert_to_numpy(model(MODELS[name]))
    np.testing.assert_allclose(found, wanted, atol=1e-5, rtol=1e-4)


if __name__ == "__main__":
    import importlib.util

    import keras

    assert keras.backend.backend() == "torch"
    assert not importlib.util.find_spec("tensorflow")
    for name in MODELS:
        folder = Path(sys.argv[1], name)
        check(keras, name, folder / "weights", np.load(folder / "outputs.npy"))
