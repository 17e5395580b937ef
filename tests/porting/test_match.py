import itertools
import tomllib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckptcodec as cc
from scripts import authors
from tests.helpers import assert_same, object_based
from tests.model import graphs

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def partners(report, evidence=None):
    return {p.source: p.target for p in report.pairs if evidence in (None, p.evidence)}


def ported(source, rules, path):
    return cc.load(cc.convert(source, path, rules=rules).path)


@given(st.lists(st.integers(1, 3), max_size=4), st.data())
def test_any_order_of_axes_is_found_and_its_rule_gives_the_target(path, shape, data):
    old = np.asarray(noise(*shape))
    new = old.transpose(data.draw(st.permutations(range(old.ndim))))
    new = data.draw(st.sampled_from([new, new.squeeze(), new[None]]))
    report = cc.match({"a": old, "b": -old}, {"y": -old, "x": new})
    assert report.ok
    assert partners(report) == {"a": "x", "b": "y"}
    assert_same(
        ported({"a": old, "b": -old}, report.rules, path), {"x": new, "y": np.asarray(-old)}
    )


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_through_rounding_on_either_side(narrow):
    wide = {"a": noise(40, 40), "special": np.float32([np.nan, -0.0, 1.001])}
    rounded = {f"new.{name}": array.T.astype(narrow) for name, array in wide.items()}
    report = cc.match(wide, rounded)
    assert report.ok
    assert report.pairs[0].notes == [f"the source rounded to {np.dtype(narrow).name}"]
    assert cc.match(rounded, wide).ok
    assert cc.match(rounded, {name: a.astype(np.float64) for name, a in rounded.items()}).ok


def test_and_through_a_half_type_that_neither_side_has():
    old = noise(9)
    assert cc.match({"a": old}, {"b": old.astype(ml_dtypes.bfloat16).astype(np.float32)}).ok


@pytest.mark.parametrize(
    "spoil",
    [lambda a: a[::-1], lambda a: a.reshape(6, 4), lambda a: np.nextafter(a, 9), lambda a: a * 0],
)
def test_the_same_values_in_other_places_or_nearly_the_same_prove_nothing(spoil):
    old = noise(4, 6)
    report = cc.match({"w": old}, {"w": spoil(old)})
    assert not report.ok
    assert report.pairs[0].evidence != "value"


def test_integers_are_compared_exactly():
    assert not cc.match({"a": np.int64([2**60, 1])}, {"a": np.int64([2**60 + 1, 1])}).ok


def test_masks_with_as_many_ones_are_told_apart():
    masks = [
        np.eye(4, dtype=np.float32)[list(order)][:3] for order in itertools.permutations(range(4))
    ]
    old = {f"m{i}": mask for i, mask in enumerate(masks)}
    report = cc.match(old, {f"x{23 - i}": mask.T for i, mask in enumerate(masks)})
    assert partners(report, "value") == {f"m{i}": f"x{23 - i}" for i in range(24)}


def test_equal_tensors_are_settled_by_their_neighbours():
    old, new = {}, {}
    for i, name in enumerate(["x", "y", "z"]):
        kernel, zeros, ones = noise(4, 4), np.zeros(4), np.ones(4)
        old |= {f"l{i}/kernel": kernel, f"l{i}/bias": zeros, f"l{i}/bn/beta": zeros}
        old |= {f"l{i}/bn/moving_mean": zeros, f"l{i}/bn/gamma": ones}
        new |= {f"{name}.weight": kernel.T, f"{name}.bias": zeros, f"{name}.bn.bias": zeros}
        new |= {f"{name}.bn.running_mean": zeros, f"{name}.bn.weight": ones}
    report = cc.match(old, new)
    assert report.ok
    assert partners(report) == dict(zip(old, new, strict=True))


@pytest.mark.parametrize(("targets", "pairs"), [("xy", 2), ("xyz", 0)])
def test_or_else_are_listed_as_ambiguous(tmp_path, command, targets, pairs):
    sides = [cc.save(tmp_path / n, dict.fromkeys(n, np.zeros(3))) for n in ("pq", targets)]
    report = cc.match(*sides)
    assert report.ambiguous == [{"sources": ["p", "q"], "targets": list(targets)}]
    assert [pair.notes for pair in report.pairs] == [["ambiguous, but all the same"]] * pairs
    status, out, _ = command("match", *sides)
    assert status == (0 if pairs else 1)
    assert "Ambiguous: 'p', 'q' could be any of 'x', 'y'" in out


def test_progress_only_goes_forwards():
    seen = []
    cc.match(
        {"a": noise(9)}, {"b": noise(9), "c": noise(2)}, progress=lambda *both: seen.append(both)
    )
    assert seen == sorted(seen)
    assert seen[-1] == (80, 80)


def test_a_tied_weight_may_be_stored_twice(path):
    old = {"embedding": noise(5, 3)}
    new = {"embed.weight": old["embedding"], "head.weight": old["embedding"]}
    assert cc.match(old, new).ok
    assert cc.match(new, old).ok
    assert list(ported(new, cc.match(new, old).rules, path)) == ["embedding"]


def test_the_optimizer_and_the_step_are_no_weights():
    old = {
        "w": noise(3),
        "w/Adam": noise(3),
        "w/Adam_1": noise(3),
        "global_step": 4,
        "labels": ["a"],
    }
    assert cc.match(old, {"v": old["w"], "bn.num_batches_tracked": 0}).ok
    assert cc.match(old, {"v": old["w"], "extra": noise(9)}).unmatched_target == {"extra": (9,)}
    assert cc.match(old, {"v": old["w"], "extra": noise(9)}, exclude="extra").ok


def test_a_fresh_model_with_a_changed_scope():
    names = [f"layer_{i}/{part}" for i in range(70) for part in ("kernel", "bias")]
    old, new = (
        {f"{s}/{n}": noise(*[2] * (1 + n.endswith("l"))) for n in names} for s in ("a", "b/c")
    )
    report = cc.match(old, new)
    assert partners(report, "name") == dict(zip(old, new, strict=True))
    assert [rule["from"] for rule in report.rules] == [
        "a/layer_{n:d}/bias",
        "a/layer_{n:d}/kernel",
        "{rest}",
    ]


def test_a_fresh_model_with_an_inserted_layer():
    def stack(*widths):
        pairs = enumerate(itertools.pairwise(widths))
        shapes = {
            f"dense_{i}/{p}": s for i, w in pairs for p, s in (("kernel", w), ("bias", w[1:]))
        }
        return {name: noise(*shape) for name, shape in shapes.items()}

    report = cc.match(stack(3, 8, 5, 2), stack(3, 8, 8, 5, 2))
    moves = {(p.source[6], p.target[6]) for p in report.pairs}
    assert moves == {("0", "0"), ("1", "2"), ("2", "3")}
    assert report.unmatched_target == {"dense_1/bias": (8,), "dense_1/kernel": (8, 8)}


def test_variables_go_by_their_own_names_where_they_have_them():
    def stack(*names):
        places = (f"layer_with_weights-{i}/kernel" for i in itertools.count())
        return object_based({next(places): (f"{name}/kernel", noise(2, 2)) for name in names})

    report = cc.match(stack("body", "head"), stack("body", "extra", "head"))
    assert [(p.source[19], p.target[19]) for p in report.pairs] == [("0", "0"), ("1", "2")]


@pytest.mark.parametrize("is_fresh", [False, True])
@pytest.mark.parametrize("kind", ["bert-pretraining", "t5-gated"])
def test_the_rules_that_it_writes_have_the_effect_of_the_built_in(
    tmp_path, command, kind, is_fresh
):
    source = cc.save(tmp_path / "tf", authors.tiny(kind)[0] | {"global_step": 1})
    wanted = cc.load(source, rules=kind.partition("-")[0])
    fresh = {name: noise(*array.shape) for name, array in wanted.items()}
    target = cc.save(tmp_path / "pt.safetensors", fresh if is_fresh else wanted)
    result = command("match", source, target, "--write-rules", rules := tmp_path / "r.toml")
    assert result.status == is_fresh
    assert_same(cc.load(source, rules=rules), wanted)
    assert tomllib.loads(rules.read_text())["rule"] == cc.match(source, target).rules
    assert "{n" in rules.read_text()
    assert "--force" in command("match", source, target, "--write-rules", rules).err


def test_a_template_takes_no_tensor_that_is_not_its_own(tmp_path, command):
    old = {f'b{i:02}/{{"\x7f\x9b\U0001f600}}/{j}': noise(3) for i in range(12) for j in range(2)}
    new = {f"{name[1:3]}.{name[-1]}": a for name, a in old.items() if name[1:3] != "07"}
    new |= {"shifted.9": new.pop("03.0")}
    sides = cc.save(tmp_path / "a", old), cc.save(tmp_path / "b", new)
    assert command("match", *sides, "--write-rules", tmp_path / "r.toml").status == 1
    assert_same(cc.load(sides[0], rules=tmp_path / "r.toml"), new)
    assert all(map(str.isprintable, (tmp_path / "r.toml").read_text("utf-8").split("\n")))


@pytest.mark.parametrize("targets", ["fc1 fc2 fc3", "dense_1 dense_2 dense_3", "0 2 4"])
@pytest.mark.parametrize("scope", ["", "net/"])
def test_layers_that_only_count_pair_in_order_wherever_each_side_starts(targets, scope):
    old = {f"{scope}{name}/kernel": noise(4, 4) for name in ("dense", "dense_1", "dense_2")}
    new = {f"{scope}{name}.weight": noise(4, 4) for name in targets.split()}
    anchor = {f"{scope}embedding": noise(9, 4)}
    assert (
        partners(cc.match(old | anchor, new | anchor)).items()
        > dict(zip(old, new, strict=True)).items()
    )


def test_unlike_names_of_unequal_number_are_not_guessed():
    old = {f"{name}/kernel": noise(4, 4) for name in ("dense", "dense_1", "dense_2")}
    report = cc.match(old, {f"fc{i}.weight": noise(4, 4) for i in (1, 2)})
    assert not report.pairs
    assert len(report.ambiguous) == 1


def test_the_usual_slips_of_a_port_get_a_note():
    query, key, output = noise(4, 4), noise(4, 4), noise(4, 4)
    old = {"query/kernel": query, "key/kernel": key, "output/kernel": output}
    new = {"key.weight": query.T, "query.weight": key.T, "output.weight": output}
    notes = {pair.source: pair.notes for pair in cc.match(old, new).pairs}
    assert notes["query/kernel"] == ["their names suggest other partners"]
    assert notes["output/kernel"] == ["not transposed, as a kernel usually is"]
    swapped = cc.match(
        {"norm/gamma": query[0], "norm/beta": key[0]}, {"bn1.weight": key[0], "bn1.bias": query[0]}
    )
    assert [pair.notes for pair in swapped.pairs] == [["their names suggest other partners"]] * 2


def test_a_weight_that_only_rounds_to_its_initial_value_was_not_loaded():
    assert not cc.match({"gamma": 1 + noise(9) / 1e4}, {"weight": np.ones(9, np.float32)}).ok


def test_zeros_do_not_pair_across_layers_that_have_partners():
    old = {
        "d/kernel": noise(3, 4),
        "d/bias": np.zeros(4),
        "e/kernel": noise(5, 4),
        "e/bias": noise(4),
    }
    new = {
        "d.weight": noise(4, 3),
        "d.bias": noise(4),
        "e.weight": noise(4, 5),
        "e.bias": np.zeros(4),
    }
    assert partners(cc.match(old, new)) == dict(zip(old, new, strict=True))


def test_empty_tensors():
    assert cc.match({"a": np.zeros((0, 2))}, {"b": np.zeros((2, 0))}).ok


def test_a_true_port_of_an_untrained_model_is_proved_however_its_names_nest():
    old, new = {}, {}
    for block in range(3):
        kernel, zeros, ones = noise(4, 4), np.zeros(4), np.ones(4)
        old |= {f"b{block}_conv/kernel": kernel, f"b{block}_conv/bias": zeros}
        old |= {f"b{block}_bn/gamma": ones, f"b{block}_bn/beta": zeros}
        new |= {f"down.{block}.0.weight": kernel.T, f"down.{block}.0.bias": zeros}
        new |= {f"down.{block}.1.weight": ones, f"down.{block}.1.bias": zeros}
    assert cc.match(old, new).ok


def patterns(report):
    return {pair.source: pair.rearrange for pair in report.pairs}


def test_a_kernel_is_in_tensorflows_layout_whatever_it_is_called():
    old = {"Variable": noise(3, 3, 3, 8), "Variable_1": noise(3, 3, 8, 8), "d": noise(5, 5, 8, 1)}
    new = {
        "0.weight": noise(8, 3, 3, 3),
        "1.weight": noise(8, 8, 3, 3),
        "2.weight": noise(8, 1, 5, 5),
    }
    wanted = ["a b c d -> d c a b", "a b c d -> d c a b", "a b c 1 -> c 1 a b"]
    assert patterns(cc.match(old, new)) == dict(zip(old, wanted, strict=True))


@pytest.mark.parametrize(
    ("shapes", "pattern"), [([(8, 4), (3, 8)], "a b -> b a"), ([(4, 8), (8, 3)], None)]
)
def test_a_square_kernel_follows_the_others_and_a_table_does_not(shapes, pattern):
    old = {"W1": noise(4, 8), "W2": noise(8, 8), "W3": noise(8, 3), "embedding": noise(6, 6)}
    new = {"0.weight": noise(*shapes[0]), "1.weight": noise(8, 8), "2.weight": noise(*shapes[1])}
    found = patterns(cc.match(old, new | {"3.weight": noise(6, 6)}))
    assert found == dict.fromkeys(old, pattern) | {"embedding": None}


def test_an_order_of_axes_that_nothing_settles_is_only_a_comment(tmp_path, command):
    old = {"a": noise(4, 8), "b": noise(5, 5), "c": noise(8, 3)}
    new = {"0.weight": noise(8, 4), "1.weight": noise(5, 5), "2.weight": noise(8, 3)}
    sides = cc.save(tmp_path / "old", old), cc.save(tmp_path / "new", new)
    result = command("match", *sides, "--write-rules", rules := tmp_path / "r.toml")
    assert "Unsettled: '1.weight'" in result.out
    assert sorted(cc.load(sides[0], rules=rules)) == ["0.weight", "2.weight"]
    (comment,) = (line for line in rules.read_text().splitlines() if "Unsettled" in line)
    assert '{from = "b", to = "1.weight", rearrange = "a b -> b a"}' in comment


@pytest.mark.parametrize("bias", ["c/biases", "Variable"])
def test_a_bias_never_becomes_a_scale(bias):
    old = {
        name: noise(8) for name in (bias, "c/bn/beta", "c/bn/moving_mean", "c/bn/moving_variance")
    }
    new = {f"1.{name}": noise(8) for name in ("weight", "bias", "running_mean", "running_var")}
    report = cc.match(old | {"c/weights": noise(3, 3, 2, 8)}, new | {"0.weight": noise(8, 2, 3, 3)})
    assert list(report.unmatched_source) == [bias]
    assert list(report.unmatched_target) == ["1.weight"]


def test_names_that_only_a_number_tells_apart_do_not_pair_with_unlike_names():
    old = {f"group_0/{name}/gamma": noise(4) for name in ("LayerNorm", "LayerNorm_1")}
    new = {
        f"groups.0.{name}.weight": noise(4) for name in ("full_layer_norm", "attention.LayerNorm")
    }
    assert cc.match(old, new).unsettled.keys() == new.keys()


FUSED = noise(4, 12)
THIRDS = dict(zip("qkv", np.split(FUSED.T, 3), strict=True))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"qkv": FUSED}, THIRDS),
        (THIRDS, {"qkv": FUSED}),
        ({"qkv": FUSED}, {name: each.astype(np.float16) for name, each in THIRDS.items()}),
        ({"kernel": FUSED}, {"first": FUSED[:, :8].T, "second": FUSED[:, 8:].T}),
        ({"gates": FUSED}, {"w": np.concatenate([THIRDS[name] for name in "kqv"])}),
        ({"heads": FUSED.reshape(4, 3, 4)}, {"w": FUSED.T}),
        ({"rows": FUSED.T}, {"w": FUSED.reshape(4, 6, 2).transpose(0, 2, 1).reshape(4, 12)}),
    ],
)
def test_a_port_that_splits_joins_or_reorders_is_proved(path, old, new):
    report = cc.match(old, new)
    assert report.ok
    found = ported(old, report.rules, path)
    assert_same({name: found[name].astype(each.dtype) for name, each in new.items()}, new)


def test_a_reshape_in_the_place_of_a_transpose_is_not_proved():
    assert not cc.match({"a": FUSED}, {"b": FUSED.reshape(12, 4)}).ok


def small_cnn(folder):
    """A Keras file, and its right port."""
    shapes = {"conv": (3, 3, 2, 5), "hidden": (20, 6), "square": (6, 6)}
    kernels = {name: noise(*shape) for name, shape in shapes.items()}
    plain = {"activation": "relu", "use_bias": False}
    window = {
        "filters": 5,
        "kernel_size": 3,
        "padding": "valid",
        "batch_input_shape": [None, 4, 4, 2],
    }
    layers = [("Conv2D", plain | window, "conv"), ("Flatten", {}, "flat")]
    layers += [("Dense", plain | {"units": 6}, name) for name in ("hidden", "square")]
    layers = [
        (kind, settings | {"name": n}, {f"{n}/kernel:0": kernels[n]} if n in kernels else {})
        for kind, settings, n in layers
    ]
    port = {"0.weight": kernels["conv"].transpose(3, 2, 0, 1), "4.weight": kernels["square"].T}
    port["2.weight"] = kernels["hidden"].reshape(4, 5, 6).transpose(2, 1, 0).reshape(6, 20)
    return graphs.keras_file(folder / "m.h5", "2.4.0", layers), port, kernels


@pytest.mark.parametrize(
    ("slip", "complaint"),
    [
        (lambda kernels: {}, None),
        (lambda kernels: {"2.weight": kernels["hidden"].T}, "not reordered for channels first"),
        (lambda kernels: {"4.weight": kernels["square"]}, "it is not transposed"),
    ],
)
def test_the_model_shows_that_a_port_is_wrong(tmp_path, command, slip, complaint):
    source, port, kernels = small_cnn(tmp_path)
    target = cc.save(tmp_path / "port.safetensors", port | slip(kernels))
    result = command("match", source, target)
    assert result.status == bool(complaint)
    assert (complaint or "Paired 3 by value") in result.out
    assert_same(cc.load(source, rules=cc.match(source, target).rules), port)


def test_without_the_model_the_rows_after_a_flatten_are_not_guessed(tmp_path):
    _, port, kernels = small_cnn(tmp_path)
    assert cc.match(kernels, port).ok
    assert not cc.match(kernels, port | {"2.weight": kernels["hidden"].T}).ok
    fresh = {name: noise(*each.shape) for name, each in port.items()}
    assert list(cc.match(kernels, fresh).unsettled) == ["2.weight"]


def test_numbers_that_are_one_off_fold_into_one_rule():
    old = {f"layer_{i + 1}/bias": noise(3) for i in range(3)}
    report = cc.match(old, {f"layers.{i}.bias": each for i, each in enumerate(old.values())})
    assert report.rules[0] == {"from": "layer_{n:d}/bias", "to": "layers.{n-1:d}.bias"}


def test_a_convolution_whose_height_and_width_changed_places_is_no_port():
    source = {"conv/kernel": noise(3, 3, 2, 4)}
    assert cc.match(source, {"conv.weight": source["conv/kernel"].transpose(3, 2, 0, 1)}).ok
    report = cc.match(source, {"conv.weight": source["conv/kernel"].T})
    assert report.wrong == {"conv.weight": "its axes are not in PyTorch's order"}


def test_a_norm_whose_scale_and_shift_changed_places_is_no_port():
    gamma, beta = noise(4), noise(4)
    report = cc.match({"n/gamma": gamma, "n/beta": beta}, {"n.weight": beta, "n.bias": gamma})
    assert report.wrong.keys() == {"n.weight", "n.bias"}


def keras_cell(scope, inputs, gates, *bias):
    shapes = {"bias": (*bias, 2 * gates), "kernel": (inputs, 2 * gates)}
    shapes["recurrent_kernel"] = (2, 2 * gates)
    return {f"{scope}/{role}": noise(*shape) for role, shape in shapes.items()}


def torch_cell(scope, inputs, gates):
    shapes = {"weight_ih": (inputs,), "weight_hh": (2,), "bias_ih": (), "bias_hh": ()}
    return {f"{scope}.{role}_l0": noise(2 * gates, *shape) for role, shape in shapes.items()}


def test_the_rules_for_a_gru_run_in_reverse(tmp_path):
    source = keras_cell("gru", 3, 3, 2)
    rules = cc.match(source, torch_cell("rnn", 3, 3)).rules
    there = cc.convert(source, tmp_path / "there", rules=rules).path
    assert_same(
        cc.load(cc.convert(there, tmp_path / "back", rules=rules, reverse=True).path), source
    )


def test_cells_of_one_shape_are_told_apart_by_their_kernels_values():
    source, target = keras_cell("lstm", 3, 4) | keras_cell("lstm_1", 3, 4), {}
    for old, new in (("lstm", "enc"), ("lstm_1", "dec")):
        target[f"{new}.weight_ih_l0"] = source[f"{old}/kernel"].T
        target[f"{new}.weight_hh_l0"] = source[f"{old}/recurrent_kernel"].T
        target[f"{new}.bias_ih_l0"] = target[f"{new}.bias_hh_l0"] = source[f"{old}/bias"] / 2
    assert cc.match(source, target).ok


@pytest.mark.parametrize(("inputs", "is_settled"), [(4, True), (36, False)])
def test_a_cell_that_may_follow_a_flatten_is_unsettled_without_a_model(inputs, is_settled):
    source = {"conv/kernel": noise(3, 3, 1, 4)} | keras_cell("lstm", inputs, 4)
    report = cc.match(source, {"conv.weight": noise(4, 1, 3, 3)} | torch_cell("rnn", inputs, 4))
    assert list(report.unsettled) == ([] if is_settled else ["rnn.weight_ih_l0"])
