import shutil
import zipfile

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.runs import series
from ckptcodec.runs.scan import find_run
from ckptcodec.storage.paths import resolve
from ckptcodec.variables.keys import VALUE
from tests.formats import read_only
from tests.helpers import cut, flip


def save_all(folder, names, format=None, **options):
    for value, name in enumerate(names):
        tensors = {"w": np.full(3, float(value)), "global_step": value}
        cc.save(folder / name, tensors, format, durable=False, **options)


def steps(folder):
    return [(save.name, save.step) for save in find_run(resolve(folder)).saves]


@pytest.mark.parametrize(
    "wanted",
    [
        {"model.ckpt-9": 9, "model.ckpt-10": 10, "model.ckpt-100": 100},
        {"bert_L-12.ckpt-5": 5, "bert_L-12.ckpt-40": 40},
        {"cp-0005.ckpt": 5, "cp-0010.ckpt": 10},
        {"epoch=3-step=900.ckpt": 900, "epoch=4-step=1200.ckpt": 1200},
        {"weights.02-0.91.npz": 2, "weights.10-0.15.npz": 10},
        {"loss0.9-e2.safetensors": 2, "loss0.1-e11.safetensors": 11},
        {"w.09-0.51.ckpt": 9, "w.10--0.20.ckpt": 10, "w.11-inf.ckpt": 11, "w.12-nan.ckpt": 12},
        {"e1-step100": 100, "e1-step200": 200, "e2-step100": 100, "e2-step200": 200},
        {"acc71_epoch1": 1, "acc90_epoch2": 2, "acc85_epoch3": 3},
        {"acc71-ep9": 9, "acc68-ep10": 10},
        {"acc80_epoch2": 2, "acc70_epoch3": 3, "acc75_epoch3": 3},
        {"best_acc-900": 900, "best_acc-2000": 2000},
        {"m_100_lr1e-5": 100, "m_200_lr1e-4": 200},
        {"m_1000_ep1": 1, "m_2000_ep1": 1, "m_3000_ep2": 2},
        {"stage1_epoch10": 10, "stage1_epoch20": 20, "stage2_epoch5": 5},
        {"w.03-0.51.ckpt": 3},
        {"2": 2, "10": 10},
        {"model.ckpt-7": 7},
    ],
    ids=lambda wanted: next(iter(wanted)),
)
def test_the_step_is_read_from_the_name(tmp_path, wanted):
    save_all(tmp_path, wanted)
    assert steps(tmp_path) == list(wanted.items())


@pytest.mark.parametrize("suffix", [".h5", ".weights.h5", ".hdf5"])
def test_the_5_of_hdf5_is_no_step(suffix):
    assert series.all_among([f"w-0.912{suffix}"]) == []
    assert list(series.all_among([f"w.03-0.912{suffix}"])[0].steps.values()) == [3]


def test_a_snapshot_has_the_step_that_it_was_captured_with(tmp_path):
    manager = cc.SnapshotManager(tmp_path)
    for step in (500, 20):
        manager.capture({"w": 1.0}, step)
    assert steps(tmp_path) == [("ckpt-1", 500), ("ckpt-2", 20)]
    assert [each.status for each in manager] == ["abandoned", "alive"]


def test_the_state_file_says_which_series_is_the_run(tmp_path):
    save_all(tmp_path, ["best-1", "best-2", "best-3", "ckpt-8", "ckpt-9", "final"], "bundle")
    assert steps(tmp_path)[-1] == ("best-3", 3)
    lines = (f'all_model_checkpoint_paths: "/gone/ckpt-{step}"\n' for step in (8, 9))
    (tmp_path / "checkpoint").write_text("".join(lines))
    with pytest.warns(cc.CheckpointWarning, match="left out: best-1, best-2, best-3, final"):
        assert cc.history(tmp_path).steps == [8, 9]


def test_each_save_may_have_a_folder(tmp_path):
    for step in (500, 1000):
        (tmp_path / f"checkpoint-{step}").mkdir()
        cc.save(tmp_path / f"checkpoint-{step}" / "model.safetensors", {"w": np.ones(2) * step})
    assert cc.history(tmp_path).steps == [500, 1000]
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path)
    assert cc.history(archive).steps == [500, 1000]
    save_all(tmp_path, ["final.ckpt"])
    assert steps(tmp_path) == [("checkpoint-500", 500), ("checkpoint-1000", 1000)]


@pytest.mark.parametrize(("latest", "said"), [("m-9", "m-10 is newer"), ("m-7", "not here")])
def test_a_state_file_that_names_another_is_warned_of(tmp_path, command, latest, said):
    save_all(tmp_path, ["m-9", "m-10"])
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{latest}"')
    assert said in command("verify", tmp_path, "--all").err
    assert said in command("average", tmp_path, tmp_path / "mean", "--last", 2).err


def test_a_run_may_be_in_an_archive_or_on_a_web_server(tmp_path, web):
    manager = cc.SnapshotManager(tmp_path / "run")
    for value in (1.0, 2.0):
        manager.capture({"w": value})
    archive = shutil.make_archive(tmp_path / "all", "gztar", tmp_path, "run")
    for place in (archive, f"{web.url}/run/"):
        assert cc.history(place).tensors["w"].distances == [None, 1]


@pytest.mark.parametrize(
    ("names", "given", "message"),
    [
        ([], "", "holds no checkpoint"),
        (["a", "b"], "", "has a step"),
        (["v2-0.912.npz", "v2-0.85.npz"], "", "has a step"),
        (["m-1"], "m-1", "no folder"),
    ],
)
def test_what_is_no_run(tmp_path, names, given, message):
    save_all(tmp_path, names)
    with pytest.raises(cc.CheckpointNotFoundError, match=message):
        cc.history(tmp_path / given)


DAMAGE = {
    "a flipped bit": ("bundle", 1, lambda folder: flip(folder / "m-10.data-00000-of-00001", 9)),
    "cut data": ("bundle", 1, lambda folder: cut(folder / "m-10.data-00000-of-00001", 9)),
    "no data": ("bundle", 1, lambda folder: (folder / "m-10.data-00000-of-00001").unlink()),
    "no index": ("bundle", 1, lambda folder: (folder / "m-10.index").unlink()),
    "an empty index": ("bundle", 1, lambda folder: cut(folder / "m-10.index", 0)),
    "an empty file": ("v3", 1, lambda folder: cut(folder / "m-10", 0)),
    "a web page": ("v3", 1, lambda folder: (folder / "m-10").write_text("<html>")),
    "a lost shard": ("v3", 2, lambda folder: (folder / "m-10-00000-of-00002").unlink()),
}


@pytest.mark.parametrize(("format", "shards", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_is_found_and_reported(tmp_path, command, format, shards, damage):
    save_all(tmp_path, ["m-8", "m-9", "m-10"], format, shards=shards)
    (tmp_path / "m-7.meta").write_text("a graph whose checkpoint was deleted")
    damage(tmp_path)
    status, out, _ = command("verify", tmp_path, "--all")
    assert status == 1
    assert "3 checkpoints, 1 damaged" in out
    assert "0 tensors intact, 0 lost" not in out
    assert f"The newest sound one is {tmp_path / 'm-9'}" in out

    cc.save(tmp_path / "m-11", {"w": np.full(3, 5.0)}, format)
    found = cc.history(tmp_path)
    assert found.steps == [8, 9, 11]
    assert ["m-10" in path for path in found.damaged] == [True]
    assert found.tensors["w"].distances[2] == pytest.approx(4 * 3**0.5)


def test_verify_checks_the_others_too(tmp_path, command):
    save_all(tmp_path, ["m-9", "m-10", "final"])
    found = command("verify", tmp_path, "--all", "--json").json
    assert found["newest_sound"] == str(tmp_path / "m-10")
    assert [(each["step"], each["ok"]) for each in found["checkpoints"]] == [
        (9, True),
        (10, True),
        (None, True),
    ]
    for name in ("m-9", "m-10"):
        flip(tmp_path / name, 20)
    assert f"sound one is {tmp_path / 'final'}" in command("verify", tmp_path, "--all").out
    flip(tmp_path / "final", 20)
    assert "None is sound" in command("verify", tmp_path, "--all").out


def test_the_last_are_averaged_by_step(tmp_path, command):
    save_all(tmp_path, ["m-8", "m-9", "m-10", "m-100"], "bundle")
    found = command("average", tmp_path, tmp_path / "mean", "--last", 3, "--json").json
    assert found["sources"] == [str(tmp_path / name) for name in ("m-9", "m-10", "m-100")]
    mean = cc.load(found["path"])
    assert mean["w"].tolist() == [2, 2, 2]
    assert mean["global_step"] == 3

    status, _, err = command("average", tmp_path, tmp_path / "other", "--last", 5)
    assert status == 2
    assert "only 4 checkpoints" in err
    assert "--force" in command("average", tmp_path, tmp_path / "mean", "--last", 2).err


def test_snapshots_shows_the_step_in_a_name(tmp_path, command):
    save_all(tmp_path, ["model.ckpt-1700"], "bundle")
    assert command("snapshots", tmp_path, "--json").json["snapshots"][0]["step"] == 1700
    row = command("snapshots", tmp_path).out.splitlines()[1]
    assert row.split()[:3] == ["1700", "model.ckpt-1700", "1700"]


@pytest.mark.parametrize(
    "names",
    [
        ["model_dim_64.npz", "model_dim_128.npz"],
        ["ensemble-1.npz", "ensemble-2.npz"],
        ["seed-1", "seed-2"],
        ["fold1_epoch3", "fold2_epoch4"],
        [f"drop0.{rate}_epoch{epoch}" for rate, epoch in ((1, 10), (1, 20), (5, 25), (5, 30))],
    ],
    ids=lambda names: names[0],
)
def test_numbers_that_may_be_no_steps_are_not_pruned(tmp_path, command, names):
    save_all(tmp_path, names)
    result = command("snapshots", tmp_path, "--prune", "--keep-last", 1)
    assert result.status == 2
    assert "--steps" in result.err
    assert all((tmp_path / name).exists() for name in names)


def test_a_pattern_picks_one_fold(tmp_path, command):
    save_all(tmp_path, [f"fold{fold}_epoch{epoch}" for fold in (1, 2) for epoch in (1, 2)])
    command("snapshots", tmp_path, "--prune", "--keep-last", 1, "--steps", "fold1_epoch{step}")
    assert not (tmp_path / "fold1_epoch1").exists()
    assert len(list(tmp_path.glob("fold*"))) == 3


def test_a_second_savers_lone_best_does_not_displace_the_run(tmp_path):
    save_all(tmp_path, ["m-10", "m-20", "m-30", "best-20"])
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "best-20"')
    run = find_run(resolve(tmp_path))
    assert [save.step for save in run.saves] == [10, 20, 30]
    assert "best-20" in run.doubt


def test_a_final_save_without_a_number_is_the_one_to_resume_from(tmp_path, command):
    save_all(tmp_path, ["m-10", "m-20", "final"])
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "final"')
    assert "needs no repair" in command("snapshots", tmp_path, "--repair").out
    assert command("average", tmp_path, tmp_path / "mean.npz", "--last", 2).status == 0
    assert cc.load(tmp_path / "mean.npz")["w"][0] == 0.5


def test_a_rollback_shows_in_the_stored_steps_though_the_saves_count_on(tmp_path):
    for number, step in enumerate([100, 200, 300, 400, 250, 350], 1):
        counters = {f"save_counter{VALUE}": number, f"step{VALUE}": step}
        cc.save(tmp_path / f"ckpt-{number}", counters, "bundle", durable=False)
    assert [save.step for save in find_run(resolve(tmp_path)).alive] == [100, 200, 250, 350]


def test_shards_of_safetensors_without_an_index_are_no_run(tmp_path, command):
    for number in (1, 2):
        cc.save(tmp_path / f"model-0000{number}-of-00002.safetensors", {f"w{number}": 1.0})
    assert "1 checkpoint, 0 damaged" in command("verify", tmp_path, "--all").out


def test_a_copy_of_kerass_archives_is_ordered_by_the_dates_in_them(tmp_path):
    read_only.save_keras(weights := tmp_path / "weights", {"vars/0": [1.0]})
    for epoch, minute in {1: 1, 2: 8, 3: 3, 4: 4}.items():
        with zipfile.ZipFile(tmp_path / f"epoch{epoch}.keras", "w") as archive:
            date = f"2025-01-01@10:0{minute}:00"
            archive.writestr("metadata.json", f'{{"keras_version": "3", "date_saved": "{date}"}}')
            archive.write(weights, "model.weights.h5")
    assert [save.step for save in find_run(resolve(tmp_path)).alive] == [1, 2]


def test_kerass_shards_without_their_index_are_incomplete_and_no_run(tmp_path, command):
    read_only.save_keras(tmp_path / "model_00000.weights.h5", {"vars/0": [1.0]})
    for number in (1, 2):
        shard = tmp_path / f"model_0000{number}.weights.h5"
        read_only.save_keras(shard, {f"layers/dense_{number}/vars/0": [1.0]})
    assert "3 checkpoints, 3 damaged" in command("verify", tmp_path, "--all").out
    command("snapshots", tmp_path, "--prune", "--keep-last", 1)
    assert len(list(tmp_path.glob("*.h5"))) == 3
