"""Ctrl-C ends a job that would otherwise never end. No test here measures how soon."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

import ckptcodec as cc
from ckptcodec.core import parallel
from tests.helpers import needs_posix

TERABYTE = 1 << 40


@pytest.fixture
def endless(tmp_path):
    """Two tensors of a terabyte each, in a sparse file."""
    entries = {
        name: {
            "dtype": "F32",
            "shape": [TERABYTE // 4],
            "data_offsets": [i * TERABYTE, (i + 1) * TERABYTE],
        }
        for i, name in enumerate("ab")
    }
    header, path = json.dumps(entries).encode(), tmp_path / "m.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + 2 * TERABYTE)
    yield path
    path.unlink()


@pytest.mark.slow
@needs_posix("sparse files")
@pytest.mark.parametrize("tool", ["stats", "diff", "convert"])
def test_helper_threads_stop_inside_a_huge_tensor(endless, tool):
    def progress(done, total):
        if done > 40 << 20 and not sent.is_set():
            sent.set()
            os.kill(os.getpid(), signal.SIGINT)

    sent, before = threading.Event(), set(threading.enumerate())
    if tool == "convert":
        arguments, options = (endless, endless.with_name("out.npz")), {}
    else:
        arguments, options = (endless,) * (2 if tool == "diff" else 1), {"threads": 2}
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            getattr(cc, tool)(*arguments, **options, progress=progress)
    finally:
        signal.signal(signal.SIGINT, handler)
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()
    assert os.listdir(endless.parent) == [endless.name]


def test_a_stalled_helper_is_not_waited_for():
    has_started, is_released = threading.Event(), threading.Event()

    def job(item, threads):
        if threading.current_thread() is threading.main_thread():
            has_started.wait(60)
            raise KeyboardInterrupt
        has_started.set()
        finished.append(is_released.wait(60))

    finished = []
    with pytest.raises(KeyboardInterrupt):
        parallel.parallel_map(job, "ab", [parallel.WORTH_A_THREAD] * 2, 2)
    assert not finished
    is_released.set()


def test_nor_is_one_that_reads_ahead():
    has_started, is_released, finished = threading.Event(), threading.Event(), []

    def job(item):
        if item == "b":
            has_started.set()
            finished.append(is_released.wait(60))

    def interrupted():
        with parallel.map_ahead(job, "ab", [1, 1], 2, 2) as results:
            next(results)
            has_started.wait(60)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not finished
    is_released.set()


@needs_posix("signals")
def test_the_command_ends_though_a_request_never_does():
    pytest.importorskip("aiohttp", reason="the extra `remote` is not installed")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/m"
        with (
            subprocess.Popen(
                [sys.executable, "-m", "ckptcodec", "verify", url],
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            ) as process,
            server.accept()[0],
        ):
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
