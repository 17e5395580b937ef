"""Messages name the true cause, and the commands in them mend it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from tests import samples
from tests.helpers import assert_same, cut, kinds, needs_posix, snapshot

TENSORS = {f"w{i}": samples.noise("float32", (40, 40), i) for i in range(4)}
INDEX, DATA = "m.ckpt.index", "m.ckpt.data-00000-of-00001"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A name that a command has to quote."""
    monkeypatch.chdir(tmp_path)
    (folder := Path("-it's $here")).mkdir()
    return tmp_path / folder


@pytest.fixture
def bundle(folder):
    return cc.save(folder / "m.ckpt", TENSORS, "bundle", durable=False)


def split(file, suffixes):
    data = file.read_bytes()
    file.unlink()
    size = -(-len(data) // len(suffixes))
    for i, suffix in enumerate(suffixes):
        Path(f"{file}{suffix}").write_bytes(data[i * size :][:size])


def in_a_shell(line):
    if os.name != "posix":
        pytest.skip("this system has no POSIX shell")
    subprocess.run(line, shell=True, check=True)


def assert_mended(command, given, path):
    """Each command offers the same cure, and it works."""
    cures = set()
    for words in (["verify", given], ["show", given, "w3"], ["stats", given]):
        result = command(*words)
        assert result.status
        assert "download it again" not in result.out + result.err
        cures.add(re.findall("with: (.*)", result.out + result.err)[-1])
    (cure,) = cures
    in_a_shell(cure)
    assert_same(cc.load(path), TENSORS)
    assert cc.verify(path).ok


RENAMES = [
    {DATA: f"{DATA}.bin"},
    {DATA: f"{DATA} (1)"},
    {DATA: f"{DATA}?download=true"},
    {DATA: "m.ckpt (1).data-00000-of-00001"},
    {DATA: "m.ckpt-002.data-00000-of-00001"},
    {DATA: f"Copy of {DATA}"},
    {DATA: "m.ckpt"},
    {DATA: "weights"},
    {INDEX: "m.ckpt (1).index"},
    {INDEX: f"{INDEX}.txt"},
    {INDEX: "m.ckpt"},
    {INDEX: INDEX.upper()},
    {INDEX: f"{INDEX}.txt", DATA: f"{DATA}.txt"},
]


@pytest.mark.parametrize("renames", RENAMES, ids=lambda renames: "+".join(renames.values()))
@pytest.mark.parametrize("given", ["folder", "prefix", "the renamed file"])
def test_a_renamed_file_of_a_bundle_is_found(folder, bundle, command, renames, given):
    if os.name != "posix" and any("?" in new or new.isupper() for new in renames.values()):
        pytest.skip("this system has no such names")
    for old, new in renames.items():
        (folder / old).rename(folder / new)
    paths = {"folder": folder, "prefix": bundle, "the renamed file": folder / new}
    assert_mended(command, paths[given], bundle)


@pytest.mark.parametrize(
    "suffixes",
    [(".partaa", ".partab"), [f".{n}" for n in range(1, 12)], ("", ".1")],
    ids=lambda s: s[1],
)
@pytest.mark.parametrize("format", ["bundle", "v3", "safetensors"])
@pytest.mark.parametrize("by_folder", [False, True])
def test_the_parts_of_a_split_file_are_found(folder, command, suffixes, format, by_folder):
    path = cc.save(folder / "m.ckpt", TENSORS, format)
    split(folder / DATA if format == "bundle" else Path(path), suffixes)
    assert_mended(command, folder if by_folder else path, path)


def test_the_command_in_a_warning_can_be_copied_to_its_end(folder, bundle):
    (folder / DATA).rename(folder / "m.ckpt (1).data-00000-of-00001")
    with pytest.warns(cc.CheckpointWarning, match="listed but not read") as caught:
        cc.open(bundle).close()
    in_a_shell(str(caught[0].message).partition("with: ")[2])
    assert_same(cc.load(bundle), TENSORS)


def test_renamed_shards_are_found(folder, command):
    path = cc.save(folder / "m", TENSORS, shards=3)
    for shard in ("m-00001-of-00003", "m-00002-of-00003"):
        (folder / shard).rename(folder / f"{shard} (1)")
    in_a_shell(command("ls", path).err.partition("with: ")[2])
    assert_same(cc.load(path), TENSORS)


@pytest.mark.parametrize("suffixes", [("aa", "ab"), (".a", ".b"), ("_aaa.part", "_aab.part")])
def test_parts_as_split_names_them(folder, bundle, command, suffixes):
    split(folder / DATA, suffixes)
    assert_mended(command, bundle, bundle)


def test_a_file_in_a_subfolder_or_among_many_is_found(folder, bundle, command):
    for number in range(300):
        (folder / f"a{number}.log").touch()
    (folder / "below").mkdir()
    for place in (f"below/{DATA}", "m.ckpt (1).data-00000-of-00001"):
        (folder / DATA).rename(folder / place)
        assert_mended(command, bundle, bundle)


def test_a_second_download_is_found_beside_one_that_was_cut(folder, bundle, command):
    shutil.copy(folder / DATA, folder / f"{DATA} (1)")
    cut(folder / DATA, 100)
    assert_mended(command, bundle, bundle)
    assert (folder / f"{DATA}.replaced").stat().st_size == 100


@pytest.mark.parametrize("other", ["m.ckpt.safetensors", "m.ckpt.old", "m.ckpt.1"])
@pytest.mark.parametrize("state", ["foreign", "cut", "absent"])
def test_an_unrelated_checkpoint_with_a_longer_name_is_not_offered(folder, command, other, state):
    cc.save(folder / other, {name: -array for name, array in TENSORS.items()}, "safetensors")
    if state == "foreign":
        (folder / "m.ckpt").write_bytes(b"\x89HDF\r\n\x1a\n")
    elif state == "cut":
        cut(cc.save(folder / "m.ckpt", TENSORS, "safetensors"), 10_000)
    result = command("verify", folder / "m.ckpt")
    assert result.status
    assert "mv " not in result.out + result.err


def test_the_data_of_a_step_that_differs_in_one_tensor_is_not_offered(folder, command):
    frozen = {f"frozen{i}": np.ones(4) for i in range(100)}
    for step in (1, 2):
        cc.save(folder / f"ckpt-{step}", frozen | {"frozen50/head": [step]}, "bundle")
    (folder / "ckpt-1.index").unlink()
    cut(folder / "ckpt-2.data-00000-of-00001", -4)
    assert "mv " not in command("verify", folder / "ckpt-2").out


@pytest.mark.parametrize("lost", [DATA, INDEX])
def test_another_steps_file_of_the_same_size_is_not_offered(folder, bundle, command, lost):
    cc.save(folder / "other", {name: -array for name, array in TENSORS.items()}, "bundle")
    for file in folder.glob("other*"):
        file.rename(folder / f"{lost}.1") if lost.endswith(file.suffix) else file.unlink()
    (folder / lost).unlink()
    assert "mv " not in command("verify", bundle).out


def test_another_checkpoint_is_not_robbed(folder, bundle, command):
    cc.save(folder / "twin", TENSORS, "bundle")
    (folder / DATA).unlink()
    assert "mv " not in command("verify", bundle).out


@pytest.mark.parametrize(
    ("remnant", "words"),
    [
        (f"._{DATA}", "only its attributes"),
        (f"{DATA}:Zone.Identifier", "only its attributes"),
        (f".{DATA}.icloud", "iCloud"),
        (f"{DATA}.crdownload", "has not finished"),
        (f"{DATA}.gz", "gunzip"),
    ],
)
def test_what_only_stands_for_the_file_is_named(folder, bundle, command, remnant, words):
    (folder / DATA).unlink()
    (folder / remnant).write_bytes(b"\0\5\x16\7")
    assert words in command("verify", bundle).out


def test_companion_files_are_not_taken_for_a_checkpoints(folder, command):
    (folder / f"._{DATA}").write_bytes(b"\0\5\x16\7")
    assert command("verify", folder).err.endswith("holds no checkpoint\n")
    assert "macOS" in command("ls", folder / f"._{DATA}").err


@pytest.mark.parametrize("format", ["v3", "v3-stream", "bundle", "safetensors", "npz"])
def test_line_ends_that_became_crlf(folder, command, format):
    path = cc.save(folder / "m.ckpt", TENSORS, format)
    file = folder / DATA if format == "bundle" else Path(path)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert "line ends" in command("verify", path).out
    assert_mended(command, path, path)


@pytest.mark.parametrize(("old", "new"), [(rb"(?<!\r)\n", b"\r\n"), (rb"\r\n", b"\n")])
def test_line_ends_that_cannot_be_restored(folder, command, old, new):
    path = cc.save(folder / "m.ckpt", {"w": samples.noise("float32", (500_000,))}, "bundle")
    (folder / DATA).write_bytes(re.sub(old, new, (folder / DATA).read_bytes()))
    assert re.search("line ends.*again in binary mode", command("verify", path).out)


@pytest.mark.parametrize("extra", [b"\n", bytes(5000)], ids=len)
@pytest.mark.parametrize(("format", "file"), [("v3", "m.ckpt"), ("bundle", INDEX)])
def test_bytes_appended_to_a_table(folder, command, extra, format, file):
    path = cc.save(folder / "m.ckpt", TENSORS, format)
    with open(folder / file, "ab") as opened:
        opened.write(extra)
    report = cc.verify(path)
    assert kinds(report) == {"size"}
    assert report.intact == sorted(TENSORS)
    assert_mended(command, path, path)


@needs_posix("symbolic links for every user")
@pytest.mark.parametrize("link", [INDEX, DATA])
@pytest.mark.parametrize("by_folder", [False, True])
def test_a_dangling_link_is_called_that(folder, bundle, command, link, by_folder):
    (folder / link).unlink()
    (folder / link).symlink_to("../blobs/1234")
    for name in ("verify", "stats"):
        result = command(name, folder if by_folder else bundle)
        assert "dangling link: it points to ../blobs/1234" in result.out + result.err


@needs_posix("permission bits")
@pytest.mark.parametrize("mode", [0o000, 0o600])
@pytest.mark.parametrize("below", ["", "m.ckpt", "deeper/m.ckpt"])
def test_an_unreadable_folder_is_called_that(folder, bundle, command, mode, below):
    command("verify", "nowhere")  # another user may not be able to import our modules
    os.chmod(".", 0o755)
    folder.chmod(mode)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may read anything
    try:
        result = command("verify", f"./{folder.name}/{below}")
    finally:
        os.seteuid(user)
        folder.chmod(0o700)
    assert result.status == 2
    assert "unreadable" in result.err


@pytest.mark.parametrize("name", ["verify", "stats"])
def test_of_a_folder_it_is_said_which_checkpoint_was_read(folder, bundle, command, name):
    assert bundle in command(name, folder).out
    assert bundle in command(name, folder, "--json").err


def test_verify_says_that_safetensors_has_no_checksums(command):
    assert "no checksums" in command("verify", cc.save("m.safetensors", TENSORS)).out
    assert "checksums" not in command("verify", cc.save("m.npz", TENSORS)).out


@pytest.mark.parametrize(
    ("name", "format", "words"),
    [
        ("pytorch_model.bin", None, "not a PyTorch file"),
        ("model.pb", None, "not a SavedModel or a frozen graph"),
        ("model.h5", "bundle", "not a Keras"),
        ("model.safetensors", "npz", 'not "safetensors"'),
    ],
)
def test_a_target_named_like_another_programs_file(folder, name, format, words):
    with pytest.warns(cc.CheckpointWarning, match=words):
        cc.convert(TENSORS, folder / name, format, dry_run=True)


@pytest.mark.parametrize("format", ["v3", "npz"])
def test_the_checkpoints_of_two_steps_are_not_taken_for_parts(folder, command, format):
    for step in (10, 20):
        cc.save(folder / f"m.ckpt-{step}", TENSORS, format)
    for given in (folder, folder / "m.ckpt"):
        assert "cat " not in command("ls", given).err


def test_what_was_appended_is_kept(folder, command):
    cc.save(folder / "s", TENSORS, shards=2)
    joined = b"".join(file.read_bytes() for file in sorted(folder.iterdir()))
    (folder / "m").write_bytes(joined + b"\n")
    in_a_shell(command("ls", folder / "m").err.partition("with: ")[2])
    assert cc.verify(folder / "m").ok
    assert joined + b"\n" in snapshot(folder).values()


@pytest.mark.parametrize("is_of_another_set", [True, False])
def test_a_shard_that_does_not_belong_is_not_offered(folder, command, is_of_another_set):
    path = cc.save(folder / "m", TENSORS, shards=2)
    (folder / "m-00001-of-00002").unlink()
    if is_of_another_set:
        cc.save(folder / "m (1)", TENSORS, shards=2)
    else:
        shutil.copy(folder / "m-00000-of-00002", folder / "m-00001-of-00002 (1)")
    assert "mv " not in command("ls", path).err


def test_an_empty_file_is_not_taken_for_the_start_of_another_step(folder, command):
    (folder / "m").touch()
    cc.save(folder / "m-001", TENSORS)
    assert "mv " not in command("ls", folder / "m").err
