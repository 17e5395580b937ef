"""Each op in PyTorch and in NumPy against TensorFlow, over generated attributes and shapes."""

import numpy as np
import pytest
import tensorflow as tf

from ckptcodec.model import tensorflow_ops
from tests.live.op_cases import CASES
from tests.live.ported import SEEDS, Dice, assert_same, in_numpy, listed, outputs_of, to_torch

#: These need the sizes other than the batch's, and are refused where the graph has none.
NEED_SIZES = {"spectrogram", "moments", "patches"}
#: These are in graphs that other tests write: those with variables, TF1's loops, or noise.
ELSEWHERE = """Enter LoopCond NextIteration Print RandomStandardNormal RandomUniform ReadVariableOp
RefEnter RefIdentity ResourceGather TensorArrayGatherV3 TensorArrayReadV3 TensorArrayScatterV3
TensorArraySizeV3 TensorArrayV3 TensorArrayWriteV3 TensorListLength"""


def graph_of(function, arrays, how):
    """A pooling of size 1 leaves a tensor with its channels first, which an op has to heed."""
    with tf.Graph().as_default() as graph:
        inputs = []
        for i, array in enumerate(arrays):
            known = 0 if how == "no sizes" else array.ndim - 1
            shape = [n if axis and axis <= known else None for axis, n in enumerate(array.shape)]
            x = tf.compat.v1.placeholder(array.dtype, shape, f"in{i}")
            is_image = (array.ndim, array.dtype) == (4, np.float32)
            inputs.append(tf.nn.max_pool2d(x, 1, 1, "VALID") if is_image and how != "plain" else x)
        for i, each in enumerate(outputs := listed(function(*inputs))):
            tf.identity(each, f"out{i}")
    return graph, [f"out{i}" for i in range(len(outputs))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("how", ["plain", "channels first", "no sizes"])
@pytest.mark.parametrize("name", CASES)
def test_an_op_computes_what_tensorflow_does(name, how, seed, tmp_path):
    function, arrays = CASES[name](Dice(name + how, seed))
    graph, outputs = graph_of(
        function, arrays, "plain" if name in NEED_SIZES and how == "no sizes" else how
    )
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    inputs = [f"in{i}" for i in range(len(arrays))]
    # With oneDNN, TensorFlow's remapper turns max(1.5 * x, x) into a leaky ReLU, which it is not.
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"remapping": "OFF"}})
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        wanted = session.run(
            [f"{n}:0" for n in outputs], {f"{n}:0": a for n, a in zip(inputs, arrays, strict=True)}
        )
    module = to_torch(tmp_path / "g.pb", inputs=inputs, outputs=outputs)
    assert_same(outputs_of(module, arrays), wanted)
    assert_same(in_numpy(tmp_path / "g.pb", arrays, inputs, outputs), wanted)


def test_every_supported_op_has_a_case():
    seen = set()
    for name, make in CASES.items():
        for seed in range(12 if name in ("convolution", "pooling", "transposed") else 1):
            stored = graph_of(*make(Dice(name, seed)), "no sizes")[0].as_graph_def()
            bodies = [stored.node, *(each.node_def for each in stored.library.function)]
            seen.update(node.op for nodes in bodies for node in nodes)
    assert sorted(tensorflow_ops.ROWS.keys() - seen) == sorted(ELSEWHERE.split())
