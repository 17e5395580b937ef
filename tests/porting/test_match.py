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
