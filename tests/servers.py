"""Real servers on loopback. No test here reaches any other address."""

import contextlib
import http.server
import os
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
import uuid
from types import SimpleNamespace

import pytest

from ckptcodec.storage.remote import failures

KEY, SECRET = "ckptcodectestkey0000", "ckptcodec0test0secret0000000000000000000"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(failures, "PAUSES", (0, 0, 0))


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves ranges of files, and no listings. ``server.fault(path)`` may spoil a reply."""

    def do_GET(self):
        path = urllib.parse.unquote(self.path.partition("?")[0])
        file, fault = self.server.folder / path.lstrip("/"), self.server.fault(self.path)
        if isinstance(fault, int) or not file.is_file():
            self.server.log.append((path, 0))
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        data, headers, status = file.read_bytes(), {"ETag": f'"{file.stat().st_mtime_ns}"'}, 200
        if fault != "no ranges":
            start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            headers["Content-Range"] = f"bytes {start}-{min(last, len(data) - 1)}/{len(data)}"
            data, status = data[start : last + 1], 206 if start < len(data) else 416
        self.server.log.append((path, len(data)))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(data[: len(data) // 2] if fault == "short" else data)

    def log_message(self, *args):
        pass


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp", reason="the extra `remote` is not installed")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.log, server.fault = tmp_path, [], lambda path: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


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
