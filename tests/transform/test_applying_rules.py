import itertools
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.core.regions import Region
from ckptcodec.formats.v3 import writer as v3_writer
from ckptcodec.rules import reading
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.transform.loading import planned
from tests.helpers import assert_same, flip, peak_memory, snapshot

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
B = -np.arange(8, dtype=np.float32).reshape(2, 1, 4)
WORDS = np.array([[b"a", b"b"], [b"c", b"d"]], object)
SOURCE = {"a": A, "b": B, "step": np.array(7, np.int64), "words": WORDS}
JOINED = np.concatenate([A, B], 1)

#: A rule, and what it makes of the tensors that it takes.
CASES = [
    ({"from": "a", "to": "x"}, {"x": A}),
    ({"from": "a", "rearrange": "i j k -> k i j"}, {"a": A.transpose(2, 0, 1)}),
    ({"from": "b", "rearrange": "i 1 k -> (k i)"}, {"b": B[:, 0].T.ravel()}),
    (
        {"from": "a", "rearrange": "... (h d) -> h ... d", "sizes": {"h": 2}},
        {"a": np.stack([A[..., :2], A[..., 2:]])},
    ),
    ({"from": "step", "rearrange": "-> 1"}, {"step": np.array([7], np.int64)}),
    ({"from": "words", "rearrange": "i j -> j i"}, {"words": WORDS.T}),
    ({"from": ["a", "b"], "to": "x", "concat": 1, "parts": [3, 1]}, {"x": JOINED}),
    ({"from": "a", "to": ["x", "y"], "split": -1}, {"x": A[..., :2], "y": A[..., 2:]}),
    ({"from": "a", "to": ["x", "y"], "split": 1, "parts": [3, 0]}, {"x": A, "y": A[:, :0]}),
    ({"from": "a", "resize": {"axis": 1, "size": 2}}, {"a": A[:, :2]}),
    ({"from": "a", "resize": {"axis": 2, "size": 5}}, {"a": np.pad(A, [(0, 0), (0, 0), (0, 1)])}),
    (
        {"from": "a", "resize": {"axis": 1, "size": 5, "fill": "mean"}},
        {"a": np.pad(A, [(0, 0), (0, 2), (0, 0)], "mean")},
    ),
    ({"from": "step", "value": 0}, {"step": np.array(0, np.int64)}),
    ({"from": "a", "value": 0.5}, {"a": np.full_like(A, 0.5)}),
    ({"from": "words", "value": ""}, {"words": np.full_like(WORDS, b"")}),
    ({"from": ["a", "step"], "drop": True}, {}),
    (
        {
            "from": ["a", "b"],
            "to": ["x", "y"],
            "concat": 1,
            "rearrange": "i j k -> j (i k)",
            "resize": {"axis": 0, "size": 2},
            "split": 0,
        },
        {"x": A[:, 0].reshape(1, 8), "y": A[:, 1].reshape(1, 8)},
    ),
]


@pytest.fixture
def source(tmp_path):
    return cc.save(tmp_path / "source", SOURCE, "bundle", durable=False)


def expected(rule, made):
    taken = rule["from"] if isinstance(rule["from"], list) else [rule["from"]]
    return {name: array for name, array in SOURCE.items() if name not in taken} | made


def refusal(tensors, rules, path):
    with pytest.raises(cc.CheckpointError) as caught:
        cc.convert(tensors, path, rules=rules)
    return str(caught.value).split("\n  ")[1:]


@pytest.mark.parametrize(("rule", "made"), CASES, ids=[str(rule) for rule, _ in CASES])
def test_a_rule_in_convert_load_and_diff(source, path, rule, made):
    wanted = expected(rule, made)
    assert_same(cc.load(cc.convert(source, path, "v3", rules=[rule]).path), wanted)
    loaded = cc.load(source, rules=[rule])
    assert_same(loaded, wanted)
    assert all(
        a.flags.owndata and a.flags.writeable and a.flags.c_contiguous for a in loaded.values()
    )
    assert not cc.diff(source, wanted, rules=[rule]).summary.has_changes()


@given(st.sampled_from([case for case in CASES if case[1]]), st.data())
def test_any_region_of_a_result_is_right_after_pickling(source, case, data):
    rule, made = case
    with cc.open(source) as checkpoint:
        tensors = planned(
            as_tensor_set(checkpoint), reading.read([rule]), keeps_graph=False
        ).tensors()
        name = data.draw(st.sampled_from(sorted(made)))
        with pickle.loads(pickle.dumps(tensors[name])).open() as read:
            for _ in range(3):
                ends = (st.tuples(st.integers(0, n), st.integers(0, n)) for n in made[name].shape)
                region = Region.between(sorted(data.draw(each)) for each in ends)
                assert_same(read(region), made[name][*region.slices, ...])


@pytest.mark.parametrize("rule", [CASES[i][0] for i in (0, 1, 3, 4, 5, 6, 7, 8)], ids=str)
def test_in_reverse_a_rule_undoes_itself(source, path, rule):
    there = cc.convert(source, path, rules=[rule]).path
    assert_same(cc.load(cc.convert(there, f"{path}2", rules=[rule], reverse=True).path), SOURCE)
    assert not cc.diff(there, source, rules=[rule], reverse=True).summary.has_changes()


def test_in_reverse_a_name_that_is_spelled_out_comes_first(path):
    rules = [{"from": "{x}/kernel", "to": "{x}.weight"}, {"from": "ln/gamma", "to": "ln.weight"}]
    report = cc.convert({"a.weight": 1, "ln.weight": 2}, path, rules=rules, reverse=True)
    assert report.written == {"a.weight": "a/kernel", "ln.weight": "ln/gamma"}


def test_reverse_passes_over_drop_and_names_all_that_cannot_be_undone(path):
    rules = [
        {"from": "gone", "drop": True},
        {"from": "step", "value": 0},
        {"from": "a", "resize": {"axis": 0, "size": 1}},
        {"from": "{scope}/w", "to": "w"},
    ]
    assert cc.convert({"gone": 1}, path, rules=rules[:1], reverse=True).written == {"gone": "gone"}
    with pytest.raises(ValueError, match=r"(?s)rule 2.*value.*rule 3.*resize.*rule 4.*\{scope\}"):
        cc.convert(SOURCE, path, rules=rules, reverse=True)
    with pytest.raises(ValueError, match="no rules to reverse"):
        cc.convert(SOURCE, path, reverse=True)


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("conv_{n:02d}/{x}", "c.{n:d}.{x}", {"conv_07/a/b": "c.7.a/b", "conv_123/w": "c.123.w"}),
        ("l{n}", "l{n:03d}", {"l5": "l005", "lx": "lx"}),
        ("l{n:02d}", "m{n:d}", {"l05": "m5", "l5": "l5", "l005": "l005"}),
        (
            "l{n:d}",
            "m{n:d}",
            {"l1": "m1", "l-1": "l-1", "l0x1F": "l0x1F", "l 1": "l 1", "L2": "L2"},
        ),
        ("{x}/{x}", "{x}", {"a/a": "a", "b/c": "b/c"}),
        ("a.b[{{{x}}}]+", "{{{x}}}", {"a.b[{w}]+": "{w}", "aXb[{w}]+": "aXb[{w}]+"}),
        ("{x}/w", "{x}.w", {"a\nb/w": "a\nb.w", "a/w\n": "a/w\n"}),
    ],
)
def test_templates(path, old, new, names):
    rules = [{"from": old, "to": new}]
    assert cc.convert(dict.fromkeys(names, 1), path, rules=rules, dry_run=True).written == names


def test_the_first_rule_takes_a_name_and_names_may_be_swapped(source):
    rules = [{"from": "a", "to": "b"}, {"from": "b", "to": "a"}, {"from": "{x}", "drop": True}]
    assert_same(cc.load(source, rules=rules), {"a": B, "b": A})


def test_what_no_rule_takes(source, path):
    rules = {"rule": [{"from": "a"}], "unmatched": "drop"}
    assert cc.convert(source, path, rules=rules).dropped == dict.fromkeys(
        ["b", "step", "words"], "unmatched"
    )
    assert refusal(source, rules | {"unmatched": "error"}, path) == [
        "no rule takes these, and unmatched is \"error\": 'b', 'step', 'words'"
    ]


def test_one_short_report_has_every_fault_and_nothing_is_written(tmp_path, path):
    parts = ("kernel", "bias", "q", "gamma")
    tensors = {f"layer_{i}/{part}": np.ones(3) for i, part in itertools.product(range(12), parts)}
    rules = [
        {"from": "layer_{n:d}/kernel", "rearrange": "i o -> o i"},
        {"from": "Layer_{n:d}/bias", "to": "b{n:d}"},
        {"from": "layer_{n:d}/bias", "to": "bias"},
        {"from": "layer_3/bias", "drop": True},
        {"from": ["layer_{n:d}/q", "layer_{n:d}/k"], "to": "qk{n:d}", "concat": 0},
        {"from": "layer_{n:d}/gamma", "to": ["a{n:d}", "b{n:d}"], "split": 0},
        {"from": "absent", "optional": True},
    ]
    near, shadowed, rank, incomplete, uneven, collision = refusal(tensors, rules, path)
    assert "rule 2 ('Layer_{n:d}/bias') matches nothing; near it: 'layer_{0..11}/bias'" in near
    assert "rule 3 ('layer_{n:d}/bias') comes first" in shadowed
    assert incomplete.endswith("nothing to join as: 'layer_{0..11}/k'")
    assert "shape [3] does not fit 'i o -> o i'" in rank
    assert uneven.endswith("into 2 equal parts: 'layer_{0..11}/gamma'")
    assert collision.endswith("'layer_{0..11}/bias' would become 'bias'")
    assert not snapshot(tmp_path)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"from": ["a", "b"], "to": "x", "concat": 0}, "cannot be joined along axis 0"),
        ({"from": ["a", "words"], "to": "x", "concat": 0}, "cannot be joined"),
        ({"from": ["a", "b"], "to": "x", "concat": 1, "parts": [2, 2]}, "are [3, 1]"),
        ({"from": "a", "to": ["x", "y"], "split": 3}, "has no axis 3"),
        ({"from": "a", "to": ["x", "y"], "split": 0, "parts": [1, 2]}, "parts of [1, 2]"),
        ({"from": "a", "to": ["x", "x"], "split": 0}, "collide"),
        ({"from": "a", "to": "b"}, "collide"),
        ({"from": "a", "rearrange": "i j (h d) -> i j h d"}, "give them in sizes"),
        ({"from": "a", "rearrange": "i j k -> i j"}, "does not fit"),
        ({"from": "a", "rearrange": "i j k -> k j i", "sizes": {"pattern": 2}}, "does not fit"),
        ({"from": "words", "resize": {"axis": 0, "size": 3, "fill": "mean"}}, "has no mean"),
        ({"from": "a", "resize": {"axis": 0, "size": 2**62}}, "as large as"),
        ({"from": "step", "value": 0.5}, "0.5 is no value of type int64"),
        ({"from": "a", "value": "x"}, "'x' is no value of type float32"),
    ],
    ids=str,
)
def test_what_does_not_fit(path, rule, message):
    (reason,) = refusal(SOURCE, [rule], path)
    assert message in reason


def test_rules_come_after_filters_and_renames_and_before_the_cast(source, path):
    rules = [
        {"from": "words", "to": "text"},
        {"from": "net/a", "to": ["x", "y"], "split": 0, "value": 1e6},
    ]
    with pytest.warns(cc.CheckpointWarning, match="24 in 'a'"):
        report = cc.convert(
            source,
            path,
            include="a",
            rename=("^", "net/"),
            rules=rules,
            cast="float16",
            allow_overflow=True,
        )
    assert report.written == {"a": "x"}
    assert report.changes == [
        {"rule": 2, "old": {"a": A.shape}, "new": dict.fromkeys("xy", (1, 3, 4))}
    ]


def test_a_rule_may_drop_what_the_target_cannot_hold(source, tmp_path):
    report = cc.convert(source, tmp_path / "m.safetensors", rules=[{"from": "words", "drop": True}])
    assert report.dropped == {"words": "rule"}


def test_load_takes_the_new_names(source):
    rules = [{"from": "a", "to": "kernel"}]
    assert not cc.load(source, "kernel", copy=False, rules=rules)["kernel"].flags.writeable
    with pytest.raises(cc.TensorNotFoundError, match="did you mean 'kernel'"):
        cc.load(source, ["kernal"], rules=rules)


@pytest.mark.parametrize("rule", [CASES[i][0] for i in (1, 6, 7, 9, 11)], ids=str)
def test_damage_is_noticed_even_in_a_part_that_is_cut_away(source, path, rule):
    flip(f"{source}.data-00000-of-00001", A.nbytes - 1)
    with pytest.raises(cc.CorruptCheckpointError):
        cc.convert(source, path, rules=[rule])
    assert not list(path.parent.glob(f"{path.name}*"))


def test_on_an_executor(source, path):
    rule, made = CASES[-1]
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        cc.convert(source, path, rules=[rule], shards=2, executor=executor)
        assert not cc.diff(source, path, rules=[rule], executor=executor).summary.has_changes()
    assert_same(cc.load(path), expected(rule, made))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "format", "tensors_held"),
    [
        ({"to": "x{n}"}, "bundle", 0),
        ({"to": ["x{n}", "y{n}"], "split": 1, "resize": {"axis": 0, "size": 4100}}, "bundle", 0),
        ({"to": ["x{n}", "y{n}"], "split": 0, "rearrange": "i o -> (o i)"}, "safetensors", 2),
        ({"rearrange": "i o -> o i"}, "v3", 2),
    ],
    ids=str,
)
def test_memory_does_not_grow_with_the_checkpoint(
    tmp_path, monkeypatch, rule, format, tensors_held
):
    monkeypatch.setattr(v3_writer, "MAX_RECORD", 8 << 20)  # so that v3 cuts them into slices
    large = np.zeros((4096, 1024), np.float32)
    source = cc.save(tmp_path / "a", {f"t{i}": large for i in range(5)}, "bundle", durable=False)
    rules = [{"from": "t{n}"} | rule]
    peak = peak_memory(lambda: cc.convert(source, tmp_path / "b", format, rules=rules))
    assert peak < (tensors_held + 0.9) * large.nbytes
