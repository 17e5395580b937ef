"""Small tensors go in batches, and give just what they would one by one."""

import errno
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.engine import saving
from ckptcodec.engine.target import choose_format
from ckptcodec.formats.catalog import Catalog
from ckptcodec.storage.source import FileSource
from ckptcodec.tensors import layout
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.tensors.slices import SmallTensors
from tests import samples
from tests.helpers import assert_same, flip

FORMATS = ["v3", "v3-stream", "bundle", "safetensors", "npz"]
WITH_A_SHORT_CUT = FORMATS[:-1]
SHAPES = [(), (3,), (2, 1, 5), (40,)]


def mixed(format, count=120):
    """Of every plain type that the format holds, with a few that can't go in a batch among them."""
    holds = choose_format("", format)[1].dtypes
    dtypes = [
        name for name, t in BY_NAME.items() if t in holds and t.itemsize and not t.is_quantized
    ]
    tensors = {
        f"layer_{i:03}/é"[: 9 + i % 3]: samples.noise(dtypes[i % len(dtypes)], SHAPES[i % 7 % 4])
        for i in range(count)
    }
    return tensors | {
        "layer_030 large": samples.noise("float32", (20_000,)),
        "layer_060 empty": np.ones((0, 2), np.float32),
        "layer_070 strided": samples.noise("int32", (4, 6)).T,
    }


def floats(seed=0, count=60):
    random = np.random.default_rng(seed)
    return {f"t{i:03}": random.standard_normal(5 + i % 3).astype("f4") for i in range(count)}


def contents(path):
    with cc.open(path) as checkpoint:
        return [Path(file).read_bytes() for file in checkpoint.files]


@pytest.fixture
def one_by_one(monkeypatch):
    """Runs a job with no tensor counting as small."""

    def run(job):
        with monkeypatch.context() as patch:
            patch.setattr(layout, "SMALL", 0)
            forget_layouts()
            try:
                return job()
            finally:
                forget_layouts()

    def forget_layouts():
        layout.layout_of.cache_clear()
        cc.tensors.sets._plain_layout.cache_clear()

    return run


@pytest.mark.parametrize("format", FORMATS)
def test_a_save_in_batches_writes_the_same_bytes(tmp_path, format, one_by_one, monkeypatch):
    tensors = mixed(format) | ({} if format == "npz" else {"layer_090\0nul": np.float32([1])})
    wanted = contents(one_by_one(lambda: cc.save(tmp_path / "a", tensors, format)))
    batches, read = [], SmallTensors.read
    monkeypatch.setattr(SmallTensors, "read", lambda self: batches.append(self) or read(self))
    assert contents(cc.save(tmp_path / "b", tensors, format)) == wanted
    assert sum(len(batch.names) for batch in batches) > 110
    assert contents(cc.convert(tmp_path / "a", tmp_path / "c", format).path) == wanted


@pytest.mark.parametrize(
    ("format", "shards"), [(f, 1) for f in FORMATS] + [("v3", 3), ("bundle", 3)]
)
def test_a_load_in_batches_gives_arrays_of_their_own(path, format, shards):
    tensors = mixed(format)
    loaded = cc.load(written := cc.save(path, tensors, format, shards=shards))
    assert_same(loaded, dict(sorted(tensors.items())))
    assert all(array.flags.owndata and array.flags.writeable for array in loaded.values())
    some = sorted(tensors)[::-3]
    assert list(cc.load(written, some)) == some
    assert_same(cc.load(written, some), {name: tensors[name] for name in some})
    with cc.open(written) as checkpoint:
        assert_same({name: checkpoint[name] for name in some}, {n: tensors[n] for n in some})


@pytest.mark.slow
@pytest.mark.parametrize("format", WITH_A_SHORT_CUT)
@pytest.mark.parametrize("shards", [1, 2])
def test_no_tool_makes_an_object_or_a_call_for_each_tensor(tmp_path, format, shards, monkeypatch):
    shards = 1 if format == "safetensors" else shards
    tensors = {name: a for name, a in mixed(format, 600).items() if " " not in name}
    source = cc.save(tmp_path / "a", tensors, format, shards=shards)
    calls, read_into = [], FileSource.read_into
    monkeypatch.setattr(Catalog, "at", None)
    monkeypatch.setattr(FileSource, "read_into", lambda *given: calls.append(read_into(*given)))
    assert len(cc.load(source)) == len(cc.verify(source).intact) == 600
    if os.name == "posix":  # Windows reads the index this way too
        assert len(calls) < 20
    assert len(cc.stats(source)) == cc.diff(source, source).summary.unchanged == 600
    other = "safetensors" if format == "safetensors" else "bundle"  # which has fewer types
    cc.convert(source, tmp_path / "b", other)
    cc.merge([source], tmp_path / "c", format=other)
    cc.salvage(source, tmp_path / "d")


@pytest.mark.parametrize("format", ["v3", "bundle", "safetensors"])
def test_names_asked_for_in_order_share_their_reads(path, monkeypatch, format):
    tensors = {f"t{i:03}": np.full(1 + i % 90, i, np.float32) for i in range(600)}
    tensors |= {f"t{i:03}": np.ones(20_000, np.float32) for i in range(0, 600, 50)}
    calls = []

    def counted(method):
        return lambda *given: calls.append(1) or method(*given)

    with cc.open(cc.save(path, tensors, format)) as checkpoint:
        for method in (FileSource.read, FileSource.read_into):
            monkeypatch.setattr(FileSource, method.__name__, counted(method))
        assert_same({name: checkpoint[name] for name in tensors}, tensors)
    assert len(calls) < 120


def test_a_neighbour_that_cannot_be_read_ahead_spares_the_others(path, monkeypatch):
    def read_into(source, offset, buffer, read=FileSource.read_into):
        if offset <= 36 * 50 < offset + len(buffer):
            raise OSError(errno.EIO, "Input/output error")
        read(source, offset, buffer)

    tensors = {f"t{i:03}": np.full(9, i, np.float32) for i in range(200)}
    with cc.open(cc.save(path, tensors, "bundle")) as checkpoint:
        monkeypatch.setattr(FileSource, "read_into", read_into)
        del tensors["t050"]
        assert_same({name: checkpoint[name] for name in tensors}, tensors)


def test_a_tensor_that_was_read_ahead_is_given_out_once_and_is_checked(path):
    tensors = {f"t{i:03}": np.full(9, i + 0.5, np.float32) for i in range(200)}
    file = Path(f"{cc.save(path, tensors, 'bundle')}.data-00000-of-00001")
    flip(file, 36 * 150)
    with cc.open(path) as checkpoint:
        for name in list(tensors)[:150]:
            checkpoint[name][:] = 0
        assert checkpoint["t149"][0] == 149.5
        with pytest.raises(cc.CorruptCheckpointError, match="'t150'"):
            checkpoint["t150"]
        assert checkpoint["t151"].flags.owndata
    with pytest.raises(cc.CheckpointError, match="closed"):
        checkpoint["t152"]


@pytest.mark.parametrize("format", ["v3-stream", "bundle", "npz"])
def test_a_damaged_tensor_in_a_batch_is_named_and_spares_its_neighbours(path, format):
    tensors = floats()
    with cc.open(cc.save(path, tensors, format)) as checkpoint:
        file = Path(checkpoint.files[-1])
    flip(file, file.read_bytes().index(tensors["t031"].tobytes()))
    out = path.with_name("out")
    for job in (cc.load, cc.stats, lambda p: cc.convert(p, out), lambda p: cc.open(p)["t031"]):
        with pytest.raises(cc.CorruptCheckpointError, match="'t031'"):
            job(path)
    report = cc.verify(path)
    assert report.lost == ["t031"]
    assert len(report.intact) == len(tensors) - 1


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(1)], ids=["here", "on a worker"])
def test_stats_and_diff_give_what_they_would_one_by_one(tmp_path, one_by_one, executor):
    old = mixed("bundle") | floats()
    new = old | floats(1, 30) | {"t040": np.float64(old["t040"]), "t041": [1.0], "added": 1}
    new["t003"][1] = np.nan
    del new["t050"]
    paths = cc.save(tmp_path / "a", old, "bundle"), cc.save(tmp_path / "b", new, "bundle")
    assert cc.diff(*paths, executor=executor) == one_by_one(lambda: cc.diff(*paths))
    found, wanted = cc.stats(paths[1], executor=executor), one_by_one(lambda: cc.stats(paths[1]))
    assert repr(found) == repr(wanted)


@pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")
def test_averages_and_casts_give_what_they_would_one_by_one(tmp_path, one_by_one):
    sources = [mixed("bundle") | floats(seed) for seed in range(2)]
    for name, job in {
        "mean": lambda out: cc.average(sources, out, [1, 3], format="bundle"),
        "cast": lambda out: (
            cc.convert(sources[0], out, "bundle", cast="bfloat16", allow_overflow=True).path
        ),
    }.items():
        wanted = contents(one_by_one(lambda job=job: job(tmp_path / "wanted")))
        assert contents(job(tmp_path / name)) == wanted


def test_overflows_and_nans_in_a_batch_are_traced_to_their_tensors(tmp_path):
    tensors = floats()
    tensors["t007"][:2], tensors["t020"][0] = 1e6, np.nan
    with pytest.warns(cc.CheckpointWarning, match="2 in 't007'"):
        report = cc.convert(tensors, tmp_path / "a", cast="float16", allow_overflow=True)
    assert report.overflows == {"t007": 2}
    with pytest.warns(cc.CheckpointWarning, match="source 2 has NaN.* in 't020'$"):
        cc.average([floats(), tensors], tmp_path / "b")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("old", "new"), [("f4", "f2"), ("f8", "f4"), ("f2", "f4")])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_cast_may_make_a_tensor_small_or_large(tmp_path, format, old, new, is_stored):
    sizes = [3, 8000, 9000, 16_384, 16_385, 20_000, 32_768] * 2 + [4] * 8 + [32_769]
    tensors = {f"w{i:02}": (np.arange(size) % 999 + i).astype(old) for i, size in enumerate(sizes)}
    source = cc.save(tmp_path / "a", tensors, "bundle") if is_stored else tensors
    found = cc.load(cc.convert(source, tmp_path / "b", format, cast=np.dtype(new)).path)
    assert_same(found, {name: array.astype(new) for name, array in tensors.items()})


def test_a_batch_refuses_bytes_that_are_not_its_tensors():
    small, large = (layout.layout_of(BY_NAME["uint8"], (size,)) for size in (4, 1 << 20))
    for make in (lambda: Batch([small, large]), lambda: Batch([small], b"abc")):
        with pytest.raises(ValueError, match="only small tensors"):
            make()
    with pytest.raises(ValueError, match="sizes"):
        Batch([small]).put([0], b"abc")


def test_shards_of_small_tensors_weigh_much_the_same(path):
    sizes = list(map(len, contents(cc.save(path, floats(count=999), "bundle", shards=3))[1:]))
    assert max(sizes) < 1.05 * min(sizes)


def test_a_batch_is_sent_to_a_worker_without_its_values(path):
    tensors = {f"t{i}": np.full(10_000, i, np.float32) for i in range(9)}
    with cc.open(cc.save(path, tensors)) as checkpoint:
        target = cc.engine.target.choose_target(cc.storage.paths.resolve(path), "bundle")
        (batch,) = saving.plan(target, as_tensor_set(checkpoint))
        sent = pickle.dumps(batch)
    assert len(sent) < 5000
    assert pickle.loads(sent).read().data == b"".join(tensors.values())


def test_arrays_of_the_other_byte_order_are_converted(path):
    tensors = {name: array.astype(">f4") for name, array in floats().items()}
    assert_same(cc.load(cc.save(path, tensors)), floats())
