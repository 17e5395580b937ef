import ml_dtypes
import numpy as np
import pytest

import ckptcodec as cc
from tests import samples
from tests.helpers import GOLDEN, flip
from tests.samples import GRID

SLICES = GOLDEN / "v3-slices"


def test_a_part_of_a_tensor(command):
    wanted = "grid  float32  [6, 8]  at [:3, 5]\n[ 5. 13. 21.]\n"
    assert command("show", SLICES, "grid", "[:3, 5]").out == wanted
    assert command("show", SLICES, "grid[:3, 5]").out == wanted


@pytest.mark.parametrize(
    ("text", "index"),
    [("-1", -1), ("[..., ::-3]", np.s_[..., ::-3]), ("None, 1:,", np.s_[None, 1:]), ("[]", ())],
)
def test_an_index_means_what_it_does_in_numpy(command, text, index):
    assert command("show", SLICES, "grid", text, "--json").json["values"] == GRID[index].tolist()


@pytest.mark.parametrize("text", ["[9]", "[0, 0, 0]", "[::0]", "[1:2:3:4]", "print(1)", "--ful"])
def test_a_bad_index_is_explained(command, text):
    result = command("show", SLICES, "grid", text)
    assert (result.status, result.out) == (2, "")
    assert "INDEX" in result.err


def test_only_full_prints_every_value_and_digit(command, path):
    array = np.arange(2000) / 7
    cc.save(path, {"w": array, "text": "x" * 100})
    assert "..." in command("show", path, "w").out
    values = command("show", path, "w", "--full").out.split("\n", 1)[1].strip("[]\n")
    assert [float(value) for value in values.split()] == array.tolist()
    assert "... (100 bytes)" in command("show", path, "text").out
    assert "x" * 100 in command("show", path, "text", "--full").out


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ([np.nan, np.inf, -np.inf, 1], ["NaN", "Infinity", "-Infinity", 1]),
        (1 + 2j, [1, 2]),
        (["é", b"\xff"], ["é", {"base64": "/w=="}]),
        (np.array([1.5], ml_dtypes.bfloat16), [1.5]),
        (np.uint64(2**64 - 1), 2**64 - 1),
    ],
)
def test_json_is_strict_and_loses_nothing(command, path, value, wanted):
    cc.save(path, {"w": value}, "bundle")
    assert command("show", path, "w", "--json").json["values"] == wanted


@pytest.mark.parametrize("dtype", samples.BUNDLE_DTYPES)
def test_every_dtype_can_be_shown(command, dtype):
    for label in ("matrix", "scalar", "empty"):
        arguments = ["show", GOLDEN / "bundle-dtypes", f"{dtype}/{label}"]
        assert command(*arguments).out.startswith(f"{dtype}/{label}  {dtype}  [")
        assert command(*arguments, "--json").json["dtype"] == dtype


def test_damaged_values_are_shown_only_on_request(command, path):
    cc.save(path, {"w": [2, 4]}, "bundle")
    flip(f"{path}.data-00000-of-00001", 0)
    assert command("show", path, "w").status == 2
    assert command("show", path, "w", "--no-verify").out.endswith("[3 4]\n")


def test_a_variable_can_be_named_as_ls_shows_it(command):
    found = command("show", GOLDEN / "keras2-slots", "hidden/bias", "--json").json
    assert found["name"] == "net/layer_with_weights-0/bias/.ATTRIBUTES/VARIABLE_VALUE"
    assert "several keys" in command("show", GOLDEN / "keras2-saved-model", "total").err
    assert "No such option" in command("show", SLICES, "--ful", "grid").err
