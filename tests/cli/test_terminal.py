"""What the commands print when standard output is a terminal."""

import re

import click
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckptcodec as cc
from ckptcodec.cli import fitting, terminal
from scripts import authors
from tests.helpers import GOLDEN, ROOT, object_based

BERT = authors.TINY_BERT | {"num_hidden_layers": 11}


@pytest.fixture
def on_terminal(command, monkeypatch):
    def run(*args, width=80):
        with monkeypatch.context() as patch:
            patch.setattr(terminal, "is_in_use", lambda: True)
            patch.setenv("COLUMNS", str(width))
            status, out, err = command(*args)
        assert status in (0, 1), err
        return click.unstyle(out).splitlines()

    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, weights = tmp_path_factory.mktemp("run"), authors.values(authors.bert(BERT))
    tensors = {name + end: a for name, a in weights.items() for end in ("", "/adam_m", "/adam_v")}
    for step in (1, 2):
        scaled = {name: array * -(1e-7**step) for name, array in tensors.items()}
        odd = {"層" * 60: np.full((1,) * 30, [np.nan, np.inf][step - 1]), "x" * 300: 1.0}
        cc.SnapshotManager(folder).capture(scaled | odd, step, {"loss" * 30: 0.123456})
    return folder


@pytest.mark.parametrize("width", [80, 101])
@pytest.mark.parametrize(
    "line",
    [
        "ls .",
        "ls . --tree",
        "ls . --sort size",
        "stats .",
        "diff ckpt-1 ckpt-2",
        "history .",
        "records ckpt-1",
        "snapshots .",
        "convert . out --dry-run",
        "convert . out --dry-run --rules bert --strip-optimizer",
        "match ckpt-1 ckpt-1 --exclude 層* --exclude x*",
        "tune . --warm",
        "ls keras2-slots",
        "stats keras2-slots",
    ],
)
def test_every_table_fits(on_terminal, run, monkeypatch, line, width):
    monkeypatch.chdir(GOLDEN if "keras" in line else run)
    lines = on_terminal(*line.split(), width=width)
    assert [each for each in lines if terminal.width_of(each) > width and " " in each.strip()] == []


def test_names_sort_naturally_and_fold_but_not_in_a_pipe(on_terminal, command, run):
    def layers(lines):
        return list(dict.fromkeys(re.findall(r"layer_(\d+)", "".join(lines))))

    shown = on_terminal("stats", run, "--include", "bert/*")
    assert layers(shown) == list(map(str, range(11)))
    assert not any("\N{HORIZONTAL ELLIPSIS}" in line for line in shown)
    assert layers(on_terminal("ls", run, "--tree")) == list(map(str, range(11)))
    piped = command("stats", run).out.splitlines()
    assert layers(piped) == sorted(map(str, range(11)))
    assert piped[0].split()[-3:] == ["NAN", "INF", "HISTOGRAM"]


def test_a_folded_name_can_be_put_together_again(on_terminal, run):
    names, heading = [], ""
    for line in on_terminal("ls", run, "bert/*", "cls/*"):
        if line.endswith("/"):
            heading = line
        elif "float32" in line:
            names.append((heading if line.startswith(" ") else "") + line.split()[0])
    assert sorted(names) == [name for name in cc.load(run) if "/" in name]


def test_names_that_shorten_alike_are_given_again_in_full(on_terminal, path):
    names = [f"{'a' * 20}/{part}/{'b' * 20}/{'c' * 20}" for part in ("query", "value")]
    shown = on_terminal("ls", cc.save(path, dict.fromkeys(names, 1)), "--sort", "size")
    assert [line.strip() for line in shown[2:5:2]] == names


def test_shapes_that_changed_and_metrics_are_shown_whole(on_terminal, tmp_path):
    manager, metrics = cc.SnapshotManager(tmp_path), {f"metric_{n}": n / 7 for n in range(9)}
    for width in (128, 192):
        tensors = {"a_long_scope/" * 5: np.ones((3, 3, width, 256)), "w": width / 7}
        manager.capture(tensors, metrics=metrics)
    shown = on_terminal("diff", tmp_path / "ckpt-1", tmp_path / "ckpt-2")
    assert "[3, 3, 128, 256] -> [3, 3, 192, 256]" in shown[1]
    assert " ".join(on_terminal("snapshots", tmp_path)).count("metric_4=0.5714") == 2


def test_a_column_of_nans_outlasts_the_others(on_terminal, run):
    assert "NAN" not in on_terminal("stats", run, "--include", "bert/*")[0]
    shown = on_terminal("stats", run / "ckpt-1")
    assert "NAN" in shown[0]
    assert "There is no room for" in " ".join(shown)


def test_a_variables_name_takes_the_place_of_its_key(on_terminal):
    shown = on_terminal("stats", ROOT / "examples" / "checkpoints" / "keras")
    assert "hidden/kernel" in [line.split()[0] for line in shown if line]


def test_the_footer_says_when_the_variables_names_are_left_out(on_terminal, path):
    cc.save(path, object_based({f"net/{n}": ("a_name_" * 9, 1.0) for n in "ab"}), "bundle")
    assert "room for the variables' own names" in " ".join(on_terminal("stats", path))


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_honours_no_color(command, run, monkeypatch, no_color, is_coloured):
    monkeypatch.setattr(terminal, "is_in_use", lambda: True)
    monkeypatch.setattr(click, "echo", lambda text, file: print(text))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert ("\x1b[" in command("history", run).out) == is_coloured


def test_a_shortened_name_keeps_its_layer_and_its_end():
    name = "bert/encoder/layer_10/attention/self/query/kernel"
    assert fitting.shorten(name, 30) == "bert/…/layer_10/…/query/kernel"


@given(st.text("ab/.19層 ", max_size=80), st.integers(8, 40))
def test_shortening_fits_and_breaks_no_number(text, width):
    short = fitting.shorten(text, width)
    assert terminal.width_of(short) <= width
    assert set(re.findall("[0-9]+", short)) <= set(re.findall("[0-9]+", text))


def test_the_help_has_groups_and_cuts_nothing_short(command):
    out = command("--help").out
    assert "Follow a training run:\n  history" in out
    assert not any(line.endswith("...") for line in out.splitlines()[1:])
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("typed", "offered"), [("sn", "snapshots"), ("diff a b --sh", "--shapes-only")]
)
def test_a_shell_gets_completions(command, monkeypatch, typed, offered):
    monkeypatch.setenv("_CKPT_INSPECT_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"ckpt-inspect {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert command().out.split() == [f"plain,{offered}"]


def test_a_warning_wraps_between_words(command, path, monkeypatch):
    cc.save(path, {"w": 1.0})
    whole = command("ls", path, "encoder/*", "decoder/*").err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "30")
    wrapped = command("ls", path, "encoder/*", "decoder/*").err
    assert max(map(len, wrapped.splitlines())) <= 30 < len(whole)
    assert wrapped.split() == whole.split()
