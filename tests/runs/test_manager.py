import json
import math
import os
import shutil
import threading
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.engine import saving
from ckptcodec.runs import manager as manager_module
from tests.helpers import assert_same, corpus, snapshot

GOLDEN = Path(__file__).with_name("version-1")


def ids(manager):
    return [each.id for each in manager]


def tensorflows_folder(folder, names, state):
    for name in names:
        cc.save(folder / name, {"name": name}, "bundle")
    (folder / "checkpoint").write_text(state)


@pytest.mark.parametrize("format", ["v3", "bundle"])
def test_a_snapshot_knows_itself_after_a_restart_and_a_move(tmp_path, format):
    first = cc.SnapshotManager(tmp_path / "a" / "run", format=format)
    assert (first.stats(), first.latest(), list(tmp_path.iterdir())) == (
        cc.StateSnapshotStats(),
        None,
        [],
    )
    assert (
        first.capture({"w": [1.0]}, np.int64(10), {"loss": np.float32(2)}, {"lr": np.ones(1)}) == 1
    )
    assert first.capture({"w": [3.0]}, metrics={"loss": math.nan}) == 2

    manager = cc.SnapshotManager((tmp_path / "a").rename(tmp_path / "b") / "run")
    one = manager.get(1)
    assert (one.step, one.metrics, one.metadata, bool(one.host)) == (
        10,
        {"loss": 2},
        {"lr": [1]},
        True,
    )
    assert one.size == sum(Path(file).stat().st_size for file in cc.open(one.path).files)
    assert manager.stats() == cc.StateSnapshotStats(2, 2 * one.size, 1, 2)
    assert (manager.latest().id, manager.best("loss", "max").id, manager.best("other")) == (
        2,
        1,
        None,
    )
    assert_same(manager.restore(1), {"w": np.array([1.0])})
    assert manager.diff(1, 2).tensors[0].max_abs_diff == 2
    assert cc.load(tmp_path / "b" / "run")["w"] == 3
    with pytest.raises(KeyError, match="no snapshot 3"):
        manager.restore(3)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 2, 3, 4, 5, 6, 7, 8]),
        ({"keep_last": 2}, [2, 7, 8]),
        ({"keep_best": 2, "metric": "loss"}, [2, 4, 5, 8]),
        ({"keep_best": 1, "metric": "loss", "mode": "max"}, [1, 2, 8]),
        ({"keep_every": 300}, [2, 3, 6, 8]),
        ({"keep_interval": timedelta(minutes=3)}, [1, 2, 4, 7, 8]),
        ({"keep_last": 2, "keep_every": 300, "keep_best": 1, "metric": "loss"}, [2, 3, 4, 6, 7, 8]),
        ({"max_bytes": 4500}, [2, 6, 7, 8]),
        ({"keep_every": 300, "max_bytes": 1}, [2, 8]),
    ],
)
def test_retention(tmp_path, monkeypatch, options, kept):
    manager = cc.SnapshotManager(tmp_path, **options)
    for i in range(1, 9):
        monkeypatch.setattr(manager_module.time, "time", lambda i=i: 60.0 * i)
        manager.capture(
            {"w": np.zeros(1000, np.int8)},
            100 * i,
            {"loss": abs(i - 4.2) + (i == 1)},
            pinned=i == 2,
        )
    assert ids(manager) == kept
    assert sorted(int(file.stem[5:]) for file in tmp_path.glob("*.index")) == kept


@pytest.mark.parametrize(
    "options", [{"keep_last": 0}, {"keep_best": 1}, {"mode": "best"}, {"format": "npz"}]
)
def test_bad_options(tmp_path, options):
    with pytest.raises(cc.CheckpointError):
        cc.SnapshotManager(tmp_path, **options)


def test_a_refused_capture_takes_no_id_and_writes_nothing(tmp_path):
    manager = cc.SnapshotManager(tmp_path)
    for arguments in (({"w": [None]},), ({}, 1, {"loss": "low"}), ({}, 1, {}, {"x": object()})):
        with pytest.raises(cc.CheckpointError):
            manager.capture(*arguments)
    assert (snapshot(tmp_path), manager.capture({})) == ({}, 1)


def test_tensorflows_folder_opens_as_it_is_and_strangers_are_never_deleted(tmp_path):
    state = 'model_checkpoint_path: "C:\\\\old\\\\model.ckpt-500"\n'
    tensorflows_folder(
        tmp_path, ["model.ckpt-0", "model.ckpt-500", "best-7", "model.ckpt-500-copy"], state
    )
    for name in ("model.ckpt-0.meta", "model.ckpt-0.txt", "model.ckpt-501"):
        (tmp_path / name).write_text("text")
    before = snapshot(tmp_path)
    manager = cc.SnapshotManager(tmp_path, keep_last=1)
    assert (ids(manager), manager.restore(0)["name"].item()) == ([0, 500], b"model.ckpt-0")
    assert [each.id for each in manager.prune(dry_run=True)] == [0]
    assert snapshot(tmp_path) == before

    assert manager.capture({}) == 502
    gone = {name.partition(".data")[0] for name in before.keys() - snapshot(tmp_path).keys()}
    assert gone == {f"model.ckpt-{n}" for n in ("0", "0.index", "0.meta", "500", "500.index")}


@pytest.mark.parametrize("folder", [*corpus("*estimator*"), *corpus("*softmax*"), *corpus("*t2t*")])
def test_real_folders(folder):
    (only,) = cc.SnapshotManager(folder)
    assert cc.verify(only.path).ok


def test_the_manifest_of_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    manager = cc.SnapshotManager(shutil.copytree(GOLDEN, tmp_path / "run"))
    first, second = manager
    assert (first.id, first.step, first.time, first.host, first.pinned) == (
        1,
        100,
        1e9,
        "trainer",
        True,
    )
    assert (second.id, second.metrics, second.metadata) == (2, {"loss": math.inf}, {"tags": ["a"]})
    assert (manager.restore()["w"], manager.restore(1)["w"]) == (2, 1)
    file = tmp_path / "run" / "snapshots.json"
    manager.pin(1)
    assert json.loads(file.read_text()) == json.loads((GOLDEN / file.name).read_text())
    assert manager.capture({}) == 4

    sound = file.read_text()
    for old, new, message in (
        ('"version": 1', '"version": 2', "version 2.*upgrade"),
        ('"ckpt-2"', '"../ckpt-2"', "damaged"),
        ("{", "", "damaged"),
    ):
        file.write_text(sound.replace(old, new))
        with pytest.raises(cc.CheckpointError, match=message):
            cc.SnapshotManager(file.parent)


@pytest.fixture
def gate(monkeypatch):
    """Writes wait until it is set."""
    gate, write = threading.Event(), saving.save
    monkeypatch.setattr(saving, "save", lambda *args: gate.wait(30) and write(*args))
    yield gate
    gate.set()


def test_in_the_background_the_arrays_may_change_at_once(tmp_path, gate):
    weights = np.zeros(3)
    with cc.SnapshotManager(tmp_path, background=True) as manager:
        for id in (1, 2):
            assert manager.capture({"w": weights}) == id
            weights += 1
        assert not list(tmp_path.glob("*.index"))
        gate.set()
    assert [manager.restore(id)["w"][0] for id in (1, 2)] == [0, 1]


@pytest.mark.parametrize(
    "later", [lambda m: m.capture({}), lambda m: m.wait(), lambda m: m.close()]
)
def test_a_background_failure_comes_once_at_the_next_call(tmp_path, monkeypatch, later):
    def full(*args):
        raise OSError("disk full")

    manager = cc.SnapshotManager(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(saving, "save", full)
        assert manager.capture({}, background=True) == 1
        assert ids(manager) == []
    with pytest.raises(OSError, match="disk full"):
        later(manager)
    assert manager.capture({}) == 2


def test_the_command_lists_prunes_and_repairs(tmp_path, command):
    tensorflows_folder(tmp_path, ["m-1", "m-2", "m-3"], 'model_checkpoint_path: "/gone/m-3"')
    before = snapshot(tmp_path)
    status, out, err = command("snapshots", tmp_path)
    assert (status, "3 snapshots" in out, "--repair" in err) == (0, True, True)
    dry = command(
        "snapshots", tmp_path, "--prune", "--keep-last", 1, "--repair", "--dry-run", "--json"
    ).json
    assert (dry["pruned"], dry["stats"]["total_snapshots"], dry["stale_state_file"]) == (
        [1, 2],
        3,
        True,
    )
    for unsafe in (["--prune"], ["--prune", "--keep-best", 1, "--metric", "typo"]):
        assert command("snapshots", tmp_path, *unsafe).status == 2
    assert snapshot(tmp_path) == before

    assert not command("snapshots", tmp_path, "--repair", "--json").json["stale_state_file"]
    assert cc.compat.latest_checkpoint(tmp_path) == str(tmp_path / "m-3")
    assert "Deleted 1 (" in command("snapshots", tmp_path, "--prune", "--keep-last", 2).out


def test_a_capture_that_is_overtaken_may_be_pruned_at_once(tmp_path, monkeypatch):
    manager, write = cc.SnapshotManager(tmp_path, keep_last=1), saving.save

    def overtaken(*args):
        monkeypatch.setattr(saving, "save", write)
        assert cc.SnapshotManager(tmp_path).capture({}) == 2
        return write(*args)

    monkeypatch.setattr(saving, "save", overtaken)
    assert (manager.capture({}), ids(manager), list(tmp_path.glob("ckpt-1*"))) == (1, [2], [])


@pytest.mark.parametrize(
    ("names", "latest"),
    [
        (["resnet50.ckpt"], ""),
        (["weights.01-0.90"], ""),
        (["best-7", "cp.ckpt"], "cp.ckpt"),
        (["m-5000", "m-100"], "m-100"),
    ],
)
def test_what_only_looks_like_a_snapshot_survives(tmp_path, names, latest):
    tensorflows_folder(tmp_path, names, f'model_checkpoint_path: "{latest}"')
    for file in tmp_path.glob(f"{names[0]}.*"):
        os.utime(file, (0, 0))
    cc.SnapshotManager(tmp_path, keep_last=1).capture({})
    assert cc.verify(tmp_path / names[0]).ok


def test_the_last_whole_snapshot_is_not_pruned_for_a_broken_one(tmp_path):
    for _ in range(2):
        cc.SnapshotManager(tmp_path).capture({"w": 1})
    (tmp_path / "ckpt-2.data-00000-of-00001").unlink()
    assert cc.SnapshotManager(tmp_path, keep_last=1).prune() == []
