"""On a cluster of worker processes, on loopback."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.engine import dask_arrays
from ckptcodec.formats.v3 import writer as v3_writer
from tests import samples
from tests.helpers import assert_same, flip, snapshot, write_slices
from tests.tools.test_verify import large, spoil

distributed = pytest.importorskip("distributed", reason="the extra `dask` is not installed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
pytestmark = [
    pytest.mark.xdist_group("cluster"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.fixture(scope="module")
def client():
    quiet = {
        "dashboard_address": None,
        "silence_logs": 50,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def pair(tmp_path):
    extra = {"words": [b"a"], "huge": np.float32([1e9, np.nan])}
    return [cc.save(tmp_path / f"m{i}", large(i, "abcdefgh") | extra, "bundle") for i in (0, 1)]


def results(pair, folder, format, **where):
    folder.mkdir()
    with pytest.warns(cc.CheckpointWarning, match="overflow"):
        report = cc.convert(
            pair[0], folder / "m", format, cast="float16", shards=3, allow_overflow=True, **where
        )
    tools = cc.verify(pair[1], **where), cc.stats(pair[0], **where), cc.diff(*pair, **where)
    return *tools, report.overflows, snapshot(folder)


@pytest.mark.slow
def test_the_results_equal_the_local_ones(client, pair, tmp_path, format):
    wanted = results(pair, tmp_path / "here", format)
    assert results(pair, tmp_path / "there", format, executor=client.get_executor()) == wanted
    spoil(pair[1], large(1)["c"])
    assert cc.verify(pair[1], executor=client) == cc.verify(pair[1])
    assert cc.verify(pair[1]).lost == ["c"]
    with pytest.raises(cc.CorruptCheckpointError, match="'c'"):
        cc.convert(pair[1], tmp_path / "there" / "m", format, shards=3, executor=client)
    assert snapshot(tmp_path / "there") == wanted[-1]


def test_a_fault_is_traced_to_each_tensor_though_dask_has_changed_how_errors_pickle(client, path):
    distributed.core.error_message(cc.CorruptCheckpointError("any"))
    cc.save(path, {"a": np.ones(70_000, np.float32), "b": 1.0, "c": 2.0})
    flip(path, path.read_bytes().index(np.float64(2).tobytes()))
    assert cc.verify(path).lost == ["b", "c"]


@pytest.mark.slow
def test_also_when_a_worker_is_killed_midway(client, pair, tmp_path):
    class Killing:
        """A task of convert and one of verify do their work, and then their workers die."""

        def __init__(self):
            self.executor, self.count = client.get_executor(), 0

        def submit(self, function, *args):
            self.count += 1
            marker = tmp_path / f"killed{self.count}"

            def fatal(*args):
                result = function(*args)
                if not marker.exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return result

            return self.executor.submit(fatal if self.count in (2, 6) else function, *args)

    assert results(pair, tmp_path / "there", "bundle", executor=Killing()) == results(
        pair, tmp_path / "here", "bundle"
    )
    assert len(list(tmp_path.glob("killed*"))) == 2


def test_tasks_carry_no_values_and_can_run_twice(pair, tmp_path):
    class Twice(ThreadPoolExecutor):
        def submit(self, *call):
            sent = pickle.dumps(call)
            assert len(sent) < 3000
            function, *arguments = pickle.loads(sent)
            function(*arguments)
            return super().submit(*pickle.loads(sent))

    with Twice() as executor:
        assert results(pair, tmp_path / "a", "v3", executor=executor) == results(
            pair, tmp_path / "b", "v3"
        )
        with pytest.raises(ValueError, match="save the arrays"):
            cc.stats({"w": 1}, executor=executor)


def test_the_commands_take_a_scheduler(client, pair, command):
    for words in (["verify", pair[0]], ["stats", pair[0]], ["diff", *pair]):
        assert command(*words, "--scheduler", client.scheduler.address) == command(*words)


def test_to_dask_is_lazy_and_chunked_along_the_stored_slices(client, path, format):
    with cc.open(write_slices(path, samples.SLICES, format, shards=2)) as checkpoint:
        grid, words = checkpoint.to_dask("grid"), checkpoint.to_dask("words")
    assert grid.chunks == ((2, 4), (3, 5))
    assert words.chunks == (((5,),) if format == "bundle" else ((2, 3),))  # a bundle joins strings
    assert_same(grid[1:, ::-2].compute(), samples.GRID[1:, ::-2])
    assert_same(words.compute(), samples.WORDS)


def test_workers_write_the_shards_of_a_dask_array(client, path, format, monkeypatch):
    monkeypatch.setattr(dask_arrays, "_BYTES_A_SHARD", 100)
    tensors = {"w": da.from_array(samples.GRID, (4, 5)) * 2, "sum": da.ones(3).sum(), "step": 7}
    with cc.open(cc.save(path, tensors, format)) as found:
        assert_same(found, {"w": samples.GRID * 2, "sum": np.array(3.0), "step": np.array(7)})
        assert (len(found.info("w").slices), len(found.files)) == (4, 3 + (format == "bundle"))

    before = snapshot(path.parent)
    broken = da.ones(100, chunks=25).map_blocks(
        lambda x, block_id: x * (1 // (3 - block_id[0])), dtype=float
    )
    with pytest.raises(ZeroDivisionError):
        cc.save(path, {"w": broken}, format)
    assert {
        name: data for name, data in snapshot(path.parent).items() if "tempstate" not in name
    } == before


@pytest.mark.slow
def test_workers_write_to_a_bucket(bucket, pair):
    with ThreadPoolExecutor(2) as executor:
        url = cc.convert(pair[0], f"{bucket.url}/m", shards=2, executor=executor, **bucket.via).path
        assert not cc.diff(pair[0], url, executor=executor, **bucket.via).summary.has_changes()
    assert len(snapshot(bucket.folder)) == 3


def test_a_chunk_that_has_to_be_measured_or_cut_is_saved_all_the_same(path, monkeypatch):
    monkeypatch.setattr(v3_writer, "MAX_RECORD", 500)
    values = np.arange(1000, dtype=np.int16)
    with dask.config.set(scheduler="synchronous"):
        cc.save(path, {"w": da.from_array(values, ((100, 900),))})
    assert_same(cc.load(path)["w"], values)
