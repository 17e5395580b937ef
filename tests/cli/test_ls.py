import os

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import GOLDEN, contents, data_record, extents, write_unchecked


@pytest.fixture
def model(path):
    sizes = {"enc/a/w": 300, "enc/a/b": 2, "enc/out": 400, "dec/only/w": 1, "enc": 5}
    return cc.save(path, {name: np.zeros(size, np.float32) for name, size in sizes.items()})


def test_the_table(command):
    assert command(GOLDEN / "v3-slices", "grid", "id?").out.splitlines() == [
        "NAME  DTYPE    SHAPE    SIZE  SLICES",
        "grid  float32  [6, 8]  192 B       3",
        "ids   int64    [6, 8]  384 B       2",
        "",
        f"{GOLDEN / 'v3-slices'}: v3, 1 file",
        "2 tensors, 96 elements, 576 B",
    ]


def test_the_tree_by_size(command, model):
    assert command("ls", model, "--tree", "--sort", "size").out.splitlines()[:8] == [
        "NAME        DTYPE    SHAPE         SIZE  SLICES",
        "enc/                 3 tensors  2.7 KiB",
        "  out       float32  [400]      1.6 KiB       1",
        "  a/                 2 tensors  1.2 KiB",
        "    w       float32  [300]      1.2 KiB       1",
        "    b       float32  [2]            8 B       1",
        "enc         float32  [5]           20 B       1",
        "dec/only/w  float32  [1]            4 B       1",
    ]


def test_json(command):
    assert command(GOLDEN / "v3-slices", "ids", "--json").json == {
        "format": "v3",
        "files": [str(GOLDEN / "v3-slices")],
        "tensors": [
            {
                "name": "ids",
                "dtype": "int64",
                "shape": [6, 8],
                "nbytes": 384,
                "slices": [{"start": [0, 0], "shape": [6, 1]}, {"start": [0, 1], "shape": [6, 7]}],
                "variable": None,
                "role": None,
            }
        ],
        "totals": {"tensors": 1, "elements": 48, "nbytes": 384},
        "roles": None,
    }


def test_a_filter_and_a_sort(command, model):
    found = command("--json", model, "*/w", "--sort=size").json["tensors"]
    assert [tensor["name"] for tensor in found] == ["enc/a/w", "dec/only/w"]
    assert "none of the 5 tensors matches 'x*'" in command(model, "x*").err


def test_an_object_based_checkpoint_shows_names_and_roles(command):
    lines = [line.split() for line in command(GOLDEN / "keras2-slots").out.splitlines()]
    kernel = next(line for line in lines if line and line[-1] == "hidden/kernel")
    assert kernel[0] == "net/layer_with_weights-0/kernel/.ATTRIBUTES/VARIABLE_VALUE"
    assert " ".join(lines[-3]) == "model parameters 8 tensors 42 elements 168 B"
    by_own_name = command(GOLDEN / "keras2-slots", "hidden/*", "--json").json
    assert by_own_name["roles"]["model"]["tensors"] == by_own_name["totals"]["tensors"] == 2


def test_an_index_without_its_data_is_listed_with_a_warning(command, path):
    with cc.open(GOLDEN / "keras3") as checkpoint:
        cc.save(path, checkpoint, "bundle")
    os.unlink(f"{path}.data-00000-of-00001")
    result = command(f"{path}.index", "--json")
    assert [tensor["name"] for tensor in result.json["tensors"]] == list(checkpoint)
    assert "data-00000-of-00001 is missing" in result.err


def test_a_gap_is_listed_with_a_warning(command, path):
    write_unchecked(path, [contents([5], [extents((0, 1))]), data_record(extents((0, 1)))])
    result = command(path)
    assert result.status == 0
    assert "gap at [1:5]" in result.err


def test_names_are_shown_not_obeyed(command, path):
    cc.save(path, {"[red]\x1b[2J\n\u202e": np.int64(1), "重み": np.int64(1)})
    assert command(path).out.splitlines()[1:3] == [
        r"[red]\x1b[2J\n\u202e  int64  []      8 B       1",
        "重み                  int64  []      8 B       1",
    ]


def test_a_glob_that_the_shell_has_expanded(command):
    assert command(*GOLDEN.glob("bundle-sharded.*"), "--json").json["totals"]["tensors"] == 3
    assert "several checkpoints" in command(*GOLDEN.glob("bundle-s*")).err


@pytest.mark.parametrize("slots", [("adam_m", "adam_v"), ("Unknown", "Unknown_1")])
def test_names_alone_give_roles_where_there_is_optimizer_state(command, path, slots):
    weights = {f"layer_{n}/kernel": np.ones((2, 3)) for n in (9, 10, 11)}
    others = {"global_step": 5, "layer_9/kernel/ExponentialMovingAverage": np.ones((2, 3))}
    assert command("ls", cc.save(path, weights | others), "--json").json["roles"] is None

    state = {f"{name}/{slot}": array for name, array in weights.items() for slot in slots}
    roles = command("ls", cc.save(path, weights | others | state), "--json").json["roles"]
    counts = {role: totals["elements"] for role, totals in roles.items()}
    assert counts == {"model": 18, "optimizer": 36, "bookkeeping": 7}
