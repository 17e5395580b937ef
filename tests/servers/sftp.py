"""SFTP, served by asyncssh."""

import asyncio
import threading
from types import SimpleNamespace

import pytest


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    """An empty folder, like the fixture ``bucket``. The client finds no key and no agent."""
    pytest.importorskip("fsspec", reason="the extra `remote` is not installed")
    pytest.importorskip("paramiko", reason="the extra `sftp` is not installed")
    asyncssh = pytest.importorskip("asyncssh", reason="asyncssh is not installed")
    (folder := tmp_path / "sftp").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    connections = []

    class Server(asyncssh.SSHServer):
        def connection_made(self, connection):
            connections.append(connection)

        def password_auth_supported(self):
            return True

        def validate_password(self, user, password):
            return (user, password) == ("me", "hunter2")

    async def start():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Server,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(folder)),
            config=None,
        )

    async def stop():
        for each in (server, *connections):
            each.close()
        for each in (*connections, server):
            await each.wait_closed()

    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    server = asyncio.run_coroutine_threadsafe(start(), loop).result(30)
    port = server.get_port()
    yield SimpleNamespace(
        folder=folder,
        port=port,
        connections=connections,
        url=f"sftp://me:hunter2@127.0.0.1:{port}",
        via={},
    )
    asyncio.run_coroutine_threadsafe(stop(), loop).result(30)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
