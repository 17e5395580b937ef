import json
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.metrics import gauges
from ckptcodec.storage.source import FileSource
from tests.tools.test_verify import large

TENSORS = large() | {"small": np.ones(10), "ints": np.ones(10, np.int16)}
SIZE = sum(array.nbytes for array in TENSORS.values())


def test_each_operation_is_recorded_with_its_sizes_on_any_of_our_threads(path, format):
    with cc.profile() as p:
        cc.save(path, TENSORS, format)
        cc.load(path, threads=3)
        cc.verify(path)
    assert {kind: s.count for kind, s in p.summary.items()} == {
        "write": 1,
        "open": 2,
        "read": 6,
        "verify": 1,
    }
    assert [p.summary[kind].bytes for kind in ("write", "read", "verify")] == [SIZE] * 3
    reads = {op.context.metadata["tensor"]: op for op in p.operations if op.kind == "read"}
    assert {name: op.context.output_size for name, op in reads.items()} == {
        n: a.nbytes for n, a in TENSORS.items()
    }
    assert reads["a"].context.input_sizes[0] >= TENSORS["a"].nbytes
    write = p.operations[0].context
    assert (sum(write.input_sizes), write.output_size) == (
        SIZE,
        sum(f.stat().st_size for f in path.parent.iterdir()),
    )
    assert (p.metrics.data_size, p.metrics.error_rate) == (3 * SIZE, 0)


def test_unrelated_threads_and_later_work_are_left_out_and_profiles_nest(path):
    with cc.profile() as outer:
        (other := threading.Thread(target=cc.save, args=(path, TENSORS))).start()
        other.join()
        with cc.profile() as inner:
            cc.open(path).close()
        with cc.SnapshotManager(path.parent / "run", background=True) as manager:
            manager.capture(TENSORS)
    cc.load(path)
    assert ([op.kind for op in inner.operations], list(outer.summary)) == (
        ["open"],
        ["open", "write"],
    )
    assert outer.metrics == outer.metrics


def test_what_was_not_measured_is_none(path, monkeypatch):
    monkeypatch.setattr(gauges, "_RAPL", str(path))
    monkeypatch.setattr(gauges, "_gpu_reader", lambda: lambda: None)
    with cc.profile() as p:
        pass
    found = p.metrics
    assert {
        found.latency,
        found.error_rate,
        found.cache_hit_ratio,
        found.gpu_utilization,
        found.power_consumption,
    } == {None}
    for metrics in (found, cc.PipelinePerformanceMetrics()):
        assert cc.PipelinePerformanceMetrics.from_json(metrics.to_json()) == metrics


def test_the_block_cache_errors_and_memory(path):
    cc.save(path, {f"t{i}": [i] for i in range(9)})
    with cc.open(path) as checkpoint, cc.profile() as p:
        for name in checkpoint:
            checkpoint[name]
        with pytest.raises(FileNotFoundError):
            cc.open(path.with_name("absent"))
        held = np.ones(100 << 20, np.uint8)
    assert (p.metrics.cache_hit_ratio, p.operations[0].context.cache_hit_rate) == (1, 1)
    assert (p.metrics.error_rate, p.operations[-1].error) == (0.1, "CheckpointNotFoundError")
    if sys.platform == "linux":  # where memory is sampled
        assert p.metrics.peak_memory_usage > max(held.nbytes, p.metrics.avg_memory_usage)


def test_power_and_the_gpu_are_read_where_they_can_be(tmp_path, monkeypatch):
    """Against stand-ins for RAPL's files and for NVML."""
    (zone := tmp_path / "intel-rapl:0").mkdir()
    for name, text in {"name": "package-0", "energy_uj": 9e6, "max_energy_range_uj": 1e7}.items():
        (zone / name).write_text(str(text).removesuffix(".0"))
    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetUtilizationRates=lambda device: SimpleNamespace(gpu=20 + 40 * device),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(gauges, "_gpu_reader", gauges._gpu_reader.__wrapped__)
    monkeypatch.setattr(gauges, "_RAPL", str(tmp_path))
    with cc.profile() as p:
        (tmp_path / "next").write_text("2000000")  # it has wrapped around
        (tmp_path / "next").replace(zone / "energy_uj")
    assert p.metrics.gpu_utilization == pytest.approx(0.4)
    assert p.metrics.power_consumption * p._gauges.elapsed()[0] == pytest.approx(3)


def test_operations_of_ones_own_in_a_bounded_record(tmp_path, monkeypatch):
    plain = cc.OperationContext([8], 4)
    context = plain.with_metadata("loss", float("nan"))
    now = [0.0]
    with cc.profile(max_operations=3) as p:
        monkeypatch.setattr(time, "perf_counter", lambda: now[0])
        for seconds in range(1, 101):
            with p.operation("step", context):
                now[0] += seconds
        monkeypatch.undo()
    assert (plain.metadata, [op.duration for op in p.operations]) == ({}, [98, 99, 100])
    found = p.summary["step"]
    assert (found.count, found.bytes, found.bandwidth) == (100, 400, 400 / 5050)
    assert (found.p50, found.p95, found.p99) == (50, 95, 99)
    p.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text(), parse_constant=pytest.fail)[
        "traceEvents"
    ]
    assert [(e["name"], e["ph"], e["dur"]) for e in events][-1] == ("step", "X", 100e6)


def test_any_command_can_be_profiled(path, command):
    cc.save(path, TENSORS)
    trace = path.with_name("trace.json")
    for words in (["stats", path, "--profile"], ["--profile", "--trace", trace, "verify", path]):
        status, out, err = command(*words, "--json")
        assert (status, bool(json.loads(out)), "throughput" in err) == (0, True, True)
    assert [event["cat"] for event in json.loads(trace.read_text())["traceEvents"]] == [
        "open",
        "verify",
    ]
    assert command("ls", path, "--trace", path).status == 2


@pytest.fixture
def reads(monkeypatch):
    """The size of each read, which now takes 20 ms."""
    sizes, read_some = [], FileSource._read_some

    def slow(source, offset, buffer):
        sizes.append(len(buffer))
        time.sleep(0.02)
        return read_some(source, offset, buffer)

    monkeypatch.setattr(FileSource, "_read_some", slow)
    return sizes


def test_tune_picks_more_threads_on_a_source_with_latency(path, reads, monkeypatch):
    cc.save(path, large(names="abcdefgh"), "bundle")
    report = cc.tune(path, threads=(1, 8), read_sizes=(256 << 10, 2 << 20))
    assert (report.bound, report.options) == ("io", {"threads": 8, "read_size": 2 << 20})
    # The CPU time is taken off, and Windows counts that in ticks of 10 ms or more.
    assert report.trials[0].metrics.io_wait_time >= 8 * 0.01
    assert len(cc.open(path, **report.options)) == 8


def test_the_environment_and_arguments_set_the_read_size(path, reads, monkeypatch, command):
    cc.save(path, large(names="a"), "bundle")
    monkeypatch.setenv("CKPTCODEC_TUNING", "threads=1, read_size=700000")
    cc.load(path)
    cc.load(path, read_size=1_000_000)
    of_values = [size for size in reads if size > 1000]  # Windows reads the index this way too
    assert of_values == [700_000, 500_000, 1_000_000, 200_000]
    assert "CKPTCODEC_TUNING=threads=" in command("tune", path).out
    monkeypatch.setenv("CKPTCODEC_TUNING", "thread=1")
    with pytest.raises(ValueError, match="CKPTCODEC_TUNING"):
        cc.open(path)
