import os
import shutil

import pytest

import ckptcodec as cc
from tests.containers.test_stream import frame


def make(path, format="bundle", **options):
    """A checkpoint that knows its own name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return cc.save(path, {"name": path.name, "format": format}, format, durable=False, **options)


def opened(path, field="name"):
    return cc.load(path)[field].item().decode()


def state(folder, content):
    (folder / "checkpoint").write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture(params=["run", "lr=[0.1] *?" if os.name == "posix" else "lr=[0.1]", "実験 №1"])
def run(request, tmp_path):
    """A training folder whose state file names the earlier of two checkpoints."""
    folder = tmp_path / request.param
    for name in ("model.ckpt-9", "model.ckpt-10"):
        make(folder / name)
        (folder / f"{name}.meta").write_bytes(b"\x0a\x00")
    (folder / "events.out.tfevents.1").write_bytes(frame([b"\x09" + bytes(8)]))
    state(folder, 'model_checkpoint_path: "model.ckpt-9"\n')
    return folder


@pytest.mark.parametrize("suffix", ["", ".index", ".data-00000-of-00001", ".meta", ".*"])
def test_a_bundle_opens_by_its_prefix_or_any_of_its_files(run, suffix):
    assert opened(run / f"model.ckpt-10{suffix}") == "model.ckpt-10"


def test_a_folder_and_its_state_file_open_the_checkpoint_named(run, monkeypatch):
    assert opened(run) == opened(f"{run}/") == opened(run / "checkpoint") == "model.ckpt-9"
    monkeypatch.chdir(run)
    assert opened(".") == opened("checkpoint") == opened(b"checkpoint") == "model.ckpt-9"
    assert opened((run / "checkpoint").rename(run / "best")) == "model.ckpt-9"


@pytest.mark.parametrize(
    "content",
    [
        b'model_checkpoint_path: "model.ckpt-9"\r\nall_model_checkpoint_paths: "model.ckpt-10"\r\n',
        b'\xef\xbb\xbfmodel_checkpoint_path: "model.ckpt-9"',
        'model_checkpoint_path: "model.ckpt-9"\r\n'.encode("utf-16"),
        b"all_model_checkpoint_paths: 'model.ckpt-10' model_checkpoint_path:'model.ckpt-9' # best",
        b'model_checkpoint_path: "model.ckpt-9"\n# model_checkpoint_path: "model.ckpt-10"',
        b'model_checkpoint_path: "model.ckpt-10"\nmodel_checkpoint_path: "model.ckpt-9"',
        b'model_checkpoint_path: "\\155odel\\x2eckpt-9"\nunknown_field: 1',
        b'model_checkpoint_path: "./model.ckpt-9.index"',
        b"model_checkpoint_path: model.ckpt-9 ",
        "model_checkpoint_path: \u201cmodel.ckpt-9\u201d".encode(),
    ],
)
def test_a_state_file_is_followed_however_it_was_typed(run, content):
    state(run, content)
    assert opened(run) == "model.ckpt-9"


@pytest.mark.parametrize(
    "named",
    [
        "/home/someone/train/model.ckpt-9",
        "../saved_models/model.ckpt-9",
        "gs://bucket/model.ckpt-9",
        r"C:\\Users\\\345\274\240\\model.ckpt-9",
        r"D:\new\train\Users\x\model.ckpt-9",
        r"C:\\\325\305/model.ckpt-9",
        r"\000/model.ckpt-9",
        "x" * 5000 + "/model.ckpt-9",
    ],
    ids=lambda named: named[:30],
)
def test_a_stale_path_falls_back_on_its_base_name_and_says_so(run, named):
    state(run, f'model_checkpoint_path: "{named}"')
    with pytest.warns(cc.CheckpointWarning, match=r"not there; using .*model\.ckpt-9") as warned:
        assert opened(run) == "model.ckpt-9"
    assert warned[0].filename == __file__


def test_a_backslash_before_the_name_is_not_an_escape(tmp_path):
    make(tmp_path / "best")
    make(tmp_path / "other")
    state(tmp_path, r'model_checkpoint_path: "C:\runs\best"')
    with pytest.warns(cc.CheckpointWarning):
        assert opened(tmp_path) == "best"


def test_a_stale_path_into_a_subfolder(tmp_path):
    make(tmp_path / "ckpts" / "m")
    state(tmp_path, 'model_checkpoint_path: "/gone/ckpts/m"')
    with pytest.warns(cc.CheckpointWarning):
        assert opened(tmp_path) == "m"


def test_a_copied_folder_is_read_from_the_copy(run, tmp_path):
    state(run, f'model_checkpoint_path: "{run}/model.ckpt-9"')
    assert opened(run) == "model.ckpt-9"
    copy = shutil.copytree(run, tmp_path / "copy")
    with pytest.warns(cc.CheckpointWarning, match="another folder"), cc.open(copy) as checkpoint:
        assert checkpoint.files[0] == str(copy / "model.ckpt-9.index")
    with pytest.warns(cc.CheckpointWarning, match="another folder"):
        assert cc.compat.latest_checkpoint(copy) == f"{run}/model.ckpt-9"


def test_a_copy_that_lacks_the_latest_checkpoint_is_not_read_from_the_original(run, tmp_path):
    state(run, f'model_checkpoint_path: "{run}/model.ckpt-9"')
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "model.ckpt-9.index").unlink()
    with pytest.raises(cc.CheckpointNotFoundError, match=r"lacks model\.ckpt-9"):
        cc.load(copy)
    assert not cc.verify(copy).ok


def test_a_state_file_that_only_points_elsewhere_is_followed(run, tmp_path):
    (pointer := tmp_path / "pointer").mkdir()
    state(pointer, f'model_checkpoint_path: "{run}/model.ckpt-9"')
    assert opened(pointer) == "model.ckpt-9"


def test_a_state_file_with_a_shard_pattern(run):
    make(run / "old[1]", "v3", shards=2)
    state(run, 'model_checkpoint_path: "old[1]-?????-of-00002"')
    assert opened(run) == "old[1]"


@pytest.mark.parametrize("content", ["", "\0\0\0", 'model_checkpoint_path: "model.ckpt-11"'])
def test_a_useless_state_file_leaves_it_to_the_folder(run, content):
    state(run, content)
    with pytest.raises(cc.CheckpointNotFoundError, match=r"2 checkpoints.*ckpt-9, .*ckpt-10$"):
        cc.open(run)
    (run / "model.ckpt-9.index").unlink()
    with pytest.warns(cc.CheckpointWarning, match=r"using .*model\.ckpt-10"):
        assert opened(run) == "model.ckpt-10"


@pytest.mark.parametrize("shards", [1, 2])
def test_a_folder_with_one_checkpoint_and_some_litter(tmp_path, format, shards):
    make(tmp_path / "m", format, shards=shards)
    for file in list(tmp_path.iterdir()):
        shutil.copy(file, f"{file}.tempstate123")
        (tmp_path / f"._{file.name}").write_bytes(b"\x00\x05\x16\x07")
    (tmp_path / "search.index").write_text("another program's")
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
    assert opened(tmp_path) == "m"


def test_a_leftover_stands_for_the_finished_checkpoint(run):
    leftover = shutil.copy(run / "model.ckpt-9.index", run / "model.ckpt-10.index.tempstate7")
    with pytest.warns(cc.CheckpointWarning, match="unfinished save"):
        assert opened(leftover) == "model.ckpt-10"


@pytest.mark.parametrize("member", ["", "saved_model.pb", "variables", "variables/variables"])
def test_a_saved_model(tmp_path, member):
    make(tmp_path / "variables" / "variables")
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01")
    assert opened(tmp_path / member) == "variables"


def test_a_frozen_saved_model_has_nothing_to_open(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01")
    with pytest.raises(cc.CheckpointNotFoundError, match="frozen"):
        cc.open(tmp_path)


def test_a_prefix_called_checkpoint_beats_the_state_file(run):
    make(run / "checkpoint")
    assert (opened(run / "checkpoint"), opened(run)) == ("checkpoint", "model.ckpt-9")


def test_a_bundle_with_an_empty_prefix(tmp_path):
    make(tmp_path / "m")
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / file.name[1:])
    assert opened(tmp_path) == opened(tmp_path / ".index") == "m"
    state(tmp_path, 'model_checkpoint_path: "."')
    assert opened(tmp_path) == "m"


def test_a_prefix_that_is_also_a_folder_of_other_things(tmp_path):
    (tmp_path / "m").mkdir()
    assert opened(make(tmp_path / "m")) == "m"


def test_of_a_file_and_a_bundle_of_one_name_a_state_file_means_the_bundle(path):
    make(path, "v3")
    with pytest.warns(cc.CheckpointWarning, match="older checkpoint"):
        assert opened(make(path, "bundle"), "format") == "bundle"
    with pytest.warns(cc.CheckpointWarning, match="for the bundle"):
        assert opened(path, "format") == "v3"
    state(path.parent, f'model_checkpoint_path: "{path.name}"')
    assert opened(path.parent, "format") == "bundle"


def test_two_shard_sets_under_one_prefix_are_listed(tmp_path):
    for count in (1, 2):
        for number in range(count):
            cc.save(tmp_path / f"m-{number:05}-of-{count:05}", {})
    with pytest.raises(cc.CheckpointNotFoundError, match=r"of-00001, .*of-00002"):
        cc.open(tmp_path / "m")


def test_a_tilde_is_expanded_if_the_shell_did_not(run, monkeypatch):
    monkeypatch.setenv("HOME" if os.name == "posix" else "USERPROFILE", str(run))
    assert opened("~/model.ckpt-10") == "model.ckpt-10"
    assert cc.save("~/new", {}) == f"{run}/new"


def test_brackets_are_never_wild(tmp_path):
    make(tmp_path / "lr=0" / "m")
    for name in ("lr=[0.1]/m", "lr=[0.1]/m*", "x" * 300, "m" + ".meta" * 2000):
        with pytest.raises(cc.CheckpointNotFoundError):
            cc.open(tmp_path / name)
    assert opened(tmp_path / "lr=*" / "m.*") == "m"


def test_a_wrong_path_says_what_there_is(run):
    with pytest.raises(FileNotFoundError, match=r"no such.*that folder has .*model\.ckpt-9"):
        cc.open(run / "model.ckpt")
    with pytest.raises(FileNotFoundError, match=r"below it there are .*model\.ckpt-9"):
        cc.open(run.parent)
    with pytest.raises(FileNotFoundError, match="matches 2 checkpoints"):
        cc.open(run / "model.ckpt-*")
    (run / "model.ckpt-9.index").unlink()
    with pytest.raises(FileNotFoundError, match=r"without .*model\.ckpt-9\.index"):
        cc.open(run / "model.ckpt-9.data-00000-of-00001")
    with pytest.raises(FileNotFoundError, match="a graph"):
        cc.open(run / "model.ckpt-9.meta")


def test_a_state_file_that_names_a_placeholder(path):
    path.write_text("version https://git-lfs.example/spec/v1")
    state(path.parent, f'model_checkpoint_path: "{path.name}"')
    with pytest.raises(cc.UnknownFormatError, match="git lfs pull"):
        cc.open(path.parent)
