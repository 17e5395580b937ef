import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import assert_same

OLD = np.arange(12, dtype=np.float32).reshape(2, 6)


@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        ({"reorder": {"axis": -1, "blocks": [1, 2, 0]}}, OLD[:, [2, 3, 4, 5, 0, 1]]),
        ({"flip": [0, 1]}, OLD[::-1, ::-1]),
        ({"add": 0.5}, OLD + 0.5),
        ({"add": [0, 1, 0]}, OLD + np.float32([0, 0, 1, 1, 0, 0])),
        ({"flip": 0, "rearrange": "a b -> b a", "add": [1, 0]}, OLD[::-1].T + np.float32([1, 0])),
        (
            {
                "rearrange": ["a (b c) -> (a b c)", "(d e) -> e d"],
                "sizes": {"b": 2, "a": 2, "d": 3},
            },
            OLD.reshape(3, 4).T,
        ),
    ],
)
def test_a_step_and_its_way_back(tmp_path, steps, wanted):
    rules = [{"from": "old", "to": "new", **steps}]
    there = cc.convert({"old": OLD}, tmp_path / "there", rules=rules).path
    assert_same(cc.load(there), {"new": wanted})
    back = cc.convert(there, tmp_path / "back", rules=rules, reverse=True).path
    assert_same(cc.load(back), {"old": OLD})


def test_an_offset_in_a_name_and_its_way_back(tmp_path):
    rules, old = (
        [{"from": "dense_{n}/w", "to": "{n-1:02d}.w"}],
        {"dense_1/w": OLD, "dense_12/w": -OLD},
    )
    there = cc.convert(old, tmp_path / "there", rules=rules).path
    assert_same(cc.load(there), {"00.w": OLD, "11.w": -OLD})
    assert_same(cc.load(cc.convert(there, tmp_path / "back", rules=rules, reverse=True).path), old)


def test_a_created_tensor_is_dropped_on_the_way_back(tmp_path, command):
    rules = tmp_path / "r.toml"
    rules.write_text('[[rule]]\nto = "ones"\ncreate = {shape = [2], value = 1, dtype = "int8"}')
    source = cc.save(tmp_path / "source", {"old": OLD})
    assert "ones" in command("convert", source, tmp_path / "x", "--rules", rules, "--dry-run").out
    there = cc.convert(source, tmp_path / "there", rules=rules).path
    assert_same(cc.load(there), {"old": OLD, "ones": np.int8([1, 1])})
    assert list(cc.load(cc.convert(there, tmp_path / "back", rules=rules, reverse=True).path)) == [
        "old"
    ]


def test_a_sum_that_overflows_its_type_is_refused(path):
    with pytest.raises(cc.CheckpointError, match="adding 10000 makes some values too large"):
        cc.convert({"w": np.float16([60000])}, path, rules=[{"from": "w", "add": 10000}])


def test_add_shifts_a_weights_average_and_not_its_momentum(path):
    old = dict.fromkeys(["w", "w/Adam", "w/Adam_1", "w/ExponentialMovingAverage"], OLD)
    found = cc.load(cc.save(path, old), rules=[{"from": "w", "add": 1}])
    assert_same(found, old | {"w": OLD + 1, "w/ExponentialMovingAverage": OLD + 1})


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"from": "w0", "reorder": {"axis": 1, "blocks": [0, 0]}}, "with each block once"),
        ({"from": "w0", "reorder": {"axis": 1, "blocks": [3, 2, 1, 0]}}, "4 equal parts"),
        ({"from": "w0", "flip": [0, -2]}, "twice"),
        ({"from": "w0", "add": float("nan")}, "a finite number"),
        ({"from": "step", "add": 1}, "add needs floats"),
        ({"from": "w{n}", "to": "{n-1}"}, "negative number"),
        ({"from": "w{n}", "to": "{n}.{n+1}"}, "two offsets"),
        ({"from": "w0", "to": "x", "create": {"shape": [1]}}, "only to and create"),
        ({"to": "{x}", "create": {"shape": [1]}}, "from does not have"),
        ({"to": "w0", "create": {"shape": [1]}}, "collide"),
        ({"to": "x", "create": {"shape": [2**40, 2**40]}}, "as large as"),
    ],
)
def test_a_step_that_does_not_fit_is_refused(path, rule, complaint):
    with pytest.raises(cc.CheckpointError, match=complaint):
        cc.convert({"w0": OLD, "step": 3}, path, rules=[rule])
