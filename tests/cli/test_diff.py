import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import ROOT, object_based

KERAS = ROOT / "examples" / "checkpoints" / "keras"


@pytest.fixture
def diff(command, tmp_path):
    def run(old, new, *options):
        paths = (cc.save(tmp_path / name, t, "bundle") for name, t in (("a", old), ("b", new)))
        return command("diff", *paths, *options)

    return run


@pytest.mark.parametrize(
    ("key", "first"),
    [
        ("name", "a"),
        ("changed", "c"),
        ("max", "b"),
        ("mean", "c"),
        ("relative", "d"),
        ("cosine", "d"),
    ],
)
def test_it_sorts(diff, key, first):
    old = {"a": [9.0, 9], "b": [90.0] * 4, "c": [90.0] * 3, "d": [0.1, 0], "gone": 1}
    new = {"a": [9.0, 9.1], "b": [95.0, 90, 90, 90], "c": [92.0] * 3, "d": [0, 0.1]}
    assert diff(old, new, "--sort", key).out.splitlines()[1].split()[0] == first


def test_shapes_alone_need_no_values(diff, command, tmp_path):
    status, out, _ = diff({"w": np.ones(2)}, {"w": np.zeros(2, np.float16)}, "--shapes-only")
    assert (status, out) == (0, "0 added, 0 removed, 0 shape-changed, 1 of the same shape\n")
    assert diff({"w": np.ones(2)}, {"w": np.ones(3)}, "--shapes-only").status == 1
    (tmp_path / "a.data-00000-of-00001").unlink()
    assert command("diff", tmp_path / "a", tmp_path / "a", "--shapes-only").status == 0


@pytest.mark.parametrize("size", [2, 700_000])
def test_a_nan_is_called_that(diff, size):
    old = {"inf": np.ones(size), "nan": np.ones(size)}
    new = {"inf": np.r_[old["inf"][1:], np.inf], "nan": np.r_[old["nan"][1:], np.nan]}
    rows = [line.split()[5:8] for line in diff(old, new).out.splitlines()[1:3]]
    assert rows == [["inf"] * 3, ["NaN"] * 3]
    found = [(each.max_abs_diff, each.changed_nans) for each in cc.diff(old, new).tensors]
    assert found == [(np.inf, 0), (np.inf, 1)]


def test_it_points_to_match_when_most_names_differ(diff):
    assert "ckpt-inspect match" in diff({"a": 1, "b": 2, "c": 3}, {"x": 1, "y": 2, "c": 3}).err
    assert diff({"a": 1, "a/m": 2, "a/v": 3}, {"a": 1}).err == ""


def test_variables_own_names_are_shown(diff, command):
    old, new = (object_based({"net/k": ("dense/kernel", value)}) for value in (1.0, 2.0))
    assert diff(old, new).out.splitlines()[1].endswith("  dense/kernel")
    assert command("stats", KERAS, "--include", "hidden/bias").out.count("  hidden/bias\n") == 1
    assert command("stats", KERAS, "--include", "hidden/bias", "--json").json["tensors"][0][
        "variable"
    ]


@pytest.mark.parametrize("sort", ["name", "cosine"])
def test_a_page_of_too_many_tensors_has_the_most_changed(diff, tmp_path, monkeypatch, sort):
    monkeypatch.setattr("ckptcodec.cli.html.shortlist.MAX_ROWS", 3)
    monkeypatch.setattr("ckptcodec.numerics.computing._NAMES_AT_A_TIME", 3)
    old = {f"w{i}": np.ones(2) for i in range(9)}
    new = old | {
        "w1": np.array([3.0, 0.0]),
        "w4": np.array([1.0, 1.1]),
        "w7": np.full(2, np.nan),
        "x": np.ones(2),
    }
    shown = diff(old, new, "--sort", sort, "--html", tmp_path / "d.html")
    page = (tmp_path / "d.html").read_text()
    assert [name for name in new if f"<td>{name}<" in page] == ["w1", "w7", "x"]
    assert "only 3 of the 10 tensors" in page
    assert "only 3 of the 10 tensors" in shown.err
    assert "w4" in shown.out
