import json
import os

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.core import limits
from tests.helpers import cut
from tests.model import graphs
from tests.model.graphs import EXAMPLES, call, dense, example, frozen, function, node, placeholder


def names(entries):
    return [each["name"] for each in entries]


def test_a_training_graph_gives_its_forward_pass():
    found = cc.describe(EXAMPLES / "stripes")
    assert found.inputs == [{"name": "image", "dtype": "float32", "shape": [None, 8, 8, 1]}]
    assert found.outputs_are_likely
    assert [(o["name"], o["inputs"], o["feeds"]) for o in found.outputs] == [
        ("logits", ["image"], {"keep_prob": 1.0})
    ]
    kinds = [layer["kind"] for layer in found.layers]
    assert kinds == ["Conv2D", "Activation", "MaxPooling2D", "Flatten", "Dropout", "Dense"]
    assert found.layers[0]["weights"] == ["conv/kernel", "conv/bias"]
    assert found.parameters == {"trainable": 170, "non_trainable": 0}
    axes = {key: each["axes"] for key, each in found.weights.items()}
    assert axes == {
        "conv/kernel": "h w i o",
        "conv/bias": "o",
        "fc/kernel": "(h w c) o",
        "fc/bias": "o",
    }


def test_a_saved_model_gives_its_signature_and_its_keras_layers(command):
    found = json.loads(command("describe", EXAMPLES / "served", "--json").out)
    assert found["producer"].startswith("TensorFlow 2.")
    assert [each["tags"] for each in found["tag_sets"]] == [["serve"]]
    signature = found["signatures"]["serving_default"]
    assert signature["inputs"] == [
        {
            "name": "features",
            "dtype": "float32",
            "shape": [None, 4],
            "tensor": "serving_default_features:0",
        }
    ]
    assert names(found["outputs"]) == ["price"]
    assert [(each["name"], each["inputs"]) for each in found["layers"]] == [
        ("hidden", ["features"]),
        ("dropout", ["hidden"]),
        ("add", ["features", "dropout"]),
        ("price", ["add"]),
    ]
    assert "features: float32 [?, 4], False, None" in found["functions"]["__call__"]
    assert "MatMul" in found["ops"]


@pytest.mark.parametrize(
    ("model", "start", "end", "shape", "count"),
    [
        ("stripes", "relu:0", "flat", [None, 64], 0),
        ("served", "features", "hidden", [None, 4], 20),
        ("served", "add", "price", [None, 1], 5),
        ("reviews.h5", "embedding", "lstm", [None, 3], 96),
    ],
)
def test_any_node_or_layer_can_be_an_input_or_an_output(model, start, end, shape, count, tmp_path):
    found = cc.describe(example(model, tmp_path), inputs=[start], outputs=end)
    assert [name.removesuffix(":0") for name in names(found.inputs)] == [start.removesuffix(":0")]
    assert [(each["name"], each["shape"]) for each in found.outputs] == [(end, shape)]
    assert found.parameters["trainable"] == count


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["stripes", "--output", "logit"], "no node 'logit'; did you mean 'logits'"),
        (["stripes", "--input", "label", "--output", "logits"], "also need 'image'"),
        (["stripes", "--feed", "keep_prob"], "not like keep_prob=1.0"),
        (["stripes", "--feed", "label=0.5"], "needs a value of type int32"),
        (["stripes", "--signature", "s"], "no signature 's'; it has none"),
        (["served", "--signature", "s"], "it has 'serving_default'"),
        (["../checkpoints/classifier.ckpt"], "written it to"),
        (["../checkpoints/keras"], "saved_model.pb"),
    ],
)
def test_a_mistake_is_named(words, message, command):
    status, _, err = command("describe", EXAMPLES / words[0], *words[1:])
    assert status == 2
    assert message in err


def test_a_graph_is_described_without_its_weights(tmp_path):
    folder = example("stripes", tmp_path)
    os.remove(folder / "model.ckpt.index")
    os.remove(folder / "model.ckpt.data-00000-of-00001")
    assert cc.describe(folder / "model.ckpt.meta").parameters["trainable"] == 170


@pytest.mark.parametrize("name", graphs.published())
def test_a_published_model_has_the_ends_that_tensorflow_ran(name):
    path, options = graphs.case_of(name)
    stored, found = np.load(graphs.PUBLISHED / f"{name}.npz"), cc.describe(path)
    assert set(options.get("outputs", ())) <= set(names(found.outputs))
    assert set(options.get("inputs", ())) <= set(names(found.inputs))
    assert not options or found.outputs[0]["feeds"] == options["feeds"]
    wanted = [stored[key].shape for key in stored if key.startswith("output")]
    shapes = [each["shape"] for each in cc.describe(path, **options).outputs]
    assert [shape[1:] for shape in shapes] == [list(shape[1:]) for shape in wanted]


def test_stale_output_shapes_are_not_trusted(tmp_path):
    stale = {"_output_shapes": {"list": {"shape": [{"dim": [{"size": 7}]}]}}}
    path = frozen(tmp_path / "g.pb", placeholder("x", None, 2), node("y", "Relu", "x", **stale))
    assert cc.describe(path).outputs[0]["shape"] == [None, 2]


def test_a_chain_may_be_deeper_than_pythons_stack(tmp_path):
    chain = [node(f"n{i + 1}", "Sin", f"n{i}") for i in range(5000)]
    assert len(cc.describe(frozen(tmp_path / "g.pb", placeholder("n0", 2), *chain)).layers) == 5000


def test_a_cycle_is_damage(tmp_path):
    path = frozen(
        tmp_path / "g.pb", placeholder("x", 2), node("a", "Add", "x", "b"), node("b", "Neg", "a")
    )
    with pytest.raises(cc.CorruptCheckpointError, match="depends on itself"):
        cc.describe(path, outputs=["b"])


def test_a_function_that_calls_itself_is_refused(tmp_path):
    path = frozen(
        tmp_path / "g.pb",
        placeholder("x", 2),
        call("y", "f", "x"),
        functions=[function("f", call("c", "f", "a"))],
    )
    with pytest.raises(cc.LimitExceededError, match="call each other"):
        cc.describe(path)


def test_inlining_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SPARE_NODES", 100)
    doubling = [
        function(f"f{i}", call("c", f"f{i + 1}", "a"), call("d", f"f{i + 1}", "c:output:0"))
        for i in range(40)
    ]
    functions = [*doubling, function("f40", node("c", "Neg", "a"))]
    path = frozen(tmp_path / "g.pb", placeholder("x", 2), call("y", "f0", "x"), functions=functions)
    with pytest.raises(cc.LimitExceededError, match="too many nodes"):
        cc.describe(path)


def test_an_unknown_op_is_a_layer_of_its_own_whatever_it_is_called(tmp_path):
    nodes = [
        node("odd", "Flatten", "x"),
        graphs.constant("s", np.int32([-1, 2])),
        node("r", "Reshape", "odd", "s"),
    ]
    found = cc.describe(
        frozen(tmp_path / "g.pb", placeholder("x", None, 2), *nodes, *dense("y", "r"))
    )
    assert [(each["kind"], bool(each["fault"])) for each in found.layers] == [
        ("Flatten", True),
        ("Reshape", False),
        ("Dense", False),
    ]


def test_a_damaged_graph_leaves_the_weights_readable(tmp_path, command):
    folder = example("stripes", tmp_path)
    cut(folder / "model.ckpt.meta", 5000)
    status, out, err = command("ls", folder)
    assert status == 0
    assert "fc/kernel" in out
    assert "cut short or damaged" in err
    assert command("describe", folder).status == 2
    assert len(cc.load(folder)) == 8
