"""S3, served by rclone."""

import os
import shutil
import socket
import subprocess
import time
import uuid
from types import SimpleNamespace

import pytest

KEY, SECRET = "ckptcodectestkey0000", "ckptcodec0test0secret0000000000000000000"


@pytest.fixture(scope="session")
def rclone(tmp_path_factory):
    pytest.importorskip("s3fs", reason="the extra `remote` is not installed")
    if not shutil.which("rclone"):
        pytest.skip("there is no rclone on PATH to serve S3")
    folder = tmp_path_factory.mktemp("s3")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = ["rclone", "serve", "s3", folder, "--addr", f"127.0.0.1:{port}", "--config", os.devnull]
    words += ["--auth-key", f"{KEY},{SECRET}", "--dir-cache-time", "0s", "--quiet"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield folder, {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET}
        finally:
            server.kill()


@pytest.fixture
def bucket(rclone):
    """An empty bucket: its URL, the options that reach it, and the folder behind it."""
    (folder := rclone[0] / uuid.uuid4().hex).mkdir()
    return SimpleNamespace(
        url=f"s3://{folder.name}", folder=folder, via={"storage_options": rclone[1]}
    )
