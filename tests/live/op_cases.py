"""For each of TensorFlow's ops: from some dice, a function that uses it, and its arguments."""

import numpy as np
import tensorflow as tf

raw, v1 = tf.raw_ops, tf.compat.v1
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def _add(names, make):
    for name in names.split():
        CASES[name] = lambda d, name=name: make(d, getattr(raw, name))


def _other(d, x):
    """An array that broadcasts against x."""
    shape = [d(n, n, 1) for n in x.shape][d.size(0, x.ndim) :]
    return d.normal(*shape)


def _of_one(d, op):
    return lambda x: op(**{_first_argument(op): x}), [d.image()]


def _first_argument(op):
    return op.__signature__.parameters.__iter__().__next__()


def _of_two(d, op, prepare=lambda array: array):
    x = prepare(d.image())
    y, how = prepare(_other(d, x)), d("input", "constant", "reversed")
    first, second = list(op.__signature__.parameters)[:2]
    if how == "input":
        return lambda a, b: op(**{first: a, second: b}), [x, y]
    return lambda a: op(**{first: a, second: y} if how == "constant" else {first: y, second: a}), [
        x
    ]


def _whole(array):
    return np.where(np.round(array * 4) == 0, 3, np.round(array * 4)).astype(np.int32)


def _reduction(d, op, prepare=lambda array: array):
    axes = [int(axis) - d(0, 4) for axis in d.random.permutation(4)[: d.size(1, 4)]]
    is_kept = d.flag()
    return lambda x: op(input=x, axis=axes, keep_dims=is_kept), [prepare(d.image())]


_add(
    """Abs Acos Asin Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Identity Inv IsFinite IsInf
    IsNan Log Log1p LogSoftmax Neg OnesLike PreventGradient Reciprocal Relu Relu6 Rint Round Rsqrt
    Selu Sigmoid Sign Sin Sinh Snapshot Softmax Softplus Softsign Sqrt Square StopGradient Tan
    Tanh ZerosLike Shape Size Rank""",
    _of_one,
)
_add("Add AddV2 Atan2 Div Maximum Minimum Mul RealDiv SquaredDifference Sub Complex", _of_two)
_add(
    "DivNoNan Equal Greater GreaterEqual Less LessEqual NotEqual",
    lambda d, op: _of_two(d, op, np.round),
)
_add("FloorDiv FloorMod TruncateDiv", lambda d, op: _of_two(d, op, _whole))
_add("LogicalAnd LogicalOr", lambda d, op: _of_two(d, op, lambda array: array > 0))
_add("Pow", lambda d, op: _of_two(d, op, np.abs))
_add("Max Mean Min Sum", _reduction)
_add("Prod", lambda d, op: _reduction(d, op, lambda array: 1 + array / 50))
_add("All Any", lambda d, op: _reduction(d, op, lambda array: array > d(-2, 2)))


@case
def whole_numbers(d):
    def function(x):
        return tf.reduce_sum(x, 1), tf.cumsum(x, 2), raw.Div(x=x, y=2), tf.maximum(x, 1), x * 2 - 1

    return function, [_whole(d.image())]


@case
def logic(d):
    return lambda x: (tf.logical_not(x > 0), tf.equal(x > 0, True)), [d.image()]


@case
def passed_on(d):
    def function(x):
        x = tf.debugging.check_numerics(tf.ensure_shape(x, [None] * 4), "x")
        return tf.identity_n([x, tf.add_n([x, x * 2, x])])

    return function, [d.image()]


@case
def leaky_relu(d):
    alpha = d(0.2, 0.01, 1.5)
    return lambda x: (tf.nn.leaky_relu(x, alpha), tf.maximum(alpha * x, x)), [d.image()]


@case
def spelt_activations(d):
    def function(x):
        near_gelu = x * tf.sigmoid(1.702 * x)
        hard = tf.clip_by_value(0.2 * x + 0.5, 0, 1), x * tf.nn.relu6(x + 3) / 6
        return tf.nn.gelu(x), tf.nn.gelu(x, True), tf.nn.silu(x), near_gelu, *hard

    return function, [d.image() * 4]


@case
def clip(d):
    return lambda x: raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.7), [d.image()]


@case
def cast(d):
    dtype = d("int32", "int64", "bool", "float64", "float16", "int8")
    return lambda x: tf.cast(x, dtype), [d.image() * 3]


@case
def select(d):
    x, y = d.image(), d.normal()

    def function(x):
        rows = v1.where(x[:, 0, 0, 0] > 0, x, -x)
        return rows, tf.where(x > 0, x, y), tf.where(x[..., :1] > 0, 1.0, 2.0)

    return function, [x]


@case
def arg_max(d):
    axis, dtype = d.size(-4, 3), d(tf.int32, tf.int64)
    return lambda x: (tf.argmax(x, axis, dtype), tf.argmin(x, axis, dtype)), [np.round(d.image())]


@case
def softmax_along(d):
    axis = d.size(-4, 3)
    return lambda x: (tf.nn.softmax(x, axis), tf.nn.log_softmax(x, axis)), [d.image()]


@case
def cumsum(d):
    options = d.size(-4, 3), d.flag(), d.flag()
    return lambda x: tf.cumsum(x, *options), [d.image()]


@case
def top_k(d):
    return lambda x: tuple(tf.math.top_k(x, 2)), [np.round(d.image())]


@case
def band(d):
    lower, upper = d.sizes(2, -1, 2)
    return lambda x: tf.linalg.band_part(x, lower, upper), [d.image()]


@case
def strided_slice(d):
    def item():
        bounds = (d(None, None, d.size(-3, 3)) for _ in range(2))
        return d(slice(None), slice(*bounds, d(None, 1, 2, -1, -2)), d(0, 1, -1))

    index = [item() for _ in range(d.size(1, 4))]
    for extra in d((), (), (None,), (...,), (None, ...)):
        index.insert(d.size(0, len(index)), extra)
    return lambda x: x[tuple(index)], [d.image()]


@case
def slice_by_sizes(d):
    begin, size = (0, *d.sizes(2, 0, 2), 0), (-1, d(-1, 2), d(-1, 3), d(-1, 1))

    def function(x):
        half = tf.shape(x)[1] // 2
        return tf.slice(x, begin, size), tf.slice(x, [0, half, 0, 0], [-1, half, -1, -1])

    return function, [d.image()]


@case
def split_and_join(d):
    axis = d(3, -1)

    def function(x):
        a, b = tf.split(x, 2, axis)
        c, e = tf.split(x, [2, -1], 1)
        old = raw.Concat(concat_dim=1, values=[e, c])
        return tf.concat([b, a, tf.ones_like(a)], axis), old, tf.stack(tf.unstack(x, 4, axis), 1)

    return function, [d.image(channels=4)]


@case
def reshape(d):
    def function(x):
        shape, other = tf.shape_n([x, x + 1])
        rows = tf.reshape(x, [shape[0], -1, other[3]])
        return rows, tf.reshape(x, [-1]), tf.reshape(rows, shape), tf.reshape(x, [-1, 2])

    return function, [d.image()]


@case
def transpose(d):
    first, second = d.random.permutation(4), d.random.permutation(4)
    return lambda x: tf.transpose(tf.nn.relu(tf.transpose(x, first)), second), [d.image()]


@case
def expand_and_squeeze(d):
    axis = d.size(-5, 4)

    def function(x):
        y = tf.expand_dims(x, axis)
        return y, tf.squeeze(tf.tanh(y), axis), tf.squeeze(tf.reduce_max(x, 2, True), 2)

    return function, [d.image()]


@case
def pad(d):
    pairs = [d((0, 0), (0, 0), (1, 1)), d.sizes(2, 0, 3), d.sizes(2, 0, 3), d((0, 0), (1, 0))]

    def function(x):
        mirrored = (tf.pad(x, pairs, mode) for mode in ("REFLECT", "SYMMETRIC"))
        return tf.pad(x, pairs), tf.pad(x, pairs, constant_values=2.5), *mirrored

    return function, [d.image()]


@case
def reverse(d):
    axes, lengths = d([1], [-1, 2], [0]), np.array([3, 5], np.int32)
    return lambda x, n: (tf.reverse(x, axes), tf.reverse_sequence(x, n, 2, 0)), [d.image(), lengths]


@case
def tile_and_broadcast(d):
    reps = d.sizes(4, 1, 2)
    return lambda x: (tf.tile(x, reps), tf.broadcast_to(x[..., :1], tf.shape(x))), [d.image()]


@case
def gather(d):
    axis, table, fixed = d(1, 2, -2), d.normal(6, 3), d.ids(6, 2, 3)

    def function(x, ids):
        old = raw.Gather(params=table, indices=ids)
        picks = (
            tf.gather(x, ids, axis=axis),
            tf.gather(x, fixed, axis=axis),
            tf.gather(x, 1, axis=axis),
        )
        return old, *picks, tf.gather(x, ids, axis=axis % 4, batch_dims=1), tf.gather_nd(x, ids % 2)

    return function, [d.image(), d.ids(6, 2, 3)]


@case
def one_hot(d):
    axis = d(-1, 0, 1)
    return lambda ids: (tf.one_hot(ids, 4, axis=axis), tf.one_hot(ids, 5, 0.9, 0.1)), [
        d.ids(6, 2, 3) - 1
    ]


@case
def fill_and_range(d):
    def function(x):
        n = tf.shape(x)[1]
        ramp = tf.cast(tf.range(n), tf.float32) / tf.cast(n, tf.float32)
        return (
            tf.fill([n, 2], 1.5),
            ramp,
            tf.range(1, n, 2),
            tf.fill([n], x[0, 0, 0, 0]),
            tf.zeros([n]),
        )

    return function, [d.image()]


@case
def blocks(d):
    margins = [[1, 1], [2, 0]]

    def function(x):
        spread = tf.space_to_batch(x, [2, 3], margins)
        deep = tf.nn.space_to_depth(x, 2)
        return (
            spread,
            tf.batch_to_space(spread, [2, 3], [[0, 1], [1, 1]]),
            deep,
            tf.nn.depth_to_space(x, 2),
        )

    return function, [d.normal(2, 6, 10, 8)]


@case
def matmul(d):
    x, flip = d.image(), d.flag()
    kernel = d.normal(x.shape[-1], 5)

    def function(x):
        rows = x[:, 0, 0]
        old = raw.BatchMatMul(x=x, y=x, adj_x=flip, adj_y=not flip)
        newest = raw.BatchMatMulV3(x=x, y=kernel, Tout=tf.float32)
        dense = tf.matmul(rows, kernel.T, transpose_b=True), tf.tensordot(x, kernel, 1)
        return old, newest, tf.matmul(x, x, transpose_b=True), tf.matmul(rows, rows, True), *dense

    return function, [x]


@case
def einsum(d):
    x = d.image()
    kernel = d.normal(x.shape[-1], 2, 3)
    return lambda x: (tf.einsum("...c,cde->...de", x, kernel), tf.einsum("bijc,bkjc->bik", x, x)), [
        x
    ]


@case
def fourier(d):
    length, signal = d(4, 8, 12), tf.signal

    def function(x):
        z = tf.complex(x, x * x)
        half, plane = signal.rfft(x, [length]), signal.rfft2d(x, [8, length])
        whole = signal.fft(z), signal.ifft(z), signal.fft2d(z), signal.ifft2d(tf.math.conj(z))
        parts = tf.abs(z), tf.math.real(z), tf.math.imag(z), tf.math.angle(z)
        return (
            half,
            plane,
            signal.irfft(half, [length]),
            signal.irfft2d(plane, [8, length]),
            *whole,
            *parts,
        )

    return function, [d.image(channels=8)]


@case
def spectrogram(d):
    is_padded = d.flag()
    return lambda x: tf.abs(tf.signal.stft(x, 32, 12, pad_end=is_padded)), [d.normal(2, 200)]


@case
def convolution(d):
    rank, groups = d(1, 2, 2, 3), d(1, 1, 2)
    x = d.image(rank, 4)
    kernel, bias = d.normal(*d.sizes(rank, 1, 3), 4 // (groups if rank == 2 else 1), 6), d.normal(6)
    # In 3-D, TensorFlow's own kernels disagree where a stride is two more than the kernel's size.
    strides, rates = d((d.sizes(rank, 1, 2 if rank == 3 else 3), None), (None, d.sizes(rank, 1, 2)))
    padding = d("SAME", "VALID")
    # TensorFlow cannot add a bias to a convolution with groups, as it fuses the two.
    add = tf.nn.bias_add if groups == 1 else lambda y, bias: tf.identity_n([y, y])[0] * bias
    return lambda x: add(tf.nn.convolution(x, kernel, strides, padding, None, rates), bias), [x]


@case
def explicit_padding(d):
    kernel, pairs = d.normal(3, 2, 3, 4), [(0, 0), d.sizes(2, 0, 1), d.sizes(2, 0, 1), (0, 0)]

    def function(x):
        first = (
            tf.nn.conv2d(x, kernel, 2, pairs),
            tf.nn.conv2d(tf.pad(x, pairs), kernel, 1, "VALID"),
        )
        return (
            *first,
            tf.nn.max_pool2d(x, 3, 2, pairs),
            raw.BiasAddV1(value=x, bias=kernel[0, 0, :, 0]),
        )

    return function, [d.image(channels=3)]


@case
def atrous(d):
    kernel, rate, padding = d.normal(*d.sizes(2, 1, 3), 3, 4), d(2, 3), d("SAME", "VALID")
    return lambda x: tf.nn.atrous_conv2d(x, kernel, rate, padding), [d.normal(2, 9, 12, 3)]


@case
def depthwise(d):
    kernel, padding = d.normal(*d.sizes(2, 1, 3), 3, d.size(1, 3)), d("SAME", "VALID")
    stride, rates = d((d.size(1, 3), None), (1, [2, 2]))
    return lambda x: tf.nn.depthwise_conv2d(
        x, kernel, [1, stride, stride, 1], padding, None, rates
    ), [d.image(channels=3)]


@case
def computed_kernel(d):
    def function(x, kernel):
        kernel = tf.math.l2_normalize(kernel, [0, 1, 2])
        return tf.nn.conv2d(x, kernel, 2, "SAME"), tf.nn.depthwise_conv2d(
            x, kernel, [1] * 4, "SAME"
        )

    return lambda x, k: function(x, tf.reshape(k, [3, 3, 3, 2])), [
        d.image(channels=3),
        d.normal(54),
    ]


@case
def transposed(d):
    rank, padding = d(1, 2, 2, 3), d("SAME", "VALID")
    sizes, strides, big = (
        d.sizes(rank, 1, 4),
        d.sizes(rank, 1, 2 if rank == 3 else 3),
        d.image(rank, 2),
    )
    kernel = d.normal(*sizes, 2, 3)
    small = tf.nn.convolution(big, kernel, strides, padding).numpy()
    return lambda x, like: tf.nn.conv_transpose(x, kernel, tf.shape(like), strides, padding), [
        small,
        big,
    ]


@case
def pooling(d):
    rank, padding = d(1, 2, 2, 3), d("SAME", "SAME", "VALID")
    options = d.sizes(rank, 1, 4), d.sizes(rank, 1, 3), padding
    return lambda x: (tf.nn.max_pool(x, *options), tf.nn.avg_pool(x, *options)), [d.image(rank) - 2]


@case
def batch_norm(d):
    scale, offset, mean, variance = np.abs(d.normal(4, 3))
    given = {"scale": scale, "offset": offset, "mean": mean, "variance": variance}
    given |= {"epsilon": d(1e-3, 0.1, 1e-7), "is_training": d.flag()}

    def function(x):
        fused = (
            op(x=x, **given)[0]
            for op in (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)
        )
        return *fused, tf.nn.batch_normalization(x, mean, variance, offset, None, 0.01)

    return function, [d.image(channels=3)]


@case
def moments(d):
    axes, (scale, offset) = d([-1], [1, 2], [1, 2, 3], [0, 1, 2]), d.normal(2, 3)

    def function(x):
        mean, variance = tf.nn.moments(x, axes, keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, offset, scale, 0.01)

    return function, [d.image(channels=3)]


@case
def local_response(d):
    options = d.size(1, 3), d(1.0, 2.0), d(1e-2, 1.0), d(0.5, 0.75)
    return lambda x: tf.nn.local_response_normalization(x, *options), [d.image(channels=6)]


def _resize(d, op):
    x, grid = d.image(), d({}, {"align_corners": True}, {"half_pixel_centers": True})
    size = d.sizes(2, 1, 25)

    def function(x):
        return op(images=x, size=size, **grid), op(images=x, size=tf.shape(x)[1:3] * 2, **grid)

    return function, [x]


_add("ResizeBicubic ResizeBilinear ResizeNearestNeighbor", _resize)


@case
def condition(d):
    return lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: tf.tanh(x), lambda: x * 2), [d.image()]


@case
def loop(d):
    def function(x):
        steps = tf.transpose(x, [1, 0, 2, 3])
        sums = tf.scan(lambda total, item: tf.tanh(total) + item, steps)
        _, halved = tf.while_loop(
            lambda i, y: tf.reduce_max(y) > 0.1, lambda i, y: (i + 1, y / 2), (0, x)
        )
        return sums, halved, tf.map_fn(lambda row: tf.map_fn(tf.reduce_max, row), x[:, :3])

    return function, [d.image()]


@case
def patches(d):
    sizes, strides, rates = ([1, *d.sizes(2, 1, high), 1] for high in (3, 3, 2))
    padding = d("SAME", "VALID")
    return lambda x: tf.image.extract_patches(x, sizes, strides, rates, padding), [d.image()]


@case
def roll(d):
    shifts = d.sizes(2, -13, 13)
    return lambda x: tf.roll(x, shifts, [1, -2]), [d.image()]


@case
def mel_bands(d):
    return lambda x: x @ tf.signal.linear_to_mel_weight_matrix(4, 17), [d.normal(2, 17)]


@case
def broadcast_shapes(d):
    return lambda x: raw.BroadcastArgs(s0=tf.shape(x), s1=[1, 1]), [d.image()]


@case
def guarded_against_zero(d):
    return lambda x: (tf.math.log(tf.maximum(x, 1e-9)), tf.math.l2_normalize(tf.nn.relu(x), -1)), [
        d.image() - 1
    ]
