import ml_dtypes
import numpy as np
import pytest

import ckptcodec as cc
from tests import samples
from tests.helpers import assert_same, peak_memory, write_slices


def model(value, step):
    floats = {d: np.full(2, value, d) for d in ("float16", "float32", "complex64")}
    others = {"global_step": np.array(step), "note": np.array(b"%d" % step, object)}
    return floats | others | {"bf": np.array(value, ml_dtypes.bfloat16)}


@pytest.mark.parametrize(("weights", "mean"), [(None, 4), ([2, 1, 1], 3.25), ([1, 3, 0], 2.5)])
def test_floats_are_averaged_and_the_rest_comes_from_the_last(tmp_path, weights, mean):
    sources = [cc.save(tmp_path / f"m{i}", model(v, i), "bundle") for i, v in enumerate((1, 3, 8))]
    with cc.open(cc.average(sources, tmp_path / "mean", weights)) as found:
        assert found.format == "bundle"
        assert_same(found, model(mean, 2))


def test_sums_are_in_float64(path):
    sources = [{"h": np.float16([60_000]), "f": np.float32([v])} for v in (2**24, 1, 1, -(2**24))]
    assert_same(
        cc.load(cc.average(sources, path)), {"h": np.float16([60_000]), "f": np.float32([0.5])}
    )


def test_any_mix_of_formats_and_partitions(tmp_path):
    sliced = write_slices(tmp_path / "a", samples.SLICES[:3])
    other = cc.save(tmp_path / "b.safetensors", {"grid": samples.GRID * 3})
    assert_same(
        cc.load(cc.average([sliced, other], tmp_path / "c.npz")), {"grid": samples.GRID * 2}
    )


@pytest.mark.parametrize(
    ("other", "weights", "message"),
    [
        ({"w": [1.0], "x": [1.0]}, None, r"'x' \(absent against"),
        ({"w": [1.0, 2.0]}, None, r"\[1\] against float64 \[2\]"),
        ({"w": np.float32([1])}, None, "against float32"),
        ({"w": [1.0]}, [1], "1 weights for 2"),
        ({"w": [1.0]}, [1, -1], "add up"),
        ({"w": [1.0]}, [1, np.nan], "finite"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_writing(path, other, weights, message):
    with pytest.raises(ValueError, match=message):
        cc.average([{"w": [1.0]}, other], path, weights)
    assert not list(path.parent.iterdir())


def test_memory_stays_flat(path):
    cc.save(path, {"w": np.ones(1 << 24, np.float32)}, durable=False)
    assert peak_memory(lambda: cc.average([path] * 3, path.with_name("mean"))) < 32 << 20


@pytest.fixture
def run(tmp_path):
    """The files of three checkpoints, as a shell's glob gives them."""
    for step in (1, 2, 6):
        cc.save(tmp_path / f"ckpt-{step}", model(step, step), "bundle", shards=step)
    (tmp_path / "ckpt-1.meta").write_bytes(b"\n\0")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-6"')
    return sorted(tmp_path.iterdir())


def test_the_files_of_one_checkpoint_count_once(run, path, command):
    result = command("average", *run, path)
    assert "the mean of 3 checkpoints" in result.out
    assert "counts once" in result.err
    assert_same(cc.load(path), model(3, 6))


def test_weights_go_with_the_checkpoints_of_a_glob(run, path):
    with pytest.warns(cc.CheckpointWarning, match="counts once"):
        cc.average(run, path, [2, 1, 1])
    assert_same(cc.load(path), model(2.5, 6))


def test_the_very_same_path_counts_again(run, path):
    cc.average([path.with_name(f"ckpt-{step}") for step in (2, 2, 2, 6)], path)
    assert_same(cc.load(path), model(3, 6))


@pytest.mark.parametrize(("count", "weights"), [(1, None), (2, [0, 1])])
def test_a_mean_of_one_is_called_a_copy(path, count, weights):
    with pytest.warns(cc.CheckpointWarning, match="is a copy"):
        cc.average([{"w": 1.0}] * count, path, weights)


@pytest.mark.parametrize("value", ["NaN", "Inf"])
def test_a_nan_or_an_inf_is_traced_to_its_source(path, value):
    with pytest.warns(cc.CheckpointWarning, match=f"source 2 has {value}.* in 'w'$"):
        cc.average([{"w": [1.0], "v": 1.0}, {"w": [float(value)], "v": 1.0}], path)


def test_a_nan_in_one_source_does_not_hide_an_inf_in_another(path):
    with pytest.warns(cc.CheckpointWarning) as caught:
        cc.average([{"w": [np.inf, 1.0]}, {"w": [1.0, np.nan]}], path)
    findings = sorted(str(each.message).split(",")[0] for each in caught)
    assert findings == ["source 1 has Inf", "source 2 has NaN"]


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ("table-keys", "table-values"),
        ("t/.ATTRIBUTES/table-keys", "t/.ATTRIBUTES/table-values"),
        ("t/.ATTRIBUTES/ids", "t/.ATTRIBUTES/embeddings"),
        ("s/indices/.ATTRIBUTES/VARIABLE_VALUE", "s/values/.ATTRIBUTES/VARIABLE_VALUE"),
    ],
)
@pytest.mark.parametrize(("a", "b", "c"), [(7, 8, 9), (b"a", b"b", b"c"), ([0, 1], [1, 0], [1, 1])])
def test_a_tables_rows_are_averaged_by_key(path, keys, values, a, b, c):
    first = {keys: [a, b, c], values: [1.0, 10.0, 100.0]}
    second = {keys: [c, a, b], values: [300.0, 3.0, 30.0]}
    found = cc.load(cc.average([first, second], path))
    assert found[keys].tolist() == [c, a, b]
    assert found[values].tolist() == [200, 2, 20]
    with pytest.raises(ValueError, match="different keys"):
        cc.average([first, second | {keys: [a, a, b]}], path)


def test_vocabularies_must_give_the_same_ids(path):
    first = {"words-keys": [b"a", b"b"], "words-values": [0, 1], "embedding": [1.0, 2.0]}
    cc.average([first, first | {"words-keys": [b"b", b"a"], "words-values": [1, 0]}], path)
    for ids in ([1, 0], [1, 2]):
        with pytest.raises(ValueError, match="different ids"):
            cc.average([first, first | {"words-values": ids}], path)
    with pytest.warns(cc.CheckpointWarning, match="differ in the lookup table"):
        cc.average([first, first | {"words-values": [0, 7]}], path)


def test_a_nan_that_the_sum_makes_is_told_of_too(path):
    with pytest.warns(cc.CheckpointWarning) as caught:
        cc.average([{"w": np.inf}, {"w": -np.inf}], path)
    findings = sorted(str(each.message).split(",")[0] for each in caught)
    assert findings == [
        "source 1 has Inf",
        "source 2 has Inf",
        "the sum of opposite infinities has NaN",
    ]
