"""What gcsfs needs of Google Cloud Storage's JSON API, over a folder. It keeps no versions."""

import json
import os
import re
import urllib.parse
import uuid
from types import SimpleNamespace

import pytest

from tests.servers import Handler, serving

_OBJECT = re.compile(
    r"(/download)?/storage/v1/b/[^/]+/o(?:/([^/]+))?(?:/rewriteTo/b/[^/]+/o/(.+))?"
)


class Objects(Handler):
    """``server.refuses(action)`` may give a status for "list", "stat", "read", "copy" and so on."""

    def do_GET(self):
        self.dispatch()

    do_POST = do_DELETE = do_GET

    def dispatch(self):
        url = urllib.parse.urlsplit(self.path)
        self.query = dict(urllib.parse.parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action, names = "upload", []
        if found := _OBJECT.fullmatch(url.path.rstrip("/")):
            names = [urllib.parse.unquote(name) for name in found.groups()[1:] if name]
            by_method = {"GET": "stat" if names else "list", "POST": "copy", "DELETE": "delete"}
            action = "read" if found[1] else by_method[self.command]
        self.server.log.append(action)
        status = self.server.refuses(action)
        if names and not status and not self.has(names[0]):
            status = self.server.refuses("list") or 404  # only who may list is told what is absent
        if status:
            self.json({"error": {"code": status, "message": "No."}}, status)
        else:
            getattr(self, action)(*names)

    def has(self, name):
        if not (self.server.folder / name).is_file():
            return False
        return self.query.get("generation") in (None, self.described(name)["generation"])

    def described(self, name):
        status = (self.server.folder / name).stat()
        return {"name": name, "size": str(status.st_size), "generation": str(status.st_mtime_ns)}

    def json(self, document, status=200):
        self.reply(status, json.dumps(document).encode(), Content_Type="application/json")

    def stat(self, name):
        self.json(self.described(name))

    def list(self):
        prefix, folder = self.query.get("prefix", ""), self.server.folder
        names = sorted(f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file())
        rests = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        items = [self.described(prefix + rest) for rest in rests if "/" not in rest]
        prefixes = sorted({f"{prefix}{rest.split('/')[0]}/" for rest in rests if "/" in rest})
        self.json({"kind": "storage#objects", "items": items, "prefixes": prefixes})

    def read(self, name):
        data = (self.server.folder / name).read_bytes()
        span = self.span(len(data))
        self.reply(206, data[span.start : span.stop])

    def delete(self, name):
        (self.server.folder / name).unlink()
        self.reply(204)

    def copy(self, old, new):
        self.store(new, (self.server.folder / old).read_bytes())
        self.json({"done": True, "resource": self.described(new)})

    def upload(self):
        uploads = self.server.uploads
        if self.query.get("uploadType") == "resumable" and "id" not in self.query:
            uploads[id := uuid.uuid4().hex] = json.loads(self.body)["name"], bytearray()
            self.reply(200, Location=f"{self.server.url}/upload?id={id}")
            return
        name, data = uploads[self.query["id"]]
        data += self.body
        if self.command == "DELETE":
            self.reply(499)
        elif self.headers["Content-Range"].endswith("/*"):
            self.reply(308, Range=f"bytes=0-{len(data) - 1}")
        else:
            self.store(name, data)
            self.json(self.described(name))

    def store(self, name, data):
        (file := self.server.folder / name).parent.mkdir(parents=True, exist_ok=True)
        before = file.stat().st_mtime_ns if file.exists() else 0
        file.write_bytes(data)
        os.utime(file, ns=(0, max(before + 1, file.stat().st_mtime_ns)))  # a new generation


@pytest.fixture
def gcs(tmp_path):
    """An empty bucket, like the fixture ``bucket``."""
    pytest.importorskip("gcsfs", reason="the extra `gcs` is not installed")
    (folder := tmp_path / "gcs").mkdir()
    with serving(Objects, folder=folder, uploads={}, refuses=lambda action: None) as server:
        options = {"endpoint_url": server.url, "token": "anon"}
        yield SimpleNamespace(
            url="gs://bucket", folder=folder, via={"storage_options": options}, server=server
        )
