"""Every tool has the same roles, names, pairs and order, on generated checkpoints and runs."""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckptcodec as cc
from tests import effort
from tests.variables.test_align import keras3

LAYERS = "abcd"
few = settings(max_examples=effort.cases(12))
subsets = st.lists(st.sampled_from(LAYERS), unique=True).map(sorted)
pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")


@pytest.fixture
def new_folder(tmp_path):
    return lambda: Path(tempfile.mkdtemp(dir=tmp_path))


def kernels(shift=0):
    return {layer: 10.0 * number + shift for number, layer in enumerate(LAYERS, 1)}


@st.composite
def checkpoints(draw):
    """Its tensors, and how many of them are weights."""
    trained = draw(subsets)
    if draw(st.booleans()):
        return keras3(kernels(), trained), len(LAYERS)
    suffixes = draw(st.sampled_from([["Adam", "Adam_1"], ["Momentum", "ExponentialMovingAverage"]]))
    tensors = {f"{layer}/kernel": np.full((2, 2), value) for layer, value in kernels().items()}
    for layer in trained or "a":
        tensors |= {f"{layer}/kernel/{suffix}": np.full((2, 2), 0.5) for suffix in suffixes}
    return tensors | {"global_step": 3}, len(LAYERS)


@few
@given(checkpoints())
def test_a_weight_is_a_weight_to_every_tool(command, new_folder, made):
    (tensors, count), folder = made, new_folder()
    path = cc.save(folder / "ckpt-1", tensors, "bundle", durable=False)
    listed = command("ls", path, "--json").json["tensors"]
    weights = {each["name"] for each in listed if each["role"] == "model"}
    of_optimizer = {each["name"] for each in listed if each["role"] == "optimizer"}

    assert len(weights) == count
    assert {pair.source for pair in cc.match(path, path).pairs} == weights
    assert {key for key, t in cc.history(folder).tensors.items() if t.is_weight} == weights
    stripped = cc.convert(path, folder / "out", strip_optimizer=True, dry_run=True)
    assert set(stripped.dropped) == of_optimizer


@few
@given(checkpoints(), st.data())
def test_a_name_that_ls_shows_finds_the_same_tensor_everywhere(command, new_folder, made, data):
    folder = new_folder()
    path = cc.save(folder / "ckpt-1", made[0], "bundle", durable=False)
    listed = command("ls", path, "--json").json["tensors"]
    row = data.draw(st.sampled_from([each for each in listed if each["role"] == "model"]))
    key, value = row["name"], made[0][row["name"]]

    for name in filter(None, (key, row["variable"])):
        assert command("show", path, name, "--json").json["values"] == value.tolist()
        assert list(cc.stats(path, include=name)) == [key]
        assert list(cc.history(folder, include=name).tensors) == [key]
        assert [each.name for each in cc.diff(path, path, include=name).tensors] == [key]
        rules = [{"from": name, "to": "found"}]
        assert cc.load(path, rules=rules)["found"].tolist() == value.tolist()


@few
@given(subsets, subsets)
def test_every_tool_pairs_a_weight_with_itself(new_folder, before, after):
    folder = new_folder()
    paths = [
        cc.save(folder / f"ckpt-{n}", keras3(kernels(shift), trained), "bundle", durable=False)
        for n, (shift, trained) in enumerate([(0, before), (2, after)], 1)
    ]
    wanted = "net/*/kernel"

    def values(path):
        named = cc.convert(path, f"{path}.npz", include=wanted, readable_names=True).path
        return [each[0, 0] for each in cc.load(named).values()]

    assert [t.max_abs_diff for t in cc.diff(*paths, include=wanted).tensors] == [2] * 4
    followed = cc.history(folder, include=wanted).tensors.values()
    assert [t.distances for t in followed] == [[None, 4]] * 4
    bare = [cc.convert(path, f"{path}-bare", strip_optimizer=True).path for path in paths]
    assert values(cc.average(bare, folder / "mean")) == [*kernels(1).values()]
    assert values(cc.merge(paths, folder / "first", "first")) == [*kernels(0).values()]
    assert values(cc.merge(paths, folder / "last", "last")) == [*kernels(2).values()]


@few
@given(
    st.lists(st.integers(1, 12), min_size=2, max_size=8, unique=True),
    st.sampled_from(["model.ckpt-{}", "epoch_{:02}.safetensors"]),
    st.data(),
)
def test_every_tool_has_the_same_run(command, new_folder, steps, spelling, data):
    """One attempt saves some steps. A second goes back to an earlier one, and saves the others."""
    folder, cut = new_folder(), data.draw(st.integers(1, len(steps)))
    made = sorted(steps[:cut]) + sorted(steps[cut:])
    names = [spelling.format(step) for step in made]
    for minute, (step, name) in enumerate(zip(made, names, strict=True)):
        cc.save(folder / name, {"w": np.full(2, float(step))}, durable=False)
        os.utime(folder / name, (1e9 + 60 * minute,) * 2)
    if "ckpt" in spelling:
        lines = [f'all_model_checkpoint_paths: "{name}"' for name in names[cut:] or names]
        lines.append(f'model_checkpoint_path: "{names[-1]}"')
        (folder / "checkpoint").write_text("\n".join(lines))
    alive = [step for at, step in enumerate(made) if step == min(made[at:])]
    latest = str(folder / names[-1])

    with warnings.catch_warnings(action="ignore"):
        history, manager = cc.history(folder), cc.SnapshotManager(folder)
        assert history.steps == alive
        assert [each.step for each in manager if each.status == "alive"] == alive
        assert manager.latest().path == history.resume_from == latest
    checked = command("verify", folder, "--all", "--json").json
    assert [each["step"] for each in checked["checkpoints"] if each["status"] == "alive"] == alive
    assert checked["newest_sound"] == latest
    mean = folder.with_suffix(".npz")
    assert command("average", folder, mean, "--last", len(alive)).status == 0
    assert cc.load(mean)["w"][0] == pytest.approx(np.mean(alive))
