"""The source that an export to PyTorch writes, checked without PyTorch. tests/live runs it."""

import ast
import subprocess
import sys

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import ROOT, peak_memory
from tests.model import graphs
from tests.model.graphs import EXAMPLES, constant, dense, frozen, keras_file, node, placeholder


def source_of(model, folder, **options):
    cc.export(model, folder / "out", to="torch", **options)
    return (folder / "out" / "model.py").read_text()


def assert_well_formed(source, weights):
    """It imports only what it may, and each name that it uses is defined."""
    tree = ast.parse(source)
    imports = [n for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)]
    packages = {getattr(n, "module", n.names[0].name).partition(".")[0] for n in imports}
    assert packages <= {"torch", "safetensors", "pathlib"}
    (model,) = (n for n in tree.body if getattr(n, "name", "") == "Model")
    own = [
        n
        for n in ast.walk(model)
        if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "self"
    ]
    made = {n.attr for n in own if isinstance(n.ctx, ast.Store)}
    made |= {
        n.value
        for n in ast.walk(model.body[0])
        if isinstance(n, ast.Constant) and isinstance(n.value, str)
    }
    assert {n.attr for n in own} - {"register_buffer", "modules"} <= made
    assert {name.partition(".")[0] for name in cc.load(weights)} <= made


@pytest.mark.parametrize("name", graphs.published())
def test_a_published_model(name, tmp_path):
    path, options = graphs.case_of(name)
    source = source_of(path, tmp_path, **options)
    assert_well_formed(source, tmp_path / "out" / "model.safetensors")
    assert name != "lenet" or len(source.splitlines()) < 50


def test_the_weights_are_in_pytorchs_layout(tmp_path):
    report, old = cc.export(EXAMPLES / "stripes", tmp_path / "out"), cc.load(EXAMPLES / "stripes")
    new = cc.load(tmp_path / "out" / "model.safetensors")
    assert np.array_equal(new["conv.weight"], old["conv/kernel"].transpose(3, 2, 0, 1))
    assert np.array_equal(
        new["fc.weight"].reshape(2, 4, 4, 4),
        old["fc/kernel"].reshape(4, 4, 4, 2).transpose(3, 2, 0, 1),
    )
    assert (report.to, report.inputs, report.outputs) == ("torch", ["image"], ["logits"])
    assert report.written["fc/kernel"] == "fc.weight"
    assert report.dropped["fc/kernel/Momentum"] == "training"


def test_a_served_model_gets_its_dropout_back_from_keras(tmp_path):
    assert "nn.Dropout(0.1)" in source_of(EXAMPLES / "served", tmp_path)


def test_all_that_is_unsupported_is_in_one_message_with_a_way_out(tmp_path, command):
    odd = (
        node("odd", "Lgamma", "first"),
        node("odder", "Digamma", "odd"),
        node("again", "Lgamma", "odder"),
    )
    path = frozen(
        tmp_path / "g.pb",
        placeholder("x", None, 2),
        *dense("fc", "x"),
        node("first", "Relu", "fc"),
        *odd,
    )
    status, _, err = command("export", path, tmp_path / "out")
    assert status == 2
    assert "Lgamma at 'odd', 'again': this op is not supported" in err
    assert "Digamma at 'odder'" in err
    assert err.endswith("--output first\n")
    assert not (tmp_path / "out").exists()
    assert command("export", path, tmp_path / "out", "--output", "first").status == 0


def test_an_input_pipeline_can_be_cut_off(tmp_path):
    decoded = node("pixels", "DecodeRaw", "x", T={"type": 1})
    path = frozen(
        tmp_path / "g.pb", placeholder("x", None, dtype="string"), decoded, *dense("y", "pixels")
    )
    with pytest.raises(ValueError, match="--input pixels"):
        source_of(path, tmp_path)
    assert "def forward(self, pixels)" in source_of(path, tmp_path, inputs=["pixels"])


def test_several_likely_outputs_give_commands_that_work(tmp_path, command):
    path = frozen(tmp_path / "g.pb", placeholder("x", None, 2), *dense("a", "x"), *dense("b", "x"))
    lines = command("export", path, tmp_path / "out").err.splitlines()[1:]
    assert [line.split()[-1] for line in lines] == ["a", "b"]
    assert command("export", path, tmp_path / "out", *lines[0].split()[-2:]).status == 0


@pytest.mark.parametrize(
    "name",
    [
        '"""\nimport os\n"""',
        "a\rimport os",
        "__import__('os')",
        "class",
        "forward",
        "training",
        "torch",
        "self",
        "x",
        "1",
        "é",
        "v__0",
        "a__0",
        "l",
    ],
)
def test_no_name_becomes_code(name, tmp_path):
    """As an input, as a layer and as an output."""
    end, scope = f"{name}/out", f"{name}_" if name == "x" else name
    nodes = placeholder(name, None, 2), constant(f"{scope}/kernel", np.ones((2, 2), "f"))
    path = frozen(tmp_path / "g.pb", *nodes, node(end, "MatMul", name, f"{scope}/kernel"))
    source = source_of(path, tmp_path)
    assert_well_formed(source, tmp_path / "out" / "model.safetensors")
    calls = {ast.unparse(n.func) for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Call)}
    assert len(calls) == 10
    assert not calls & {"self.forward", "self.training"}


def test_no_setting_becomes_code(tmp_path):
    equation = {"s": b'ab->a", __import__("os"), "'}
    path = frozen(
        tmp_path / "g.pb", placeholder("x", None, 2), node("y", "Einsum", "x", equation=equation)
    )
    with pytest.raises(ValueError, match="equation"):
        source_of(path, tmp_path)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (("Lambda", {"function": ["4wEAAAA=", None, None]}), "bytecode, which is never run"),
        (("Mine", {}), "Mine at 'odd': this layer is custom"),
        (("Activation", {"activation": "mine"}), "activation='mine' is not supported"),
        (("Flatten", {"new_setting": 1}), "its setting new_setting"),
    ],
)
@pytest.mark.parametrize("target", ["out", "out.keras"])
def test_a_keras_layer_that_we_cannot_be_sure_of_is_refused(layer, message, target, tmp_path):
    settings = {"name": "odd", "batch_input_shape": [None, 2], **layer[1]}
    with pytest.raises(ValueError, match=message):
        cc.export(
            keras_file(tmp_path / "m.h5", "2.2.4", [(layer[0], settings, {})]), tmp_path / target
        )
    assert not (tmp_path / target).exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["out", "--to", "keras"], "ends in .keras"),
        (["out.keras"], "--to torch takes any graph"),
        (["out", "--to", "torch", "--family", "bert"], "are for transformers"),
        (["out.keras", "--output", "logits"], "are for --to torch"),
        (["out", "--exclude", "fc/*"], "choose a part of it with --output"),
        (["out", "--ema"], "no moving averages"),
    ],
)
def test_options_that_do_not_apply_are_refused(words, message, tmp_path, command):
    assert message in command("export", EXAMPLES / "stripes", tmp_path / words[0], *words[1:]).err


def test_exporting_imports_no_framework(tmp_path):
    script = "import sys, ckptcodec as cc; cc.export(*sys.argv[1:]); print(*sys.modules)"
    words = [sys.executable, "-c", script, EXAMPLES / "served", tmp_path / "out"]
    modules = subprocess.check_output(words, text=True, timeout=120).split()
    assert not {"torch", "tensorflow", "keras", "safetensors"} & set(modules)


def test_only_one_weight_at_a_time_is_in_memory(tmp_path):
    layers = [each for i in range(16) for each in dense(f"n{i + 1}", f"n{i}", 512)]
    path = frozen(tmp_path / "g.pb", placeholder("n0", None, 512), *layers)
    source_of(path, tmp_path)
    assert peak_memory(lambda: cc.export(path, tmp_path / "again")) < 8 << 20  # of 16 MiB


def test_the_readme_shows_the_real_source(tmp_path):
    shown = (ROOT / "README.md").read_text("utf-8").partition("class Model")[2].partition("```")[0]
    assert f"class Model{shown}\n\ndef load" in source_of(EXAMPLES / "stripes", tmp_path)
