"""Checkpoints that other people published, against the digests that TensorFlow gives them."""

import hashlib

import pytest

import ckptcodec as cc
from ckptcodec.formats.v3 import data
from tests.helpers import corpus, expected

pytestmark = pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")


def described(checkpoint, name):
    array = checkpoint[name]
    if array.dtype == object:
        content = b"".join(len(value).to_bytes(8, "little") + value for value in array.flat)
    else:
        content = array.tobytes()
    digest = hashlib.sha256(content).hexdigest()
    return {"dtype": checkpoint.info(name).dtype, "shape": list(array.shape), "sha256": digest}


@pytest.mark.parametrize("folder", corpus())
def test_it_reads_on_the_fast_path_by_its_folder_and_by_each_file(folder, monkeypatch):
    monkeypatch.delattr(data, "parsed_decoder")
    wanted = expected(folder)
    members = [
        p for p in folder.rglob("*") if p.name != "expected.json" and "assets" not in p.parts
    ]
    for path in [folder, folder / wanted["open"], *members]:
        with cc.open(path) as checkpoint:
            assert checkpoint.format == wanted["format"]
            assert {name: described(checkpoint, name) for name in checkpoint} == wanted["tensors"]


@pytest.mark.parametrize("folder", corpus())
def test_the_command_lists_it(folder, command):
    names = sorted(expected(folder)["tensors"])
    assert [tensor["name"] for tensor in command(folder, "--json").json["tensors"]] == names
    listing = command(folder)
    assert listing.status == 0
    assert all(name in listing.out for name in names)
