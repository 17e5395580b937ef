"""What the store contract does not cover of SFTP."""

import os
from pathlib import Path

import pytest

import ckptcodec as cc
from tests.helpers import assert_same
from tests.samples import noise


def test_a_bundle_is_saved_replaced_and_read_through_links(sftp):
    tensors = {"w": noise("float32", (300, 1000)), "b": noise("int8", (3,))}
    for saved in ({"old": 1}, tensors):
        cc.save(f"{sftp.url}/a#b", saved, "bundle")
    names = os.listdir(sftp.folder)
    assert len(names) == 2
    (sftp.folder / "links").mkdir()
    for name in names:
        (sftp.folder / "links" / name).symlink_to(os.path.join("..", name))
    assert_same(cc.load(f"{sftp.url}/links"), tensors)


def test_a_wrong_password_is_called_that_and_is_not_shown(sftp):
    with pytest.raises(PermissionError, match="refuses the login") as caught:
        cc.load(sftp.url.replace("hunter2", "hunter3") + "/m")
    assert "hunter" not in str(caught.value)
    assert len(sftp.connections) == 1


@pytest.mark.parametrize("kind", ["ssh-ed25519", "ecdsa-sha2-nistp256"])
def test_a_server_whose_key_has_changed_is_not_logged_in_to(sftp, tmp_path, kind):
    import asyncssh

    other = asyncssh.generate_private_key(kind).export_public_key().decode()
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh" / "known_hosts").write_text(f"[127.0.0.1]:{sftp.port} {other}")
    with pytest.raises(PermissionError, match="known_hosts"):
        cc.load(f"{sftp.url}/m")


def test_a_password_is_percent_decoded(sftp):
    cc.save(sftp.folder / "m", {"w": 1.0})
    assert list(cc.load(sftp.url.replace("hunter2", "hunter%32") + "/m")) == ["w"]


def test_a_replaced_file_keeps_its_permissions(sftp):
    cc.save(file := sftp.folder / "m", {"w": 1.0})
    file.chmod(0o600)
    cc.save(f"{sftp.url}/m", {"w": 2.0})
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "misuse",
    [lambda url: cc.load(Path(url)), lambda url: cc.convert({"w": 1}, "m", url)],
    ids=["as a Path", "as the format"],
)
def test_a_misplaced_url_is_not_repeated_with_its_secrets(misuse):
    with pytest.raises(cc.CheckpointError) as caught:
        misuse("sftp://me:hunter2@127.0.0.1/m?token=hunter3")
    assert "hunter" not in str(caught.value)
