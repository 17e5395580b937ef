import os
import shutil
import zipfile

import pytest

import ckptcodec as cc
from tests.helpers import assert_same, cut
from tests.tools.test_verify import large


@pytest.fixture(params=["stored.zip", "zip", "tar", "gztar"])
def archive(request, tmp_path, format):
    (folder := tmp_path / "all" / "model").mkdir(parents=True)
    cc.save(folder / "m.ckpt", large(), format)
    if request.param != "stored.zip":
        return shutil.make_archive(tmp_path / "a", request.param, folder.parent)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as stored:
        for file in folder.iterdir():
            stored.write(file, f"model/{file.name}")
    return stored.filename


def inside(archive, member):
    return f"{'zip' if archive.endswith('zip') else 'tar'}://{member}::{archive}"


@pytest.mark.parametrize("member", ["model/m.ckpt", "model", "model/m*"])
def test_reading_inside_an_archive(archive, member):
    with cc.open(inside(archive, member)) as checkpoint:
        assert_same(checkpoint, large())
        assert_same(cc.load(checkpoint.files[0]), large())


def test_inside_one_on_a_server(archive, web):
    url = f"{web.url}/{os.path.basename(archive)}"
    assert cc.verify(inside(url, "model")).intact == list("abcd")


def test_a_wrong_member_and_a_cut_archive(archive):
    with pytest.raises(FileNotFoundError, match=r"below it.*model/m\.ckpt"):
        cc.open(inside(archive, ""))
    cut(archive, 2000)
    with pytest.raises(cc.CheckpointError):
        cc.load(inside(archive, "model"))
