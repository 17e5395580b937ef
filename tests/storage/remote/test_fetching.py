"""The tools fetch as ``load`` does: neighbours together, several at once, and nothing twice."""

import tarfile
import threading
import time

import numpy as np
import pytest

import ckptcodec as cc
from tests import samples
from tests.helpers import assert_same, flip, write_slices

MIXED = {
    f"layer_{i:02}/{name}": samples.noise("int16", shape).astype(np.float32) + i
    for i in range(12)
    for name, shape in (("bias", (300,)), ("kernel", (300, 400)))
}
TOOLS = {
    "verify": lambda url, out: cc.verify(url),
    "stats": lambda url, out: cc.stats(url),
    "convert": lambda url, out: cc.convert(url, out, "safetensors", cast="float16"),
    "average": lambda url, out: cc.average([url, url], out, [0, 1]),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:only .* counts")
@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("format", ["v3", "bundle"])
def test_small_tensors_come_in_few_requests(web, tool, format):
    cc.save(web.folder / "m", {f"t{i:04}": np.full(256, i, "f4") for i in range(3000)}, format)
    TOOLS[tool](f"{web.url}/m", web.folder / "out")
    assert len(web.log) < 16


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:only .* counts")
@pytest.mark.parametrize("tool", TOOLS)
def test_large_tensors_come_several_at_once_and_each_once(web, tool):
    cc.save(web.folder / "m", MIXED, "bundle")
    waiting, most = set(), []

    def hold(target):
        waiting.add(threading.get_ident())
        time.sleep(0.03 * (".data" in target))
        most.append(len(waiting))
        waiting.remove(threading.get_ident())

    web.fault = hold
    TOOLS[tool](f"{web.url}/m", web.folder / "out")
    assert max(most) > 2
    assert sum(size for _, size in web.log) < 1.2 * sum(array.nbytes for array in MIXED.values())


@pytest.mark.parametrize("format", ["v3", "bundle", "safetensors", "npz"])
def test_what_is_fetched_ahead_is_written_as_a_local_source_would_be(web, format):
    tensors = MIXED | {f"layer_05/{i}": np.full(3, i, ["f2", "i8"][i % 2]) for i in range(20)}
    local = cc.save(web.folder / "m", tensors | {"layer_07/half": np.ones(400_000, "f2")}, "bundle")
    cc.convert(f"{web.url}/m", web.folder / "a", format)
    assert_same(cc.load(web.folder / "a"), cc.load(local))


def test_damage_in_what_is_fetched_ahead_stops_the_save(web):
    cc.save(web.folder / "m", MIXED, "bundle")
    flip(web.folder / "m.data-00000-of-00001", 4_000_000)
    with pytest.raises(cc.CorruptCheckpointError, match="layer_08/kernel"):
        cc.convert(f"{web.url}/m", web.folder / "out.npz")
    assert not list(web.folder.glob("out*"))


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_a_remote_tensor_is_compared_with_a_local_one_chunk_for_chunk(web, dtype):
    whole = (np.arange(1_500_000) % 1999).astype(dtype).reshape(-1, 1000)
    write_slices(web.folder / "m", [("w", whole, np.s_[:700, :]), ("w", whole, np.s_[700:, :])])
    changed = whole.astype("f4")
    changed[-1, -1] += 1
    assert cc.diff(f"{web.url}/m", {"w": changed}).summary.total_changed_elements == 1


@pytest.mark.slow
def test_a_compressed_tar_is_fetched_once(web):
    (web.folder / "run").mkdir()
    cc.save(web.folder / "run/m", MIXED, "bundle", shards=8)
    with tarfile.open(web.folder / "a.tar.gz", "w:gz", compresslevel=1) as archive:
        for file in sorted((web.folder / "run").iterdir(), reverse=True):
            archive.add(file, file.name)
    assert_same(cc.load(f"tar://m::{web.url}/a.tar.gz"), MIXED)
    assert sum(size for _, size in web.log) < 1.1 * (web.folder / "a.tar.gz").stat().st_size
