"""Every function and command that writes goes through one guard."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from tests.containers.test_stream import frame
from tests.formats.read_only import save_frozen_graph
from tests.helpers import GOLDEN, cut, flip, snapshot

pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")
EXAMPLE = b"\x0a\x0c\x0a\x0a\x0a\x01x\x12\x05\x1a\x03\x0a\x01\x07"  # a tf.train.Example
W = {"w": np.float32([1, 2])}


def with_a_writer(path, **options):
    with cc.Writer(path, **options) as writer:
        writer.add("w", 1)


WRITES = {
    "save": lambda path, **options: cc.save(path, W, **options),
    "Writer": with_a_writer,
    "convert": lambda path, **options: cc.convert(W, path, **options),
    "merge": lambda path, **options: cc.merge([W], path, **options),
    "average": lambda path, **options: cc.average([W, W], path, **options),
    "salvage": lambda path, **options: cc.salvage(GOLDEN / "v3-sharded", path, **options),
    "write_records": lambda path, **options: cc.write_records(
        path, cc.iter_records(GOLDEN / "v3-sharded"), **options
    ),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


def zipped(path, **members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


OTHER_KINDS = {
    "a zip archive": lambda path: zipped(path, notes="mine"),
    "a frozen graph": lambda path: save_frozen_graph(path, {"other": np.ones(2)}),
    "a Keras or HDF5 file": lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99)),
    "JSON text": lambda path: path.write_text('{"mine": 1}'),
    "a kind that we do not know": lambda path: path.write_bytes(frame([EXAMPLE] * 2)),
}


@each_write
@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_another_kind_of_file_is_named_and_replaced_only_with_permission(path, write, kind):
    OTHER_KINDS[kind](path)
    before = snapshot(path.parent)
    with pytest.raises(ValueError, match=f"{kind}.*--force"):
        write(path)
    assert snapshot(path.parent) == before
    write(path, overwrite=True)
    assert cc.open(path).format == "v3"


@each_write
@pytest.mark.parametrize("size", [0, 30, -1, None])
def test_a_checkpoint_is_replaced_though_it_is_damaged_or_empty(path, write, size):
    cc.save(path, {"old": np.ones(50)})
    if size is not None:
        cut(path, size)
    with pytest.raises(ValueError, match="exists already"):
        write(path, overwrite=False)
    write(path)
    assert "old" not in cc.load(path)


def test_an_index_is_ours_if_it_has_data_files_and_else_by_its_content(path):
    index = path.with_name(f"{path.name}.index")
    index.write_text("another program's index")
    with pytest.raises(ValueError, match="do not know"):
        cc.save(path, W, "bundle")
    cc.save(path, W, "bundle", overwrite=True)
    index.write_text("damaged beyond recognition")
    assert cc.save(path, {"new": 1}) == str(path)
    assert list(cc.load(index)) == ["new"]


def test_a_writer_does_not_replace_what_came_while_it_was_open(path):
    writer = cc.Writer(path)
    path.write_text("mine")
    with pytest.raises(ValueError, match="do not know"):
        writer.close()
    assert path.read_text() == "mine"


LOSSES = {
    "filter": lambda p, **o: cc.convert(p, p, include="w", **o),
    "strip": lambda p, **o: cc.convert(p, p, strip_optimizer=True, **o),
    "cast": lambda p, **o: cc.convert(p, p, cast="float16", **o),
    "ema": lambda p, **o: cc.convert(p, p, ema=True, **o),
    "value": lambda p, **o: cc.convert(p, p, rules=[{"from": "w", "value": 0}], **o),
    "resize": lambda p, **o: cc.convert(
        p, p, rules=[{"from": "w{x}", "resize": {"axis": 0, "size": 1}}], **o
    ),
    "fewer shards": lambda p, **o: cc.convert(p, p, include="w", shards=2, **o),
    "merge": lambda p, **o: cc.merge([p, {"w": np.float32([7, 7])}], p, "last", **o),
    "average": lambda p, **o: cc.average([p, {n: a + 1 for n, a in cc.load(p).items()}], p, **o),
}


@pytest.mark.parametrize("job", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("format", ["v3", "bundle"])
def test_losing_a_part_of_the_source_takes_permission(path, job, format):
    cc.save(path, W | {"w/Adam": W["w"] * 2, "w/ExponentialMovingAverage": W["w"] * 3}, format)
    before = snapshot(path.parent)
    with pytest.raises(ValueError, match="also the source"):
        job(path)
    assert snapshot(path.parent) == before
    job(path, overwrite=True)
    assert snapshot(path.parent) != before


def test_what_loses_nothing_is_done_in_place(path):
    cc.save(path, W)
    cc.convert(path, path, rename={"w": "v"}, cast="float32")
    cc.merge([path, {"more": 1}], path)
    assert list(cc.load(path)) == ["more", "v"]


def test_a_source_that_we_cannot_write_is_never_its_own_target(tmp_path):
    inner = cc.save(tmp_path / "w.safetensors", W)
    with open(inner, "rb") as file:
        zipped(archive := tmp_path / "m.zip", **{"w.safetensors": file.read(), "vocab.txt": "a"})
    with pytest.raises(ValueError, match="zip archive, which we cannot write"):
        cc.convert(archive, archive, overwrite=True)
    assert zipfile.is_zipfile(archive)


@pytest.fixture(params=["with an index", "without"])
def shards(tmp_path, request):
    where = {name: f"m-0000{i}-of-00002.safetensors" for i, name in enumerate("ab", 1)}
    for name, file in where.items():
        cc.save(tmp_path / file, {name: 1.0})
    if request.param == "with an index":
        (tmp_path / "m.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    return [tmp_path / file for file in where.values()]


def test_no_permission_lets_a_write_break_a_set_of_shards(shards, tmp_path):
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="another shard has 'b' too"):
        cc.convert(tmp_path, shards[0], overwrite=True)
    with pytest.raises(ValueError, match='others are in format "safetensors"'):
        cc.save(shards[0], {"a": 2.0}, "v3", overwrite=True)
    for index in tmp_path.glob("*.json"):
        with pytest.raises(ValueError, match="the set needs 'a'"):
            cc.save(shards[0], {"c": 1.0}, overwrite=True)
        with pytest.raises(ValueError, match="the index of"):
            cc.save(index, cc.load(index), overwrite=True)
    assert snapshot(tmp_path) == before


def test_one_shard_can_be_loaded_edited_and_saved(shards, tmp_path):
    cc.save(shards[0], {name: array + 1 for name, array in cc.load(shards[0]).items()})
    assert cc.load(tmp_path) == {"a": 2.0, "b": 1.0}


def test_a_v3_shard_keeps_the_slices_that_the_others_need(path):
    with cc.Writer(path, shards=2) as writer:
        for first in (0, 2):
            writer.add_slice("w", np.ones(2), (4,), (first,))
        writer.add("a", np.ones(9))
        writer.add("b", np.ones(9))
    with pytest.raises(ValueError, match="the set needs 'w'"):
        cc.save(f"{path}-00000-of-00002", {"c": 1}, overwrite=True)
    assert cc.verify(path).ok


REPORTS = [("stats", "--html"), ("ls", "--trace")]


@pytest.mark.parametrize(("verb", "flag"), REPORTS)
def test_a_report_replaces_its_own_kind_and_others_only_by_force(path, command, verb, flag):
    cc.save(path, W)
    report = path.with_name("report")
    for _ in range(2):
        assert command(verb, path, flag, report).status == 0
    for mine in ("<!doctype html><p>mine", '{"traceEvents": [], "otherData": {}}'):
        report.write_text(mine)
        refused = command(verb, path, flag, report)
        assert refused.status == 2
        assert "--force" in refused.err
        assert report.read_text() == mine
    assert command(verb, path, flag, report, "--force").status == 0
    assert report.read_text() != mine


@pytest.mark.parametrize(("verb", "flag"), REPORTS)
@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_a_report_never_replaces_a_checkpoints_file(path, command, verb, flag, suffix):
    cc.save(path, W, "bundle")
    assert command(verb, path, flag, f"{path}{suffix}", "--force").status == 2
    assert cc.verify(path).ok


def test_a_profile_guards_its_trace_too(path):
    path.write_text("mine")
    with cc.profile() as found:
        pass
    with pytest.raises(ValueError, match="not a trace"):
        found.write_trace(path)
    found.write_trace(path, overwrite=True)
    found.write_trace(path)
    assert json.loads(path.read_text())["traceEvents"] == []


def test_a_state_file_replaces_no_other_file_of_its_name(path):
    path.with_name("checkpoint").write_bytes(b"\x80\x02a pickle")
    with pytest.raises(ValueError, match="Python pickle"):
        cc.convert(W, path, state_file=True, overwrite=True)
    assert not path.exists()


def test_a_flipped_bit_does_not_make_a_checkpoint_foreign(path):
    cc.save(path, W)
    for offset in range(0, path.stat().st_size, 7):
        flip(path, offset)
        cc.save(path, W, durable=False)
        assert cc.verify(path).ok


@pytest.mark.parametrize("name", ["m.npz", "m.safetensors"])
@pytest.mark.parametrize("zeroed", [16, None])
def test_our_own_file_is_replaced_though_its_start_is_lost(tmp_path, name, zeroed):
    content = bytearray(Path(cc.save(tmp_path / name, {"w": np.arange(9.0)})).read_bytes())
    content[:zeroed] = bytes(len(content[:zeroed]))
    (tmp_path / name).write_bytes(content)
    assert list(cc.load(cc.save(tmp_path / name, {"v": 1}))) == ["v"]


def test_an_npz_with_other_members_is_read_but_not_replaced(tmp_path):
    path = cc.save(tmp_path / "m.npz", {"w": 1.0})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("README", "notes")
    with pytest.warns(cc.CheckpointWarning, match="'README', which is no array"):
        assert cc.verify(path).ok
    with pytest.raises(ValueError, match="with other files in it"):
        cc.save(path, {"w": 2.0})


def test_a_set_that_the_state_file_names_keeps_its_number_of_shards(path):
    pattern = cc.convert({"a": 1.0, "b": 2.0}, path, shards=2, state_file=True).path
    assert cc.save(path, cc.load(path)) == pattern == cc.compat.latest_checkpoint(path.parent)
