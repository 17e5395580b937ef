"""What holds for every format: ours, and two that are only a class and a row of the registry."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.formats import registry
from ckptcodec.storage.source import MemorySource
from tests.formats import read_only, toy
from tests.helpers import assert_same, cut, flip, snapshot

TOYS = ("toy", "pair")
#: How to make a file of each format that we only read.
SAVERS = {name: partial(toy.save, format=name) for name in TOYS}
SAVERS |= {"keras": read_only.save_keras, "frozen-graph": read_only.save_frozen_graph}
TENSORS = {
    "a/large": np.arange(200_000, dtype=np.float32),
    "b": np.float32([1.5, -2]),
    "c/empty": np.float32([]),
    "d/large": -np.arange(200_000, dtype=np.float32),
}


@pytest.fixture(autouse=True)
def with_the_toys(monkeypatch):
    rows = (registry.Row("tests.formats.toy:TOY"), registry.Row("tests.formats.toy:PAIR"))
    monkeypatch.setattr(registry, "ROWS", (*registry.ROWS, *rows))


@pytest.fixture(params=[*(format.name for format in registry.formats()), *TOYS])
def format(request, with_the_toys):
    return next(format for format in registry.formats() if format.name == request.param)


def save(path, format, tensors=TENSORS):
    path.parent.mkdir(exist_ok=True)
    if format.writer is None:
        return SAVERS[format.name](path, tensors)
    return cc.save(path, tensors, format.name, durable=False)


@pytest.fixture
def saved(tmp_path, format):
    return save(tmp_path / "run" / "m", format)


def files_of(path):
    with cc.open(path) as checkpoint:
        return checkpoint.files


def test_it_detects_its_own_files_and_no_others(saved, format):
    source = MemorySource("", Path(files_of(saved)[0]).read_bytes())
    assert [each for each in registry.formats() if each.detect(source)] == [format]


@pytest.mark.parametrize("content", [b"", b"\0", bytes(100), b"\xff" * 100, b"plain text\n" * 9])
def test_it_claims_no_strangers(format, content):
    source = MemorySource("", content)
    assert not format.detect(source)
    assert not format.guess(source)


def test_it_lists_and_reads(saved, format):
    with cc.open(saved) as checkpoint:
        assert checkpoint.format == format.name
        assert checkpoint.info("b") == cc.TensorInfo("b", "float32", (2,), 8, ((slice(0, 2),),))
        assert_same(checkpoint, TENSORS)
        for copy in (True, False):
            assert_same(
                checkpoint.read("a/large", np.s_[9::-3], copy=copy), np.float32([9, 6, 3, 0])
            )
        assert_same(pickle.loads(pickle.dumps(checkpoint)), TENSORS)
    assert_same(cc.load(saved), TENSORS)


def test_every_spelling_of_its_path_opens_it(saved, tmp_path):
    folder, files = tmp_path / "run", files_of(saved)
    archives = [shutil.make_archive(tmp_path / "a", kind, folder) for kind in ("zip", "tar")]
    spellings = [*files, folder, folder / "m*", f"file://{saved}", os.fsencode(saved)]
    spellings += [f"zip://m::{archives[0]}", f"tar://::{archives[1]}"]
    for spelling in spellings:
        assert_same(cc.load(spelling, "b"), {"b": TENSORS["b"]})


def test_a_state_file_can_name_it(saved, format, tmp_path):
    save(tmp_path / "run" / "other", format, {})
    with pytest.raises(cc.CheckpointNotFoundError, match="2 checkpoints"):
        cc.open(tmp_path / "run")
    (tmp_path / "run" / "checkpoint").write_text('model_checkpoint_path: "m"')
    assert_same(cc.load(tmp_path / "run"), TENSORS)


def test_it_opens_on_a_web_server(saved, web):
    assert_same(cc.load(f"{web.url}/run/m"), TENSORS)


def test_every_tool_takes_it(saved, format, tmp_path):
    doubled = {name: 2 * array for name, array in TENSORS.items()}
    assert cc.verify(saved).intact == list(TENSORS)
    assert cc.stats(saved)["b"].min == -2
    assert cc.diff(saved, doubled).summary.value_changed == 3
    assert_same(cc.load(cc.convert(saved, tmp_path / "converted").path), TENSORS)
    assert_same(cc.load(cc.salvage(saved, tmp_path / "salvaged").path), TENSORS)
    assert cc.load(cc.average([saved, doubled], tmp_path / "mean"))["b"].tolist() == [2.25, -3]
    assert cc.tune(saved, [1], [4096], max_bytes=1000).options["threads"] == 1
    assert cc.compat.load_variable(saved, "b")[0] == 1.5
    assert b"b (DT_FLOAT) [2]\n" in cc.compat.load_checkpoint(saved).debug_string()
    manager = cc.SnapshotManager(tmp_path / "snapshots")
    assert_same(manager.restore(manager.capture(saved)), TENSORS)


def test_workers_take_it(saved, tmp_path):
    class Pickling(ThreadPoolExecutor):
        def submit(self, *call):
            return super().submit(*pickle.loads(pickle.dumps(call)))

    with Pickling(2) as executor:
        assert cc.verify(saved, executor=executor).ok
        assert cc.stats(saved, executor=executor) == cc.stats(saved)
        report = cc.convert(saved, tmp_path / "out", "bundle", shards=2, executor=executor)
    assert_same(cc.load(report.path), TENSORS)


def test_the_commands_take_it(saved, format, command):
    assert command("ls", saved, "--json").json["format"] == format.name
    assert command("show", saved, "b", "--json").json["values"] == [1.5, -2]
    assert command("records", saved).status == (0 if format.is_tf_format else 2)


def test_a_flipped_bit_loses_only_its_tensor(saved, format, tmp_path):
    file = files_of(saved)[-1]
    flip(file, Path(file).read_bytes().index(TENSORS["d/large"][100_000:][:4].tobytes()))
    if not format.has_checksums:
        assert cc.verify(saved).ok
        return
    assert cc.verify(saved).lost == ["d/large"]
    assert np.count_nonzero(cc.load(saved, verify=False)["d/large"] != TENSORS["d/large"]) == 1
    before = snapshot(tmp_path)
    with pytest.raises(cc.CorruptCheckpointError, match="d/large"):
        cc.convert(saved, tmp_path / "out")
    assert snapshot(tmp_path) == before
    assert list(cc.load(cc.salvage(saved, tmp_path / "out").path)) == ["a/large", "b", "c/empty"]


@pytest.mark.filterwarnings("ignore:some tensors can be listed")
def test_a_cut_is_called_that(saved):
    cut(files_of(saved)[-1], 1_000_000)
    with pytest.raises(cc.CorruptCheckpointError, match="truncated"):
        cc.load(saved)
    assert "truncated" in {problem.kind for problem in cc.verify(saved).problems}


def test_it_is_written_the_same_each_time_or_refused_as_a_target(format, tmp_path):
    if format.writer is None:
        with pytest.raises(ValueError, match="cannot write"):
            cc.save(tmp_path / "m", TENSORS, format.name)
        return
    first = [Path(file).read_bytes() for file in files_of(save(tmp_path / "m", format))]
    again = save(tmp_path / "m", format, dict(reversed(TENSORS.items())))
    assert [Path(file).read_bytes() for file in files_of(again)] == first


def test_the_suffix_of_a_read_only_format_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="cannot write format 'toy'"):
        cc.convert(TENSORS, tmp_path / "m.toy")


def test_a_file_of_a_read_only_format_is_not_written_over(tmp_path):
    toy.save(tmp_path / "m", TENSORS, "pair")
    with pytest.raises(ValueError, match="a file of the pair"):
        cc.save(tmp_path / "m.values", TENSORS)
    cc.convert(tmp_path / "m", tmp_path / "m", "bundle")
    assert_same(cc.load(tmp_path / "m.list"), TENSORS)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(
        registry, "ROWS", (registry.Row("tests.formats.toy:NEEDS_AN_EXTRA", "toys"),)
    )
    with pytest.raises(cc.UnsupportedError, match=r"ckptcodec\[toys\]"):
        cc.open(toy.save(tmp_path / "m", TENSORS, "toy"))
