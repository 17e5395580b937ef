"""For each of Keras's layers: from a Keras and some dice, a function and its arguments."""

import numpy as np
import tensorflow as tf
import tf_keras

CASES = {}
ACTIVATIONS = (
    "linear relu sigmoid tanh softmax softplus softsign hard_sigmoid elu selu swish gelu mish"
)


def case(function):
    CASES[function.__name__] = function
    return function


def is_3(keras):
    return keras.__version__.startswith("3")


def _each_rank(kinds, make, ranks=(1, 2, 3)):
    for kind in kinds.split():
        for rank in ranks:
            name = kind.replace("#", str(rank))
            CASES[name] = lambda k, d, name=name, rank=rank: make(getattr(k.layers, name), d, rank)


def _window(d, rank, may_dilate=True):
    strides, rates = d(
        (d.size(1, 2 if rank == 3 else 3), 1), (1, d.size(1, 2) if may_dilate else 1)
    )
    options = {"kernel_size": d.sizes(rank, 1, 3), "strides": strides, "dilation_rate": rates}
    options |= {"padding": d("same", "valid"), "use_bias": d.flag()}
    return options | {"activation": d(*ACTIVATIONS.split())}


def _convolution(kind, d, rank):
    options = _window(d, rank, may_dilate=rank < 3)
    options |= {"padding": "causal"} if rank == 1 and d.flag() else {}
    return kind(4, groups=d(1, 1, 2) if rank < 3 else 1, **options), [d.image(rank, 4)]


def _pooling(kind, d, rank):
    return kind(d.sizes(rank, 1, 3), d(None, d.sizes(rank, 1, 3)), d("same", "valid")), [
        d.image(rank)
    ]


def _margins(kind, d, rank):
    pairs = tuple(d.sizes(2, 0, 2) for _ in range(rank))
    return kind(d(1, pairs if rank > 1 else pairs[0])), [d.image(rank)]


def _upsampling(kind, d, rank):
    more = {"interpolation": d("nearest", "bilinear")} if rank == 2 else {}
    return kind(d.sizes(rank, 1, 3) if rank > 1 else 2, **more), [d.image(rank)]


_each_rank("Conv#D", _convolution)
_each_rank(
    "Conv#DTranspose", lambda kind, d, n: (kind(3, **_window(d, n, may_dilate=False)), [d.image(n)])
)
_each_rank(
    "DepthwiseConv#D",
    lambda kind, d, n: (kind(depth_multiplier=d(1, 2), **_window(d, n)), [d.image(n)]),
    (1, 2),
)
_each_rank(
    "SeparableConv#D",
    lambda kind, d, n: (kind(3, depth_multiplier=d(1, 2), **_window(d, n)), [d.image(n)]),
    (1, 2),
)
_each_rank("MaxPooling#D AveragePooling#D", _pooling)
_each_rank(
    "GlobalMaxPooling#D GlobalAveragePooling#D",
    lambda kind, d, n: (kind(keepdims=d.flag()), [d.image(n)]),
)
_each_rank("Cropping#D ZeroPadding#D", _margins)
_each_rank("UpSampling#D", _upsampling)
_each_rank("SpatialDropout#D", lambda kind, d, n: (kind(0.3), [d.image(n)]))


def _chain(*layers):
    def function(x):
        for layer in layers:
            x = layer(x)
        return x

    return function


def _all(*layers):
    return lambda x: [layer(x) for layer in layers]


@case
def dense(k, d):
    options = {"use_bias": d.flag(), "kernel_regularizer": k.regularizers.L2(0.01)}
    return k.layers.Dense(3, d(*ACTIVATIONS.split()), **options), [d.image(d(0, 1, 2))]


@case
def activations(k, d):
    layers = [k.layers.Activation(name) for name in (*ACTIVATIONS.split(), "exponential")]
    layers += [k.layers.ELU(0.5), k.layers.LeakyReLU(0.1), k.layers.Softmax(d(1, -1))]
    layers += [
        k.layers.ReLU(),
        k.layers.ReLU(6.0),
        k.layers.ReLU(d(None, 2.0), d(0.0, 0.2), d(0.0, 0.5)),
    ]
    layers += [] if is_3(k) else [k.layers.ThresholdedReLU(0.5)]
    return _all(*layers, k.layers.PReLU(shared_axes=d(None, [1, 2]))), [d.image() * 3]


@case
def idle_layers(k, d):
    layers = k.layers
    noise = [
        layers.Dropout(0.5),
        layers.GaussianNoise(1.0),
        layers.GaussianDropout(0.5),
        layers.AlphaDropout(0.2),
    ]
    images = [
        layers.RandomFlip(),
        layers.RandomRotation(0.2),
        layers.RandomZoom(0.2),
        layers.RandomContrast(0.2),
    ]
    images += [layers.RandomTranslation(0.1, 0.1), layers.RandomBrightness(0.2)]
    return _chain(
        *noise, *images, layers.Identity(), layers.ActivityRegularization(0.1), layers.Dense(2)
    ), [d.image(channels=3)]


@case
def flatten_then_dense(k, d):
    rank, layers = d(1, 2, 3), k.layers
    conv = getattr(layers, f"Conv{rank}D")(3, 2)
    flatten = layers.Flatten(d(None, None, "channels_first"))
    return _chain(conv, flatten, layers.Dropout(0.1), layers.ReLU(), layers.Dense(4)), [
        d.image(rank)
    ]


@case
def shapes(k, d):
    layers = k.layers
    after = _chain(
        layers.Conv2D(4, 1),
        layers.Permute(tuple(map(int, d.random.permutation(3) + 1))),
        layers.Reshape((-1, 2)),
    )
    return _all(after, _chain(layers.Flatten(), layers.RepeatVector(2))), [d.image()]


@case
def batch_norm(k, d):
    rank = d(0, 1, 2, 3)
    options = {
        "center": d.flag(),
        "scale": d.flag(),
        "epsilon": d(1e-3, 0.1),
        "trainable": d.flag(),
    }
    return k.layers.BatchNormalization(d(-1, -1, 1), **options), [d.image(rank)]


@case
def other_norms(k, d):
    layers, options = k.layers, {"center": d.flag(), "scale": d.flag(), "epsilon": d(1e-3, 1e-6)}
    norms = [layers.LayerNormalization(axis, **options) for axis in (-1, d([1, 2, 3], [1], [2, 3]))]
    norms += [layers.GroupNormalization(d(1, 2, -1), **options), layers.UnitNormalization(d(-1, 1))]
    return _all(*norms), [d.image(channels=4)]


@case
def preprocessing(k, d):
    layers, x = k.layers, d.image(channels=3)
    adapted = layers.Normalization()
    adapted.adapt(x * 2 + 1)
    given = layers.Normalization(mean=[0.1, 0.2, 0.3], variance=[1.0, 2.0, 0.5])
    resizing = layers.Resizing(*d.sizes(2, 3, 20), d("bilinear", "nearest"))
    return _all(
        adapted,
        given,
        layers.Rescaling(1 / 255, d(0.0, -1.0)),
        resizing,
        layers.CenterCrop(*d.sizes(2, 2, 6)),
    ), [x]


@case
def merges(k, d):
    kinds, x = ["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"], d.image(1, 4)
    layers = [getattr(k.layers, kind)() for kind in kinds]
    layers += [k.layers.Concatenate(d(1, -1)), k.layers.Dot(d(1, 2), normalize=d.flag())]
    conv = k.layers.Conv1D(4, 1)
    return lambda a, b: _all(*layers)([conv(a), b]), [x, d.normal(*x.shape)]


@case
def einsum_dense(k, d):
    return k.layers.EinsumDense("abc,cde->abde", (None, 2, 3), "relu", d(None, "de", "e")), [
        d.image(1)
    ]


def _cell(k, d, kind, **options):
    options |= {
        "use_bias": d(True, True, False),
        "activation": d("tanh", "tanh", "relu", "softsign"),
    }
    if kind != "SimpleRNN":
        options["recurrent_activation"] = d("sigmoid", "sigmoid", "hard_sigmoid")
        options |= {} if is_3(k) else {"implementation": d(1, 2)}
    options |= {"reset_after": d.flag()} if kind == "GRU" else {}
    return getattr(k.layers, kind)(3, **options)


def _ids(d):
    ids = d.ids(7, 2, 6) + 1
    ids[0, 4:], ids[1, d.size(0, 3)] = 0, 0
    return ids


def _recurrent(k, d, kind):
    options = {key: d.flag() for key in ("return_sequences", "return_state", "go_backwards")}
    layer = _cell(
        k, d, kind, dropout=0.0 if is_3(k) else d(0.0, 0.2), unroll=d(False, False, True), **options
    )
    if d.flag():
        return layer, [d.image(1)]
    states = list(d.normal(1 + (kind == "LSTM"), 2, 3))
    return lambda x, *first: layer(x, initial_state=list(first)), [d.image(1), *states]


def _masked(k, d, kind):
    options = {key: d.flag() for key in ("return_sequences", "return_state", "go_backwards")}
    return _chain(k.layers.Embedding(8, 4, mask_zero=True), _cell(k, d, kind, **options)), [_ids(d)]


def _both_ways(k, d, kind):
    inner = _cell(k, d, kind, return_sequences=d.flag(), return_state=d.flag())
    both = k.layers.Bidirectional(inner, d("concat", "concat", "sum", "mul", "ave", None))
    return _chain(k.layers.Embedding(8, 4, mask_zero=d.flag()), both), [_ids(d)]


for _kind in ("LSTM", "GRU", "SimpleRNN"):
    for _how, _make in (("", _recurrent), (" with a mask", _masked), (" both ways", _both_ways)):
        CASES[_kind + _how] = lambda k, d, kind=_kind, make=_make: make(k, d, kind)


@case
def masks_passed_on(k, d):
    layers, x = k.layers, d.image(1)
    x[0, -2:] = 0
    middle = [
        layers.Dense(3),
        layers.Dropout(0.1),
        layers.BatchNormalization(),
        layers.Activation("tanh"),
    ]
    first = _chain(layers.Masking(), *middle, layers.GRU(3, return_sequences=True))
    return lambda x: _all(
        layers.TimeDistributed(layers.Dense(2)), layers.LSTM(2), layers.GlobalAveragePooling1D()
    )(first(x)), [x]


@case
def cell_in_an_rnn(k, d):
    return k.layers.RNN(d(k.layers.LSTMCell, k.layers.GRUCell)(3), return_sequences=True), [
        d.image(1)
    ]


@case
def time_major(k, d):
    if is_3(k):
        return k.layers.LSTM(3), [d.image(1)]
    layer = k.layers.LSTM(3, time_major=True, return_sequences=True)
    layer = d(layer, k.layers.Bidirectional(layer))
    return lambda x: tf.transpose(layer(tf.transpose(x, [1, 0, 2])), [1, 0, 2]), [d.image(1)]


@case
def time_distributed(k, d):
    inner = d(
        k.layers.Conv2D(2, 3),
        k.Sequential([k.layers.Conv2D(2, 3), k.layers.Flatten(), k.layers.Dense(2)]),
    )
    return k.layers.TimeDistributed(inner), [d.image(3)]


@case
def multi_head_attention(k, d):
    options = {
        "value_dim": d(None, 5),
        "use_bias": d.flag(),
        "output_shape": d(None, (6,)),
        "dropout": 0.1,
    }
    layer, flags = k.layers.MultiHeadAttention(2, 3, **options), {"use_causal_mask": d.flag()}
    flags["return_attention_scores"] = d.flag()
    return lambda a, b: layer(a, b, **flags), [d.image(1), d.image(1)]


@case
def attention(k, d):
    layers, is_causal = (
        [k.layers.Attention(d.flag()), k.layers.AdditiveAttention(d.flag())],
        d.flag(),
    )
    return lambda a, b: [each([a, b], use_causal_mask=is_causal) for each in layers], list(
        d.normal(2, 2, 5, 3)
    )


@case
def nested_and_shared(k, d):
    layers, shared = k.layers, k.layers.Dense(3)
    x = k.Input((3,))
    inner = k.Model(
        x, layers.Dense(3)(layers.BatchNormalization()(layers.Dense(3, trainable=False)(x)))
    )
    outer = k.Sequential([k.Input((3,)), inner, layers.Dense(3, "tanh")])
    return lambda a, b: [layers.Add()([outer(a), outer(shared(b))]), shared(a)], list(
        d.normal(2, 2, 3)
    )


@case
def functions(k, d):
    ops = k.ops if is_3(k) else tf

    def function(x):
        y = k.layers.Conv2D(4, 1)(x)
        joined = ops.concatenate([y, y * 2], -1) if is_3(k) else tf.concat([y, y * 2], -1)
        mean = (
            ops.mean(y, axis=1, keepdims=True) if is_3(k) else tf.reduce_mean(y, 1, keepdims=True)
        )
        halves, rows = ops.split(y, 2, axis=-1), ops.reshape(y, (-1, y.shape[1] * y.shape[2], 4))
        products = ops.matmul(rows, ops.transpose(rows, (0, 2, 1)))
        picks = [
            y[:, 1:3, 0],
            y[..., 0],
            ops.pad(y, [[0, 0], [1, 1], [0, 2], [0, 0]]),
            ops.expand_dims(y, 1),
        ]
        return [
            joined,
            1 - y / 3 + mean,
            halves[0] * ops.tanh(halves[1]),
            products,
            *picks,
            ops.cast(y > 0, "float32"),
        ]

    return function, [d.image()]


@case
def bytes_resized(k, d):
    return k.layers.Resizing(13, 5), [d.ids(256, 2, 6, 7, 3).astype("f" if is_3(k) else np.uint8)]


@case
def functions_of_tensorflow(k, d):
    if is_3(k):
        return k.layers.Dense(2), [d.image()]
    return lambda x: tf.norm(tf_keras.applications.resnet50.preprocess_input(x), axis=-1), [
        d.image(channels=3)
    ]
