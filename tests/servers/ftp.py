"""FTP, served by pyftpdlib. It can move a file, but not copy one."""

import logging
import threading
from types import SimpleNamespace

import pytest


@pytest.fixture
def ftp(tmp_path):
    """An empty folder, like the fixture ``bucket``. ``refuses(old, new)`` may forbid a rename."""
    pytest.importorskip("fsspec", reason="the extra `remote` is not installed")
    pytest.importorskip("pyftpdlib", reason="pyftpdlib is not installed")
    from pyftpdlib import authorizers, filesystems, handlers, ioloop, servers

    (folder := tmp_path / "ftp").mkdir()
    place = SimpleNamespace(folder=folder, via={}, refuses=lambda old, new: False)

    class Files(filesystems.AbstractedFS):
        def rename(self, old, new):
            if place.refuses(old, new):
                raise PermissionError(13, "Permission denied")
            super().rename(old, new)

    class Handler(handlers.FTPHandler):
        authorizer, abstracted_fs, auth_failed_timeout = authorizers.DummyAuthorizer(), Files, 0

    Handler.authorizer.add_user("me", "hunter2", str(folder), perm="elradfmw")
    place.user = Handler.authorizer.user_table["me"]
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    server, stop = servers.FTPServer(("127.0.0.1", 0), Handler, ioloop.IOLoop()), threading.Event()
    place.url = f"ftp://me:hunter2@127.0.0.1:{server.address[1]}"

    def serve():
        while not stop.is_set():
            server.ioloop.loop(timeout=0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield place
    stop.set()
    thread.join()
